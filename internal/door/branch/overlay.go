package branch

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
)

const (
	// remoteRoot is where a repository without a checkout seems to be.
	remoteRoot = "/.repository"
	// maxLinks and maxLinkBytes are Linux's limits for one path.
	maxLinks     = 40
	maxLinkBytes = 4096
)

// files holds files by their paths in a repository. A zero one has been deleted.
type files = map[string]checkout.File

// An overlay is a [gitops.Disk] that shows files of commits in place of this machine's.
// It writes nothing.
type overlay struct {
	root string
	// origin is set if there is no checkout at root.
	origin *checkout.Info
	blobs  *blobs
	// files and folders go by absolute path. The folders are those above the files, with their names.
	files   files
	folders map[string]map[string]bool
	// realFolders remembers what [overlay.EvalSymlinks] found for folders.
	realFolders sync.Map
}

func newOverlay(root string, blobs *blobs, layers ...files) *overlay {
	o := &overlay{root: root, blobs: blobs, files: files{}, folders: map[string]map[string]bool{root: {}}}
	for _, layer := range layers {
		for name, file := range layer {
			o.files[filepath.Join(root, name)] = file
		}
	}
	for path, file := range o.files {
		if file.Mode == filemode.Empty {
			continue
		}
		for ; path != root; path = filepath.Dir(path) {
			dir := filepath.Dir(path)
			if o.folders[dir] == nil {
				o.folders[dir] = map[string]bool{}
			}
			o.folders[dir][filepath.Base(path)] = true
		}
	}
	return o
}

// IsLocal reports whether a path that is given beside a repository's URL is one of this machine.
func IsLocal(given string) bool { return given == "-" || !filepath.IsLocal(given) }

func (o *overlay) holds(path string) bool {
	return path == o.root || strings.HasPrefix(path, o.root+string(filepath.Separator))
}

// isOnlyInGit reports whether this machine's disk has no say about a path.
func (o *overlay) isOnlyInGit(path string) bool { return o.origin != nil && o.holds(path) }

// pathError names no folder that the user does not have.
func (o *overlay) pathError(op, path string, err error) error {
	if o.isOnlyInGit(path) {
		path, _ = filepath.Rel(o.root, path) // Both are absolute.
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func (o *overlay) Abs(given string) (string, error) {
	if o.origin == nil || IsLocal(given) {
		return filepath.Abs(given)
	}
	return filepath.Join(o.root, given), nil
}

func (o *overlay) Checkout(path string) (string, checkout.Info) {
	if o.isOnlyInGit(path) {
		return o.root, *o.origin
	}
	return gitops.LocalDisk{}.Checkout(path)
}

// typeOf says what is at a path whose folder is a real one.
func (o *overlay) typeOf(path string) (fs.FileMode, error) {
	file, isInGit := o.files[path]
	switch {
	case o.folders[path] != nil, file.Mode == filemode.Submodule:
		return fs.ModeDir, nil
	case file.Mode == filemode.Symlink:
		return fs.ModeSymlink, nil
	case file.Mode != filemode.Empty:
		return 0, nil
	case isInGit || o.isOnlyInGit(path):
		return 0, o.pathError("stat", path, syscall.ENOENT)
	}
	info, err := os.Lstat(path)
	if err != nil {
		return 0, err
	}
	return info.Mode().Type(), nil
}

func (o *overlay) EvalSymlinks(path string) (string, error) {
	links := 0
	return o.resolve(filepath.Clean(path), &links)
}

// resolve counts the links that it follows.
func (o *overlay) resolve(path string, links *int) (string, error) {
	if known, ok := o.realFolders.Load(path); ok {
		return known.(string), nil
	}
	if path == filepath.Dir(path) {
		return path, nil
	}
	dir, err := o.resolve(filepath.Dir(path), links)
	if err != nil {
		return "", err
	}
	found := filepath.Join(dir, filepath.Base(path))
	kind, err := o.typeOf(found)
	if kind.IsDir() {
		o.realFolders.Store(path, found)
	}
	if err != nil || kind != fs.ModeSymlink {
		return found, err
	}
	*links++
	if *links > maxLinks {
		return "", o.pathError("stat", path, syscall.ELOOP)
	}
	target, err := o.linkAt(found)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(dir, target)
	}
	target = filepath.Clean(target)
	if o.isOnlyInGit(found) && !o.holds(target) {
		return "", o.pathError("stat", path, syscall.ENOENT) // A repository reads nothing of this machine.
	}
	return o.resolve(target, links)
}

func (o *overlay) Readlink(path string) (string, error) {
	dir, err := o.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, filepath.Base(path))
	kind, err := o.typeOf(path)
	if err != nil {
		return "", err
	}
	if kind != fs.ModeSymlink {
		return "", o.pathError("readlink", path, syscall.EINVAL)
	}
	return o.linkAt(path)
}

