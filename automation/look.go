package automation

import (
	"context"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/support/replace"
	"github.com/tagtide/tagtide/reason"
)

// work is the job's edits on top of one commit.
type work struct {
	parent git.Hash
	// branch holds parent. It is empty for the checkout.
	branch  string
	root    *look
	updated []marker.Outcome
	edits   []replace.File
	moves   []move
}

// look is what becomes of the markers in a file, or below a directory. It is never
// modified, so the next run's looks share whatever the change did not reach.
type look struct {
	name string
	hash git.Hash
	// settled says that the same decisions on the same content would change nothing.
	settled bool
	// count is the number of outcomes in and below it.
	count int

	outcomes []marker.Outcome // of a file
	below    []*look          // of a directory
	policies *sieve           // of a directory
}

type policy struct {
	kind            marker.Kind
	namespace, name string
}

func policyOf(o *marker.Outcome) policy { return policy{o.Kind, o.Namespace, o.Policy} }

// sieve is a Bloom filter of policies: two that do not meet have none in common.
type sieve [64]uint64

var sieveSeed = maphash.MakeSeed()

func (s *sieve) add(p policy) {
	bit := maphash.Comparable(sieveSeed, p) % uint64(64*len(s))
	s[bit/64] |= 1 << (bit % 64)
}

func (s *sieve) meets(other *sieve) bool {
	for i := range s {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}

func lookOver(name string, tree git.Hash, below []*look) *look {
	d := &look{name: name, hash: tree, settled: true, below: below, policies: new(sieve)}
	for _, l := range below {
		d.settled, d.count = d.settled && l.settled, d.count+l.count
		for i := range l.outcomes {
			d.policies.add(policyOf(&l.outcomes[i]))
		}
		if l.policies != nil {
			for i := range d.policies {
				d.policies[i] |= l.policies[i]
			}
		}
	}
	return d
}

func (w *work) outcomes() []marker.Outcome {
	return w.root.appendOutcomes(make([]marker.Outcome, 0, w.root.count))
}

func (l *look) appendOutcomes(all []marker.Outcome) []marker.Outcome {
	for _, child := range l.below {
		all = child.appendOutcomes(all)
	}
	return append(all, l.outcomes...)
}

// applied returns w as it looks from a commit that has its edits.
func (w *work) applied() *work {
	edited := make(map[string][]byte, len(w.edits))
	for _, e := range w.edits {
		edited[e.Path] = e.New
	}
	return &work{root: w.root.applied(edited)}
}

func (l *look) applied(edited map[string][]byte) *look {
	switch {
	case l.settled:
		return l
	case l.below != nil:
		below := make([]*look, len(l.below))
		for i, child := range l.below {
			below[i] = child.applied(edited)
		}
		return lookOver(l.name, git.Hash{}, below) // with no hash, the next run compares its entries
	case edited[l.outcomes[0].File] == nil:
		return l
	}
	done := *l
	done.hash, done.outcomes, done.settled = plumbing.ComputeHash(plumbing.BlobObject, edited[l.outcomes[0].File]), slices.Clone(l.outcomes), true
	for i := range done.outcomes {
		// A reason may speak of the old value.
		o := &done.outcomes[i]
		if done.settled = done.settled && o.Code == ""; o.State == marker.Updated {
			o.State, o.Old = marker.Current, o.New
		}
	}
	return &done
}

// edit applies the job's decisions to a commit of branch, which is empty for the checkout.
func (r *run) edit(ctx context.Context, commit git.Hash, branch string) (*work, error) {
	root, err := r.index(ctx, commit, branch)
	if err != nil {
		return nil, err
	}
	if _, ok := root.find(r.path); !ok {
		return nil, reason.New(reason.NoSuchUpdatePath, "update.path %q is not in %s at commit %.7s", r.Path, r.repo, commit).
			WithFix("give a path from the repository's root that passes through no symbolic link or submodule").Err(nil)
	}
	for {
		e := &editor{run: r, work: &work{parent: commit, branch: branch}, index: root}
		for p := range r.stale {
			e.sieve.add(p)
		}
		if e.root, err = e.directory(ctx, "", root, r.known); err != nil {
			return nil, err
		}
		// A policy that moves in one file must move in all, whatever is remembered of it.
		before := len(r.stale)
		for i := range e.updated {
			r.stale[policyOf(&e.updated[i])] = true
		}
		if r.known == nil || len(r.stale) == before {
			r.known = e.root
			return e.work, nil
		}
	}
}

// editor fills one work. It passes over what is known, settled and names no stale policy.
type editor struct {
	*work
	run   *run
	index *directory
	sieve sieve // of the run's stale policies
}

func (e *editor) directory(ctx context.Context, name string, d *directory, known *look) (_ *look, err error) {
	if known == nil {
		known = &look{}
	}
	if known.settled && known.hash == d.hash && !known.policies.meets(&e.sieve) {
		return known, nil
	}
	byName := make(map[string]*look, len(known.below))
	for _, l := range known.below {
		byName[l.name] = l
	}
	below := make([]*look, len(d.marked))
	for i, entry := range d.marked {
		switch l := byName[entry.name]; {
		case entry.dir != nil:
			below[i], err = e.directory(ctx, entry.name, entry.dir, l)
		case l != nil && l.settled && l.hash == entry.hash && !slices.ContainsFunc(l.outcomes, e.isStale):
			below[i] = l
		default:
			below[i], err = e.file(ctx, entry)
		}
		if err != nil {
			return nil, err
		}
	}
	return lookOver(name, d.hash, below), nil
}

func (e *editor) isStale(o marker.Outcome) bool { return e.run.stale[policyOf(&o)] }

func (e *editor) file(ctx context.Context, entry entry) (*look, error) {
	r, f := e.run, entry.file
	decide := func(g marker.Group) marker.Decision { return r.Decide(ctx, f.Path, g) }
	if rest, ok := strings.CutPrefix(f.Path, r.path); r.path != "" && (!ok || rest != "" && rest[0] != '/') {
		why := reason.New(reason.OutsideUpdatePath, "the file is outside update.path %q", r.Path).WithFix("widen update.path or move the file")
		decide = func(marker.Group) marker.Decision { return marker.Decision{State: marker.Dead, Reason: why} }
	}
	c, err := editFile(f, decide, commitTree{repo: r.repo, index: e.index})
	e.updated, e.edits, e.moves = append(e.updated, updatedIn(c.outcomes)...), append(e.edits, c.edits...), append(e.moves, c.moves...)
	settled := len(c.edits) == 0 && !slices.ContainsFunc(c.outcomes, waitsForOtherFiles)
	return &look{name: entry.name, hash: entry.hash, settled: settled, count: len(c.outcomes), outcomes: c.outcomes}, err
}
