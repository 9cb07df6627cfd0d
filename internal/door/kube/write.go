package kube

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/support/sleep"
)

const (
	// finalizer is Flux's, so that either side can let go of what the other held.
	finalizer = sourcev1.SourceFinalizer
	// statusQuiet is the gap in status writes after which lesser writes go ahead.
	statusQuiet = 50 * time.Millisecond
)

var errNotLeading = errors.New("this process no longer holds its Leases")

// operation is one step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// WriteStatus implements [engine.Door]. It replaces the whole status, so that
// fields which the run dropped go.
func (d *Door) WriteStatus(ctx context.Context, entry objects.Entry) error {
	if d.opts.DryRun {
		return nil
	}
	d.statusWritten.Store(time.Now().UnixNano())
	defer func() { d.statusWritten.Store(time.Now().UnixNano()) }()
	return d.write(ctx, entry.Key, func(r *record, version string) *operation {
		if r.uid != entry.Object.GetUID() {
			return nil
		}
		return &operation{"add", "/status", statusAt(version, entry.Object)}
	}, "status")
}

// statusAt returns an object's status with the fields that an older version has
// in place of today's. The server prunes those that the version lacks.
func statusAt(version string, obj objects.Object) any {
	policy, ok := obj.(*imagev1.ImagePolicy)
	if !ok || version == imagev1.GroupVersion.Version {
		return objects.Common(obj).Status
	}
	image := func(ref *imagev1.ImageRef) string {
		if ref == nil {
			return ""
		}
		return ref.Name + ":" + ref.Tag
	}
	return struct {
		imagev1.ImagePolicyStatus
		LatestImage           string `json:"latestImage,omitempty"`
		ObservedPreviousImage string `json:"observedPreviousImage,omitempty"`
	}{policy.Status, image(policy.Status.LatestRef), image(policy.Status.ObservedPreviousRef)}
}

// write makes the change that plan returns, if any, to the very version of an
// object that was last seen. So it never lands on a recreated object, or on top
// of a newer leader's write. Plan is called under the lock.
func (d *Door) write(
	ctx context.Context, key objects.Key, plan func(r *record, apiVersion string) *operation, subresource ...string,
) error {
	state := d.kinds[key.Kind]
	d.mu.Lock()
	r := state.records[key]
	d.mu.Unlock()
	if r == nil {
		return nil
	}
	r.turn.Lock()
	defer r.turn.Unlock()

	d.mu.Lock()
	resource, version := state.resource, r.version
	step := plan(r, resource.Version)
	idle, leads := step == nil || r.passive || resource.Empty(), d.leads(key.Kind)
	r.writing = !idle && leads
	d.mu.Unlock()
	if idle {
		return nil
	} else if !leads {
		return errNotLeading
	}

	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	atVersion := operation{"replace", "/metadata/resourceVersion", version}
	patch, _ := json.Marshal([]operation{atVersion, *step}) // API types always encode
	heads := d.heads.Resource(resource).Namespace(key.Namespace)
	written, err := heads.Patch(ctx, key.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, subresource...)

	d.mu.Lock()
	defer d.mu.Unlock()
	r.writing = false
	if err == nil && isNewer(written.ResourceVersion, r.version) {
		r.version, r.finalizers = written.ResourceVersion, written.Finalizers
	}
	// Not found is an error too: it may be the API version that has gone. The
	// watch tells which, before the next try.
	return err
}

// yield waits, until a deadline at most, for urgent work and for statuses.
func (d *Door) yield(ctx context.Context, deadline time.Time) {
	d.opts.Lull(ctx, time.Until(deadline))
	for time.Now().Before(deadline) {
		isQuiet := time.Since(time.Unix(0, d.statusWritten.Load())) >= statusQuiet
		if isQuiet || !sleep.For(ctx, statusQuiet) {
			return
		}
	}
}

type queue = workqueue.TypedRateLimitingInterface[objects.Key]

func newQueue() queue {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[objects.Key](100*time.Millisecond, time.Minute)
	return workqueue.NewTypedRateLimitingQueue(backOff)
}

// drain works a queue off until ctx ends, and tries again what fails.
func drain(ctx context.Context, q queue, log *slog.Logger, what string, do func(context.Context, objects.Key) error) {
	context.AfterFunc(ctx, q.ShutDown)
	for {
		key, closed := q.Get()
		if closed || ctx.Err() != nil {
			return
		}
		err := do(ctx, key)
		isGone := apierrors.IsNotFound(err) && q.NumRequeues(key) > 2
		if err == nil || isGone {
			q.Forget(key)
		} else {
			q.AddRateLimited(key)
		}
		if q.NumRequeues(key) == 4 {
			log.Warn("cannot "+what+"; still trying", key.Attr(), "error", err)
		}
		q.Done(key)
	}
}

// finalizers has two queues, so that no deletion waits for a cold start.
type finalizers struct{ add, remove queue }

func newFinalizers() finalizers { return finalizers{newQueue(), newQueue()} }

func needsFinalizer(obj objects.Object) bool {
	isFluxs := obj.GetObjectKind().GroupVersionKind().Group != v1alpha1.GroupVersion.Group
	return isFluxs && !status.IsStatic(obj) && obj.GetDeletionTimestamp() == nil
}

// planFinalizer queues an object whose finalizer must come or go. The caller holds the lock.
func (d *Door) planFinalizer(key objects.Key, r *record) {
	switch {
	case r.passive || d.kinds[key.Kind].tenure == nil || r.finalize == slices.Contains(r.finalizers, finalizer):
	case r.finalize:
		d.finalizers.add.AddAfter(key, statusQuiet)
	default:
		d.finalizers.remove.Add(key)
	}
}

func (d *Door) addFinalizer(ctx context.Context, key objects.Key) error {
	d.yield(ctx, time.Now().Add(time.Second))
	return d.settleFinalizer(ctx, key)
}

// settleFinalizer need not wait for the engine: an object's URLs are dead once
// the engine has been told of its deletion, which the lock has seen to.
func (d *Door) settleFinalizer(ctx context.Context, key objects.Key) error {
	return d.write(ctx, key, func(r *record, _ string) *operation {
		if d.kinds[key.Kind].tenure == nil || r.finalize == slices.Contains(r.finalizers, finalizer) {
			return nil
		}
		isOurs := func(name string) bool { return name == finalizer }
		names := slices.DeleteFunc(append([]string{}, r.finalizers...), isOurs)
		if r.finalize {
			names = append(names, finalizer)
		}
		return &operation{"add", "/metadata/finalizers", names}
	})
}
