package commits

import (
	"context"
	"errors"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/git"
)

// Rules is a door whose objects may stand in a branch that automations check out.
type Rules interface {
	// Edition returns a number that rises whenever the objects have changed.
	Edition() uint64
	// HasRead reports whether the objects do justice to a commit of a branch. It makes no request.
	HasRead(ctx context.Context, repo *git.Repo, url, branch string, commit git.Hash) (bool, error)
	// CatchUp fetches that branch, and returns once the engine has its objects or holds all commits.
	CatchUp(ctx context.Context, remote gitremote.Remote, met git.Hash) error
	// Pushed is told of an automation's commit on top of base, which needs no reading.
	Pushed(base, commit git.Hash)
}

// errRulesUnread ends a use of Git, so that the objects can be read.
var errRulesUnread = errors.New("the branch's objects keep changing")

// rulesState is what a run knows of the objects' branch.
type rulesState struct {
	// edition is that of the objects when the run began.
	edition uint64
	// base is the commit that was checked last.
	base git.Hash
}

func (c *Controller) edition() uint64 {
	if c.opts.Rules == nil {
		return 0
	}
	return c.opts.Rules.Edition()
}

// checkRules fails unless the run began with objects that do justice to a commit. A push
// lands only on the commit that it was made for, so no later one gets by.
func (b *bump) checkRules(ctx context.Context, commit git.Hash) error {
	branch, isBranch := git.Branch(b.job.Checkout)
	if b.opts.Rules == nil || !isBranch {
		return nil
	}
	b.rules.base = commit
	hasRead, err := b.opts.Rules.HasRead(ctx, git.Borrow(ctx).Repo, b.job.Remote.URL, branch, commit)
	switch {
	case err != nil:
		return err
	case b.edition() != b.rules.edition:
		return engine.ErrWaiting // The run starts again, with the new objects.
	case !hasRead:
		return errRulesUnread
	}
	return nil
}

func (b *bump) catchUp(ctx context.Context) error {
	if err := b.opts.Rules.CatchUp(ctx, b.job.Remote, b.rules.base); err != nil {
		return err
	}
	if b.edition() != b.rules.edition {
		return engine.ErrWaiting
	}
	return nil
}

func (b *bump) noteOwnCommit(result automation.Result) {
	branch, _ := git.Branch(b.job.Checkout)
	if b.opts.Rules != nil && result.Commit != "" && result.Branch == branch {
		b.opts.Rules.Pushed(b.rules.base, plumbing.NewHash(result.Commit))
	}
}
