package automation

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// lookup returns what the journal holds for a commit of the push branch: its
// parent and fingerprint, or "" if the branch was not only ours at that commit.
func (r *run) lookup(ctx context.Context, commit git.Hash) (string, error) {
	if r.Journal == nil || commit.IsZero() {
		return "", nil
	}
	change, err := r.Journal.Lookup(ctx, r.branch, commit.String())
	if err != nil {
		return "", fmt.Errorf("looking up whose commits are on branch %s: %w", r.branch, err)
	}
	return change, nil
}

// recorder returns a function that records a commit of w. It records the
// branch's head again first, so that failed pushes cannot crowd it out.
func (r *run) recorder(ctx context.Context, w *work, head git.Hash, headChange string) func(git.Hash) error {
	if r.Journal == nil {
		return nil
	}
	return func(commit git.Hash) (err error) {
		if headChange != "" {
			err = r.Journal.Record(ctx, r.branch, head.String(), headChange)
		}
		return errors.Join(err, r.Journal.Record(ctx, r.branch, commit.String(), w.parent.String()+" "+w.fingerprint()))
	}
}

// fingerprint covers the changed files before and after. It stays the same when
// the base moves, unless the base touches one of them, which may conflict.
func (w *work) fingerprint() string {
	h := sha256.New()
	for _, e := range w.edits {
		fmt.Fprintf(h, "%q %d %d %s%s", e.Path, len(e.Old), len(e.New), e.Old, e.New)
	}
	return fmt.Sprintf("%.16x", h.Sum(nil))
}

// onPushBranch commits to a branch other than the one checked out. With trustCache
// it appends without a fetch, as [run.onCheckout] does. It never rebuilds without one.
func (r *run) onPushBranch(ctx context.Context, trustCache bool) error {
	checkedOut, isBranch := git.Branch(r.Checkout)
	if head, cached := r.repo.Cached(gitremote.Ref{Branch: r.branch}); cached && trustCache && isBranch && !r.Rebuild {
		if w, err := r.edit(ctx, head.Commit, r.branch); err == nil && len(w.edits) > 0 {
			err := r.extend(ctx, w, git.Update{Old: head.Commit, Beside: git.Heads + checkedOut})
			if base, _ := r.repo.Cached(r.Checkout); r.result.Commit != "" {
				base.Commit = r.repo.Listed(git.Heads + checkedOut)
				r.result.Revision = base.String()
			}
			return err
		}
	}
	base, err := r.repo.Fetch(ctx, r.Checkout)
	if err == nil && r.Checkout.Commit != "" {
		_, err = r.repo.Refs(ctx) // a cached commit is resolved without them
	}
	if err != nil {
		return err
	}
	r.result.Revision = base.String()
	head := r.repo.Listed(git.Heads + r.branch)
	if r.Rebuild {
		return r.propose(ctx, base, head)
	}
	var w *work
	if head.IsZero() {
		w, err = r.edit(ctx, base.Commit, "")
	} else {
		w, err = r.editHead(ctx, head)
	}
	if err != nil {
		return err
	}
	return r.extend(ctx, w, git.Update{Old: head})
}

// extend adds w to the push branch, which is at u.Old.
func (r *run) extend(ctx context.Context, w *work, u git.Update) error {
	var record func(git.Hash) error
	// Appending is safe without the journal, so its failure stops nothing.
	if change, _ := r.lookup(ctx, u.Old); u.Old.IsZero() || change != "" {
		record = r.recorder(ctx, w, u.Old, change)
	}
	_, err := r.push(ctx, w, u, record)
	return err
}

// editHead edits on top of the push branch.
func (r *run) editHead(ctx context.Context, head git.Hash) (*work, error) {
	if !r.repo.Has(head) {
		now, err := r.repo.Fetch(ctx, gitremote.Ref{Branch: r.branch})
		if errors.Is(err, git.ErrNoRef) || err == nil && now.Commit != head {
			return nil, git.ErrMoved
		} else if err != nil {
			return nil, err
		}
	}
	return r.edit(ctx, head, r.branch)
}

// propose makes the push branch hold what the base lacks.
func (r *run) propose(ctx context.Context, base git.Revision, head git.Hash) error {
	change, err := r.lookup(ctx, head)
	if err != nil {
		return err
	}
	w, err := r.edit(ctx, base.Commit, "")
	if err != nil {
		return err
	}
	proposed, differs := slices.Clone(w.updated), len(w.edits) > 0
	builtOn, fingerprint, ours := strings.Cut(change, " ")
	current := ours && fingerprint == w.fingerprint()
	// A branch that was merged is spent, whoever wrote it: starting again from the base loses nothing.
	merged := head.IsZero() || head == r.repo.Listed(r.MergedRef)
	if !merged && (!ours || current && builtOn != base.Commit.String()) {
		if merged, err = r.repo.Descends(ctx, base, head); err != nil {
			return err
		}
	}
	record := r.recorder(ctx, w, head, change)
	switch {
	case merged:
	case current:
		w = w.applied()
	case !ours:
		record = nil
		if w, err = r.editHead(ctx, head); err != nil {
			return err
		}
		if differs = keepCarried(proposed, w.outcomes(), r.branch); !differs {
			if differs, err = r.treesDiffer(base.Commit, head); err != nil {
				return err
			}
		}
	}
	if _, err := r.push(ctx, w, git.Update{Old: head}, record); err != nil {
		return err
	}
	r.result.Proposed, r.result.Differs = proposed, differs
	return nil
}

// keepCarried holds the updates that someone else's branch, whose outcomes are
// given, does not get: it may be older than their markers, or hold them. It
// reports whether any is left.
func keepCarried(proposed, onBranch []marker.Outcome, branch string) (left bool) {
	type value struct{ setter, tag string }
	carried := map[value]bool{}
	for _, o := range onBranch {
		carried[value{o.Setter, o.To.Tag}] = true // To is empty unless the branch has it
	}
	for i := range proposed {
		o := &proposed[i]
		if carried[value{o.Setter, o.To.Tag}] {
			left = true
			continue
		}
		o.State, o.New = marker.Held, o.Old
		o.Reason = reason.New(reason.GitForeignCommit, "%s is not proposed: branch %s has someone else's commits, and lacks or holds this marker", o.To.Tag, branch).
			WithFix("merge the base into that branch, or delete it")
	}
	return left
}

func (r *run) treesDiffer(a, b git.Hash) (bool, error) {
	treeA, errA := r.repo.Root(a)
	treeB, errB := r.repo.Root(b)
	return treeA != treeB, errors.Join(errA, errB)
}

// DeleteBranch deletes the job's push branch if its journal shows that the
// branch holds only the job's own commits, and reports whether it did.
func (u *Updater) DeleteBranch(ctx context.Context, job Job) (deleted bool, err error) {
	s, err := job.settings()
	if err != nil || s.direct || job.DryRun {
		return false, err
	}
	r := &run{Job: job, settings: s, updater: u}
	err = u.use(ctx, r, func() error {
		refs, err := r.repo.Refs(ctx)
		if err != nil {
			return err
		}
		head := refs[git.Heads+r.branch]
		if change, err := r.lookup(ctx, head); change == "" {
			return err
		}
		err = r.update(ctx, git.Update{Ref: git.Heads + r.branch, Old: head})
		if deleted = err == nil; errors.Is(err, git.ErrMoved) {
			return nil
		}
		return err
	})
	return deleted, err
}
