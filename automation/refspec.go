package automation

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// pushRefspec sends a commit of the push branch on to the refspec's destination,
// unless the destination has it, or the branch no longer does.
func (r *run) pushRefspec(ctx context.Context, commit git.Hash) error {
	tip, err := r.repo.Fetch(ctx, gitremote.Ref{Branch: r.branch})
	if errors.Is(err, git.ErrNoRef) {
		return nil
	} else if err != nil {
		return err
	}
	old, retry := r.repo.Listed(r.target), r.result.Commit == ""
	// Gerrit never lists such a destination, and refuses a commit that it has been sent before.
	if old == commit || strings.HasPrefix(r.target, "refs/for/") && r.repo.InReview(commit) {
		return nil
	}
	if kept, err := r.repo.Descends(ctx, tip, commit); !kept {
		return err
	}
	if !old.IsZero() && (retry || tip.Commit != commit) {
		destination, err := r.repo.Fetch(ctx, gitremote.Ref{Name: r.target})
		if err != nil {
			return err
		}
		if passed, err := r.repo.Descends(ctx, destination, commit); passed || err != nil {
			return err
		}
		old = cmp.Or(destination.Tag, destination.Commit)
	}

	// Newer commits go along only if the destination has been merged in since.
	next := tip
	next.Commit = commit
	err = r.mayReplace(ctx, old, next)
	if why, _ := reason.Of(err); why.Code == reason.GitForeignCommit && next != tip {
		next, err = tip, r.mayReplace(ctx, old, tip)
	}
	if err == nil && retry && r.BeforePush != nil {
		err = r.BeforePush(ctx, r.result)
	}
	if err != nil {
		return err
	}
	return r.update(ctx, git.Update{Ref: r.target, Old: old, New: next.Commit, Options: r.PushOptions})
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
