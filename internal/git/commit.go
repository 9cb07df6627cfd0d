package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

// Change describes a commit.
type Change struct {
	Parent Hash
	// Files maps the paths of regular files to their new content. One that Parent
	// lacks is added, and nil deletes one.
	Files map[string][]byte
	// Name and Email are the author's, and the committer's unless CommitterEmail
	// is set. None may hold angle brackets or line breaks.
	Name, Email                   string
	CommitterName, CommitterEmail string
	When                          time.Time
	Message                       string
	// Sign, if set, returns an armored signature of the unsigned commit.
	Sign func([]byte) ([]byte, error)
}

// Draft is a commit that exists only in memory, until it is pushed.
type Draft struct {
	Hash    Hash
	objects []draftObject
	holds   map[Hash]bool
}

type draftObject struct {
	kind plumbing.ObjectType
	data []byte
	// old is the object that this one replaces, which the server has.
	old Hash
	// delta makes data from that object.
	delta []byte
}

func (d *Draft) add(o draftObject) Hash {
	h := plumbing.ComputeHash(o.kind, o.data)
	if !d.holds[h] {
		d.holds[h] = true
		d.objects = append(d.objects, o)
	}
	return h
}

// Draft makes the changed blobs, the trees above them and one commit.
func (r *Repo) Draft(c Change) (*Draft, error) {
	root, err := r.Root(c.Parent)
	if err != nil {
		return nil, err
	}
	d := &Draft{holds: map[Hash]bool{}}
	root, err = r.rewrite(d, root, c.Files)
	if err != nil {
		return nil, err
	}
	if root.IsZero() {
		root = d.add(draftObject{kind: plumbing.TreeObject})
	}
	author := identityLine(c.Name, c.Email, c.When)
	committer := author
	if c.CommitterEmail != "" {
		committer = identityLine(c.CommitterName, c.CommitterEmail, c.When)
	}
	header := fmt.Sprintf("tree %s\nparent %s\nauthor %s\ncommitter %s\n", root, c.Parent, author, committer)
	if c.Sign != nil {
		signature, err := c.Sign([]byte(header + "\n" + c.Message))
		if err != nil {
			return nil, fmt.Errorf("signing the commit: %w", err)
		}
		header += "gpgsig " + strings.ReplaceAll(strings.TrimRight(string(signature), "\n"), "\n", "\n ") + "\n"
	}
	d.Hash = d.add(draftObject{kind: plumbing.CommitObject, data: []byte(header + "\n" + c.Message)})
	return d, nil
}

func identityLine(name, email string, when time.Time) string {
	return fmt.Sprintf("%s <%s> %d %s", name, email, when.Unix(), when.Format("-0700"))
}

// rewrite returns the tree with files replaced, added and deleted. Their paths are
// relative to it. A tree that is absent, or is left empty, is zero.
func (r *Repo) rewrite(d *Draft, tree Hash, files map[string][]byte) (_ Hash, err error) {
	below := map[string]map[string][]byte{}
	for path, data := range files {
		name, rest, _ := strings.Cut(path, "/")
		if below[name] == nil {
			below[name] = map[string][]byte{}
		}
		below[name][rest] = data
	}
	var old []byte
	if !tree.IsZero() {
		if old, err = r.Raw(tree); err != nil {
			return Hash{}, err
		}
	}
	entries, err := parseTree(old)
	if err != nil {
		return Hash{}, err
	}

	data := make([]byte, 0, len(old))
	start := 0
	for _, e := range withNewEntries(entries, below) {
		// An entry keeps its mode as it was spelt.
		var head []byte
		if e.hashAt > 0 {
			head = old[start:e.hashAt]
			start = e.hashAt + len(e.Hash)
		} else {
			head = fmt.Appendf(nil, "%o %s\x00", uint32(e.Mode), e.Path)
		}
		if files := below[e.Path]; files != nil {
			if e.Hash, err = r.rewriteEntry(d, e, files); err != nil {
				return Hash{}, err
			}
		}
		if !e.Hash.IsZero() {
			data = append(append(data, head...), e.Hash[:]...)
		}
	}
	if len(data) == 0 {
		return Hash{}, nil
	}
	rewritten := draftObject{kind: plumbing.TreeObject, data: data}
	if old != nil {
		rewritten.old, rewritten.delta = tree, packfile.DiffDelta(old, data)
	}
	return d.add(rewritten), nil
}

// withNewEntries inserts an entry with no hash for each name that a tree lacks.
func withNewEntries(entries []TreeEntry, below map[string]map[string][]byte) []TreeEntry {
	lacking := maps.Clone(below)
	for _, e := range entries {
		delete(lacking, e.Path)
	}
	for name, files := range lacking {
		added := TreeEntry{Path: name, Mode: filemode.Dir}
		if _, isFile := files[""]; isFile {
			added.Mode = filemode.Regular
		}
		at, _ := slices.BinarySearchFunc(entries, sortName(added), func(e TreeEntry, name string) int {
			return strings.Compare(sortName(e), name)
		})
		entries = slices.Insert(entries, at, added)
	}
	return entries
}

// rewriteEntry returns an entry's new hash. files holds its own content under "", or else the files below it.
func (r *Repo) rewriteEntry(d *Draft, e TreeEntry, files map[string][]byte) (Hash, error) {
	content, isFile := files[""]
	isRegular := e.Mode == filemode.Regular || e.Mode == filemode.Executable
	switch {
	case !isFileName(e.Path) || isFile && !isRegular || !isFile && e.Mode != filemode.Dir:
		return Hash{}, fmt.Errorf("%q is not a regular file, or a directory of one, in %s", e.Path, r)
	case !isFile:
		return r.rewrite(d, e.Hash, files)
	case content == nil:
		return Hash{}, nil
	case e.Hash.IsZero():
		return d.add(draftObject{kind: plumbing.BlobObject, data: content}), nil
	}
	return r.replaceBlob(d, e.Hash, content)
}

func (r *Repo) replaceBlob(d *Draft, blob Hash, data []byte) (Hash, error) {
	old, err := r.Raw(blob)
	if err != nil {
		return Hash{}, err
	}
	delta := packfile.DiffDelta(old, data)
	return d.add(draftObject{kind: plumbing.BlobObject, data: data, old: blob, delta: delta}), nil
}

var compressors = sync.Pool{New: func() any {
	w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed) // the level is valid
	return w
}}

// pack encodes the draft's objects. A thin pack holds them as differences from
// what they replace, so its size does not depend on that of the directories.
func (d *Draft) pack(thin bool) []byte {
	z := compressors.Get().(*zlib.Writer)
	defer compressors.Put(z)
	out := bytes.NewBuffer(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(d.objects))))
	for _, o := range d.objects {
		var base []byte
		// Git refuses a thin pack that brings a base which it has already completed the pack with.
		if thin && o.delta != nil && !d.holds[o.old] {
			o.kind = plumbing.REFDeltaObject
			o.data = o.delta
			base = o.old[:]
		}
		out.Write(appendObjectHeader(out.AvailableBuffer(), o.kind, int64(len(o.data))))
		out.Write(base)
		z.Reset(out)
		_, _ = z.Write(o.data) // writes to memory do not fail
		_ = z.Close()
	}
	sum := sha1.Sum(out.Bytes())
	return append(out.Bytes(), sum[:]...)
}
