package plan

import (
	"cmp"
	"fmt"
	"iter"
	"path"
	"slices"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// A tie joins digests to the tags that stand nearest to them, in other documents or files.
// They move together or not at all: else a tag would name one version and run another.
type tie struct{ digests, tags []*site }

// tieDigests holds each digest whose tag stays, and each tag whose digest stays.
func (m *maker) tieDigests() {
	ties := m.findTies()
	for held := -1; held != m.heldByTies; {
		held = m.heldByTies
		for _, t := range ties {
			m.holdDisagreement(t)
			m.holdDigests(t)
			m.holdTags(t)
		}
	}
}

func (s *site) stays() bool { return s.fate == marker.Held || s.fate == marker.Dead }

func moving(sites []*site) []*site {
	return slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return s.fate != marker.Updated })
}

// holdDisagreement holds the tags that would move to another version than a digest.
func (m *maker) holdDisagreement(t *tie) {
	versions := map[string]bool{}
	for _, digest := range moving(t.digests) {
		if tag := digest.move.To.Tag; tag != "" {
			versions[tag] = true
		}
	}
	for _, tag := range moving(t.tags) {
		agrees := len(versions) == 0 || len(versions) == 1 && versions[tag.move.To.Tag]
		if !agrees {
			m.hold(tag, reason.New(reason.NoDigest, "the tag and the digest would move to different versions").
				WithFix("set both by hand"))
		}
	}
}

func (m *maker) holdDigests(t *tie) {
	i := slices.IndexFunc(t.tags, (*site).stays)
	if i < 0 {
		return
	}
	for _, digest := range moving(t.digests) {
		m.holdWith(digest, t.tags[i], "the digest does not move without the tag")
	}
}

// holdTags holds only those in a digest's own folder. One in another may serve other digests too, or none.
func (m *maker) holdTags(t *tie) {
	staying := map[string]*site{}
	for _, digest := range slices.Backward(t.digests) {
		if digest.stays() {
			staying[path.Dir(digest.File)] = digest
		}
	}
	for _, tag := range moving(t.tags) {
		if digest := staying[path.Dir(tag.File)]; digest != nil && tag.marks(marker.Tag) {
			m.holdWith(tag, digest, "the tag does not move without the digest")
		}
	}
}

// holdWith holds s because other stays.
func (m *maker) holdWith(s, other *site, because string) {
	why := other.why
	cause := cmp.Or(why.Message, "that is held")
	why.Message = fmt.Sprintf("%s at %s:%d: %s", because, other.File, other.line(), cause)
	if other.fate == marker.Dead {
		why.Code = reason.TagMarkerDead
	}
	m.hold(s, why)
}

func (m *maker) hold(s *site, why reason.Reason) {
	m.heldByTies++
	s.fate, s.why = marker.Held, why
	// Its first reading is enough: a group moves only if all of them may.
	m.decisions[reading{spotOf(s.File, s.Group), s.Group.Current}] = held(why)
}

// A neighbourhood is one policy's markers of one part, in a file or under a folder.
type neighbourhood struct {
	policy objects.Key
	part   marker.Part
	path   string
}

// neighbourhoods yields those that a site lies in, the smallest first.
func (s *site) neighbourhoods(part marker.Part) iter.Seq[neighbourhood] {
	return func(yield func(neighbourhood) bool) {
		n := neighbourhood{s.Place.Policy, part, s.File}
		for yield(n) && path.Dir(n.path) != n.path {
			n.path = path.Dir(n.path)
		}
	}
}

// findTies ties each digest that has no tag of its own to the nearest of its policy's
// tags that have no digest, or else to the nearest whole references.
func (m *maker) findTies() []*tie {
	isLoneDigest := func(s *site) bool { return s.marks(marker.Digest) && !s.marksTag() }
	if !slices.ContainsFunc(m.sites, isLoneDigest) {
		return nil
	}
	around := map[neighbourhood]*tie{}
	for _, s := range slices.Concat(m.deadSites(), m.sites) {
		if s.Group.Pinned || s.marks(marker.Digest) || !s.marksTag() {
			continue
		}
		part := marker.Whole
		if s.marks(marker.Tag) {
			part = marker.Tag
		}
		for n := range s.neighbourhoods(part) {
			if around[n] == nil {
				around[n] = &tie{}
			}
			around[n].tags = append(around[n].tags, s)
		}
	}
	var ties []*tie
	for _, s := range m.sites {
		if !isLoneDigest(s) {
			continue
		}
		t := cmp.Or(s.nearestTie(around, marker.Tag), s.nearestTie(around, marker.Whole))
		if t == nil {
			continue
		}
		if t.digests == nil {
			ties = append(ties, t)
		}
		t.digests = append(t.digests, s)
	}
	return ties
}

func (s *site) nearestTie(around map[neighbourhood]*tie, part marker.Part) *tie {
	for n := range s.neighbourhoods(part) {
		if t := around[n]; t != nil {
			return t
		}
	}
	return nil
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
