package commits

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

// PullRequestFailedReason is the Ready reason of an automation whose pull requests are not as they should be.
const PullRequestFailedReason = "PullRequestFailed"

// pulls is a pass that proposes its changes as pull requests.
type pulls struct {
	*pass
	job automation.Job
	// base is the branch to merge into.
	base string
	*forgeState

	// planned is the job's dry run on the base.
	planned automation.Result
	// onBase holds the values that the base has.
	onBase map[place][]marker.Ref
	events []status.Event
}

// propose brings an automation's branches and pull requests in line with its policies.
func (p *pass) propose(ctx context.Context, job automation.Job) (engine.Result, error) {
	template := p.template
	if template.Spec.Suspend {
		return engine.Result{Message: fmt.Sprintf("nothing is pushed while %s is suspended", objects.KeyOf(template))}, nil
	}
	job, base, err := PullRequestJob(job, template)
	if err != nil {
		return engine.Result{}, err
	}
	s := &pulls{pass: p, job: job, base: base, onBase: map[place][]marker.Ref{}}
	plan := job
	plan.PushBranch, plan.Refspec, plan.Rebuild, plan.DryRun = base, "", false, true
	if s.planned, err = p.commitAll(ctx, plan, s.noteBase); err != nil {
		return engine.Result{}, err
	}
	s.planned.Branch, s.planned.Message = job.PushBranch, ""
	if job.DryRun {
		return p.conclude(job, s.planned, nil), nil
	}

	if s.forgeState, err = p.forgeOf(ctx, p.run, template, p.source, job.Remote.URL); err != nil {
		return engine.Result{}, status.Fail(PullRequestFailedReason, err)
	}
	err = s.syncAll(ctx)
	s.markWaiting()
	outcome := p.conclude(job, s.planned, s.list())
	outcome.Events = append(s.events, outcome.Events...)
	if err != nil {
		err = status.Fail(PullRequestFailedReason, err)
	}
	return outcome, err
}

func (p *pulls) noteBase(at place, now marker.Ref, d marker.Decision) marker.Decision {
	p.onBase[at] = append(p.onBase[at], now)
	return d
}

// PullRequestJob adapts an automation's job to a template, and returns the branch
// to merge into. It fails if the two cannot work together as they are written.
func PullRequestJob(job automation.Job, template *v1alpha1.PullRequestTemplate) (_ automation.Job, base string, err error) {
	base, isBranch := git.Branch(job.Checkout)
	if !isBranch {
		return job, "", status.Stall(PullRequestFailedReason,
			fmt.Errorf("%s needs a branch to merge into; check out a branch in the automation", objects.KeyOf(template)))
	}
	job.PushBranch, job.Rebuild = cmp.Or(job.PushBranch, "tagtide/"+template.Spec.AutomationRef.Name), true
	if template.Spec.PerPolicy && job.Refspec != "" {
		err = errors.New("perPolicy gives many branches, and git.push.refspec names one; remove either")
	}
	err = cmp.Or(err, job.Validate())
	for field, text := range map[string]string{"spec.title": template.Spec.Title, "spec.body": template.Spec.Body} {
		if _, bad := parseTemplate(text); bad != nil && err == nil {
			err = fmt.Errorf("%s: %w", field, bad)
		}
	}
	if err != nil {
		return job, "", status.Stall(PullRequestFailedReason, fmt.Errorf("%s: %w", objects.KeyOf(template), err))
	}
	return job, base, nil
}

// branchOf returns the branch that carries a policy's changes.
func (p *pulls) branchOf(policy objects.Key) string {
	if !p.template.Spec.PerPolicy {
		return p.job.PushBranch
	}
	parts := []string{p.job.PushBranch}
	if policy.Kind == objects.ChartPolicy {
		parts = append(parts, "chart")
	}
	if policy.Namespace != p.run.Key.Namespace {
		parts = append(parts, policy.Namespace)
	}
	return strings.Join(append(parts, policy.Name), "-")
}

