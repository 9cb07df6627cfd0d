package choose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxShared bounds the clocks that a repository keeps beyond those of the policy that last used them.
const maxShared = 500

// Clocks are the first-seen times of one repository's tags, whichever policy saw
// them, so that a new or renamed policy need not start again. It is a stored record.
type Clocks struct {
	Repository string           `json:"repository"`
	Tags       map[string]clock `json:"tags,omitempty"`
}

// clock says since when a tag has had a digest.
type clock struct {
	Digest string `json:"digest"`
	// Since is zero in a dry run.
	Since time.Time `json:"since,omitzero"`
	// After is a time at which the tag had another digest. What was seen before it no longer counts.
	After time.Time `json:"after,omitzero"`
}

// join returns what two clocks of one tag come to: of two digests the later, and
// of two sightings of one digest the earlier, unless another digest came between.
func (c clock) join(other clock) clock {
	switch {
	case other.Since.IsZero():
	case c.Since.IsZero():
		return other
	case c.Digest != other.Digest:
		if other.Since.After(c.Since) {
			c, other = other, c
		}
		if other.Since.After(c.After) {
			c.After = other.Since
		}
	default:
		if other.After.After(c.After) {
			c.After = other.After
		}
		if c.Since.Before(c.After) || other.Since.Before(c.Since) && !other.Since.Before(c.After) {
			c.Since = other.Since
		}
	}
	return c
}

// join keeps the verdict that is on the digest which stands, and s's if both are.
func (s sighting) join(other sighting) sighting {
	joined := s.clock.join(other.clock)
	if joined.Digest != s.Digest {
		s = other
	}
	s.clock = joined
	return s
}

// MergeClocks joins stored clocks with ones that grew without them.
func MergeClocks(stored, ours Clocks) Clocks {
	if stored.Repository != ours.Repository {
		return ours
	}
	merged := Clocks{Repository: ours.Repository, Tags: map[string]clock{}}
	for _, tags := range []map[string]clock{stored.Tags, ours.Tags} {
		for tag, c := range tags {
			merged.Tags[tag] = merged.Tags[tag].join(c)
		}
	}
	pruneOldest(merged.Tags, maxShared, func(tag string) bool { return !ours.Tags[tag].Since.IsZero() })
	return merged
}

// Learn takes in the clocks of the tags that a policy admits.
func (m *Memory) Learn(shared Clocks, admits func(tag string) bool) {
	if shared.Repository != m.Repository {
		return
	}
	for tag, c := range shared.Tags {
		if admits(tag) {
			m.note(tag, m.Seen[tag].join(sighting{clock: c}))
		}
	}
}

// Teach adds the memory's clocks to shared, and reports whether that has changed.
func (m *Memory) Teach(shared *Clocks) (changed bool) {
	if shared.Repository != m.Repository || shared.Tags == nil {
		*shared = Clocks{Repository: m.Repository, Tags: map[string]clock{}}
	}
	for tag, s := range m.Seen {
		if joined := shared.Tags[tag].join(s.clock); joined != shared.Tags[tag] {
			shared.Tags[tag], changed = joined, true
		}
	}
	pruneOldest(shared.Tags, maxShared, func(tag string) bool { return !m.Seen[tag].Since.IsZero() })
	return changed
}

// Started reports whether a choice made at now has started a clock.
func (m *Memory) Started(now time.Time) bool {
	for _, s := range m.Seen {
		if s.Since.Equal(now) {
			return true
		}
	}
	return false
}

func (c clock) since() time.Time { return c.Since }

// pruneOldest keeps the clocks that are in use, and the newest of the others up to a limit.
func pruneOldest[C interface{ since() time.Time }](clocks map[string]C, limit int, inUse func(tag string) bool) {
	if len(clocks) <= limit {
		return
	}
	spare := slices.DeleteFunc(slices.Collect(maps.Keys(clocks)), inUse)
	slices.SortFunc(spare, func(a, b string) int {
		return cmp.Or(clocks[b].since().Compare(clocks[a].since()), strings.Compare(b, a))
	})
	for _, tag := range spare[min(limit, len(spare)):] {
		delete(clocks, tag)
	}
}
