package app

import (
	"slices"
	"sync"

	"github.com/tagtide/tagtide/internal/controller/commits"
)

// recentPushes is how many pushes a server remembers.
const recentPushes = 100

// pushLog holds the latest pushes, each with only the markers that it updated.
type pushLog struct {
	mu      sync.Mutex
	reports []commits.Report
	// limit is how many are kept; 0 keeps all.
	limit int
}

func (l *pushLog) add(r commits.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reports = append(l.reports, r); l.limit > 0 && len(l.reports) > l.limit {
		l.reports = slices.Delete(l.reports, 0, 1)
	}
}

// list returns the pushes, oldest first.
func (l *pushLog) list() []commits.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.reports)
}
