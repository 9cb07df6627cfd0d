package engine

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/pace"
)

// ErrNotRunHere is the answer of [Engine.Sync] for an object that this process does not run.
var ErrNotRunHere = errors.New("this process does not run it: it is a follower, another shard, or --controllers leaves the kind out")

type phase uint8

const (
	idle phase = iota
	queued
	running
	// waiting follows ErrWaiting, until the awaited nodes have settled.
	waiting
)

// A node is one object with its place in the queues. The engine's lock guards it.
type node struct {
	entry objects.Entry
	// gone hides a deleted object; forget says that its handler has yet to hear.
	gone, forget bool

	phase phase
	// term and urgent say which counts of work include the node.
	term   *term
	urgent bool
	lane   *lane
	// rules is what its handler said of its lane when it was last queued.
	rules  Lane
	place  *list.Element
	cancel context.CancelFunc
	timer  *time.Timer

	// cause, since and syncs belong to the next run.
	cause Cause
	since time.Time
	syncs []chan error
	// changed holds the listed objects that woke the node since it was last up to date.
	changed map[objects.Key]bool

	hints pace.Storm

	reads []Topic
	// unsettled is since when the node has lacked a finished run of its present spec.
	unsettled time.Time
	awaiters  map[*node]struct{}
	awaits    int

	failures int
	err      error
}

type lane struct {
	Lane
	workers        int
	urgent, normal list.List
}

// termOf returns the term in which a node is run, or nil if it is not.
func (e *Engine) termOf(n *node) *term {
	if n.entry.Passive {
		return nil
	}
	return e.terms[n.entry.Key.Kind]
}

func (e *Engine) wake(n *node, cause Cause) {
	if e.termOf(n) == nil {
		return
	}
	if n.cause == 0 {
		n.since = time.Now()
	}
	promoted := cause&^n.cause&Urgent != 0
	n.cause |= cause
	if cause&Retry == 0 && cause&(Spec|Requested|Secret|Urgent) != 0 {
		n.failures = 0
	}
	switch n.phase {
	case idle:
		e.enqueue(n)
	case waiting:
		if cause != Dependency {
			e.enqueue(n)
		}
	case queued:
		if promoted || cause&Spec != 0 {
			e.enqueue(n)
		}
	case running:
		// It is queued again when the run ends.
	}
}

func (e *Engine) enqueue(n *node) {
	n.leaveLane()
	spec := Lane{Name: "idle", Width: 4}
	if !n.gone && n.entry.Err == nil {
		spec = e.opts.Handlers[n.entry.Key.Kind].Lane(lockedView{e}, n.entry)
	}
	l := e.lanes[spec.Name]
	if l == nil {
		l = &lane{Lane: spec}
		e.lanes[spec.Name] = l
	}
	n.lane, n.rules = l, spec
	if n.cause&Urgent != 0 {
		n.place = l.urgent.PushBack(n)
	} else {
		n.place = l.normal.PushBack(n)
	}
	e.setPhase(n, queued)
	if l.workers < max(l.Width, 1) {
		l.workers++
		go e.work(l)
	}
}

func (n *node) leaveLane() {
	if n.place != nil {
		// Remove does nothing to a list that does not hold the element.
		n.lane.urgent.Remove(n.place)
		n.lane.normal.Remove(n.place)
		n.place = nil
	}
}

// work runs a lane's nodes until it is empty. Their term waits for each run.
func (e *Engine) work(l *lane) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for {
		first := l.urgent.Front()
		if first == nil {
			first = l.normal.Front()
		}
		if first == nil {
			break
		}
		n := first.Value.(*node)
		n.leaveLane()
		e.execute(n)
	}
	l.workers--
	if l.workers == 0 {
		delete(e.lanes, l.Name)
	}
}

// setPhase moves a node, and keeps the counts of work.
func (e *Engine) setPhase(n *node, p phase) {
	n.phase = p
	var t *term
	if p != idle {
		t = e.terms[n.entry.Key.Kind]
	}
	urgent := (p == queued || p == running) && n.cause&Urgent != 0
	drained := false
	if t != n.term {
		if n.term != nil {
			n.term.busy--
			drained = n.term.busy == 0
		}
		n.term = t
		if t != nil {
			t.busy++
		}
	}
	if kind := n.entry.Key.Kind; urgent && !n.urgent {
		e.urgent[kind]++
	} else if !urgent && n.urgent {
		e.urgent[kind]--
		drained = drained || e.urgent[kind] == 0
	}
	n.urgent = urgent
	if drained {
		e.signal()
	}
}

// rest takes a node that is not running out of all queues: it is deleted, or
// no longer run here.
func (e *Engine) rest(n *node) {
	n.leaveLane()
	n.stopTimer()
	n.cause, n.changed = 0, nil
	e.keepReads(n, nil)
	e.settle(n)
	e.setPhase(n, idle)
	answer := ErrNotRunHere
	if n.gone {
		answer = objects.ErrNotFound
		delete(e.nodes, n.entry.Key)
	}
	for _, done := range n.syncs {
		done <- answer
	}
	n.syncs = nil
}

// settle releases the nodes that await n.
func (e *Engine) settle(n *node) {
	n.unsettled = time.Time{}
	for awaiter := range n.awaiters {
		awaiter.awaits--
		if awaiter.awaits == 0 && awaiter.phase == waiting && e.termOf(awaiter) != nil {
			e.enqueue(awaiter)
		}
	}
	n.awaiters = nil
}

// setTimer replaces a node's timer.
func (e *Engine) setTimer(n *node, delay time.Duration, cause Cause) {
	n.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if n.timer == timer {
			e.wake(n, cause)
		}
	})
	n.timer = timer
}

func (n *node) stopTimer() {
	if n.timer != nil {
		n.timer.Stop()
		n.timer = nil
	}
}

// read makes n depend on a topic at once, so a change during its run is not missed.
func (e *Engine) read(n *node, topic Topic) {
	readers := e.readers[topic]
	if readers == nil {
		readers = map[*node]struct{}{}
		e.readers[topic] = readers
	}
	if _, ok := readers[n]; !ok {
		readers[n] = struct{}{}
		n.reads = append(n.reads, topic)
	}
}

// keepReads drops n's dependencies, except those in keep.
func (e *Engine) keepReads(n *node, keep map[Topic]struct{}) {
	n.reads = slices.DeleteFunc(n.reads, func(topic Topic) bool {
		if _, ok := keep[topic]; ok {
			return false
		}
		delete(e.readers[topic], n)
		if len(e.readers[topic]) == 0 {
			delete(e.readers, topic)
		}
		return true
	})
}
