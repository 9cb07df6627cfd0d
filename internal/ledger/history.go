package ledger

import (
	"context"
	"fmt"
	"sync"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
)

const (
	// maxCommits is how many commits of one branch stay in memory.
	maxCommits = 200_000
	// maxFileBytes is the size beyond which no marker of a file is followed.
	maxFileBytes = 16 << 20
	// smallFile is the size up to which parsing a file costs less than ruling it out.
	smallFile = 8 << 10
)

// Branch identifies the history that a [Reader] reads.
type Branch struct {
	// URL and Login are those of the remote.
	URL, Login string
	// Name is empty for a tag or a commit.
	Name string
	// PushPrefix starts the names of the branches that the automation pushes to.
	PushPrefix string
}

// Author is whose commits count as automated.
type Author struct {
	Automation objects.Key
	// Email is the automation's author address.
	Email string
	// listed gives the parent of each commit that an older store lists as the automation's.
	listed map[string]string
}

// history holds what has been worked out of one branch's commits. Since it goes by
// their hashes, it stays true when the branch is rewritten.
type history struct {
	mu      sync.Mutex
	commits map[git.Hash]*commit
	// outlines holds the commits that were passed in search of a fork.
	outlines map[git.Hash]outline
	// generation is that of the Git cache from which they were read.
	generation uint64
	branch     Branch
}

// commit is one step of a branch.
type commit struct {
	// Commit lacks its message.
	git.Commit
	// previous is where the branch stood before it, and zero at the start of history.
	previous git.Hash
	// brought holds what a merge brings.
	brought  side
	claims   claims
	isRevert bool
	// edits holds what differs from previous, by path. At the start of history only a log fills it in.
	edits map[string]*edit
	// matches says whether the claims match the diff, once that has been checked.
	matches *bool
}

// Reader reads a branch's history for one automation. It is valid as long as its ancestry.
type Reader struct {
	history  *history
	ancestry gitObjects
	author   Author
}

// Reader returns a reader that takes up what earlier ones have worked out.
func (l *Ledger) Reader(branch Branch, ancestry *git.Ancestry, author Author) *Reader {
	r := l.reader(branch, cachedObjects{ancestry.Repo, ancestry}, author)
	r.history.keepFor(ancestry.Repo.Generation())
	return r
}

func (l *Ledger) reader(branch Branch, ancestry gitObjects, author Author) *Reader {
	l.mu.Lock()
	defer l.mu.Unlock()
	h, known := l.histories.Get(branch)
	if !known {
		h = &history{branch: branch}
		l.histories.Add(branch, h)
	}
	return &Reader{history: h, ancestry: ancestry, author: author}
}

// keepFor forgets the commits once the Git cache has been dropped, since their trees and files went with it.
func (h *history) keepFor(generation uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.generation != generation {
		h.generation = generation
		h.commits = nil
	}
}

// lock makes the caller the history's only reader, until it calls the result.
func (r *Reader) lock() (unlock func()) {
	r.history.mu.Lock()
	if r.history.commits == nil || len(r.history.commits) > maxCommits {
		r.history.commits = map[git.Hash]*commit{}
		r.history.outlines = map[git.Hash]outline{}
	}
	return r.history.mu.Unlock
}

// commit returns a commit that the ancestry holds, with its edits.
func (r *Reader) commit(ctx context.Context, h git.Hash) (*commit, error) {
	if c := r.history.commits[h]; c != nil {
		return c, nil
	}
	read, found, err := r.ancestry.Commit(ctx, h)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("the repository has no commit %s", h)
	}
	c := &commit{Commit: read, isRevert: revertMessage.MatchString(read.Message)}
	c.Message = ""
	c.claims.add(read.Message)
	if err := r.link(ctx, c, read.Message); err != nil {
		return nil, err
	}
	r.history.commits[h] = c
	return c, nil
}

// link finds where the branch stood before c, and what c changed.
func (r *Reader) link(ctx context.Context, c *commit, message string) error {
	if len(c.Parents) == 0 {
		return nil
	}
	mainline := c.Parents[0]
	if len(c.Parents) == 2 {
		var err error
		mainline, c.brought, err = r.mainlineOf(ctx, c, message)
		if err != nil {
			return err
		}
	}
	previous, found, err := r.ancestry.Commit(ctx, mainline)
	if !found {
		return err
	}
	c.previous = mainline
	c.edits, err = r.editsBetween(ctx, previous.Tree, c.Tree)
	if err != nil {
		return err
	}
	return r.addMergedClaims(ctx, c)
}

func (r *Reader) editsBetween(ctx context.Context, oldTree, newTree git.Hash) (map[string]*edit, error) {
	differences, err := r.ancestry.Diff(ctx, oldTree, newTree)
	if err != nil {
		return nil, err
	}
	edits := make(map[string]*edit, len(differences))
	for _, d := range differences {
		e := &edit{path: d.Path, modeChanged: d.OldMode != d.NewMode}
		if marker.Handles(d.Path, true) {
			e.old, e.new = regular(d.Old, d.OldMode), regular(d.New, d.NewMode)
		}
		edits[d.Path] = e
	}
	return edits, nil
}

// regular returns zero for a link or a submodule.
func regular(h git.Hash, mode filemode.FileMode) git.Hash {
	if mode != filemode.Regular && mode != filemode.Executable {
		return git.Hash{}
	}
	return h
}
