package artifacts

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/tagtide/tagtide/reason"
)

const (
	tarBlock = 512
	// maxZstdWindow is what the zstd program needs up to level 20.
	maxZstdWindow = 32 << 20
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// Unpack reads a tar archive that is plain or compressed with gzip or zstd.
// Symbolic links are dropped; a path that leaves the archive is refused.
func Unpack(archive io.Reader, limits Limits) (*Tree, error) {
	t := newTree(limits)
	if err := t.Include(archive, root, root); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Include copies the file or directory from, in an archive as for [Unpack], to
// the path to in the tree. It reads the archive to its end, so that a reader
// which checks a digest has its say.
func (t *Tree) Include(archive io.Reader, from, to string) error {
	from, err := localPath(strings.TrimLeft(from, "/"))
	if err != nil {
		return err
	}
	if to, err = localPath(strings.TrimLeft(to, "/")); err != nil {
		return err
	}
	raw := bufio.NewReaderSize(archive, 32<<10)
	plain, err := decompress(raw)
	if err != nil {
		return unreadable(err)
	}
	defer plain.Close()
	// Headers hold no file's bytes, yet they too must end somewhere.
	limits := t.limits.WithDefaults()
	bounded := &meter{Reader: plain, seen: func(read int64) error {
		if read-limits.UnpackedBytes > int64(limits.Files+16)*4*tarBlock {
			return limits.unpacked().refuse("the artifact")
		}
		return nil
	}}
	if err := t.readTar(tar.NewReader(bounded), from, to); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, raw)
	return err
}

func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	head, err := r.Peek(len(zstdMagic))
	switch {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(head, gzipMagic):
		return gzip.NewReader(r)
	case bytes.HasPrefix(head, zstdMagic):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}

// isArchive reports whether head, the first block of a stream, starts one that Unpack reads.
func isArchive(head []byte) bool {
	const magicOffset = 257
	return bytes.HasPrefix(head, gzipMagic) || bytes.HasPrefix(head, zstdMagic) ||
		len(head) == tarBlock && bytes.HasPrefix(head[magicOffset:], []byte("ustar"))
}

func (t *Tree) readTar(tr *tar.Reader, from, to string) error {
	// place returns where a path of the archive belongs in the tree.
	place := func(name string) (string, bool) {
		rel, ok := below(from, path.Clean(name))
		return path.Join(to, rel), ok
	}
	found := from == root
	for {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return unreadable(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		// A consumer on Windows would take a backslash for a separator.
		if _, err := localPath(strings.ReplaceAll(header.Name, `\`, "/")); err != nil {
			return err
		}
		name, wanted := place(header.Name)
		if !wanted {
			continue
		}
		found = true
		switch header.Typeflag {
		case tar.TypeDir:
			err = t.add(name, entry{})
		case tar.TypeReg, tar.TypeGNUSparse:
			err = t.addFile(name, header.Mode&0o111 != 0, header.Size, tr)
		case tar.TypeSymlink:
			err = t.spend(name, 0)
		case tar.TypeLink:
			target, _ := place(header.Linkname)
			err = t.addLink(name, target)
		default:
			err = reason.New(reason.InvalidArchive, "%q is neither a file nor a directory", header.Name).
				WithFix("leave it out of the archive").Err(nil)
		}
		if err != nil {
			return err
		}
	}
	if !found {
		return reason.New(reason.NoSuchPath, "the archive holds nothing at %q", from).Err(nil)
	}
	return nil
}

// addLink adds a hard link as a copy.
func (t *Tree) addLink(name, target string) error {
	e := t.entries[target]
	if e.isDir() {
		return reason.New(reason.UnsafePath, "hard link %q points to %q, which is not a file in the archive", name, target).
			WithFix("archive the file itself").Err(nil)
	}
	return t.add(name, e)
}

// unreadable explains a failure to decode, and passes on a failure to read.
func unreadable(err error) error {
	for _, format := range []error{tar.ErrHeader, gzip.ErrHeader, gzip.ErrChecksum, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, format) {
			return reason.New(reason.InvalidArchive, "not a complete tar archive: %v", err).
				WithFix("pack it with tar, plain or compressed with gzip or zstd").Err(err)
		}
	}
	return fmt.Errorf("reading the archive: %w", err)
}
