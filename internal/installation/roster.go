package installation

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/storage"
)

// maxPlaces bounds a roster. The objects of a place that it forgets are kept.
const maxPlaces = 16

var rosterKey = storage.Key{Kind: "Installation", Name: "roster", Part: "places"}

// A Roster says which places use an instance, and which objects each has.
type Roster struct {
	// Places has the one that came last at its end.
	Places []place `json:"places"`
	// Removed holds the objects that a place had and has no more, until their records are gone.
	Removed map[string]bool `json:"removed,omitempty"`

	version string
	// stored is set if the store holds just this, undamaged.
	stored bool
}

// ReadRoster returns an instance's roster, which is empty if it has none or a damaged one.
func ReadRoster(ctx context.Context, store *storage.Store) (*Roster, error) {
	record, err := store.Get(ctx, rosterKey)
	if err != nil && !errors.Is(err, storage.ErrNotFound) && !errors.Is(err, storage.ErrCorrupt) {
		return nil, err
	}
	r := &Roster{version: record.Version, stored: err == nil}
	if json.Unmarshal(record.Data, r) != nil {
		r = &Roster{version: record.Version}
	}
	if r.Removed == nil {
		r.Removed = map[string]bool{}
	}
	return r, nil
}

// write fails with [storage.ErrConflict] if the roster has changed since it was read.
func (r *Roster) write(ctx context.Context, store *storage.Store) error {
	if r.stored || store.ReadOnly() {
		return nil
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	version, err := store.Put(ctx, rosterKey, storage.Record{Data: data, Version: r.version})
	if err == nil {
		r.version, r.stored = version, true
	}
	return err
}

// Has reports whether any place has an object.
func (r *Roster) Has(object objects.Key) bool {
	name := object.String()
	return slices.ContainsFunc(r.Places, func(p place) bool {
		_, has := p.Objects[name]
		return has
	})
}

// IsRemoved reports whether every place that had an object has removed it.
func (r *Roster) IsRemoved(object objects.Key) bool {
	return r.Removed[object.String()] && !r.Has(object)
}

// Forget drops the removed objects that are not among those that still have records.
func (r *Roster) Forget(ctx context.Context, store *storage.Store, withRecords map[objects.Key]bool) error {
	left := map[string]bool{}
	for object := range withRecords {
		if r.Removed[object.String()] {
			left[object.String()] = true
		}
	}
	if len(left) == len(r.Removed) {
		return nil
	}
	r.Removed, r.stored = left, false
	if err := r.write(ctx, store); !errors.Is(err, storage.ErrConflict) {
		return err
	}
	return nil // the next sweep does it
}

// enter puts a place at an index, or at the end if that is -1. Unless its
// objects are complete, those that it had before are still its own.
func (r *Roster) enter(at int, p place, complete bool) {
	if at < 0 {
		r.Places = append(r.Places[max(0, len(r.Places)+1-maxPlaces):], place{})
		at = len(r.Places) - 1
	}
	before := r.Places[at]
	p.Objects = maps.Clone(p.Objects)
	for name, spec := range before.Objects {
		_, stays := p.Objects[name]
		switch {
		case stays:
		case complete:
			r.Removed[name] = true
		default:
			p.Objects[name] = spec
		}
	}
	for name := range p.Objects {
		delete(r.Removed, name)
	}
	if p.Repository != "" && p.isAt(before) {
		// Each job of a pipeline has another machine and folder, which are not worth a write.
		p.Host, p.Paths = before.Host, before.Paths
	}
	r.Places[at] = p
	r.stored = r.stored && reflect.DeepEqual(p, before)
}
