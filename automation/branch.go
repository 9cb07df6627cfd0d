package automation

import (
	"context"
	"errors"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// onPushBranch commits to a branch other than the one checked out. The checkout is
// decided first in any case: its markers and holds are the ones that count.
func (r *run) onPushBranch(ctx context.Context) error {
	base, branch, err := r.fetchBoth(ctx)
	if err != nil {
		return err
	}
	r.result.Revision = base.String()
	w, err := r.editCheckout(ctx, base.Commit)
	if err != nil {
		return err
	}
	if r.Rebuild {
		return r.propose(ctx, w, branch)
	}
	spent, err := r.isSpent(ctx, branch, base.Commit)
	if err != nil {
		return err
	}
	if !spent {
		if w, err = r.editBranch(ctx, branch.head, w); err != nil {
			return err
		}
	}
	_, err = r.push(ctx, w, branch.head, r.recorder(ctx, w, branch))
	return err
}

// fetchBoth fetches the checkout and the push branch, and finds what the branch adds to it.
func (r *run) fetchBoth(ctx context.Context) (base git.Revision, branch divergence, err error) {
	if base, err = r.fetch(ctx, r.Checkout); err != nil {
		return base, branch, err
	}
	if r.Checkout.Commit != "" {
		// A cached commit is resolved without the list of references.
		if _, err := r.repo.Refs(ctx); err != nil {
			return base, branch, err
		}
	}
	head, err := r.fetchListed(ctx, git.Heads+r.branch)
	if errors.Is(err, git.ErrNoRef) {
		err = git.ErrMoved
	}
	if err != nil {
		return base, branch, err
	}
	branch, err = r.divergence(ctx, head.Commit, base.Commit)
	return base, branch, err
}

// fetchListed returns a reference as it was last listed, and zero if it was not. It
// asks the server only if the cache lacks that commit.
func (r *run) fetchListed(ctx context.Context, ref string) (git.Revision, error) {
	if r.repo.Listed(ref).IsZero() {
		return git.Revision{}, nil
	}
	v := r.repo.ListedRevision(ref)
	if !r.repo.Has(v.Commit) {
		return r.fetch(ctx, gitremote.Ref{Name: ref})
	}
	r.ancestry.Add(v)
	return v, nil
}

// isSpent reports whether the push branch has nothing left to give, so that it can start
// again from the base: it is absent or merged, or its own commits were squashed or rebased into the base.
func (r *run) isSpent(ctx context.Context, branch divergence, base git.Hash) (bool, error) {
	if branch.merged() || !branch.own {
		return branch.merged(), nil
	}
	differences, err := r.differences(ctx, branch)
	if err != nil {
		return false, err
	}
	onBase, err := r.index(ctx, base, "")
	if err != nil {
		return false, err
	}
	for _, d := range differences {
		brought, err := r.valuesBrought(ctx, d)
		if err != nil {
			return false, err
		}
		found, _ := onBase.find(d.Path)
		for _, v := range valuesOf(found.file) {
			delete(brought, v)
		}
		if len(brought) > 0 {
			return false, nil
		}
	}
	return true, nil
}

func (r *run) differences(ctx context.Context, branch divergence) ([]git.Difference, error) {
	atFork, errFork := r.repo.Root(branch.fork)
	atHead, errHead := r.repo.Root(branch.head)
	if err := errors.Join(errFork, errHead); err != nil {
		return nil, err
	}
	return r.repo.Diff(ctx, atFork, atHead)
}

type markedValue struct {
	policy
	marker.Ref
}

func valuesOf(f *marker.File) []markedValue {
	if f == nil {
		return nil
	}
	values := make([]markedValue, len(f.Groups))
	for i, g := range f.Groups {
		values[i] = markedValue{policy{g.Kind, g.Namespace, g.Policy}, g.Current}
	}
	return values
}

// valuesBrought returns the marked values that a file has gained.
func (r *run) valuesBrought(ctx context.Context, d git.Difference) (map[markedValue]bool, error) {
	if d.Old.IsZero() || d.New.IsZero() || !marker.Handles(d.Path, r.AllFileTypes) {
		return nil, nil
	}
	if err := r.repo.Need(ctx, []git.Hash{d.Old, d.New}); err != nil {
		return nil, err
	}
	x := &indexer{repo: r.repo}
	before, errBefore := x.file(d.Old, d.Path)
	after, errAfter := x.file(d.New, d.Path)
	count := map[markedValue]int{}
	for _, v := range valuesOf(before) {
		count[v]--
	}
	brought := map[markedValue]bool{}
	for _, v := range valuesOf(after) {
		count[v]++
		if count[v] > 0 {
			brought[v] = true
		}
	}
	return brought, errors.Join(errBefore, errAfter)
}

// propose makes the push branch hold w, which is what the base lacks.
func (r *run) propose(ctx context.Context, w *work, branch divergence) error {
	proposed, differs := slices.Clone(w.updated), len(w.edits) > 0
	// A branch that was merged is spent, whoever wrote it: starting again from the base loses nothing.
	merged := branch.merged() || branch.head == r.mergedCommit()
	var err error
	switch {
	case merged:
	case branch.own:
		var current bool
		if current, err = r.carries(ctx, branch, w); current {
			w = w.applied()
		}
	default:
		base := w.parent
		if w, err = r.editBranch(ctx, branch.head, w); err != nil {
			return err
		}
		if differs = keepCarried(proposed, w.outcomes(), r.branch); !differs {
			differs, err = r.treesDiffer(base, branch.head)
		}
	}
	if err != nil {
		return err
	}
	if _, err := r.push(ctx, w, branch.head, r.recorder(ctx, w, branch)); err != nil {
		return err
	}
	r.result.Proposed, r.result.Differs = proposed, differs
	return nil
}

func (r *run) mergedCommit() git.Hash {
	if plumbing.IsHash(r.MergedRef) {
		return plumbing.NewHash(r.MergedRef)
	}
	return r.repo.Listed(r.MergedRef)
}

// carries reports whether the branch makes exactly w's edits. That stays so when the
// base moves, unless the base touches one of those files, which may conflict.
func (r *run) carries(ctx context.Context, branch divergence, w *work) (bool, error) {
	differences, err := r.differences(ctx, branch)
	if err != nil || len(differences) != len(w.edits) {
		return false, err
	}
	made := map[string][2]git.Hash{}
	for _, d := range differences {
		made[d.Path] = [2]git.Hash{d.Old, d.New}
	}
	for _, e := range w.edits {
		if made[e.Path] != [2]git.Hash{blobHash(e.Old), blobHash(e.New)} {
			return false, nil
		}
	}
	return true, nil
}

func blobHash(content []byte) git.Hash { return plumbing.ComputeHash(plumbing.BlobObject, content) }

// keepCarried holds the updates that someone else's branch, whose outcomes are
// given, does not get: it may be older than their markers, or hold them. It
// reports whether any is left.
func keepCarried(proposed, onBranch []marker.Outcome, branch string) (left bool) {
	type value struct{ setter, text string }
	carried := map[value]bool{}
	for _, o := range onBranch {
		carried[value{o.Setter, o.New}] = true
	}
	for i := range proposed {
		o := &proposed[i]
		if carried[value{o.Setter, o.New}] {
			left = true
			continue
		}
		o.State, o.New = marker.Held, o.Old
		o.Reason = reason.New(reason.GitForeignCommit, "%s is not proposed: branch %s has someone else's commits, and lacks or holds this marker",
			o.To.Tag, branch).WithFix("merge the base into that branch, or delete it")
	}
	return left
}

func (r *run) treesDiffer(a, b git.Hash) (bool, error) {
	treeA, errA := r.repo.Root(a)
	treeB, errB := r.repo.Root(b)
	return treeA != treeB, errors.Join(errA, errB)
}

// DeleteBranch deletes the job's push branch if its journal shows that the branch's last
// commit is the job's own, and all else on it is that too or is in the checkout. It
// reports whether it did.
func (u *Updater) DeleteBranch(ctx context.Context, job Job) (deleted bool, err error) {
	s, err := job.settings()
	if err != nil || s.direct || job.DryRun {
		return false, err
	}
	r := &run{Job: job, settings: s, updater: u}
	err = u.use(ctx, r, func(ctx context.Context) error {
		_, branch, err := r.fetchBoth(ctx)
		if err != nil || !branch.disposable() {
			return err
		}
		if builtOn, err := r.builtOn(ctx, branch.head); builtOn.IsZero() {
			return err
		}
		err = r.update(ctx, git.Update{Ref: git.Heads + r.branch, Old: branch.head})
		deleted = err == nil
		return err
	})
	if errors.Is(err, git.ErrMoved) {
		return false, nil
	}
	return deleted, err
}
