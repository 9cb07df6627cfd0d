package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// recordDepth is the number of elements in the name of a record's file.
const recordDepth = 5

// recordWalk lists a directory's records. It follows links, as reads do, and
// fails where records may be hidden: a sweep would take their blobs for garbage.
type recordWalk struct {
	*directory
	entries []fileInfo
	// entered holds the name of each folder that has been listed, by its path without links.
	entered map[string]string
}

func (d *directory) listRecords(folder string) ([]fileInfo, error) {
	w := recordWalk{directory: d, entered: map[string]string{}}
	err := w.visit(folder)
	return w.entries, err
}

func (w *recordWalk) visit(name string) error {
	info, err := os.Stat(w.path(name))
	if err != nil {
		return w.explain(name, err)
	}
	if !info.IsDir() {
		w.entries = append(w.entries, fileInfo{name: name, size: info.Size(), modified: info.ModTime()})
		return nil
	}
	if strings.Count(name, "/")+1 >= recordDepth {
		return nil
	}
	return w.enter(name)
}

func (w *recordWalk) enter(folder string) error {
	target, err := filepath.EvalSymlinks(w.path(folder))
	if err != nil {
		return w.explain(folder, err)
	}
	if first, entered := w.entered[target]; entered {
		return fmt.Errorf("%s and %s are one folder; remove the link between them", w.path(first), w.path(folder))
	}
	w.entered[target] = folder
	children, err := os.ReadDir(target)
	if err != nil {
		return w.explain(folder, err)
	}
	for _, child := range children {
		if _, ours := unescape(child.Name()); !ours {
			continue
		}
		if err := w.visit(folder + "/" + child.Name()); err != nil {
			return err
		}
	}
	return nil
}

// explain returns the error for a name that cannot be read, or nil if nothing has that name.
func (w *recordWalk) explain(name string, err error) error {
	if target, linkErr := os.Readlink(w.path(name)); linkErr == nil {
		const advice = "restore what it leads to, or remove it"
		return fmt.Errorf("the link %s to %s cannot be followed: %w; %s", w.path(name), target, err, advice)
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; let this user read it", err)
	}
	// The folder may not exist yet, and files go while they are listed.
	return ignore(err, fs.ErrNotExist)
}
