package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

// Handler does the work of one kind.
type Handler interface {
	// Lane names the queue that an object waits in. It is called under the
	// engine's lock: it must be quick, and read only through v.
	Lane(v View, e objects.Entry) Lane

	// Reconcile runs one object, never twice at once, and never one that is
	// suspended, passive or invalid. It sets the kind's own status fields on
	// run.Object; the engine sets the common ones from the result.
	Reconcile(ctx context.Context, run *Run) (Result, error)

	// Forget is called after an object's last run, once it is deleted or
	// replaced by another of the same name.
	Forget(key objects.Key)
}

// Lane is a queue. Urgent objects leave it first, then those that waited longest.
// [Engine.Once] puts nothing off and gives up on nothing: its runs have deadlines of their own.
type Lane struct {
	Name string
	// Width is how many of its objects run at once; 0 selects 1.
	Width int

	// Delay is how long a run that only other objects have caused is put off, so
	// that changes close together share it.
	Delay time.Duration
	// An urgent run starts once no urgent object of the kinds Behind is queued or
	// running, or after Patience, so that it takes a burst of their changes at once.
	Behind   []objects.Kind
	Patience time.Duration
	// AwaitLimit is how long an object may stay unfinished before [Run.Await]
	// gives up on it; 0 is for ever.
	AwaitLimit time.Duration
}

// View reads objects with their present status. Entries are shared and read-only.
type View interface {
	Get(key objects.Key) (objects.Entry, bool)
	// List returns a kind's objects in one namespace, or in all if it is empty, sorted by key.
	List(kind objects.Kind, namespace string) []objects.Entry
}

// Result is what a run asks of the engine. All but Reason and Message count
// beside an error too.
type Result struct {
	// Reason and Message are those of Ready=True. An empty Reason is Succeeded.
	Reason, Message string
	// Changed wakes the objects that read this one. They are also woken when it
	// becomes, or ceases to be, Ready.
	Changed bool
	// Next is the time until the next run; 0 is never. After a failure the
	// retry comes instead, if that is sooner.
	Next time.Duration
	// Exact keeps jitter out of Next.
	Exact bool
	// Static marks an object that is only configuration: its status is emptied.
	Static bool
	Events []status.Event
}

// ErrWaiting ends a run whose [Run.Await] returned false. Nothing is recorded,
// and the object runs again, with the same causes, when the wait is over.
var ErrWaiting = errors.New("waiting for other objects")
