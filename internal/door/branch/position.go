package branch

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
)

// A branch is polled as often as its automations and their sources ask, within these bounds.
const (
	minInterval = time.Second
	maxInterval = 30 * time.Second
)

// A writer is an automation that checks out a branch.
type writer struct {
	target
	key        objects.Key
	pushBranch string
	interval   time.Duration
}

// writersIn counts those that are suspended too, since the remote may resume them.
func (f *Follower) writersIn(set *gitops.Set) (writers []writer) {
	all := set.All()
	for _, entry := range set.Entries {
		a, isAutomation := entry.Object.(*autov1.ImageUpdateAutomation)
		if !isAutomation || a.Spec.GitSpec == nil {
			continue
		}
		source, hasSource := all[commits.SourceKey(a)].Object.(*sourcev1.GitRepository)
		if !hasSource {
			continue
		}
		job, _ := commits.Job(a, source) // The remote may have mended what is wrong with it.
		branch, isBranch := git.Branch(job.Checkout)
		if !isBranch {
			continue
		}
		url := f.Access.Logins.GitURL(source.Spec.URL)
		interval := cmp.Or(a.Spec.Interval.Duration, maxInterval)
		writers = append(writers, writer{
			target:     target{url: url, branch: branch, source: source, secrets: set},
			key:        entry.Key,
			pushBranch: job.PushBranch,
			interval:   min(interval, cmp.Or(source.Spec.Interval.Duration, maxInterval)),
		})
	}
	return writers
}

func shortestInterval(t target, writers []writer) time.Duration {
	shortest := maxInterval
	for _, w := range writers {
		if t.is(w.url, w.branch) {
			shortest = min(shortest, w.interval)
		}
	}
	return max(shortest, minInterval)
}

// isPushBranch also knows the branches of pull requests.
func (w writer) isPushBranch(branch string) bool {
	return branch == w.pushBranch || strings.HasPrefix(branch, cmp.Or(w.pushBranch, "tagtide")+"/")
}

// A position is how a checkout stands to a writer's branch.
type position struct {
	writer writer
	// base is the commit whose objects the checkout started from. What it has beyond are local edits.
	base git.Hash
	// isUntracked is set if the checkout does not say which of its commits are pushed. Base is then its head.
	isUntracked bool
	// With these, only history can show that the checkout is of that repository, or of that branch.
	doubtsRepository, doubtsBranch bool
	// isOnPushBranch is set for a checkout whose commits never count as local edits.
	isOnPushBranch bool
}

// locate returns a checkout's position, or nil if no writer has its branch.
func locate(local *checkout.Repository, writers []writer) *position {
	var best *position
	for _, w := range writers {
		p := positionTo(local, w)
		if p != nil && (best == nil || p.doubts() < best.doubts()) {
			best = p
		}
	}
	return best
}

func (p *position) doubts() int {
	switch {
	case p.doubtsRepository || p.doubtsBranch:
		return 3
	case p.isOnPushBranch:
		return 2
	case p.isUntracked:
		return 1
	}
	return 0
}

func positionTo(local *checkout.Repository, w writer) *position {
	remote, isCertain := remoteFor(local, w)
	if remote == "" {
		return nil
	}
	p := &position{writer: w, base: local.Head, doubtsRepository: !isCertain}
	branches := local.Branches
	isDetached := len(branches) == 0
	if isDetached {
		branches = local.FetchedAtHead(remote)
	}
	switch {
	case slices.Contains(branches, w.branch), len(branches) == 0:
	case slices.ContainsFunc(branches, w.isPushBranch):
		p.isOnPushBranch = true
		return p
	case isDetached:
		p.doubtsBranch = true
		return p
	default:
		return nil
	}
	fetched := local.Fetched(remote, w.branch)
	shared := local.MergeBase(fetched)
	p.base = cmp.Or(shared, local.Head)
	p.isUntracked = fetched.IsZero()
	if isDetached && !fetched.IsZero() && shared.IsZero() {
		p.doubtsBranch = true
	}
	return p
}

// remoteFor returns the checkout's name for a writer's repository, or "". One of the same
// name elsewhere may be it, as a mirror, a fork or an SSH alias is, and so may one on this machine.
func remoteFor(local *checkout.Repository, w writer) (name string, isCertain bool) {
	nameOf := func(url string) string { return path.Base(git.Locate(url)) }
	for _, remote := range local.Remotes {
		if git.SameRepository(remote.URL, w.url) {
			return remote.Name, true
		}
		isNamesake := nameOf(remote.URL) == nameOf(w.url) || nameOf(remote.URL) == nameOf(w.source.Spec.URL)
		if isNamesake || checkout.PublicURL(remote.URL) == "" {
			name = cmp.Or(name, remote.Name)
		}
	}
	return name, false
}

// hasMoved reports whether the checkout at root has been pulled or pushed since p was found.
func (p *position) hasMoved(root string) bool {
	now := positionTo(checkout.Open(root), p.writer)
	return now == nil || now.base != p.base
}
