package git

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
)

func emptyRepo(t *testing.T) *Repo {
	r := &Repo{url: &url.URL{}, store: store{dir: t.TempDir()}}
	if err := r.store.load(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.store.rest)
	return r
}

func TestBasesThatDoNotFitInMemoryAreMadeAgain(t *testing.T) {
	const block, size = 64 << 10, maxWaitingBytes / 2
	base := strings.Repeat("0", block)
	objects := []draftObject{{kind: plumbing.BlobObject, data: []byte(base)}}
	var leaves []string
	for _, last := range []string{"a", "b"} {
		// 0x80 copies a block from the start, and 1 inserts a byte.
		large := strings.Repeat("0", size) + last
		grow := deltaOf(base, "")
		grow.data = append(binary.AppendUvarint(binary.AppendUvarint(nil, block), size+1), strings.Repeat("\x80", size/block)+"\x01"+last...)
		shrink := draftObject{kind: plumbing.REFDeltaObject, old: plumbing.ComputeHash(plumbing.BlobObject, []byte(large))}
		shrink.data = append(binary.AppendUvarint(binary.AppendUvarint(nil, size+1), block+1), "\x80\x01"+last...)
		objects, leaves = append(objects, grow, shrink), append(leaves, base+last)
	}
	r := emptyRepo(t)
	if err := r.addPack(t.Context(), bytes.NewReader(packOf(objects...)), Limits{}); err != nil {
		t.Fatal(err)
	}
	for i, leaf := range leaves {
		if !r.Has(plumbing.ComputeHash(plumbing.BlobObject, []byte(leaf))) {
			t.Errorf("delta %d is not indexed", i)
		}
	}
}

// FuzzPack gives each input a valid checksum, so that it gets past that.
func FuzzPack(f *testing.F) {
	a := strings.Repeat("a", 100)
	blob := draftObject{kind: plumbing.BlobObject, data: []byte(a)}
	for _, pack := range [][]byte{packOf(), packOf(deltaOf(a+"b", a+"bc"), deltaOf(a, a+"b"), blob), packOf(deltaOf(a, a)), packOf(blob, deltaOf(a, a))} {
		f.Add(pack[:len(pack)-sha1.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		r, sum := emptyRepo(t), sha1.Sum(body)
		if r.addPack(t.Context(), bytes.NewReader(slices.Concat(body, sum[:])), Limits{Unpacked: 1 << 20}) == nil && r.Has(Hash{}) {
			t.Error("a delta with no base was indexed")
		}
	})
}
