package transport

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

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

	mu     sync.Mutex
	active int
	// Closing a waiter's channel hands it a place.
	urgent, routine []chan struct{}
	lastSuccess     time.Time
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

// enter waits for a place and for the end of any pause. Unless it fails, the
// caller must leave.
func (h *host) enter(ctx context.Context) error {
	if err := h.takePlace(ctx); err != nil {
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

func (h *host) takePlace(ctx context.Context) error {
	h.mu.Lock()
	if h.active < h.opts.PerHost {
		h.active++
		h.mu.Unlock()
		return nil
	}
	queue := &h.routine
	if ctx.Value(urgentKey{}) != nil {
		queue = &h.urgent
	}
	turn := make(chan struct{})
	*queue = append(*queue, turn)
	h.mu.Unlock()

	defer stopClocks(ctx)()
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.Index(*queue, turn); i >= 0 {
		*queue = slices.Delete(*queue, i, i+1)
	} else {
		h.passPlace()
	}
	return context.Cause(ctx)
}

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

func (h *host) leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.passPlace()
}

func (h *host) passPlace() {
	for _, queue := range []*[]chan struct{}{&h.urgent, &h.routine} {
		if len(*queue) > 0 {
			close((*queue)[0])
			*queue = (*queue)[1:]
			return
		}
	}
	h.active--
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
		h.lastSuccess, h.pausedSince, h.guess, h.flaky = now, time.Time{}, 0, false
		return false, false
	}
	pause, told := RetryAfter(resp.Header)
	switch {
	case told && (resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable):
		pause = min(max(pause, shortestPause), longestPause)
	case resp.StatusCode != http.StatusTooManyRequests:
		return false, false
	case now.After(h.pausedUntil): // refusals of one burst count once
		h.guess = min(max(2*h.guess, firstPause), longestGuess)
		pause = h.guess
	}
	if h.pausedSince.IsZero() {
		h.pausedSince = now
	}
	if end := now.Add(pause); end.After(h.pausedUntil) {
		h.pausedUntil, h.refusal = end, StatusError(resp)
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
