package storage

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// spoolPrefix starts the name of a file in the cache that is still being written.
const spoolPrefix = "spool-"

// cache holds copies of blobs on a local disk, and drops the least recently
// used. Its files are not synced: each is hashed before it is first read.
type cache struct {
	configured string // empty for a temporary directory
	limit      int64
	files      *checkedFiles
	filling    keyLocks

	mu    sync.Mutex
	dir   string // empty until first use
	sizes *simplelru.LRU[string, int64]
	total int64
}

func newCache(dir string, limit int64) *cache {
	sizes, _ := simplelru.NewLRU[string, int64](math.MaxInt, nil) // it fails only for a size below one
	return &cache{configured: dir, limit: limit, files: newCheckedFiles(), sizes: sizes}
}

func (c *cache) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.configured != "" || c.dir == "" {
		return nil
	}
	return os.RemoveAll(c.dir)
}

// folder returns the cache's directory, which it sets up on first use.
func (c *cache) folder() (dir string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.dir != "":
	case c.configured == "":
		c.dir, err = os.MkdirTemp("", "tagtide-cache-")
	default:
		c.dir = c.configured
		c.adopt()
	}
	return c.dir, err
}

// adopt counts the copies that earlier processes left, and clears their abandoned files.
func (c *cache) adopt() {
	entries, _ := os.ReadDir(c.dir) // the first write reports a directory that is unusable
	var copies []fs.FileInfo
	for _, e := range entries {
		switch info, err := e.Info(); {
		case err != nil:
		case Blob{Digest: "sha256:" + e.Name()}.validate() == nil:
			copies = append(copies, info)
		case strings.HasPrefix(e.Name(), spoolPrefix) && time.Since(info.ModTime()) > defaultGrace:
			c.drop(e.Name())
		}
	}
	slices.SortFunc(copies, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, info := range copies {
		c.count(info.Name(), info.Size())
	}
}

func (c *cache) spool() (*os.File, error) {
	dir, err := c.folder()
	if err == nil {
		err = os.MkdirAll(dir, 0o700) // anyone may delete a cache
	}
	if err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	return os.CreateTemp(dir, spoolPrefix)
}

// add takes over a spooled file that holds b. The file stays open and readable
// even if it is too large to be kept.
func (c *cache) add(f *os.File, b Blob) error {
	if b.Size > c.limit {
		return os.Remove(f.Name())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := os.Rename(f.Name(), filepath.Join(c.dir, b.hex())); err != nil {
		return fmt.Errorf("cache: %w", err)
	}
	c.count(b.hex(), b.Size)
	return c.files.trust(f, b)
}

// count notes a use of a copy, and drops others until all fit.
func (c *cache) count(name string, size int64) {
	before, _ := c.sizes.Peek(name)
	c.sizes.Add(name, size)
	c.total += size - before
	for c.total > c.limit && c.sizes.Len() > 0 {
		oldest, size, _ := c.sizes.RemoveOldest()
		c.total -= size
		c.drop(oldest)
	}
}

func (c *cache) drop(name string) {
	_ = os.Remove(filepath.Join(c.dir, name)) // another process may have dropped it
}

// open returns the copy of b. If that is missing or damaged, one caller at a
// time makes it with fill, which checks what it writes.
func (c *cache) open(ctx context.Context, b Blob, fill func(io.Writer) error) (*os.File, error) {
	dir, err := c.folder()
	if err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	unlock, err := c.filling.lock(ctx, b.Digest)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if f, err := c.files.open(ctx, filepath.Join(dir, b.hex()), b); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.count(b.hex(), b.Size)
		return f, nil
	}

	f, err := c.spool()
	if err != nil {
		return nil, err
	}
	err = fill(io.NewOffsetWriter(f, 0))
	if err == nil {
		err = c.add(f, b)
	}
	if err != nil {
		discard(f)
		return nil, err
	}
	return f, nil
}
