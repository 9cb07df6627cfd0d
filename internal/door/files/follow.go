package files

import (
	"context"
	"time"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/support/pace"
	"github.com/tagtide/tagtide/internal/support/sleep"
	"github.com/tagtide/tagtide/internal/upstream"
)

var _ commits.Rules = (*Door)(nil)

// Edition implements [commits.Rules].
func (d *Door) Edition() uint64 { return d.branch.Edition() }

// HasRead implements [commits.Rules].
func (d *Door) HasRead(ctx context.Context, repo *git.Repo, url, branch string, commit git.Hash) (bool, error) {
	return d.branch.HasRead(ctx, repo, url, branch, commit)
}

// Pushed implements [commits.Rules].
func (d *Door) Pushed(base, commit git.Hash) { d.branch.Pushed(base, commit) }

// CatchUp reads the objects at the tip of their branch, for an automation that has
// met a commit which may have changed them. It returns once they run.
func (d *Door) CatchUp(ctx context.Context, remote gitremote.Remote, met git.Hash) error {
	if d.branch.IsCleared(met) {
		return nil // Another automation was quicker, or has just pushed it.
	}
	isStale, err := d.branch.PollAt(ctx, remote)
	if err != nil || !isStale {
		return err
	}
	d.applying.Lock()
	defer d.applying.Unlock()
	if !d.branch.IsCleared(met) {
		d.reload(ctx)
	}
	return context.Cause(ctx)
}

// Announce takes a webhook's word of a push, and reports whether it concerns the objects' branch.
func (d *Door) Announce(push upstream.Event) bool {
	if !d.branch.Concerns(push) {
		return false
	}
	signal(d.announced)
	return true
}

// signal leaves one wish in a channel that has room for one.
func signal(wishes chan<- struct{}) {
	select {
	case wishes <- struct{}{}:
	default:
	}
}

// poll looks at the objects' branch after each webhook and interval, until ctx ends.
func (d *Door) poll(ctx context.Context) {
	var storm pace.Storm
	lastFailure := ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(d.branch.Interval()):
		case <-d.announced:
			delay, _ := storm.Next(time.Now())
			if !sleep.For(ctx, delay) {
				return
			}
		}
		isStale, err := d.branch.Poll(ctx)
		if isStale {
			d.lockAndReload(ctx)
		}
		switch {
		case err == nil || ctx.Err() != nil:
			lastFailure = ""
		case err.Error() != lastFailure:
			lastFailure = err.Error()
			d.log.Error("the objects may be out of date, since their branch cannot be read", "error", err)
		}
	}
}
