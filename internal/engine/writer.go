package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

const (
	statusWriters = 4
	// statusPatience is how long statuses yield to urgent work.
	statusPatience = time.Second
	// flushLimit is how long a term that has ended waits for its statuses.
	flushLimit = 5 * time.Second
)

// statusWriter hands changed statuses to the door, behind the runs.
type statusWriter struct {
	engine *Engine
	queue  workqueue.TypedRateLimitingInterface[objects.Key]
	// The engine's lock guards dirty, which holds the time of each unwritten change.
	dirty map[objects.Key]time.Time
}

func newStatusWriter(e *Engine) *statusWriter {
	return &statusWriter{
		engine: e,
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[objects.Key](100*time.Millisecond, time.Minute)),
		dirty: map[objects.Key]time.Time{},
	}
}

// mark queues an object's status. The caller holds the engine's lock.
func (w *statusWriter) mark(key objects.Key) {
	if _, ok := w.dirty[key]; !ok {
		w.dirty[key] = time.Now()
	}
	w.queue.Add(key)
}

func (w *statusWriter) run(ctx context.Context) {
	var workers sync.WaitGroup
	for range statusWriters {
		workers.Go(func() {
			for {
				key, closed := w.queue.Get()
				if closed {
					return
				}
				w.write(ctx, key)
				w.queue.Done(key)
			}
		})
	}
	<-ctx.Done()
	w.queue.ShutDown()
	workers.Wait()
}

func (w *statusWriter) write(ctx context.Context, key objects.Key) {
	e := w.engine
	e.mu.Lock()
	since, dirty := w.dirty[key]
	e.mu.Unlock()
	if !dirty || ctx.Err() != nil {
		return
	}
	e.lull(ctx, statusPatience-time.Since(since))

	entry, exists := e.Get(key)
	if exists && !entry.Passive {
		if err := e.opts.Door.WriteStatus(ctx, entry); err != nil {
			if w.queue.NumRequeues(key) == 2 {
				e.opts.Log.Warn("cannot write a status; still trying", key.Attr(), "error", err)
			}
			w.queue.AddRateLimited(key)
			return
		}
	}
	w.queue.Forget(key)

	e.mu.Lock()
	defer e.mu.Unlock()
	written := exists && !entry.Passive
	now, stillExists := lockedView{e}.Get(key)
	changedMeanwhile := written && stillExists && now.Object != entry.Object && !status.Equal(now.Object, entry.Object)
	if changedMeanwhile {
		return // mark has queued it again
	}
	delete(w.dirty, key)
	if len(w.dirty) == 0 {
		e.signal()
	}
}

// flush waits for the statuses of some kinds, and then gives up those still
// unwritten: another process may be about to take these kinds over.
func (w *statusWriter) flush(ctx context.Context, kinds []objects.Kind) {
	ctx, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	e := w.engine
	e.until(ctx, func() bool {
		for key := range w.dirty {
			if slices.Contains(kinds, key.Kind) {
				return false
			}
		}
		return true
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	for key := range w.dirty {
		if slices.Contains(kinds, key.Kind) {
			delete(w.dirty, key)
		}
	}
}
