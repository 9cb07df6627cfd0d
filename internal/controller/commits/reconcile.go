package commits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/controller/images"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/transport"
)

const (
	// startPatience is how long a new policy may keep an automation waiting.
	startPatience = time.Minute
	// burstPatience is how long a bump waits for other webhooks' scans that are under way.
	burstPatience = 200 * time.Millisecond
	// maxRechoices bounds the rounds lost to a writer who keeps changing the marked values.
	maxRechoices = 5
	// busyRetry follows a run that lost all its races. The server is well, and
	// backing off would only miss the gaps between the other writer's pushes.
	busyRetry = 2 * time.Second
)

// BlockedReason is the Ready reason of an automation that may not commit, since a gate may be lost.
const BlockedReason = "CommitsBlocked"

// Reconcile implements [engine.Handler].
func (c *Controller) Reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	outcome, err := c.reconcile(ctx, run)
	if errors.Is(err, engine.ErrWaiting) {
		return outcome, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failures[run.Key] = err; err != nil {
		delete(c.memories, run.Key)
	}
	outcome.Changed = true // only its template reads it
	return outcome, classify(err)
}

func (c *Controller) reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	a := run.Object.(*autov1.ImageUpdateAutomation)
	a.Status.LastAutomationRunTime = new(metav1.Now())

	if run.Cause&engine.Dependency != 0 && run.Cause&(engine.Start|engine.Spec|engine.Requested) == 0 &&
		run.Postpone(run.Since.Add(run.PolicyChangeDelay)) {
		return engine.Result{}, engine.ErrWaiting
	}
	if run.Cause&engine.Urgent != 0 {
		ctx = transport.Urgent(ctx)
		run.Lull(ctx, burstPatience, objects.ImageRepository, objects.ImagePolicy, objects.ChartPolicy)
	}
	scope, err := c.scopeOf(run, a)
	if err != nil {
		return engine.Result{}, err
	}
	// A webhook's bump does not wait for other policies: one with no choice yet holds its markers.
	if hurry := run.Cause&engine.Urgent != 0 && run.Cause&engine.Start == 0; !hurry && !run.AwaitFor(startPatience, scope.policies()...) {
		return engine.Result{}, engine.ErrWaiting
	}
	if block := run.Block(); block != nil {
		return engine.Result{}, status.Fail(BlockedReason, block.Err(nil))
	}
	template, err := templateOf(run)
	if err != nil {
		return engine.Result{}, err
	}
	source, err := c.source(run, a)
	if err != nil {
		return engine.Result{}, err
	}
	job, err := c.prepare(ctx, run, a, source)
	if err != nil {
		return engine.Result{}, err
	}

	started := time.Now()
	p := &pass{
		Controller: c, run: run, automation: a, source: source, template: template,
		scope: scope, decider: c.opts.Images.Decider(), memory: c.recall(run, a.Spec.Interval.Duration),
		journal: &journal{table: c.journals, key: run.Key},
	}
	job.Journal = p.journal
	var outcome engine.Result
	if template != nil {
		outcome, err = p.propose(ctx, job)
	} else {
		outcome, err = p.push(ctx, job)
	}
	// The values whose digests could not be looked up were held; the rest are in.
	if held := p.decider.Err(); err == nil && held != nil {
		err = status.Fail(autov1.UpdateFailedReason, held)
	}
	c.retain(run.Key, p.memory)
	if outcome.Next = a.Spec.Interval.Duration; err == nil && outcome.Next > 0 {
		// Bumps do not put off the next look at every marker.
		outcome.Next = max(outcome.Next-started.Sub(p.memory.since), time.Millisecond)
	}
	if errors.Is(err, git.ErrMoved) {
		outcome.Next = busyRetry
	}
	return outcome, err
}

