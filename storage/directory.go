package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/opencontainers/go-digest"
)

const temporaryFolder = "tmp"

// directory keeps a store on a local disk. A file is written under a temporary
// name, synced and renamed, and then its folder is synced.
type directory struct {
	root  string
	files *checkedFiles
	// folders is held while a folder is created, so that no one writes into it
	// before it is durable.
	folders sync.Mutex
	// swaps orders this process's writers, which share swapLock against others.
	swaps    sync.Mutex
	swapLock *flock.Flock
	syncs    sync.Map // folder → *folderSync
}

func openDirectory(location, instance string) (*directory, error) {
	if info, err := os.Stat(location); err == nil && !info.IsDir() {
		return nil, errors.New("the location is a file, not a directory")
	}
	root, err := filepath.Abs(filepath.Join(location, instance))
	if err != nil {
		return nil, err
	}
	swapLock := flock.New(filepath.Join(root, "swap.lock"))
	return &directory{root: root, files: newCheckedFiles(), swapLock: swapLock}, nil
}

func (d *directory) path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

func (d *directory) close() error { return nil }

func (d *directory) ping(context.Context) error { return d.makeFolder(d.path(temporaryFolder)) }

func (d *directory) read(_ context.Context, name string) ([]byte, string, error) {
	data, err := os.ReadFile(d.path(name))
	if err != nil {
		return nil, "", notFound(err)
	}
	return data, digest.FromBytes(data).Encoded(), nil
}

func (d *directory) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	f, err := d.spool(ctx)
	if err != nil {
		return "", err
	}
	_, err = f.Write(data)
	if err == nil {
		err = d.install(f, name, func(rename func() error) error { return d.ifAt(ctx, name, version, rename) })
	}
	if err != nil {
		discard(f)
		return "", err
	}
	return digest.FromBytes(data).Encoded(), f.Close()
}

func (d *directory) remove(ctx context.Context, name, version string) error {
	unlink := func() error { return os.Remove(d.path(name)) }
	_, err := os.Stat(d.path(name))
	switch {
	case err != nil:
	case version == "":
		err = unlink()
	default:
		err = d.ifAt(ctx, name, version, unlink)
	}
	if err == nil {
		return d.syncFolder(filepath.Dir(d.path(name)))
	}
	return ignore(err, fs.ErrNotExist)
}

// ifAt runs change if the file has the given version, with all other swaps kept out.
func (d *directory) ifAt(ctx context.Context, name, version string, change func() error) (err error) {
	// The lock is held for microseconds, unless its holder has been stopped.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	d.swaps.Lock()
	defer d.swaps.Unlock()
	if _, err := d.swapLock.TryLockContext(ctx, time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", d.swapLock.Path(), err)
	}
	defer func() { err = errors.Join(err, d.swapLock.Unlock()) }()

	_, current, err := d.read(ctx, name)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	if current != version {
		return ErrConflict
	}
	return change()
}

func (d *directory) stat(_ context.Context, name string) (fileInfo, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return fileInfo{}, notFound(err)
	}
	return fileInfo{name: name, size: info.Size(), modified: info.ModTime()}, nil
}

func (d *directory) list(ctx context.Context, folder string) ([]fileInfo, error) {
	if strings.HasPrefix(folder+"/", recordFolder+"/") {
		return d.listRecords(folder)
	}
	// Elsewhere links are not followed, since what is listed may be deleted.
	var entries []fileInfo
	err := fs.WalkDir(os.DirFS(d.root), folder, func(name string, found fs.DirEntry, err error) error {
		if err == nil && !found.IsDir() {
			var e fileInfo
			e, err = d.stat(ctx, name)
			if err == nil {
				entries = append(entries, e)
			}
		}
		// The folder may not exist yet, and files go while they are listed.
		return ignore(err, ErrNotFound, fs.ErrNotExist)
	})
	return entries, err
}

func (d *directory) neighbours(context.Context) ([]string, error) {
	entries, err := os.ReadDir(filepath.Dir(d.root))
	var names []string
	for _, e := range entries {
		info, statErr := os.Stat(filepath.Join(filepath.Dir(d.root), e.Name())) // it may be a link
		if statErr == nil && info.IsDir() && e.Name() != "lost+found" {
			names = append(names, e.Name())
		}
	}
	return names, notFound(err)
}

func (d *directory) spool(context.Context) (*os.File, error) {
	folder := d.path(temporaryFolder)
	if err := d.makeFolder(folder); err != nil {
		return nil, err
	}
	return os.CreateTemp(folder, "")
}

func (d *directory) publish(_ context.Context, f *os.File, b Blob) error {
	if err := d.install(f, b.name(), func(rename func() error) error { return rename() }); err != nil {
		return err
	}
	return d.files.trust(f, b)
}

// install durably gives a temporary file its name. Guard decides on the rename.
func (d *directory) install(f *os.File, name string, guard func(rename func() error) error) error {
	path := d.path(name)
	if err := d.makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := guard(func() error { return os.Rename(f.Name(), path) }); err != nil {
		return err
	}
	return d.syncFolder(filepath.Dir(path))
}

func (d *directory) open(ctx context.Context, b Blob) (*os.File, error) {
	return d.files.open(ctx, d.path(b.name()), b)
}

func (d *directory) check(ctx context.Context, b Blob, afresh bool) error {
	if afresh {
		d.files.good.Remove(b)
	}
	f, err := d.open(ctx, b)
	if err != nil {
		return err
	}
	return f.Close()
}

func (d *directory) leftovers(ctx context.Context, before time.Time) ([]leftover, error) {
	return oldTemporaries(ctx, d, before)
}

// acquire takes a file lock, which ends only with its holder.
func (d *directory) acquire(ctx context.Context, holder string, waiting func(string)) (*Lease, error) {
	if err := d.ping(ctx); err != nil {
		return nil, err
	}
	lock := flock.New(d.path(leaseName))
	held, err := lock.TryLock()
	if err == nil && !held {
		other, _ := os.ReadFile(lock.Path()) // the name only informs
		waiting(string(other))
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	if err != nil {
		return nil, err
	}
	_ = os.WriteFile(lock.Path(), []byte(holder), 0o600) // a full disk must not keep the collector out
	return &Lease{lost: make(chan struct{}), valid: func() bool { return true }, release: lock.Unlock}, nil
}

func (d *directory) makeFolder(path string) error {
	d.folders.Lock()
	defer d.folders.Unlock()
	return makeDurably(path)
}

func makeDurably(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(folder)
	if err := makeDurably(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	return syncPath(parent)
}

// folderSync lets the writers into one folder share its syncs.
type folderSync struct {
	mu sync.Mutex
	// began is when the last successful sync started. It covers all earlier renames.
	began time.Time
}

func (d *directory) syncFolder(folder string) error {
	asked := time.Now()
	shared, _ := d.syncs.LoadOrStore(folder, new(folderSync))
	s := shared.(*folderSync)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began.After(asked) {
		return nil
	}
	began := time.Now()
	if err := syncPath(folder); err != nil {
		return err
	}
	s.began = began
	return nil
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
