package engine

import (
	"cmp"
	"slices"
	"sort"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// Get implements [View].
func (e *Engine) Get(key objects.Key) (objects.Entry, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return lockedView{e}.Get(key)
}

// List implements [View].
func (e *Engine) List(kind objects.Kind, namespace string) []objects.Entry {
	e.mu.Lock()
	defer e.mu.Unlock()
	return lockedView{e}.List(kind, namespace)
}

// Runs reports whether this process runs a kind now.
func (e *Engine) Runs(kind objects.Kind) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.terms[kind] != nil
}

// Busy reports whether any object is queued or running.
func (e *Engine) Busy() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.lanes) > 0
}

// Incomplete returns why objects may be missing or out of date, or nil.
func (e *Engine) Incomplete() *reason.Reason {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.incomplete
}

// SpecChanges returns a number that rises whenever an object comes, goes or is edited.
func (e *Engine) SpecChanges() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.specs
}

// Progress returns how many objects have finished a run of their present spec,
// of how many that are being run.
func (e *Engine) Progress() (done, total int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, n := range e.nodes {
		if e.termOf(n) == nil {
			continue
		}
		total++
		if n.unsettled.IsZero() {
			done++
		}
	}
	return done, total
}

// Failure is an object whose last run failed.
type Failure struct {
	Entry objects.Entry
	Err   error
}

// Failures returns the objects whose last run in this process failed, sorted by key.
func (e *Engine) Failures() []Failure {
	e.mu.Lock()
	defer e.mu.Unlock()
	var failures []Failure
	for _, n := range e.nodes {
		if n.err != nil && !n.gone {
			failures = append(failures, Failure{n.entry, n.err})
		}
	}
	slices.SortFunc(failures, func(a, b Failure) int { return a.Entry.Key.Compare(b.Entry.Key) })
	return failures
}

// lockedView is the View of a caller that holds the lock.
type lockedView struct{ e *Engine }

func (v lockedView) Get(key objects.Key) (objects.Entry, bool) {
	if n := v.e.nodes[key]; n != nil && !n.gone {
		return n.entry, true
	}
	return objects.Entry{}, false
}

func (v lockedView) List(kind objects.Kind, namespace string) []objects.Entry {
	nodes := v.e.live(kind)
	if namespace != "" {
		from := func(order int) int {
			return sort.Search(len(nodes), func(i int) bool {
				return cmp.Compare(nodes[i].entry.Key.Namespace, namespace) >= order
			})
		}
		nodes = nodes[from(0):from(1)]
	}
	entries := make([]objects.Entry, len(nodes))
	for i, n := range nodes {
		entries[i] = n.entry
	}
	return entries
}

// live returns a kind's nodes, sorted by key.
func (e *Engine) live(kind objects.Kind) []*node {
	nodes, ok := e.sorted[kind]
	if !ok {
		for key, n := range e.nodes {
			if key.Kind == kind && !n.gone {
				nodes = append(nodes, n)
			}
		}
		slices.SortFunc(nodes, func(a, b *node) int { return a.entry.Key.Compare(b.entry.Key) })
		e.sorted[kind] = nodes
	}
	return nodes
}
