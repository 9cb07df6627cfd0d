package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/sleep"
)

// lookups holds the Secrets, ServiceAccounts and Namespaces that objects have
// named. Each is fetched by name, and dropped when a watch of its kind, which
// carries only metadata and keeps none, shows a change.
type lookups struct {
	mu      sync.Mutex
	answers map[objects.Key]*answer
	// unwatched holds the kinds whose answers are not reused, as a change would go unseen.
	unwatched map[objects.Kind]bool
}

func newLookups() lookups {
	return lookups{answers: map[objects.Key]*answer{}, unwatched: map[objects.Kind]bool{}}
}

// An answer is complete once done is closed.
type answer struct {
	done   chan struct{}
	object metav1.Object
	err    error
}

// Secret implements [objects.Lookup].
func (d *Door) Secret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	key := objects.Key{Kind: objects.Secret, Namespace: namespace, Name: name}
	return lookUp(ctx, &d.lookups, key, d.core.Secrets(namespace).Get)
}

// ServiceAccount implements [objects.Lookup].
func (d *Door) ServiceAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	key := objects.Key{Kind: objects.ServiceAccount, Namespace: namespace, Name: name}
	return lookUp(ctx, &d.lookups, key, d.core.ServiceAccounts(namespace).Get)
}

// NamespaceLabels implements [objects.Lookup].
func (d *Door) NamespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	namespace, err := lookUp(ctx, &d.lookups, objects.Key{Kind: objects.Namespace, Name: name}, d.core.Namespaces().Get)
	if err != nil {
		return nil, err
	}
	return namespace.Labels, nil
}

func lookUp[T metav1.Object](
	ctx context.Context, l *lookups, key objects.Key, get func(context.Context, string, metav1.GetOptions) (T, error),
) (found T, err error) {
	l.mu.Lock()
	a := l.answers[key]
	if a == nil || l.unwatched[key.Kind] {
		a = &answer{done: make(chan struct{})}
		l.answers[key] = a
		// Others may come to wait for it, so it outlives this caller.
		go l.fetch(context.WithoutCancel(ctx), key, a, func(ctx context.Context) (metav1.Object, error) {
			return get(ctx, key.Name, metav1.GetOptions{})
		})
	}
	l.mu.Unlock()
	select {
	case <-a.done:
		found, _ = a.object.(T)
		return found, a.err
	case <-ctx.Done():
		return found, context.Cause(ctx)
	}
}

func (l *lookups) fetch(
	ctx context.Context, key objects.Key, a *answer, get func(context.Context) (metav1.Object, error),
) {
	defer close(a.done)
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	switch object, err := get(ctx); {
	case err == nil:
		object.SetManagedFields(nil)
		delete(object.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
		a.object = object
	case apierrors.IsNotFound(err):
		a.err = objects.ErrNotFound
	default:
		a.err = fmt.Errorf("cannot be read: %w", err)
		l.drop(key)
	}
}

func (l *lookups) drop(keys ...objects.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		delete(l.answers, key)
	}
}

func (l *lookups) setUnwatched(kind objects.Kind, unwatched bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unwatched[kind] = unwatched
}

func (l *lookups) keys(kind objects.Kind) []objects.Key {
	l.mu.Lock()
	defer l.mu.Unlock()
	isOther := func(key objects.Key) bool { return key.Kind != kind }
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.answers)), isOther)
}

// namedKinds leaves Namespaces out where no reference can reach another one.
func (d *Door) namedKinds() []objects.Kind {
	isUnreachable := func(kind objects.Kind) bool { return kind == objects.Namespace && d.scope != "" }
	return slices.DeleteFunc(objects.Kinds(objects.LookedUp), isUnreachable)
}

// presentVersion returns the version from which to watch a kind without listing it.
func (d *Door) presentVersion(ctx context.Context, kind objects.Kind) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	page, err := d.heads.Resource(objects.Resource(kind)).Namespace(d.scope).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", listError(kind, err)
	}
	return page.ResourceVersion, nil
}

// followNamed reports changes to one of the kinds that are looked up.
func (d *Door) followNamed(ctx context.Context, kind objects.Kind, version string) {
	changes := stream{
		open:    d.heads.Resource(objects.Resource(kind)).Namespace(d.scope).Watch,
		trouble: func(err error) { d.trouble(ctx, kind, err) },
		handle: func(_ watch.EventType, obj metav1.Object) {
			d.touch(objects.Key{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()})
		},
	}
	for ctx.Err() == nil {
		changes.follow(ctx, version)
		for sleep.For(ctx, retryPause) {
			var err error
			version, err = d.presentVersion(ctx, kind)
			if err == nil {
				break
			}
			d.trouble(ctx, kind, err)
		}
		d.touch(d.lookups.keys(kind)...) // any of them may have changed unseen
	}
}

func (d *Door) touch(keys ...objects.Key) {
	d.lookups.drop(keys...)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.publish(engine.Change{Touched: keys})
}
