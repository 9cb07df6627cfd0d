package git

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/idxfile"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/tagtide/tagtide/reason"
)

const (
	// maxDeltaDepth is the longest chain of deltas that Git makes.
	maxDeltaDepth = 4095
	// maxWaitingBytes bounds the bases that are kept in memory until their deltas' turn.
	maxWaitingBytes = 64 << 20
)

// addPack copies a pack into the store. It measures and hashes the objects as
// they arrive, so that only deltas and their bases are inflated again.
func (r *Repo) addPack(ctx context.Context, pack io.Reader, limits Limits) error {
	return r.store.add(func(file *os.File) (*idxfile.MemoryIndex, error) {
		limited := &io.LimitedReader{R: pack, N: cmp.Or(limits.Download, math.MaxInt64-1) + 1}
		x := &packIndexer{repo: r, limits: limits, onOffset: map[int64][]int{}, onHash: map[Hash][]int{}}
		scanner := packfile.NewScanner(io.TeeReader(limited, file))
		var checksum Hash
		err := x.scan(scanner)
		if err == nil {
			checksum, err = scanner.Checksum()
			// Reading on lets the connection be used again. How it ends no longer
			// matters: Azure DevOps hangs up after its last byte.
			_, _ = io.Copy(io.Discard, limited)
		}
		if limited.N == 0 {
			return nil, r.TooLarge(limits.Download, "bytes downloaded", "--max-download-bytes")
		}
		if err == nil {
			err = x.resolve(ctx, file)
		}
		if _, explained := reason.Of(err); explained {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("receiving the pack: %w", err)
		}
		var index idxfile.Writer
		for _, o := range x.objects {
			index.Add(o.hash, uint64(o.offset), o.crc)
		}
		if err := index.OnFooter(checksum); err != nil {
			return nil, err
		}
		return index.Index()
	})
}

// packIndexer works out the hash of each object in a pack.
type packIndexer struct {
	repo    *Repo
	limits  Limits
	objects []packed
	// onOffset and onHash list the deltas that have yet to be applied, by their base.
	onOffset map[int64][]int
	onHash   map[Hash][]int
	stored   *packfile.Scanner
}

// packed is an object in a pack. A delta gets its kind, hash, base and depth when it is applied.
type packed struct {
	offset      int64
	base, depth int
	crc         uint32
	hash        Hash
	kind        plumbing.ObjectType
}

// scan reads every object, and refuses a pack by the sizes that it declares before they are inflated.
func (x *packIndexer) scan(scanner *packfile.Scanner) error {
	_, count, err := scanner.Header()
	if err != nil {
		return err
	}
	left, bounded := uint64(x.limits.Unpacked), x.limits.Unpacked > 0
	if bounded && int64(count) > x.limits.objects() {
		return x.repo.TooLarge(x.limits.objects(), "objects in a pack", "--max-files")
	}
	admit := func(size uint64) error {
		switch {
		case bounded && size > left:
			return x.repo.TooLarge(x.limits.Unpacked, "bytes unpacked", "--max-unpacked-bytes")
		case bounded && size > uint64(x.limits.objectBytes()):
			return x.repo.TooLarge(x.limits.objectBytes(), "bytes in one file", "--max-unpacked-bytes to 16 times its size")
		}
		return nil
	}
	for range count {
		header, err := scanner.NextObjectHeader()
		if err != nil {
			return err
		}
		if err := admit(uint64(header.Length)); err != nil {
			return err
		}
		size, err := x.next(scanner, header)
		if err = cmp.Or(err, admit(size)); err != nil {
			return err
		}
		left -= size
	}
	return nil
}

