// Package files is the front door for objects that are kept in files. It hands
// what [gitops] loads to the engine, follows edits, and keeps statuses in the store.
package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/internal/support/slowhash"
	"github.com/tagtide/tagtide/reason"
)

// DoorOptions configure a [Door].
type DoorOptions struct {
	gitops.Options
	// Keeper keeps statuses and generations. With nil, none are kept.
	Keeper *state.Keeper
	// Follow picks up edits.
	Follow bool
	// Log gets each problem and notice once. The default is [slog.Default].
	Log *slog.Logger
}

// Door is the [engine.Door] over files.
type Door struct {
	loader  *gitops.Loader
	follow  bool
	log     *slog.Logger
	records *state.Table[record]
	set     atomic.Pointer[gitops.Set]
	// inputs holds what the last load, begun at the time loaded, read or missed.
	inputs gitops.Inputs
	loaded time.Time
	// faultsWhenSeen holds, for each object, the files that had problems when it was last read.
	faultsWhenSeen map[objects.Key]map[string]bool

	// applying is held from a reload to its change, so that Mirror never hands on an older object.
	applying sync.Mutex
	apply    func(engine.Change)

	mu       sync.Mutex
	versions map[objects.Key]specVersion
	scans    map[objects.Key]scan
}

// scan is an ImageRepository's latest status. One that differs from the stored
// one only in its time is saved when the watch ends, so that a scan that finds
// nothing new writes nothing. A crash then only brings the next scan forward.
type scan struct {
	status  *imagev1.ImageRepositoryStatus
	unsaved bool
}

func onlyTimeDiffers(a, b *imagev1.ImageRepositoryStatus) bool {
	if a == nil || a.LastScanResult == nil || b.LastScanResult == nil {
		return false
	}
	moved := a.DeepCopy()
	moved.LastScanResult.ScanTime = b.LastScanResult.ScanTime
	return equality.Semantic.DeepEqual(moved, b)
}

// specVersion numbers an object's specs.
type specVersion struct {
	Spec       string `json:"spec"` // its hash
	Generation int64  `json:"generation"`
}

// record is what the store keeps of an object.
type record struct {
	specVersion
	Status json.RawMessage `json:"status,omitempty"`
}

// Open loads the objects, and fails as [gitops.Load] does.
func Open(ctx context.Context, o DoorOptions) (*Door, error) {
	d := &Door{loader: gitops.NewLoader(o.Options), follow: o.Follow, log: o.Log, versions: map[objects.Key]specVersion{}, scans: map[objects.Key]scan{}}
	if d.log == nil {
		d.log = slog.Default()
	}
	if o.Keeper != nil {
		d.records = state.NewTable[record](o.Keeper, "status")
	}
	set, err := d.load(ctx)
	if err != nil {
		return nil, err
	}
	d.keepLastGood(&gitops.Set{}, set)
	d.publish(&gitops.Set{}, set)
	return d, nil
}

// Set returns the latest load.
func (d *Door) Set() *gitops.Set { return d.set.Load() }

// Secret implements [objects.Lookup].
func (d *Door) Secret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	return d.Set().Secret(ctx, namespace, name)
}

// ServiceAccount implements [objects.Lookup].
func (d *Door) ServiceAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	return d.Set().ServiceAccount(ctx, namespace, name)
}

// NamespaceLabels implements [objects.Lookup].
func (d *Door) NamespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	return d.Set().NamespaceLabels(ctx, name)
}

// Watch implements [engine.Door].
func (d *Door) Watch(ctx context.Context, apply func(engine.Change)) error {
	defer d.saveScanTimes()
	d.apply = apply
	first := func() { apply(d.change(ctx, &gitops.Set{}, d.Set())) }
	if !d.follow {
		first()
		<-ctx.Done()
		return nil
	}
	return d.watch(ctx, first, func() {
		d.applying.Lock()
		defer d.applying.Unlock()
		if change, ok := d.reload(ctx); ok {
			apply(change)
		}
	})
}

