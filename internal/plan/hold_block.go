package plan

import (
	"cmp"
	"iter"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/reason"
)

// maxVetted is how many versions are put to the gates in search of one that is not blocked.
const maxVetted = 20

func (s *site) blocks() Blocks {
	if len(s.maker.Blocks) == 0 {
		return nil
	}
	return s.maker.Blocks.On(s.Policy.Key.Namespace, s.Policy.Subject, s.Path())
}

// unreadableBlock holds all that an invalid Block might cover.
func unreadableBlock(m *Move) (reason.Reason, bool) {
	for _, b := range m.blocks() {
		if b.Err != nil {
			return reason.New(reason.BlockUnusable, "%s holds all that it might cover until it is mended: %v", b.Name, b.Err), true
		}
	}
	return free()
}

// stayOffBlocked keeps a value that has moved down off a blocked version where it is,
// until there is a version above that one.
func stayOffBlocked(m *Move) (reason.Reason, bool) {
	if m.OffBlock || len(m.blocks()) == 0 {
		return free()
	}
	for change := range m.removals() {
		if !change.Automated || !m.bringsBack(change) {
			continue
		}
		if why, blocked := m.blocked(change.From.Tag, change.From.Digest); blocked {
			why.Message += ", so the value stays until there is a version above it"
			return why, true
		}
	}
	return free()
}

// blocked says why a version may not stand here. It looks the digest up if a Block names one.
// A look-up that fails counts as a Block with the code CouldNotCheck.
func (s *site) blocked(tag, digest string) (reason.Reason, bool) {
	blocks := s.blocks()
	if why, blocked := blocks.Refuse(tag, digest); blocked || digest != "" || tag == "" || !blocks.NameDigests() {
		return why, blocked
	}
	answer, _ := s.ask(DigestOf, tag, "")
	if answer.Err != nil && !answer.saysAbsent() {
		return s.couldNot("tell whether "+tag+" has a blocked digest", answer.Err), true
	}
	return blocks.Refuse(tag, answer.Digest)
}

func (s *site) choiceBlocked(c choose.Choice) (reason.Reason, bool) {
	if !s.marksVersion() {
		return free()
	}
	return s.blocked(c.Tag, cmp.Or(c.Digest, c.Checked))
}

func (s *site) currentBlocked() (reason.Reason, bool) {
	if len(s.blocks()) == 0 || !s.Policy.mayBeImage(s.From.Name) {
		return free()
	}
	return s.blocked(s.From.Tag, s.From.Digest)
}

// unblocked yields the versions, from the policy's choice down, that may stand here and
// pass the gates. It ends before the first tag for which wanted is false.
func (s *site) unblocked(wanted func(tag string) bool) iter.Seq[choose.Choice] {
	return func(yield func(choose.Choice) bool) {
		p := s.Policy
		if p.Choice == nil {
			return
		}
		ranking, err := p.Rule.Rank(p.Tags.All())
		if err != nil {
			return
		}
		vetted := 0
		for tag := range ranking {
			if !wanted(tag) || vetted == maxVetted || s.waiting {
				return
			}
			if _, blocked := s.blocks().Refuse(tag, ""); blocked || p.Rule.Compare(tag, p.Choice.Tag) > 0 {
				continue
			}
			vetted++
			if c, passes := s.vet(tag, ""); passes && !yield(c) {
				return
			}
		}
	}
}

// vet returns the choice that the policy would make of a version that may stand here.
// Where the gates cannot tell, nothing further is tried.
func (s *site) vet(tag, digest string) (_ choose.Choice, passes bool) {
	c := s.Policy.Choice
	if c == nil || c.Tag != tag || digest != "" {
		answer, _ := s.ask(Vet, tag, digest)
		if answer.Err != nil {
			s.doubt = s.couldNot("put "+tag+" to the gates", answer.Err)
		}
		if answer.refuses() {
			s.maker.Unsettled[s.Policy.Key] = true
		}
		c = answer.Choice
	}
	if c == nil {
		return choose.Choice{}, false
	}
	why, blocked := s.choiceBlocked(*c)
	if why.Code == reason.CouldNotCheck {
		s.doubt = why
	}
	return *c, !blocked
}

// moveToBestUnblocked decides a place at which the policy's choice is blocked.
func (s *site) moveToBestUnblocked(choiceBlocked reason.Reason) marker.Decision {
	p := s.Policy
	if choiceBlocked.Code != reason.Blocked {
		return held(choiceBlocked)
	}
	canStay := p.mayBeImage(s.From.Name) && p.Rule.Admits(s.From.Tag)
	for c := range s.unblocked(func(tag string) bool { return !canStay || p.Rule.Compare(tag, s.From.Tag) > 0 }) {
		if s.doubt.Code != "" {
			break
		}
		return s.try(s.moveTo(c))
	}
	return held(cmp.Or(s.doubt, choiceBlocked))
}

// moveOffBlock decides a place whose value is blocked. It goes to a better version if
// nothing holds that, else to the one that stood here before, else to the best below.
func (s *site) moveOffBlock(blocked reason.Reason) marker.Decision {
	if blocked.Code != reason.Blocked {
		return held(blocked)
	}
	p := s.Policy
	isBetter := func(tag string) bool { return s.From.Tag == "" || p.Rule.Compare(tag, s.From.Tag) >= 0 }
	var lastHold reason.Reason
	for _, candidates := range []iter.Seq[choose.Choice]{s.unblocked(isBetter), s.earlierVersions(), s.unblocked(func(string) bool { return true })} {
		for c := range candidates {
			if s.doubt.Code != "" || s.waiting {
				return held(s.doubt)
			}
			m := s.moveTo(c)
			m.OffBlock = true
			d := s.try(m)
			switch {
			case s.move != nil && !isBetter(c.Tag):
				d.Reason = reason.New(reason.MovedDown, "%s, so the value moves down to %s", blocked.Message, c.Tag)
				return d
			case s.move != nil || d.Reason.Code == reason.CouldNotCheck || s.waiting:
				return d
			}
			lastHold = d.Reason
		}
		if s.doubt.Code != "" || s.waiting {
			return held(s.doubt)
		}
	}
	blocked.Message += ", and there is no other version to move to"
	if lastHold.Message != "" {
		blocked.Message += ": " + lastHold.Message
	}
	s.maker.Unsettled[p.Key] = true
	return held(blocked.WithFix("publish a fixed version, or edit the value"))
}

// earlierVersions yields the last version that stood here and still may, if it passes the gates.
func (s *site) earlierVersions() iter.Seq[choose.Choice] {
	return func(yield func(choose.Choice) bool) {
		p := s.Policy
		tried := 0
		for change := range s.History() {
			before := change.From
			if !p.mayBeImage(before.Name) || before.Tag != "" && !p.Rule.Admits(before.Tag) {
				continue
			}
			if _, blocked := s.blocks().Refuse(before.Tag, before.Digest); blocked {
				continue
			}
			c, passes := s.vet(before.Tag, before.Digest)
			tried++
			if passes && !yield(c) || s.waiting || tried == maxVetted {
				return
			}
		}
	}
}
