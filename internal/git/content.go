package git

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// streamAbove is the size above which a delta's base is kept on disk.
	streamAbove = 1 << 20
	// maxRecentBytes bounds the bases that are remembered for other deltas.
	maxRecentBytes = 4 << 20
)

var errOtherSize = errors.New("an object is not of the size that it declares")

// content is a whole object, which a delta can read in any order.
type content interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

type memoryContent []byte

func (m memoryContent) Size() int64  { return int64(len(m)) }
func (m memoryContent) Close() error { return nil }

func (m memoryContent) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(m).ReadAt(p, offset)
}

type diskContent struct {
	*os.File
	size int64
}

func (d diskContent) Size() int64 { return d.size }

// readContent reads an object to its end: into memory if it is small, and else into a nameless file in dir.
func readContent(object io.Reader, size int64, dir string) (content, error) {
	if size <= streamAbove {
		data := make([]byte, size)
		if _, err := io.ReadFull(object, data); err != nil {
			return nil, unexpectedEOF(err)
		}
		return memoryContent(data), copyExactly(io.Discard, object, 0)
	}
	file, err := os.CreateTemp(dir, "base-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // failing that, it goes when the cache is dropped
	if err := copyExactly(file, object, size); err != nil {
		file.Close()
		return nil, err
	}
	return diskContent{File: file, size: size}, nil
}

// copyExactly copies an object that must end after size bytes.
func copyExactly(to io.Writer, object io.Reader, size int64) error {
	n, err := io.Copy(to, io.LimitReader(object, size+1))
	if err == nil && n != size {
		return errOtherSize
	}
	return err
}

// recentBases remembers the small objects that deltas were last applied to. Its zero value is empty.
type recentBases struct {
	byHash *simplelru.LRU[Hash, memoryContent]
	bytes  int
}

func (r *recentBases) get(h Hash) (memoryContent, bool) {
	if r.byHash == nil {
		return nil, false
	}
	return r.byHash.Get(h)
}

// add passes over content that is on disk.
func (r *recentBases) add(h Hash, c content) {
	const overhead = 128 // of the map and the list, for each object
	data, inMemory := c.(memoryContent)
	if r.byHash == nil {
		r.byHash, _ = simplelru.NewLRU[Hash, memoryContent](math.MaxInt, nil) // the size is valid
	}
	if !inMemory || r.byHash.Contains(h) {
		return
	}
	r.byHash.Add(h, data)
	r.bytes += len(data) + overhead
	for r.bytes > maxRecentBytes {
		_, oldest, _ := r.byHash.RemoveOldest()
		r.bytes -= len(oldest) + overhead
	}
}

// interruptible ends a long read when its context ends. It lets a short one finish.
type interruptible struct {
	ctx  context.Context
	from io.Reader
	read int64
}

func (i *interruptible) Read(p []byte) (int, error) {
	if i.read > streamAbove && i.ctx.Err() != nil {
		return 0, context.Cause(i.ctx)
	}
	n, err := i.from.Read(p)
	i.read += int64(n)
	return n, err
}
