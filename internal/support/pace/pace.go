// Package pace turns a storm of wishes for some work into a few runs of it.
package pace

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	burst     = 5
	perSecond = 2
)

// Storm lets five runs start at once, and then two a second. Its zero value is
// ready. It is not safe for concurrent use.
type Storm struct {
	limiter *rate.Limiter
	// next is when the run that was last promised starts.
	next time.Time
}

// Next takes one wish. If a run is already promised for later, it serves this
// wish too. Otherwise the caller must start one after the delay.
func (s *Storm) Next(now time.Time) (delay time.Duration, promised bool) {
	if s.next.After(now) {
		return 0, true
	}
	if s.limiter == nil {
		s.limiter = rate.NewLimiter(perSecond, burst)
	}
	delay = s.limiter.ReserveN(now, 1).DelayFrom(now)
	s.next = now.Add(delay)
	return delay, false
}