// A pass is one run of one automation.
type pass struct {
	*Controller
	run        *engine.Run
	automation *autov1.ImageUpdateAutomation
	source     *sourcev1.GitRepository
	// template is nil without pull requests.
	template *v1alpha1.PullRequestTemplate
	journal  *journal
	memory   memory
	scope    scope
	decider  *images.Decider
	// proposed becomes [Report.Proposed].
	proposed map[objects.Key]v1alpha1.PullRequest
}

// push commits straight to the job's branch.
func (p *pass) push(ctx context.Context, job automation.Job) (engine.Result, error) {
	result, err := p.commitAll(ctx, job, nil)
	if err != nil && result.Commit == "" {
		return engine.Result{}, err
	}
	var pushed []status.Event
	if result.Commit != "" {
		pushed = append(pushed, p.recordPush(job, result, err))
	}
	outcome := p.conclude(job, result, nil)
	outcome.Events = append(pushed, outcome.Events...)
	return outcome, err
}

// A revision has the last word on a decision to write a group of markers.
type revision func(at place, now marker.Ref, d marker.Decision) marker.Decision

// A place is one policy's markers in one file.
type place struct {
	policy objects.Key
	file   string
}

// commitAll is commit for the one job of a pass that decides for every policy, and so keeps the memory.
func (p *pass) commitAll(ctx context.Context, job automation.Job, revise revision) (automation.Result, error) {
	job.Memo = p.memory.memo
	result, err := p.commit(ctx, job, revise)
	p.memory.memo = result.Memo
	return result, err
}

// commit runs the job, with its decisions revised if revise is set. Where
// another writer changed a marked value meanwhile, that writer may know better,
// so the policies scan and choose again first.
func (p *pass) commit(ctx context.Context, job automation.Job, revise revision) (automation.Result, error) {
	job.Decide = func(ctx context.Context, file string, g marker.Group) marker.Decision {
		policy := PolicyOf(g.Kind, g.Namespace, g.Policy)
		if !p.scope.has(policy) {
			return notMine
		}
		decision := p.decider.Decide(ctx, policy, g)
		if decision.State != "" && p.decider.Standing(ctx, policy).Choice == nil {
			p.memory.unsure[policy] = true
		}
		if revise != nil && decision.State == "" {
			return revise(place{policy, file}, g.Current, decision)
		}
		return decision
	}
	job.Message = func(updated []marker.Outcome, standard string) (string, error) {
		text, err := render(p.automation.Spec.GitSpec.Commit.MessageTemplate, p.automation, updated)
		if err != nil {
			return "", fmt.Errorf("git.commit.messageTemplate: %w", err)
		}
		return withTrailers(cmp.Or(strings.TrimSpace(text), standard), p.trailers(ctx, updated)), nil
	}
	job.BeforePush = func(ctx context.Context, result automation.Result) error { return p.beforePush(ctx, job, result) }
	for round := 0; ; round++ {
		result, err := p.journal.run(ctx, p.opts.Updater, job)
		if !errors.Is(err, automation.ErrValueChanged) || round == maxRechoices {
			return result, err
		}
		if err := p.opts.Images.Refresh(ctx, policiesOf(result.Updated())...); err != nil {
			return automation.Result{}, err
		}
		p.decider, job.Memo = p.opts.Images.Decider(), automation.Memo{}
	}
}

// beforePush makes sure that what held when the commit was made still holds.
func (p *pass) beforePush(ctx context.Context, job automation.Job, result automation.Result) error {
	if p.opts.Confirm != nil {
		report := p.report(job, result)
		report.Diff = result.Diff()
		if err := p.opts.Confirm(ctx, report); err != nil {
			return err
		}
	}
	if p.opts.CheckPush != nil {
		if err := p.opts.CheckPush(ctx); err != nil {
			return status.Pending(BlockedReason, err)
		}
	}
	if block := p.run.Block(); block != nil {
		return status.Fail(BlockedReason, block.Err(nil))
	}
	if key, changed := p.changedMeanwhile(); changed {
		return status.Pending(autov1.UpdateFailedReason, fmt.Errorf("%s changed during the run, so nothing was pushed", key))
	}
	if err := p.decider.Recheck(ctx); err != nil {
		return status.Fail(autov1.UpdateFailedReason, err)
	}
	return nil
}

