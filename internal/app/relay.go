package app

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fluxcd/pkg/apis/meta"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/support/sleep"
)

const (
	// answerPoll is the time between two looks for the result of an election or of a request.
	answerPoll = 20 * time.Millisecond
	// electionPatience is how long a request waits to learn whether this process leads.
	electionPatience = 10 * time.Second
)

// relay is the engine, except that a follower in a cluster passes each wish to
// run an object on to the leader.
type relay struct {
	*engine.Engine
	app *App
}

// follows reports whether this process is in a cluster, and leaves a kind to another for now.
func (a *App) follows(kind objects.Kind) bool {
	return a.cluster != nil && !a.config.DryRun && !a.cluster.Leads(kind)
}

func (r relay) Wake(key objects.Key, cause engine.Cause) {
	if r.app.follows(key.Kind) {
		r.request(key)
	} else {
		r.Engine.Wake(key, cause)
	}
}

func (r relay) request(key objects.Key, tags ...string) {
	if entry, ok := r.Get(key); ok && !entry.Passive {
		r.app.cluster.Request(key, tags...)
	}
}

// reconcile has an object run now, and returns it with its new status. A process
// that has just started does not turn away a kind that it is about to run.
func (a *App) reconcile(ctx context.Context, key objects.Key) (objects.Entry, error) {
	for deadline := time.Now().Add(electionPatience); ; {
		entry, err := a.Engine.Sync(ctx, key, engine.Requested|engine.Urgent)
		switch {
		case !errors.Is(err, engine.ErrNotRunHere), entry.Object == nil, entry.Passive, !slices.Contains(a.config.kinds(), key.Kind):
			return entry, err
		case a.follows(key.Kind):
			return a.askLeader(ctx, entry)
		case a.following.Load(), time.Now().After(deadline), !sleep.For(ctx, answerPoll):
			return entry, err
		}
	}
}

// askLeader passes a request on, and waits for the status that answers it.
func (a *App) askLeader(ctx context.Context, before objects.Entry) (objects.Entry, error) {
	if status.IsStatic(before.Object) {
		return before, nil
	}
	earlier, _ := meta.ReconcileAnnotationValue(before.Object.GetAnnotations())
	a.cluster.Request(before.Key)
	for sleep.For(ctx, answerPoll) {
		entry, ok := a.Engine.Get(before.Key)
		if !ok {
			return entry, objects.ErrNotFound
		}
		if handled := *objects.Common(entry.Object).LastHandledReconcileAt; handled != earlier && handled != *objects.Common(before.Object).LastHandledReconcileAt {
			return entry, nil
		}
	}
	return objects.Entry{}, context.Cause(ctx)
}
