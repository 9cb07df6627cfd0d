package git

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

var errInvalidDelta = errors.New("a delta does not fit its base")

// deltaReader yields the result of a delta, and holds neither that nor the base.
// go-git's streaming reader cannot do this job: it loses its place in the base
// when a delta copies from an earlier part.
type deltaReader struct {
	base         content
	instructions *bufio.Reader
	// unplanned is how much of the result is left to later instructions.
	unplanned int64
	// current yields the rest of the current instruction, from copied or from instructions.
	current io.LimitedReader
	copied  io.SectionReader
}

// readDeltaSizes reads the start of a delta.
func readDeltaSizes(delta io.ByteReader) (base, result int64, err error) {
	var sizes [2]int64
	for i := range sizes {
		size, err := binary.ReadUvarint(delta)
		if err != nil {
			return 0, 0, unexpectedEOF(err)
		}
		if size > math.MaxInt64 {
			return 0, 0, errInvalidDelta
		}
		sizes[i] = int64(size)
	}
	return sizes[0], sizes[1], nil
}

func newDeltaReader(base content, delta *bufio.Reader) (*deltaReader, error) {
	baseSize, resultSize, err := readDeltaSizes(delta)
	if err != nil {
		return nil, err
	}
	if baseSize != base.Size() {
		return nil, errInvalidDelta
	}
	return &deltaReader{base: base, instructions: delta, unplanned: resultSize}, nil
}

func (d *deltaReader) Read(p []byte) (int, error) {
	filled := 0
	for filled < len(p) {
		if d.current.N == 0 {
			if err := d.nextInstruction(); err != nil {
				return filled, err
			}
		}
		n, err := d.current.Read(p[filled:])
		filled += n
		if err != nil && d.current.N > 0 {
			return filled, unexpectedEOF(err)
		}
	}
	return filled, nil
}

// nextInstruction returns [io.EOF] if the delta and its result end together.
func (d *deltaReader) nextInstruction() error {
	const copies = 0x80 // any other code is a number of bytes to insert
	code, err := d.instructions.ReadByte()
	switch {
	case err != nil && d.unplanned > 0:
		return unexpectedEOF(err)
	case err != nil:
		return err
	case code&copies != 0:
		if err := d.startCopy(code); err != nil {
			return err
		}
	default:
		d.current = io.LimitedReader{R: d.instructions, N: int64(code)}
	}
	if d.current.N == 0 || d.current.N > d.unplanned {
		return errInvalidDelta
	}
	d.unplanned -= d.current.N
	return nil
}

// startCopy reads which part of the base to copy. The code's low seven bits say
// which of the offset's four bytes and the length's three are present.
func (d *deltaReader) startCopy(code byte) error {
	var operands [8]byte
	for i := range 7 {
		if code&(1<<i) == 0 {
			continue
		}
		operand, err := d.instructions.ReadByte()
		if err != nil {
			return unexpectedEOF(err)
		}
		operands[i] = operand
	}
	offset := int64(binary.LittleEndian.Uint32(operands[:4]))
	length := int64(binary.LittleEndian.Uint32(operands[4:]))
	if length == 0 {
		length = 64 << 10
	}
	if offset+length > d.base.Size() {
		return errInvalidDelta
	}
	d.copied = *io.NewSectionReader(d.base, offset, length)
	d.current = io.LimitedReader{R: &d.copied, N: length}
	return nil
}

// unexpectedEOF is for an error that was met where the input must not end.
func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
