package kube

import (
	"encoding/json"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
)

// restorePause is how long another writer's status stands before ours is put
// back. It keeps two deployments that claim one object from spinning.
const restorePause = time.Second

// kindState is what a door knows of one kind. The door's lock guards it.
type kindState struct {
	// resource is empty while the cluster lacks the CRD.
	resource schema.GroupVersionResource
	listed   bool
	records  map[objects.Key]*record
	// tenure is set while the kind is run here.
	tenure *tenure
	// unsure says that the engine may hold statuses that were never written, and
	// relist asks for the list that settles it.
	unsure bool
	relist chan struct{}
}

// A record is what it takes to write to an object. The door's lock guards it.
type record struct {
	// turn is held during a write, and writing says so.
	turn    sync.Mutex
	writing bool

	uid        types.UID
	version    string
	finalizers []string
	// finalize is whether the object should carry the finalizer.
	finalize bool
	passive  bool
	// request is the value of the annotation that asks for a run.
	request string
	// status is the checksum of the status that the cluster has.
	status uint32
	// object is the cluster's own, which only a dry run keeps.
	object objects.Object
}

// A sighting is an object as the cluster showed it.
type sighting struct {
	entry  objects.Entry
	status uint32
}

func (d *Door) sight(u *unstructured.Unstructured) sighting {
	// These two are most of an object's bytes.
	unstructured.RemoveNestedField(u.Object, "metadata", "managedFields")
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	entry := objects.FromCluster(u)
	isInShard := d.selector.Matches(labels.Set(entry.Object.GetLabels()))
	entry.Passive = !isInShard || !slices.Contains(d.opts.Runs, entry.Key.Kind)
	return sighting{entry, statusSum(u)}
}

func statusSum(u *unstructured.Unstructured) uint32 {
	data, _ := json.Marshal(u.Object["status"]) // it was decoded from JSON
	return crc32.ChecksumIEEE(data)
}

// replace makes listings all that is known of their kinds, in one change.
func (d *Door) replace(listings ...listing) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var change engine.Change
	for _, l := range listings {
		state := d.kinds[l.kind]
		d.announce(l, state)
		state.resource, state.listed = l.resource, true
		listed := make(map[objects.Key]bool, len(l.items))
		for _, s := range l.items {
			listed[s.entry.Key] = true
			d.take(s, &change)
			if state.unsure {
				change.Overwritten = append(change.Overwritten, s.entry.Key)
			}
		}
		state.unsure = false
		for key := range state.records {
			if !listed[key] {
				delete(state.records, key)
				change.Gone = append(change.Gone, key)
			}
		}
	}
	d.publish(change)
}

// observe passes on one event of a watch.
func (d *Door) observe(kind objects.Kind, event watch.EventType, u *unstructured.Unstructured) {
	key := objects.Key{Kind: kind, Namespace: u.GetNamespace(), Name: u.GetName()}
	if event == watch.Deleted {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.kinds[kind].records, key)
		d.publish(engine.Change{Gone: []objects.Key{key}})
		return
	}
	sum := statusSum(u)
	d.mu.Lock()
	echo := d.takeEcho(key, u, sum)
	d.mu.Unlock()
	if echo {
		return
	}
	s := d.sight(u)
	d.mu.Lock()
	defer d.mu.Unlock()
	// The answer to a write may have come while its event was being decoded.
	if !d.takeEcho(key, u, sum) {
		var change engine.Change
		d.take(s, &change)
		d.publish(change)
	}
}

// takeEcho reports whether an event only shows a write of ours, and if so notes
// its status. Each of those is made on the last version seen, so it brings
// nothing that the engine lacks. The caller holds the lock.
func (d *Door) takeEcho(key objects.Key, u *unstructured.Unstructured, status uint32) bool {
	r := d.kinds[key.Kind].records[key]
	if r == nil || r.uid != u.GetUID() || isNewer(u.GetResourceVersion(), r.version) {
		return false
	}
	r.status = status
	return true
}

func isNewer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err != nil || order > 0
}

// take records a sighting, and adds it to a change. To the engine, an object is
// gone once its deletion has begun.
func (d *Door) take(s sighting, change *engine.Change) {
	key, obj := s.entry.Key, s.entry.Object
	state := d.kinds[key.Kind]
	r := state.records[key]
	if r == nil || r.uid != obj.GetUID() {
		r = &record{uid: obj.GetUID(), status: s.status}
		state.records[key] = r
	}
	if r.status != s.status && !r.writing && state.tenure != nil {
		time.AfterFunc(restorePause, func() { d.restore(key) })
	}
	r.version, r.finalizers, r.status = obj.GetResourceVersion(), obj.GetFinalizers(), s.status
	r.passive, r.finalize = s.entry.Passive, needsFinalizer(obj)
	if request, _ := meta.ReconcileAnnotationValue(obj.GetAnnotations()); request != r.request {
		r.request = request
		if state.tenure != nil && !r.passive {
			for _, tag := range tagsIn(request) {
				d.opts.Announce(key, tag)
			}
		}
	}
	if d.opts.DryRun {
		r.object = obj
	}
	if obj.GetDeletionTimestamp() != nil {
		change.Gone = append(change.Gone, key)
	} else {
		change.Put = append(change.Put, s.entry)
	}
	d.planFinalizer(key, r)
}

func (d *Door) restore(key objects.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.publish(engine.Change{Overwritten: []objects.Key{key}})
}

// InCluster returns an object with the status that the cluster has, or nil. It
// works only in a dry run.
func (d *Door) InCluster(key objects.Key) objects.Object {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.kinds[key.Kind].records[key]; r != nil {
		return r.object
	}
	return nil
}
