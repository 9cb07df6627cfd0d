package catalog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/storage"
)

// Listing is one name and version in a namespace's Helm repository.
type Listing struct {
	// Version is a version that holds the chart, and Object is its owner.
	*Version
	Object objects.Key
	// Conflict is set if the chart is left out, as its name and version stand
	// for different bytes.
	Conflict *reason.Reason

	holders []objects.Key
}

// Reader is [Catalog.Lookup] or [Catalog.Refresh].
type Reader func(context.Context, objects.Key) (*Record, error)

// Charts returns the admitted charts of some objects, ordered by name and version.
func Charts(ctx context.Context, read Reader, entries []objects.Entry) ([]Listing, error) {
	records := make([]*Record, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, e := range entries {
		group.Go(func() (err error) {
			records[i], err = read(ctx, e.Key)
			if errors.Is(err, storage.ErrNewerFormat) {
				records[i], err = &Record{}, nil // its own status says so
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	held := map[objects.Key][]*Version{}
	for i, e := range entries {
		held[e.Key] = records[i].Admitted(e)
	}
	return list(held), nil
}

// Conflicts says which of an object's charts are left out of the Helm
// repository. It looks only at the records that this process has seen.
func (c *Catalog) Conflicts(key objects.Key) []reason.Reason {
	isChart := func(v Version) bool { return v.Chart != nil }
	if s, ok := c.copyOf(key); !ok || !slices.ContainsFunc(s.record.Versions, isChart) {
		return nil
	}
	held := map[objects.Key][]*Version{}
	c.mu.RLock()
	for other, s := range c.copies {
		if other.Namespace == key.Namespace {
			held[other] = s.record.admitted()
		}
	}
	c.mu.RUnlock()

	var conflicts []reason.Reason
	for _, l := range list(held) {
		if l.Conflict != nil && slices.Contains(l.holders, key) {
			conflicts = append(conflicts, *l.Conflict)
		}
	}
	return conflicts
}

func list(held map[objects.Key][]*Version) []Listing {
	type id struct{ name, version string }
	byID := map[id]*Listing{}
	differing := map[id]bool{}
	for _, key := range slices.SortedFunc(maps.Keys(held), objects.Key.Compare) {
		for _, v := range held[key] {
			if v.Chart == nil {
				continue
			}
			id := id{v.Chart.Name, v.Chart.Version}
			l := byID[id]
			switch {
			case l == nil:
				l = &Listing{Version: v, Object: key}
				byID[id] = l
			case slices.Contains(l.holders, key):
				continue // upstream has replaced this version, and the newest counts
			case l.Chart.Archive != v.Chart.Archive:
				differing[id] = true
			case l.Chart.Provenance == storage.Blob{}:
				l.Version, l.Object = v, key
			}
			l.holders = append(l.holders, key)
		}
	}

	listings := make([]Listing, 0, len(byID))
	for id, l := range byID {
		if differing[id] {
			var names []string
			for _, key := range l.holders {
				names = append(names, key.String())
			}
			why := reason.New(reason.ChartConflict,
				"chart %s %s is left out of the Helm repository: %s hold different bytes under that name and version",
				id.name, id.version, strings.Join(names, " and "))
			l.Conflict = new(why.WithFix("give one of them another version or namespace"))
		}
		listings = append(listings, *l)
	}
	slices.SortFunc(listings, func(a, b Listing) int {
		return cmp.Or(cmp.Compare(a.Chart.Name, b.Chart.Name), cmp.Compare(a.Chart.Version, b.Chart.Version))
	})
	return listings
}
