package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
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
	// Files maps the paths of regular files in Parent to their new content.
	Files map[string][]byte
	// Name and Email are the author's and the committer's. They must not hold
	// angle brackets or line breaks.
	Name, Email string
	When        time.Time
	Message     string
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
	who := fmt.Sprintf("%s <%s> %d %s", c.Name, c.Email, c.When.Unix(), c.When.Format("-0700"))
	header := fmt.Sprintf("tree %s\nparent %s\nauthor %s\ncommitter %s\n", root, c.Parent, who, who)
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

// rewrite returns the tree with files replaced. Their paths are relative to it.
func (r *Repo) rewrite(d *Draft, tree Hash, files map[string][]byte) (Hash, error) {
	below := map[string]map[string][]byte{}
	for path, data := range files {
		name, rest, _ := strings.Cut(path, "/")
		if below[name] == nil {
			below[name] = map[string][]byte{}
		}
		below[name][rest] = data
	}
	old, err := r.Raw(tree)
	if err != nil {
		return Hash{}, err
	}
	entries, err := parseTree(old)
	if err != nil {
		return Hash{}, err
	}
	data := bytes.Clone(old)
	for _, e := range entries {
		content, isFile := below[e.Path][""]
		switch {
		case isFile && (e.Mode == filemode.Regular || e.Mode == filemode.Executable):
			e.Hash, err = r.replaceBlob(d, e.Hash, content)
		case !isFile && below[e.Path] != nil && e.Mode == filemode.Dir:
			e.Hash, err = r.rewrite(d, e.Hash, below[e.Path])
		default:
			continue
		}
		if err != nil {
			return Hash{}, err
		}
		copy(data[e.hashAt:], e.Hash[:])
		delete(below, e.Path)
	}
	for name := range below {
		return Hash{}, fmt.Errorf("%q is not a regular file, or a directory of one, in %s", name, r)
	}
	delta := packfile.DiffDelta(old, data)
	return d.add(draftObject{kind: plumbing.TreeObject, data: data, old: tree, delta: delta}), nil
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
