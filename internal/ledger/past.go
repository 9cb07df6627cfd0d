package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
)

const (
	// maxWindow is for how many commits at most the files are fetched at once.
	maxWindow = 4096
	// maxRenameCandidates is how many of a commit's deleted files are searched for a place.
	maxRenameCandidates = 1000
)

// Past is how a place came to its values, as far back as it has been read.
type Past struct {
	// Changes has the newest first. Markers that only came or went are left out.
	Changes []Change
	// Complete says that Changes reaches back to where the place was new.
	Complete bool
}

// Pasts holds the pasts of places as of one commit.
type Pasts struct {
	tip     git.Hash
	cursors map[Place]*cursor
}

// NewPasts returns pasts of which nothing has been read.
func NewPasts(tip git.Hash) *Pasts { return &Pasts{tip: tip, cursors: map[Place]*cursor{}} }

// Of returns as much of a place's past as has been read.
func (p *Pasts) Of(place Place) Past {
	if c := p.cursors[place]; c != nil {
		return c.Past
	}
	return Past{}
}

// A cursor follows one place back through history.
type cursor struct {
	Past
	// place has the file's name at next, the commit to look at next.
	place Place
	next  git.Hash
	// mended is set while the cursor passes versions of the file in which the
	// place's markers are dead. It holds the values that they came back with.
	mended   []value
	mendedBy *commit
}

// Extend reads further into the pasts of some places: back to the next automated
// change of each, or to where it was new. It follows first parents.
func (r *Reader) Extend(ctx context.Context, pasts *Pasts, places map[Place]bool) error {
	defer r.lock()()
	w := &pastWalk{Reader: r, waiting: map[git.Hash][]*cursor{}, open: map[string][]*cursor{}}
	for place := range places {
		c := pasts.cursors[place]
		if c == nil {
			c = &cursor{place: place, next: pasts.tip}
			pasts.cursors[place] = c
		}
		if !c.Complete {
			w.waiting[c.next] = append(w.waiting[c.next], c)
		}
	}
	next := pasts.tip
	for size := 1; len(w.waiting)+len(w.open) > 0; size = min(2*size, maxWindow) {
		window, err := w.window(ctx, next, size)
		if err != nil {
			return err
		}
		for _, c := range window {
			if err := w.visit(ctx, c); err != nil {
				return err
			}
			next = c.previous
		}
	}
	return nil
}

// pastWalk takes many cursors down one branch together.
type pastWalk struct {
	*Reader
	// waiting holds the cursors by the commit at which they join, and open those that have, by file.
	waiting map[git.Hash][]*cursor
	open    map[string][]*cursor
}

// window returns up to size commits from h on, and fetches the files that the cursors
// will read in them. Only for the first does it fetch more history.
func (w *pastWalk) window(ctx context.Context, h git.Hash, size int) ([]*commit, error) {
	var commits []*commit
	for len(commits) == 0 || len(commits) < size && w.isAtHand(ctx, h) {
		c, err := w.commit(ctx, h)
		if err != nil {
			return nil, err
		}
		commits = append(commits, c)
		h = c.previous
	}
	followed := maps.Clone(w.open)
	var edits []*edit
	for _, c := range commits {
		for _, joining := range w.waiting[c.Hash] {
			followed[joining.place.File] = nil
		}
		edits = append(edits, editsOf(c, followed)...)
	}
	return commits, w.need(ctx, edits)
}

// isAtHand reports whether a commit can be read with no fetch.
func (w *pastWalk) isAtHand(ctx context.Context, h git.Hash) bool {
	if h.IsZero() || w.history.commits[h] != nil {
		return !h.IsZero()
	}
	if !w.ancestry.Repo.Has(h) {
		return false
	}
	c, _, err := w.ancestry.Commit(ctx, h)
	return err == nil && !slices.ContainsFunc(c.Parents, func(parent git.Hash) bool { return !w.ancestry.Repo.Has(parent) })
}

// editsOf returns a commit's edits of some files, at the cost of the smaller of the two sets.
func editsOf(c *commit, files map[string][]*cursor) []*edit {
	var edits []*edit
	if len(files) < len(c.edits) {
		for path := range files {
			if e := c.edits[path]; e != nil {
				edits = append(edits, e)
			}
		}
		return edits
	}
	for path, e := range c.edits {
		if _, followed := files[path]; followed {
			edits = append(edits, e)
		}
	}
	return edits
}

