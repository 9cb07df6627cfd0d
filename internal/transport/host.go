package transport

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/internal/support/sleep"
)

const (
	// A host that limits us without Retry-After gets pauses that double between these.
	firstPause, longestGuess = 500 * time.Millisecond, 15 * time.Second
	// Retry-After is held between these. The upper one keeps a daily quota on one
	// kind of request from shutting out all the others for hours.
	shortestPause, longestPause = 100 * time.Millisecond, 10 * time.Minute
)

// host is the queue and the health of one server.
type host struct {
	name string
	opts *Options
	// places bounds the requests that await an answer.
	places queue
	// repeats bounds the repeats of unanswered reads. They cannot wait among
	// places, which the very reads that they repeat may fill.
	repeats *semaphore.Weighted

	mu          sync.Mutex
	lastSuccess time.Time
	// The pauses since the last success began at pausedSince. refusal is the error
	// for the answer that asked for the latest.
	pausedSince, pausedUntil time.Time
	refusal                  error
	guess                    time.Duration
	// silentSince is the start of the oldest attempt since the last answer.
	silentSince time.Time
	// In one-shot mode, down fails every request and flaky stops retries.
	down  error
	flaky bool
}

func newHost(name string, opts *Options) *host {
	return &host{
		name:    name,
		opts:    opts,
		places:  queue{free: opts.PerHost},
		repeats: semaphore.NewWeighted(int64(max(opts.PerHost/4, 1))),
	}
}

// enter waits for a place and for the end of any pause. Unless it fails, the
// caller must leave.
func (h *host) enter(ctx context.Context) error {
	if err := h.places.take(ctx); err != nil {
		return err
	}
	for {
		pause, err := h.admit()
		if err == nil && pause <= 0 {
			return nil
		}
		if err == nil {
			resume := stopClocks(ctx)
			err = sleep.Err(ctx, pause)
			resume()
		}
		if err != nil {
			h.leave()
			return err
		}
	}
}

func (h *host) leave() { h.places.release() }

// admit returns how long a request must still wait, or why it cannot be sent.
func (h *host) admit() (time.Duration, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	pause := time.Until(h.pausedUntil)
	switch {
	case h.down != nil:
		return 0, h.down
	case pause > 0 && !h.worthWaiting():
		return 0, h.refusal
	case pause <= 0 && h.silentSince.IsZero():
		h.silentSince = time.Now()
	}
	return pause, nil
}

func (h *host) worthWaiting() bool {
	return h.pausedUntil.Sub(cmp.Or(h.pausedSince, time.Now())) <= h.opts.Patience
}

// heard takes note of an answer that says nothing else about the host.
func (h *host) heard() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.silentSince = time.Time{}
}

// answered takes note of an answer. It reports whether that asks for a pause, and
// whether requests will wait for its end.
func (h *host) answered(resp *http.Response) (paused, waiting bool) {
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.silentSince = time.Time{}
	if resp.StatusCode < http.StatusBadRequest || resp.StatusCode == http.StatusNotFound {
		h.lastSuccess = now
		h.pausedSince = time.Time{}
		h.guess = 0
		h.flaky = false
		return false, false
	}
	pause, told := RetryAfter(resp.Header)
	limited := resp.StatusCode == http.StatusTooManyRequests
	unavailable := resp.StatusCode == http.StatusServiceUnavailable
	switch {
	case told && (limited || unavailable):
		pause = min(max(pause, shortestPause), longestPause)
	case !limited:
		return false, false
	case now.After(h.pausedUntil): // refusals of one burst count once
		h.guess = min(max(2*h.guess, firstPause), longestGuess)
		pause = h.guess
	}
	if h.pausedSince.IsZero() {
		h.pausedSince = now
	}
	if end := now.Add(pause); end.After(h.pausedUntil) {
		h.pausedUntil = end
		h.refusal = StatusError(resp)
	}
	return true, h.worthWaiting()
}

// gaveUp takes note of a request, begun at start, that ran out of retries. The
// host is blamed only if it served nothing meanwhile, and a server error (err is
// nil) only stops retries: one broken repository must not fail its neighbours.
func (h *host) gaveUp(start time.Time, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.opts.OneShot || !h.lastSuccess.Before(start) {
		return
	}
	h.flaky = true
	if h.down == nil {
		h.down = err
	}
}

func (h *host) isFlaky() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.flaky
}

// hasHung reports whether the host has left requests unanswered for too long,
// even though each of them had a shorter deadline.
func (h *host) hasHung() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.silentSince.IsZero() && time.Since(h.silentSince) >= h.opts.Patience
}
