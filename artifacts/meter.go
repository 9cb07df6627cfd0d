package artifacts

import (
	"context"
	"io"
)

// meter tells seen how many bytes have been read so far. Its error ends the reading.
type meter struct {
	io.Reader
	read int64
	seen func(read int64) error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.read += int64(n)
	if stop := m.seen(m.read); stop != nil {
		return 0, stop
	}
	return n, err
}

// until returns a reader that fails once ctx has ended.
func until(ctx context.Context, r io.Reader) io.Reader {
	return &meter{Reader: r, seen: func(int64) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return nil
	}}
}

// progress adds up what is read of several layers, one after the other. report may be nil.
type progress struct {
	done, total int64
	report      func(done, total int64)
}

func (p *progress) watch(r io.Reader) io.Reader {
	if p.report == nil {
		return r
	}
	before := p.done
	return &meter{Reader: r, seen: func(read int64) error {
		p.done = before + read
		p.report(p.done, p.total)
		return nil
	}}
}
