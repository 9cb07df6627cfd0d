package automation

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/internal/git"
)

// A divergence is what one commit's history has that another's lacks.
type divergence struct {
	// head is the first commit. fork is where its history parts from the other's, or zero.
	head, fork git.Hash
	// own says that all the commits between them are the job's own.
	own bool
}

// merged reports whether the other history lacks nothing.
func (d divergence) merged() bool { return d.head == d.fork }

// disposable reports whether the reference at head can be moved with no loss of anyone else's commit.
func (d divergence) disposable() bool { return d.merged() || d.own }

// divergence finds what head's history has that kept's lacks. Both must have been fetched.
func (r *run) divergence(ctx context.Context, head, kept git.Hash) (d divergence, err error) {
	d.head = head
	if head.IsZero() {
		return d, nil
	}
	if d.fork, err = r.ancestry.MergeBase(ctx, kept, head); err != nil || d.merged() {
		return d, err
	}
	for commit := head; commit != d.fork; {
		builtOn, err := r.builtOn(ctx, commit)
		if err != nil {
			return d, err
		}
		if builtOn.IsZero() || builtOn == commit {
			// A journal may step over the fork, where only some of the commits were merged.
			if commit != head {
				d.own, err = r.ancestry.Contains(ctx, kept, commit)
			}
			return d, err
		}
		commit = builtOn
	}
	d.own = true
	return d, nil
}

// builtOn returns the commit on top of which the job made an unbroken run of its own
// up to this one. It is zero if the commit is not known as the job's own.
func (r *run) builtOn(ctx context.Context, commit git.Hash) (git.Hash, error) {
	if r.Journal == nil || commit.IsZero() {
		return git.Hash{}, nil
	}
	change, err := r.Journal.Lookup(ctx, r.branch, commit.String())
	if err != nil {
		return git.Hash{}, fmt.Errorf("looking up whose commits are on branch %s: %w", r.branch, err)
	}
	first, _, _ := strings.Cut(change, " ")
	return plumbing.NewHash(first), nil
}

// recorder returns a function that records a commit of w, which will replace or follow
// the branch's head. It records that head again first, so that failed pushes cannot crowd it out.
func (r *run) recorder(ctx context.Context, w *work, branch divergence) func(git.Hash) error {
	appends := w.branch != ""
	if r.Journal == nil || appends && !branch.own {
		return nil
	}
	builtOn := w.parent
	if appends {
		builtOn = branch.fork
	}
	return func(commit git.Hash) (err error) {
		if branch.own {
			err = r.Journal.Record(ctx, r.branch, branch.head.String(), branch.fork.String())
		}
		return errors.Join(err, r.Journal.Record(ctx, r.branch, commit.String(), builtOn.String()))
	}
}