// WriteStatus implements [engine.Door].
func (d *Door) WriteStatus(_ context.Context, entry objects.Entry) error {
	if d.records == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if repository, ok := entry.Object.(*imagev1.ImageRepository); ok {
		latest := scan{&repository.Status, onlyTimeDiffers(d.scans[entry.Key].status, &repository.Status)}
		if d.scans[entry.Key] = latest; latest.unsaved {
			return nil
		}
	}
	return d.save(entry.Key, objects.Common(entry.Object).Status)
}

// save queues a status, unless its object is gone. The caller holds the lock.
func (d *Door) save(key objects.Key, status any) error {
	encoded, err := json.Marshal(status)
	if v := d.versions[key]; err == nil && v.Spec != "" {
		d.records.SaveLazily(key, record{v, encoded})
	}
	return err
}

func (d *Door) saveScanTimes() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, latest := range d.scans {
		if latest.unsaved {
			_ = d.save(key, latest.status) // but for its time, it has been encoded before
		}
	}
}

func (d *Door) load(ctx context.Context) (*gitops.Set, error) {
	d.loaded = time.Now()
	set, inputs, err := d.loader.Reload(ctx)
	if err != nil {
		maps.Copy(inputs, d.inputs)
	}
	d.inputs = inputs
	return set, err
}

// reload reads the files again, and reports whether anything changed.
func (d *Door) reload(ctx context.Context) (engine.Change, bool) {
	old := d.Set()
	set, err := d.load(ctx)
	if ctx.Err() != nil {
		return engine.Change{}, false
	}
	if err != nil {
		why := reason.New(reason.ObjectsUnreadable, "%v", err).WithFix("the last good objects stay in use")
		set = new(*old)
		set.Problems = []gitops.Problem{{Origin: objects.Origin{File: d.loader.Paths[0]}, Reason: why}}
	} else {
		d.keepLastGood(old, set)
	}
	d.publish(old, set)
	change := d.change(ctx, old, set)
	return change, len(change.Put)+len(change.Gone)+len(change.Touched) > 0 || !reflect.DeepEqual(old.Block, set.Block)
}

func (d *Door) publish(old, set *gitops.Set) {
	d.set.Store(set)
	for _, p := range set.Problems {
		if !slices.Contains(old.Problems, p) {
			d.log.Error(p.String())
		}
	}
	for _, p := range set.Notices {
		if !slices.Contains(old.Notices, p) {
			d.log.Warn(p.String())
		}
	}
}

// keepLastGood puts back into set the objects of old that an edit has broken or
// hidden. A broken gate is not put back: it must block its policies.
func (d *Door) keepLastGood(old, set *gitops.Set) {
	if !d.follow {
		return
	}
	faulty := map[string]bool{}
	for _, p := range set.Problems {
		faulty[p.File] = true
	}
	now, seen := set.All(), map[objects.Key]map[string]bool{}
	for key := range now {
		seen[key] = faulty
	}
	for key, last := range old.All() {
		entry, isThere := now[key]
		gate, isGate := entry.Object.(*v1alpha1.ImageGate)
		switch {
		case !isThere && isHidden(last, old.Built[key], faulty, d.faultsWhenSeen[key]):
			now[key], seen[key], set.Built[key] = last, d.faultsWhenSeen[key], old.Built[key]
		case isGate && entry.Err != nil:
			if !reflect.DeepEqual(gate.Spec.PolicySelector, last.Object.(*v1alpha1.ImageGate).Spec.PolicySelector) {
				gate.Spec.PolicySelector = nil // What it guarded before stays guarded.
			}
		case isThere && last.Err == nil:
			if why, isBroken := reason.Of(entry.Err); isBroken {
				now[key] = last
				why = reason.New(why.Code, "%s keeps its last good form: %s", key, why)
				set.Problems = append(set.Problems, gitops.Problem{Origin: objects.Origin{File: entry.Origin.File}, Reason: why})
			}
		}
	}
	d.faultsWhenSeen, set.Entries, set.Problems = seen, nil, gitops.SortProblems(set.Problems)
	for _, key := range slices.SortedFunc(maps.Keys(now), objects.Key.Compare) {
		if key.Kind.Has(objects.LookedUp) {
			set.LookedUp[key] = now[key]
		} else {
			set.Entries = append(set.Entries, now[key])
		}
	}
}

