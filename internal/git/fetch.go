package git

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/reason"
)

const (
	// recentCommits is how far back a question about history is followed.
	recentCommits = 200
	allCommits    = math.MaxInt32
)

// Cached returns the revision at which a branch was last seen, without asking the server.
func (r *Repo) Cached(ref gitremote.Ref) (Revision, bool) {
	name, full := refName(ref)
	v := Revision{Name: name, Commit: plumbing.NewHash(r.store.state.Tips[full]), ref: full}
	_, isBranch := Branch(ref)
	return v, isBranch && r.Has(v.Commit)
}

// Resolve finds the revision that ref selects. It downloads only where the list
// of references cannot tell: for a commit, and for tags of equal versions.
func (r *Repo) Resolve(ctx context.Context, ref gitremote.Ref) (Revision, error) {
	if ref.Commit == "" {
		var found []Revision
		err := r.talk(ctx, func(s *session) (err error) {
			found, err = r.selected(s, ref)
			return err
		})
		if err != nil {
			return Revision{}, err
		}
		if len(found) == 1 {
			return found[0], nil
		}
	}
	return r.Fetch(ctx, ref)
}

// selected lists the references that ref may select, and returns its candidates.
func (r *Repo) selected(s *session, ref gitremote.Ref) ([]Revision, error) {
	_, full := refName(ref)
	refs, err := r.list(s, cmp.Or(full, tags))
	if err != nil {
		return nil, err
	}
	if found, err := r.candidates(refs, ref); err == nil {
		return found, nil
	}
	// The error tells an empty repository from another, and names the default branch.
	refs, err = r.list(s, Heads, "HEAD")
	if err == nil && len(refs) == 0 {
		refs, err = r.list(s)
	}
	if err != nil {
		return nil, err
	}
	return r.candidates(refs, ref)
}

// Fetch finds the revision that ref selects, and downloads its commit and directories
// if the cache lacks them. See [Files].
func (r *Repo) Fetch(ctx context.Context, ref gitremote.Ref) (Revision, error) {
	if ref.Commit != "" {
		return r.fetchCommit(ctx, ref)
	}
	var found []Revision
	err := r.download(ctx, 1, func(s *session) (wants []Hash, err error) {
		found, err = r.selected(s, ref)
		for _, v := range found {
			if want := cmp.Or(v.Tag, v.Commit); !r.Has(want) {
				wants = append(wants, want)
			}
		}
		return wants, err
	})
	if err != nil {
		return Revision{}, err
	}
	v, err := r.latest(found)
	if err != nil {
		return Revision{}, err
	}
	return v, r.store.setTip(v.ref, v.Commit)
}

func (r *Repo) fetchCommit(ctx context.Context, ref gitremote.Ref) (Revision, error) {
	if !plumbing.IsHash(ref.Commit) {
		return Revision{}, reason.New(reason.GitNoSuchRef, "ref.commit %q is not a commit hash", ref.Commit).
			WithFix("write all 40 digits").Err(ErrNoRef)
	}
	v := Revision{Name: cmp.Or(ref.Name, ref.Branch), Commit: plumbing.NewHash(ref.Commit)}
	// The key is no valid reference. It records that the commit was found in that branch.
	key := v.Commit.String() + " in " + ref.Branch
	if r.store.state.Tips[key] != "" {
		return v, nil
	}
	var found bool
	var err error
	if ref.Branch == "" {
		found, err = r.findAnywhere(ctx, v.Commit, ref.Name)
	} else {
		found, err = r.findInBranch(ctx, v.Commit, ref.Branch)
	}
	if err != nil {
		return Revision{}, err
	}
	if !found {
		where := cmp.Or(ref.Branch, "any branch or tag")
		return Revision{}, reason.New(reason.GitNoSuchRef, "%s has no commit %s in %s", r, v.Commit, where).
			WithFix("push it or correct the ref").Err(ErrNoRef)
	}
	return v, r.store.setTip(key, v.Commit)
}

