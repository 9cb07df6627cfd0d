package choose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/verify"
)

const (
	passLifetime = time.Hour
	// A refusal gets a new look after a third of its age, within these bounds.
	minBackoff = 2 * time.Second
	maxBackoff = 15 * time.Minute

	// maxVerdicts bounds those that policies can take from one another.
	maxVerdicts = 10_000
)

// Verdicts let the policies of one repository, under the same gates, share their
// look-ups. They are safe for concurrent use.
type Verdicts struct {
	latest  *lru.Cache[string, sharedVerdict]
	looking singleflight.Group
}

type sharedVerdict struct {
	sighting
	// listing is the [Request.Listing] that it was reached under.
	listing uint64
}

// NewVerdicts returns an empty set.
func NewVerdicts() *Verdicts {
	latest, _ := lru.New[string, sharedVerdict](maxVerdicts) // it fails only for a size below 1
	return &Verdicts{latest: latest}
}

func (w *walk) verdictKey(tag string, s sighting) string {
	return fmt.Sprintf("%q", []string{w.Tenant, w.memory.Repository, tag, s.Digest, w.scope})
}

// doubt forgets the pass of the doubted tag, and its shared copy.
func (w *walk) doubt() {
	s, seen := w.memory.Seen[w.Doubted]
	if !seen {
		return
	}
	s.Pass = nil
	w.memory.note(w.Doubted, s)
	if w.Verdicts != nil {
		w.Verdicts.latest.Remove(w.verdictKey(w.Doubted, s))
	}
}

// verdict gives a sighting another policy's verdict, if that still holds, or else a new one.
func (w *walk) verdict(ctx context.Context, tag string, s sighting) (_ sighting, err error) {
	if w.Verdicts == nil {
		return w.judge(ctx, tag, s)
	}
	key := w.verdictKey(tag, s)
	find := sync.OnceFunc(func() {
		v, ok := w.Verdicts.latest.Get(key)
		sameNews := w.Occasion == News && v.refusal != nil && v.listing == w.Listing
		if ok && !w.Afresh && (w.stillPassed(v.sighting) || w.stillRefused(v.sighting) || sameNews) {
			s.Pass, s.refusal = v.Pass, v.refusal
		} else if s, err = w.judge(ctx, tag, s); err == nil {
			w.Verdicts.latest.Add(key, sharedVerdict{s, w.Listing})
		}
	})
	// One policy goes first. Those that wait for it then mostly find its verdict.
	_, _, _ = w.Verdicts.looking.Do(key, func() (any, error) { find(); return nil, nil })
	find()
	return s, err
}

func (w *walk) stillPassed(s sighting) bool {
	return s.Pass != nil && s.Pass.Scope == w.scope && w.Now.Before(s.Pass.Expires)
}

func (w *walk) stillRefused(s sighting) bool {
	if s.refusal == nil || s.refusal.scope != w.scope || w.Occasion == News {
		return false
	}
	return w.Now.Before(s.refusal.retry) || w.Occasion == Timer && w.refused >= maxEager
}

// judge gives a sighting a new verdict.
func (w *walk) judge(ctx context.Context, tag string, s sighting) (sighting, error) {
	passed := &pass{Scope: w.scope, Expires: w.Now.Add(passLifetime)}
	for _, g := range w.Gates {
		why, err := w.inspect(ctx, g, tag, s.Digest, passed)
		if err != nil {
			return s, err
		}
		if why.Code == "" {
			continue
		}
		why.Message = fmt.Sprintf("%s is held back by ImageGate %s: %s", tag, g.Name, why.Message)
		since := w.Now
		if s.refusal != nil {
			since = s.refusal.since
		}
		backoff := min(max(w.Now.Sub(since)/3, minBackoff), maxBackoff)
		s.Pass, s.refusal = nil, &refusal{scope: w.scope, why: why, since: since, retry: w.Now.Add(backoff)}
		return s, nil
	}
	s.Pass, s.refusal = passed, nil
	return s, nil
}

// inspect returns why g refuses a digest, or else adds g's evidence to passed.
func (w *walk) inspect(ctx context.Context, g Gate, tag, digest string, passed *pass) (reason.Reason, error) {
	if g.Verifier != nil {
		evidence, err := w.Source.Verify(ctx, g.Verifier, tag, digest)
		if why, ok := reason.Of(err); ok && errors.Is(err, verify.ErrRefused) {
			return why, nil
		} else if err != nil {
			return reason.Reason{}, err
		}
		passed.Evidence = append(passed.Evidence, evidence)
	}
	if len(g.Platforms) == 0 {
		return reason.Reason{}, nil
	}
	have, err := w.Source.Platforms(ctx, digest)
	if err != nil {
		return reason.Reason{}, err
	}
	missing := slices.DeleteFunc(slices.Clone(g.Platforms), func(want string) bool {
		return slices.ContainsFunc(have, func(p string) bool { return provides(p, want) })
	})
	if len(missing) == 0 {
		return reason.Reason{}, nil
	}
	return reason.New(reason.PlatformMissing, "it is built for %v, and lacks %s", have, strings.Join(missing, ", ")).
		WithFix("push it for every platform that the gate lists"), nil
}

// provides reports whether an image's platform meets a gate's. A gate that names
// no variant takes any, and arm64 with no variant is v8.
func provides(have, want string) bool {
	return have == want || strings.HasPrefix(have, want+"/") || strings.HasSuffix(have, "/arm64") && want == have+"/v8"
}
