package transport

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

// Compressed returns a transport that asks for gzip and undoes it, unless a
// request has its own Accept-Encoding. It is for documents that are parsed. Never
// fetch a file through it: a bucket labels an archive "Content-Encoding: gzip" too.
func Compressed(via http.RoundTripper) http.RoundTripper {
	return gzhttp.Transport(via, gzhttp.TransportEnableZstd(false))
}

// watchedBody fails a read that gets no byte within the pool's patience.
type watchedBody struct {
	io.ReadCloser
	host   *host
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.timer == nil {
		b.timer = time.AfterFunc(b.host.opts.Patience, b.stall)
	} else {
		b.timer.Reset(b.host.opts.Patience)
	}
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

func (b *watchedBody) stall() {
	b.cancel(networkError(b.host.name, "", context.DeadlineExceeded))
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// Discard closes an answer, reading a short body first so that its connection
// can be used again.
func Discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // failing only costs the connection
	resp.Body.Close()
}

// RetryAfter reads Retry-After, which is a number of seconds or a date.
func RetryAfter(h http.Header) (time.Duration, bool) {
	value := h.Get("Retry-After")
	if d, err := time.ParseDuration(value + "s"); err == nil {
		return d, true
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at), true
	}
	return 0, false
}

// remainingQuota reads the quota left, which Docker Hub writes as "76;w=21600".
func remainingQuota(h http.Header) int {
	value, _, _ := strings.Cut(cmp.Or(h.Get("Ratelimit-Remaining"), h.Get("X-Ratelimit-Remaining")), ";")
	if n, err := strconv.Atoi(value); err == nil {
		return n
	}
	return -1
}
