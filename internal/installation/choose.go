package installation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/storage"
)

const (
	// DefaultInstance goes to the first installation in a store that is not personal.
	DefaultInstance = "default"
	// derivedPrefix starts the name of every other instance that no user has named.
	derivedPrefix = "files-"
)

// An instance is one that might be ours.
type instance struct {
	name   string
	store  *storage.Store
	roster *Roster
	// foreign is set if it cannot be read: it is another user's, or a newer tagtide's.
	foreign bool
}

// A search is one look at a store's instances.
type search struct {
	*Installation
	here   place
	set    *gitops.Set
	opened []*instance
}

// Choose returns the instance of an installation that names none, and registers it there.
func (i *Installation) Choose(ctx context.Context) (string, error) {
	for {
		s := &search{Installation: i}
		s.here, s.set = i.look()
		name, err := s.choose(ctx)
		s.close()
		if errors.Is(err, storage.ErrConflict) {
			continue // another process was quicker
		}
		i.mu.Lock()
		i.chosen = name
		i.mu.Unlock()
		return name, err
	}
}

// Find returns the instance in which the paths were registered, or else the one
// that they would have in a store of their own. It reads no objects.
func (i *Installation) Find(ctx context.Context) (string, error) {
	s := &search{Installation: i}
	defer s.close()
	all, err := s.openAll(ctx)
	for _, candidate := range all {
		if slices.ContainsFunc(candidate.roster.Places, i.here.isAt) {
			return candidate.name, nil
		}
	}
	return s.home(), err
}

// home is the instance that is tried first.
func (s *search) home() string {
	if s.Personal {
		return s.PathInstance()
	}
	return DefaultInstance
}

func (s *search) choose(ctx context.Context) (string, error) {
	chosen, err := s.recognise(ctx)
	if err == nil && chosen == nil {
		chosen, err = s.found(ctx)
	}
	if err != nil {
		return "", err
	}
	err = s.enrol(ctx, chosen.store, chosen.roster)
	if errors.Is(err, storage.ErrConflict) {
		return "", err
	}
	if err != nil {
		// A store that takes no writes can still be served from, and those who write report it.
		s.Log.Debug("the objects are not registered", "error", err)
	}
	return chosen.name, s.leaveClashes(ctx)
}

// recognise returns the instance that holds our records, or nil. The surest sign counts first.
func (s *search) recognise(ctx context.Context) (*instance, error) {
	home, err := s.open(ctx, s.home())
	if err != nil {
		return nil, err
	}
	clashes := func(c *instance) bool { return s.clash(s.here, c.roster) != nil }
	if s.ownPlace(s.here, home.roster) >= 0 && !clashes(home) {
		return home, nil
	}
	all, err := s.openAll(ctx)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, clashes)
	signs := []func(context.Context, *instance) (bool, error){
		s.hasOurPlace, s.isOurPaths, s.hasUnregisteredRecords, s.hasOurFormerPlace, s.hasOurLike,
	}
	for _, sign := range signs {
		for _, candidate := range all {
			if ours, err := sign(ctx, candidate); ours || err != nil {
				return candidate, err
			}
		}
	}
	return nil, nil
}

func (s *search) hasOurPlace(_ context.Context, c *instance) (bool, error) {
	return s.ownPlace(s.here, c.roster) >= 0, nil
}

// isOurPaths finds a personal store's instance by its name, on any branch. If it
// has no roster, all its records were written for these paths.
func (s *search) isOurPaths(ctx context.Context, c *instance) (bool, error) {
	if !s.Personal || c.name != s.home() {
		return false, nil
	}
	if len(c.roster.Places) > 0 {
		return slices.ContainsFunc(c.roster.Places, func(p place) bool {
			sameSource := p.Repository == s.here.Repository && p.Settings == s.here.Settings
			return sameSource && slices.Equal(p.Paths, s.here.Paths)
		}), nil
	}
	recorded, err := c.recorded(ctx)
	for object := range recorded {
		c.roster.Removed[object.String()] = true // until a place has it
	}
	return len(recorded) > 0, err
}

