package pulls

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/plan"
	"github.com/tagtide/tagtide/reason"
)

// round is one round of upkeep.
type round struct {
	*Desk
	Settings
	Result
	repository Repository

	// open holds the open pull requests into the base, and existing the automation's branches. Both go by branch.
	open     map[string]forge.PullRequest
	existing map[string]Branch
	// read holds the branches whose closed pull requests have been asked for, with how that went.
	read map[string]error
	// refused lists, by branch, the declined versions that the plan would otherwise write.
	refused map[string][]refusal
	// wanted holds the plan's updates by branch, and pushed the branches that this round has pushed to.
	wanted map[string][]marker.Outcome
	pushed map[string]bool
}

// Upkeep brings an automation's branches and pull requests in line with its plan. One
// branch that fails stops no other.
func (d *Desk) Upkeep(ctx context.Context, s Settings, repository Repository) (Result, error) {
	r := &round{Desk: d, Settings: s, repository: repository, read: map[string]error{}, pushed: map[string]bool{}}
	err := r.run(ctx)
	r.PullRequests = d.list()
	if r.Planned != nil {
		r.markWaiting()
	}
	return r.Result, err
}

func (r *round) run(ctx context.Context) error {
	all, forgeErr := r.forge.ListOpen(ctx, r.Base)
	if forgeErr != nil {
		// What is in Git can be reported all the same.
		planned, err := r.repository.Plan(ctx, nil, r.holdDeclined)
		if err == nil {
			r.Planned = &planned
		}
		return cmp.Or(err, forgeErr)
	}
	r.open = map[string]forge.PullRequest{}
	var ours []string
	for _, pr := range all {
		r.open[pr.Head] = pr
		if stampOf(pr.Body).Automation == r.Automation {
			ours = append(ours, pr.Head)
		}
	}
	existing, err := r.repository.Branches(ctx, ours, r.Head)
	if err != nil {
		return err
	}
	ours = slices.DeleteFunc(ours, func(name string) bool { return !r.owns(name, existing[name], true) })
	maps.DeleteFunc(existing, func(name string, b Branch) bool {
		return !r.owns(name, b, slices.Contains(ours, name))
	})
	r.existing = existing
	if err := r.plan(ctx, ours); err != nil {
		return err
	}
	var failures []error
	for _, name := range r.branchesToVisit(ours) {
		if err := r.visit(ctx, r.branch(name)); err != nil {
			failures = append(failures, fmt.Errorf("branch %s: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

// plan makes the plan, and again if a branch that it wants turns out to have declined versions.
func (r *round) plan(ctx context.Context, open []string) error {
	var proposed []ledger.Change
	for _, name := range open {
		proposed = append(proposed, r.existing[name].Changes...)
	}
	for {
		r.refused = map[string][]refusal{}
		planned, err := r.repository.Plan(ctx, proposed, r.holdDeclined)
		if err != nil {
			return err
		}
		r.Planned, r.wanted = &planned, map[string][]marker.Outcome{}
		for _, o := range planned.Updated() {
			name := r.BranchOf(versionOf(o).Policy)
			r.wanted[name] = append(r.wanted[name], o)
		}
		if !r.learnOfDeclines(ctx) {
			return nil
		}
	}
}

// learnOfDeclines reads the closed pull requests of the branches that the plan concerns,
// and reports whether that has changed which versions are declined.
func (r *round) learnOfDeclines(ctx context.Context) (changed bool) {
	for _, name := range slices.Concat(slices.Collect(maps.Keys(r.wanted)), slices.Collect(maps.Keys(r.refused))) {
		b := r.branch(name)
		before := b.declined
		_ = r.readClosed(ctx, b) // its visit reports a failure
		changed = changed || !maps.Equal(before, b.declined)
	}
	return changed
}

// holdDeclined holds a version whose pull request a person has closed.
func (r *round) holdDeclined(m *plan.Move) (reason.Reason, bool) {
	v := Version{m.Policy.Key, m.To.Tag, m.To.Digest}
	name := r.BranchOf(v.Policy)
	b := r.branches[name]
	if b == nil || b.declined[v] == "" {
		return reason.Reason{}, false
	}
	if found := (refusal{v, b.declined[v]}); r.refused != nil && !slices.Contains(r.refused[name], found) {
		r.refused[name] = append(r.refused[name], found)
	}
	return reason.New(reason.VersionDeclined, "%s was declined in %s", v.Tag, b.declined[v]).
		WithFix("reopen that pull request, or wait for a newer version"), true
}

// readClosed reads a branch's closed pull requests once a round, unless the same one is still open.
func (r *round) readClosed(ctx context.Context, b *branchState) error {
	if err, asked := r.read[b.Branch]; asked {
		return err
	}
	open := r.open[b.Branch]
	if b.declined != nil && b.Number == open.Number && b.State == Open {
		return nil
	}
	closed, err := r.forge.ListClosed(ctx, b.Branch, r.Base, closedDepth)
	r.read[b.Branch] = err
	if err != nil {
		return err
	}
	b.declined = declinedIn(closed, open)
	for _, pr := range slices.Backward(closed) {
		b.set(pr, Closed)
		if pr.Merged {
			b.State, b.merged = Merged, pr
		}
	}
	if open.Number != 0 {
		b.set(open, Open)
	} else if b.State == Open {
		b.State = Closed // it was deleted, or given another base
	}
	return nil
}

// branchesToVisit returns each branch that has changes to propose, or had them.
func (r *round) branchesToVisit(open []string) []string {
	names := slices.Concat(open, slices.Collect(maps.Keys(r.wanted)), slices.Collect(maps.Keys(r.existing)))
	for name, b := range r.branches {
		if b.State == Open {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// visit brings one branch and its pull request in line.
func (r *round) visit(ctx context.Context, b *branchState) error {
	open, wanted := r.open[b.Branch], r.wanted[b.Branch]
	had := stampOf(open.Body)
	if had.Automation != r.Automation && r.Exists(had.Automation) {
		return fmt.Errorf("it carries the pull request of %s; give each automation a git.push.branch of its own",
			had.Automation)
	}
	if err := r.readClosed(ctx, b); err != nil {
		return err
	}
	if len(wanted) == 0 && had.Automation != r.Automation {
		// A pull request that a person has opened from the branch is theirs to close.
		if open.Number != 0 {
			return nil
		}
		return r.withdraw(ctx, b, open)
	}
	inputs := r.inputsOf(open, wanted)
	if inputs == b.synced {
		return nil
	}
	err := r.sync(ctx, b, open)
	if err == nil {
		b.synced = inputs
	}
	return err
}

// inputsOf differs whenever syncing a branch again might do something.
func (r *round) inputsOf(open forge.PullRequest, wanted []marker.Outcome) [sha256.Size]byte {
	text := fmt.Append(nil, open.Body, open.HeadCommit, r.Planned.Revision, r.templateID(), r.Generation)
	for _, o := range wanted {
		text = fmt.Append(text, o.File, o.Line, o.New, o.To)
	}
	return sha256.Sum256(text)
}

func (r *round) sync(ctx context.Context, b *branchState, open forge.PullRequest) error {
	carries := func(policy objects.Key) bool { return r.BranchOf(policy) == b.Branch }
	result, err := r.repository.Push(ctx, b.Branch, carries, b.merged)
	r.pushed[b.Branch] = result.Commit != ""
	if err != nil {
		return err
	}
	b.left = map[Version]reason.Reason{}
	for _, o := range result.Proposed {
		if o.Code == reason.GitForeignCommit {
			b.left[versionOf(o)] = o.Reason
		}
	}
	if !result.Differs {
		return r.withdraw(ctx, b, open)
	}
	diff, err := r.diffOf(ctx, b.Branch, result)
	if err != nil {
		return err
	}
	if len(diff.Changes) == 0 && !diff.More {
		return r.withdraw(ctx, b, open)
	}
	proposed := slices.DeleteFunc(result.Proposed, func(o marker.Outcome) bool { return o.State != marker.Updated })
	if len(proposed) == 0 && open.Number == 0 {
		return nil // all that is on the branch is a person's work
	}
	return r.publish(ctx, b, open, describe(diff, proposed))
}

// diffOf returns what a branch changes after a push to it.
func (r *round) diffOf(ctx context.Context, name string, pushed automation.Result) (Branch, error) {
	if diff, known := r.existing[name]; known && pushed.Commit == "" {
		return diff, nil
	}
	branches, err := r.repository.Branches(ctx, []string{name}, "")
	return branches[name], err
}

// publish opens a pull request, or rewrites one whose text does not describe its diff.
func (r *round) publish(ctx context.Context, b *branchState, open forge.PullRequest, d description) (err error) {
	next := stamp{
		Automation: r.Automation, Versions: d.proposed, Template: r.templateID(), Diff: d.id(),
		Declined: r.refused[b.Branch],
	}
	had := stampOf(open.Body)
	upToDate := slices.Equal(next.Versions, had.Versions) && next.Template == had.Template && next.Diff == had.Diff
	if upToDate && !r.pushed[b.Branch] && !b.unfinished {
		return nil
	}
	defer func() { b.unfinished = err != nil }()
	proposal, err := r.proposal(ctx, b.Branch, d)
	if err != nil {
		return err
	}
	proposal.Body = next.on(proposal.Body)
	var pr forge.PullRequest
	verb := "updated"
	if open.Number == 0 {
		verb = "opened"
		pr, err = r.forge.Create(ctx, proposal)
	} else {
		pr, err = r.forge.Update(ctx, open, proposal)
	}
	if err != nil {
		return err
	}
	b.set(pr, Open)
	r.tell("%s pull request %s: %s", verb, pr.URL, proposal.Title)
	return nil
}

// withdraw closes a pull request that has nothing to merge, and deletes its branch. The
// branch of a declined one stays, so that it can be reopened.
func (r *round) withdraw(ctx context.Context, b *branchState, open forge.PullRequest) error {
	refused := r.refused[b.Branch]
	if open.Number != 0 {
		// With its versions gone from the stamp, this one will not count as declined.
		proposal := open.Proposal
		proposal.Body = stamp{Automation: r.Automation, Declined: refused}.on(open.Body)
		if _, err := r.forge.Update(ctx, open, proposal); err != nil {
			return err
		}
		if err := r.forge.Close(ctx, open.Number, "These changes are no longer needed."); err != nil {
			return err
		}
		b.State = Closed
		r.tell("closed pull request %s, which is no longer needed", open.URL)
	}
	if _, exists := r.existing[b.Branch]; !exists || len(refused) > 0 {
		return nil
	}
	return r.repository.Delete(ctx, b.Branch)
}

// markWaiting turns the planned updates that this round did not push into held values.
func (r *round) markWaiting() {
	r.Waiting = map[objects.Key]v1alpha1.PullRequest{}
	for i := range r.Planned.Outcomes {
		o := &r.Planned.Outcomes[i]
		if o.State != marker.Updated {
			continue
		}
		v := versionOf(*o)
		b := r.branch(r.BranchOf(v.Policy))
		why, isLeft := b.left[v]
		if b.State == Open && !isLeft {
			r.Waiting[v.Policy] = b.PullRequest
		}
		switch {
		case isLeft:
		case r.pushed[b.Branch]:
			continue
		case b.State == Open:
			why = reason.New(reason.AwaitingMerge, "%s waits in %s", v.Tag, b.URL).WithFix("merge it")
		default:
			why = reason.New(reason.AwaitingMerge, "%s has no pull request yet", v.Tag)
		}
		o.State, o.New, o.Reason = marker.Held, o.Old, why
	}
}
