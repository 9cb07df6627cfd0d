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
	tip, err := r.fetch(ctx, gitremote.Ref{Branch: r.branch})
	if errors.Is(err, git.ErrNoRef) {
		return nil
	}
	if err != nil {
		return err
	}
	// Gerrit never lists such a destination, and refuses a commit that it has been sent before.
	isNew := r.result.Commit == commit.String()
	if strings.HasPrefix(r.target, "refs/for/") && !isNew {
		if sent, err := r.repo.InReview(ctx, commit); sent || err != nil {
			return err
		}
	}
	destination, err := r.fetchListed(ctx, r.target)
	if err != nil || destination.Commit == commit {
		return err
	}
	if kept, err := r.repo.Descends(ctx, tip, commit); !kept {
		return err
	}

	dropped, err := r.divergence(ctx, destination.Commit, commit)
	if err != nil || dropped.fork == commit {
		return err
	}
	// Newer commits go along only if the destination has been merged in since.
	if !dropped.disposable() && commit != tip.Commit {
		commit = tip.Commit
		if dropped, err = r.divergence(ctx, destination.Commit, commit); err != nil {
			return err
		}
	}
	if !dropped.disposable() {
		return reason.New(reason.GitForeignCommit,
			"the refspec would overwrite commit %.7s at %s of %s, and with it someone else's work that branch %s lacks",
			destination.Commit, r.target, r.repo, r.branch).
			WithFix("merge %s into %s, or delete one of them", r.target, r.branch).Err(nil)
	}
	if err := r.askBeforeSending(ctx, dropped.fork, commit); err != nil {
		return err
	}
	old := cmp.Or(destination.Tag, destination.Commit)
	return r.update(ctx, git.Update{Ref: r.target, Old: old, New: commit, Options: r.PushOptions})
}

func (r *run) askBeforeSending(ctx context.Context, from, to git.Hash) error {
	if r.BeforeSend != nil {
		since := ""
		if !from.IsZero() {
			since = from.String()
		}
		if err := r.BeforeSend(ctx, since, to.String()); err != nil {
			return err
		}
	}
	if isRetry := r.result.Commit == ""; isRetry && r.BeforePush != nil {
		return r.BeforePush(ctx, r.result)
	}
	return nil
}
