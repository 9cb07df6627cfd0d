package plan

import (
	"iter"
	"slices"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/reason"
)

// personsEdit makes a revert stick, and any edit by which a person lowered a value.
func personsEdit(m *Move) (reason.Reason, bool) {
	for change := range m.removals() {
		if change.Automated || !m.bringsBack(change) {
			continue
		}
		taken, next := change.From.Tag, "a version above it"
		if removesDigest(change) {
			taken, next = marker.Ref{Tag: change.From.Tag, Digest: change.From.Digest}.String(), "a new digest"
		}
		return reason.New(reason.Reverted, "%s took %s out in commit %.7s, so the value stays until there is %s", change.Author, taken, change.Commit, next).
			WithFix("to go forward now, write %s or a higher version yourself, or revert that commit", taken), true
	}
	return free()
}

// removals yields the changes that took a version out of the place and still stand,
// the newest first: no one has written that version, or a higher one, since.
func (m *Move) removals() iter.Seq[ledger.Change] {
	return func(yield func(ledger.Change) bool) {
		var newer []ledger.Change
		for change := range m.History() {
			if n := len(newer) - 1; n >= 0 && undoes(newer[n], change) && m.stillStands(newer[n], newer[:n]) && !yield(newer[n]) {
				return
			}
			lowers := m.lowers(change)
			// Whatever was taken out before an automated step up lies below that.
			if change.Automated && !lowers {
				return
			}
			if lowers && m.stillStands(change, newer) && !yield(change) {
				return
			}
			newer = append(newer, change)
		}
	}
}

// undoes reports whether a person has put back what an automated change replaced, whichever way that went.
func undoes(later, earlier ledger.Change) bool {
	return !later.Automated && earlier.Automated && later.From == earlier.To && later.To == earlier.From
}

func removesDigest(c ledger.Change) bool {
	return c.From.Tag == c.To.Tag && c.From.Digest != "" && c.From.Digest != c.To.Digest
}

// lowers reports whether a change went down. Digests have no order, so there any change by a person does.
func (m *Move) lowers(c ledger.Change) bool {
	p := m.Policy
	switch {
	case !p.mayBeImage(c.From.Name) || !p.mayBeImage(c.To.Name):
		return false
	case removesDigest(c):
		return !c.Automated
	}
	return c.From.Tag != "" && p.Rule.Compare(c.To.Tag, c.From.Tag) < 0
}

func (m *Move) stillStands(removal ledger.Change, newer []ledger.Change) bool {
	p, taken := m.Policy, removal.From
	if !p.mayBeImage(taken.Name) || taken.Tag != "" && !p.Rule.Admits(taken.Tag) {
		return false
	}
	return !slices.ContainsFunc(newer, func(c ledger.Change) bool {
		if removesDigest(removal) {
			return c.To.Digest == taken.Digest
		}
		return p.mayBeImage(c.To.Name) && !p.above(taken.Tag, c.To.Tag)
	})
}

// bringsBack reports whether the move would write what a change took out, or something no better.
func (m *Move) bringsBack(removal ledger.Change) bool {
	p, taken := m.Policy, removal.From
	if removesDigest(removal) {
		return m.To.Digest == taken.Digest
	}
	escapesDownwards := m.OffBlock && p.above(m.From.Tag, m.To.Tag)
	if escapesDownwards {
		return m.To.Tag == taken.Tag
	}
	return !p.above(m.To.Tag, taken.Tag)
}
