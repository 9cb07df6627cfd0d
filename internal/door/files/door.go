// Package files is the front door for objects that are kept in files. It hands
// what [gitops] loads to the engine, follows edits, and keeps statuses in the store.
package files

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tagtide/tagtide/internal/door/branch"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
)

// DoorOptions configure a [Door].
type DoorOptions struct {
	gitops.Options
	// Keeper keeps statuses and generations. With nil, none are kept.
	Keeper *state.Keeper
	// Branch, if set, takes the objects from their branch in Git, or compares them with it.
	Branch *branch.Follower
	// Follow picks up edits and pushes.
	Follow bool
	// Admit, if set, is asked about each reload. If it fails, the objects stay as they were.
	Admit func(context.Context, *gitops.Set) error
	// Log gets each problem and notice once. The default is [slog.Default].
	Log *slog.Logger
}

// Door is the [engine.Door] over files.
type Door struct {
	loader  *gitops.Loader
	branch  *branch.Follower
	follow  bool
	admit   func(context.Context, *gitops.Set) error
	log     *slog.Logger
	records *state.Table[record]
	set     atomic.Pointer[gitops.Set]
	// inputs holds what the last load read or missed on this machine.
	inputs atomic.Pointer[gitops.Inputs]
	// opened is when the first load began.
	opened time.Time
	// reloaded and announced each hold a wish: to watch the latest inputs, and to poll the branch.
	reloaded, announced chan struct{}
	// faultsWhenSeen holds, for each object, the files that had problems when it was last read.
	faultsWhenSeen map[objects.Key]map[string]bool

	// applying is held from a reload to its change, so that Mirror never hands on an older object.
	applying sync.Mutex
	apply    func(engine.Change)

	mu       sync.Mutex
	versions map[objects.Key]specVersion
	scans    map[objects.Key]scan
}

// Open loads the objects, and fails as [gitops.Load] does.
func Open(ctx context.Context, o DoorOptions) (*Door, error) {
	d := &Door{
		loader:    gitops.NewLoader(o.Options),
		branch:    cmp.Or(o.Branch, branch.New(branch.Options{})),
		opened:    time.Now(),
		reloaded:  make(chan struct{}, 1),
		announced: make(chan struct{}, 1),
		follow:    o.Follow,
		admit:     o.Admit,
		log:       cmp.Or(o.Log, slog.Default()),
		versions:  map[objects.Key]specVersion{},
		scans:     map[objects.Key]scan{},
	}
	if o.Keeper != nil {
		d.records = state.NewTable[record](o.Keeper, "status")
	}
	reading := d.load(ctx)
	if reading.Err != nil {
		return nil, reading.Err
	}
	d.keepLastGood(&gitops.Set{}, reading)
	d.publish(&gitops.Set{}, reading.Set)
	d.branch.Adopt(reading, false)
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
	var polling sync.WaitGroup
	defer polling.Wait()
	return d.watch(ctx, func() {
		first()
		polling.Go(func() { d.poll(ctx) })
	})
}
