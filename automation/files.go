package automation

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/support/replace"
)

// addWholeFiles adds an edit for each of the job's Files that the commit does not have so already.
func (e *editor) addWholeFiles(ctx context.Context) error {
	for _, path := range slices.Sorted(maps.Keys(e.run.Files)) {
		old, err := contentAt(ctx, e.run.repo, e.parent, path)
		if err != nil {
			return err
		}
		content := e.run.Files[path]
		if (old == nil) != (content == nil) || !bytes.Equal(old, content) {
			e.edits = append(e.edits, replace.File{Path: path, Old: old, New: content})
		}
	}
	return nil
}

// contentAt returns nil for a path at which a commit has nothing.
func contentAt(ctx context.Context, repo *git.Repo, commit git.Hash, path string) ([]byte, error) {
	h, err := repo.Root(commit)
	if err != nil {
		return nil, err
	}
	isFolder := true
	for name := range strings.SplitSeq(path, "/") {
		if !isFolder {
			return nil, fmt.Errorf("%s of %s lies below something that is no folder", path, repo)
		}
		entries, err := repo.Tree(h)
		at := slices.IndexFunc(entries, func(e git.TreeEntry) bool { return e.Path == name })
		if at < 0 {
			return nil, err
		}
		h, isFolder = entries[at].Hash, entries[at].Mode == filemode.Dir
	}
	if err := repo.Need(ctx, []git.Hash{h}); err != nil {
		return nil, err
	}
	content, err := repo.Raw(h)
	return append([]byte{}, content...), err
}
