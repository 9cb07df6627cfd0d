package artifacts

import (
	"archive/tar"
	"bufio"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
)

// A compressor holds about a megabyte, far more than most artifacts.
var compressors = sync.Pool{New: func() any {
	return &compressor{zip: gzip.NewWriter(nil), buffered: bufio.NewWriterSize(nil, 32<<10)}
}}

type compressor struct {
	zip      *gzip.Writer
	buffered *bufio.Writer
}

// Pack writes the directories and regular files as a gzip-compressed tar archive:
// in lexical order, with no owners or times, and with modes 0750, 0600 and 0700.
// Equal trees give equal bytes.
func (t *Tree) Pack(ctx context.Context, w io.Writer) error {
	return compress(w, func(plain io.Writer) error { return t.writeTar(ctx, plain) })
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
func (t *Tree) packLayer(ctx context.Context) (*packedLayer, error) {
	file, err := scratchFile()
	if err != nil {
		return nil, err
	}
	packed, plain := digest.SHA256.Digester(), digest.SHA256.Digester()
	out := io.NewOffsetWriter(file, 0) // leaves the file at its start, for reading
	err = compress(io.MultiWriter(out, packed.Hash()), func(w io.Writer) error {
		return t.writeTar(ctx, io.MultiWriter(w, plain.Hash()))
	})
	layer := &packedLayer{ReadCloser: file, Digest: packed.Digest(), DiffID: plain.Digest()}
	if err == nil {
		layer.Size, err = out.Seek(0, io.SeekCurrent)
	}
	if err == nil {
		err = t.limits.download().check(layer.Size, "the artifact")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return layer, nil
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

func (t *Tree) writeTar(ctx context.Context, w io.Writer) error {
	tw := tar.NewWriter(w)
	err := t.top.walk(ctx, root, func(name string, n *node) error {
		if err := n.writeMember(ctx, tw, name); err != nil {
			return fmt.Errorf("packing %q: %w", name, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return tw.Close()
}

func (n *node) writeMember(ctx context.Context, tw *tar.Writer, name string) error {
	if n.kind == directory && !n.unlisted {
		return tw.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o750})
	}
	if n.kind != regularFile {
		return nil
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: n.size, Mode: 0o600}
	if n.executable {
		header.Mode = 0o700
	}
	if err := tw.WriteHeader(header); err != nil {
		return err
	}
	return n.copyTo(ctx, tw)
}
