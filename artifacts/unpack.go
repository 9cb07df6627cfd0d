package artifacts

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/tagtide/tagtide/reason"
)

const tarBlock = 512

// ArchiveOptions say what [Tree.AddArchive] copies. The zero value copies all of it.
type ArchiveOptions struct {
	// From is a file or directory of the archive, and To is its path in the tree.
	From, To string
	// LeftOut is what [Tree.Filter] returned for the archive. The tree then knows what it lacks.
	LeftOut []Omission
}

// AddArchive copies from a tar archive that is plain or compressed with gzip or
// zstd. A path that leaves the archive is refused. It reads the archive to its
// end, so that a reader which checks a digest has its say, and copies from any
// further archive that it finds there.
func (t *Tree) AddArchive(ctx context.Context, archive io.Reader, o ArchiveOptions) error {
	from, err := localPath(strings.TrimLeft(o.From, "/"))
	if err != nil {
		return err
	}
	to, err := localPath(strings.TrimLeft(o.To, "/"))
	if err != nil {
		return err
	}
	u := &unpacker{tree: t, from: from, to: to, name: "the archive"}
	if err := u.unpack(ctx, archive); err != nil {
		return err
	}
	for _, omission := range o.LeftOut {
		name, wanted := u.place(omission.Name)
		if !wanted {
			continue
		}
		if err := t.markMissing(name, omission.Why); err != nil {
			return err
		}
	}
	if from != root && !u.found {
		return reason.New(reason.NoSuchPath, "the archive holds nothing at %q", from).Err(nil)
	}
	return nil
}

// unpacker copies what one archive has at from, to a path of a tree.
type unpacker struct {
	tree     *Tree
	from, to string
	// name is what an omission calls the archive.
	name string
	// origin names the archive, if it must not replace another one's files.
	origin string
	found  bool
}

// place returns where a path of the archive belongs in the tree.
func (u *unpacker) place(name string) (string, bool) {
	rel, ok := below(u.from, path.Clean(name))
	return path.Join(u.to, rel), ok
}

func (u *unpacker) unpack(ctx context.Context, archive io.Reader) error {
	raw := bufio.NewReaderSize(until(ctx, archive), 32<<10)
	plain, err := decompress(raw)
	if err != nil {
		return unreadable(err)
	}
	defer plain.Close()
	// Headers hold no file's bytes, yet they too must end somewhere.
	limits := u.tree.limits.WithDefaults()
	headerBytes := int64(limits.Files+16) * 4 * tarBlock
	stream := bufio.NewReader(&meter{Reader: until(ctx, plain), seen: func(read int64) error {
		if read-limits.UnpackedBytes > headerBytes {
			return limits.unpacked().refuse("the artifact")
		}
		return nil
	}})
	whole := cmp.Or(u.origin, u.name)
	for count := 1; ; count++ {
		if err := u.addMembers(ctx, stream); err != nil {
			return err
		}
		err := skipZeros(stream)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return unreadable(err)
		}
		u.origin = fmt.Sprintf("archive %d in %s", count+1, whole)
	}
	_, err = io.Copy(io.Discard, raw)
	return err
}

// addMembers reads one archive, up to its end mark. One with no such mark may have been
// cut short, or be whole: releases of umoci and kaniko wrote none. So it is named, not refused.
func (u *unpacker) addMembers(ctx context.Context, stream io.Reader) error {
	tail := &zeroCounter{Reader: stream}
	members := tar.NewReader(tail)
	for {
		tail.zeros = 0 // those of a file's content mark nothing
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return unreadable(err)
		}
		if err := u.addMember(ctx, header, members); err != nil {
			return err
		}
	}
	if tail.zeros < tarBlock {
		why := "its end: the tar archive has no end mark, so it may have been cut short"
		u.tree.unended = append(u.tree.unended, Omission{Name: u.name, Why: why})
	}
	return nil
}

// zeroCounter counts the zero bytes that end what has been read.
type zeroCounter struct {
	io.Reader
	zeros int
}

func (c *zeroCounter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	nonZero := len(bytes.TrimRight(p[:n], "\x00"))
	if nonZero > 0 {
		c.zeros = 0
	}
	c.zeros += n - nonZero
	return n, err
}

func (u *unpacker) addMember(ctx context.Context, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	// A consumer on Windows would take a backslash for a separator.
	if _, err := localPath(strings.ReplaceAll(header.Name, `\`, "/")); err != nil {
		return err
	}
	name, wanted := u.place(header.Name)
	if !wanted {
		return nil
	}
	u.found = true
	switch header.Typeflag {
	case tar.TypeDir:
		return u.tree.add(name, newDirectory())
	case tar.TypeReg, tar.TypeGNUSparse:
		file := node{size: header.Size, executable: header.Mode&0o111 != 0, origin: u.origin}
		return u.tree.addFile(ctx, name, file, content)
	case tar.TypeSymlink:
		return u.tree.add(name, newLink(header.Linkname))
	case tar.TypeLink:
		return u.addHardLink(name, header.Linkname)
	}
	return reason.New(reason.InvalidArchive, "%q is neither a file nor a directory", header.Name).
		WithFix("leave it out of the archive").Err(nil)
}

// addHardLink adds a copy of an earlier member.
func (u *unpacker) addHardLink(name, target string) error {
	placed, wanted := u.place(target)
	original := u.tree.find(placed)
	if !wanted || original == nil || original.kind == directory {
		return reason.New(reason.UnsafePath,
			"hard link %q points to %.200q, which is not a file in the archive", name, target).
			WithFix("archive the file itself").Err(nil)
	}
	return u.tree.add(name, new(*original))
}

// startsArchive reports whether head, the start of a stream, is that of a tar archive.
func startsArchive(head []byte) bool {
	plain, err := decompress(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(io.LimitReader(plain, 1<<20)).Next()
	return err == nil
}

// unreadable explains a failure to decode, and passes on a failure to read.
func unreadable(err error) error {
	for _, format := range []error{
		tar.ErrHeader, gzip.ErrHeader, gzip.ErrChecksum, zstd.ErrMagicMismatch, io.EOF, io.ErrUnexpectedEOF,
	} {
		if errors.Is(err, format) {
			return reason.New(reason.InvalidArchive, "not a complete tar archive: %v", err).
				WithFix("pack it with tar, plain or compressed with gzip or zstd").Err(err)
		}
	}
	return fmt.Errorf("reading the archive: %w", err)
}
