package git

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"hash/maphash"
	"io"
	"os"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"
)

// noObject stands for no object's number.
const noObject = -1

// packedObject says where a pack holds an object.
type packedObject struct {
	hash Hash
	kind plumbing.ObjectType
	// base is the number of the object that this one is a delta on, or noObject.
	base   int32
	offset int64
	// size is that of the object, not of its delta.
	size int64
}

// An index file has a row for each object of a pack, in the pack's order: the
// fields of a packedObject, and a checksum of them.
const (
	kindAt     = len(Hash{})
	baseAt     = kindAt + 1
	offsetAt   = baseAt + 4
	sizeAt     = offsetAt + 8
	checksumAt = sizeAt + 8
	rowBytes   = checksumAt + 4
)

var errDamagedRow = errors.New("a row of a pack's index fails its checksum")

func (o packedObject) appendRow(to []byte) []byte {
	start := len(to)
	to = append(to, o.hash[:]...)
	to = append(to, byte(o.kind))
	to = binary.BigEndian.AppendUint32(to, uint32(o.base))
	to = binary.BigEndian.AppendUint64(to, uint64(o.offset))
	to = binary.BigEndian.AppendUint64(to, uint64(o.size))
	return binary.BigEndian.AppendUint32(to, crc32.ChecksumIEEE(to[start:]))
}

func parseRow(row []byte) (packedObject, error) {
	if binary.BigEndian.Uint32(row[checksumAt:]) != crc32.ChecksumIEEE(row[:checksumAt]) {
		return packedObject{}, errDamagedRow
	}
	return packedObject{
		hash:   Hash(row),
		kind:   plumbing.ObjectType(row[kindAt]),
		base:   int32(binary.BigEndian.Uint32(row[baseAt:])),
		offset: int64(binary.BigEndian.Uint64(row[offsetAt:])),
		size:   int64(binary.BigEndian.Uint64(row[sizeAt:])),
	}, nil
}

// keyBytes is the memory that an index takes for each object.
const keyBytes = 8

// packIndex finds the objects of one pack. Its rows stay on disk, because Git's
// own form of index would take four times the memory.
type packIndex struct {
	path  string
	count int
	file  *os.File // nil until read
	// keys is sorted, and nil until needed. Each holds an object's fingerprint
	// in its upper half and the object's number in its lower.
	keys []uint64
}

// fingerprintSeed keeps a repository from choosing objects whose fingerprints are equal.
var fingerprintSeed = maphash.MakeSeed()

func fingerprint(h Hash) uint64 { return maphash.Comparable(fingerprintSeed, h) << 32 }

func (x *packIndex) open() (err error) {
	if x.file == nil {
		x.file, err = os.Open(x.path)
	}
	return err
}

func (x *packIndex) close() {
	if x.file != nil {
		_ = x.file.Close() // it was only read
		x.file = nil
	}
}

// object returns an object by its number.
func (x *packIndex) object(number int32) (packedObject, error) {
	if err := x.open(); err != nil {
		return packedObject{}, err
	}
	row := make([]byte, rowBytes)
	if _, err := x.file.ReadAt(row, int64(number)*int64(rowBytes)); err != nil {
		return packedObject{}, unexpectedEOF(err)
	}
	return parseRow(row)
}

func (x *packIndex) find(h Hash) (o packedObject, found bool, err error) {
	if x.keys == nil {
		if err := x.readKeys(); err != nil {
			return packedObject{}, false, err
		}
	}
	wanted := fingerprint(h)
	first, _ := slices.BinarySearch(x.keys, wanted)
	for _, key := range x.keys[first:] {
		if key>>32 != wanted>>32 {
			break
		}
		o, err := x.object(int32(key))
		if err != nil || o.hash == h {
			return o, err == nil, err
		}
	}
	return packedObject{}, false, nil
}

func (x *packIndex) readKeys() error {
	if err := x.open(); err != nil {
		return err
	}
	rows := bufio.NewReader(io.NewSectionReader(x.file, 0, int64(x.count)*int64(rowBytes)))
	row := make([]byte, rowBytes)
	keys := make([]uint64, x.count)
	for number := range keys {
		if _, err := io.ReadFull(rows, row); err != nil {
			return unexpectedEOF(err)
		}
		o, err := parseRow(row)
		if err != nil {
			return err
		}
		keys[number] = fingerprint(o.hash) | uint64(number)
	}
	slices.Sort(keys)
	x.keys = keys
	return nil
}
