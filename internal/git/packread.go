package git

import (
	"bufio"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/go-git/go-git/v5/plumbing"
)

// packReader reads the objects of one pack, in memory that does not grow with their size.
type packReader struct {
	ctx  context.Context
	file io.ReaderAt
	// object returns an object of the pack by its number.
	object func(number int32) (packedObject, error)
	recent *recentBases
	// dir takes the bases that are too large for memory.
	dir string
}

// open streams an object.
func (p packReader) open(o packedObject) (io.ReadCloser, error) {
	if o.base == noObject {
		return p.stream(o, nil)
	}
	base, err := p.rebuild(o.base)
	if err != nil {
		return nil, err
	}
	s, err := p.stream(o, base)
	if err != nil {
		base.Close()
		return nil, err
	}
	s.ownedBase = base
	return s, nil
}

// rebuild returns an object whole. It starts from the nearest base that is at hand, or that is no delta.
func (p packReader) rebuild(number int32) (content, error) {
	var chain []packedObject
	var base content = memoryContent(nil)
	for number != noObject {
		o, err := p.object(number)
		if err != nil {
			return nil, err
		}
		if remembered, ok := p.recent.get(o.hash); ok {
			base = remembered
			break
		}
		chain = append(chain, o)
		number = o.base
	}
	for _, o := range slices.Backward(chain) {
		result, err := p.readWhole(o, base)
		base.Close()
		if err != nil {
			return nil, err
		}
		p.recent.add(o.hash, result)
		base = result
	}
	return base, nil
}

func (p packReader) readWhole(o packedObject, base content) (content, error) {
	s, err := p.stream(o, base)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return readContent(s, o.size, p.dir)
}

// stream inflates an object, and applies it to base if it is a delta.
func (p packReader) stream(o packedObject, base content) (*objectStream, error) {
	packed := &interruptible{ctx: p.ctx, from: io.NewSectionReader(p.file, o.offset, math.MaxInt64-o.offset)}
	s := &objectStream{inflater: inflaters.Get().(*inflater)}
	object, err := s.inflater.start(packed)
	if err == nil && o.base != noObject {
		s.inflater.delta.Reset(object)
		object, err = newDeltaReader(base, s.inflater.delta)
	}
	if err != nil {
		s.Close()
		return nil, unexpectedEOF(err)
	}
	s.Reader = &interruptible{ctx: p.ctx, from: object}
	return s, nil
}

// objectStream yields one object's content.
type objectStream struct {
	io.Reader
	inflater  *inflater
	ownedBase content // if set, it is closed with the stream
}

func (s *objectStream) Close() error {
	if s.inflater != nil {
		inflaters.Put(s.inflater)
	}
	if s.ownedBase != nil {
		s.ownedBase.Close()
	}
	*s = objectStream{Reader: closedStream{}}
	return nil
}

type closedStream struct{}

func (closedStream) Read([]byte) (int, error) { return 0, errors.New("the object has been closed") }

// inflater holds the buffers for reading one object, which take longer to make than most objects take to read.
type inflater struct {
	packed, delta *bufio.Reader
	zlib          io.Reader
}

var inflaters = sync.Pool{New: func() any {
	return &inflater{packed: bufio.NewReader(nil), delta: bufio.NewReader(nil)}
}}

// start returns the inflated bytes of the object that packed starts with.
func (i *inflater) start(packed io.Reader) (io.Reader, error) {
	i.packed.Reset(packed)
	if err := skipObjectHeader(i.packed); err != nil {
		return nil, err
	}
	if used, ok := i.zlib.(zlib.Resetter); ok {
		return i.zlib, used.Reset(i.packed, nil)
	}
	fresh, err := zlib.NewReader(i.packed)
	if err != nil {
		return nil, err
	}
	i.zlib = fresh
	return fresh, nil
}

// appendObjectHeader appends a varint whose first byte holds the kind and four bits of the size.
func appendObjectHeader(to []byte, kind plumbing.ObjectType, size int64) []byte {
	return binary.AppendUvarint(to, uint64(size)>>4<<7|uint64(kind)<<4|uint64(size)&15)
}

// skipObjectHeader skips an object's kind and size, and a delta's reference to its base. The index has all three.
func skipObjectHeader(packed *bufio.Reader) error {
	header, err := binary.ReadUvarint(packed)
	if err != nil {
		return err
	}
	switch plumbing.ObjectType(header >> 4 & 7) {
	case plumbing.OFSDeltaObject:
		_, err = binary.ReadUvarint(packed) // it is no such number, but ends as one does
	case plumbing.REFDeltaObject:
		_, err = packed.Discard(len(Hash{}))
	}
	return err
}
