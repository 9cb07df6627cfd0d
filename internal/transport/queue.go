package transport

import (
	"context"
	"slices"
	"sync"
)

// queue hands out a fixed number of places, to [Urgent] requests first and
// otherwise in order of arrival. A semaphore knows only the order of arrival.
type queue struct {
	mu   sync.Mutex
	free int
	// Closing a waiter's channel hands it a place.
	urgent, routine []chan struct{}
}

// take waits for a place, with the clocks of ctx stopped. Unless it fails, the
// caller must release.
func (q *queue) take(ctx context.Context) error {
	q.mu.Lock()
	if q.free > 0 {
		q.free--
		q.mu.Unlock()
		return nil
	}
	line := &q.routine
	if ctx.Value(urgentKey{}) != nil {
		line = &q.urgent
	}
	turn := make(chan struct{})
	*line = append(*line, turn)
	q.mu.Unlock()

	resume := stopClocks(ctx)
	defer resume()
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(*line, turn); i >= 0 {
		*line = slices.Delete(*line, i, i+1)
	} else {
		q.passOn() // the place came too late
	}
	return context.Cause(ctx)
}

func (q *queue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.passOn()
}

// passOn gives a place to the next waiter. The caller holds q.mu.
func (q *queue) passOn() {
	switch {
	case len(q.urgent) > 0:
		close(q.urgent[0])
		q.urgent = q.urgent[1:]
	case len(q.routine) > 0:
		close(q.routine[0])
		q.routine = q.routine[1:]
	default:
		q.free++
	}
}
