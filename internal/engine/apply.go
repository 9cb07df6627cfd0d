package engine

import (
	"fmt"
	"maps"
	"time"

	"github.com/fluxcd/pkg/apis/meta"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

// apply takes a door's change. Every object is in place before any is woken,
// so no run sees half of it.
func (e *Engine) apply(c Change) {
	e.mu.Lock()
	defer e.mu.Unlock()

	causes := map[*node]Cause{}
	var changed []*node
	for _, key := range c.Gone {
		if n := e.nodes[key]; n != nil && !n.gone {
			e.retire(n)
			causes[n] = Spec
			changed = append(changed, n)
		}
	}
	for _, entry := range c.Put {
		if n, cause := e.put(entry); cause != 0 {
			causes[n] = cause
			changed = append(changed, n)
		}
	}
	completenessChanged := fmt.Sprint(e.incomplete) != fmt.Sprint(c.Incomplete)
	e.incomplete = c.Incomplete

	for _, n := range changed {
		e.wake(n, causes[n])
		if e.termOf(n) == nil && n.phase != running {
			e.rest(n)
		}
	}
	for _, n := range changed {
		if causes[n] != Requested|Urgent {
			e.wakeDependents(Object(n.entry.Key), Dependency)
		}
		if causes[n].has(Spec) {
			e.specs++
			e.wakeDependents(SpecOf(n.entry.Key), Dependency)
		}
	}
	for _, key := range c.Touched {
		e.wakeReaders(Object(key), Secret)
	}
	for _, key := range c.Overwritten {
		if n := e.nodes[key]; n != nil && e.termOf(n) != nil {
			e.writer.mark(key)
		}
	}
	if completenessChanged {
		e.wakeReaders(Completeness(), Dependency)
	}
}

// retire hides a node. Its handler forgets it on its next turn.
func (e *Engine) retire(n *node) {
	n.gone, n.forget, n.err = true, true, nil
	delete(e.sorted, n.entry.Key.Kind)
	if n.cancel != nil {
		n.cancel()
	}
}

// put stores an entry, and returns why it or its readers must run, if they must.
func (e *Engine) put(entry objects.Entry) (*node, Cause) {
	n := e.nodes[entry.Key]
	if n == nil {
		n = &node{gone: true}
		e.nodes[entry.Key] = n
	} else if !n.gone && n.entry.Object.GetUID() != entry.Object.GetUID() {
		e.retire(n)
	}
	if n.gone {
		n.entry, n.gone, n.unsettled = entry, false, time.Now()
		delete(e.sorted, entry.Key.Kind)
		return n, Start | Spec
	}

	cause := difference(n.entry, entry)
	if n.entry.Passive && !entry.Passive {
		cause |= Start
	} else if e.termOf(n) != nil && !entry.Passive {
		entry.Object = status.With(entry.Object, n.entry.Object)
	} else if !status.Equal(n.entry.Object, entry.Object) {
		cause |= Dependency
	}
	if cause.has(Spec) {
		n.unsettled = time.Now()
	}
	n.entry = entry
	return n, cause
}

func difference(old, next objects.Entry) Cause {
	var cause Cause
	before, after := maps.Clone(old.Object.GetAnnotations()), maps.Clone(next.Object.GetAnnotations())
	if requested := after[meta.ReconcileRequestAnnotation]; requested != "" && requested != before[meta.ReconcileRequestAnnotation] {
		cause = Requested | Urgent
	}
	delete(before, meta.ReconcileRequestAnnotation)
	delete(after, meta.ReconcileRequestAnnotation)
	if old.Object.GetGeneration() != next.Object.GetGeneration() ||
		old.Passive != next.Passive ||
		fmt.Sprint(old.Err) != fmt.Sprint(next.Err) ||
		!maps.Equal(old.Object.GetLabels(), next.Object.GetLabels()) ||
		!maps.Equal(before, after) {
		cause |= Spec
	}
	return cause
}

// wakeDependents wakes the objects that watch this one, alone or in a list.
func (e *Engine) wakeDependents(topic Topic, cause Cause) {
	e.wakeReaders(topic, cause)
	for _, list := range topic.lists() {
		for reader := range e.readers[list] {
			if reader.changed == nil {
				reader.changed = map[objects.Key]bool{}
			}
			reader.changed[topic.key] = true
		}
		e.wakeReaders(list, cause)
	}
}

func (e *Engine) wakeReaders(topic Topic, cause Cause) {
	for reader := range e.readers[topic] {
		if Object(reader.entry.Key) != topic {
			e.wake(reader, cause)
		}
	}
}
