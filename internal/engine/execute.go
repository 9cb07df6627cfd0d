package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

// progressAfter is how long the run of a new spec may take before the status
// says that it is under way. Quicker runs cost one status write, not two.
const progressAfter = time.Second

// An attempt is a run and what came of it.
type attempt struct {
	run    *Run
	before objects.Object
	syncs  []chan error
	result Result
	err    error
	// void is set for a run that waits, or was cut short by shutdown or deletion.
	void          bool
	statusChanged bool
	events        []status.Event
}

// execute runs a node. It is called under the lock, and releases it meanwhile.
func (e *Engine) execute(n *node) {
	if n.term.ctx.Err() != nil {
		e.rest(n)
		return
	}
	e.setPhase(n, running)
	if n.forget {
		n.forget = false
		key := n.entry.Key
		e.mu.Unlock()
		e.opts.Handlers[key.Kind].Forget(key)
		if e.opts.Forgotten != nil {
			e.opts.Forgotten(key)
		}
		e.mu.Lock()
	}
	e.awaitBurst(n)
	if !n.gone && !n.forget {
		e.attempt(n)
	}
	switch {
	case e.termOf(n) == nil || n.term.ctx.Err() != nil || (n.gone && !n.forget):
		e.rest(n)
	case n.phase == waiting:
	case n.cause != 0:
		e.enqueue(n)
	default:
		e.setPhase(n, idle)
	}
}

// awaitBurst keeps an urgent node behind the urgent work that its lane names. It
// releases the lock meanwhile.
func (e *Engine) awaitBurst(n *node) {
	rules, ctx := n.rules, n.term.ctx
	if !n.cause.IsUrgent() || len(rules.Behind) == 0 {
		return
	}
	e.mu.Unlock()
	defer e.mu.Lock()
	e.lull(ctx, rules.Patience, rules.Behind...)
}

// tooEarly reports whether a run has to wait for the end of its lane's delay.
func (r *Run) tooEarly() bool {
	delayed := r.Cause.IsAfterDependency() && !r.Cause.has(Start|Spec|Requested)
	return delayed && !r.node.term.once && time.Since(r.Since) < r.lane.Delay
}

func (e *Engine) attempt(n *node) {
	run := &Run{
		Entry: n.entry, Cause: n.cause, Since: n.since, Changed: maps.Clone(n.changed),
		engine: e, node: n, lane: n.rules, reads: map[Topic]struct{}{},
	}
	a := &attempt{run: run, before: n.entry.Object, syncs: n.syncs}
	ctx, cancel := context.WithCancel(n.term.ctx)
	defer cancel()
	n.cause, n.syncs, n.cancel = 0, nil, cancel
	n.stopTimer()
	if run.tooEarly() {
		run.waitEnd = run.Since.Add(run.lane.Delay)
		a.err = ErrWaiting
		n.cancel = nil
		e.postpone(n, a)
		return
	}
	newSpec := *objects.Common(a.before).ObservedGeneration != a.before.GetGeneration()
	if newSpec && !n.term.once && !run.Cause.IsRetry() {
		defer time.AfterFunc(progressAfter, func() { e.markProgress(run) }).Stop()
	}

	e.mu.Unlock()
	e.call(ctx, a)
	e.mu.Lock()

	reads := run.reads
	run.reads, n.cancel = nil, nil
	if a.void || n.forget {
		e.postpone(n, a)
		return
	}
	e.keepReads(n, reads)
	e.record(n, a)
}

// call is the part of an attempt that needs no lock.
func (e *Engine) call(ctx context.Context, a *attempt) {
	run, start := a.run, time.Now()
	run.Object = objects.Copy(a.before)
	if run.Cause.IsUrgent() && e.opts.Hurry != nil {
		ctx = e.opts.Hurry(ctx)
	}
	suspended := run.Err == nil && objects.Common(run.Object).Suspend
	a.result, a.err = e.handle(ctx, run, suspended)
	cutShort := a.err != nil && ctx.Err() != nil
	a.void = cutShort || errors.Is(a.err, ErrWaiting)
	if a.void {
		return
	}
	switch {
	case suspended:
	case a.result.Static && a.err == nil:
		status.Clear(run.Object)
	default:
		a.events = status.Finish(run.Object, status.Outcome{Reason: a.result.Reason, Message: a.result.Message, Err: a.err, Events: a.result.Events})
	}
	a.statusChanged = !status.Equal(a.before, run.Object)
	if e.opts.Finished != nil && !suspended {
		e.opts.Finished(run.Key, time.Since(start), a.err)
	}
	if e.opts.Events != nil {
		for _, event := range a.events {
			e.opts.Events(event)
		}
	}
}

