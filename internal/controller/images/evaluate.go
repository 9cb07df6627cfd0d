package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// policyRun is one run of a policy that has a subject.
type policyRun struct {
	*Controller
	*engine.Run
	subject
	chooser *chooser
	before  *outcome
	doubted string
}

// evaluate fills in o, as far as it gets.
func (r *policyRun) evaluate(ctx context.Context, o *outcome) error {
	o.inputs.origin, o.inputs.place = versionOf(r.origin), r.place
	var err error
	if o.Policy = r.before.Policy; o.Policy == nil || !o.inputs.sameRule(r.before.inputs) {
		if o.Policy, err = policy.New(r.rule); err != nil {
			return status.Stall(invalidPolicyReason, fmt.Errorf("invalid policy: %w", err))
		}
	}
	if r.listing != nil {
		o.tags, o.listing, o.news, o.source = r.tags, r.listing.serial, r.listing.news, r.source
	}
	gates, err := r.gatesOf(ctx, r.Run, r.List(objects.ImageGate, r.Key.Namespace), r.Entry)
	if err != nil {
		return status.Fail(gateBlockedReason, err)
	}
	o.inputs.gates = choose.Fingerprint(gates)
	if r.scanErr != nil {
		return r.withoutListing(o)
	}

	occasion, due := r.occasion(o, len(gates) > 0)
	if !due {
		o.Basis, o.chosenAt = r.before.Basis, r.before.chosenAt
		return r.before.err
	}
	return r.choose(ctx, o, gates, occasion)
}

// errSuspended is the scanErr of a suspended repository whose tags are not at hand.
var errSuspended = errors.New("the repository is suspended")

// withoutListing holds the markers of a policy whose scan failed. As in Flux, an
// ImagePolicy that has chosen before stays Ready: its repository reports the fault.
func (r *policyRun) withoutListing(o *outcome) error {
	if r.scanner == r.Key {
		return r.scanErr
	}
	o.scanErr = r.scanErr
	if errors.Is(r.scanErr, errSuspended) {
		o.Reason = reason.New(reason.PolicySuspended, "%s is suspended", r.scanner).WithFix("resume it")
		return nil
	}
	o.Reason = reason.New(reason.PolicyFailing, "%s has no good scan", r.scanner)
	if r.before.err == nil && r.before.inputs.policy == o.inputs.policy && r.before.inputs.gates == o.inputs.gates {
		return nil
	}
	return status.Pending(imagev1.DependencyNotReadyReason, o.Reason.Err(r.scanErr))
}

// occasion says whether choosing again could give another answer, and why.
func (r *policyRun) occasion(o *outcome, gated bool) (choose.Occasion, bool) {
	before, now := r.before, r.options.Now()
	switch {
	case o.inputs != before.inputs || o.tags != before.tags || r.doubted != "" || r.Cause&(engine.Start|engine.Requested) != 0:
		return choose.News, true
	case o.news != before.news && (gated || r.follow > 0):
		return choose.News, true
	case o.listing != before.listing && gated, r.follow > 0 && !now.Before(before.chosenAt.Add(r.follow)):
		return choose.Scan, true
	}
	retry := before.err != nil && !errors.Is(before.err, policy.ErrNoMatch)
	return choose.Timer, retry || !before.Next.IsZero() && !now.Before(before.Next)
}

