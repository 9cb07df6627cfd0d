package automation

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/support/replace"
)

// work is the job's edits on top of one commit.
type work struct {
	parent git.Hash
	// branch holds parent. It is empty for the checkout.
	branch string
	root   *look
	// surveyed holds the files that were decided, and not taken from the memo.
	surveyed []*marker.File
	updated  []marker.Outcome
	edits    []replace.File
	moves    []move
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

func (s *sieve) addAll(other *sieve) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *sieve) meets(other *sieve) bool {
	for i := range s {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}

// sumUp fills in a directory's look from those below it.
func (d *look) sumUp() {
	d.settled, d.policies = true, new(sieve)
	for _, l := range d.below {
		d.settled = d.settled && l.settled
		d.count += l.count
		for i := range l.outcomes {
			d.policies.add(policyOf(&l.outcomes[i]))
		}
		if l.policies != nil {
			d.policies.addAll(l.policies)
		}
	}
}

// outcomesOf returns the outcomes of the file at a path below l.
func (l *look) outcomesOf(path string) []marker.Outcome {
	name, rest, isBelow := strings.Cut(path, "/")
	if isBelow {
		name += "/"
	}
	i, found := slices.BinarySearchFunc(l.below, name, func(child *look, name string) int {
		if child.below != nil {
			return strings.Compare(child.name+"/", name) // Git's order
		}
		return strings.Compare(child.name, name)
	})
	switch {
	case !found:
		return nil
	case isBelow:
		return l.below[i].outcomesOf(rest)
	}
	return l.below[i].outcomes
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
		// With no hash, the next run compares its entries.
		done := &look{name: l.name, below: make([]*look, len(l.below))}
		for i, child := range l.below {
			done.below[i] = child.applied(edited)
		}
		done.sumUp()
		return done
	case edited[l.outcomes[0].File] == nil:
		return l
	}
	done := *l
	done.hash = blobHash(edited[l.outcomes[0].File])
	done.outcomes = slices.Clone(l.outcomes)
	// A reason may speak of the old value.
	done.settled = !slices.ContainsFunc(l.outcomes, func(o marker.Outcome) bool { return o.Code != "" })
	for i := range done.outcomes {
		if o := &done.outcomes[i]; o.State == marker.Updated {
			o.State, o.Old = marker.Current, o.New
		}
	}
	return &done
}
