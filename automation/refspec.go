package automation

import (
	"context"
	"strings"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// pushRefspec sends a commit of the push branch on to the refspec's destination, unless that has no need of it.
func (r *run) pushRefspec(ctx context.Context, commit git.Hash) error {
	tip, err := r.repo.Fetch(ctx, gitremote.Ref{Branch: r.branch})
	if err != nil {
		return err
	}
	old := r.repo.Listed(r.target)
	// Gerrit never lists such a destination, and refuses a commit that it has been sent before.
	if old == commit || strings.HasPrefix(r.target, "refs/for/") && r.repo.InReview(commit) {
		return nil
	}
	if tip.Commit != commit {
		// The branch has gone on. Its newer commits are not ours to send, and the
		// destination may have followed some of them.
		if kept, err := r.repo.Descends(ctx, tip, commit); !kept {
			return err
		}
		if tip.Commit = old; r.repo.Has(old) {
			if passed, err := r.repo.Descends(ctx, tip, commit); passed || err != nil {
				return err
			}
		}
		tip.Commit = commit
	}
	if err := r.mayReplace(ctx, old, tip); err != nil {
		return err
	}
	return r.update(ctx, git.Update{Ref: r.target, Old: old, New: commit, Options: r.PushOptions})
}

// mayReplace fails if moving the refspec's destination from old to v would lose someone's commit.
func (r *run) mayReplace(ctx context.Context, old git.Hash, v git.Revision) error {
	if change, err := r.lookup(ctx, old); err != nil || old.IsZero() || change != "" {
		return err
	}
	if ok, err := r.repo.Descends(ctx, v, old); ok || err != nil {
		return err
	}
	return reason.New(reason.GitForeignCommit, "the refspec would overwrite commit %.7s at %s of %s, which branch %s lacks", old, r.target, r.repo, r.branch).
		WithFix("merge %s into %s, or delete one of them", r.target, r.branch).Err(nil)
}
