package choose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/verify"
)

// maxChosen is how many past choices are remembered.
const maxChosen = 32

// Memory is what one policy remembers of one repository. It is a stored record.
type Memory struct {
	// Repository is what the rest is about. The caller sets it.
	Repository string `json:"repository"`
	// Chosen lists past choices, the latest last. It is replaced, never changed in place.
	Chosen   []string           `json:"chosen,omitempty"`
	Verdicts map[string]verdict `json:"verdicts,omitempty"`
	// Pulled is the last version that was found to be pullable.
	Pulled string `json:"pulled,omitempty"`
}

// verdict is what the gates said of the digest that was last seen under a tag.
type verdict struct {
	Digest   string    `json:"digest"`
	Approval *approval `json:"approval,omitempty"`
	// A refusal is not stored: a new process looks again, and retries write nothing.
	refusal *refusal
}

// An approval and a refusal each hold only within their scope: one set of
// credentials, keys and platforms.
type approval struct {
	Scope    string            `json:"scope"`
	Evidence []verify.Evidence `json:"evidence,omitempty"`
	Expires  time.Time         `json:"expires"`
}

type refusal struct {
	scope        string
	why          reason.Reason
	since, retry time.Time
}

// Merge joins a stored memory with one that grew without it, whose verdicts stand.
func Merge(stored, ours Memory) Memory {
	if stored.Repository != ours.Repository {
		return ours
	}
	merged := Memory{Repository: ours.Repository, Chosen: stored.Chosen, Verdicts: map[string]verdict{}}
	merged.Pulled = cmp.Or(ours.Pulled, stored.Pulled)
	for _, tag := range ours.Chosen {
		merged.chose(tag)
	}
	maps.Copy(merged.Verdicts, stored.Verdicts)
	maps.Copy(merged.Verdicts, ours.Verdicts)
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

// note keeps a verdict. The tag is cloned so that it does not keep its whole list alive.
func (m *Memory) note(tag string, v verdict) {
	if m.Verdicts == nil {
		m.Verdicts = map[string]verdict{}
	}
	m.Verdicts[strings.Clone(tag)] = v
}

// prune keeps the verdicts that a walk has visited, and the approvals that still hold.
func (m *Memory) prune(visited map[string]bool, now time.Time) {
	maps.DeleteFunc(m.Verdicts, func(tag string, v verdict) bool {
		stillHolds := v.Approval != nil && now.Before(v.Approval.Expires)
		return !visited[tag] && !stillHolds
	})
}
