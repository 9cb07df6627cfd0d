package artifacts

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/tagtide/tagtide/reason"
)

// root is the path of a tree's top directory.
const root = "."

// A Tree holds directories and regular files, and nothing else. Close it to
// free its temporary file. It is not safe for concurrent use.
type Tree struct {
	limits Limits
	spool  spool

	mu      sync.Mutex // a bucket's objects arrive side by side
	entries map[string]entry
	count   int
	bytes   int64
}

// entry is a file, or a directory if open is nil.
type entry struct {
	open       opener
	size       int64
	executable bool
}

func (e entry) isDir() bool { return e.open == nil }

func (e entry) copyTo(w io.Writer) error {
	r, err := e.open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

func newTree(limits Limits) *Tree {
	return &Tree{limits: limits, entries: map[string]entry{root: {}}}
}

// Close frees what the tree holds.
func (t *Tree) Close() { t.spool.close() }

// localPath cleans name, and refuses one that leaves the tree.
func localPath(name string) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", reason.New(reason.UnsafePath, "path %q leaves the archive", name).
			WithFix("use only relative paths without '..'").Err(nil)
	}
	return path.Clean(name), nil
}

// confined resolves a path that a user wrote as if the tree were the whole file
// system: "/a", "./a" and "../a" all name "a".
func confined(name string) string {
	return cmp.Or(path.Clean("/" + name)[1:], root)
}

// below returns name relative to dir, if it is dir or lies in it.
func below(dir, name string) (string, bool) {
	switch dir {
	case root:
		return name, true
	case name:
		return root, true
	}
	return strings.CutPrefix(name, dir+"/")
}

// addFile copies size bytes from r into the tree.
func (t *Tree) addFile(name string, executable bool, size int64, r io.Reader) error {
	if err := t.spend(name, size); err != nil {
		return err
	}
	open, err := t.spool.keep(r, size)
	if err != nil {
		return fmt.Errorf("unpacking %q: %w", name, err)
	}
	return t.put(name, entry{open: open, size: size, executable: executable})
}

// add adds a directory, or a file whose content is kept elsewhere.
func (t *Tree) add(name string, e entry) error {
	if err := t.spend(name, e.size); err != nil {
		return err
	}
	return t.put(name, e)
}

// spend counts one entry against the limits, before its bytes are read.
func (t *Tree) spend(name string, size int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Paths are held in memory, so a very long one counts several times.
	if t.count += len(name) / 256; path.Clean(name) != root {
		t.count++
	}
	return cmp.Or(t.limits.checkFiles(t.count, "the artifact"), t.limits.unpacked().spend(&t.bytes, size, "the artifact"))
}

// put sets an entry and makes its parents. A later file replaces an earlier one.
func (t *Tree) put(name string, e entry) error {
	name, err := localPath(name)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		old, exists := t.entries[name]
		if exists && old.isDir() != e.isDir() {
			return reason.New(reason.InvalidArchive, "path %q is both a file and a directory", name).
				WithFix("rename one of them").Err(nil)
		}
		t.entries[name] = e
		if exists {
			return nil
		}
		name, e = path.Dir(name), entry{}
		if _, exists := t.entries[name]; !exists {
			t.count++
			if err := t.limits.checkFiles(t.count, "the artifact"); err != nil {
				return err
			}
		}
	}
}

// paths returns every path in the order of a lexical walk, the root first.
func (t *Tree) paths() []string {
	return slices.SortedFunc(maps.Keys(t.entries), walkOrder)
}

// walkOrder compares paths element by element, so that "a/b" comes before "a.txt".
func walkOrder(a, b string) int {
	if a == root {
		a = ""
	}
	if b == root {
		b = ""
	}
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// readFile returns the content of a file of at most limit bytes.
func (t *Tree) readFile(name string, limit int64) ([]byte, error) {
	e := t.entries[name]
	if e.isDir() {
		return nil, reason.New(reason.NoSuchPath, "no file at %q", name).Err(nil)
	}
	if e.size > limit {
		return nil, fileTooLarge(name, limit)
	}
	r, err := e.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}
