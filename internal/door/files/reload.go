package files

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tagtide/tagtide/internal/door/branch"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

func (d *Door) load(ctx context.Context) branch.Reading {
	reading := d.branch.Load(ctx, d.loader)
	inputs := gitops.Inputs{}
	maps.Copy(inputs, reading.Inputs)
	if last := d.inputs.Load(); reading.Err != nil && last != nil {
		maps.Copy(inputs, *last)
	}
	d.inputs.Store(&inputs)
	return reading
}

func (d *Door) lockAndReload(ctx context.Context) {
	d.applying.Lock()
	defer d.applying.Unlock()
	d.reload(ctx)
}

// reload reads the files again, and applies what has changed. The caller holds d.applying.
func (d *Door) reload(ctx context.Context) {
	defer signal(d.reloaded)
	old := d.Set()
	reading := d.load(ctx)
	if ctx.Err() != nil {
		return
	}
	set := reading.Set
	if reading.Err == nil {
		d.keepLastGood(old, reading)
		if d.admit != nil {
			reading.Err = d.admit(ctx, set)
		}
	}
	if reading.Err != nil {
		set = d.frozen(old, reading.Err)
	}
	d.publish(old, set)
	change := d.change(ctx, old, set)
	objectsChanged := len(change.Put)+len(change.Gone)+len(change.Touched) > 0
	changed := objectsChanged || !reflect.DeepEqual(old.Block, set.Block)
	if changed {
		d.apply(change)
	}
	d.branch.Adopt(reading, changed)
}

// frozen returns the set for files that cannot be loaded at all. They may have gained a gate.
func (d *Door) frozen(old *gitops.Set, err error) *gitops.Set {
	set := *old
	why := reason.New(reason.ObjectsUnreadable, "%v", err).WithFix("the last good objects stay in use")
	set.Problems = []gitops.Problem{{Origin: objects.Origin{File: d.loader.Paths[0]}, Reason: why}}
	set.Block = new(reason.New(reason.GateMayBeLost, "nothing is committed, because a gate may be lost: %v", err))
	return &set
}

func (d *Door) publish(old, set *gitops.Set) {
	d.set.Store(set)
	logged := map[gitops.Problem]bool{}
	for _, p := range slices.Concat(old.Problems, old.Notices) {
		logged[p] = true
	}
	for _, p := range set.Problems {
		if !logged[p] {
			d.log.Error(p.String())
		}
	}
	for _, p := range set.Notices {
		if !logged[p] {
			d.log.Warn(p.String())
		}
	}
}

// change returns the step from old to set, with generations and stored statuses.
func (d *Door) change(ctx context.Context, old, set *gitops.Set) engine.Change {
	change := engine.Change{Incomplete: set.Block}
	before, now := old.All(), set.All()
	for key := range before {
		_, isThere := now[key]
		switch {
		case isThere:
		case key.Kind.Has(objects.LookedUp):
			change.Touched = append(change.Touched, key)
		default:
			change.Gone = append(change.Gone, key)
			d.forget(key)
		}
	}
	for _, entry := range set.Entries {
		last, wasThere := before[entry.Key]
		if !wasThere || last.Origin != entry.Origin || !sameContent(last, entry) {
			change.Put = append(change.Put, entry)
		}
	}
	isFirst := old.LookedUp == nil
	for key, entry := range set.LookedUp {
		last, wasThere := before[key]
		isSame := wasThere && sameContent(last, entry)
		if !isFirst && !isSame {
			change.Touched = append(change.Touched, key)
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
