package transport

import (
	"context"
	"io"
	"maps"
	"net/http"
	"time"
)

// roundTripper is the transport of one [Config]. A request waits in its host's
// queue (queue.go, host.go), is sent beside repeats of itself while it goes
// unanswered (hedge.go), and queues again if it fails (retry.go).
type roundTripper struct {
	pool *Pool
	// next reuses connections, and fresh never does.
	next, fresh http.RoundTripper
	// route names the proxy, if one is configured.
	route string
}

// RoundTrip implements [http.RoundTripper].
func (t *roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	c := call{roundTripper: t, req: req, body: req.Body, host: t.pool.host(req.URL, t.route)}
	return c.sendWithRetries()
}

// call is one request on its way through its attempts.
type call struct {
	*roundTripper
	req *http.Request
	// body is the request's, opened again for each attempt.
	body io.ReadCloser
	host *host

	// start is when the first attempt left the queue.
	start time.Time
	// failures leaves out the attempts that were only told to wait.
	attempts, failures int
}

func (c *call) isRead() bool {
	return c.req.Method == http.MethodGet || c.req.Method == http.MethodHead
}

func (c *call) hasBody() bool {
	return c.req.Body != nil && c.req.Body != http.NoBody
}

func (c *call) isReplayable() bool {
	return !c.hasBody() || c.req.GetBody != nil
}

// patienceLeft is how much longer the call may go on trying.
func (c *call) patienceLeft() time.Duration {
	return c.pool.opts.Patience - time.Since(c.start)
}

// exchange sends the request once. Its failure, or closing its answer, calls cancel.
func (c *call) exchange(
	ctx context.Context, cancel context.CancelCauseFunc, via http.RoundTripper, queued time.Duration,
) (*http.Response, error) {
	opts := &c.pool.opts
	req := c.req.WithContext(ctx)
	req.Body = c.body
	if req.Header.Get("User-Agent") == "" {
		req.Header = http.Header{}
		maps.Copy(req.Header, c.req.Header)
		req.Header.Set("User-Agent", opts.UserAgent)
	}

	sent := time.Now()
	resp, err := via.RoundTrip(req)
	observed := Exchange{Host: c.host.name, Method: req.Method, Queued: queued, Took: time.Since(sent), Remaining: -1}
	if err != nil {
		cancel(nil)
	} else {
		resp.Request = c.req
		resp.Body = &watchedBody{ReadCloser: resp.Body, host: c.host, cancel: cancel}
		observed.Status = resp.StatusCode
		observed.Remaining = remainingQuota(resp.Header)
	}
	if opts.Observe != nil {
		opts.Observe(observed)
	}
	return resp, err
}