// hasUnregisteredRecords finds the instance that a release without rosters wrote
// our objects to, or one whose roster is lost.
func (s *search) hasUnregisteredRecords(ctx context.Context, c *instance) (bool, error) {
	mayHave := c.name == DefaultInstance || len(c.roster.Places) == 0
	if s.Personal || !mayHave {
		return false, nil
	}
	recorded, err := c.recorded(ctx)
	if err != nil {
		return false, err
	}
	artifacts := catalog.New(c.store, catalog.Options{Log: s.Log})
	for _, e := range s.set.Entries {
		if !recorded[e.Key] || c.roster.Has(e.Key) || c.roster.IsRemoved(e.Key) {
			continue
		}
		record, err := artifacts.Lookup(ctx, e.Key)
		if errors.Is(err, storage.ErrNewerFormat) {
			return true, nil // the object's status says so
		}
		if err != nil || !record.HasOtherOrigin(e.Object) {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *search) hasOurFormerPlace(_ context.Context, c *instance) (bool, error) {
	at := s.formerPlace(s.here, c.roster)
	return at >= 0 && s.mayFollow(c.roster.Places[at]), nil
}

// mayFollow keeps two copies that one user has side by side from sharing a lease.
func (s *search) mayFollow(p place) bool { return !s.Personal || s.here.hasLost(p) }

// hasOurLike finds a replica, or a checkout that may be an earlier one of ours.
// We share its instance, and each keeps its own objects.
func (s *search) hasOurLike(ctx context.Context, c *instance) (bool, error) {
	similar, same := false, false
	for _, p := range c.roster.Places {
		alike := s.here.Objects.compare(p.Objects)
		if s.here.standsBeside(p) || alike.clashes() {
			return false, nil
		}
		if alike.canShare() && s.mayFollow(p) {
			similar = true
			same = same || maps.Equal(s.here.Objects, p.Objects)
		}
	}
	if !similar || same || s.ReadOnly {
		return similar, nil
	}
	// A server with other objects would never let go of the lease, nor run ours.
	busy, err := c.isLeased(ctx)
	return !busy, err
}

// found returns an instance that holds nothing. Replicas that start together pick the same.
func (s *search) found(ctx context.Context) (*instance, error) {
	name := s.home()
	for try := 0; ; try++ {
		c, err := s.open(ctx, name)
		if err != nil {
			return nil, err
		}
		taken, err := c.isTaken(ctx)
		if err != nil {
			return nil, err
		}
		if !taken {
			s.welcome(ctx, c)
			return c, nil
		}
		name = derivedPrefix + fingerprint(fmt.Sprint(try, s.here.Objects))
	}
}

// welcome tells of a new instance beside others, and gives it their clocks.
func (s *search) welcome(ctx context.Context, c *instance) {
	if c.name == s.home() || s.ReadOnly {
		return
	}
	s.Log.Info("the store holds other objects, so these get an instance of their own; "+
		"to go on with another, pass --instance", "instance", c.name)
	for _, other := range s.opened {
		if err := s.inherit(ctx, c, other); err != nil {
			s.Log.Warn("first-seen times start again", "error", err)
		}
	}
}

// inherit copies what another instance knows of the repositories that we have
// too. When a tag was first seen is true for anyone, and the other instance may
// be our own from before an edit.
func (s *search) inherit(ctx context.Context, to, from *instance) error {
	if len(from.roster.Places) == 0 {
		return nil
	}
	for _, kind := range []objects.Kind{objects.ImageRepository, objects.HelmRepository} {
		keys, err := from.store.List(ctx, string(kind), "")
		if err != nil {
			return err
		}
		for _, key := range keys {
			name := state.ObjectKey(key).String()
			spec := s.here.Objects[name]
			hasIt := func(p place) bool { return p.Objects[name] == spec }
			namesArtifacts := key.Part == "status" || key.Part == "artifacts"
			if namesArtifacts || spec == unknownSpec || !slices.ContainsFunc(from.roster.Places, hasIt) {
				continue
			}
			record, err := from.store.Get(ctx, key)
			if err == nil {
				_, err = to.store.Put(ctx, key, storage.Record{Data: record.Data})
			}
			if err != nil && !errors.Is(err, storage.ErrConflict) {
				return err
			}
		}
	}
	return nil
}

// openAll returns the readable instances that no user has named.
func (s *search) openAll(ctx context.Context) ([]*instance, error) {
	names, err := storage.Instances(ctx, s.Store)
	if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return nil, err
	}
	var all []*instance
	for _, name := range names {
		if name != s.home() && !strings.HasPrefix(name, derivedPrefix) {
			continue
		}
		c, err := s.open(ctx, name)
		if err != nil {
			return nil, err
		}
		if !c.foreign {
			all = append(all, c)
		}
	}
	return all, nil
}

func (s *search) open(ctx context.Context, name string) (*instance, error) {
	if at := slices.IndexFunc(s.opened, func(c *instance) bool { return c.name == name }); at >= 0 {
		return s.opened[at], nil
	}
	store, err := storage.Open(ctx, s.Store, storage.Options{Instance: name, ReadOnly: s.ReadOnly})
	if err != nil {
		return nil, err
	}
	c := &instance{name: name, store: store}
	s.opened = append(s.opened, c)
	c.roster, err = ReadRoster(ctx, store)
	// The home instance is most likely ours, so to pass over it would hide a fault.
	isClosed := errors.Is(err, fs.ErrPermission) || errors.Is(err, storage.ErrNewerFormat)
	if isClosed && name != s.home() {
		c.roster, c.foreign = &Roster{}, true
		return c, nil
	}
	return c, err
}

func (s *search) close() {
	for _, c := range s.opened {
		_ = c.store.Close() // it has no cache to remove
	}
}

// recorded returns the objects that have records.
func (c *instance) recorded(ctx context.Context) (map[objects.Key]bool, error) {
	keys, err := c.store.List(ctx, "", "")
	recorded := map[objects.Key]bool{}
	for _, key := range keys {
		// The roster and the salt of logins belong to no object.
		if object := state.ObjectKey(key); object.Kind.Has(objects.HasStatus) {
			recorded[object] = true
		}
	}
	return recorded, err
}

func (c *instance) isTaken(ctx context.Context) (bool, error) {
	if c.foreign || len(c.roster.Places) > 0 {
		return true, nil
	}
	recorded, err := c.recorded(ctx)
	return len(recorded) > 0, err
}

func (c *instance) isLeased(ctx context.Context) (bool, error) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	held := false
	lease, err := c.store.Lease(ctx, func(string) {
		held = true
		giveUp()
	})
	if err == nil {
		return false, lease.Release()
	}
	if held {
		return true, nil
	}
	return false, err
}
