package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/tagtide/tagtide/reason"
)

// A Tree holds the files of one artifact. Fill it, call [Tree.Filter], and pack
// it. Close it to free its temporary file. It is not safe for concurrent use.
type Tree struct {
	limits Limits
	spool  spool

	mu    sync.Mutex // a bucket's objects arrive side by side
	top   *node
	count int
	bytes int64

	// unended names the archives that may have been cut short.
	unended []Omission
}

type nodeKind int

const (
	directory nodeKind = iota
	regularFile
	symlink
	// gap stands where content is missing, such as a link that leads nowhere.
	gap
)

// A node is what lies at one path of a tree.
type node struct {
	kind nodeKind

	// A directory has children. It is unlisted if it is ignored, but holds something that is not.
	parent   *node
	children map[string]*node
	unlisted bool

	// A regular file has content. Two files of different origins must not share a path.
	open       opener
	size       int64
	executable bool
	origin     string

	target string // of a symlink
	why    string // of a gap, or of the directory of a submodule that is not fetched
}

func newDirectory() *node { return &node{kind: directory, children: map[string]*node{}} }

func (n *node) is(kind nodeKind) bool { return n != nil && n.kind == kind }

// isMissing is true of a gap, and of a submodule's directory that nothing has filled.
func (n *node) isMissing() bool { return n != nil && n.why != "" && len(n.children) == 0 }

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.children)) }

func (n *node) setChild(name string, child *node) {
	if child.kind == directory {
		child.parent = n
	}
	n.children[name] = child
}

func (n *node) copyTo(ctx context.Context, w io.Writer) error {
	r, err := n.open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, until(ctx, r))
	return err
}

// read returns the content of a regular file of at most limit bytes.
func (n *node) read(name string, limit int64) ([]byte, error) {
	if n.size > limit {
		return nil, fileTooLarge(name, limit)
	}
	r, err := n.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// walk visits n, which lies at name, and all below it in lexical order. For a
// directory, visit may return [fs.SkipDir].
func (n *node) walk(ctx context.Context, name string, visit func(name string, n *node) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := visit(name, n)
	if errors.Is(err, fs.SkipDir) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, child := range n.names() {
		if err := n.children[child].walk(ctx, path.Join(name, child), visit); err != nil {
			return err
		}
	}
	return nil
}

// NewTree returns an empty tree.
func NewTree(limits Limits) *Tree { return &Tree{limits: limits, top: newDirectory()} }

// Close frees what the tree holds.
func (t *Tree) Close() { t.spool.close() }

// find returns the node at a clean path, a missing one on the way to it, or nil. It follows no link.
func (t *Tree) find(name string) *node {
	n := t.top
	for _, element := range elements(name) {
		n = n.children[element]
		if n == nil || n.isMissing() {
			break
		}
	}
	return n
}

// markMissing records that content is missing at name, unless some lies there.
func (t *Tree) markMissing(name, why string) error {
	n := t.find(name)
	if n == nil {
		return t.add(name, &node{kind: gap, why: why})
	}
	if n.kind == directory && len(n.children) == 0 {
		n.why = why
	}
	return nil
}

// addFile adds a regular file, whose content it copies from r.
func (t *Tree) addFile(ctx context.Context, name string, file node, r io.Reader) error {
	if err := t.spend(name, &file); err != nil {
		return err
	}
	open, err := t.spool.keep(until(ctx, r), file.size)
	if err != nil {
		return fmt.Errorf("unpacking %.200q: %w", name, err)
	}
	file.kind, file.open = regularFile, open
	return t.put(name, &file)
}

// add adds anything but a file whose content has yet to be read.
func (t *Tree) add(name string, n *node) error {
	if err := t.spend(name, n); err != nil {
		return err
	}
	return t.put(name, n)
}

// spend counts one node against the limits, before its bytes are read.
func (t *Tree) spend(name string, n *node) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if path.Clean(name) != root {
		if err := t.countPath(len(name) + len(n.target)); err != nil {
			return err
		}
	}
	return t.limits.unpacked().spend(&t.bytes, n.size, "the artifact")
}

// countPath counts a long path several times, since it costs memory and a longer header.
func (t *Tree) countPath(length int) error {
	t.count += 1 + length/256
	return t.limits.checkFiles(t.count, "the artifact")
}

// put sets a node and makes its parents. A later file replaces an earlier one.
func (t *Tree) put(name string, n *node) error {
	name, err := localPath(name)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if name == root {
		if n.kind != directory {
			return fileAndDirectory(name)
		}
		return nil
	}
	parent, err := t.makeParents(name)
	if err != nil {
		return err
	}
	switch old := parent.children[path.Base(name)]; {
	case old.is(directory) && n.is(directory):
		return nil
	case old.is(directory), old.is(regularFile) && n.is(directory):
		return fileAndDirectory(name)
	case old.is(regularFile) && n.is(regularFile) && old.origin != n.origin:
		earlier, later := cmp.Or(old.origin, "an earlier archive"), cmp.Or(n.origin, "a later archive")
		return reason.New(reason.InvalidArchive, "%s and %s both hold %q", earlier, later, name).
			WithFix("rename one of the two files, or leave one out").Err(nil)
	}
	parent.setChild(path.Base(name), n)
	return nil
}

// makeParents returns the directory that holds name. A link on the way is replaced.
func (t *Tree) makeParents(name string) (*node, error) {
	dir, end := t.top, 0
	for {
		length := strings.IndexByte(name[end:], '/')
		if length < 0 {
			return dir, nil
		}
		element := name[end : end+length]
		end += length + 1
		if dir.children[element].is(regularFile) {
			return nil, fileAndDirectory(name[:end-1])
		}
		if !dir.children[element].is(directory) {
			if err := t.countPath(end); err != nil {
				return nil, err
			}
			dir.setChild(element, newDirectory())
		}
		dir = dir.children[element]
	}
}

func fileAndDirectory(name string) error {
	return reason.New(reason.InvalidArchive, "path %q is both a file and a directory", name).
		WithFix("rename one of them").Err(nil)
}
