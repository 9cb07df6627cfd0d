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
	approvalLifetime = time.Hour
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
	verdict
	// listing is the [Request.Listing] that it was reached under.
	listing uint64
}

// NewVerdicts returns an empty set.
func NewVerdicts() *Verdicts {
	latest, _ := lru.New[string, sharedVerdict](maxVerdicts) // it fails only for a size below 1
	return &Verdicts{latest: latest}
}

func (w *walk) verdictKey(tag string, v verdict) string {
	return fmt.Sprintf("%q", []string{w.Tenant, w.memory.Repository, tag, v.Digest, w.scope})
}

// doubt forgets the approval of the doubted tag, and its shared copy.
func (w *walk) doubt() {
	v, known := w.memory.Verdicts[w.Doubted]
	if !known {
		return
	}
	v.Approval = nil
	w.memory.note(w.Doubted, v)
	if w.Verdicts != nil {
		w.Verdicts.latest.Remove(w.verdictKey(w.Doubted, v))
	}
}

// renew replaces a verdict with another policy's, if that still holds, or else with a new one.
func (w *walk) renew(ctx context.Context, tag string, v verdict) (_ verdict, err error) {
	if w.Verdicts == nil {
		return w.judge(ctx, tag, v)
	}
	key := w.verdictKey(tag, v)
	find := sync.OnceFunc(func() {
		if shared, known := w.Verdicts.latest.Get(key); known && w.mayTake(shared) {
			v = shared.verdict
			return
		}
		v, err = w.judge(ctx, tag, v)
		if err == nil {
			w.Verdicts.latest.Add(key, sharedVerdict{v, w.Listing})
		}
	})
	// One policy goes first. Those that wait for it then mostly find its verdict.
	_, _, _ = w.Verdicts.looking.Do(key, func() (any, error) {
		find()
		return nil, nil
	})
	find()
	return v, err
}

func (w *walk) mayTake(shared sharedVerdict) bool {
	if w.Afresh {
		return false
	}
	refusedOnSameNews := w.Occasion == News && shared.refusal != nil && shared.listing == w.Listing
	return refusedOnSameNews || w.stillApproved(shared.verdict) || w.stillRefused(shared.verdict)
}

func (w *walk) stillApproved(v verdict) bool {
	return v.Approval != nil && v.Approval.Scope == w.scope && w.Now.Before(v.Approval.Expires)
}

func (w *walk) stillRefused(v verdict) bool {
	if v.refusal == nil || v.refusal.scope != w.scope || w.Occasion == News {
		return false
	}
	return w.Now.Before(v.refusal.retry) || w.Occasion == Timer && w.refused >= maxEager
}

// judge gives a digest a new verdict.
func (w *walk) judge(ctx context.Context, tag string, v verdict) (verdict, error) {
	passed := &approval{Scope: w.scope, Expires: w.Now.Add(approvalLifetime)}
	for _, g := range w.Gates {
		why, err := w.inspect(ctx, g, tag, v.Digest, passed)
		if err != nil {
			return v, err
		}
		if why.Code == "" {
			continue
		}
		why.Message = fmt.Sprintf("%s is held back by ImageGate %s: %s", tag, g.Name, why.Message)
		since := w.Now
		if v.refusal != nil {
			since = v.refusal.since
		}
		backoff := min(max(w.Now.Sub(since)/3, minBackoff), maxBackoff)
		v.Approval, v.refusal = nil, &refusal{scope: w.scope, why: why, since: since, retry: w.Now.Add(backoff)}
		return v, nil
	}
	v.Approval, v.refusal = passed, nil
	return v, nil
}

// inspect returns why g refuses a digest, or else adds g's evidence to passed.
func (w *walk) inspect(ctx context.Context, g Gate, tag, digest string, passed *approval) (reason.Reason, error) {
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