// changedMeanwhile names an object that says where to push, if it is no longer as the run read it.
// A template that is applied together with its automation often comes a moment after it.
func (p *pass) changedMeanwhile() (objects.Key, bool) {
	read := []objects.Object{p.automation, p.source}
	if p.template != nil {
		read = append(read, p.template)
	}
	for _, obj := range read {
		key := objects.KeyOf(obj)
		if now, ok := p.run.Peek().Get(key); !ok || now.Object.GetGeneration() != obj.GetGeneration() {
			return key, true
		}
	}
	for _, entry := range p.run.Peek().List(objects.PullRequestTemplate, p.run.Key.Namespace) {
		if mayName(entry, p.run.Key) && (p.template == nil || entry.Key != objects.KeyOf(p.template)) {
			return entry.Key, true
		}
	}
	return objects.Key{}, false
}

// trailers say who signed what the commit ships.
func (p *pass) trailers(ctx context.Context, updated []marker.Outcome) (lines []string) {
	seen := map[string]bool{}
	for _, policy := range policiesOf(updated) {
		for _, line := range p.decider.Standing(ctx, policy).Trailers() {
			if !seen[line] {
				seen[line], lines = true, append(lines, line)
			}
		}
	}
	return lines
}

func policiesOf(outcomes []marker.Outcome) []objects.Key {
	policies := make([]objects.Key, len(outcomes))
	for i, o := range outcomes {
		policies[i] = PolicyOf(o.Kind, o.Namespace, o.Policy)
	}
	slices.SortFunc(policies, objects.Key.Compare)
	return slices.Compact(policies)
}

// recordPush puts a push into the status, and returns its event. An error beside it is the refspec's.
func (p *pass) recordPush(job automation.Job, result automation.Result, err error) status.Event {
	a := p.automation
	a.Status.LastPushCommit, a.Status.LastPushTime = result.Commit, new(metav1.Now())
	if p.opts.Pushed != nil {
		p.opts.Pushed(p.report(job, result))
	}
	refspec := ""
	if job.Refspec != "" && err == nil {
		refspec = fmt.Sprintf(" and refspecs '%s'", job.Refspec)
	}
	return status.Event{Severity: status.Info, Reason: meta.SucceededReason,
		Message: fmt.Sprintf("pushed commit '%.7s' to branch '%s'%s\n%s", result.Commit, result.Branch, refspec, result.Message)}
}

// conclude puts what became of the markers into the status, the events and the report.
func (p *pass) conclude(job automation.Job, result automation.Result, pullRequests []v1alpha1.PullRequest) engine.Result {
	a := p.automation
	report := p.report(job, result)
	report.Markers, report.PullRequests, report.Proposed = p.outcomes(p.run, result), pullRequests, p.proposed
	if job.DryRun {
		report.Diff = result.Diff()
	}
	p.remember(report)

	a.Status.ObservedSourceRevision, a.Status.ObservedPolicies = result.Revision, p.observed()
	outcome := engine.Result{Message: "repository up-to-date", Events: announce(a, report)}
	if dead := report.Count(marker.Dead); dead > 0 {
		outcome.Message += fmt.Sprintf("; dead markers: %d (see the %s condition)", dead, DeadMarkersCondition)
	}
	return outcome
}

func (p *pass) observed() autov1.ObservedPolicies {
	entries := p.run.Peek().List(objects.ImagePolicy, p.run.Key.Namespace)
	observed := make(autov1.ObservedPolicies, len(entries))
	for _, entry := range entries {
		if policy := entry.Object.(*imagev1.ImagePolicy); policy.Status.LatestRef != nil && p.scope.selects(policy) {
			observed[policy.Name] = autov1.ImageRef(*policy.Status.LatestRef)
		}
	}
	return observed
}
