// Package engine runs objects: it holds the queues, the dependencies between
// objects and the retries. What a run does is up to each kind's [Handler], and
// where objects live is up to the [Door].
//
// Whatever a handler reads through its [Run] becomes a dependency, so a change
// wakes exactly the objects that read it. Each lane is a queue with a width, such
// as the scans of one host. Urgent work, which comes from a webhook or a request,
// leaves it first, and its dependents are urgent too. A run may await other
// objects' first runs: that is how a start lets every policy finish, and then
// commits once. Statuses are written behind the work.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

// Options configures an [Engine]. Only Door is required.
type Options struct {
	Door     Door
	Handlers map[objects.Kind]Handler
	// Suspended runs in a handler's place for a suspended object. It may mend the
	// status, whose common fields the engine then leaves alone.
	Suspended func(context.Context, *Run) (Result, error)
	// Events receives each event, and must not block.
	Events func(status.Event)
	// Finished is told of each run, and must not block.
	Finished func(key objects.Key, took time.Duration, err error)
	// Forgotten is told of each object that its handler has been told to forget.
	Forgotten func(objects.Key)
	// Hurry, if set, marks the context of an urgent run.
	Hurry func(context.Context) context.Context
	// Jitter is the share by which an interval may be shortened or lengthened.
	Jitter float64
	// MinRetry and MaxRetry bound the back-off; 0 selects 750 ms and 15 minutes.
	MinRetry, MaxRetry time.Duration
	Log                *slog.Logger
}

// Engine holds a door's objects, and runs the kinds that it is told to.
type Engine struct {
	opts   Options
	synced chan struct{}
	writer *statusWriter

	mu    sync.Mutex
	nodes map[objects.Key]*node
	// sorted caches each kind's live nodes until one comes or goes.
	sorted  map[objects.Kind][]*node
	readers map[Topic]map[*node]struct{}
	lanes   map[string]*lane
	terms   map[objects.Kind]*term
	// incomplete is that of the last change, and specs counts the changes of specs.
	incomplete *reason.Reason
	specs      uint64
	// urgent counts, by kind, the urgent nodes that are queued or running.
	urgent map[objects.Kind]int
	// progress is closed, and replaced, when a count of work falls to zero.
	progress chan struct{}
}

// A term is one call of Run or Once.
type term struct {
	ctx  context.Context
	once bool
	// busy counts its nodes that are queued, running or waiting.
	busy int
}

// New returns an engine with no objects; [Engine.Watch] brings them.
func New(opts Options) *Engine {
	opts.MinRetry = cmp.Or(opts.MinRetry, 750*time.Millisecond)
	opts.MaxRetry = cmp.Or(opts.MaxRetry, 15*time.Minute)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	e := &Engine{
		opts:     opts,
		synced:   make(chan struct{}),
		nodes:    map[objects.Key]*node{},
		sorted:   map[objects.Kind][]*node{},
		readers:  map[Topic]map[*node]struct{}{},
		lanes:    map[string]*lane{},
		terms:    map[objects.Kind]*term{},
		urgent:   map[objects.Kind]int{},
		progress: make(chan struct{}),
	}
	e.writer = newStatusWriter(e)
	return e
}

// Watch follows the door and writes statuses to it until ctx ends. Call it
// once, with a context that outlives those of Run and Once.
func (e *Engine) Watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer cancel()
	writers.Go(func() { e.writer.run(ctx) })

	markSynced := sync.OnceFunc(func() { close(e.synced) })
	return e.opts.Door.Watch(ctx, func(c Change) {
		e.apply(c)
		markSynced()
	})
}

// Synced is closed once the door has handed over every object.
func (e *Engine) Synced() <-chan struct{} { return e.synced }

// Run runs the objects of some kinds, or of all if none is named, until ctx
// ends, and returns when their runs have. Calls may overlap if their kinds do not.
func (e *Engine) Run(ctx context.Context, kinds ...objects.Kind) {
	e.serve(&term{ctx: ctx}, kinds)
}

