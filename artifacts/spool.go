package artifacts

import (
	"bytes"
	"io"
	"os"
	"sync"
)

// spoolMemory is how much of a tree stays in memory. Most artifacts are smaller,
// and never touch the disk.
const spoolMemory = 2 << 20

// opener reads a file's content from its start.
type opener func() (io.ReadCloser, error)

// spool keeps the contents of many files: in memory at first, then side by side
// in one temporary file. It is safe for concurrent use.
type spool struct {
	mu       sync.Mutex
	inMemory int64
	file     *os.File
	end      int64
}

// keep reads exactly size bytes from r.
func (s *spool) keep(r io.Reader, size int64) (opener, error) {
	file, offset, err := s.reserve(size)
	if err != nil {
		return nil, err
	}
	if file == nil {
		data := make([]byte, size)
		_, err := io.ReadFull(r, data)
		return openBytes(data), err
	}
	_, err = io.CopyN(io.NewOffsetWriter(file, offset), r, size)
	open := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(file, offset, size)), nil }
	return open, err
}

// reserve returns a place in the file, or a nil file if memory has room.
func (s *spool) reserve(size int64) (file *os.File, offset int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if size <= spoolMemory-s.inMemory {
		s.inMemory += size
		return nil, 0, nil
	}
	if s.file == nil {
		s.file, err = scratchFile()
		if err != nil {
			return nil, 0, err
		}
	}
	s.end += size
	return s.file, s.end - size, nil
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
	}
}

func openBytes(data []byte) opener {
	return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
}

// scratchFile returns a file without a name, so that a killed process leaves nothing behind.
func scratchFile() (*os.File, error) {
	f, err := os.CreateTemp("", "tagtide-artifact-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
