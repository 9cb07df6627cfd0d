package automation

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/support/sleep"
	"github.com/tagtide/tagtide/reason"
)

// maxAttempts bounds the races that one run may lose.
const maxAttempts = 15

// run is a job under way.
type run struct {
	Job
	settings
	updater *Updater
	repo    *git.Repo
	// ancestry is the history of all that the run has fetched.
	ancestry *git.Ancestry

	// known holds the latest looks, and stale the policies for which they may not hold.
	known looks
	stale map[policy]bool

	result Result
	// reported is the work that result speaks of.
	reported *work
	// tried holds the last attempt to push, by the branch that it started from, as in work.
	tried map[string]*work
}

// Run edits the marked values and pushes them as one commit, if any change.
// When another writer gets in first, it edits again on top of their commit.
// When ctx ends, a push that is under way has a few seconds to finish.
func (u *Updater) Run(ctx context.Context, job Job) (Result, error) {
	if job.Decide == nil {
		return Result{Unsent: job.Unsent}, errNoDecide
	}
	s, err := job.settings()
	if err != nil {
		return Result{Unsent: job.Unsent}, err
	}
	r := &run{Job: job, settings: s, updater: u, result: Result{Branch: s.branch, Unsent: job.Unsent}, tried: map[string]*work{}}
	r.known, r.stale = job.Memo.open(s.path)
	err = u.use(ctx, r, func(ctx context.Context) error {
		if err := r.commit(ctx); err != nil {
			return err
		}
		return r.deliver(ctx)
	})
	if r.reported != nil {
		r.result.Outcomes = r.reported.outcomes()
		r.result.Memo = r.memo()
	}
	return r.result, err
}

// references returns those that the run reads beside its checkout, so that one list has them all.
func (r *run) references() []string {
	refs := []string{git.Heads + r.branch}
	if r.target != "" {
		refs = append(refs, r.target)
	}
	if r.MergedRef != "" && !plumbing.IsHash(r.MergedRef) {
		refs = append(refs, r.MergedRef)
	}
	return refs
}

// memo leaves out the look at a push branch that the run did not end on, which has missed its news.
func (r *run) memo() Memo {
	m := Memo{path: r.path, known: r.known}
	if r.reported.branch == "" || r.Rebuild {
		m.known.branch = nil
	}
	return m
}

// deliver sends an unsent commit to the job's refspec.
func (r *run) deliver(ctx context.Context) error {
	if r.DryRun || r.target == "" || r.result.Unsent == "" {
		return nil
	}
	if err := r.pushRefspec(ctx, plumbing.NewHash(r.result.Unsent)); err != nil {
		return err
	}
	r.result.Unsent = ""
	return nil
}

func (r *run) commit(ctx context.Context) error {
	for attempt := 1; r.result.Commit == ""; attempt++ {
		var err error
		if r.direct {
			err = r.onCheckout(ctx, attempt == 1 && !r.DryRun)
		} else {
			err = r.onPushBranch(ctx)
		}
		if !errors.Is(err, git.ErrMoved) {
			return err
		}
		if attempt == maxAttempts {
			return reason.New(reason.GitBranchMoved, "others pushed to branch %s of %s first, %d times in a row", r.branch, r.repo, attempt).
				WithFix("run again, or set git.push.branch to a quieter branch").Err(err)
		}
		if attempt > 1 && !sleep.For(ctx, rand.N(time.Duration(attempt-1)*20*time.Millisecond)) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// fetch fetches a revision, whose history the run can then read.
func (r *run) fetch(ctx context.Context, ref gitremote.Ref) (git.Revision, error) {
	v, err := r.repo.Fetch(ctx, ref)
	if err == nil {
		r.ancestry.Add(v)
	}
	return v, err
}

// onCheckout commits to the branch that is checked out. With trustCache it
// fetches only if the cached head needs no change: the push checks the head anyway.
func (r *run) onCheckout(ctx context.Context, trustCache bool) error {
	var w *work
	var err error
	base, cached := r.repo.Cached(r.Checkout)
	if cached && trustCache {
		r.ancestry.Add(base)
		// Any other error comes again below, unless the head was stale.
		if w, err = r.editCheckout(ctx, base.Commit); isSurveyError(err) {
			return err
		}
	}
	if w == nil || len(w.edits) == 0 {
		if base, err = r.fetch(ctx, r.Checkout); err != nil {
			return err
		}
	}
	if w == nil || w.parent != base.Commit {
		if w, err = r.editCheckout(ctx, base.Commit); err != nil {
			return err
		}
	}
	pushed, err := r.push(ctx, w, base.Commit, nil)
	base.Commit = cmp.Or(pushed, base.Commit)
	r.result.Revision = base.String()
	return err
}
