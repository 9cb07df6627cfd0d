package automation

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/tagtide/tagtide/internal/git"
)

// commitTree gives [editFile] the files of a commit.
type commitTree struct {
	repo  *git.Repo
	index *directory
}

func (t commitTree) Open(name string) (io.ReadCloser, error) {
	found, ok := t.index.find(name)
	if !ok || found.dir != nil {
		return nil, fs.ErrNotExist
	}
	content, _, err := t.repo.Blob(found.hash)
	return content, err
}

func (t commitTree) List(folder string) ([]string, error) {
	found, ok := t.index.find(folder)
	if !ok || found.dir == nil {
		return nil, nil
	}
	// The index leaves out links and submodules.
	listed, err := t.repo.Tree(found.dir.hash)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(listed))
	for i := range listed {
		names[i] = listed[i].Path
	}
	return names, nil
}

// diskTree gives [editFile] the files of a directory, and one of them as it was
// scanned. Like a commit's, it follows no link.
type diskTree struct {
	root        *os.Root
	scannedName string
	scanned     []byte
}

func (t diskTree) Open(name string) (io.ReadCloser, error) {
	if name == t.scannedName {
		return io.NopCloser(bytes.NewReader(t.scanned)), nil
	}
	mode, err := t.mode(name)
	if err != nil {
		return nil, err
	}
	if !mode.IsRegular() {
		return nil, fs.ErrNotExist
	}
	return t.root.Open(name)
}

func (t diskTree) List(folder string) ([]string, error) {
	mode, err := t.mode(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if !mode.IsDir() {
		return nil, nil
	}
	listed, err := fs.ReadDir(t.root.FS(), folder)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(listed))
	for i := range listed {
		names[i] = listed[i].Name()
	}
	return names, nil
}

// mode returns [fs.ErrNotExist] for a path that leads through anything but folders.
func (t diskTree) mode(name string) (fs.FileMode, error) {
	if parent := path.Dir(name); parent != "." {
		mode, err := t.mode(parent)
		if err != nil {
			return 0, err
		}
		if !mode.IsDir() {
			return 0, fs.ErrNotExist
		}
	}
	info, err := t.root.Lstat(name)
	if err != nil {
		return 0, err
	}
	return info.Mode(), nil
}