func (o *overlay) linkAt(path string) (string, error) {
	if _, isInGit := o.files[path]; !isInGit {
		return os.Readlink(path)
	}
	content, _, err := o.openBlob(path)
	if err != nil {
		return "", err
	}
	defer content.Close()
	target, err := io.ReadAll(io.LimitReader(content, maxLinkBytes))
	return string(target), err
}

func (o *overlay) openBlob(path string) (io.ReadCloser, int64, error) {
	name, _ := filepath.Rel(o.root, path) // Both are absolute.
	content, size, err := o.blobs.open(filepath.ToSlash(name), o.files[path].Hash)
	if err != nil {
		return nil, 0, o.pathError("open", path, err)
	}
	return content, size, nil
}

// find returns a path's real one, and whether Git has what is there.
func (o *overlay) find(path string) (found string, isInGit bool, err error) {
	found, err = o.EvalSymlinks(path)
	_, isFile := o.files[found]
	return found, isFile || o.folders[found] != nil, err
}

func (o *overlay) Stat(path string) (fs.FileInfo, error) {
	found, isInGit, err := o.find(path)
	if !isInGit && !o.holds(path) {
		return os.Stat(path) // It may be a pipe, to which only the kernel can follow a link.
	}
	if err != nil {
		return nil, err
	}
	if !isInGit {
		return os.Stat(found)
	}
	kind, err := o.typeOf(found)
	info := fileInfo{name: filepath.Base(path), mode: kind}
	if err != nil || kind.IsDir() {
		return info, err
	}
	content, size, err := o.openBlob(found)
	if err != nil {
		return nil, err
	}
	info.size = size
	return info, content.Close()
}

func (o *overlay) Open(path string) (io.ReadCloser, error) {
	found, isInGit, err := o.find(path)
	switch {
	case !isInGit && !o.holds(path):
		return os.Open(path)
	case err != nil:
		return nil, err
	case !isInGit:
		return os.Open(found)
	case o.folders[found] != nil || o.files[found].Mode == filemode.Submodule:
		return nil, o.pathError("read", path, syscall.EISDIR)
	}
	content, _, err := o.openBlob(found)
	return content, err
}

func (o *overlay) ReadDir(path string) ([]fs.DirEntry, error) {
	dir, err := o.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	maps.Copy(names, o.folders[dir])
	if !o.isOnlyInGit(dir) {
		local, err := os.ReadDir(dir)
		isNewFolder := o.folders[dir] != nil && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR))
		if err != nil && !isNewFolder {
			return nil, err
		}
		for _, entry := range local {
			names[entry.Name()] = true
		}
	}
	var entries []fs.DirEntry
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if kind, err := o.typeOf(filepath.Join(dir, name)); err == nil {
			entries = append(entries, fs.FileInfoToDirEntry(fileInfo{name: name, mode: kind}))
		}
	}
	return entries, nil
}

// exists reads no blob, so it works after the load.
func (o *overlay) exists(given string) bool {
	absolute, err := o.Abs(given)
	if err != nil {
		return false
	}
	if dir, isKnown := o.realFolders.Load(filepath.Dir(absolute)); isKnown {
		absolute = filepath.Join(dir.(string), filepath.Base(absolute))
	}
	_, err = o.typeOf(absolute)
	return err == nil
}

type fileInfo struct {
	name string
	mode fs.FileMode
	size int64
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return time.Time{} }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