func (e *Engine) handle(ctx context.Context, run *Run, suspended bool) (result Result, err error) {
	// A bug that one object reaches must not stop the others.
	defer func() {
		if p := recover(); p != nil {
			e.opts.Log.Error("internal error", run.Key.Attr(), "panic", p, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v; please report it, with the stack trace from the log", p)
		}
	}()
	switch {
	case run.Err != nil:
		return Result{}, status.Stall(status.InvalidObjectReason, run.Err)
	case !suspended:
		return e.opts.Handlers[run.Key.Kind].Reconcile(ctx, run)
	case e.opts.Suspended != nil:
		return e.opts.Suspended(ctx, run)
	}
	return Result{}, nil
}

// postpone hands a void attempt's causes to the next one.
func (e *Engine) postpone(n *node, a *attempt) {
	woken := n.cause&^Dependency != 0
	n.cause |= a.run.Cause
	n.since = a.run.Since
	n.syncs = append(n.syncs, a.syncs...)
	over := n.awaits == 0 && (a.run.awaited || a.run.waitEnd.IsZero())
	if woken || over || !errors.Is(a.err, ErrWaiting) || e.termOf(n) == nil {
		return
	}
	if n.unsettled.IsZero() {
		n.unsettled = time.Now()
	}
	e.setPhase(n, waiting)
	if !a.run.waitEnd.IsZero() {
		e.setTimer(n, time.Until(a.run.waitEnd)+time.Millisecond, Timer)
	}
}

// record publishes an attempt's status, wakes its dependents and schedules the next run.
func (e *Engine) record(n *node, a *attempt) {
	run := a.run
	wasReady := status.IsReady(n.entry.Object)
	if n.entry.Object == a.before {
		if a.statusChanged {
			n.entry.Object = run.Object
			e.writer.mark(run.Key)
		}
	} else if !n.entry.Passive && !status.Equal(n.entry.Object, run.Object) {
		n.entry.Object = status.With(n.entry.Object, run.Object)
		e.writer.mark(run.Key)
	}
	n.err = a.err
	if n.cause == 0 {
		n.changed = nil
	}
	if a.result.Changed || wasReady != status.IsReady(n.entry.Object) {
		e.wakeDependents(Object(run.Key), Dependency|run.Cause&Urgent)
	}
	if n.cause&Spec == 0 {
		e.settle(n)
	}
	for _, done := range a.syncs {
		done <- nil
	}
	if !n.term.once {
		e.schedule(n, a)
	}
}

// schedule sets the timer of the next run.
func (e *Engine) schedule(n *node, a *attempt) {
	delay, cause := a.result.Next, Timer
	if !a.result.Exact {
		delay += time.Duration((2*rand.Float64() - 1) * e.opts.Jitter * float64(delay))
	}
	if a.err == nil || status.FailureOf(a.err).Stalled {
		n.failures = 0
	} else {
		backoff := min(e.opts.MinRetry<<min(n.failures, 20), e.opts.MaxRetry)
		n.failures++
		cause = Retry | a.run.Cause&Urgent
		if delay <= 0 || backoff < delay {
			delay = backoff
		}
	}
	if delay > 0 {
		e.setTimer(n, delay, cause)
	}
}

func (e *Engine) markProgress(run *Run) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := run.node; run.reads != nil && !n.forget && !n.entry.Passive {
		obj := objects.Copy(n.entry.Object)
		status.Progress(obj)
		n.entry.Object = obj
		e.writer.mark(run.Key)
	}
}
