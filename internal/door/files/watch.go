package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// quiet is how long the files must rest before they are read, so that a save
	// or a git pull is seen whole.
	quiet = 200 * time.Millisecond
	// patience bounds the wait when they never rest.
	patience = 5 * time.Second
)

// watch calls first, then reloads after each burst of edits, until ctx ends.
func (d *Door) watch(ctx context.Context, first func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("cannot watch the files: %w", err)
	}
	defer watcher.Close() //nolint:errcheck // Nothing was written.
	if _, err := d.cover(watcher); err != nil {
		return err
	}
	first()

	// An edit may have come between a load and the watch on its folder.
	timer := time.NewTimer(quiet)
	defer timer.Stop()
	if !d.editedSinceLoad() {
		timer.Stop()
	}
	var deadline time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			if !d.inputs.Load().Affects(event.Name, event.Has(fsnotify.Create)) {
				continue
			}
		case lost := <-watcher.Errors:
			d.log.Debug("changes to files may have been missed, so all are read again", "error", lost)
		case <-timer.C:
			d.lockAndReload(ctx)
			deadline = time.Time{}
			continue
		case <-d.reloaded:
			grew, err := d.cover(watcher)
			if err != nil {
				d.log.Error("edits may be missed", "error", err)
			}
			if !grew {
				continue
			}
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
		}
		timer.Reset(min(quiet, time.Until(deadline)))
	}
}

// editedSinceLoad spares a large start a second load.
func (d *Door) editedSinceLoad() bool {
	for path := range *d.inputs.Load() {
		// File times are coarser than the clock.
		if info, err := os.Lstat(path); err == nil && info.ModTime().After(d.opened.Add(-50*time.Millisecond)) {
			return true
		}
	}
	return false
}

// cover watches the folders that hold d.inputs, and no others. It reports whether any is new.
func (d *Door) cover(watcher *fsnotify.Watcher) (grew bool, err error) {
	wanted := map[string]bool{}
	for path, isListed := range *d.inputs.Load() {
		wanted[filepath.Dir(path)] = true
		if isListed {
			wanted[path] = true
		}
	}
	for _, dir := range watcher.WatchList() {
		if !wanted[dir] {
			_ = watcher.Remove(dir) // It may have gone with its folder.
		}
		delete(wanted, dir)
	}
	before := len(watcher.WatchList())
	for dir := range wanted {
		addErr := watcher.Add(dir)
		isUnreadable := errors.Is(addErr, fs.ErrNotExist) || errors.Is(addErr, fs.ErrPermission)
		if addErr != nil && !isUnreadable {
			err = fmt.Errorf("cannot watch %s (on Linux, see fs.inotify.max_user_watches): %w", dir, addErr)
		}
	}
	return len(watcher.WatchList()) > before, err
}
