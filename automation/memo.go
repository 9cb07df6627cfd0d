package automation

import "github.com/tagtide/tagtide/automation/marker"

// Memo remembers the files that a run left with nothing to change. A run that is
// given it does not ask about them again while their content is the same, so its
// cost follows the change. It is never modified, and its zero value is empty.
type Memo struct {
	path  string
	known looks
	stale *stalePolicy
}

// looks holds the latest look at the checkout and at the push branch. Either may be nil.
type looks struct{ checkout, branch *look }

type stalePolicy struct {
	policy
	next *stalePolicy
}

// Without returns m less the files that name a policy, whose decision may have changed.
func (m Memo) Without(kind marker.Kind, namespace, name string) Memo {
	m.stale = &stalePolicy{policy{kind, namespace, name}, m.stale}
	return m
}

// open returns what a job with this path can use of m.
func (m Memo) open(path string) (known looks, stale map[policy]bool) {
	stale = map[policy]bool{}
	if m.path != path {
		return looks{}, stale
	}
	for s := m.stale; s != nil; s = s.next {
		stale[s.policy] = true
	}
	return m.known, stale
}