// findAnywhere looks in every branch and tag, and in the reference named, if there is one.
func (r *Repo) findAnywhere(ctx context.Context, commit Hash, named string) (bool, error) {
	err := r.download(ctx, 1, func(s *session) ([]Hash, error) {
		if r.Has(commit) {
			// The commit may have come with another's history, so the login is still checked.
			_, err := r.list(s, "HEAD")
			return nil, err
		}
		if s.servesAnyObject() || slices.Contains(slices.Collect(maps.Values(r.listed.refs)), commit) {
			return []Hash{commit}, nil
		}
		return nil, nil
	})
	if err != nil && !refusedRequest(err) {
		return false, err
	}
	if r.Has(commit) {
		return err == nil, err
	}
	// The server hands out only what it lists, so the commit has to come with the history.
	err = r.download(ctx, allCommits, func(s *session) (wants []Hash, _ error) {
		refs, err := r.list(s, Heads, tags, cmp.Or(named, Heads))
		for name, h := range refs {
			searched := name == named || strings.HasPrefix(name, Heads) || strings.HasPrefix(name, tags)
			if searched && !strings.HasSuffix(name, peeled) {
				wants = append(wants, h)
			}
		}
		return wants, err
	})
	return r.Has(commit), err
}

func (r *Repo) findInBranch(ctx context.Context, commit Hash, branch string) (bool, error) {
	head, err := r.Fetch(ctx, gitremote.Ref{Branch: branch})
	if err != nil {
		return false, err
	}
	for _, depth := range []int{recentCommits, allCommits} {
		if found, err := r.search(ctx, head, commit, depth, true); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// Descends reports whether ancestor is v's commit, or in its recent history.
// It fetches that history if need be.
func (r *Repo) Descends(ctx context.Context, v Revision, ancestor Hash) (bool, error) {
	return r.search(ctx, v, ancestor, recentCommits, false)
}

// search looks for commit among at least depth commits from v. With cached
// set, the commit's content must be in the cache too.
func (r *Repo) search(ctx context.Context, v Revision, commit Hash, depth int, cached bool) (bool, error) {
	for deepened := false; ; deepened = true {
		seen, cut, err := r.history(v.Commit, commit)
		if err != nil {
			return false, err
		}
		if seen[commit] && (!cached || r.Has(commit)) {
			return true, nil
		}
		searchedEnough := !cut || len(seen) > depth
		absent := !seen[commit] && searchedEnough
		if deepened || absent {
			return false, nil
		}
		err = r.download(ctx, depth, func(s *session) ([]Hash, error) {
			refs, err := r.list(s, cmp.Or(v.ref, "HEAD"))
			if tip, ok := refs[v.ref]; ok {
				return []Hash{tip}, nil
			}
			return nil, err
		})
		if err != nil {
			return false, err
		}
	}
}

// history returns the cached commits from tip and their parents, stopping at
// goal, and whether the cache lacks some of those parents.
func (r *Repo) history(tip, goal Hash) (seen map[Hash]bool, cut bool, err error) {
	seen = map[Hash]bool{tip: true}
	var taken int64
	defer func() { r.memory.giveBack(taken) }()
	for queue := []Hash{tip}; len(queue) > 0 && !seen[goal]; queue = queue[1:] {
		if r.ctx.Err() != nil {
			return nil, false, context.Cause(r.ctx)
		}
		if !r.Has(queue[0]) {
			cut = true
			continue
		}
		c, err := r.commit(queue[0])
		if err != nil {
			return nil, false, err
		}
		known := len(seen)
		for _, parent := range c.ParentHashes {
			if !seen[parent] {
				seen[parent] = true
				queue = append(queue, parent)
			}
		}
		if limit := r.Limits.objects(); int64(len(seen)) > limit {
			return nil, false, r.TooLarge(limit, "commits in a history", "--max-files")
		}
		cost := int64(len(seen)-known) * listedOverhead
		taken += cost
		if err := r.memory.take(r.ctx, cost); err != nil {
			return nil, false, err
		}
	}
	return seen, cut, nil
}
