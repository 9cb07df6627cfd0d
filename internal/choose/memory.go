package choose

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/verify"
)

const (
	// maxChosen is how many past choices are remembered.
	maxChosen = 32
	// maxSpare is how many sightings are kept beyond those that the last walk
	// passed. They let a narrowed range, or a tag that one stale list left out,
	// keep its age.
	maxSpare = 100
)

// Memory is what one policy remembers of one repository. It is a stored record.
type Memory struct {
	// Repository is what the rest is about. The caller sets it.
	Repository string `json:"repository"`
	// Chosen lists past choices, the latest last. It is replaced, never changed in place.
	Chosen []string            `json:"chosen,omitempty"`
	Seen   map[string]sighting `json:"seen,omitempty"`
}

// sighting is the digest last seen under a tag, with the verdict on it.
type sighting struct {
	clock
	Pass *pass `json:"pass,omitempty"`
	// A refusal is not stored: a new process looks again, and retries write nothing.
	refusal *refusal
}

// pass and refusal are verdicts on a digest. Each holds only within its scope:
// one set of credentials, keys and platforms.
type pass struct {
	Scope    string            `json:"scope"`
	Evidence []verify.Evidence `json:"evidence,omitempty"`
	Expires  time.Time         `json:"expires"`
}

type refusal struct {
	scope        string
	why          reason.Reason
	since, retry time.Time
}

// Merge joins a stored memory with one that grew without it. Where they saw
// different digests under a tag, the later sighting stands.
func Merge(stored, ours Memory) Memory {
	if stored.Repository != ours.Repository {
		return ours
	}
	merged := Memory{Repository: ours.Repository, Chosen: stored.Chosen, Seen: map[string]sighting{}}
	for _, tag := range ours.Chosen {
		merged.chose(tag)
	}
	maps.Copy(merged.Seen, stored.Seen)
	for tag, our := range ours.Seen {
		merged.Seen[tag] = our.join(stored.Seen[tag])
	}
	return merged
}

func (m *Memory) chose(tag string) {
	if n := len(m.Chosen); n > 0 && m.Chosen[n-1] == tag {
		return
	}
	chosen := slices.DeleteFunc(slices.Clone(m.Chosen), func(t string) bool { return t == tag })
	chosen = append(chosen, strings.Clone(tag))
	m.Chosen = chosen[max(0, len(chosen)-maxChosen):]
}

// note keeps a sighting. The tag is cloned so that it does not keep its whole list alive.
func (m *Memory) note(tag string, s sighting) {
	if m.Seen == nil {
		m.Seen = map[string]sighting{}
	}
	m.Seen[strings.Clone(tag)] = s
}

// prune drops the oldest sightings that are not among the visited.
func (m *Memory) prune(visited map[string]bool) {
	pruneOldest(m.Seen, maxSpare, func(tag string) bool { return visited[tag] })
}
