package git

import (
	"bytes"
	"crypto/sha1"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// maxTreeDepth is Git's own default limit on nested directories.
const maxTreeDepth = 2048

// Has reports whether the cache holds an object.
func (r *Repo) Has(h Hash) bool { return r.store.find(h) >= 0 }

// Blob opens an object. Large ones are streamed from disk.
func (r *Repo) Blob(h Hash) (content io.ReadCloser, size int64, err error) {
	o, err := r.store.object(h)
	if err != nil {
		return nil, 0, err
	}
	if content, err = o.Reader(); err != nil {
		return nil, 0, damaged(h, err)
	}
	// The pack was hashed with collision detection when it came. This only finds damage since.
	sum := sha1.New()
	fmt.Fprintf(sum, "%s %d\x00", o.Type(), o.Size())
	return &objectReader{ReadCloser: content, hash: h, sum: sum, left: o.Size()}, o.Size(), nil
}

// objectReader reports a failed read, or content with another hash, as damage to the cache.
type objectReader struct {
	io.ReadCloser
	hash Hash
	sum  hash.Hash
	left int64
}

func (o *objectReader) Read(p []byte) (int, error) {
	n, err := o.ReadCloser.Read(p)
	o.sum.Write(p[:n])
	o.left -= int64(n)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return 0, damaged(o.hash, err)
	case (o.left <= 0 || err != nil) && Hash(o.sum.Sum(nil)) != o.hash:
		// The last bytes are withheld, since a caller that has them all may look no further.
		return 0, damaged(o.hash, errOtherContent)
	}
	return n, err
}

var errOtherContent = errors.New("its content has another hash")

// Raw returns an object's content, without Git's type and size header.
func (r *Repo) Raw(h Hash) ([]byte, error) {
	content, size, err := r.Blob(h)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	data := make([]byte, size)
	if _, err := io.ReadFull(content, data); err != nil {
		return nil, damaged(h, err)
	}
	return data, nil
}

func (r *Repo) commit(h Hash) (*object.Commit, error) {
	o, err := r.store.object(h)
	if err != nil {
		return nil, err
	}
	if o.Hash() != h {
		return nil, damaged(h, errOtherContent)
	}
	if o.Type() != plumbing.CommitObject {
		return nil, fmt.Errorf("%s in %s is a %s, not a commit", h, r, o.Type())
	}
	var c object.Commit
	if err := c.Decode(o); err != nil {
		return nil, damaged(h, err)
	}
	return &c, nil
}

// Root returns a commit's tree.
func (r *Repo) Root(commit Hash) (Hash, error) {
	c, err := r.commit(commit)
	if err != nil {
		return Hash{}, err
	}
	return c.TreeHash, nil
}

// Entry is a file, directory, symbolic link or submodule in a tree.
type Entry struct {
	Path string
	Mode filemode.FileMode
	Hash Hash

	hashAt int // where the tree's bytes hold Hash
}

// Tree returns a directory's entries in Git's order. Each path is a bare name.
func (r *Repo) Tree(h Hash) ([]Entry, error) {
	data, err := r.Raw(h)
	if err != nil {
		return nil, err
	}
	return parseTree(data)
}

// parseTree keeps each hash's position, so that a commit can change a tree by
// splicing and leave its modes and order exactly as they were.
func parseTree(data []byte) ([]Entry, error) {
	entries := make([]Entry, 0, len(data)/36)
	for at := 0; at < len(data); {
		head, rest, _ := bytes.Cut(data[at:], []byte{0})
		octal, name, _ := strings.Cut(string(head), " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		if err != nil || len(rest) < len(Hash{}) || name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return nil, fmt.Errorf("the repository has a malformed tree entry %.80q", head)
		}
		e := Entry{Path: name, Mode: filemode.FileMode(mode), Hash: Hash(rest), hashAt: at + len(head) + 1}
		if e.Mode == filemode.Deprecated {
			e.Mode = filemode.Regular
		}
		entries = append(entries, e)
		at = e.hashAt + len(e.Hash)
	}
	return entries, nil
}

// Walk calls f for every entry of a commit, a directory before its content.
// Returning [fs.SkipDir] for a directory skips it. Links and submodules are
// reported, never followed.
func (r *Repo) Walk(commit Hash, f func(Entry) error) error {
	root, err := r.Root(commit)
	if err != nil {
		return err
	}
	return r.walk(root, "", f)
}

func (r *Repo) walk(tree Hash, prefix string, f func(Entry) error) error {
	if strings.Count(prefix, "/") > maxTreeDepth {
		return fmt.Errorf("%s nests directories more than %d deep", r, maxTreeDepth)
	}
	entries, err := r.Tree(tree)
	if err != nil {
		return err
	}
	for _, e := range entries {
		e.Path = prefix + e.Path
		err := f(e)
		if err == nil && e.Mode == filemode.Dir {
			err = r.walk(e.Hash, e.Path+"/", f)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}
