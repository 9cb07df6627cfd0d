package git

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/reason"
)

// emptyRepo is in use until the test ends.
func emptyRepo(t *testing.T) *Repo {
	r := &Repo{url: &url.URL{}, link: &httpLink{}, store: store{dir: t.TempDir()}}
	if err := r.beginUse(t.Context(), gitremote.Remote{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.endUse)
	return r
}

func repoWith(t *testing.T, objects ...draftObject) *Repo {
	t.Helper()
	r := emptyRepo(t)
	if err := r.addPack(t.Context(), bytes.NewReader(packOf(objects...)), Limits{}); err != nil {
		t.Fatal(err)
	}
	return r
}

func blobOf(text string) draftObject {
	return draftObject{kind: plumbing.BlobObject, data: []byte(text)}
}

func hashOf(text string) Hash { return plumbing.ComputeHash(plumbing.BlobObject, []byte(text)) }

// block is what the instruction 0x80 of a delta copies: the first 64 KiB of its base.
var block = strings.Repeat("0", 64<<10)

// repeating returns a delta that makes size bytes of blocks and then a suffix, and its result's hash.
func repeating(base Hash, baseSize, size int, suffix string) (draftObject, Hash) {
	data := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(baseSize)), uint64(size+len(suffix)))
	data = append(data, strings.Repeat("\x80", size/len(block))...)
	data = append(append(data, byte(len(suffix))), suffix...)
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", size+len(suffix))
	for range size / len(block) {
		fmt.Fprint(sum, block)
	}
	fmt.Fprint(sum, suffix)
	return draftObject{kind: plumbing.REFDeltaObject, old: base, data: data}, Hash(sum.Sum(nil))
}

// drain reads an object, which checks its hash.
func drain(r *Repo, h Hash) error {
	content, _, err := r.Blob(h)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(io.Discard, content)
	return err
}

func TestLargeDeltasAreNotHeldInMemory(t *testing.T) {
	const size = 24 << 20
	objects := []draftObject{blobOf(block)}
	var hashes []Hash
	for _, branch := range []string{"a", "b"} {
		grown, grownHash := repeating(hashOf(block), len(block), size, branch)
		changed, changedHash := repeating(grownHash, size+1, size, branch+"!")
		shrunk, shrunkHash := repeating(grownHash, size+1, len(block), branch)
		objects = append(objects, grown, changed, shrunk)
		hashes = append(hashes, grownHash, changedHash, shrunkHash)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := repoWith(t, objects...)
	for _, h := range hashes {
		if err := drain(r, h); err != nil {
			t.Error(err)
		}
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated >= size {
		t.Errorf("objects of %d bytes took %d bytes to index and read", size, allocated)
	}
}

func TestLongChainsAreCut(t *testing.T) {
	texts := []string{noise(1, 1000)}
	objects := []draftObject{blobOf(texts[0])}
	for i := range 500 {
		texts = append(texts, fmt.Sprint(texts[0], i))
		objects = append(objects, deltaOf(texts[i], texts[i+1]))
	}
	r := repoWith(t, objects...)
	longest := 0
	for _, text := range slices.Backward(texts) {
		if got, err := r.Raw(hashOf(text)); err != nil || string(got) != text {
			t.Fatalf("an object came back changed: %v", err)
		}
		pack, o, err := r.store.find(hashOf(text))
		length := 0
		for ; err == nil && o.base != noObject; length++ {
			o, err = pack.index.object(o.base)
		}
		longest = max(longest, length)
	}
	if longest < 2 || longest > maxWorkFactor {
		t.Errorf("the longest chain has %d deltas", longest)
	}
}

func TestWorkEndsWithItsContext(t *testing.T) {
	grown, grownHash := repeating(hashOf(block), len(block), 4*streamAbove, "a")
	r := repoWith(t, blobOf(block), grown)
	ctx, cancel := context.WithCancel(t.Context())
	r.ctx = ctx

	// The context ends when the last byte of a pack has arrived, and its deltas are yet to be applied.
	pack := io.MultiReader(bytes.NewReader(packOf(blobOf(block), grown)), onRead(cancel))
	if err := r.addPack(ctx, pack, Limits{}); !errors.Is(err, context.Canceled) {
		t.Errorf("indexing gave %v", err)
	}
	if err := drain(r, grownHash); !errors.Is(err, context.Canceled) || errors.Is(err, errDamaged) {
		t.Errorf("reading gave %v", err)
	}
}

// onRead is an empty reader that calls a function.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestLargeUsesTakeTurnsAndSmallOnesGoOn(t *testing.T) {
	first, second, small := emptyRepo(t), emptyRepo(t), emptyRepo(t)
	if err := first.memory.take(t.Context(), 2*sharedBytes); err != nil {
		t.Fatal(err)
	}
	// This pack announces a million objects, and has none.
	large := binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), minObjectLimit)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := second.addPack(ctx, bytes.NewReader(large), Limits{}); !errors.Is(err, errMemoryBusy) {
		t.Errorf("a second large use gave %v", err)
	}
	if err := small.addPack(t.Context(), bytes.NewReader(packOf(blobOf("a"))), Limits{}); err != nil {
		t.Errorf("a small use gave %v", err)
	}
	first.endUse()
	if err := second.addPack(t.Context(), bytes.NewReader(large), Limits{}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("once the first had ended, the second gave %v", err)
	}
}

