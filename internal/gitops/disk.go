package gitops

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tagtide/tagtide/internal/gitops/checkout"
)

// Disk is where a load finds its files. Its methods do as their namesakes in
// packages os and filepath do, and are called concurrently.
type Disk interface {
	Abs(given string) (string, error)
	Stat(path string) (fs.FileInfo, error)
	ReadDir(path string) ([]fs.DirEntry, error)
	Readlink(path string) (string, error)
	EvalSymlinks(path string) (string, error)
	Open(path string) (io.ReadCloser, error)
	// Checkout returns the Git work tree around a path, or "", and where that came from.
	Checkout(path string) (root string, origin checkout.Info)
}

// LocalDisk is this machine's.
type LocalDisk struct{}

// Abs implements [Disk].
func (LocalDisk) Abs(given string) (string, error) { return filepath.Abs(given) }

// Stat implements [Disk].
func (LocalDisk) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }

// ReadDir implements [Disk].
func (LocalDisk) ReadDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }

// Readlink implements [Disk].
func (LocalDisk) Readlink(path string) (string, error) { return os.Readlink(path) }

// EvalSymlinks implements [Disk].
func (LocalDisk) EvalSymlinks(path string) (string, error) { return filepath.EvalSymlinks(path) }

// Open implements [Disk].
func (LocalDisk) Open(path string) (io.ReadCloser, error) { return os.Open(path) }

// Checkout implements [Disk].
func (LocalDisk) Checkout(path string) (string, checkout.Info) {
	root := checkout.Root(path)
	if root == "" {
		return "", checkout.Info{}
	}
	return root, checkout.Read(root)
}

func isDir(disk Disk, path string) bool {
	info, err := disk.Stat(path)
	return err == nil && info.IsDir()
}

func isLink(disk Disk, path string) bool {
	_, err := disk.Readlink(path)
	return err == nil
}
