package credentials

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// token is a short-lived value that is fetched once for all who wait for it.
type token[T any] struct {
	// fetch returns a value and how long it is valid.
	fetch func(context.Context) (T, time.Duration, error)
	// timeout bounds a fetch, and retry is how long its failure stands.
	timeout, retry time.Duration

	flight  singleflight.Group
	mu      sync.Mutex
	value   T
	err     error
	renewAt time.Time
	expires time.Time
}

func (t *token[T]) get(ctx context.Context) (T, error) {
	if !t.fresh() {
		select {
		case <-t.flight.DoChan("", func() (any, error) { t.renew(); return nil, nil }):
		case <-ctx.Done():
			var none T
			return none, context.Cause(ctx)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.value, t.err
}

func (t *token[T]) fresh() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Now().Before(t.renewAt)
}

// renew has a context of its own, so that one caller's deadline fails no other.
func (t *token[T]) renew() {
	if t.fresh() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), t.timeout)
	defer cancel()
	value, life, err := t.fetch(ctx)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no answer within %s", t.timeout)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch now := time.Now(); {
	case err == nil:
		// A key that never expires has no life; it is still read again now and then.
		t.value, t.err, t.expires = value, nil, now.Add(life)
		t.renewAt = now.Add(min(max(life*4/5, 10*time.Second), time.Hour))
	case now.Before(t.expires): // the old one serves through the issuer's outage
		t.renewAt = now.Add(min(t.retry, t.expires.Sub(now)))
	default:
		t.value, t.err, t.renewAt = value, err, now.Add(t.retry)
	}
}
