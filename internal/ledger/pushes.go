package ledger

import (
	"slices"
	"time"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
)

// maxPushes is how many pushes a process remembers.
const maxPushes = 100

// Push is a commit that this process has pushed.
type Push struct {
	Automation objects.Key
	Time       time.Time
	// URL holds no login.
	URL, Branch, Commit, Message string
	// Updated holds the markers whose values it changed.
	Updated []marker.Outcome
}

// NotePush remembers a push.
func (l *Ledger) NotePush(p Push) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pushes = append(l.pushes, p)
	if len(l.pushes) > maxPushes {
		l.pushes = slices.Delete(l.pushes, 0, 1)
	}
}

// Pushes returns the latest pushes, the oldest first.
func (l *Ledger) Pushes() []Push {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.pushes)
}
