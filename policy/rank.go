package policy

import (
	"container/heap"
	"iter"

	"github.com/tagtide/tagtide/reason"
)

// Best returns the tag that the policy prefers, in one pass over tags. The error
// wraps [ErrNoMatch] and carries a [reason.Reason] that names the cause.
//
// As in Flux, one tag that passes the filter and is no number fails a Numerical rule.
func (p *Policy) Best(tags []string) (string, error) {
	var best parsedTag
	found := false
	for _, tag := range tags {
		t, fault := p.read(tag)
		if fault == reason.NotANumber {
			return "", p.noMatch(tags)
		}
		if fault != "" {
			continue
		}
		leads := !found || p.compare(&t, &best) > 0
		if leads && p.inRange(t.version) {
			best = t
			found = true
		}
	}
	if !found {
		return "", p.noMatch(tags)
	}
	return best.tag, nil
}

// Rank returns the tags that the policy admits, best first. They are put in order
// only as far as they are read, so the top few of a long list are cheap. It fails
// as [Policy.Best] does.
func (p *Policy) Rank(tags []string) (iter.Seq[string], error) {
	best, err := p.Best(tags)
	if err != nil {
		return nil, err
	}
	return func(yield func(string) bool) {
		if !yield(best) {
			return
		}
		rest := p.below(best, tags)
		for rest.Len() > 0 {
			t := rest.tags[0]
			heap.Pop(rest)
			if p.inRange(t.version) && !yield(t.tag) {
				return
			}
		}
	}, nil
}

// below returns a heap of the readable tags that rank below top.
func (p *Policy) below(top string, tags []string) *ranking {
	limit, _ := p.read(top)
	r := &ranking{policy: p, tags: make([]parsedTag, 0, len(tags))}
	for _, tag := range tags {
		if t, fault := p.read(tag); fault == "" && p.compare(&t, &limit) < 0 {
			r.tags = append(r.tags, t)
		}
	}
	heap.Init(r)
	return r
}

// ranking is a [heap.Interface] with the best tag first.
type ranking struct {
	policy *Policy
	tags   []parsedTag
}

func (r *ranking) Len() int           { return len(r.tags) }
func (r *ranking) Less(i, j int) bool { return r.policy.compare(&r.tags[i], &r.tags[j]) > 0 }
func (r *ranking) Swap(i, j int)      { r.tags[i], r.tags[j] = r.tags[j], r.tags[i] }
func (r *ranking) Push(t any)         { r.tags = append(r.tags, t.(parsedTag)) }

// Pop returns nothing, to spare an allocation: read the first tag beforehand.
func (r *ranking) Pop() any {
	r.tags = r.tags[:len(r.tags)-1]
	return nil
}
