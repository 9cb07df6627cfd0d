package git

import (
	"bufio"
	"compress/zlib"
	"context"
	"io"
	"maps"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"
)

const (
	// maxWorkFactor bounds the work of reading an object, as a multiple of its
	// size. An object at the end of a longer chain of deltas is stored whole.
	maxWorkFactor = 64
	// workPerObject is what it costs to start on an object, in bytes of work.
	workPerObject = 1 << 10
)

// applyDeltas works outward from the whole objects. The order in the pack does
// not matter: a delta may come before its base.
func (x *packIndexer) applyDeltas() error {
	for number, o := range x.objects {
		if o.base == noObject && !o.kind.IsDelta() {
			if err := x.applyFrom(int32(number)); err != nil {
				return err
			}
		}
	}
	// A thin pack leaves out the bases that an earlier fetch brought.
	for _, base := range slices.Collect(maps.Keys(x.deltasOnHash)) {
		if x.firstDeltaOn(base) != noObject && x.repo.Has(base) {
			if err := x.applyFromCache(base); err != nil {
				return err
			}
		}
	}
	if len(x.deltasOnHash) > 0 {
		return errNoBase
	}
	return nil
}

// applyFromCache copies a base into the pack, so that each pack can be read on its own.
func (x *packIndexer) applyFromCache(base Hash) error {
	cached, err := x.repo.store.open(x.ctx, base)
	if err != nil {
		return err
	}
	defer cached.Close()
	if err := x.admit(cached.size); err != nil {
		return err
	}
	o := newIndexedObject(cached.kind, cached.size)
	o.hash = base
	if err := x.appendWhole(&o, cached); err != nil {
		return err
	}
	x.objects = append(x.objects, o)
	return x.applyFrom(int32(len(x.objects) - 1))
}

// applyFrom applies the deltas on an object, the deltas on their results, and so on.
func (x *packIndexer) applyFrom(root int32) error {
	for bases := []int32{root}; len(bases) > 0; {
		last := len(bases) - 1
		further, err := x.applyOn(bases[last])
		if err != nil {
			return err
		}
		bases = append(bases[:last], further...)
	}
	return nil
}

// applyOn applies the deltas on one object. It returns those that are bases in their turn.
func (x *packIndexer) applyOn(number int32) (further []int32, err error) {
	deltas := x.takeDeltasOn(number)
	if len(deltas) == 0 {
		return nil, nil
	}
	base, err := x.takeContent(number)
	if err != nil {
		return nil, err
	}
	defer base.Close()
	for _, delta := range deltas {
		if x.ctx.Err() != nil {
			return nil, context.Cause(x.ctx)
		}
		x.setBase(delta, number)
		if err := x.apply(delta, base); err != nil {
			return nil, err
		}
		if x.isBase(delta) {
			further = append(further, delta)
		}
	}
	return further, nil
}

func (x *packIndexer) setBase(delta, base int32) {
	o := &x.objects[delta]
	o.base = base
	o.kind = x.objects[base].kind
	o.work += x.objects[base].work + o.size
}

// apply hashes a delta's result, and keeps that if it is going to be needed.
func (x *packIndexer) apply(delta int32, base content) error {
	o := &x.objects[delta]
	stream, err := x.reader.stream(o.packedObject, base)
	if err != nil {
		return err
	}
	defer stream.Close()
	hasher := plumbing.NewHasher(o.kind, o.size)
	hashed := io.TeeReader(stream, hasher)

	tooMuchWork := o.work/maxWorkFactor > o.size+workPerObject
	mayBeBase := o.firstDelta != noObject || len(x.deltasOnHash) > 0
	if !tooMuchWork && !mayBeBase {
		err := copyExactly(io.Discard, hashed, o.size)
		o.hash = hasher.Sum()
		return err
	}
	result, err := readContent(hashed, o.size, x.reader.dir)
	if err != nil {
		return err
	}
	o.hash = hasher.Sum()
	if tooMuchWork {
		err = x.appendWhole(o, io.NewSectionReader(result, 0, o.size))
	}
	if x.isBase(delta) {
		x.reader.recent.add(o.hash, result)
		x.setLatest(delta, result)
	} else {
		result.Close()
	}
	return err
}

// isBase reports whether deltas wait for an object, whose hash must be known.
func (x *packIndexer) isBase(number int32) bool {
	o := x.objects[number]
	return o.firstDelta != noObject || x.firstDeltaOn(o.hash) != noObject
}

// takeDeltasOn returns, once, the deltas that wait for an object.
func (x *packIndexer) takeDeltasOn(number int32) (deltas []int32) {
	o := &x.objects[number]
	for _, first := range []int32{o.firstDelta, x.firstDeltaOn(o.hash)} {
		for delta := first; delta != noObject; delta = x.objects[delta].nextDelta {
			deltas = append(deltas, delta)
		}
	}
	o.firstDelta = noObject
	delete(x.deltasOnHash, o.hash)
	return deltas
}

// takeContent returns an object whole, for the caller to close.
func (x *packIndexer) takeContent(number int32) (content, error) {
	if x.latest == nil || x.latestNumber != number {
		return x.reader.rebuild(number)
	}
	latest := x.latest
	x.latest = nil
	return latest, nil
}

func (x *packIndexer) setLatest(number int32, c content) {
	if x.latest != nil {
		x.latest.Close()
	}
	x.latest, x.latestNumber = c, number
}

// appendWhole writes an object after the end of the pack, and makes that the place where it is read.
func (x *packIndexer) appendWhole(o *indexedObject, object io.Reader) error {
	end, err := x.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	o.offset = end
	o.base = noObject
	o.work = o.size + workPerObject

	out := bufio.NewWriter(x.file)
	if _, err := out.Write(appendObjectHeader(nil, o.kind, o.size)); err != nil {
		return err
	}
	z := compressors.Get().(*zlib.Writer)
	defer compressors.Put(z)
	z.Reset(out)
	if err := copyExactly(z, &interruptible{ctx: x.ctx, from: object}, o.size); err != nil {
		return err
	}
	if err := z.Close(); err != nil {
		return err
	}
	return out.Flush()
}