// next reads an object and returns its size. That of a delta is the larger of its own and its result's.
func (x *packIndexer) next(scanner *packfile.Scanner, header *packfile.ObjectHeader) (size uint64, err error) {
	o := packed{offset: header.Offset, kind: header.Type}
	size = uint64(header.Length)
	if !header.Type.IsDelta() {
		hasher := plumbing.NewHasher(header.Type, header.Length)
		_, o.crc, err = scanner.NextObject(hasher)
		o.hash = hasher.Sum()
		x.objects = append(x.objects, o)
		return size, err
	}
	if header.Type == plumbing.OFSDeltaObject {
		x.onOffset[header.OffsetReference] = append(x.onOffset[header.OffsetReference], len(x.objects))
	} else {
		x.onHash[header.Reference] = append(x.onHash[header.Reference], len(x.objects))
	}
	// A delta starts with the sizes of its base and its result.
	var start messages
	_, o.crc, err = scanner.NextObject(&start)
	x.objects = append(x.objects, o)
	_, n := binary.Uvarint(start.text)
	result, m := binary.Uvarint(start.text[max(n, 0):])
	if err == nil && (n <= 0 || m <= 0) {
		err = packfile.ErrInvalidDelta
	}
	return max(size, result), err
}

// resolve applies the deltas, working outward from the whole objects. The order
// in the pack does not matter: a delta may come before its base.
func (x *packIndexer) resolve(ctx context.Context, file *os.File) error {
	x.stored = packfile.NewScanner(io.NewSectionReader(file, 0, math.MaxInt64))
	for i, o := range x.objects {
		if o.depth == 0 && !o.kind.IsDelta() {
			if err := x.resolveFrom(ctx, i); err != nil {
				return err
			}
		}
	}
	if len(x.onOffset)+len(x.onHash) > 0 {
		return errors.New("it lacks the base of a delta")
	}
	return nil
}

func (x *packIndexer) resolveFrom(ctx context.Context, root int) (err error) {
	type base struct {
		object int
		deltas []int
		data   []byte // nil if it has to be made again
	}
	stack, waiting := []base{{object: root, deltas: x.takeDeltas(root)}}, 0
	for len(stack) > 0 && len(stack[len(stack)-1].deltas) > 0 {
		b := stack[len(stack)-1]
		stack, waiting = stack[:len(stack)-1], waiting-len(b.data)
		if b.data == nil {
			if b.data, err = x.content(ctx, b.object); err != nil {
				return err
			}
		}
		for _, i := range b.deltas {
			o, from := &x.objects[i], x.objects[b.object]
			if from.depth == maxDeltaDepth {
				return fmt.Errorf("it has a chain of more than %d deltas", maxDeltaDepth)
			}
			data, err := x.patch(b.data, i)
			if err != nil {
				return err
			}
			o.kind, o.base, o.depth, o.hash = from.kind, b.object, from.depth+1, plumbing.ComputeHash(from.kind, data)
			if deltas := x.takeDeltas(i); len(deltas) > 0 {
				if waiting += len(data); waiting > maxWaitingBytes && len(stack) > 0 {
					waiting -= len(stack[len(stack)-1].data)
					stack[len(stack)-1].data = nil
				}
				stack = append(stack, base{i, deltas, data})
			}
		}
	}
	return nil
}

// takeDeltas returns, once, the deltas on an object whose hash is known.
func (x *packIndexer) takeDeltas(i int) []int {
	o := x.objects[i]
	deltas := append(x.onOffset[o.offset], x.onHash[o.hash]...)
	delete(x.onOffset, o.offset)
	delete(x.onHash, o.hash)
	return deltas
}

// content returns a whole object, or the result of a delta that has been applied before.
func (x *packIndexer) content(ctx context.Context, i int) ([]byte, error) {
	if x.objects[i].depth == 0 {
		return x.inflate(i)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	base, err := x.content(ctx, x.objects[i].base)
	if err != nil {
		return nil, err
	}
	return x.patch(base, i)
}

func (x *packIndexer) patch(base []byte, i int) ([]byte, error) {
	delta, err := x.inflate(i)
	if err != nil {
		return nil, err
	}
	return packfile.PatchDelta(base, delta)
}

func (x *packIndexer) inflate(i int) ([]byte, error) {
	header, err := x.stored.SeekObjectHeader(x.objects[i].offset)
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, min(header.Length, x.limits.objectBytes())))
	_, _, err = x.stored.NextObject(data)
	return data.Bytes(), err
}
