package artifacts

import "io"

// watched reports how much of a layer has been read, if report is set.
type watched struct {
	io.Reader
	done, total int64
	report      func(done, total int64)
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if w.done += int64(n); w.report != nil {
		w.report(w.done, w.total)
	}
	return n, err
}