// isHidden tells an object that a new problem hides from one that was removed.
func isHidden(entry objects.Entry, wasBuilt bool, faulty, faultyWhenSeen map[string]bool) bool {
	if _, err := os.Stat(entry.Origin.File); err != nil {
		return false
	}
	for file := range faulty {
		if !faultyWhenSeen[file] && (wasBuilt || file == entry.Origin.File || gitops.IsKustomizationFile(file)) {
			return true
		}
	}
	return false
}

// change returns the step from old to set, with generations and stored statuses.
func (d *Door) change(ctx context.Context, old, set *gitops.Set) engine.Change {
	change := engine.Change{Block: set.Block}
	before, now := old.All(), set.All()
	for key := range before {
		if _, ok := now[key]; !ok && key.Kind.Has(objects.LookedUp) {
			change.Touched = append(change.Touched, key)
		} else if !ok {
			change.Gone = append(change.Gone, key)
			d.forget(key)
		}
	}
	for _, entry := range slices.Concat(set.Entries, slices.Collect(maps.Values(set.LookedUp))) {
		last, ok := before[entry.Key]
		switch {
		case ok && last.Origin == entry.Origin && sameContent(last, entry):
		case !entry.Key.Kind.Has(objects.LookedUp):
			change.Put = append(change.Put, entry)
		case old.LookedUp != nil && (!ok || !sameContent(last, entry)):
			change.Touched = append(change.Touched, entry.Key)
		}
	}
	const storeReaders = 16
	var readers errgroup.Group
	readers.SetLimit(storeReaders)
	for i := range change.Put {
		readers.Go(func() error { return d.number(ctx, &change.Put[i]) })
	}
	if err := readers.Wait(); err != nil {
		d.log.Warn("the stored statuses cannot be read, so objects start without them", "error", err)
	}
	return change
}

func sameContent(a, b objects.Entry) bool {
	return gitops.SameEntry(a, b) && fmt.Sprint(a.Err) == fmt.Sprint(b.Err)
}

// number replaces an entry's object with a copy that has its generation, and on
// first sight its stored status.
func (d *Door) number(ctx context.Context, entry *objects.Entry) (err error) {
	shallow := reflect.New(reflect.TypeOf(entry.Object).Elem())
	shallow.Elem().Set(reflect.ValueOf(entry.Object).Elem())
	entry.Object = shallow.Interface().(objects.Object)

	d.mu.Lock()
	v, isKnown := d.versions[entry.Key]
	d.mu.Unlock()
	if status := objects.Common(entry.Object).Status; !isKnown && d.records != nil && status != nil {
		var stored record
		if stored, _, err = d.records.Load(ctx, entry.Key); err == nil && stored.Status != nil {
			err = json.Unmarshal(stored.Status, status)
		}
		v = stored.specVersion
	}
	spec, _ := json.Marshal(shallow.Elem().FieldByName("Spec").Addr().Interface()) // It was decoded from JSON values.
	sum := sha256.Sum256(fmt.Append(slowhash.JSON(spec), entry.PolicyChangeDelay))
	if hash := hex.EncodeToString(sum[:16]); hash != v.Spec {
		v = specVersion{hash, v.Generation + 1}
	}
	entry.Object.SetGeneration(v.Generation)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.versions[entry.Key] = v
	if repository, ok := entry.Object.(*imagev1.ImageRepository); ok && !isKnown {
		d.scans[entry.Key] = scan{status: &repository.Status}
	}
	return err
}

// forget drops a removed object's status. Should it return, its generation goes on rising.
func (d *Door) forget(key objects.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.versions[key] = specVersion{Generation: d.versions[key].Generation}
	delete(d.scans, key)
	if d.records != nil {
		d.records.Save(key, record{specVersion: d.versions[key]})
	}
}
