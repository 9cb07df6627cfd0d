// Package automation writes new versions into the marked values of a Git
// repository or a directory. The caller decides each value; the package finds
// the markers, makes the commit and pushes it.
//
// It keeps no work tree. With a warm cache a bump reads only the files that it
// changes, and over HTTP costs the server one small push. Where the server
// can leave files out, a cold one fetches little but those within the job's path.
//
// An error that a user can act on has a reason, which [reason.Of] returns.
package automation

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/aymanbagabas/go-udiff"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/support/replace"
)

// ErrValueChanged says that someone else changed a value that the run was about
// to write. They may know better: check the decision, then run again.
var ErrValueChanged = errors.New("a marked value has changed")

var errNoDecide = errors.New("automation: Decide is not set")

// maxIndexes is how many branches' markers stay in memory.
const maxIndexes = 256

// Options configure an [Updater].
type Options struct {
	// CacheDir keeps fetched objects between runs, and must hold nothing else.
	// Empty selects a temporary directory, which Close removes. Within a process, all
	// who are given one directory share what is fetched.
	CacheDir string
	// MaxDownloadBytes bounds one fetch, MaxUnpackedBytes what it expands to, and
	// MaxFiles a commit's files and directories, and its markers if it is above 250,000. Zero is no limit.
	MaxDownloadBytes, MaxUnpackedBytes int64
	MaxFiles                           int
}

// Updater runs jobs. It is safe for concurrent use: jobs on one remote take
// turns, and never wait for those on another.
type Updater struct {
	cache   *git.Cache
	limits  git.Limits
	indexes *lru.Cache[indexKey, *directory]

	mu sync.Mutex
	// turns make jobs on one branch take turns even if their logins differ.
	turns map[branchKey]*semaphore.Weighted
}

// New returns an Updater. Close it after use.
func New(o Options) *Updater {
	indexes, _ := lru.New[indexKey, *directory](maxIndexes) // it fails only for a size below 1
	return &Updater{
		cache: git.SharedCache(o.CacheDir), indexes: indexes, turns: map[branchKey]*semaphore.Weighted{},
		limits: git.Limits{Download: o.MaxDownloadBytes, Unpacked: o.MaxUnpackedBytes, Files: o.MaxFiles},
	}
}

// Close ends connections and releases the cache. No job may be running.
func (u *Updater) Close() error { return u.cache.Close() }

// Result reports on a run. Beside an error it holds as much as was known; only
// Commit says that the remote has changed.
type Result struct {
	// Outcomes covers every marker, by file and line. Files are named from the root
	// of the repository or directory. A marker outside the job's path is dead, and
	// is left out if its file is neither cached nor cheap to fetch.
	Outcomes []marker.Outcome
	// Memo is for the job's next run.
	Memo Memo

	// Revision is what was checked out, such as main@sha1:…, or the new commit if
	// that was pushed to the same branch.
	Revision string
	// Branch is the branch that the job pushes to.
	Branch string
	// Message is the commit message, if anything changes.
	Message string
	// Commit is the hash of the commit, if it was pushed.
	Commit string
	// Unsent is the hash of a pushed commit that has yet to reach the job's Refspec.
	// It is set too where the push to the branch may have landed, although it failed.
	Unsent string

	// Proposed lists, for a job with Rebuild, the updates that Checkout lacks, whether
	// this run pushed them or an earlier one. Those that the branch cannot take are held.
	Proposed []marker.Outcome
	// Differs says, for a job with Rebuild, that the branch has something to merge.
	Differs bool

	edits []replace.File
}

// Updated returns the outcomes whose value changes.
func (r Result) Updated() []marker.Outcome { return updatedIn(r.Outcomes) }

func updatedIn(outcomes []marker.Outcome) (updated []marker.Outcome) {
	for i := range outcomes {
		if outcomes[i].State == marker.Updated {
			updated = append(updated, outcomes[i])
		}
	}
	return updated
}

// Diff returns the changes as a unified diff.
func (r Result) Diff() string {
	var diff strings.Builder
	for _, e := range r.edits {
		before, after := diffLabel("a/"+e.Path, e.Old), diffLabel("b/"+e.Path, e.New)
		diff.WriteString(udiff.Unified(before, after, string(e.Old), string(e.New)))
	}
	return diff.String()
}

// diffLabel names a file that is absent as Git does.
func diffLabel(path string, content []byte) string {
	if content == nil {
		return "/dev/null"
	}
	return path
}

type branchKey struct{ repository, branch string }

// use runs f as the only writer of the job's branch.
func (u *Updater) use(ctx context.Context, r *run, f func(context.Context) error) error {
	// The turn comes first, since a use of the cache must not wait for another.
	turn := u.turnOf(branchKey{git.Locate(r.Remote.URL) + " " + git.Port(r.Remote.URL), r.branch})
	arrived := time.Now()
	if err := turn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer turn.Release(1)
	return u.cache.UseSince(ctx, r.Remote, arrived, func(repo *git.Repo) error {
		repo.Limits = u.limits
		if r.path == "" {
			repo.Files = git.SmallFiles // most of them will be read
		}
		repo.Watch(r.references()...)
		r.repo, r.ancestry = repo, repo.Ancestry()
		return f(r.ancestry.Lend(ctx))
	})
}

func (u *Updater) turnOf(key branchKey) *semaphore.Weighted {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.turns[key] == nil {
		u.turns[key] = semaphore.NewWeighted(1)
	}
	return u.turns[key]
}
