package images

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// Decider serves one attempt at one commit. It fixes each policy's choice at its
// first use, so that a commit never mixes two, and makes each look-up once. It is
// safe for concurrent use.
type Decider struct {
	c *Controller

	mu       sync.Mutex
	policies map[objects.Key]*fixedChoice
	failures []error
}

// fixedChoice is one policy as a decider saw it.
type fixedChoice struct {
	choose.Basis
	// from is nil if there is no choice.
	from    *outcome
	digests map[string]func() (string, error)
	// written and unpinned say that a value changes, and that one lacks the digest.
	written, unpinned, failed bool
}

// Decider returns a new decider.
func (c *Controller) Decider() *Decider {
	return &Decider{c: c, policies: map[objects.Key]*fixedChoice{}}
}

// Decide says what a group of markers that names policy should become.
func (d *Decider) Decide(ctx context.Context, policy objects.Key, g marker.Group) marker.Decision {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.fix(ctx, policy)
	decision, err := f.Decide(ctx, g)
	if err != nil && !f.failed {
		f.failed, d.failures = true, append(d.failures, fmt.Errorf("%s: %w", policy, err))
	}
	if decision.State == "" && !g.Hold && changes(g, decision.To) {
		f.written, f.unpinned = true, f.unpinned || !g.CarriesDigest || decision.To.Digest == ""
	}
	return decision
}

func changes(g marker.Group, to marker.Ref) bool {
	now := g.Current
	return now.Name != "" && now.Name != to.Name || now.Tag != to.Tag || g.CarriesDigest && now.Digest != to.Digest
}

// Standing returns where a policy stands for this decider.
func (d *Decider) Standing(ctx context.Context, policy objects.Key) choose.Standing {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.fix(ctx, policy).Standing
}

// Resolve returns the digest of a tag in the repository of a policy that has a choice.
func (d *Decider) Resolve(ctx context.Context, policy objects.Key, tag string) (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.fix(ctx, policy).Resolve(ctx, tag)
}

// Err returns the look-ups that failed. Their groups were held, so the run should
// be tried again.
func (d *Decider) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(d.failures...)
}

// Recheck is the last step before a push. It fails if a policy that changes a
// value, or its gates or keys, changed meanwhile, or if a gated tag that is
// written without its digest no longer has the one that was checked.
func (d *Decider) Recheck(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var failures []error
	for key, f := range d.policies {
		if !f.written {
			continue
		}
		if err := d.c.recheck(ctx, key, f); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", key, err))
		}
	}
	return errors.Join(failures...)
}

func (c *Controller) recheck(ctx context.Context, key objects.Key, f *fixedChoice) error {
	if why, stale := c.staleness(ctx, key, f.from); stale {
		return why.Err(nil)
	}
	choice := f.Choice
	if !f.unpinned || choice.Checked == "" {
		return nil
	}
	same, err := f.from.source.Serves(ctx, choice.Tag, choice.Checked)
	if err == nil && same {
		return nil
	}

	// The policy holds its markers until it has looked again, so that the next
	// attempt can commit the other policies' values.
	c.mu.Lock()
	if ch := c.choosers[key]; ch != nil {
		ch.doubted = choice.Tag
	}
	c.mu.Unlock()
	c.engine.Wake(key, engine.Urgent)
	if err != nil {
		return reason.New(reason.CouldNotCheck, "could not check %s:%s again before the push: %v", choice.Name, choice.Tag, err).Err(err)
	}
	return reason.New(reason.TagMoved, "%s:%s no longer has the digest that passed the gates, %s, so it is not written",
		choice.Name, choice.Tag, choice.Checked).Err(nil)
}

func (d *Decider) fix(ctx context.Context, key objects.Key) *fixedChoice {
	if f := d.policies[key]; f != nil {
		return f
	}
	f := &fixedChoice{}
	d.policies[key] = f
	o := d.c.outcome(key)
	if why, stale := d.c.staleness(ctx, key, o); stale {
		f.Reason = why
		return f
	}
	f.Basis, f.from = o.Basis, o
	f.Resolve = func(ctx context.Context, tag string) (string, error) {
		if f.digests == nil {
			f.digests = map[string]func() (string, error){}
		}
		if f.digests[tag] == nil {
			f.digests[tag] = sync.OnceValues(func() (string, error) { return o.source.Resolve(ctx, tag) })
		}
		return f.digests[tag]()
	}
	return f
}

// staleness says why an outcome, which may be nil, must not be written now. Only
// a choice made under the present policy, repository, gates and keys may be.
func (c *Controller) staleness(ctx context.Context, key objects.Key, o *outcome) (reason.Reason, bool) {
	pending := func() (reason.Reason, bool) {
		return reason.New(reason.ChoicePending, "%s has not yet chosen under its present settings", key), true
	}
	policy, exists := c.engine.Get(key)
	if !exists {
		return pending()
	}
	if why, idle := notRun(policy); idle {
		return why, true
	}
	if o == nil || o.inputs.policy != versionOf(policy) {
		return pending()
	}
	if o.Choice == nil {
		return reason.Reason{}, false
	}
	if origin, ok := c.engine.Get(o.origin); !ok || origin.Err != nil || versionOf(origin) != o.inputs.origin || c.doubts(key) {
		return pending()
	}
	gates, err := c.gatesOf(ctx, c.options.Lookup, c.engine.List(objects.ImageGate, key.Namespace), policy)
	if err != nil {
		return reasonOf(err), true
	}
	if choose.Fingerprint(gates) != o.inputs.gates {
		return pending()
	}
	return reason.Reason{}, false
}

// notRun says why the engine does not run a policy.
func notRun(policy objects.Entry) (reason.Reason, bool) {
	switch {
	case policy.Err != nil:
		return reason.New(reason.PolicyFailing, "%s is invalid", policy.Key), true
	case objects.Common(policy.Object).Suspend:
		return reason.New(reason.PolicySuspended, "%s is suspended", policy.Key).WithFix("resume it"), true
	case policy.Passive:
		return reason.New(reason.ChoicePending, "%s is run by another shard", policy.Key).
			WithFix("give an automation and its policies the same shard"), true
	}
	return reason.Reason{}, false
}

func (c *Controller) doubts(key objects.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch := c.choosers[key]
	return ch != nil && ch.doubted != ""
}
