package choose

import (
	"cmp"
	"slices"

	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// Explanation says why a policy chose its tag, and why not each other one.
type Explanation struct {
	// Name is the image or chart, and Rule the policy's ordering.
	Name string `json:"name,omitempty"`
	Rule string `json:"rule,omitempty"`
	// Selected is nil if there is no choice. The embedded reason then says why.
	Selected *Selected `json:"selected"`
	*reason.Reason
	Warnings []reason.Reason `json:"warnings,omitempty"`
	// Holds says why the selected tag would not be written anywhere now.
	Holds []reason.Reason `json:"holds,omitempty"`
	// Candidates has every tag: the admitted ones best first, then the others.
	Candidates []policy.Candidate `json:"candidates"`
}

// Selected is a choice whose JSON form always has a digest, if only an empty one.
type Selected struct {
	Choice
	Digest string `json:"digest"`
}

// Explain adds what the gates found to the policy's own reasons. The policy is
// nil if it is invalid.
func Explain(name string, p *policy.Policy, tags []string, s Standing) Explanation {
	e := Explanation{Name: name, Warnings: s.Warnings, Candidates: []policy.Candidate{}}
	if s.Choice != nil {
		e.Selected = &Selected{Choice: *s.Choice, Digest: s.Choice.Digest}
	} else {
		e.Reason = &s.Reason
	}
	if p == nil {
		return e
	}
	e.Rule, e.Candidates = p.String(), p.Explain(tags)

	heldBack := make(map[string]reason.Reason, len(s.Held))
	for _, h := range s.Held {
		heldBack[h.Tag] = h.Reason
	}
	for i := range e.Candidates {
		c := &e.Candidates[i]
		if why, ok := heldBack[c.Tag]; ok {
			c.Reason = why
		} else if admitted(c.Code) && (s.Choice == nil || len(s.Choice.Gates)+len(s.Held) > 0) {
			c.Reason = underGates(*c, p, s)
		}
	}
	return e
}

// expectedLast lists the reasons that few people are looking for.
var expectedLast = []reason.Code{reason.NotChecked, reason.RanksLower, reason.SignatureTag}

// PassedOver groups the tags that were not selected by their reason, the
// surprising reasons first. Each group keeps the order of Candidates.
func (e Explanation) PassedOver() [][]policy.Candidate {
	var groups [][]policy.Candidate
	for _, c := range e.Candidates {
		if i := slices.IndexFunc(groups, func(g []policy.Candidate) bool { return g[0].Code == c.Code }); i >= 0 {
			groups[i] = append(groups[i], c)
		} else if c.Code != reason.Selected {
			groups = append(groups, []policy.Candidate{c})
		}
	}
	slices.SortStableFunc(groups, func(a, b []policy.Candidate) int {
		return cmp.Compare(slices.Index(expectedLast, a[0].Code), slices.Index(expectedLast, b[0].Code))
	})
	return groups
}

func admitted(code reason.Code) bool {
	return code == reason.Selected || code == reason.RanksLower || code == reason.LostTie || code == reason.OrderSurprises
}

// underGates explains an admitted tag that no gate refused.
func underGates(c policy.Candidate, p *policy.Policy, s Standing) reason.Reason {
	switch {
	case s.Choice == nil && len(s.Held) == 0:
		return reason.New(reason.NotChecked, "%s satisfies the policy, which cannot choose now", c.Tag)
	case s.Choice == nil || p.Compare(c.Tag, s.Choice.Tag) > 0:
		return reason.New(reason.NotChecked, "%s satisfies the policy, but is too far down its ranking for the gates to check it", c.Tag)
	case c.Tag == s.Choice.Tag && len(s.Choice.Gates) == 0:
		return reason.New(reason.Selected, "%s ranks highest among the tags that are not blocked", c.Tag)
	case c.Tag == s.Choice.Tag:
		return reason.New(reason.Selected, "%s ranks highest among the tags that pass the gates", c.Tag)
	case c.Code == reason.RanksLower:
		return reason.New(reason.RanksLower, "%s ranks below %s", c.Tag, s.Choice.Tag)
	}
	return c.Reason
}
