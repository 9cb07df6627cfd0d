package git

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/reason"
)

// minIncrement is what an incremental fetch may always download.
const minIncrement = 256 << 10

// Files says which files come with a commit, from a server that can leave some out.
// The others are fetched when they are needed: see [Repo.Need].
type Files int

// A commit always comes with all its directories.
const (
	NoFiles Files = iota
	SmallFiles
	AllFiles
)

func (f Files) filter() string {
	switch f {
	case NoFiles:
		return "blob:none"
	case SmallFiles:
		return "blob:limit=65536"
	}
	return ""
}

// A chooser returns the objects to ask for, if any.
type chooser func(*session) ([]Hash, error)

// An attempt is one way to ask for objects.
type attempt struct {
	// fetchRequest lacks its wants.
	fetchRequest
	limits Limits
	// optimistic marks an attempt that has a lower limit of its own.
	optimistic bool
}

// download adds to the cache what choose wants, with depth commits of history. When the
// server does not play along, it asks in a plainer way, and at last with no filter.
func (r *Repo) download(ctx context.Context, depth int, choose chooser) error {
	var err error
	filterRefused := false
	for _, a := range r.attempts(depth) {
		isLastResort := a.filter == "" && r.filterFor(depth) != ""
		if isLastResort && !filterRefused {
			break
		}
		var sent *fetchRequest
		sent, err = r.try(ctx, a, choose)
		if err == nil && sent != nil && isLastResort {
			r.store.state.Unfiltered = true
			return r.store.save()
		}
		outgrown := a.optimistic && errors.Is(err, ErrTooLarge)
		if sent == nil || !refusedRequest(err) && !outgrown {
			return err
		}
		filterRefused = sent.filter != ""
	}
	return err
}

// filterFor returns the filter of a fetch. History comes without its files.
func (r *Repo) filterFor(depth int) string {
	switch {
	case r.store.state.Unfiltered:
		return ""
	case depth > 1:
		return NoFiles.filter()
	}
	return r.Files.filter()
}

// attempts returns the ways to fetch, the cheapest first.
//
// A warm cache says what it has. Where one commit will do, it asks for everything
// since then, because a server answers a depth with the whole tree. It gives that up when
// the answer outgrows the whole tree, as after a rewritten branch or a merge of old history.
func (r *Repo) attempts(depth int) []attempt {
	plain := attempt{fetchRequest: fetchRequest{depth: depth, filter: r.filterFor(depth)}, limits: r.Limits}
	var all []attempt
	if state := r.store.state; len(state.Tips) > 0 {
		increment := plain
		increment.haves = slices.Compact(slices.Sorted(maps.Values(state.Tips)))
		increment.shallow = state.Shallow
		if depth == 1 {
			increment.depth = 0
			increment.optimistic = true
			wholeTree := max(minIncrement, r.store.largestFetch())
			increment.limits.Download = min(wholeTree, cmp.Or(r.Limits.Download, math.MaxInt64))
		} else {
			increment.thin = true // without which Git sends the cached commits' objects again
		}
		all = append(all, increment)
	}
	all = append(all, plain)
	if plain.filter != "" {
		plain.filter = ""
		all = append(all, plain)
	}
	return all
}

// try makes one attempt, and returns the request if it came to one.
func (r *Repo) try(ctx context.Context, a attempt, choose chooser) (sent *fetchRequest, _ error) {
	err := r.talk(ctx, func(s *session) (err error) {
		sent = nil
		request := a.fetchRequest
		request.wants, err = choose(s)
		if err != nil || len(request.wants) == 0 {
			return err
		}
		if !s.canFilter() {
			request.filter = ""
		}
		mayLackBases := r.store.state.Partial && request.filter == ""
		request.thin = request.thin && !mayLackBases
		sent = &request
		return r.receive(s, request, a.limits, request.depth > 1)
	})
	if sent != nil && refusedRequest(err) {
		r.store.remember(uploadPack, nil) // the server may have changed
	}
	return sent, err
}

// receive adds the answer to a request to the cache. With fills, it belongs to commits that are there already.
func (r *Repo) receive(s *session, request fetchRequest, limits Limits, fills bool) error {
	pack, changed, err := s.fetch(request)
	if err != nil {
		return err
	}
	if err := r.addPack(s.ctx, pack, limits); err != nil {
		return err
	}
	state := &r.store.state
	state.Packs[len(state.Packs)-1].Fills = fills
	state.Partial = state.Partial || request.filter != ""

	if fills {
		// The cache may reach further back than this request did.
		changed.shallow = slices.DeleteFunc(changed.shallow, r.hasParentsOf)
	}
	slices.Sort(changed.unshallow)
	shallow := slices.DeleteFunc(append(changed.shallow, state.Shallow...), func(commit string) bool {
		_, hasParents := slices.BinarySearch(changed.unshallow, commit)
		return hasParents
	})
	slices.Sort(shallow)
	state.Shallow = slices.Clone(slices.Compact(shallow))
	return r.store.save()
}

func (r *Repo) hasParentsOf(commit string) bool {
	c, err := r.commit(plumbing.NewHash(commit))
	return err == nil && !slices.ContainsFunc(c.ParentHashes, func(parent Hash) bool { return !r.Has(parent) })
}

// refusedRequest reports whether the server is up, so that another request may fare better.
func refusedRequest(err error) bool {
	why, _ := reason.Of(err)
	return why.Code == reason.GitFailed
}