func (w *pastWalk) visit(ctx context.Context, c *commit) error {
	for _, joining := range w.waiting[c.Hash] {
		w.open[joining.place.File] = append(w.open[joining.place.File], joining)
	}
	delete(w.waiting, c.Hash)
	if c.previous.IsZero() {
		for _, cursors := range w.open {
			for _, cur := range cursors {
				cur.Complete = true
			}
		}
		clear(w.open)
		return nil
	}
	var goingOn []*cursor
	for _, e := range editsOf(c, w.open) {
		for _, cur := range w.open[e.path] {
			known := len(cur.Changes)
			if err := w.step(ctx, cur, c, e); err != nil {
				return err
			}
			cur.next = c.previous
			foundAutomated := slices.ContainsFunc(cur.Changes[known:], func(change Change) bool { return change.Automated })
			if !cur.Complete && !foundAutomated {
				goingOn = append(goingOn, cur)
			}
		}
		delete(w.open, e.path)
	}
	for _, cur := range goingOn {
		w.open[cur.place.File] = append(w.open[cur.place.File], cur)
	}
	return nil
}

// step takes a cursor past an edit of its file.
func (w *pastWalk) step(ctx context.Context, cur *cursor, c *commit, e *edit) error {
	policy := cur.place.Policy
	if cur.mended == nil && !e.old.IsZero() {
		changes, err := w.changesOf(ctx, e, policy)
		if err != nil || !e.born[policy] {
			return cmp.Or(err, w.note(ctx, cur, changes, c))
		}
	}

	// The place is new, has come from another file, or has had dead markers.
	oldPath, oldData, err := w.formerFile(ctx, cur.place, c, e)
	if err != nil {
		return err
	}
	if !mentionsIn(oldData)[mentionOf(policy)] {
		cur.Complete = true
		return nil
	}
	if cur.mended == nil {
		newData, err := w.content(ctx, e.new)
		if err != nil {
			return err
		}
		cur.mended, cur.mendedBy = valuesIn(marker.Scan(e.path, newData))[policy], c
	}
	if before := valuesIn(marker.Scan(oldPath, oldData))[policy]; before != nil {
		err = w.note(ctx, cur, changesAt(cur.place, before, cur.mended), cur.mendedBy)
		cur.mended, cur.mendedBy = nil, nil
	}
	cur.place.File = oldPath
	return err
}

func (w *pastWalk) note(ctx context.Context, cur *cursor, changes []Change, c *commit) error {
	for _, change := range changes {
		if change.From == (marker.Ref{}) || change.To == (marker.Ref{}) {
			continue
		}
		change, err := w.attribute(ctx, change, c)
		if err != nil {
			return err
		}
		cur.Changes = append(cur.Changes, change)
	}
	return nil
}

// formerFile returns the name and content that a place's file had before an edit.
// For a file that is new, that is the likeliest of the commit's deleted files that
// names the place's policy, or nothing.
func (r *Reader) formerFile(ctx context.Context, place Place, c *commit, e *edit) (string, []byte, error) {
	if !e.old.IsZero() {
		data, err := r.content(ctx, e.old)
		return e.path, data, err
	}
	candidates := renameCandidates(c, e)
	for i, deleted := range candidates {
		if i == 1 {
			// The likeliest was not it, so the others come in one fetch.
			if err := r.need(ctx, candidates[1:]); err != nil {
				return "", nil, err
			}
		}
		data, err := r.content(ctx, deleted.old)
		if err != nil || mentionsIn(data)[mentionOf(place.Policy)] {
			return deleted.path, data, err
		}
	}
	return "", nil, nil
}

// renameCandidates returns a commit's deleted files: first those with the content
// of the added one, and then by the likeness of their names.
func renameCandidates(c *commit, added *edit) []*edit {
	var same, others []*edit
	for _, e := range c.edits {
		switch {
		case e.old.IsZero() || !e.new.IsZero():
		case e.old == added.new:
			same = append(same, e)
		default:
			others = append(others, e)
		}
	}
	if same != nil {
		others = same
	}
	slices.SortFunc(others, func(a, b *edit) int {
		return cmp.Or(likeness(b.path, added.path)-likeness(a.path, added.path), strings.Compare(a.path, b.path))
	})
	return others[:min(len(others), maxRenameCandidates)]
}

// likeness counts the bytes that two paths share at their start and at their end.
func likeness(a, b string) int {
	head, tail := sharedEnds(a, b)
	return head + tail
}
