package engine_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fluxcd/pkg/apis/meta"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

const (
	repository = objects.ImageRepository
	policy     = objects.ImagePolicy
)

type reconcile func(context.Context, *engine.Run) (engine.Result, error)

// A bench is an engine whose one handler logs its runs. An object's lane is its "lane" label.
type bench struct {
	*engine.Engine
	door enginetest.Door
	do   reconcile

	mu     sync.Mutex
	log    []string
	events []status.Event
}

func newBench(t *testing.T, do reconcile, objs ...objects.Object) *bench {
	b := &bench{do: do}
	b.door.Put(objs...)
	b.Engine = engine.New(engine.Options{
		Door:     &b.door,
		Handlers: map[objects.Kind]engine.Handler{repository: b, policy: b},
		Events: func(e status.Event) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.events = append(b.events, e)
		},
	})
	enginetest.Start(t, b.Engine)
	return b
}

func (b *bench) Lane(_ engine.View, e objects.Entry) engine.Lane {
	lane := engine.Lane{Name: string(e.Key.Kind) + e.Object.GetLabels()["lane"], AwaitLimit: 30 * time.Second}
	if e.Object.GetLabels()["lane"] == "patient" {
		lane.Delay = time.Minute
		lane.Behind, lane.Patience = []objects.Kind{repository}, time.Hour
	}
	return lane
}

func (b *bench) Reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	result, err := b.do(ctx, run)
	if !errors.Is(err, engine.ErrWaiting) {
		b.note(run.Key.Name)
	}
	return result, err
}

func (b *bench) Forget(key objects.Key) { b.note("forget " + key.Name) }

func (b *bench) note(line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.log = append(b.log, line)
}

// expect checks the runs since the last call.
func (b *bench) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(b.log, want) {
		t.Fatalf("runs = %q, want %q", b.log, want)
	}
	b.log = nil
}

func object(kind objects.Kind, name string) objects.Object {
	obj := objects.New(kind)
	obj.SetNamespace("apps")
	obj.SetName(name)
	return obj
}

func key(kind objects.Kind, name string) objects.Key {
	return objects.Key{Kind: kind, Namespace: "apps", Name: name}
}

func succeed(context.Context, *engine.Run) (engine.Result, error) {
	return engine.Result{Message: "fine"}, nil
}

func TestOnceRunsDependentsAfterWhatTheyAwait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, func(_ context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Kind == repository {
				time.Sleep(time.Hour)
				return engine.Result{Next: time.Second}, errors.New("down")
			}
			if !run.Await(key(repository, "r1"), key(repository, "r2"), key(repository, "absent")) {
				return engine.Result{}, engine.ErrWaiting
			}
			return engine.Result{}, nil
		}, object(policy, "p"), object(repository, "r1"), object(repository, "r2"))

		b.Once(t.Context())
		time.Sleep(24 * time.Hour)
		b.expect(t, "r1", "r2", "p")
		if failures := b.Failures(); len(failures) != 2 || failures[0].Entry.Key.Name != "r1" {
			t.Errorf("failures = %v", failures)
		}
		if len(b.door.Written(key(policy, "p"))) != 1 {
			t.Error("Once returned before the status was written")
		}
	})
}

func TestAwaitGivesUpOnASlowObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, func(ctx context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Kind == repository {
				<-ctx.Done()
				return engine.Result{}, engine.ErrWaiting
			}
			if !run.Await(key(repository, "r")) {
				return engine.Result{}, engine.ErrWaiting
			}
			return engine.Result{}, nil
		}, object(policy, "p"), object(repository, "r"))
		enginetest.Run(t, b.Engine)

		time.Sleep(29 * time.Second)
		b.expect(t)
		slow, _ := b.Get(key(repository, "r"))
		if c := status.Get(slow.Object, meta.ReconcilingCondition); c == nil || c.Reason != meta.ProgressingReason {
			t.Errorf("a slow first run has Reconciling = %v", c)
		}
		time.Sleep(2 * time.Second)
		b.expect(t, "p")
	})
}

// newPatientBench runs a policy that watches two repositories, each of whose runs takes a minute.
func newPatientBench(t *testing.T) *bench {
	patient := object(policy, "p")
	patient.SetLabels(map[string]string{"lane": "patient"})
	b := newBench(t, func(_ context.Context, run *engine.Run) (engine.Result, error) {
		if run.Key.Kind == repository {
			time.Sleep(time.Minute)
		} else {
			run.List(repository, "apps")
		}
		return engine.Result{Changed: true}, nil
	}, patient)
	enginetest.Run(t, b.Engine)
	b.expect(t, "p")
	return b
}

func TestALanesDelayGathersChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newPatientBench(t)
		b.door.Apply(engine.Change{Put: []objects.Entry{{Key: key(repository, "r"), Object: object(repository, "r"), Passive: true}}})
		time.Sleep(59 * time.Second)
		b.Wake(key(policy, "p"), engine.Urgent)
		b.expect(t)
		time.Sleep(2 * time.Second)
		b.expect(t, "p")
	})
}

func TestAnUrgentRunStaysBehindABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newPatientBench(t)
		b.door.Put(object(repository, "r1"), object(repository, "r2"))
		time.Sleep(time.Hour)
		b.mu.Lock()
		b.log = nil
		b.mu.Unlock()

		b.Wake(key(repository, "r1"), engine.Urgent)
		b.Wake(key(repository, "r2"), engine.Urgent)
		time.Sleep(time.Hour)
		b.expect(t, "r1", "r2", "p")
	})
}

func TestAWatchOfASpecIgnoresRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, func(_ context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Kind == policy {
				run.Watch(engine.SpecOf(key(repository, "r")), engine.Completeness())
			}
			return engine.Result{Changed: true}, nil
		}, object(repository, "r"))
		enginetest.Run(t, b.Engine)
		b.expect(t, "r")
		b.door.Put(object(policy, "p"))
		b.expect(t, "p")

		b.Wake(key(repository, "r"), engine.Timer)
		b.expect(t, "r")
		b.door.Apply(engine.Change{Incomplete: &reason.Reason{Message: "a file is unreadable"}})
		b.expect(t, "p")
	})
}

func TestChangesWakeOnlyPresentReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var causes []engine.Cause
		b := newBench(t, func(ctx context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Kind == policy {
				causes = append(causes, run.Cause)
				name := run.Object.GetLabels()["reads"]
				run.Get(key(repository, name))
				_, _ = run.Secret(ctx, "apps", name)
			}
			return engine.Result{Changed: true}, nil
		}, object(repository, "a"), object(repository, "b"))
		enginetest.Run(t, b.Engine)
		b.expect(t, "a", "b")
		for _, name := range []string{"a", "b"} {
			p := object(policy, "p")
			p.SetLabels(map[string]string{"reads": name})
			b.door.Put(p)
			b.expect(t, "p")
		}

		b.Wake(key(repository, "a"), engine.Urgent)
		b.door.Put(object(objects.Secret, "a"))
		b.expect(t, "a")
		b.Wake(key(repository, "b"), engine.Urgent)
		b.expect(t, "b", "p")
		b.door.Put(object(objects.Secret, "b"))
		b.expect(t, "p")
		want := []engine.Cause{engine.Start | engine.Spec, engine.Spec, engine.Dependency | engine.Urgent, engine.Secret}
		if !slices.Equal(causes, want) {
			t.Errorf("causes = %v, want %v", causes, want)
		}
	})
}

func TestChangedNamesWhatWokeAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changed := make(chan []objects.Key, 1)
		b := newBench(t, func(_ context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Kind == policy {
				run.List(repository, "apps")
				if run.Cause.IsUrgent() {
					changed <- slices.Collect(maps.Keys(run.Changed))
				}
			}
			return engine.Result{Changed: true}, nil
		}, object(policy, "p"), object(repository, "r1"), object(repository, "r2"))
		go b.Run(t.Context())

		for _, name := range []string{"r1", "r2"} {
			synctest.Wait()
			b.Wake(key(repository, name), engine.Urgent)
			if got := <-changed; !slices.Equal(got, []objects.Key{key(repository, name)}) {
				t.Errorf("after %s, changed = %v", name, got)
			}
		}
	})
}

func TestUrgentWorkGoesFirstAndLanesAreApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := object(repository, "z")
		other.SetLabels(map[string]string{"lane": "other"})
		b := newBench(t, func(_ context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Name != "z" {
				time.Sleep(time.Second)
			}
			return engine.Result{}, nil
		}, object(repository, "a"), object(repository, "b"), object(repository, "c"), other)
		enginetest.Run(t, b.Engine)
		b.expect(t, "z")

		for range 100 {
			b.Wake(key(repository, "c"), engine.Urgent)
			b.Wake(key(repository, "a"), engine.Timer)
		}
		time.Sleep(time.Minute)
		b.expect(t, "a", "c", "b", "a")
	})
}

func TestRetriesBackOffAndStallsDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, func(_ context.Context, run *engine.Run) (engine.Result, error) {
			if run.Key.Name == "stalled" {
				return engine.Result{}, status.Stall("Wrong", errors.New("for good"))
			}
			panic("a bug")
		}, object(repository, "stalled"), object(policy, "failing"))
		enginetest.Run(t, b.Engine, repository)
		b.expect(t, "stalled")
		enginetest.Run(t, b.Engine, policy)

		time.Sleep(6 * time.Second) // runs at 0, 0.75, 2.25 and 5.25 s
		b.expect(t)
		if len(b.events) != 5 {
			t.Errorf("%d events, want one for the stall and four for the failures", len(b.events))
		}
		failing, stalled := b.door.Written(key(policy, "failing")), b.door.Written(key(repository, "stalled"))
		if len(failing) != 1 || *objects.Common(failing[0]).ObservedGeneration != 0 || status.Get(failing[0], meta.ReconcilingCondition) == nil {
			t.Errorf("statuses of a failing object = %v", failing)
		}
		if len(stalled) != 1 || *objects.Common(stalled[0]).ObservedGeneration != 1 || status.Get(stalled[0], meta.StalledCondition) == nil {
			t.Errorf("statuses of a stalled object = %v", stalled)
		}
	})
}

