package installation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/storage"
)

// ErrClash says that an edited object would overwrite the records of another place's.
var ErrClash = errors.New("these objects can share the store's instance no longer")

// admitLimit is how long an edit waits for the store.
const admitLimit = 3 * time.Second

// Admit registers a new load before it is used, and fails with [ErrClash] if it
// must not be. A store that is down holds up no edit: [Installation.Register] judges it later.
func (i *Installation) Admit(ctx context.Context, set *gitops.Set) error {
	present, _ := i.look()
	next := present
	next.Objects, next.Settings = describe(set.Entries, i.Files.Namespace, i.Files.Vars)
	i.mu.Lock()
	instance := i.chosen
	i.mu.Unlock()
	if instance == "" || i.ReadOnly || maps.Equal(next.Objects, present.Objects) {
		return nil
	}
	err := i.admitTo(ctx, instance, next, set)
	if err == nil || errors.Is(err, ErrClash) {
		return err
	}
	i.Log.Debug("the objects are not registered", "error", err)
	return nil
}

func (i *Installation) admitTo(ctx context.Context, instance string, next place, set *gitops.Set) error {
	ctx, cancel := context.WithTimeout(ctx, admitLimit)
	defer cancel()
	store, err := storage.Open(ctx, i.Store, storage.Options{Instance: instance})
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // it has no cache to remove
	for {
		roster, err := ReadRoster(ctx, store)
		if err != nil {
			return err
		}
		if _, err := i.enter(ctx, store, roster, next, set); !errors.Is(err, storage.ErrConflict) {
			return err
		}
	}
}

// clash fails with [ErrClash] if an object that is new or changed here has a
// namesake with another upstream in another place. A user who names the instance decides who shares it.
func (i *Installation) clash(here place, roster *Roster) error {
	if i.Named {
		return nil
	}
	own := i.placeIn(here, roster)
	changed := maps.Clone(here.Objects)
	if own >= 0 {
		maps.DeleteFunc(changed, func(name, spec string) bool { return roster.Places[own].Objects[name] == spec })
	}
	for at, p := range roster.Places {
		clashing := changed.compare(p.Objects).clashing
		if at == own || len(clashing) == 0 || here.speaksFor(p) {
			continue
		}
		const advice = "start again, which gives them an instance of their own, or pass --instance"
		return fmt.Errorf("%w: %s differs from that in %s on %s; %s",
			ErrClash, slices.Min(clashing), strings.Join(p.Paths, ", "), p.Host, advice)
	}
	return nil
}

// leaveClashes takes our place off the instances that we can share no longer. Their records stay.
func (s *search) leaveClashes(ctx context.Context) error {
	for _, c := range s.opened {
		at := s.ownPlace(s.here, c.roster)
		if at < 0 || s.clash(s.here, c.roster) == nil {
			continue
		}
		c.roster.Places = slices.Delete(c.roster.Places, at, at+1)
		c.roster.stored = false
		err := c.roster.write(ctx, c.store)
		if errors.Is(err, storage.ErrConflict) {
			return err
		}
		if err != nil {
			s.Log.Debug("the objects are still registered in their former instance", "error", err)
		}
	}
	return nil
}
