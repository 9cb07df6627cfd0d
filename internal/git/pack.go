package git

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/tagtide/tagtide/reason"
)

// indexingBytes is about the memory that each object takes while its pack is indexed.
const indexingBytes = 128

var errNoBase = errors.New("it lacks the base of a delta")

// addPack copies a pack into the store. It measures and hashes the objects as
// they arrive, so that only deltas and their bases are inflated again.
func (r *Repo) addPack(ctx context.Context, pack io.Reader, limits Limits) error {
	err := r.store.add(func(file *os.File, index io.Writer) error {
		x := newPackIndexer(ctx, r, file, limits)
		defer x.close()
		if err := x.receive(pack); err != nil {
			return err
		}
		if err := x.applyDeltas(); err != nil {
			return err
		}
		return x.writeIndex(index)
	})
	if _, explained := reason.Of(err); err == nil || explained {
		return err
	}
	return fmt.Errorf("receiving the pack: %w", err)
}

// packIndexer works out the hash of each object in a pack.
type packIndexer struct {
	ctx    context.Context
	repo   *Repo
	limits Limits
	file   *os.File
	reader packReader

	objects []indexedObject
	// deltasOnHash holds the first of the deltas that wait for a base with that hash.
	deltasOnHash map[Hash]int32
	// unpacked sums the objects' sizes, and taken is what they hold of the repository's allowance.
	unpacked, taken int64
	// latest is the content of object latestNumber, the next base that will be needed. It may be nil.
	latest       content
	latestNumber int32
}

// indexedObject is an object while its pack is indexed. A delta gets its hash,
// kind and base when it is applied.
type indexedObject struct {
	packedObject
	// work is how many bytes have to be inflated or copied to read the object.
	work int64
	// firstDelta is the first of the deltas that name this object by its offset.
	// nextDelta is the next one that names the same base as this one does.
	firstDelta, nextDelta int32
}

func newPackIndexer(ctx context.Context, r *Repo, file *os.File, limits Limits) *packIndexer {
	x := &packIndexer{ctx: ctx, repo: r, limits: limits, file: file, deltasOnHash: map[Hash]int32{}}
	x.reader = r.store.reader(ctx, file, func(number int32) (packedObject, error) {
		return x.objects[number].packedObject, nil
	})
	return x
}

func (x *packIndexer) close() {
	x.setLatest(noObject, nil)
	x.repo.memory.giveBack(x.taken)
}

// receive writes the pack to the file, and scans it on the way.
func (x *packIndexer) receive(pack io.Reader) error {
	allowed := max(0, cmp.Or(x.limits.Download, math.MaxInt64-1)-x.limits.downloaded)
	limited := &io.LimitedReader{R: pack, N: allowed + 1}
	scanner := packfile.NewScanner(io.TeeReader(limited, x.file))
	err := x.scan(scanner)
	if err == nil {
		_, err = scanner.Checksum()
		// Reading on lets the connection be used again. How it ends no longer
		// matters: Azure DevOps hangs up after its last byte.
		_, _ = io.Copy(io.Discard, limited)
	}
	if limited.N == 0 {
		return x.repo.TooLarge(x.limits.Download, "bytes downloaded", "--max-download-bytes")
	}
	return err
}

// scan reads every object, and refuses a pack by the sizes that it declares before they are inflated.
func (x *packIndexer) scan(scanner *packfile.Scanner) error {
	_, count, err := scanner.Header()
	if err != nil {
		return err
	}
	if int64(count) > x.limits.objects() {
		return x.repo.TooLarge(x.limits.objects(), "objects in a pack", "--max-files")
	}
	x.taken = int64(count) * indexingBytes
	if err := x.repo.memory.take(x.ctx, x.taken); err != nil {
		return err
	}
	x.objects = make([]indexedObject, 0, min(count, minObjectLimit))
	for range count {
		if x.ctx.Err() != nil {
			return context.Cause(x.ctx)
		}
		if err := x.scanObject(scanner); err != nil {
			return unexpectedEOF(err)
		}
	}
	return nil
}

