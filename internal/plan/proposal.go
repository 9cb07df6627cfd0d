package plan

import (
	"slices"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/reason"
)

// keepProposal goes on proposing what an open pull request has, where the policy has
// nothing better only because it cannot speak, or because a list of tags is stale.
func (s *site) keepProposal() (_ marker.Decision, kept bool) {
	p := s.Policy
	proposal, isProposed := s.maker.Proposed[s.Place]
	if !isProposed || s.maker.Base != nil || proposal.To == (marker.Ref{}) || proposal.To == s.Group.Current {
		return marker.Decision{}, false
	}
	ref := proposal.To
	if _, blocked := s.blocks().Refuse(ref.Tag, ref.Digest); blocked {
		return marker.Decision{}, false
	}
	m := s.moveTo(s.choiceOf(ref))
	if p.Rule == nil {
		if proposal.From != s.Group.Current {
			return marker.Decision{}, false
		}
		s.move = m
		return m.decision(), true
	}
	superseded := p.Choice != nil && p.Rule.Compare(ref.Tag, p.Choice.Tag) <= 0
	if superseded || !p.Rule.Admits(ref.Tag) || !p.mayBeImage(ref.Name) {
		return marker.Decision{}, false
	}
	if _, blocked := s.blocked(ref.Tag, ref.Digest); blocked {
		return marker.Decision{}, false
	}
	if p.Gated {
		answer, _ := s.ask(Vet, ref.Tag, ref.Digest)
		if answer.refuses() {
			return marker.Decision{}, false
		}
		if answer.Choice != nil {
			m = s.moveTo(*answer.Choice)
		}
	}
	s.watchVersion(ref)
	d := s.try(m)
	return d, s.move != nil || s.waiting
}

// onBase returns the fates of the place's markers on the branch that is checked out.
func (s *site) onBase() []marker.Outcome {
	g := s.Group
	return slices.DeleteFunc(slices.Clone(s.maker.Base(s.File)), func(o marker.Outcome) bool {
		return o.Kind != g.Kind || o.Namespace != g.Namespace || o.Policy != g.Policy
	})
}

func isFree(o marker.Outcome) bool { return o.State == marker.Updated || o.State == marker.Current }

// followBase holds on a push branch what is held on the branch that is checked out: the rules are that one's.
func followBase(m *Move) (reason.Reason, bool) {
	if m.maker.Base == nil {
		return free()
	}
	fates := m.onBase()
	if len(fates) == 0 || slices.ContainsFunc(fates, isFree) {
		return free()
	}
	return fates[0].Reason, true
}

// retract takes a value back that tagtide put on a pull request's branch, and that the
// base's plan does not want any more. A branch with a person's commits cannot be rebuilt
// without it. Otherwise it returns d.
func (s *site) retract(d marker.Decision) marker.Decision {
	proposal, isProposed := s.maker.Proposed[s.Place]
	now := s.Group.Current
	if !isProposed || proposal.To != now || proposal.From == (marker.Ref{}) || s.Group.Hold {
		return d
	}
	back := proposal.From
	for _, o := range s.onBase() {
		if isFree(o) && s.written(o.To) == now {
			return d
		}
		if o.State == marker.Updated {
			back = o.To
		}
	}
	if s.setByPerson() {
		return d
	}
	s.move = s.moveTo(s.choiceOf(back))
	return marker.Decision{To: s.move.To}
}