func TestAnUnchangedStatusIsNotWrittenOrAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, func(context.Context, *engine.Run) (engine.Result, error) {
			return engine.Result{Message: "fine", Next: time.Minute}, nil
		}, object(repository, "r"))
		enginetest.Run(t, b.Engine)
		time.Sleep(150 * time.Second)
		b.expect(t, "r", "r", "r")
		if writes := len(b.door.Written(key(repository, "r"))); writes != 1 || len(b.events) != 1 {
			t.Errorf("%d writes and %d events, want one of each", writes, len(b.events))
		}
	})
}

func TestRequestIsRecordedWithItsResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, succeed, object(repository, "r"))
		enginetest.Run(t, b.Engine)
		b.expect(t, "r")

		entry, _ := b.Get(key(repository, "r"))
		entry.Object = entry.Object.DeepCopyObject().(objects.Object)
		entry.Object.SetAnnotations(map[string]string{meta.ReconcileRequestAnnotation: "now"})
		for range 2 {
			b.door.Apply(engine.Change{Put: []objects.Entry{entry}})
			synctest.Wait()
		}
		b.expect(t, "r")
		if written := b.door.Written(entry.Key); *objects.Common(written[len(written)-1]).LastHandledReconcileAt != "now" {
			t.Error("the request is not in the status")
		}
	})
}

func TestInvalidAndPassiveObjectsAreNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, succeed)
		b.door.Apply(engine.Change{Put: []objects.Entry{
			{Key: key(repository, "invalid"), Object: object(repository, "invalid"), Err: errors.New("no image")},
			{Key: key(repository, "passive"), Object: object(repository, "passive"), Passive: true},
		}})
		enginetest.Run(t, b.Engine)
		b.expect(t)

		if entry, err := b.Sync(t.Context(), key(repository, "invalid"), engine.Requested); err != nil || status.Get(entry.Object, meta.StalledCondition).Message != "no image" {
			t.Errorf("Sync of an invalid object = %v, %v", entry.Object, err)
		}
		if _, err := b.Sync(t.Context(), key(repository, "passive"), engine.Requested); !errors.Is(err, engine.ErrNotRunHere) {
			t.Errorf("Sync of a passive object: %v", err)
		}
	})
}

func TestDeletionCancelsTheRunAndForgetsBeforeTheSuccessorRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, func(ctx context.Context, run *engine.Run) (engine.Result, error) {
			if run.Object.GetUID() == "uid-1" {
				<-ctx.Done()
				time.Sleep(time.Second)
				return engine.Result{}, ctx.Err()
			}
			return engine.Result{}, nil
		}, object(repository, "r"))
		enginetest.Run(t, b.Engine)
		b.expect(t)

		b.door.Delete(key(repository, "r"))
		b.door.Put(object(repository, "r"))
		time.Sleep(time.Minute)
		b.expect(t, "r", "forget r", "r")
		if entry, _ := b.Get(key(repository, "r")); !status.IsReady(entry.Object) || len(b.Failures()) != 0 {
			t.Errorf("the successor inherited a failure: %v", entry.Object)
		}
		b.door.Delete(key(repository, "r"))
		b.expect(t, "forget r")
		if left := b.List(repository, "apps"); len(left) != 0 {
			t.Errorf("still listed: %v", left)
		}
	})
}

func TestASecondTermStartsEverythingAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, succeed, object(repository, "r"))
		stop := enginetest.Run(t, b.Engine)
		b.expect(t, "r")
		stop()
		b.Wake(key(repository, "r"), engine.Urgent)
		b.expect(t)
		enginetest.Run(t, b.Engine)
		b.expect(t, "r")
	})
}

func TestAStormOfHintsSharesRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs []time.Time
		obj := objects.New(repository)
		b := newBench(t, func(context.Context, *engine.Run) (engine.Result, error) {
			runs = append(runs, time.Now())
			return engine.Result{}, nil
		}, obj)
		enginetest.Run(t, b.Engine)
		for range 10_000 {
			time.Sleep(time.Millisecond)
			b.Hint(objects.KeyOf(obj))
		}
		last := time.Now()
		time.Sleep(time.Minute)
		synctest.Wait()
		if len(runs) > 30 || runs[len(runs)-1].Before(last) {
			t.Errorf("%d runs, the last at %v for a hint at %v", len(runs), runs[len(runs)-1], last)
		}
	})
}
