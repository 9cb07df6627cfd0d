package commits

import (
	"time"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
)

// A memory lets a run that only policies have woken pass over the other policies'
// markers, which would have waited for the interval in any case.
type memory struct {
	memo automation.Memo
	// since is when a run last decided every marker.
	since time.Time
	// unsure holds the policies that had no choice. What kept them from one may end without a wake.
	unsure map[objects.Key]bool
}

// recall returns what a run can use of the last one's memory. Only a run that succeeds leaves one.
func (c *Controller) recall(run *engine.Run, interval time.Duration) memory {
	c.mu.Lock()
	last := c.memories[run.Key]
	delete(c.memories, run.Key)
	c.mu.Unlock()
	if run.Cause&^engine.Urgent != engine.Dependency || time.Since(last.since) >= interval {
		return memory{since: time.Now(), unsure: map[objects.Key]bool{}}
	}
	for _, policies := range []map[objects.Key]bool{run.Changed(), last.unsure} {
		for key := range policies {
			last.memo = last.memo.Without(marker.Kind(key.Kind), key.Namespace, key.Name)
		}
	}
	last.unsure = map[objects.Key]bool{}
	return last
}

func (c *Controller) retain(key objects.Key, m memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memories[key] = m
}
