// Package enginetest gives handlers' tests an engine whose objects are in memory.
package enginetest

import (
	"context"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

// Door is an [engine.Door] that a test fills. The zero value is ready.
type Door struct {
	mu      sync.Mutex
	entries map[objects.Key]objects.Entry
	written map[objects.Key][]objects.Object
	created int
	apply   func(engine.Change)
}

// Start has e watch its door until the test ends, and waits for the objects.
func Start(t testing.TB, e *engine.Engine) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- e.Watch(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	<-e.Synced()
}

// Run runs a started engine until stop is called or the test ends.
func Run(t testing.TB, e *engine.Engine, kinds ...objects.Kind) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { e.Run(ctx, kinds...) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Put adds or replaces copies of objects, each at its next generation.
func (d *Door) Put(objs ...objects.Object) {
	entries := make([]objects.Entry, len(objs))
	d.mu.Lock()
	for i, obj := range objs {
		obj = obj.DeepCopyObject().(objects.Object)
		key := objects.KeyOf(obj)
		obj.GetObjectKind().SetGroupVersionKind(objects.GVK(key.Kind))
		if old, ok := d.entries[key]; ok {
			obj.SetUID(old.Object.GetUID())
			obj.SetGeneration(old.Object.GetGeneration() + 1)
		} else {
			d.created++
			obj.SetUID(types.UID(fmt.Sprint("uid-", d.created)))
			obj.SetGeneration(1)
		}
		entries[i] = objects.Entry{Key: key, Object: obj}
	}
	d.mu.Unlock()
	d.Apply(engine.Change{Put: entries})
}

// Delete removes objects.
func (d *Door) Delete(keys ...objects.Key) { d.Apply(engine.Change{Gone: keys}) }

// Apply hands over a change as it is, except that Secrets, ServiceAccounts and
// Namespaces stay in the door and are reported as touched.
func (d *Door) Apply(c engine.Change) {
	out := engine.Change{Incomplete: c.Incomplete}
	d.mu.Lock()
	if d.entries == nil {
		d.entries = map[objects.Key]objects.Entry{}
	}
	for _, entry := range c.Put {
		if d.entries[entry.Key] = entry; lookedUp(entry.Key) {
			out.Touched = append(out.Touched, entry.Key)
		} else {
			out.Put = append(out.Put, entry)
		}
	}
	for _, key := range c.Gone {
		if delete(d.entries, key); lookedUp(key) {
			out.Touched = append(out.Touched, key)
		} else {
			out.Gone = append(out.Gone, key)
		}
	}
	apply := d.apply
	d.mu.Unlock()
	if apply != nil {
		apply(out)
	}
}

func lookedUp(key objects.Key) bool {
	return key.Kind == objects.Secret || key.Kind == objects.ServiceAccount || key.Kind == objects.Namespace
}

// Written returns each status that was written for an object, oldest first.
func (d *Door) Written(key objects.Key) []objects.Object {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.written[key]
}

// Watch implements [engine.Door]. A later engine gets the written statuses, as after a restart.
func (d *Door) Watch(ctx context.Context, apply func(engine.Change)) error {
	var first engine.Change
	d.mu.Lock()
	for key, entry := range d.entries {
		if written := d.written[key]; len(written) > 0 && written[len(written)-1].GetUID() == entry.Object.GetUID() {
			entry.Object = status.With(entry.Object, written[len(written)-1])
		}
		if !lookedUp(key) {
			first.Put = append(first.Put, entry)
		}
	}
	d.apply = apply
	d.mu.Unlock()
	apply(first)
	<-ctx.Done()
	return nil
}

// WriteStatus implements [engine.Door].
func (d *Door) WriteStatus(_ context.Context, entry objects.Entry) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.written == nil {
		d.written = map[objects.Key][]objects.Object{}
	}
	d.written[entry.Key] = append(d.written[entry.Key], entry.Object)
	return nil
}

// Secret implements [objects.Lookup].
func (d *Door) Secret(_ context.Context, namespace, name string) (*corev1.Secret, error) {
	return find[*corev1.Secret](d, objects.Key{Kind: objects.Secret, Namespace: namespace, Name: name})
}

// ServiceAccount implements [objects.Lookup].
func (d *Door) ServiceAccount(_ context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	return find[*corev1.ServiceAccount](d, objects.Key{Kind: objects.ServiceAccount, Namespace: namespace, Name: name})
}

// NamespaceLabels implements [objects.Lookup].
func (d *Door) NamespaceLabels(_ context.Context, name string) (map[string]string, error) {
	namespace, err := find[*corev1.Namespace](d, objects.Key{Kind: objects.Namespace, Name: name})
	if err != nil {
		return nil, err
	}
	return namespace.Labels, nil
}

func find[T objects.Object](d *Door, key objects.Key) (T, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	obj, ok := d.entries[key].Object.(T)
	if !ok {
		return obj, fmt.Errorf("%s: %w", key, objects.ErrNotFound)
	}
	return obj, nil
}
