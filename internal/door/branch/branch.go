// Package branch takes the objects from the tip of their branch: with no checkout,
// or as a checkout would have them after a pull. It also knows which commits have
// the objects that were read, so that nothing is pushed on top of another.
package branch

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/upstream"
)

// Options configure a [Follower]. With none, it reads this machine's files and nothing else.
type Options struct {
	// From, if set, is the URL of the repository that holds the paths.
	From string
	// Branch is of that repository. The default is the remote's own.
	Branch string
	// Checkouts has a checkout of the branch that is written compared with its remote.
	Checkouts bool
	// Pull gives a checkout without local edits the remote's objects.
	Pull bool
	// DryRun only warns where commits would be held.
	DryRun bool
}

// Access is the way to Git.
type Access struct {
	Upstreams *upstream.Set
	Logins    *credentials.Resolver
	// Timeout caps each network step; 0 leaves it to the GitRepository.
	Timeout time.Duration
}

// A Follower follows the objects' branch. Calls of Load and Adopt must take
// turns; the rest is safe for concurrent use.
type Follower struct {
	Options
	// Access must be set before the first load.
	Access Access

	// writers are the automations of the last load from a checkout.
	writers []writer

	mu sync.Mutex
	// inUse is the basis of the objects that run, and nil if they have no branch to follow.
	inUse   *basis
	edition uint64
	// tip is the latest that was fetched.
	tip tip
}

// A target is a branch that holds the objects.
type target struct {
	// url is the one that is asked, after any replacement.
	url, branch string
	// source and secrets give the login.
	source  *sourcev1.GitRepository
	secrets objects.Lookup
}

func (t target) is(url, branch string) bool {
	return t.branch == branch && git.SameRepository(t.url, url)
}

// A tip is a branch's last commit, in the cache of that remote.
type tip struct {
	remote gitremote.Remote
	git.Revision
}

// A basis is what one load rests on.
type basis struct {
	target
	// root is the folder that inputs has for the repository.
	root   string
	inputs gitops.Inputs
	// position is nil without a checkout.
	position *position
	// isProvisional is set if Git has failed, so that the load must be done again.
	isProvisional bool
	interval      time.Duration

	// Follower.mu guards these commits. Loaded has the inputs as they were read. Cleared
	// differs from it at most by tagtide's own commits, and in files that are no input.
	loaded, cleared git.Hash
}

// A Reading is the outcome of a load.
type Reading struct {
	// Set is nil if Err says why nothing could be loaded.
	Set    *gitops.Set
	Err    error
	Inputs gitops.Inputs
	// Exists reports whether there was a file of the name that an object's origin has.
	Exists func(name string) bool

	basis *basis
}

// IsOfRepository reports whether the objects are those of a Git repository that is followed or checked.
func (r Reading) IsOfRepository() bool { return r.basis != nil }

// New returns a follower that has read nothing.
func New(o Options) *Follower { return &Follower{Options: o} }

// Load reads the objects as of the last fetch. It fetches only if there has been none to go by.
func (f *Follower) Load(ctx context.Context, loader *gitops.Loader) Reading {
	switch {
	case f.From != "":
		return f.loadRemote(ctx, loader)
	case f.Checkouts:
		return f.loadCheckout(ctx, loader)
	}
	return loadLocal(ctx, loader)
}

func loadLocal(ctx context.Context, loader *gitops.Loader) (r Reading) {
	r.Set, r.Inputs, r.Err = loader.Reload(ctx, gitops.LocalDisk{})
	r.Exists = func(name string) bool {
		_, err := os.Stat(name)
		return err == nil
	}
	return r
}

func loadOverlay(ctx context.Context, loader *gitops.Loader, disk *overlay) (r Reading) {
	r.Set, r.Inputs, r.Err = loader.Reload(ctx, disk)
	r.Exists = disk.exists
	return r
}

// Adopt is told of a reading once its objects run. With changed, they differ from those before.
func (f *Follower) Adopt(r Reading, changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inUse = r.basis
	if changed {
		f.edition++
	}
}

// Edition returns a number that rises whenever the objects change.
func (f *Follower) Edition() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.edition
}

// current returns the basis in use, or nil, and a copy of it whose commits can be read.
func (f *Follower) current() (*basis, basis) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inUse == nil {
		return nil, basis{}
	}
	return f.inUse, *f.inUse
}

// lastTip returns what was last fetched of a target, or zero.
func (f *Follower) lastTip(t target) tip {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !t.is(f.tip.remote.URL, f.tip.Name) {
		return tip{}
	}
	return f.tip
}

func (f *Follower) remoteOf(ctx context.Context, t target) (gitremote.Remote, error) {
	remote, err := f.Access.Logins.GitRepository(ctx, t.secrets, t.source)
	if limit := f.Access.Timeout; limit > 0 {
		remote.Timeout = min(limit, cmp.Or(remote.Timeout, limit))
	}
	return remote, err
}

// fetchIn brings the tip up to date, during a use of the remote.
func (f *Follower) fetchIn(ctx context.Context, repo *git.Repo, remote gitremote.Remote, branch string) (tip, error) {
	revision, err := repo.Fetch(ctx, gitremote.Ref{Branch: branch})
	if err != nil {
		return tip{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tip = tip{remote, revision}
	return f.tip, nil
}
