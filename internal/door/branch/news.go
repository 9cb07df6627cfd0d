package branch

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/upstream"
)

// HasRead reports whether the objects in use do justice to a commit of some branch: it is
// not their branch, or has not touched their files since they were read. It makes no request.
func (f *Follower) HasRead(ctx context.Context, repo *git.Repo, url, branch string, commit git.Hash) (bool, error) {
	inUse, b := f.current()
	if inUse == nil || !b.is(url, branch) {
		return true, nil
	}
	touched, isKnown, err := b.inputsTouched(ctx, repo, b.cleared, commit)
	if err != nil || !isKnown || len(touched) > 0 {
		return false, err
	}
	f.Pushed(b.cleared, commit)
	return true, nil
}

// Pushed is told of a commit that changes no rule of another, such as tagtide's own on top of it.
func (f *Follower) Pushed(base, commit git.Hash) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inUse != nil && f.inUse.cleared == base {
		f.inUse.cleared = commit
	}
}

// IsCleared reports whether a commit is the last that was found to need no load.
func (f *Follower) IsCleared(commit git.Hash) bool {
	_, b := f.current()
	return b.cleared == commit
}

// inputsTouched returns the inputs in which two commits differ. They are not known if the cache lacks the first.
func (b *basis) inputsTouched(
	ctx context.Context, repo *git.Repo, from, to git.Hash,
) (touched []git.Difference, isKnown bool, err error) {
	if from == to {
		return nil, true, nil
	}
	if !repo.Has(from) {
		return nil, false, nil
	}
	before, err := repo.Root(from)
	if err != nil {
		return nil, false, err
	}
	after, err := repo.Root(to)
	if err != nil {
		return nil, false, err
	}
	touched, err = repo.Diff(ctx, before, after)
	return slices.DeleteFunc(touched, func(d git.Difference) bool {
		isLink := d.OldMode == filemode.Symlink || d.NewMode == filemode.Symlink
		return !isLink && !b.inputs.Covers(filepath.Join(b.root, d.Path))
	}), true, err
}

// Poll fetches the objects' branch, if they have one, and reports whether they must be loaded again.
func (f *Follower) Poll(ctx context.Context) (isStale bool, err error) {
	inUse, b := f.current()
	if inUse == nil {
		return false, nil
	}
	remote, err := f.remoteOf(ctx, b.target)
	if err != nil {
		return false, err
	}
	return f.PollAt(ctx, remote)
}

// PollAt is Poll through an automation's remote, whose cache it brings up to date.
func (f *Follower) PollAt(ctx context.Context, remote gitremote.Remote) (isStale bool, err error) {
	inUse, b := f.current()
	if inUse == nil || !git.SameRepository(b.url, remote.URL) {
		return false, nil
	}
	err = f.Access.Upstreams.UseGit(ctx, remote, func(repo *git.Repo) error {
		at, err := f.fetchIn(ctx, repo, remote, b.branch)
		if err == nil {
			isStale, err = f.isBehind(ctx, repo, inUse, at.Commit)
		}
		return err
	})
	hasMoved := b.position != nil && b.position.hasMoved(b.root)
	return isStale || hasMoved, err
}

// isBehind moves a basis on to a commit, unless that takes a load.
func (f *Follower) isBehind(ctx context.Context, repo *git.Repo, inUse *basis, commit git.Hash) (bool, error) {
	latest, b := f.current()
	if latest != inUse || b.isProvisional {
		return true, nil
	}
	byOthers, isKnown, err := b.inputsTouched(ctx, repo, b.cleared, commit)
	if err != nil || !isKnown || len(byOthers) > 0 {
		return true, err
	}
	// tagtide's own commits change no rule, but may have bumped a source that it serves.
	bumped, isKnown, err := b.inputsTouched(ctx, repo, b.loaded, commit)
	if err != nil || !isKnown {
		return true, err
	}
	for _, d := range bumped {
		if !isWorkload(ctx, repo, d) {
			return true, nil
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	inUse.loaded, inUse.cleared = commit, commit
	return false, nil
}

// isWorkload leaves it to the load to report a file that cannot be read.
func isWorkload(ctx context.Context, repo *git.Repo, d git.Difference) bool {
	if !d.NewMode.IsRegular() || repo.Need(ctx, []git.Hash{d.New}) != nil {
		return false
	}
	content, err := repo.Raw(d.New)
	return err == nil && gitops.IsWorkload(d.Path, content)
}

// Interval returns the time between two polls.
func (f *Follower) Interval() time.Duration {
	if inUse, b := f.current(); inUse != nil {
		return b.interval
	}
	return maxInterval
}

// Concerns reports whether a push may have changed the objects.
func (f *Follower) Concerns(push upstream.Event) bool {
	inUse, b := f.current()
	if inUse == nil {
		return false
	}
	interest := upstream.Interest{GitURL: b.url, Follows: func(ref string) bool { return ref == git.Heads+b.branch }}
	return len(upstream.NewInterests(slices.Values([]upstream.Interest{interest})).Match(push)) > 0
}