func TestObjectsThatAreReadWholeAreBounded(t *testing.T) {
	limit := int(Limits{}.wholeBytes())
	huge, hugeHash := repeating(hashOf(block), len(block), limit, "a")
	_, err := repoWith(t, blobOf(block), huge).Raw(hugeHash)
	wantReason(t, err, reason.GitTooLarge, hugeHash.String())

	// Each directory is within the limit, but a walk holds them all.
	var trees []draftObject
	var below Hash
	for range 5 {
		longName := []byte("100644 " + strings.Repeat("b", limit/4) + "\x00")
		data := slices.Concat([]byte("40000 a\x00"), below[:], longName, below[:])
		trees = append(trees, draftObject{kind: plumbing.TreeObject, data: data})
		below = plumbing.ComputeHash(plumbing.TreeObject, data)
	}
	err = repoWith(t, trees...).walk(below, "", 0, func(TreeEntry) error { return nil })
	wantReason(t, err, reason.GitTooLarge, "those above it")
}

// FuzzPack gives each input a valid checksum, so that it gets past that. Whatever is indexed must be readable.
func FuzzPack(f *testing.F) {
	a := strings.Repeat("a", 100)
	for _, pack := range [][]byte{
		packOf(),
		packOf(deltaOf(a+"b", a+"bc"), deltaOf(a, a+"b"), blobOf(a)),
		packOf(deltaOf(a, a)),
		packOf(blobOf(a), deltaOf(a, a)),
		packOf(deltaOf("cached", "cached too")),
	} {
		f.Add(pack[:len(pack)-sha1.Size])
	}
	earlier := packOf(blobOf("cached"))
	f.Fuzz(func(t *testing.T, body []byte) {
		r, sum := emptyRepo(t), sha1.Sum(body)
		if err := r.addPack(t.Context(), bytes.NewReader(earlier), Limits{}); err != nil {
			t.Fatal(err)
		}
		if r.addPack(t.Context(), bytes.NewReader(slices.Concat(body, sum[:])), Limits{Unpacked: 4 << 20}) != nil {
			return
		}
		index := &r.store.packs[1].index
		for number := range int32(index.count) {
			o, err := index.object(number)
			if err == nil {
				err = drain(r, o.hash)
			}
			if err != nil {
				t.Errorf("object %d: %v", number, err)
			}
		}
	})
}

// FuzzDelta holds the streaming reader against go-git's, which works in memory.
func FuzzDelta(f *testing.F) {
	a, b := noise(1, 300), noise(2, 300)
	for _, result := range []string{a + b, b + "new" + a, a + a, "other"} {
		f.Add([]byte(a+b), packfile.DiffDelta([]byte(a+b), []byte(result)))
	}
	f.Fuzz(func(t *testing.T, base, delta []byte) {
		_, size, err := readDeltaSizes(bytes.NewReader(delta))
		if err != nil || size > 1<<20 {
			return
		}
		var got []byte
		result, err := newDeltaReader(memoryContent(base), bufio.NewReader(bytes.NewReader(delta)))
		if err == nil {
			got, err = io.ReadAll(result)
		}
		if err == nil && int64(len(got)) != size {
			t.Fatalf("got %d bytes of %d", len(got), size)
		}
		if len(base) == 0 || size == 0 {
			return // go-git takes no empty base, and looks at no instruction for an empty result
		}
		want, wantErr := packfile.PatchDelta(base, delta)
		if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, want) {
			t.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
		}
	})
}
