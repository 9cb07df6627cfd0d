package images

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// Reasons of the Ready condition, beyond those in Flux's API.
const (
	invalidPolicyReason = "InvalidPolicy"
	gateBlockedReason   = "GateBlocked"
	gateRefusedReason   = "GateRefused"
	waitingReason       = "Waiting"
)

// Rule converts a policy's spec. Of several orderings, semver counts first and
// numerical last, as in Flux. With none, the rule does not compile.
func Rule(spec imagev1.ImagePolicyChoice, filter *imagev1.TagFilter) policy.Rule {
	var rule policy.Rule
	switch {
	case spec.SemVer != nil:
		rule.Range = spec.SemVer.Range
	case spec.Alphabetical != nil:
		rule.Kind, rule.Descending = policy.Alphabetical, strings.EqualFold(spec.Alphabetical.Order, "desc")
	case spec.Numerical != nil:
		rule.Kind, rule.Descending = policy.Numerical, strings.EqualFold(spec.Numerical.Order, "desc")
	default:
		rule.Kind = "none"
	}
	if filter != nil {
		rule.Pattern, rule.Extract = filter.Pattern, filter.Extract
	}
	return rule
}

// subject is what a policy of either kind chooses from.
type subject struct {
	name string
	rule policy.Rule
	// origin is the ImageRepository or HelmRepository, and scanner the object that scans it.
	origin  objects.Entry
	scanner objects.Key
	place   feedKey

	// scanErr is set if there is no listing to go by.
	scanErr error
	listing *listing
	tags    tagList
	source  source

	// reflect is [choose.Request.Reflect]. Follow, if set, is how often its answer lapses.
	reflect func(ctx context.Context, tag string) (string, error)
	follow  time.Duration
}

// inputs are the versions of all that a choice was made under.
type inputs struct {
	policy, origin version
	place          feedKey
	gates          string
}

// sameRule compares the place too, since a rule gets its exclusions with a good scan.
func (in inputs) sameRule(other inputs) bool {
	return in.policy == other.policy && in.origin == other.origin && in.place == other.place
}

// outcome is the immutable result of one run of a policy.
type outcome struct {
	choose.Basis
	inputs          inputs
	origin, scanner objects.Key
	name            string
	source          source
	scanErr         error
	// tags, listing and news describe the listing, without keeping its index alive.
	tags          tagList
	listing, news uint64
	chosenAt      time.Time
	// err is the run's failure.
	err error
}

// chooser is the state of one policy.
type chooser struct {
	// memory, loaded and edition belong to the policy's run. Edition is that of
	// the repository's clocks when memory was last joined with them.
	memory  choose.Memory
	loaded  bool
	edition uint64

	// outcome and doubted are guarded by Controller.mu. A doubted tag failed its
	// last look before a push.
	outcome *outcome
	doubted string
}

func (c *Controller) outcome(key objects.Key) *outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch := c.choosers[key]; ch != nil {
		return ch.outcome
	}
	return nil
}

func (c *Controller) forgetPolicy(key objects.Key) {
	c.feeds.leave(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.choosers, key)
}

// reconcilePolicy is the life cycle that both kinds of policy share. The kind has
// looked for its subject, and found s or findErr. It supplies record, which puts
// a choice in the status and describes it.
func (c *Controller) reconcilePolicy(ctx context.Context, run *engine.Run, s subject, findErr error, record func(*choose.Choice) string) (engine.Result, error) {
	c.mu.Lock()
	ch := c.choosers[run.Key]
	if ch == nil {
		ch = &chooser{}
		c.choosers[run.Key] = ch
	}
	r := policyRun{Controller: c, Run: run, subject: s, chooser: ch, before: cmp.Or(ch.outcome, &outcome{}), doubted: ch.doubted}
	c.mu.Unlock()

	o := &outcome{inputs: inputs{policy: versionOf(run.Entry)}, origin: s.origin.Key, scanner: s.scanner, name: s.name}
	err := findErr
	if err == nil {
		err = r.evaluate(ctx, o)
	}
	if o.err = err; err != nil && o.Reason.Code == "" {
		o.Reason = reasonOf(err)
	}
	c.publish(ch, o, r.doubted)

	result := engine.Result{Changed: r.doubted != "" || !o.decidesLike(r.before), Exact: true}
	now := c.options.Now()
	result.Next = until(o.Next, now)
	if s.follow > 0 && !o.chosenAt.IsZero() {
		result.Next = sooner(result.Next, until(o.chosenAt.Add(s.follow), now))
	}
	if err == nil {
		result.Reason, result.Message = readiness(run, o, record)
	}
	return result, err
}

func reasonOf(err error) reason.Reason {
	r, ok := reason.Of(err)
	if !ok {
		return reason.Reason{Code: reason.PolicyFailing, Message: err.Error()}
	}
	r.Message = strings.TrimSuffix(err.Error(), "; "+r.Fix)
	return r
}

func (c *Controller) publish(ch *chooser, o *outcome, doubted string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.outcome = o
	if ch.doubted == doubted {
		ch.doubted = ""
	}
}

// decidesLike reports whether automations can do without a run.
func (o *outcome) decidesLike(other *outcome) bool {
	if o.inputs != other.inputs || o.Reason.Code != other.Reason.Code || (o.Choice == nil) != (other.Choice == nil) {
		return false
	}
	return o.Choice == nil || sameChoice(o.Choice, other.Choice)
}

func sameChoice(a, b *choose.Choice) bool {
	return a.Name == b.Name && a.Tag == b.Tag && a.Digest == b.Digest && a.Checked == b.Checked
}

// readiness returns the reason and message of a policy that has not failed.
func readiness(run *engine.Run, o *outcome, record func(*choose.Choice) string) (string, string) {
	if ready := status.Get(run.Object, meta.ReadyCondition); o.scanErr != nil && ready != nil && ready.Status == metav1.ConditionTrue {
		return ready.Reason, ready.Message
	}
	why, parts := waitingReason, []string{o.Reason.Message}
	if o.Choice != nil {
		why, parts = "", []string{record(o.Choice), o.Choice.Signers(), o.HeldBack()}
	}
	for _, w := range o.Warnings {
		parts = append(parts, w.Message)
	}
	return why, strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; ")
}
