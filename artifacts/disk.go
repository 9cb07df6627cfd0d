package artifacts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"

	"github.com/tagtide/tagtide/artifacts/internal/ignore"
	"github.com/tagtide/tagtide/reason"
)

var (
	// Git's directory may hold a login, so only a "!" rule gets it pushed.
	gitDirectoryRule = builtInRules(".git")
	defaultPushRules = builtInRules(sourceignore.ExcludeVCS, sourceignore.ExcludeExt)
)

// readDisk lists a directory's files, or one file. Their contents stay where they
// are. Nil rules leave out Git's own files, media and archives. What is ignored is
// not listed, so no link can lead to it.
func readDisk(ctx context.Context, source string, rules []string, limits Limits) (*Tree, error) {
	f := &filter{builtIn: gitDirectoryRule(), last: defaultPushRules()}
	if rules != nil {
		f.last = ignore.Parse(strings.Join(rules, "\n"))
	}
	top, err := filepath.Abs(source)
	if err != nil {
		return nil, err
	}
	top, err = filepath.EvalSymlinks(top)
	if err != nil {
		return nil, err
	}
	tree, files := NewTree(limits), 0
	err = filepath.Walk(top, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == top && info.IsDir() {
			return err
		}
		name := filepath.ToSlash(strings.TrimLeft(strings.TrimPrefix(file, top), string(filepath.Separator)))
		if file == top {
			name = filepath.Base(source)
		}
		verdict, err := f.judge(ctx, place{elements: elements(name)}, info.IsDir())
		if err != nil || verdict.Ignored {
			return err
		}
		n, err := diskNode(top, file, info)
		if err != nil {
			return err
		}
		if n.kind == regularFile {
			files++
		}
		return tree.add(name, n)
	})
	if err != nil {
		return nil, err
	}
	omissions, err := f.apply(ctx, tree, newLinkResolver(tree))
	switch {
	case err != nil:
		return nil, err
	case len(omissions) > 0:
		return nil, reason.New(reason.UnsafePath, "%s holds %s, and that cannot be packed", source, omissions[0]).
			WithFix("put a file in its place, or leave it out with an ignore rule").Err(nil)
	case files == 0:
		// An empty artifact would make a Kustomization prune everything.
		return nil, fmt.Errorf("%s holds no file that the ignore rules keep", source)
	}
	return tree, nil
}

// diskNode describes a file below top.
func diskNode(top, file string, info fs.FileInfo) (*node, error) {
	switch mode := info.Mode(); {
	case mode.IsDir():
		return newDirectory(), nil
	case mode.IsRegular():
		open := func() (io.ReadCloser, error) { return os.Open(file) }
		return &node{kind: regularFile, open: open, size: info.Size(), executable: mode&0o111 != 0}, nil
	case mode&fs.ModeSymlink == 0:
		return &node{kind: gap, why: "neither a file nor a directory"}, nil
	}
	target, err := os.Readlink(file)
	if err == nil && strings.HasPrefix(target, top+string(filepath.Separator)) {
		target, err = filepath.Rel(filepath.Dir(file), target)
	}
	return newLink(filepath.ToSlash(target)), err
}

// writeDisk writes a filtered tree into dir. It goes through an os.Root, so a link
// that is already there cannot lead out of it.
func (t *Tree) writeDisk(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	top, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	return t.top.walk(ctx, root, func(name string, n *node) error {
		switch n.kind {
		case directory:
			return top.MkdirAll(name, 0o755)
		case regularFile:
			return n.create(ctx, top, name)
		}
		return nil
	})
}

func (n *node) create(ctx context.Context, top *os.Root, name string) error {
	mode := fs.FileMode(0o644)
	if n.executable {
		mode = 0o755
	}
	// Writing into what is there would keep its mode, and change a link's target.
	if err := top.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := top.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(n.copyTo(ctx, f), f.Close())
}
