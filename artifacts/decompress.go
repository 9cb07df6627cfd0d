package artifacts

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxZstdWindow is what the zstd program needs up to level 20.
const maxZstdWindow = 32 << 20

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// decompress accepts zeros after compressed data, with which bsdtar fills its last block.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	head, err := r.Peek(len(zstdMagic))
	switch {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(head, gzipMagic):
		member, err := gzip.NewReader(r)
		if err != nil {
			return nil, err
		}
		member.Multistream(false)
		return io.NopCloser(paddedGzip{member: member, raw: r}), nil
	case bytes.HasPrefix(head, zstdMagic):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return paddedZstd{ReadCloser: decoder.IOReadCloser(), raw: r}, nil
	}
	return io.NopCloser(r), nil
}

// paddedGzip reads one gzip member after the other, and passes over zeros between them.
type paddedGzip struct {
	member *gzip.Reader
	raw    *bufio.Reader
}

func (g paddedGzip) Read(p []byte) (int, error) {
	for {
		n, err := g.member.Read(p)
		if !errors.Is(err, io.EOF) {
			return n, err
		}
		if err := skipZeros(g.raw); err != nil {
			return n, err
		}
		if err := g.member.Reset(g.raw); err != nil {
			return n, err
		}
		g.member.Multistream(false)
		if n > 0 {
			return n, nil
		}
	}
}

// paddedZstd ends where only zeros are left.
type paddedZstd struct {
	io.ReadCloser
	raw *bufio.Reader
}

func (z paddedZstd) Read(p []byte) (int, error) {
	n, err := z.ReadCloser.Read(p)
	if errors.Is(err, zstd.ErrMagicMismatch) {
		if end := skipZeros(z.raw); end != nil {
			return n, end
		}
	}
	return n, err
}

// skipZeros stops before the next other byte, or returns [io.EOF].
func skipZeros(r *bufio.Reader) error {
	for {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		buffered, _ := r.Peek(r.Buffered()) // cannot fail
		rest := bytes.TrimLeft(buffered, "\x00")
		if _, err := r.Discard(len(buffered) - len(rest)); err != nil || len(rest) > 0 {
			return err
		}
	}
}
