package branch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// Origin says what a checkout of [Options.From] would. It knows the default branch after the first load.
func (f *Follower) Origin() checkout.Info {
	f.mu.Lock()
	defer f.mu.Unlock()
	return checkout.Info{URL: checkout.PublicURL(f.From), Branch: f.tip.Name}
}

// loadRemote reads the paths from a branch that is not checked out.
func (f *Follower) loadRemote(ctx context.Context, loader *gitops.Loader) Reading {
	source := &sourcev1.GitRepository{Spec: sourcev1.GitRepositorySpec{URL: f.From}}
	b := &basis{root: remoteRoot, interval: maxInterval}
	url := f.Access.Logins.GitURL(f.From)
	b.target = target{url: url, branch: f.Origin().Branch, source: source, secrets: &gitops.Set{}}
	r, err := f.readRemote(ctx, loader, b)
	if err != nil {
		r = Reading{Err: fmt.Errorf("cannot read the objects of %s: %w", transport.Redact(f.From), err)}
		b.isProvisional = true
	}
	b.inputs = maps.Clone(r.Inputs)
	// What is left can be watched.
	maps.DeleteFunc(r.Inputs, func(path string, _ bool) bool { return strings.HasPrefix(path, remoteRoot) })
	if r.Err == nil {
		b.interval = shortestInterval(b.target, f.writersIn(r.Set))
	} else if inUse, last := f.current(); inUse != nil {
		b.interval = last.interval
	}
	r.basis = b
	return r
}

// readRemote fills in b's branch and commits. It fails if Git does.
func (f *Follower) readRemote(ctx context.Context, loader *gitops.Loader, b *basis) (r Reading, err error) {
	at := f.lastTip(b.target)
	if at.Commit.IsZero() {
		if at.remote, err = f.remoteOf(ctx, b.target); err != nil {
			return r, err
		}
	}
	err = f.Access.Upstreams.UseGit(ctx, at.remote, func(repo *git.Repo) error {
		if !repo.Has(at.Commit) {
			if at, err = f.fetchNamed(ctx, repo, at); err != nil {
				return err
			}
		}
		all, err := filesAt(ctx, repo, at.Commit)
		if err != nil {
			return err
		}
		contents := &blobs{ctx: ctx, repo: repo, remote: all}
		for _, given := range loader.Paths {
			contents.named = append(contents.named, filepath.ToSlash(filepath.Clean(given)))
		}
		disk := newOverlay(remoteRoot, contents, all)
		disk.origin = new(f.Origin())
		r = loadOverlay(ctx, loader, disk)
		b.branch = at.Name
		b.loaded, b.cleared = at.Commit, at.Commit
		return contents.failure
	})
	return r, err
}

// fetchNamed fetches the branch that was fetched before, or that the options name, or else the default one.
func (f *Follower) fetchNamed(ctx context.Context, repo *git.Repo, last tip) (_ tip, err error) {
	branch := last.Name
	if branch == "" {
		branch = strings.TrimPrefix(f.Branch, git.Heads)
	}
	if branch == "" {
		if branch, err = repo.DefaultBranch(ctx); err != nil {
			return last, err
		}
	}
	if branch == "" {
		return last, errors.New("it has no default branch; name one with --branch")
	}
	fetched, err := f.fetchIn(ctx, repo, last.remote, branch)
	if errors.Is(err, git.ErrNoRef) {
		return last, reason.New(reason.GitNoSuchRef, "it has no branch %q", branch).WithFix("correct --branch").Err(nil)
	}
	if err != nil {
		return last, err
	}
	return fetched, nil
}
