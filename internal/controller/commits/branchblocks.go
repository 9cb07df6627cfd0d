package commits

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/plan"
)

// maxBlockFile is the size beyond which a file in that folder is not read.
const maxBlockFile = 64 << 20

// branchBlocks holds the Blocks in one tree of that folder.
type branchBlocks struct {
	isRead bool
	tree   git.Hash
	all    plan.Blocks
	byFile map[blockFile]plan.Blocks
}

type blockFile struct {
	path    string
	content git.Hash
	isLink  bool
}

// read brings b up to a commit, and reports whether Blocks that it had read have changed.
// Those without a namespace get the given one, as does a file that cannot be read.
func (b *branchBlocks) read(ctx context.Context, repo *git.Repo, commit git.Hash, namespace string) (bool, error) {
	tree, err := folderAt(repo, commit)
	if err != nil || b.isRead && tree == b.tree {
		return false, err
	}
	files, err := manifestsIn(ctx, repo, tree)
	if err != nil {
		return false, err
	}
	next := branchBlocks{isRead: true, tree: tree, byFile: map[blockFile]plan.Blocks{}}
	for _, file := range files {
		blocks, known := b.byFile[file]
		if !known {
			if blocks, err = blocksIn(ctx, repo, file, namespace); err != nil {
				return false, err
			}
		}
		next.byFile[file] = blocks
		next.all = append(next.all, blocks...)
	}
	changed := b.isRead && b.all.Fingerprint() != next.all.Fingerprint()
	*b = next
	return changed, nil
}

// folderAt returns the folder's tree, or zero.
func folderAt(repo *git.Repo, commit git.Hash) (git.Hash, error) {
	root, err := repo.Root(commit)
	if err != nil {
		return git.Hash{}, err
	}
	entries, err := repo.Tree(root)
	for _, e := range entries {
		if e.Path == gitops.OwnFolder && e.Mode == filemode.Dir {
			return e.Hash, nil
		}
	}
	return git.Hash{}, err
}

// manifestsIn lists and fetches the files of objects in the folder.
func manifestsIn(ctx context.Context, repo *git.Repo, tree git.Hash) ([]blockFile, error) {
	all, err := repo.Diff(ctx, git.Hash{}, tree)
	if err != nil {
		return nil, err
	}
	var files []blockFile
	var contents []git.Hash
	for _, d := range all {
		isLink := d.NewMode == filemode.Symlink
		if d.NewMode.IsFile() && slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(d.Path)) {
			files = append(files, blockFile{gitops.OwnFolder + "/" + d.Path, d.New, isLink})
			contents = append(contents, d.New)
		}
	}
	return files, repo.Need(ctx, contents)
}

func blocksIn(ctx context.Context, repo *git.Repo, file blockFile, namespace string) (plan.Blocks, error) {
	unreadable := func(err error) plan.Blocks { return plan.Blocks{{Name: file.path, Err: err}} }
	if file.isLink {
		return unreadable(errors.New("it is a symbolic link; put the file itself there")), nil
	}
	content, size, err := repo.Blob(file.content)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	if size > maxBlockFile {
		return unreadable(fmt.Errorf("it is larger than %d MiB", maxBlockFile>>20)), nil
	}
	data, err := repo.Raw(file.content)
	if err != nil {
		return nil, err
	}
	entries, err := gitops.Restrictions(ctx, file.path, data, namespace)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	entries = slices.DeleteFunc(entries, func(e objects.Entry) bool { return e.Key.Kind != objects.Block })
	if err != nil {
		return append(controller.Blocks(entries), unreadable(err)...), nil
	}
	return controller.Blocks(entries), nil
}
