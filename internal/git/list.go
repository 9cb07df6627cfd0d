package git

import (
	"context"
	"slices"
	"strings"
	"unicode"
)

// maxPrefixBytes is the longest prefix that is sent to a server.
const maxPrefixBytes = 4096

// listing is a server's references, or those with some prefixes.
type listing struct {
	// refs is nil if nothing has been listed.
	refs map[string]Hash
	// head is the reference that HEAD names, if the list tells.
	head string
	// prefixes is empty in a list of all references.
	prefixes []string
	// bytes is what refs holds of memory.
	bytes int64
}

func newListing(prefixes []string) listing {
	unfit := func(prefix string) bool {
		return prefix == "" || len(prefix) > maxPrefixBytes || strings.ContainsFunc(prefix, unicode.IsControl)
	}
	if slices.ContainsFunc(prefixes, unfit) {
		prefixes = nil
	}
	return listing{refs: map[string]Hash{}, prefixes: prefixes}
}

// covers reports whether the list has every reference that starts with prefix.
func (l listing) covers(prefix string) bool {
	isBelow := func(asked string) bool { return strings.HasPrefix(prefix, asked) }
	return l.refs != nil && (len(l.prefixes) == 0 || slices.ContainsFunc(l.prefixes, isBelow))
}

func (r *Repo) setListing(l listing) {
	r.memory.giveBack(r.listed.bytes)
	r.listed = l
}

// Watch adds references, or prefixes of them, to every later list of this use. That
// spares [Repo.Listed] a request, and shows them as of the same moment as what is fetched.
func (r *Repo) Watch(prefixes ...string) {
	for _, prefix := range prefixes {
		prefix = strings.TrimSuffix(prefix, peeled)
		if !slices.Contains(r.watched, prefix) {
			r.watched = append(r.watched, prefix)
		}
	}
}

// list returns the references that are watched or have one of the prefixes, and perhaps
// others. With no prefix it returns all.
func (r *Repo) list(s *session, prefixes ...string) (map[string]Hash, error) {
	r.Watch(prefixes...)
	if !s.can(version2) {
		return r.listed.refs, nil // they came with the advertisement
	}
	next := newListing(nil)
	if len(prefixes) > 0 {
		next = newListing(slices.Clone(r.watched))
	}
	if err := s.listRefs(&next); err != nil {
		r.memory.giveBack(next.bytes)
		return nil, err
	}
	r.setListing(next)
	return next.refs, nil
}

// Refs asks the remote for the references that start with one of the prefixes, or with none
// for all. It may return others too. An annotated tag's commit is listed under the tag's name plus ^{}.
func (r *Repo) Refs(ctx context.Context, prefixes ...string) (refs map[string]Hash, err error) {
	err = r.talk(ctx, func(s *session) error {
		refs, err = r.list(s, prefixes...)
		return err
	})
	return refs, err
}

// latestRefs is like Refs, but does not ask if the latest list of this use covers the prefixes.
func (r *Repo) latestRefs(ctx context.Context, prefixes ...string) (map[string]Hash, error) {
	isUnasked := func(prefix string) bool { return !r.listed.covers(prefix) }
	if slices.ContainsFunc(prefixes, isUnasked) {
		return r.Refs(ctx, prefixes...)
	}
	return r.listed.refs, nil
}

// Listed returns a reference as the latest list of this use has it. Its commit is zero if there is
// no such reference. If that list did not ask for it, or a push came after, Listed asks the server.
func (r *Repo) Listed(ctx context.Context, ref string) (Revision, error) {
	refs, err := r.latestRefs(ctx, ref)
	return revision(refs, ref, ref), err
}

// ListedBranches is like Listed. It returns the names of the branches that start with one of the prefixes, sorted.
func (r *Repo) ListedBranches(ctx context.Context, prefixes ...string) ([]string, error) {
	var full, names []string
	for _, prefix := range prefixes {
		full = append(full, Heads+prefix)
	}
	refs, err := r.latestRefs(ctx, full...)
	for ref := range refs {
		if slices.ContainsFunc(full, func(prefix string) bool { return strings.HasPrefix(ref, prefix) }) {
			names = append(names, strings.TrimPrefix(ref, Heads))
		}
	}
	slices.Sort(names)
	return names, err
}

// InReview is like Listed. It reports whether a commit is a change of Gerrit's or the head of a pull request.
func (r *Repo) InReview(ctx context.Context, commit Hash) (bool, error) {
	const changes, pulls = "refs/changes/", "refs/pull/"
	refs, err := r.latestRefs(ctx, changes, pulls)
	for ref, h := range refs {
		if h == commit && (strings.HasPrefix(ref, changes) || strings.HasPrefix(ref, pulls)) {
			return true, nil
		}
	}
	return false, err
}
