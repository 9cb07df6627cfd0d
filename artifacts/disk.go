package artifacts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/fluxcd/pkg/sourceignore/gitignore"
)

// readDisk lists a directory's files, or one file. Their contents stay where they
// are. Nil rules leave out Git's own files, media and archives.
func readDisk(source string, rules []string, limits Limits) (*Tree, error) {
	if rules == nil {
		rules = strings.Split(sourceignore.ExcludeVCS+","+sourceignore.ExcludeExt, ",")
	}
	matcher := gitignore.NewMatcher(parseRules([]byte(strings.Join(rules, "\n")), nil))
	top, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	tree, files := newTree(limits), 0
	err = filepath.Walk(top, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(top, file)
		if err != nil {
			return err
		}
		if name = filepath.ToSlash(name); name == root && !info.IsDir() {
			name = filepath.Base(source)
		}
		switch {
		case name == root || matcher.Match(elements(name), info.IsDir()):
		case info.IsDir():
			return tree.add(name, entry{})
		case info.Mode().IsRegular():
			files++
			open := func() (io.ReadCloser, error) { return os.Open(file) }
			return tree.add(name, entry{open: open, size: info.Size(), executable: info.Mode()&0o111 != 0})
		}
		return nil
	})
	if err == nil && files == 0 {
		// An empty artifact would make a Kustomization prune everything.
		err = fmt.Errorf("%s holds no file that the ignore rules keep", source)
	}
	return tree, err
}

// writeDisk writes the tree into dir. It goes through an os.Root, so a link that
// is already there cannot lead out of it.
func (t *Tree) writeDisk(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	top, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	for _, name := range t.paths() {
		if err := t.entries[name].create(top, name); err != nil {
			return err
		}
	}
	return nil
}

func (e entry) create(top *os.Root, name string) error {
	if e.isDir() {
		return top.MkdirAll(name, 0o755)
	}
	mode := fs.FileMode(0o644)
	if e.executable {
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
	return errors.Join(e.copyTo(f), f.Close())
}
