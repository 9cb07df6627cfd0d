package plan

import (
	"slices"
	"strings"

	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// neverBackwards lets only a person's act move a value down. A policy that does not
// admit the value is such an act, unless the person is ahead of the policy.
func neverBackwards(m *Move) (reason.Reason, bool) {
	if m.OffBlock || m.From.Tag == "" || m.From.Tag == m.To.Tag || !m.isOfSameImage() {
		return free()
	}
	rule := m.Policy.Rule
	switch {
	case rule.Admits(m.From.Tag) && rule.Compare(m.From.Tag, m.To.Tag) > 0:
		return m.staysAboveChoice(), true
	case rule.Admits(m.From.Tag):
	case m.isHotFix() && m.setByPerson():
		return reason.New(reason.WouldDowngrade, "%s is a person's hot fix above the policy's choice, %s, so it stays",
			m.From.Tag, m.To.Tag).
			WithFix("to go down, edit the value or block it"), true
	case m.maker.RulesLag && m.looksAboveChoice() && m.setByPerson():
		return m.awaitRules()
	}
	return free()
}

func (m *Move) staysAboveChoice() reason.Reason {
	why := reason.New(reason.WouldDowngrade, "%s satisfies the policy and ranks above its choice, %s, so it stays",
		m.From.Tag, m.To.Tag).
		WithFix("to go down, edit the value, narrow the policy or block the version")
	i := slices.IndexFunc(m.Policy.Held, func(h policy.Candidate) bool { return h.Tag == m.From.Tag })
	if i >= 0 {
		why.Message += " (" + m.Policy.Held[i].Message + ")"
	}
	return why
}

// isHotFix reports whether only its suffix keeps From out of the policy, and it would
// rank above the choice without that. An exclusion that names it is meant.
func (m *Move) isHotFix() bool {
	p := m.Policy
	if p.verdictOn(m.From.Tag) == reason.TagExcluded {
		return false
	}
	for stem := m.From.Tag; ; {
		end := strings.LastIndexAny(stem, "-_+.")
		if end <= 0 {
			return false
		}
		stem = stem[:end]
		if p.Rule.Admits(stem) && p.above(stem, m.To.Tag) {
			return true
		}
	}
}

// looksAboveChoice goes by the numbers in a tag that the policy cannot even read.
func (m *Move) looksAboveChoice() bool {
	if m.Policy.Rule.Compare(m.From.Tag, m.To.Tag) > 0 {
		return true
	}
	inGit, chosen := numbersIn(m.From.Tag), numbersIn(m.To.Tag)
	return chosen != nil && slices.Compare(inGit, chosen) > 0
}

// awaitRules holds a person's value that the policy has never been seen to admit:
// the commit that widens the policy may not have reached the cluster yet.
func (m *Move) awaitRules() (reason.Reason, bool) {
	if slices.Contains(m.Policy.Chosen, m.From.Tag) {
		return free()
	}
	answer, _ := m.ask(WasAdmitted, m.From.Tag, "")
	if answer.Err != nil {
		return m.couldNot("tell whether the policy once admitted "+m.From.Tag, answer.Err), true
	}
	if !answer.refuses() {
		return free()
	}
	return reason.New(reason.AheadOfPolicy,
		"a person wrote %s, which is above the choice, %s, and which the policy has not been seen to admit",
		m.From.Tag, m.To.Tag).WithFix("widen the policy; or, to go down, edit the value or block it"), true
}

// personsOtherImage holds, where rules lag, an image that a person has put in the place
// of the policy's: the commit may also point the policy there.
func personsOtherImage(m *Move) (reason.Reason, bool) {
	if !m.maker.RulesLag || m.isOfSameImage() {
		return free()
	}
	arrival, found := m.arrival()
	if !found || arrival.Automated || !m.Policy.mayBeImage(arrival.From.Name) {
		return free()
	}
	return reason.New(reason.AheadOfPolicy, "%s replaced %s with %s in commit %.7s, and the policy has not followed",
		arrival.Author, arrival.From.Name, m.From.Name, arrival.Commit).
		WithFix("point the policy at that image, or revert that commit"), true
}

// oldestFirst holds what "order: desc" would lower: it selects the least tag, which few mean.
func oldestFirst(m *Move) (reason.Reason, bool) {
	rule := m.Policy.Rule
	warning, _ := rule.Warning(m.To.Tag)
	if warning.Code != reason.OldestFirst || m.OffBlock || !m.isOfSameImage() {
		return free()
	}
	if m.From.Tag == "" || !rule.Admits(m.From.Tag) || rule.Compare(m.To.Tag, m.From.Tag) <= 0 {
		return free()
	}
	return reason.New(reason.OldestFirst, "order: desc selects the least tag, so it would lower %s to %s",
		m.From.Tag, m.To.Tag).WithFix("%s", warning.Fix), true
}
