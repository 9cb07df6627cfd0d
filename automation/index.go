package automation

import (
	"context"
	"slices"
	"strings"
	"weak"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
)

type indexKey struct {
	// repo is weak, so that an index can end with its cache, as when a login is replaced.
	repo weak.Pointer[git.Repo]
	// branch is empty for the checkout.
	branch       string
	checkout     gitremote.Ref
	allFileTypes bool
}

// directory is the index of one tree. It never changes, so the index of the
// next commit shares every directory and file whose hash is the same.
type directory struct {
	hash git.Hash
	// entries holds directories and regular files; links and submodules are left out.
	entries []treeEntry
	// marked holds the entries with markers in or below them.
	marked []treeEntry
	// count is what it and all below it add to [indexer.count].
	count int
}

type treeEntry struct {
	name string
	hash git.Hash
	dir  *directory
	file *marker.File // nil without markers
}

// index returns the markers of a commit of branch, which is empty for the checkout.
func (r *run) index(ctx context.Context, commit git.Hash, branch string) (*directory, error) {
	tree, err := r.repo.Root(commit)
	if err != nil {
		return nil, err
	}
	indexes := r.updater.indexes
	key := indexKey{repo: weak.Make(r.repo), checkout: r.Checkout, allFileTypes: r.AllFileTypes}
	earlier, _ := indexes.Get(key)
	key.branch = branch
	if own, ok := indexes.Get(key); ok {
		earlier = own
	}
	if earlier == nil {
		for _, other := range indexes.Keys() {
			if other.repo.Value() == nil {
				indexes.Remove(other)
			}
		}
	}
	root, err := (&indexer{repo: r.repo, allFileTypes: r.AllFileTypes}).directory(ctx, tree, "", earlier)
	if err == nil {
		indexes.Add(key, root)
	}
	return root, err
}

// indexer reads the files that an earlier index has not seen.
type indexer struct {
	repo         *git.Repo
	allFileTypes bool
	// A small pack can name one tree or file a billion times, so these count each use.
	count int
	bytes int64
}

func (x *indexer) directory(ctx context.Context, tree git.Hash, prefix string, earlier *directory) (*directory, error) {
	if earlier != nil && earlier.hash == tree {
		x.count += earlier.count
		return earlier, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	listed, err := x.repo.Tree(tree)
	if err != nil {
		return nil, err
	}
	// Long paths count for more, which bounds nesting too.
	counted := x.count
	x.count += len(listed) * (1 + len(prefix)/256)
	known := map[string]treeEntry{}
	if earlier != nil {
		known = make(map[string]treeEntry, len(earlier.entries))
		for _, e := range earlier.entries {
			known[e.name] = e
		}
	}
	d := &directory{hash: tree, entries: make([]treeEntry, 0, len(listed))}
	for _, l := range listed {
		if limit := x.repo.Limits.Files; limit > 0 && x.count > limit {
			return nil, x.repo.TooLarge(int64(limit), "files", "--max-files")
		}
		e, before := treeEntry{name: l.Path, hash: l.Hash}, known[l.Path]
		switch {
		case l.Mode != filemode.Dir && l.Mode != filemode.Regular && l.Mode != filemode.Executable:
			continue
		case l.Mode == filemode.Dir:
			e.dir, err = x.directory(ctx, l.Hash, prefix+l.Path+"/", before.dir)
		case before.hash == l.Hash:
			e = before
		case marker.Handles(l.Path, x.allFileTypes):
			e.file, err = x.file(l.Hash, prefix+l.Path)
		}
		if err != nil {
			return nil, err
		}
		d.entries = append(d.entries, e)
		if e.file != nil || e.dir != nil && len(e.dir.marked) > 0 {
			d.marked = append(d.marked, e)
		}
	}
	d.count = x.count - counted
	return d, nil
}

func (x *indexer) file(blob git.Hash, path string) (*marker.File, error) {
	content, size, err := x.repo.Blob(blob)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	x.bytes += size
	if limit := x.repo.Limits.Unpacked; limit > 0 && x.bytes > limit {
		return nil, x.repo.TooLarge(limit, "bytes unpacked", "--max-unpacked-bytes")
	}
	f, _, err := scanFile(path, content, size)
	if len(f.Groups)+len(f.Dead) == 0 {
		return nil, err
	}
	return new(f), err
}

// find returns the entry at a clean path.
func (d *directory) find(path string) (treeEntry, bool) {
	if path == "" {
		return treeEntry{dir: d}, true
	}
	name, rest, below := strings.Cut(path, "/")
	i := slices.IndexFunc(d.entries, func(e treeEntry) bool { return e.name == name })
	switch {
	case i < 0 || below && d.entries[i].dir == nil:
		return treeEntry{}, false
	case below:
		return d.entries[i].dir.find(rest)
	}
	return d.entries[i], true
}