// Once is like Run, but sets no timers, retries nothing, and returns as soon as
// there is nothing left to do.
func (e *Engine) Once(ctx context.Context, kinds ...objects.Kind) {
	e.serve(&term{ctx: ctx, once: true}, kinds)
}

func (e *Engine) serve(t *term, kinds []objects.Kind) {
	select {
	case <-e.synced:
	case <-t.ctx.Done():
		return
	}
	var mine []objects.Kind
	for kind := range e.opts.Handlers {
		if len(kinds) == 0 || slices.Contains(kinds, kind) {
			mine = append(mine, kind)
		}
	}
	e.begin(t, mine)
	e.until(t.ctx, func() bool { return t.once && t.busy == 0 })
	e.end(mine)
	e.until(context.WithoutCancel(t.ctx), func() bool { return t.busy == 0 })
	e.writer.flush(context.WithoutCancel(t.ctx), mine)
}

func (e *Engine) begin(t *term, kinds []objects.Kind) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, kind := range kinds {
		e.terms[kind] = t
	}
	for _, kind := range kinds {
		for _, n := range e.live(kind) {
			n.unsettled, n.failures = time.Now(), 0
			e.wake(n, Start)
		}
	}
}

func (e *Engine) end(kinds []objects.Kind) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, kind := range kinds {
		delete(e.terms, kind)
	}
	for _, n := range e.nodes {
		if slices.Contains(kinds, n.entry.Key.Kind) && n.phase != running {
			e.rest(n)
		}
	}
}

// until blocks until done, which is called under the lock whenever a count of
// work has fallen to zero, or until ctx ends.
func (e *Engine) until(ctx context.Context, done func() bool) {
	for {
		e.mu.Lock()
		finished, progress := done(), e.progress
		e.mu.Unlock()
		if finished {
			return
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return
		}
	}
}

// signal makes each call of until look again.
func (e *Engine) signal() {
	close(e.progress)
	e.progress = make(chan struct{})
}

// lull waits, for at most limit, until no urgent object of these kinds (of any,
// if none is named) is queued or running.
func (e *Engine) lull(ctx context.Context, limit time.Duration, kinds ...objects.Kind) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	e.until(ctx, func() bool {
		for kind, count := range e.urgent {
			if count > 0 && (len(kinds) == 0 || slices.Contains(kinds, kind)) {
				return false
			}
		}
		return true
	})
}

// Lull waits, for at most limit, until no urgent object is queued or running.
func (e *Engine) Lull(ctx context.Context, limit time.Duration) { e.lull(ctx, limit) }

// Wake queues an object. If it is running, it runs again afterwards.
func (e *Engine) Wake(key objects.Key, cause Cause) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := e.nodes[key]; n != nil {
		e.wake(n, cause)
	}
}

// Hint is an urgent Wake for calls that may come in storms: those share a few
// runs, of which the last starts after the last call.
func (e *Engine) Hint(key objects.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := e.nodes[key]
	if n == nil {
		return
	}
	delay, promised := n.hints.Next(time.Now())
	switch {
	case promised:
	case delay > 0:
		e.WakeAfter(key, Urgent, delay)
	default:
		e.wake(n, Urgent)
	}
}

// WakeAfter calls Wake later.
func (e *Engine) WakeAfter(key objects.Key, cause Cause, delay time.Duration) {
	time.AfterFunc(delay, func() { e.Wake(key, cause) })
}

// Sync wakes an object and waits for the end of a run that starts after the
// call. It returns the object with its new status, or [ErrNotRunHere].
func (e *Engine) Sync(ctx context.Context, key objects.Key, cause Cause) (objects.Entry, error) {
	done := make(chan error, 1)
	e.mu.Lock()
	n := e.nodes[key]
	switch {
	case n == nil || n.gone:
		done <- objects.ErrNotFound
	case e.termOf(n) == nil:
		done <- ErrNotRunHere
	default:
		n.syncs = append(n.syncs, done)
		e.wake(n, cause)
	}
	e.mu.Unlock()

	select {
	case err := <-done:
		entry, _ := e.Get(key)
		return entry, err
	case <-ctx.Done():
		return objects.Entry{}, context.Cause(ctx)
	}
}
