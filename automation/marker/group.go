package marker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// placed is a marker and where it was seen.
type placed struct {
	Marker
	at sighting
}

// group sorts live markers into the sets that move together.
func group(live, dead []placed) []Group {
	type setKey struct {
		doc               int
		kind              Kind
		namespace, policy string
	}
	sets := map[setKey][]placed{}
	for _, m := range live {
		key := setKey{m.at.doc, m.kind, m.namespace, m.policy}
		sets[key] = append(sets[key], m)
	}
	var groups []Group
	for _, set := range sets {
		for _, members := range divide(set) {
			var g Group
			for _, m := range members {
				g.add(m.Marker, m.at.refusal)
			}
			g.Refusal = cmp.Or(g.Refusal, lostTag(members, live, dead))
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return a.Markers[0].site.start - b.Markers[0].site.start })
	tieDigests(groups)
	return groups
}

func (g *Group) has(parts ...Part) bool {
	return slices.ContainsFunc(g.Markers, func(m Marker) bool { return slices.Contains(parts, m.Part) })
}

// tieDigests ties each digest that has no tag in its own document to the policy's
// tags elsewhere in the file that have no digest, or else to its whole references.
func tieDigests(groups []Group) {
	type owner struct {
		namespace, policy string
		part              Part
	}
	loose := map[owner][]int{}
	for i := range groups {
		for _, part := range []Part{Tag, Whole} {
			if g := &groups[i]; g.Kind == Image && g.has(part) && !g.Pinned && !g.has(Digest) {
				key := owner{g.Namespace, g.Policy, part}
				loose[key] = append(loose[key], i)
			}
		}
	}
	for i := range groups {
		if g := &groups[i]; g.has(Digest) && !g.has(Whole, Tag, TagDigest) {
			if g.tags = loose[owner{g.Namespace, g.Policy, Tag}]; g.tags == nil {
				g.tags = loose[owner{g.Namespace, g.Policy, Whole}]
			}
		}
	}
}

func hasPart(set []placed, parts ...Part) bool {
	return slices.ContainsFunc(set, func(m placed) bool { return slices.Contains(parts, m.Part) })
}

// divide splits the markers of one policy in one document. A whole reference
// stands alone, unless a digest has no other tag to belong to.
func divide(set []placed) [][]placed {
	if hasPart(set, Digest) && !hasPart(set, Tag, TagDigest) {
		return repeats(set)
	}
	var split [][]placed
	var parts []placed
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
func repeats(set []placed) [][]placed {
	kinds := countParts(set)
	runs := slices.Collect(slices.Chunk(set, max(kinds, 1)))
	if slices.ContainsFunc(runs, func(run []placed) bool { return countParts(run) != kinds }) {
		return [][]placed{set}
	}
	return runs
}

func countParts(set []placed) int {
	parts := map[Part]bool{}
	for _, m := range set {
		parts[m.Part] = true
	}
	return len(parts)
}

// lostTag refuses a digest whose tag may be under a malformed marker, since that
// tag stays as it is. A marker in another document counts unless that has a digest of its own.
func lostTag(members, live, dead []placed) reason.Reason {
	if !hasPart(members, Digest) || hasPart(members, Whole, Tag, TagDigest) {
		return reason.Reason{}
	}
	digest := members[0]
	for _, m := range dead {
		if m.site == (site{}) || !strings.Contains(m.at.comment, digest.namespace+":"+digest.policy) {
			continue
		}
		if m.at.doc == digest.at.doc || !slices.ContainsFunc(live, func(o placed) bool { return o.at.doc == m.at.doc && o.setter == digest.setter }) {
			return reason.New(reason.TagMarkerDead, "the marker on line %d is dead, and the digest does not move without its tag", m.Line).
				WithFix("mend that marker")
		}
	}
	return reason.Reason{}
}
