package branch

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// fetchPatience is how long a server's load waits for the remote, before it makes do with the checkout.
const fetchPatience = 10 * time.Second

// loadCheckout reads this machine's files, and compares those of the branch that is written with its tip.
func (f *Follower) loadCheckout(ctx context.Context, loader *gitops.Loader) Reading {
	// A pull moves the head after the files, so those are never older than this.
	checkouts := checkoutsOf(loader.Paths)
	r := loadLocal(ctx, loader)
	if r.Err != nil {
		r.basis, _ = f.current()
		return r
	}
	f.noteWriters(r.Set)
	for _, local := range checkouts {
		r.Inputs[local.HeadFile] = false
	}
	for _, local := range checkouts {
		if p := locate(local, f.writers); p != nil {
			return f.compareWithRemote(ctx, loader, local, p, r)
		}
	}
	return r
}

func checkoutsOf(paths []string) (checkouts []*checkout.Repository) {
	for _, given := range paths {
		path := realPath(given)
		if given == "-" || path == "" {
			continue
		}
		root := checkout.Root(path)
		isKnown := slices.ContainsFunc(checkouts, func(c *checkout.Repository) bool { return c.Root == root })
		if root != "" && !isKnown {
			checkouts = append(checkouts, checkout.Open(root))
		}
	}
	return checkouts
}

// realPath returns "" for a path that leads nowhere.
func realPath(given string) string {
	path, err := filepath.Abs(given)
	if err == nil {
		path, _ = filepath.EvalSymlinks(path)
	}
	return path
}

// noteWriters keeps those that a fault may hide, since they go on in their last good form.
func (f *Follower) noteWriters(set *gitops.Set) {
	found := f.writersIn(set)
	isInvalid := func(e objects.Entry) bool { return e.Err != nil }
	if len(set.Problems) > 0 || slices.ContainsFunc(set.Entries, isInvalid) {
		for _, last := range f.writers {
			isStillThere := func(w writer) bool { return w.key == last.key && w.is(last.url, last.branch) }
			if !slices.ContainsFunc(found, isStillThere) {
				found = append(found, last)
			}
		}
	}
	f.writers = found
}

func (f *Follower) compareWithRemote(
	ctx context.Context, loader *gitops.Loader, local *checkout.Repository, p *position, r Reading,
) Reading {
	b := &basis{
		target: p.writer.target, root: local.Root, inputs: r.Inputs, position: p,
		interval: shortestInterval(p.writer.target, f.writers), loaded: p.base, cleared: p.base,
	}
	r.basis = b
	at, err := f.tipFor(ctx, b)
	if err != nil {
		b.isProvisional = true
		why := reason.New(reason.ObjectsUnreadable, "the checkout's objects may be out of date: %v", err)
		origin := objects.Origin{File: loader.Paths[0]}
		r.Set.Problems = append(r.Set.Problems, gitops.Problem{Origin: origin, Reason: why})
	}
	if at.Commit.IsZero() || at.Commit == p.base {
		return r
	}

	c := &comparison{loader: loader, local: local, position: p, tip: at, mine: r, mayPull: f.Pull}
	var outcome verdict
	err = f.Access.Upstreams.UseGit(ctx, at.remote, func(repo *git.Repo) (err error) {
		outcome, err = c.run(ctx, repo)
		return err
	})
	b.loaded, b.cleared = at.Commit, at.Commit
	where := fmt.Sprintf("branch %s of %s", b.branch, transport.Redact(b.url))
	switch {
	case err != nil:
		b.isProvisional = true
		return f.unsure(r, reason.New(reason.ObjectsUnknown, "the checkout cannot be compared with %s: %v", where, err))
	case outcome.pulled != nil:
		// The checkout's own inputs stay: an edit to one ends the following.
		r.Set, r.Err, r.Exists = outcome.pulled.Set, outcome.pulled.Err, outcome.pulled.Exists
	case outcome.movedOn != "":
		const message = "the objects on %s have moved on from this checkout (%s)"
		why := reason.New(reason.ObjectsUnknown, message, where, outcome.movedOn)
		f.hold(r, why.WithFix("%s", wayOut(p, outcome.hasEdits)))
	}
	return r
}

func wayOut(p *position, hasEdits bool) string {
	switch {
	case p.isOnPushBranch:
		return "check out " + p.writer.branch + " and run git pull, or pass --from"
	case hasEdits:
		return "run git pull, and keep or drop your local edits"
	}
	return "run git pull, or pass --from"
}

// tipFor returns the tip to compare a checkout with. It is zero where that can wait for the
// first commit: a single pass whose automations all look at this branch themselves.
func (f *Follower) tipFor(ctx context.Context, b *basis) (tip, error) {
	last := f.lastTip(b.target)
	_, before := f.current()
	wasPulled := before.position != nil && before.position.base != b.position.base
	writesElsewhere := func(w writer) bool { return !b.is(w.url, w.branch) }
	switch {
	case !last.Commit.IsZero() && !wasPulled:
		return last, nil
	case f.Pull:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, fetchPatience)
		defer cancel()
	case last.Commit.IsZero() && !slices.ContainsFunc(f.writers, writesElsewhere):
		return tip{}, nil
	}
	f.forgetTip() // It may be older than the checkout.
	remote, err := f.remoteOf(ctx, b.target)
	if err != nil {
		return tip{}, err
	}
	var fetched tip
	err = f.Access.Upstreams.UseGit(ctx, remote, func(repo *git.Repo) (err error) {
		fetched, err = f.fetchIn(ctx, repo, remote, b.branch)
		return err
	})
	return fetched, err
}

func (f *Follower) forgetTip() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tip = tip{}
}

// hold forbids commits. A dry run makes none, and is only warned.
func (f *Follower) hold(r Reading, why reason.Reason) {
	if f.DryRun {
		why.Message = "a real run would commit nothing, because " + why.Message
		r.Set.Notices = append(r.Set.Notices, gitops.Problem{Origin: objects.Origin{File: r.basis.root}, Reason: why})
		return
	}
	why.Message = "nothing is committed, because " + why.Message
	r.Set.Block = cmp.Or(r.Set.Block, &why)
}

// unsure holds commits. A server keeps the objects that it has, which may be newer than the checkout's.
func (f *Follower) unsure(r Reading, why reason.Reason) Reading {
	why = why.WithFix("run git pull")
	if inUse, _ := f.current(); f.Pull && inUse != nil {
		r.Set, r.Err = nil, why.Err(nil)
		return r
	}
	f.hold(r, why)
	return r
}

// addInputs notes what another load of the comparison has read.
func addInputs(to, more gitops.Inputs) {
	for path, isListed := range more {
		to[path] = to[path] || isListed
	}
}
