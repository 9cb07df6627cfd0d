package engine

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tagtide/tagtide/internal/objects"
)

// Run is one run of one object. It is a [View] and an [objects.Lookup] that
// remembers what was read: when any of that changes, the object runs again.
type Run struct {
	// Entry's Object is the run's own copy.
	objects.Entry
	Cause Cause
	// Since is when the earliest of the causes arose.
	Since time.Time
	// Changed holds the objects, in the lists that earlier runs watched, that have woken
	// this one. It may also name some that an earlier run has dealt with.
	Changed map[objects.Key]bool

	engine *Engine
	node   *node
	lane   Lane
	// The engine's lock guards the rest.
	reads   map[Topic]struct{}
	awaited bool
	waitEnd time.Time
}

// Watch makes the object depend on topics. Read them after the call, so that no
// change is missed. A call through a run that has ended does nothing.
func (r *Run) Watch(topics ...Topic) {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	if r.reads == nil {
		return
	}
	for _, topic := range topics {
		r.reads[topic] = struct{}{}
		r.engine.read(r.node, topic)
	}
}

// Get implements [View].
func (r *Run) Get(key objects.Key) (objects.Entry, bool) {
	r.Watch(Object(key))
	return r.engine.Get(key)
}

// List implements [View].
func (r *Run) List(kind objects.Kind, namespace string) []objects.Entry {
	r.Watch(Object(objects.Key{Kind: kind, Namespace: namespace}))
	return r.engine.List(kind, namespace)
}

// Secret implements [objects.Lookup].
func (r *Run) Secret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	r.Watch(Object(objects.Key{Kind: objects.Secret, Namespace: namespace, Name: name}))
	return r.engine.opts.Door.Secret(ctx, namespace, name)
}

// ServiceAccount implements [objects.Lookup].
func (r *Run) ServiceAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	r.Watch(Object(objects.Key{Kind: objects.ServiceAccount, Namespace: namespace, Name: name}))
	return r.engine.opts.Door.ServiceAccount(ctx, namespace, name)
}

// NamespaceLabels implements [objects.Lookup].
func (r *Run) NamespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	r.Watch(Object(objects.Key{Kind: objects.Namespace, Name: name}))
	return r.engine.opts.Door.NamespaceLabels(ctx, name)
}

// Await reports whether each of these objects has finished a run of its present
// spec, is not run here, or has outlasted [Lane.AwaitLimit]. If not, return
// [ErrWaiting]. Read the objects after the call, not before. Objects must not
// await each other in a circle.
func (r *Run) Await(keys ...objects.Key) bool {
	e := r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	limited := r.lane.AwaitLimit > 0 && !r.node.term.once
	ready := true
	for _, key := range keys {
		n := e.nodes[key]
		if n == nil || n == r.node || !e.isUnsettled(n) {
			continue
		}
		if limited {
			end := n.unsettled.Add(r.lane.AwaitLimit)
			if time.Now().After(end) {
				continue
			}
			if end.After(r.waitEnd) {
				r.waitEnd = end
			}
		}
		ready = false
		r.awaited = true
		n.addAwaiter(r.node)
	}
	return ready
}

// isUnsettled reports whether n is run here, and has yet to finish a run of its present spec.
func (e *Engine) isUnsettled(n *node) bool { return !n.unsettled.IsZero() && e.termOf(n) != nil }

func (n *node) addAwaiter(awaiter *node) {
	if _, known := n.awaiters[awaiter]; known {
		return
	}
	if n.awaiters == nil {
		n.awaiters = map[*node]struct{}{}
	}
	n.awaiters[awaiter] = struct{}{}
	awaiter.awaits++
}
