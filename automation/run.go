package automation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

const (
	// maxAttempts bounds the races that one run may lose.
	maxAttempts = 15
	// settleTimeout bounds the look at a branch after a push to it has timed
	// out, so that a server that hangs does not cost a second timeout.
	settleTimeout = 5 * time.Second
)

// run is a job under way.
type run struct {
	Job
	settings
	updater *Updater
	repo    *git.Repo

	// known holds the latest looks, and stale the policies for which they may not hold.
	known *look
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
	err = u.use(ctx, r, func() error {
		if err := r.commit(ctx); err != nil || r.DryRun || r.target == "" || r.result.Unsent == "" {
			return err
		}
		if err := r.pushRefspec(ctx, plumbing.NewHash(r.result.Unsent)); err != nil {
			return err
		}
		r.result.Unsent = ""
		return nil
	})
	if r.reported != nil {
		r.result.Outcomes, r.result.Memo = r.reported.outcomes(), Memo{path: s.path, root: r.known}
	}
	return r.result, err
}

func (r *run) commit(ctx context.Context) error {
	for attempt := 1; r.result.Commit == ""; attempt++ {
		var err error
		if r.direct {
			err = r.onCheckout(ctx, attempt == 1 && !r.DryRun)
		} else {
			err = r.onPushBranch(ctx, attempt == 1 && !r.DryRun)
		}
		if !errors.Is(err, git.ErrMoved) {
			return err
		}
		if attempt == maxAttempts {
			return reason.New(reason.GitBranchMoved, "others pushed to branch %s of %s first, %d times in a row", r.branch, r.repo, attempt).
				WithFix("run again, or set git.push.branch to a quieter branch").Err(err)
		}
		select {
		case <-time.After(rand.N(time.Duration(attempt-1)*20*time.Millisecond + 1)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// onCheckout commits to the branch that is checked out. With trustCache it
// fetches only if the cached head needs no change: the push checks the head anyway.
func (r *run) onCheckout(ctx context.Context, trustCache bool) error {
	var w *work
	base, cached := r.repo.Cached(r.Checkout)
	if cached && trustCache {
		w, _ = r.edit(ctx, base.Commit, "") // an error comes again below, unless the head was stale
	}
	if w == nil || len(w.edits) == 0 {
		var err error
		if base, err = r.repo.Fetch(ctx, r.Checkout); err != nil {
			return err
		}
		if w == nil || w.parent != base.Commit {
			if w, err = r.edit(ctx, base.Commit, ""); err != nil {
				return err
			}
		}
	}
	pushed, err := r.push(ctx, w, git.Update{Old: base.Commit}, nil)
	base.Commit = cmp.Or(pushed, base.Commit)
	r.result.Revision = base.String()
	return err
}

// push reports w, and if it changes anything moves the branch from u.Old to a new
// commit. It calls record, if set, with that commit before the server can have it.
func (r *run) push(ctx context.Context, w *work, u git.Update, record func(git.Hash) error) (git.Hash, error) {
	result := &r.result
	r.reported, result.Outcomes, result.edits, result.Message = w, slices.Clone(w.updated), w.edits, ""
	if len(w.edits) == 0 {
		return git.Hash{}, nil
	}
	err := checkRace(r.tried[w.branch], w)
	r.tried[w.branch] = w
	if err == nil {
		result.Message, err = r.message(w)
	}
	if err != nil || r.DryRun {
		return git.Hash{}, err
	}
	if r.BeforePush != nil {
		if err := r.BeforePush(ctx, *result); err != nil {
			return git.Hash{}, err
		}
	}
	draft, err := r.draft(w)
	if err == nil && record != nil {
		err = record(draft.Hash)
	}
	if err == nil {
		u.Ref, u.New, u.Draft, u.Options = git.Heads+r.branch, draft.Hash, draft, r.PushOptions
		err = r.update(ctx, u)
	}
	if err != nil {
		return git.Hash{}, err
	}
	result.Commit = draft.Hash.String()
	if r.target != "" {
		result.Unsent = result.Commit
	}
	if !r.Rebuild {
		// The next run starts from this commit. What is not read now, it reads itself.
		r.known = w.applied().root
		_, _ = r.index(ctx, draft.Hash, w.branch)
	}
	return draft.Hash, nil
}

func (r *run) draft(w *work) (*git.Draft, error) {
	change := git.Change{
		Parent: w.parent, Files: make(map[string][]byte, len(w.edits)),
		Name: cmp.Or(r.AuthorName, "tagtide"), Email: r.AuthorEmail, When: time.Now(), Message: r.result.Message,
	}
	for _, e := range w.edits {
		change.Files[e.Path] = e.New
	}
	if r.Signer != nil {
		change.Sign = r.Signer.Sign
	}
	return r.repo.Draft(change)
}

// update pushes u. After a failure it asks the reference what happened, since
// servers word a lost race as they like and an answer can get lost.
func (r *run) update(ctx context.Context, u git.Update) error {
	failure := r.repo.Push(ctx, u)
	if !errors.Is(failure, git.ErrSent) || ctx.Err() != nil {
		return failure
	}
	if errors.Is(failure, context.DeadlineExceeded) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, settleTimeout)
		defer cancel()
	}
	refs, err := r.repo.Refs(ctx)
	now := refs[u.Ref]
	if err != nil || now == u.Old {
		return failure
	}
	landed := now == u.New
	if u.Draft != nil && !now.IsZero() {
		// The draft is in the cache after this only if it is in the branch.
		if _, err := r.repo.Fetch(ctx, gitremote.Ref{Name: u.Ref}); err == nil && r.repo.Has(u.New) {
			landed = true
		}
	}
	if landed {
		return nil
	}
	return fmt.Errorf("%s of %s: %w", u.Ref, r.repo, git.ErrMoved)
}

// checkRace fails if an update would replace a value that the writer who won the race has just set.
func checkRace(lost, w *work) error {
	if lost == nil {
		return nil
	}
	edited := map[string]bool{}
	for _, e := range w.edits {
		edited[e.Path] = true
	}
	type site struct{ file, setter, value string }
	seen, marked := map[site]bool{}, map[site]bool{}
	for _, o := range lost.outcomes() {
		if edited[o.File] {
			seen[site{o.File, o.Setter, o.Old}], marked[site{file: o.File, setter: o.Setter}] = true, true
		}
	}
	for _, o := range w.updated {
		if marked[site{file: o.File, setter: o.Setter}] && !seen[site{o.File, o.Setter, o.Old}] {
			return reason.New(reason.MarkedValueRaced, "someone has just set %s:%d to %q", o.File, o.Line, o.Old).
				WithFix("run again, to choose afresh").Err(ErrValueChanged)
		}
	}
	return nil
}
