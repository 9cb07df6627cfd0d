// Package replace writes files in a user's directory so that a failure leaves
// none of them half written.
package replace

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// File is a slash-separated path and its content. Old is nil for a new file.
type File struct {
	Path     string
	Old, New []byte
}

// Files writes every file beside its original before it renames any, so that a
// full disk cannot part files that belong together. Files keep their owners and
// modes. If one no longer holds Old, none is written.
func Files(root *os.Root, files []File) error {
	staged := make([]string, len(files))
	for i, f := range files {
		staged[i] = path.Join(path.Dir(f.Path), ".tagtide-"+rand.Text())
		defer root.Remove(staged[i]) //nolint:errcheck // it is gone if it was renamed
		if err := stage(root, staged[i], f); err != nil {
			return err
		}
	}
	for i, f := range files {
		if err := root.Rename(staged[i], f.Path); err != nil {
			return err
		}
	}
	return nil
}

func stage(root *os.Root, name string, f File) error {
	// Nobody else may open the copy of a file before it has that file's mode.
	mode := fs.FileMode(0o600)
	if f.Old == nil {
		mode = 0o644
	}
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if f.Old != nil {
		err = inherit(root, out, f.Path)
	}
	if err == nil {
		_, err = out.Write(f.New)
	}
	if err := errors.Join(err, out.Sync(), out.Close()); err != nil {
		return err
	}
	now, err := root.ReadFile(f.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !bytes.Equal(now, f.Old) {
		return fmt.Errorf("someone else has just changed %s", f.Path)
	}
	return nil
}

// inherit gives out the owner and the mode of the file that it will replace.
func inherit(root *os.Root, out *os.File, original string) error {
	info, err := root.Stat(original)
	if err != nil {
		return err
	}
	// Root, as in a CI container, leaves the file to its owner. Others may not be able to.
	owner := info.Sys().(*syscall.Stat_t)
	_ = out.Chown(int(owner.Uid), int(owner.Gid))
	return out.Chmod(info.Mode())
}
