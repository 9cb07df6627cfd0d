// Package controller holds what the controllers below it share. Each of them
// takes objects to the core and back, and does nothing else.
package controller

import (
	"strings"
	"time"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/upstream"
)

// Waker has an engine run the members of upstreams.
type Waker struct{ Engine *engine.Engine }

// WakeToScan implements [upstream.Waker].
func (w Waker) WakeToScan(member objects.Key, delay time.Duration) {
	if delay == 0 {
		w.Engine.Wake(member, engine.Urgent)
	} else {
		w.Engine.WakeAfter(member, engine.Urgent, delay)
	}
}

// WakeToRead implements [upstream.Waker].
func (w Waker) WakeToRead(member objects.Key, urgent bool) {
	cause := engine.Dependency
	if urgent {
		cause |= engine.Urgent
	}
	w.Engine.Wake(member, cause)
}

// Freshness says how fresh a listing a run needs.
func Freshness(run *engine.Run) upstream.Freshness {
	f := upstream.Freshness{Now: run.Cause.IsRequested(), Urgent: run.Cause.IsUrgent()}
	if run.Cause.IsNewSpec() {
		f.Since = run.Since
	}
	if run.Cause.IsScheduled() {
		f.FailedSince = run.Since
	}
	return f
}

// Sooner returns the shorter of two waits, of which zero means never.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Until returns the wait from now to t: never zero, unless t is.
func Until(t, now time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(t.Sub(now), time.Millisecond)
}

// ChartRepository returns the repository of a chart below an oci:// URL.
func ChartRepository(url, chart string) string {
	return strings.TrimRight(strings.TrimPrefix(url, "oci://"), "/") + "/" + chart
}