func (x *packIndexer) scanObject(scanner *packfile.Scanner) error {
	header, err := scanner.NextObjectHeader()
	if err != nil {
		return err
	}
	if !header.Type.Valid() || header.Type == 5 { // Git has reserved that number
		return fmt.Errorf("it has an object of the unknown kind %d", header.Type)
	}
	if err := x.admit(header.Length); err != nil {
		return err
	}
	o := newIndexedObject(header.Type, header.Length)
	o.offset = header.Offset

	if header.Type.IsDelta() {
		var start deltaStart
		if err := x.inflateNext(scanner, &start, header.Length); err != nil {
			return err
		}
		_, o.size, err = readDeltaSizes(bytes.NewReader(start))
		if err != nil {
			return err
		}
		// A delta counts as the larger of itself and its result.
		if err := x.admitMore(header.Length, o.size); err != nil {
			return err
		}
		o.nextDelta, err = x.awaitBase(header)
		if err != nil {
			return err
		}
	} else {
		hasher := plumbing.NewHasher(o.kind, o.size)
		if err := x.inflateNext(scanner, hasher, o.size); err != nil {
			return err
		}
		o.hash = hasher.Sum()
	}
	x.objects = append(x.objects, o)
	return nil
}

func newIndexedObject(kind plumbing.ObjectType, size int64) indexedObject {
	return indexedObject{
		packedObject: packedObject{kind: kind, base: noObject, size: size},
		work:         size + workPerObject,
		firstDelta:   noObject,
		nextDelta:    noObject,
	}
}

func (x *packIndexer) inflateNext(scanner *packfile.Scanner, to io.Writer, size int64) error {
	if size > streamAbove {
		to = interruptibleWriter{ctx: x.ctx, to: to}
	}
	n, _, err := scanner.NextObject(to)
	if err == nil && n != size {
		return errOtherSize
	}
	return err
}

// interruptibleWriter fails once its context has ended.
type interruptibleWriter struct {
	ctx context.Context
	to  io.Writer
}

func (w interruptibleWriter) Write(p []byte) (int, error) {
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	return w.to.Write(p)
}

// deltaStart keeps enough of a delta to hold the two sizes that it starts with.
type deltaStart []byte

func (s *deltaStart) Write(p []byte) (int, error) {
	const twoVarints = 20
	*s = append(*s, p[:min(len(p), twoVarints-len(*s))]...)
	return len(p), nil
}

// admit counts an object against the limits.
func (x *packIndexer) admit(size int64) error { return x.admitMore(0, size) }

// admitMore counts an object that has so far been counted as having another size.
func (x *packIndexer) admitMore(counted, size int64) error {
	more := max(size-counted, 0)
	switch {
	case x.limits.Unpacked == 0:
		return nil
	case more > x.limits.Unpacked-x.unpacked:
		return x.repo.TooLarge(x.limits.Unpacked, "bytes unpacked", "--max-unpacked-bytes")
	case size > x.limits.objectBytes():
		return x.repo.TooLarge(x.limits.objectBytes(), "bytes in one file", "--max-unpacked-bytes to 16 times its size")
	}
	x.unpacked += more
	return nil
}

// awaitBase makes the delta that is being scanned the first of those on its base. It returns the former first.
func (x *packIndexer) awaitBase(header *packfile.ObjectHeader) (int32, error) {
	number := int32(len(x.objects))
	if header.Type == plumbing.REFDeltaObject {
		former := x.firstDeltaOn(header.Reference)
		x.deltasOnHash[header.Reference] = number
		return former, nil
	}
	base, found := slices.BinarySearchFunc(x.objects, header.OffsetReference, func(o indexedObject, offset int64) int {
		return cmp.Compare(o.offset, offset)
	})
	if !found {
		return noObject, errNoBase
	}
	former := x.objects[base].firstDelta
	x.objects[base].firstDelta = number
	return former, nil
}

func (x *packIndexer) firstDeltaOn(base Hash) int32 {
	if first, ok := x.deltasOnHash[base]; ok {
		return first
	}
	return noObject
}

func (x *packIndexer) writeIndex(to io.Writer) error {
	rows := bufio.NewWriter(to)
	for _, o := range x.objects {
		if _, err := rows.Write(o.appendRow(rows.AvailableBuffer())); err != nil {
			return err
		}
	}
	return rows.Flush()
}