// syncAll visits each branch that has changes to propose, or had them.
func (p *pulls) syncAll(ctx context.Context) error {
	wanted := map[string][]marker.Outcome{}
	for _, o := range p.planned.Updated() {
		name := p.branchOf(versionOf(o).Policy)
		wanted[name] = append(wanted[name], o)
	}
	branches := slices.Collect(maps.Keys(wanted))
	for branch, known := range p.branches {
		if known.pushed = false; known.State == pullOpen {
			branches = append(branches, branch)
		}
	}
	all, err := p.client.ListOpen(ctx, p.base)
	if err != nil {
		return err
	}
	open := map[string]forge.PullRequest{}
	for _, pr := range all {
		if open[pr.Head] = pr; stampOf(pr.Body).Automation == p.run.Key {
			branches = append(branches, pr.Head)
		}
	}
	slices.Sort(branches)

	var errs []error
	for _, name := range slices.Compact(branches) {
		if p.branches[name] == nil {
			p.branches[name] = &branch{PullRequest: v1alpha1.PullRequest{Branch: name}}
		}
		b := p.branches[name]
		if err := p.sync(ctx, b, open[name], wanted[name]); err != nil {
			errs = append(errs, fmt.Errorf("branch %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// sync brings one branch and its open pull request, which may be zero, in line.
func (p *pulls) sync(ctx context.Context, b *branch, open forge.PullRequest, updates []marker.Outcome) error {
	had := stampOf(open.Body)
	if _, exists := p.run.Peek().Get(had.Automation); exists && had.Automation != p.run.Key {
		return fmt.Errorf("it carries the pull request of %s; give each automation a git.push.branch of its own", had.Automation)
	}
	if err := p.learn(ctx, b, open); err != nil {
		return err
	}
	b.refused = nil
	wanted := slices.DeleteFunc(versionsOf(updates), func(v version) bool {
		if b.declined[v] != "" {
			b.refused = append(b.refused, refusal{v, b.declined[v]})
		}
		return b.declined[v] != ""
	})

	// A version leaves out the image's name, which the updates have.
	values := make([]string, len(updates))
	for i, o := range updates {
		values[i] = o.New
	}
	inputs := sha256.Sum256(fmt.Append(nil, wanted, values, had, open.HeadCommit, p.planned.Revision, p.template.Generation, p.automation.Generation))
	if inputs == b.synced || p.onlyUndecidedLeave(ctx, had.Versions, wanted) {
		return nil
	}
	job := p.job
	job.PushBranch, job.MergedRef, job.Memo = b.Branch, b.mergedRef, p.planned.Memo
	result, err := p.commit(ctx, job, p.revisionFor(b, len(wanted) > 0))
	if b.pushed = result.Commit != ""; b.pushed {
		p.planned.Commit, p.planned.Message = result.Commit, result.Message
		p.events = append(p.events, p.recordPush(job, result, err))
	}
	if err != nil {
		return err
	}

	b.left = map[version]reason.Reason{}
	for _, o := range result.Proposed {
		if o.Code == reason.GitForeignCommit {
			b.left[versionOf(o)] = o.Reason
		}
	}
	switch versions := versionsOf(result.Proposed); {
	case !result.Differs:
		err = p.withdraw(ctx, b, job, open)
	case len(versions) == 0:
		// All that is left on the branch is a person's work.
	case !slices.Equal(versions, had.Versions) || had.Template != p.template.Generation || b.pushed || b.unfinished:
		err = p.publish(ctx, b, job, open, result.Proposed)
		b.unfinished = err != nil
	}
	if err == nil {
		b.synced = inputs
	}
	return err
}

// revisionFor admits a branch's own versions, unless they were declined. A branch
// that cannot be rebuilt may still have a declined one: if it is proposing
// others, that goes back to the base's value, so as not to be merged with them.
func (p *pulls) revisionFor(b *branch, proposing bool) revision {
	return func(at place, now marker.Ref, d marker.Decision) marker.Decision {
		switch base := p.onBase[at]; {
		case p.branchOf(at.policy) != b.Branch:
			d.State = marker.Held
		case b.declined[version{at.policy, d.To.Tag, d.To.Digest}] == "":
		case proposing && now.Tag == d.To.Tag && len(base) > 0 && !slices.Contains(base, now):
			d.To = base[0]
		default:
			d.State = marker.Held
		}
		return d
	}
}

// learn reads a branch's closed pull requests, unless the same one is still open.
func (p *pulls) learn(ctx context.Context, b *branch, open forge.PullRequest) error {
	if b.declined != nil && b.Number == open.Number && b.State == pullOpen {
		return nil
	}
	closed, err := p.client.ListClosed(ctx, b.Branch, p.base, closedDepth)
	if err != nil {
		return err
	}
	b.declined = declinedIn(closed, open)
	for _, pr := range slices.Backward(closed) {
		if b.set(pr, pullClosed); pr.Merged {
			b.State, b.mergedRef = pullMerged, pr.HeadRef
		}
	}
	if open.Number != 0 {
		b.set(open, pullOpen)
	} else if b.State == pullOpen {
		b.State = pullClosed // it was deleted, or given another base
	}
	return nil
}

// onlyUndecidedLeave reports whether there is nothing new to propose, and some
// version would leave the pull request only because its policy is failing or
// suspended. An outage must not close pull requests.
func (p *pulls) onlyUndecidedLeave(ctx context.Context, had, wanted []version) bool {
	if slices.ContainsFunc(wanted, func(v version) bool { return !slices.Contains(had, v) }) {
		return false
	}
	return slices.ContainsFunc(had, func(v version) bool {
		if slices.Contains(wanted, v) || !p.scope.has(v.Policy) {
			return false
		}
		return p.decider.Standing(ctx, v.Policy).Choice == nil || p.decider.Err() != nil
	})
}

func (p *pulls) publish(ctx context.Context, b *branch, job automation.Job, open forge.PullRequest, outcomes []marker.Outcome) error {
	proposal, err := p.describe(ctx, job, outcomes, b.refused)
	if err != nil {
		return err
	}
	verb, pr := "updated", open
	if open.Number == 0 {
		verb = "opened"
		pr, err = p.client.Create(ctx, proposal)
	} else {
		pr, err = p.client.Update(ctx, open, proposal)
	}
	if err != nil {
		return err
	}
	b.set(pr, pullOpen)
	p.tell("%s pull request %s: %s", verb, pr.URL, proposal.Title)
	return nil
}

// withdraw ends a pull request that has nothing to merge. The branch of a
// declined one stays, so that it can be reopened.
func (p *pulls) withdraw(ctx context.Context, b *branch, job automation.Job, open forge.PullRequest) error {
	if open.Number != 0 {
		// With its versions gone from the stamp, this one will not count as declined.
		proposal := open.Proposal
		proposal.Body = stamp{Automation: p.run.Key, Declined: b.refused}.on(open.Body)
		if _, err := p.client.Update(ctx, open, proposal); err != nil {
			return err
		}
		if err := p.client.Close(ctx, open.Number, "These changes are no longer needed."); err != nil {
			return err
		}
		b.State = pullClosed
		p.tell("closed pull request %s, which is no longer needed", open.URL)
	}
	if len(b.refused) > 0 {
		return nil
	}
	_, err := p.opts.Updater.DeleteBranch(ctx, job)
	return err
}

func (p *pulls) tell(format string, args ...any) {
	p.events = append(p.events, status.Event{Severity: status.Info, Reason: "PullRequest", Message: fmt.Sprintf(format, args...)})
}

// markWaiting turns the planned updates that this run did not push into held values.
func (p *pulls) markWaiting() {
	p.proposed = map[objects.Key]v1alpha1.PullRequest{}
	for i := range p.planned.Outcomes {
		o := &p.planned.Outcomes[i]
		if o.State != marker.Updated {
			continue
		}
		v := versionOf(*o)
		b := cmp.Or(p.branches[p.branchOf(v.Policy)], &branch{})
		if b.State == pullOpen && b.declined[v] == "" && b.left[v].Code == "" {
			p.proposed[v.Policy] = b.PullRequest
		}
		switch {
		case b.declined[v] != "":
			o.Reason = reason.New(reason.VersionDeclined, "%s was declined in %s", v.Tag, b.declined[v]).WithFix("reopen that pull request, or wait for a newer version")
		case b.left[v].Code != "":
			o.Reason = b.left[v]
		case b.pushed:
			continue
		case b.State == pullOpen:
			o.Reason = reason.New(reason.AwaitingMerge, "%s waits in %s", v.Tag, b.URL).WithFix("merge it")
		default:
			o.Reason = reason.New(reason.AwaitingMerge, "%s has no pull request yet", v.Tag)
		}
		o.State, o.New = marker.Held, o.Old
	}
}
