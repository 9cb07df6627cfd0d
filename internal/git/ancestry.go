package git

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tagtide/tagtide/reason"
)

const (
	// firstDepth is how many commits the first look into history fetches. Each
	// further look fetches depthGrowth times as many.
	firstDepth  = 64
	depthGrowth = 64
	// maxDepth is where the growth ends, and all history is asked for.
	maxDepth = 1 << 20
)

// Commit is what a commit says of itself.
type Commit struct {
	Hash, Tree Hash
	Parents    []Hash
	// Author and Email are the author's, and Time is the committer's.
	Author, Email string
	Time          time.Time
	Message       string

	Committer, CommitterEmail string
}

// Ancestry reads the history behind some revisions, and fetches more of it when
// it comes to the end of what is cached. It is valid as long as its [Repo].
type Ancestry struct {
	Repo *Repo
	tips []Revision
	// depth is that of the last fetch.
	depth int
	// latest holds the last commits read, since a walk asks for each as a parent and then as a child.
	latest [4]Commit
	reads  int
}

// Ancestry returns the history of revisions that have been fetched.
func (r *Repo) Ancestry(tips ...Revision) *Ancestry { return &Ancestry{Repo: r, tips: tips} }

// Add takes in another revision's history. It replaces an earlier one of the same reference.
func (a *Ancestry) Add(tip Revision) {
	if slices.Contains(a.tips, tip) {
		return
	}
	a.tips = slices.DeleteFunc(a.tips, func(v Revision) bool { return v.ref == tip.ref })
	a.tips = append(a.tips, tip)
	a.depth = 0
}

type ancestryKey struct{}

// Lend returns a context through which callbacks, which run while the repository is
// in use, can read it.
func (a *Ancestry) Lend(ctx context.Context) context.Context {
	return context.WithValue(ctx, ancestryKey{}, a)
}

// Borrow returns what was lent to ctx, or nil.
func Borrow(ctx context.Context) *Ancestry {
	a, _ := ctx.Value(ancestryKey{}).(*Ancestry)
	return a
}

// Commit returns one of the tips, or a parent of a commit that it has returned. It
// is not found if the server's own history is cut short before it.
func (a *Ancestry) Commit(ctx context.Context, h Hash) (_ Commit, found bool, err error) {
	if i := slices.IndexFunc(a.latest[:], func(c Commit) bool { return c.Hash == h }); i >= 0 && !h.IsZero() {
		return a.latest[i], true, nil
	}
	for !a.Repo.Has(h) {
		if a.depth == allCommits {
			return Commit{}, false, a.checkTips(ctx)
		}
		if err := a.deepen(ctx); err != nil {
			return Commit{}, false, err
		}
	}
	c, err := a.Repo.commit(h)
	if err != nil {
		return Commit{}, false, err
	}
	read := Commit{
		Hash: h, Tree: c.TreeHash, Parents: c.ParentHashes,
		Author: c.Author.Name, Email: c.Author.Email, Time: c.Committer.When, Message: c.Message,
		Committer: c.Committer.Name, CommitterEmail: c.Committer.Email,
	}
	a.latest[a.reads%len(a.latest)] = read
	a.reads++
	return read, true, nil
}

func (a *Ancestry) deepen(ctx context.Context) error {
	a.depth = max(firstDepth, a.depth*depthGrowth)
	if a.depth > maxDepth {
		a.depth = allCommits
	}
	// In version 2 the first attempt names the commits themselves, which spares a list.
	// A server may refuse one that no reference is at any more.
	tried := false
	return a.Repo.download(ctx, a.depth, func(s *session) ([]Hash, error) {
		if s.can(version2) && !tried {
			tried = true
			return a.tipCommits(), nil
		}
		return a.listTips(s)
	})
}

func (a *Ancestry) tipCommits() (commits []Hash) {
	for _, tip := range a.tips {
		if want := cmp.Or(tip.Tag, tip.Commit); !slices.Contains(commits, want) {
			commits = append(commits, want)
		}
	}
	return commits
}

