package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tagtide/tagtide/internal/support/sleep"
)

// retryWaits separate the attempts at a request that met a failure. One that is
// only told to wait may make up to maxAttempts.
var retryWaits = [...]time.Duration{100 * time.Millisecond, 400 * time.Millisecond, 1500 * time.Millisecond}

const maxAttempts = 20

// repeatAfter is how long a read goes unanswered before it is sent again.
const repeatAfter = 20 * time.Second

type roundTripper struct {
	pool *Pool
	// next reuses connections, and fresh never does.
	next, fresh http.RoundTripper
	// route names the proxy, if one is configured.
	route string
}

// RoundTrip implements [http.RoundTripper].
func (t *roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	c := call{roundTripper: t, req: req, host: t.pool.host(req.URL, t.route), body: req.Body}
	for {
		queued := time.Now()
		if err := c.host.enter(req.Context()); err != nil {
			if c.body != nil {
				c.body.Close()
			}
			return nil, err
		}
		resp, err := c.attempt(time.Since(queued))
		// The verdict comes first, so that the next in the queue sees it.
		wait, again := c.judge(resp, err)
		c.host.leave()
		if !again {
			return resp, c.explain(err)
		}
		if resp != nil {
			Discard(resp)
		}
		if !sleep.For(req.Context(), wait) {
			if resp != nil {
				return nil, StatusError(resp)
			}
			return nil, c.explain(err)
		}
		if req.GetBody != nil {
			if c.body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// call is one request on its way through its attempts.
type call struct {
	*roundTripper
	req  *http.Request
	body io.ReadCloser
	host *host

	start              time.Time
	attempts, failures int
}

// attempt sends the request. A read that gets no answer is sent again beside it,
// and whichever is answered first counts: a peer that swallowed it is noticed
// long before the timeout, and one that is only slow still has its full time.
func (c *call) attempt(queued time.Duration) (*http.Response, error) {
	if c.attempts++; c.attempts == 1 {
		c.start = time.Now()
	}
	ctx, cancel := context.WithCancelCause(c.req.Context())
	if !c.idempotent() || c.body != nil && c.body != http.NoBody {
		return c.send(ctx, cancel, c.next, queued)
	}
	wanted, stop := context.WithCancel(c.req.Context())
	defer stop()
	repeated := make(chan *http.Response, 1)
	timer := time.AfterFunc(repeatAfter, func() {
		resp := c.repeat(wanted) //nolint:bodyclose // attempt returns it
		if resp != nil {
			cancel(nil)
		}
		repeated <- resp
	})
	resp, err := c.send(ctx, cancel, c.next, queued)
	if timer.Stop() {
		return resp, err
	}
	stop()
	second := <-repeated
	if second == nil {
		return resp, err
	}
	if resp != nil {
		resp.Body.Close()
	}
	return second, nil
}

// repeat sends the request on a new connection every repeatAfter, until the host
// serves it or wanted ends. Then it returns nil.
func (c *call) repeat(wanted context.Context) *http.Response {
	for wanted.Err() == nil && time.Since(c.start) < c.pool.opts.Patience {
		turn, endTurn := context.WithTimeout(wanted, repeatAfter)
		if resp := c.repeatOnce(turn); resp != nil {
			endTurn()
			return resp
		}
		<-turn.Done()
		endTurn()
	}
	return nil
}

// repeatOnce returns an answer that came within turn. Its body outlives that.
func (c *call) repeatOnce(turn context.Context) *http.Response {
	if pause, err := c.host.admit(); pause > 0 || err != nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(c.req.Context())
	detach := context.AfterFunc(turn, func() { cancel(nil) })
	resp, err := c.send(ctx, cancel, c.fresh, 0)
	if err != nil {
		return nil
	}
	if detach() && StatusError(resp) == nil {
		return resp
	}
	if !c.overOwnQuota(resp) {
		c.host.answered(resp) // it may ask for a pause
	}
	resp.Body.Close()
	return nil
}

// send makes one exchange. Its failure, or closing its answer, calls cancel.
func (c *call) send(ctx context.Context, cancel context.CancelCauseFunc, via http.RoundTripper, queued time.Duration) (*http.Response, error) {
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
	exchange := Exchange{Host: c.host.name, Method: req.Method, Queued: queued, Took: time.Since(sent), Remaining: -1}
	if err != nil {
		cancel(nil)
	} else {
		resp.Request = c.req
		resp.Body = &watchedBody{ReadCloser: resp.Body, host: c.host, cancel: cancel}
		exchange.Status, exchange.Remaining = resp.StatusCode, remaining(resp.Header)
	}
	if opts.Observe != nil {
		opts.Observe(exchange)
	}
	return resp, err
}

// judge decides whether to try again, and how long to wait first.
func (c *call) judge(resp *http.Response, err error) (wait time.Duration, again bool) {
	if err != nil {
		return c.judgeFailure(err)
	}
	if c.overOwnQuota(resp) {
		c.host.heard()
		wait, told := RetryAfter(resp.Header)
		wait = max(wait, shortestPause)
		return wait, told && c.replayable() && c.attempts < maxAttempts && wait <= c.pool.opts.Patience-time.Since(c.start)
	}
	paused, waiting := c.host.answered(resp)
	switch {
	case resp.StatusCode != http.StatusTooManyRequests && (!isServerError(resp.StatusCode) || !c.idempotent()), !c.replayable():
		return 0, false
	case !paused:
		if wait, again = c.nextWait(); !again {
			c.host.gaveUp(c.start, nil)
		}
		return wait, again
	case waiting && c.attempts < maxAttempts:
		return 0, true // entering the host waits out the pause
	}
	c.host.gaveUp(c.start, StatusError(resp))
	return 0, false
}

func (c *call) overOwnQuota(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests && c.req.Context().Value(ownQuotaKey{}) != nil
}

func (c *call) judgeFailure(err error) (wait time.Duration, again bool) {
	switch {
	case isTLS(err): // the fault of one configuration, not of the host
		return 0, false
	case c.req.Context().Err() != nil:
		if c.host.hasHung() {
			c.host.gaveUp(c.start, networkError(c.host.name, c.route, context.DeadlineExceeded))
		}
		return 0, false
	case isTimeout(err):
	case isDial(err) && c.replayable(), c.idempotent() && c.replayable():
		if wait, again = c.nextWait(); again {
			return wait, true
		}
		if !isDial(err) { // one resource may be what breaks the connection
			c.host.gaveUp(c.start, nil)
			return 0, false
		}
	default:
		return 0, false
	}
	c.host.gaveUp(c.start, c.explain(err))
	return 0, false
}

func (c *call) nextWait() (time.Duration, bool) {
	if c.failures == len(retryWaits) || c.host.isFlaky() {
		return 0, false
	}
	wait := retryWaits[c.failures]
	wait += rand.N(wait / 4)
	c.failures++
	return wait, time.Since(c.start)+wait <= c.pool.opts.Patience
}

func (c *call) idempotent() bool {
	return c.req.Method == http.MethodGet || c.req.Method == http.MethodHead
}

func (c *call) replayable() bool {
	return c.req.Body == nil || c.req.Body == http.NoBody || c.req.GetBody != nil
}

// explain blames the host for err, unless the caller called the request off.
func (c *call) explain(err error) error {
	if err == nil || errors.Is(context.Cause(c.req.Context()), context.Canceled) {
		return err
	}
	return networkError(c.host.name, c.route, err)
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

// remaining reads the quota left, which Docker Hub writes as "76;w=21600".
func remaining(h http.Header) int {
	value, _, _ := strings.Cut(cmp.Or(h.Get("Ratelimit-Remaining"), h.Get("X-Ratelimit-Remaining")), ";")
	if n, err := strconv.Atoi(value); err == nil {
		return n
	}
	return -1
}
