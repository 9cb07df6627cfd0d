package git

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Difference is a path that two trees do not have alike. Directories are never one.
type Difference struct {
	Path string
	// Old or New is zero where that tree has nothing but a directory there.
	Old, New         Hash
	OldMode, NewMode filemode.FileMode
}

// Diff compares two trees, of which either may be zero. It reads no file.
func (r *Repo) Diff(ctx context.Context, oldTree, newTree Hash) ([]Difference, error) {
	d := &differ{repo: r}
	err := d.trees(ctx, "", oldTree, newTree)
	return d.found, err
}

type differ struct {
	repo  *Repo
	found []Difference
	// visits counts directories, since a small pack can name one a billion times.
	visits int
}

func (d *differ) trees(ctx context.Context, prefix string, oldTree, newTree Hash) error {
	if oldTree == newTree {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.visits++
	if strings.Count(prefix, "/") > maxTreeDepth {
		return fmt.Errorf("%s nests directories more than %d deep", d.repo, maxTreeDepth)
	}
	before, after, err := d.differingEntries(oldTree, newTree)
	if err != nil {
		return err
	}
	for len(before)+len(after) > 0 {
		if limit := d.repo.Limits.Files; limit > 0 && d.visits+len(d.found) > 2*limit {
			return d.repo.TooLarge(int64(limit), "files", "--max-files")
		}
		var old, next TreeEntry
		order := compareHeads(before, after)
		if order <= 0 {
			old, before = before[0], before[1:]
		}
		if order >= 0 {
			next, after = after[0], after[1:]
		}
		if err := d.entry(ctx, prefix, old, next); err != nil {
			return err
		}
	}
	return nil
}

// differingEntries returns the entries of two trees, less most of those that they share.
func (d *differ) differingEntries(oldTree, newTree Hash) (before, after []TreeEntry, err error) {
	oldData, errOld := d.repo.treeData(oldTree)
	newData, errNew := d.repo.treeData(newTree)
	if err := cmp.Or(errOld, errNew); err != nil {
		return nil, nil, err
	}
	for {
		size := firstEntrySize(oldData)
		if size == 0 || !bytes.HasPrefix(newData, oldData[:size]) {
			break
		}
		oldData, newData = oldData[size:], newData[size:]
	}
	// Most often one entry has changed, and all that follows is the same.
	oldSize, newSize := firstEntrySize(oldData), firstEntrySize(newData)
	if bytes.Equal(oldData[oldSize:], newData[newSize:]) {
		oldData, newData = oldData[:oldSize], newData[:newSize]
	}
	before, errOld = parseTree(oldData)
	after, errNew = parseTree(newData)
	return before, after, cmp.Or(errOld, errNew)
}

// firstEntrySize is zero if no whole entry is left.
func firstEntrySize(tree []byte) int {
	nameEnd := bytes.IndexByte(tree, 0)
	if size := nameEnd + 1 + len(Hash{}); nameEnd >= 0 && size <= len(tree) {
		return size
	}
	return 0
}

// treeData returns a tree's bytes, which must not be changed. It remembers small ones, since
// a walk through history compares each with the next and with the one before.
func (r *Repo) treeData(tree Hash) ([]byte, error) {
	const maxTrees, maxBytes = 64, 16 << 10
	if tree.IsZero() {
		return nil, nil
	}
	if r.compared == nil {
		r.compared, _ = simplelru.NewLRU[Hash, []byte](maxTrees, nil) // the size is valid
	}
	if data, known := r.compared.Get(tree); known {
		return data, nil
	}
	_, data, err := r.readWhole(tree)
	if err == nil && len(data) <= maxBytes {
		r.compared.Add(tree, data)
	}
	return data, err
}

// compareHeads orders the first entries of two lists as Git does, a directory as if
// its name ended in a slash. An empty list comes last.
func compareHeads(a, b []TreeEntry) int {
	switch {
	case len(a) == 0:
		return 1
	case len(b) == 0:
		return -1
	case a[0].Mode == b[0].Mode && a[0].Path == b[0].Path:
		return 0
	}
	return strings.Compare(sortName(a[0]), sortName(b[0]))
}

func sortName(e TreeEntry) string {
	if e.Mode == filemode.Dir {
		return e.Path + "/"
	}
	return e.Path
}

// entry compares two entries of one name, of which either may be zero.
func (d *differ) entry(ctx context.Context, prefix string, old, next TreeEntry) error {
	if old.Hash == next.Hash && old.Mode == next.Mode {
		return nil
	}
	path := prefix + max(old.Path, next.Path)
	if old.Mode == filemode.Dir || next.Mode == filemode.Dir {
		return d.trees(ctx, path+"/", old.Hash, next.Hash)
	}
	d.found = append(d.found, Difference{
		Path: path, Old: old.Hash, New: next.Hash, OldMode: old.Mode, NewMode: next.Mode,
	})
	return nil
}
