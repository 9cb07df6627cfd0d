package plan

import "slices"

// rankBareDigest gives a digest with no tag its place in the ranking, as far as that can be known:
// from the commit that wrote it, else from the past choices and the held tags above the choice.
func (s *site) rankBareDigest() error {
	p := s.Policy
	isBare := s.From.Tag == "" && s.From.Digest != "" && p.mayBeImage(s.From.Name)
	if !isBare {
		return nil
	}
	if p.Choice != nil && s.From.Digest == p.Choice.Digest {
		s.From.Tag = p.Choice.Tag
		return nil
	}
	s.From.Tag = s.claimedTag(s.From.Digest)
	if s.From.Tag != "" || s.waiting {
		return nil
	}
	tags := slices.Clone(p.Chosen)
	for _, h := range p.Held {
		tags = append(tags, h.Tag)
	}
	for _, tag := range tags {
		isAboveChoice := p.Choice == nil || p.Rule.Compare(tag, p.Choice.Tag) > 0
		if !isAboveChoice || !p.Rule.Admits(tag) {
			continue
		}
		answer, _ := s.ask(DigestOf, tag, "")
		if answer.Err != nil && !answer.saysAbsent() {
			return answer.Err
		}
		if answer.Digest == s.From.Digest {
			s.From.Tag = tag
			return nil
		}
	}
	return nil
}

// claimedTag returns the tag under which an automation last wrote a bare digest here, if it said.
func (s *site) claimedTag(digest string) string {
	for change := range s.History() {
		if change.Automated && change.To.Digest == digest {
			return change.ClaimedTag
		}
	}
	return ""
}
