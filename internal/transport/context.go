package transport

import (
	"context"
	"errors"
	"sync"
	"time"
)

type (
	urgentKey   struct{}
	ownQuotaKey struct{}
	clockKey    struct{}
)

// Urgent returns a context whose requests go to the front of their host's queue.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, urgentKey{}, true)
}

// OwnQuota returns a context for requests that are counted by login, not by
// host. A 429 then pauses no other request, and is waited out only if it says
// for how long.
func OwnQuota(ctx context.Context) context.Context {
	return context.WithValue(ctx, ownQuotaKey{}, true)
}

// WithTimeout is like [context.WithTimeout], but its clock stops while a request
// waits in a host's queue or for the end of a host's Retry-After.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	c := &clock{Context: ctx, left: d, since: time.Now()}
	c.outer, _ = parent.Value(clockKey{}).(*clock)
	c.timer = time.AfterFunc(d, func() { cancel(context.DeadlineExceeded) })
	return c, func() {
		c.timer.Stop()
		cancel(nil)
	}
}

// clock is a context with a timeout that can be suspended.
type clock struct {
	context.Context
	outer *clock
	timer *time.Timer

	mu      sync.Mutex
	waiting int
	left    time.Duration
	since   time.Time
}

func (c *clock) Value(key any) any {
	if key == (clockKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *clock) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// addWaiting counts a request into (1) or out of (-1) a queue.
func (c *clock) addWaiting(n int) {
	for ; c != nil; c = c.outer {
		c.mu.Lock()
		if c.waiting == 0 {
			c.timer.Stop()
			c.left -= time.Since(c.since)
		}
		c.waiting += n
		if c.waiting == 0 && c.Context.Err() == nil {
			c.since = time.Now()
			c.timer.Reset(c.left)
		}
		c.mu.Unlock()
	}
}

// stopClocks suspends every [WithTimeout] of ctx until resume is called.
func stopClocks(ctx context.Context) (resume func()) {
	c, _ := ctx.Value(clockKey{}).(*clock)
	c.addWaiting(1)
	return func() { c.addWaiting(-1) }
}
