package plan

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// A tie joins a digest to a tag that stands in another document or file. They move
// together or not at all: else the tag would name one version and run another.
type tie struct{ digest, tag *site }

// tieDigests holds each digest whose tag stays, and each tag whose digest stays.
func (m *maker) tieDigests() {
	ties := m.findTies()
	for changed := true; changed; {
		changed = false
		for _, t := range ties {
			switch {
			case t.tag.stays() && t.digest.fate == marker.Updated:
				m.holdWith(t.digest, t.tag, "the digest does not move without the tag")
			case t.disagree():
				t.tag.why = reason.New(reason.NoDigest, "the tag and the digest would move to different versions").WithFix("set both by hand")
				m.holdWith(t.digest, t.tag, "the digest does not move without the tag")
				m.holdWith(t.tag, t.tag, "the tag stays")
			case t.digest.stays() && t.tag.fate == marker.Updated && t.isPair():
				m.holdWith(t.tag, t.digest, "the tag does not move without the digest")
			default:
				continue
			}
			changed = true
		}
	}
}

// isPair reports whether the tag is surely meant to run with this digest. One in another
// folder may serve other digests too, or none.
func (t tie) isPair() bool {
	return t.tag.marks(marker.Tag) && path.Dir(t.tag.File) == path.Dir(t.digest.File)
}

// disagree reports whether both move, each to a version of its own.
func (t tie) disagree() bool {
	if t.tag.fate != marker.Updated || t.digest.fate != marker.Updated {
		return false
	}
	return t.digest.move.To.Tag != "" && t.digest.move.To.Tag != t.tag.move.To.Tag
}

func (s *site) stays() bool { return s.fate == marker.Held || s.fate == marker.Dead }

// holdWith holds s because other stays.
func (m *maker) holdWith(s, other *site, because string) {
	why := other.why
	why.Message = fmt.Sprintf("%s at %s:%d: %s", because, other.File, other.Group.Markers[0].Line, cmp.Or(why.Message, "that is held"))
	if other.fate == marker.Dead {
		why.Code = reason.TagMarkerDead
	}
	s.fate, s.why = marker.Held, why
	// Its first reading is enough: a group moves only if all of them may.
	m.decisions[reading{spotOf(s.File, s.Group), s.Group.Current}] = held(why)
}

// findTies ties each digest that has no tag of its own to the nearest of its policy's
// tags that have no digest, or else to the nearest whole references.
func (m *maker) findTies() []tie {
	var digests []*site
	for _, s := range m.sites {
		if s.marks(marker.Digest) && !s.marksTag() {
			digests = append(digests, s)
		}
	}
	if digests == nil {
		return nil
	}
	tags, wholes := map[objects.Key][]*site{}, map[objects.Key][]*site{}
	for _, s := range append(m.deadSites(), m.sites...) {
		policy := s.Place.Policy
		switch {
		case s.Group.Pinned || s.marks(marker.Digest):
		case s.marks(marker.Tag):
			tags[policy] = append(tags[policy], s)
		case s.marks(marker.Whole):
			wholes[policy] = append(wholes[policy], s)
		}
	}
	var ties []tie
	for _, digest := range digests {
		candidates := tags[digest.Place.Policy]
		if candidates == nil {
			candidates = wholes[digest.Place.Policy]
		}
		for _, tag := range nearestTo(digest.File, candidates) {
			ties = append(ties, tie{digest, tag})
		}
	}
	return ties
}

// deadSites stands in for the markers that name a policy but can never take effect. Each may be a tag's.
func (m *maker) deadSites() []*site {
	var sites []*site
	for _, f := range m.Files {
		for _, o := range f.Dead {
			if o.Policy == "" || o.Part == marker.Name || o.Part == marker.Digest {
				continue
			}
			sites = append(sites, &site{
				File:  f.Path,
				Place: ledger.Place{File: f.Path, Policy: ledger.PolicyOf(o.Kind, o.Namespace, o.Policy)},
				Group: &marker.Group{Markers: []marker.Marker{{Part: marker.Tag, Line: o.Line}}},
				fate:  marker.Dead, why: o.Reason,
			})
		}
	}
	return sites
}

// nearestTo returns the sites that share the most of a file's path.
func nearestTo(file string, sites []*site) []*site {
	var nearest []*site
	most := -1
	for _, s := range sites {
		shared := sharedElements(file, s.File)
		if shared > most {
			nearest, most = nil, shared
		}
		if shared == most {
			nearest = append(nearest, s)
		}
	}
	return nearest
}

func sharedElements(a, b string) (count int) {
	for a != "" && b != "" {
		var headA, headB string
		headA, a, _ = strings.Cut(a, "/")
		headB, b, _ = strings.Cut(b, "/")
		if headA != headB {
			break
		}
		count++
	}
	return count
}