func (r *policyRun) choose(ctx context.Context, o *outcome, gates []choose.Gate, occasion choose.Occasion) error {
	ageGate := slices.IndexFunc(gates, func(g choose.Gate) bool { return g.MinimumAge > 0 })
	if err := r.recall(ctx); err != nil && ageGate >= 0 {
		return status.Fail(gateBlockedReason, reason.New(reason.ClocksUnreadable,
			"ImageGate %s holds every tag until the first-seen times can be read: %v", gates[ageGate].Name, err).Err(err))
	}
	memory := &r.chooser.memory
	if ageGate >= 0 && (r.chooser.edition != r.clocks.edition(r.subject) || o.inputs != r.before.inputs || r.Cause&engine.Start != 0) {
		r.chooser.edition = r.clocks.exchange(ctx, r.subject, o.Policy, memory)
	}
	if r.Cause&engine.Urgent != 0 {
		ctx = transport.Urgent(ctx)
	}
	pushed := r.listing.pushedAfter(r.before.listing)
	if r.rule.Chart {
		pushed = chartVersions(joinTags(pushed)).split()
	}
	var ranked []string
	if o.inputs == r.before.inputs && o.tags == r.before.tags {
		ranked = r.before.Ranked
	}
	o.chosenAt = r.options.Now()
	standing, err := choose.Choose(ctx, choose.Request{
		Name: r.name, Policy: o.Policy, Tags: r.contenders(o, gates), Ranked: ranked, Gates: gates, Source: r.source, Login: r.place.login,
		Occasion: occasion, Reflect: r.reflect, Pushed: pushed, Now: o.chosenAt, DryRun: r.options.DryRun,
		Verdicts: r.verdicts, Tenant: r.Key.Namespace, Listing: o.listing, Doubted: r.doubted, Afresh: r.Cause&engine.Requested != 0,
	}, memory)
	if ageGate >= 0 && memory.Started(o.chosenAt) {
		r.chooser.edition = r.clocks.exchange(ctx, r.subject, o.Policy, memory)
	}
	if len(memory.Seen) > 0 {
		r.memories.Save(r.Key, *memory)
	} else if len(memory.Chosen) > 0 {
		r.memories.SaveLazily(r.Key, choose.Memory{Repository: memory.Repository, Chosen: memory.Chosen})
	}
	o.Standing, o.Chosen = standing, memory.Chosen
	r.carryOver(o)
	return choiceFailure(o, err)
}

// contenders returns the tags among which the choice lies. Without gates, the
// last choice has beaten all the tags of its list, so only new ones can beat it.
func (r *policyRun) contenders(o *outcome, gates []choose.Gate) []string {
	before := r.before
	if len(gates) > 0 || before.Choice == nil || o.inputs != before.inputs || !r.tags.has(before.Choice.Tag) {
		return r.tags.split()
	}
	return append(r.tags.beyond(before.tags).split(), before.Choice.Tag)
}

// recall loads the policy's memory once. Until that works, it runs on what it has
// learnt itself, and the table merges the two when it saves.
func (r *policyRun) recall(ctx context.Context) error {
	ch := r.chooser
	if ch.memory.Repository != r.place.location {
		ch.memory = choose.Memory{Repository: r.place.location}
	}
	if ch.loaded && r.Cause&engine.Start == 0 { // after a spell as a follower, the leader's record is the newer
		return nil
	}
	stored, _, err := r.memories.Load(ctx, r.Key)
	if ch.loaded = err == nil; ch.loaded {
		ch.memory = choose.Merge(stored, ch.memory)
	}
	return err
}

// carryOver keeps what stays true from one choice to the next.
func (r *policyRun) carryOver(o *outcome) {
	switch before := r.before; {
	case o.Choice == nil:
		if len(o.Warnings) == 0 && before.Choice == nil && o.inputs == before.inputs {
			o.Warnings = before.Warnings
		}
	case before.Choice != nil && sameChoice(o.Choice, before.Choice):
		o.Choice.Noticed = before.Choice.Noticed
	case o.listing != before.listing:
		o.Choice.Noticed = r.listing.noticed
	default:
		o.Choice.Noticed = time.Now()
	}
}

// choiceFailure gives a failed choice Flux's reason, and the words that alerts match on.
func choiceFailure(o *outcome, err error) error {
	if err == nil {
		return nil
	}
	o.Reason = reasonOf(err)
	switch code := o.Reason.Code; {
	case code == reason.CouldNotCheck:
		return status.Fail(meta.FailedReason, err)
	case !errors.Is(err, policy.ErrNoMatch):
		return status.Fail(gateRefusedReason, err)
	case code == reason.NoTags:
		return status.Fail(imagev1.DependencyNotReadyReason, err)
	case code == reason.NotANumber:
		err = fmt.Errorf("failed to parse invalid numeric value: %w", err)
	case code == reason.FilteredOut:
		err = fmt.Errorf("version list argument cannot be empty: %w", err)
	default:
		err = fmt.Errorf("unable to determine latest version from provided list: %w", err)
	}
	return status.Fail(metav1.StatusFailure, err)
}
