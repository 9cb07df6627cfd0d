// Package sleep waits for a time or for the end of a context.
package sleep

import (
	"context"
	"time"
)

// For sleeps until d has passed or ctx ends, and reports whether ctx is still going.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Err is like For, but returns why ctx has ended, if it has.
func Err(ctx context.Context, d time.Duration) error {
	For(ctx, d)
	return context.Cause(ctx)
}
