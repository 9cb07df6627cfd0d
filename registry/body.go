package registry

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
)

// copyBody copies and closes the body of resp, which may hold up to limit bytes.
func copyBody(w io.Writer, resp *http.Response, what string, limit int64) (int64, error) {
	defer resp.Body.Close()
	if resp.ContentLength > limit {
		return 0, tooLarge(what, limit)
	}
	n, err := io.Copy(w, io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return n, fmt.Errorf("downloading %s: %w", what, err)
	}
	if n > limit {
		return n, tooLarge(what, limit)
	}
	return n, nil
}

// buffer reads and closes the body of resp as copyBody does, and leaves a copy in
// its place, which needs no closing.
func buffer(resp *http.Response, what string, limit int64) ([]byte, error) {
	var buf bytes.Buffer
	if 0 < resp.ContentLength && resp.ContentLength <= limit {
		buf.Grow(int(resp.ContentLength) + bytes.MinRead)
	}
	size, err := copyBody(&buf, resp, what, limit)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(buf.Bytes()))
	resp.ContentLength = size
	return buf.Bytes(), nil
}
