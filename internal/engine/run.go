package engine

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// Run is one run of one object. It is a [View] and an [objects.Lookup] that
// remembers what was read: when any of that changes, the object runs again.
type Run struct {
	// Entry's Object is the run's own copy.
	objects.Entry
	Cause Cause
	// Since is when the earliest of the causes arose.
	Since time.Time

	engine *Engine
	node   *node
	// The engine's lock guards the rest.
	reads   map[objects.Key]struct{}
	awaited bool
	waitEnd time.Time
}

// read records a dependency. The caller holds the lock. What a handler reads
// through a run that has ended is not recorded.
func (r *Run) read(key objects.Key) {
	if r.reads != nil {
		r.reads[key] = struct{}{}
		r.engine.read(r.node, key)
	}
}

func (r *Run) depend(key objects.Key) {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	r.read(key)
}

// Get implements [View].
func (r *Run) Get(key objects.Key) (objects.Entry, bool) {
	r.depend(key)
	return r.engine.Get(key)
}

// GetSpec is like Get, but the object's runs and status wake nothing.
func (r *Run) GetSpec(key objects.Key) (objects.Entry, bool) {
	r.depend(specOf(key))
	return r.engine.Get(key)
}

// ListSpecs is to List what GetSpec is to Get, within one namespace.
func (r *Run) ListSpecs(kind objects.Kind, namespace string) []objects.Entry {
	r.depend(specOf(objects.Key{Kind: kind, Namespace: namespace}))
	return r.engine.List(kind, namespace)
}

// specOf returns what a reader of only the spec depends on.
func specOf(key objects.Key) objects.Key {
	key.Kind += " spec"
	return key
}

// List implements [View].
func (r *Run) List(kind objects.Kind, namespace string) []objects.Entry {
	r.Follow(kind, namespace)
	return r.engine.List(kind, namespace)
}

// Follow records what List would, without the cost of the list.
func (r *Run) Follow(kind objects.Kind, namespace string) {
	r.depend(objects.Key{Kind: kind, Namespace: namespace})
}

// Changed returns the objects in the lists of earlier runs that have woken this
// one, up to now. It may also name some that an earlier run has dealt with.
func (r *Run) Changed() map[objects.Key]bool {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	return maps.Clone(r.node.changed)
}

// Peek returns a View that records nothing.
func (r *Run) Peek() View { return r.engine }

// Block returns why nothing may be committed now, or nil.
func (r *Run) Block() *reason.Reason {
	r.depend(blockKey)
	return r.engine.Block()
}

// Secret implements [objects.Lookup].
func (r *Run) Secret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	r.depend(objects.Key{Kind: objects.Secret, Namespace: namespace, Name: name})
	return r.engine.opts.Door.Secret(ctx, namespace, name)
}

// ServiceAccount implements [objects.Lookup].
func (r *Run) ServiceAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	r.depend(objects.Key{Kind: objects.ServiceAccount, Namespace: namespace, Name: name})
	return r.engine.opts.Door.ServiceAccount(ctx, namespace, name)
}

// NamespaceLabels implements [objects.Lookup].
func (r *Run) NamespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	r.depend(objects.Key{Kind: objects.Namespace, Name: name})
	return r.engine.opts.Door.NamespaceLabels(ctx, name)
}

// Await reports whether each of these objects has finished a run of its present
// spec, or is not run here. If not, return [ErrWaiting]. Read the objects after
// the call, not before. Objects must not await each other in a circle.
func (r *Run) Await(keys ...objects.Key) bool { return r.AwaitFor(0, keys...) }

// AwaitFor is like Await, but gives up on an object that has been unfinished
// for longer than limit. A one-shot pass, whose runs have deadlines of their
// own, ignores the limit.
func (r *Run) AwaitFor(limit time.Duration, keys ...objects.Key) bool {
	e := r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	ready := true
	for _, key := range keys {
		n := e.nodes[key]
		if n == nil || n == r.node || n.unsettled.IsZero() || e.termOf(n) == nil {
			continue
		}
		if limit > 0 && !r.node.term.once {
			end := n.unsettled.Add(limit)
			if time.Now().After(end) {
				continue
			}
			if end.After(r.waitEnd) {
				r.waitEnd = end
			}
		}
		ready, r.awaited = false, true
		if n.awaiters == nil {
			n.awaiters = map[*node]struct{}{}
		}
		if _, ok := n.awaiters[r.node]; !ok {
			n.awaiters[r.node] = struct{}{}
			r.node.awaits++
		}
	}
	return ready
}

// Postpone reports whether it is too early for the run. If so, return
// [ErrWaiting]. A one-shot pass is never too early.
func (r *Run) Postpone(until time.Time) bool {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	if r.node.term.once || !time.Now().Before(until) {
		return false
	}
	r.waitEnd = until
	return true
}

// Lull waits, for at most limit, while urgent objects of these kinds are queued
// or running, so that a burst of their changes is taken in one run.
func (r *Run) Lull(ctx context.Context, limit time.Duration, kinds ...objects.Kind) {
	r.engine.lull(ctx, limit, kinds...)
}
