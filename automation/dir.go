package automation

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/replace"
	"github.com/tagtide/tagtide/reason"
)

// DirOptions configure [UpdateDir]. The fields are as in [Job].
type DirOptions struct {
	AllFileTypes bool
	DryRun       bool
	Decide       func(ctx context.Context, file string, g marker.Group) marker.Decision
}

// UpdateDir edits the marked values under dir in place. It passes over symbolic
// links and nested repositories. Each file is replaced whole or not at all, and
// keeps its mode. A file that fails is named in the error and stops no other.
func UpdateDir(ctx context.Context, dir string, o DirOptions) (Result, error) {
	if o.Decide == nil {
		return Result{}, errNoDecide
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Result{}, err
	}
	defer root.Close()
	var all Result
	var failures []error
	err = fs.WalkDir(root.FS(), ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			failures = append(failures, notUpdated(name, err).Err(err))
		case d.IsDir() && name != ".":
			if _, err := root.Lstat(name + "/.git"); err == nil || d.Name() == ".git" {
				return fs.SkipDir
			}
		case d.Type().IsRegular() && marker.Handles(name, o.AllFileTypes):
			c, err := updateFile(ctx, root, name, o)
			all.Outcomes, all.edits = append(all.Outcomes, c.outcomes...), append(all.edits, c.edits...)
			if err != nil {
				failures = append(failures, notUpdated(name, err).Err(err))
			}
		}
		return nil
	})
	return all, errors.Join(append(failures, err)...)
}

func notUpdated(name string, err error) reason.Reason {
	return reason.New(reason.FileNotUpdated, "%s was not updated: %v", name, err).WithFix("check its permissions and the free space, then run again")
}

func scanFileIn(root *os.Root, name string) (marker.File, []byte, error) {
	file, err := root.Open(name)
	if err != nil {
		return marker.File{}, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return marker.File{}, nil, err
	}
	return scanFile(name, file, info.Size())
}

func updateFile(ctx context.Context, root *os.Root, name string, o DirOptions) (changes, error) {
	f, data, err := scanFileIn(root, name)
	if err != nil {
		return changes{}, err
	}
	decide := func(g marker.Group) marker.Decision { return o.Decide(ctx, name, g) }
	c, err := editFile(&f, decide, diskTree{root: root, scannedName: name, scanned: data})
	if err != nil || o.DryRun {
		return c, err
	}
	if err = replace.Files(root, c.edits); err != nil {
		c.edits = nil
		c.outcomes = allHeld(c.outcomes, notUpdated(name, err))
	}
	return c, err
}
