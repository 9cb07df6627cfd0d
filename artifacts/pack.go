package artifacts

import (
	"archive/tar"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
)

// A compressor holds about a megabyte, far more than most artifacts.
var compressors = sync.Pool{New: func() any { return &compressor{gzip.NewWriter(nil), bufio.NewWriterSize(nil, 32<<10)} }}

type compressor struct {
	zip      *gzip.Writer
	buffered *bufio.Writer
}

// Pack writes the tree as a gzip-compressed tar archive: in lexical order, with
// no owners or times, and with modes 0750, 0600 and 0700. Equal trees give equal bytes.
func (t *Tree) Pack(w io.Writer) error {
	return compress(w, t.writeTar)
}

// packedLayer is a packed tree in a temporary file, which Close frees.
type packedLayer struct {
	io.ReadCloser
	Size int64
	// DiffID is the digest of the archive before it was compressed.
	Digest, DiffID digest.Digest
}

// packLayer is [Tree.Pack] for a registry, which must know the digest first. It
// refuses a layer that the same limits would not let anyone download.
func (t *Tree) packLayer() (*packedLayer, error) {
	file, err := scratchFile()
	if err != nil {
		return nil, err
	}
	packed, plain := digest.SHA256.Digester(), digest.SHA256.Digester()
	out := io.NewOffsetWriter(file, 0) // leaves the file at its start, for reading
	err = compress(io.MultiWriter(out, packed.Hash()), func(w io.Writer) error {
		return t.writeTar(io.MultiWriter(w, plain.Hash()))
	})
	size, seekErr := out.Seek(0, io.SeekCurrent)
	if err := cmp.Or(err, seekErr, t.limits.download().spend(new(int64), size, "the artifact")); err != nil {
		file.Close()
		return nil, err
	}
	return &packedLayer{file, size, packed.Digest(), plain.Digest()}, nil
}

func compress(w io.Writer, write func(io.Writer) error) error {
	c := compressors.Get().(*compressor)
	defer compressors.Put(c)
	defer c.buffered.Reset(nil) // the pool must not keep w alive
	c.buffered.Reset(w)
	c.zip.Reset(c.buffered)
	if err := write(c.zip); err != nil {
		return err
	}
	if err := c.zip.Close(); err != nil {
		return err
	}
	return c.buffered.Flush()
}

func (t *Tree) writeTar(w io.Writer) error {
	tw := tar.NewWriter(w)
	for _, name := range t.paths() {
		e := t.entries[name]
		header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: e.size, Mode: 0o600}
		switch {
		case e.isDir():
			header.Typeflag, header.Mode = tar.TypeDir, 0o750
		case e.executable:
			header.Mode = 0o700
		}
		err := tw.WriteHeader(header)
		if err == nil && !e.isDir() {
			err = e.copyTo(tw)
		}
		if err != nil {
			return fmt.Errorf("packing %q: %w", name, err)
		}
	}
	return tw.Close()
}
