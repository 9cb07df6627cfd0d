package git

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// Prefixes of references, and the suffix under which a server lists an
// annotated tag's commit.
const (
	Heads  = "refs/heads/"
	tags   = "refs/tags/"
	peeled = "^{}"
)

// Revision is a commit and the way to it.
type Revision struct {
	// Name is a branch, a tag, or a full reference where one was asked for.
	// It is empty for a commit that was asked for without a branch or a full reference.
	Name   string
	Commit Hash
	// Tag is the annotated tag, if there is one.
	Tag Hash

	ref string
}

// String returns the revision as Flux writes it.
func (v Revision) String() string {
	if v.Name == "" {
		return "sha1:" + v.Commit.String()
	}
	return v.Name + "@sha1:" + v.Commit.String()
}

// Branch returns the branch whose head ref selects, if it selects one.
func Branch(ref gitremote.Ref) (string, bool) {
	_, full := refName(ref)
	if branch, ok := strings.CutPrefix(full, Heads); ok && ref.Commit == "" {
		return branch, true
	}
	return "", false
}

// Follows reports whether a push to a full reference can change what ref selects.
func Follows(ref gitremote.Ref, pushed string) bool {
	_, full := refName(ref)
	switch {
	case ref.Commit != "":
		return false
	case full == "": // a range
		return strings.HasPrefix(pushed, tags)
	}
	return pushed == full
}

// refName returns the revision's name and the full reference; none for a range.
func refName(ref gitremote.Ref) (name, full string) {
	switch {
	case ref.Name != "":
		return ref.Name, ref.Name
	case ref.Tag != "":
		return ref.Tag, tags + ref.Tag
	case ref.SemVer != "":
		return "", ""
	}
	name = cmp.Or(ref.Branch, "master")
	return name, Heads + name
}

// candidates returns what ref selects among refs: one revision, or several
// tags whose versions are equal.
func (r *Repo) candidates(refs map[string]Hash, ref gitremote.Ref) ([]Revision, error) {
	if len(refs) == 0 {
		return nil, reason.New(reason.GitEmpty, "%s is empty", r).WithFix("push a first commit").Err(ErrEmpty)
	}
	name, full := refName(ref)
	if full == "" {
		return r.highestTags(refs, ref.SemVer)
	}
	if _, ok := refs[full]; ok {
		return []Revision{revision(refs, name, full)}, nil
	}
	kind := "reference"
	if ref.Name == "" && ref.Tag != "" {
		kind = "tag"
	} else if ref.Name == "" {
		kind = "branch"
	}
	why := reason.New(reason.GitNoSuchRef, "%s has no %s %q", r, kind, name).WithFix("create it or correct the ref")
	for _, other := range slices.Sorted(maps.Keys(refs)) {
		if kind == "branch" && strings.HasPrefix(other, Heads) && refs[other] == refs["HEAD"] {
			why = why.WithFix("create it, or set ref.branch to one that exists, such as %q", other[len(Heads):])
			break
		}
	}
	return nil, why.Err(ErrNoRef)
}

func revision(refs map[string]Hash, name, full string) Revision {
	v := Revision{Name: name, Commit: refs[full], ref: full}
	tag := strings.TrimSuffix(full, peeled)
	if commit, annotated := refs[tag+peeled]; annotated {
		v.Commit = commit
		v.Tag = refs[tag]
	}
	return v
}

// highestTags returns, by name, the tags that have the highest version in the range.
func (r *Repo) highestTags(refs map[string]Hash, versionRange string) ([]Revision, error) {
	rule, err := policy.New(policy.Rule{Range: versionRange})
	if err != nil {
		cause := errors.Unwrap(err) // the policy's own advice is about images
		return nil, reason.New(reason.GitNoSuchRef, "ref.semver %q is not a range: %v", versionRange, cause).
			WithFix("write one such as 1.x or >=1.2.0").Err(cause)
	}
	var names []string
	for full := range refs {
		if name, isTag := strings.CutPrefix(full, tags); isTag {
			names = append(names, name)
		}
	}
	best, err := rule.Best(names)
	if err != nil {
		return nil, reason.New(reason.GitNoSuchRef, "%s has no tag in the range %q", r, versionRange).
			WithFix("push such a tag, with three parts, or widen ref.semver").Err(ErrNoRef)
	}
	var found []Revision
	for _, name := range names {
		if rule.Ties(name, best) {
			found = append(found, revision(refs, name, tags+name))
		}
	}
	slices.SortFunc(found, func(a, b Revision) int { return cmp.Compare(a.Name, b.Name) })
	return found, nil
}

// latest returns the revision that was committed last. All must be cached.
func (r *Repo) latest(revisions []Revision) (Revision, error) {
	var best Revision
	var bestTime int64
	for i, v := range revisions {
		c, err := r.commit(v.Commit)
		if err != nil {
			return Revision{}, err
		}
		if when := c.Committer.When.Unix(); i == 0 || when >= bestTime {
			best, bestTime = v, when
		}
	}
	return best, nil
}