// listTips returns where the tips' references are by now.
func (a *Ancestry) listTips(s *session) (commits []Hash, _ error) {
	var names []string
	for _, tip := range a.tips {
		names = append(names, cmp.Or(tip.ref, "HEAD"))
	}
	refs, err := a.Repo.list(s, names...)
	for _, tip := range a.tips {
		if tip.ref == "" {
			commits = append(commits, tip.Commit)
		} else if now, listed := refs[tip.ref]; listed && !slices.Contains(commits, now) {
			commits = append(commits, now)
		}
	}
	return commits, err
}

// checkTips fails if history may be missing only because a branch has been rewritten.
func (a *Ancestry) checkTips(ctx context.Context) error {
	for _, tip := range a.tips {
		if tip.ref == "" || !tip.Tag.IsZero() {
			continue
		}
		now, err := a.Repo.Listed(ctx, tip.ref)
		if err != nil {
			return err
		}
		if now.Commit != tip.Commit {
			return reason.New(reason.GitBranchMoved, "%s of %s has moved", tip.ref, a.Repo).Err(ErrMoved)
		}
	}
	return nil
}

// Contains reports whether commit is tip, or in its history.
func (a *Ancestry) Contains(ctx context.Context, tip, commit Hash) (bool, error) {
	common, err := a.commonAncestors(ctx, tip, commit, true)
	return slices.Contains(common, commit), err
}

// MergeBase returns the commit at which two histories parted, or zero if they have none in common.
func (a *Ancestry) MergeBase(ctx context.Context, x, y Hash) (Hash, error) {
	common, err := a.commonAncestors(ctx, x, y, false)
	if len(common) == 0 {
		return Hash{}, err
	}
	return common[0], err
}

// paint says from where a commit has been reached.
type paint uint8

const (
	fromX paint = 1 << iota
	fromY
	// belowCommon marks an ancestor of a common ancestor.
	belowCommon

	fromBoth = fromX | fromY
)

// commonAncestors walks down from both commits, the newest first, until all that
// is left lies below a common ancestor. With untilY it ends once y is one.
func (a *Ancestry) commonAncestors(ctx context.Context, x, y Hash, untilY bool) ([]Hash, error) {
	if x == y {
		return []Hash{x}, nil
	}
	w := &paintWalk{ancestry: a, painted: map[Hash]paint{}}
	if err := w.reach(ctx, x, fromX); err != nil {
		return nil, err
	}
	if err := w.reach(ctx, y, fromY); err != nil {
		return nil, err
	}
	var common []Hash
	for slices.ContainsFunc(w.queue, w.isOpen) {
		if untilY && w.painted[y]&fromX != 0 {
			return []Hash{y}, nil
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		c := w.next()
		colour := w.painted[c.Hash]
		if colour == fromBoth {
			common = append(common, c.Hash)
			colour |= belowCommon
		}
		for _, parent := range c.Parents {
			if err := w.reach(ctx, parent, colour); err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(common, func(h Hash) bool { return w.painted[h]&belowCommon != 0 }), nil
}

type paintWalk struct {
	ancestry *Ancestry
	painted  map[Hash]paint
	// queue has the newest commit first.
	queue []Commit
}

func (w *paintWalk) isOpen(c Commit) bool { return w.painted[c.Hash]&belowCommon == 0 }

// next takes the newest commit off the queue, but puts off one whose parents would
// have to be fetched: the others may show that they are not needed.
func (w *paintWalk) next() Commit {
	isAtHand := func(c Commit) bool {
		isUncached := func(parent Hash) bool { return !w.ancestry.Repo.Has(parent) }
		return w.painted[c.Hash]&fromBoth == fromBoth || !slices.ContainsFunc(c.Parents, isUncached)
	}
	at := max(0, slices.IndexFunc(w.queue, isAtHand))
	c := w.queue[at]
	w.queue = slices.Delete(w.queue, at, at+1)
	return c
}

func (w *paintWalk) reach(ctx context.Context, h Hash, colour paint) error {
	if w.painted[h]&colour == colour {
		return nil
	}
	w.painted[h] |= colour
	if colour&belowCommon != 0 && !w.ancestry.Repo.Has(h) {
		return nil // it is not worth a fetch
	}
	c, found, err := w.ancestry.Commit(ctx, h)
	if !found {
		return err
	}
	at := slices.IndexFunc(w.queue, func(other Commit) bool { return other.Time.Before(c.Time) })
	if at < 0 {
		at = len(w.queue)
	}
	w.queue = slices.Insert(w.queue, at, c)
	return nil
}
