package marker

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// maxNames bounds the different names in one group, each of which is decided with each of its tags.
const maxNames = 16

// placed is a marker and where it was seen.
type placed struct {
	Marker
	at *sighting
}

// policyKey names a policy of one kind.
type policyKey struct {
	kind            Kind
	namespace, name string
}

// setKey names the markers of one policy in one document.
type setKey struct {
	doc    int
	policy policyKey
}

func (m *placed) setKey() setKey {
	return setKey{m.at.doc, policyKey{m.kind, m.namespace, m.policy}}
}

// group sorts live markers into the sets that move together.
func group(live, dead []*placed) []Group {
	sets := map[setKey][]*placed{}
	for _, m := range live {
		sets[m.setKey()] = append(sets[m.setKey()], m)
	}
	lost := findLostTags(sets, dead)
	var divided [][]*placed
	for _, set := range sets {
		divided = append(divided, divide(set)...)
	}
	if len(divided) == 0 {
		return nil
	}
	slices.SortFunc(divided, func(a, b []*placed) int { return a[0].site.start - b[0].site.start })

	groups := make([]Group, len(divided))
	for i, members := range divided {
		g := &groups[i]
		for _, m := range members {
			g.add(m.Marker, m.at.refusal)
		}
		g.Refusal = cmp.Or(g.Refusal, lost.refusal(members), g.checkNames())
	}
	tieDigests(groups)
	return groups
}

func (g *Group) has(parts ...Part) bool {
	return slices.ContainsFunc(g.Markers, func(m Marker) bool { return slices.Contains(parts, m.Part) })
}

// distinct returns the different texts that the markers have for one piece of a reference, in file order.
func (g *Group) distinct(piece func(Ref) string) []string {
	var texts []string
	seen := map[string]bool{"": true}
	for i := range g.Markers {
		if text := piece(g.Markers[i].ref); !seen[text] {
			seen[text] = true
			texts = append(texts, text)
		}
	}
	return texts
}

func (g *Group) names() []string    { return g.distinct(func(ref Ref) string { return ref.Name }) }
func (g *Group) tagTexts() []string { return g.distinct(func(ref Ref) string { return ref.Tag }) }

func (g *Group) checkNames() reason.Reason {
	if len(g.Markers) <= maxNames || len(g.names()) <= maxNames {
		return reason.Reason{}
	}
	return reason.New(reason.ValueMismatch, "the markers that move together name more than %d images", maxNames).
		WithFix("give each image a policy of its own, or each the same markers in the same order")
}

// tieDigests ties each digest that has no tag in its own document to the policy's
// tags elsewhere in the file that have no digest, or else to its whole references.
func tieDigests(groups []Group) {
	type owner struct {
		namespace, policy string
		part              Part
	}
	loose := map[owner]*[]int{}
	for i := range groups {
		g := &groups[i]
		hasDigest := g.Pinned || g.has(Digest)
		for _, part := range []Part{Tag, Whole} {
			if g.Kind != Image || hasDigest || !g.has(part) {
				continue
			}
			key := owner{g.Namespace, g.Policy, part}
			if loose[key] == nil {
				loose[key] = new([]int)
			}
			*loose[key] = append(*loose[key], i)
		}
	}
	for i := range groups {
		g := &groups[i]
		if g.has(Digest) && !g.has(Whole, Tag, TagDigest) {
			g.tags = cmp.Or(loose[owner{g.Namespace, g.Policy, Tag}], loose[owner{g.Namespace, g.Policy, Whole}])
		}
	}
}

func hasPart(set []*placed, parts ...Part) bool {
	return slices.ContainsFunc(set, func(m *placed) bool { return slices.Contains(parts, m.Part) })
}

// divide splits the markers of one policy in one document. A whole reference
// stands alone, unless a digest has no other tag to belong to.
func divide(set []*placed) [][]*placed {
	if hasPart(set, Digest) && !hasPart(set, Tag, TagDigest) {
		return repeats(set)
	}
	var split [][]*placed
	var parts []*placed
	for i, m := range set {
		if m.Part == Whole {
			split = append(split, set[i:i+1])
		} else {
			parts = append(parts, m)
		}
	}
	return append(split, repeats(parts)...)
}

// repeats splits a set that has the same parts several times over, one run after
// another, as when two containers each have a :name and a :tag. In any other set
// it cannot be told which digest belongs to which tag, so that stays whole.
func repeats(set []*placed) [][]*placed {
	kinds := countParts(set)
	runs := slices.Collect(slices.Chunk(set, max(kinds, 1)))
	if slices.ContainsFunc(runs, func(run []*placed) bool { return countParts(run) != kinds }) {
		return [][]*placed{set}
	}
	return runs
}

func countParts(set []*placed) int {
	parts := map[Part]bool{}
	for _, m := range set {
		parts[m.Part] = true
	}
	return len(parts)
}

// setterText matches what may be a setter in a comment that does not parse.
var setterText = regexp.MustCompile(`[\w.-]+(?::[\w.-]+)+`)

// lostTags holds the lines of dead markers that may be a digest's tag, which then stays as it is.
type lostTags struct {
	inDocument map[setKey]int
	// anywhere has those in a document with no digest of its own.
	anywhere map[policyKey]int
}

func findLostTags(sets map[setKey][]*placed, dead []*placed) lostTags {
	lost := lostTags{inDocument: map[setKey]int{}, anywhere: map[policyKey]int{}}
	if len(sets) == 0 {
		return lost
	}
	for _, m := range dead {
		if m.Part == Name || m.Part == Digest || len(m.at.comment) > maxTextBytes {
			continue
		}
		for _, policy := range policiesIn(m.at.comment) {
			key := setKey{m.at.doc, policy}
			if lost.inDocument[key] != 0 {
				continue
			}
			lost.inDocument[key] = m.Line
			if lost.anywhere[policy] == 0 && !hasPart(sets[key], Digest) {
				lost.anywhere[policy] = m.Line
			}
		}
	}
	return lost
}

// policiesIn returns the image policies that a comment may name.
func policiesIn(comment string) []policyKey {
	var policies []policyKey
	const maxSetters = 4
	for _, setter := range setterText.FindAllString(comment, maxSetters) {
		// The key may run into the setter, as in $imagepolicy:apps:web.
		words := strings.Split(strings.TrimPrefix(setter, "imagepolicy:"), ":")
		if len(words) >= 2 {
			policies = append(policies, policyKey{Image, words[0], words[1]})
		}
	}
	return policies
}

// refusal holds a digest that has no live tag beside it, if its tag may be under a dead marker.
func (lost lostTags) refusal(members []*placed) reason.Reason {
	if !hasPart(members, Digest) || hasPart(members, Whole, Tag, TagDigest) {
		return reason.Reason{}
	}
	key := members[0].setKey()
	line := cmp.Or(lost.inDocument[key], lost.anywhere[key.policy])
	if line == 0 {
		return reason.Reason{}
	}
	return reason.New(reason.TagMarkerDead,
		"the marker on line %d is dead, and the digest does not move without its tag", line).
		WithFix("mend that marker")
}
