package git

import (
	"context"
	"crypto/sha1"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/go-git/go-git/v5/plumbing"
)

const (
	// A cache is dropped once it has maxPacks packs of new commits or maxFills others, has grown
	// by maxGrowth beyond four times its largest fetch, or has its history cut at maxShallow commits.
	maxPacks   = 256
	maxFills   = 768
	maxGrowth  = 32 << 20
	maxShallow = 50_000

	// maxRestingKeys is how many keys of its indexes a cache keeps in memory between uses.
	maxRestingKeys = 250_000
)

var (
	errDamaged      = errors.New("the Git cache is damaged")
	errOtherContent = errors.New("its content has another hash")
)

var generations atomic.Uint64

// store is a directory of numbered packs, one for each fetch or push. It holds every
// directory of every commit that it holds, and unless it is partial every file. Nothing is synced
// to disk: whatever a crash tears fails its hash when it is read, and the store is dropped.
type store struct {
	dir    string
	loaded bool
	// generation is new whenever objects may have gone.
	generation uint64
	state      storeState
	packs      []*storedPack
	recent     recentBases
}

// storeState is saved after the packs that it counts.
type storeState struct {
	Packs []packSize
	// Tips maps a reference to the commit last seen at it.
	Tips map[string]string
	// Shallow lists commits whose parents were not fetched.
	Shallow []string
	// Partial says that a fetch has left files out, and Unfiltered that the server has refused that.
	Partial, Unfiltered bool
	// Capabilities holds, by service, those on which a request can be sent with no advertisement.
	Capabilities map[string][]string
}

type packSize struct {
	Bytes   int64
	Objects int
	// Fills marks a pack that brings files or history of commits that came earlier.
	Fills bool
}

type storedPack struct {
	path  string
	file  *os.File // nil until read
	index packIndex
}

// load makes the store ready, dropping it if it is unreadable or overgrown.
func (s *store) load() error {
	if !s.loaded && s.read() != nil {
		return s.drop()
	}
	if s.overgrown() {
		return s.drop()
	}
	return nil
}

func (s *store) overgrown() bool {
	fills := 0
	for _, size := range s.state.Packs {
		if size.Fills {
			fills++
		}
	}
	tooLarge := s.total().Bytes > 4*s.largestFetch()+maxGrowth
	tooMany := len(s.packs)-fills >= maxPacks || fills >= maxFills
	return tooLarge || tooMany || len(s.state.Shallow) >= maxShallow
}

func (s *store) total() (sum packSize) {
	for _, size := range s.state.Packs {
		sum.Bytes += size.Bytes
		sum.Objects += size.Objects
	}
	return sum
}

// largestFetch counts each pack together with those that fill it.
func (s *store) largestFetch() (largest int64) {
	var bytes int64
	for _, size := range s.state.Packs {
		if !size.Fills {
			bytes = 0
		}
		bytes += size.Bytes
		largest = max(largest, bytes)
	}
	return largest
}

// forget leaves the store to be read from disk again.
func (s *store) forget() {
	s.state = storeState{Tips: map[string]string{}, Capabilities: map[string][]string{}}
	s.packs = nil
	s.generation = generations.Add(1)
	s.loaded = false
}

func (s *store) read() error {
	s.forget()
	data, err := os.ReadFile(filepath.Join(s.dir, "state.json"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &s.state); err != nil {
		return err
	}
	for _, size := range s.state.Packs {
		p := s.nextPack()
		info, err := os.Stat(p.index.path)
		if err != nil {
			return err
		}
		if int64(size.Objects) != info.Size()/int64(rowBytes) {
			return errDamaged
		}
		p.index.count = size.Objects
		s.packs = append(s.packs, p)
	}
	s.loaded = true
	return nil
}

func (s *store) nextPack() *storedPack {
	name := filepath.Join(s.dir, strconv.Itoa(len(s.packs)))
	return &storedPack{path: name + ".pack", index: packIndex{path: name + ".idx"}}
}

func (s *store) drop() error {
	s.rest()
	s.forget()
	if err := errors.Join(os.RemoveAll(s.dir), os.MkdirAll(s.dir, 0o700)); err != nil {
		return fmt.Errorf("emptying the Git cache: %w", err)
	}
	s.loaded = true
	return nil
}

// rest gives back descriptors and memory between uses.
func (s *store) rest() {
	tooManyKeys := s.total().Objects > maxRestingKeys
	for _, p := range s.packs {
		if p.file != nil {
			_ = p.file.Close() // it was only read
			p.file = nil
		}
		p.index.close()
		if tooManyKeys {
			p.index.keys = nil
		}
	}
	s.recent = recentBases{}
	if len(s.state.Shallow) >= maxShallow {
		s.forget()
	}
}

// setTip records where a reference was last seen.
func (s *store) setTip(ref string, commit Hash) error {
	if s.state.Tips[ref] == commit.String() {
		return nil
	}
	s.state.Tips[ref] = commit.String()
	return s.save()
}

// remember records a service's capabilities, or with nil forgets them.
func (s *store) remember(service string, caps []string) {
	if slices.Equal(s.state.Capabilities[service], caps) {
		return
	}
	s.state.Capabilities[service] = caps
	_ = s.save() // failing costs the next process a request
}

func (s *store) save() error {
	data, err := json.Marshal(s.state)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, "state.json"), data, 0o600)
}

// add keeps the pack and the index that write produces. A failure leaves the store as it was.
func (s *store) add(write func(pack *os.File, index io.Writer) error) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	p := s.nextPack()
	size, err := p.create(write)
	if err != nil {
		_ = os.Remove(p.path) // the next pack replaces both files in any case
		_ = os.Remove(p.index.path)
		return err
	}
	p.index.count = size.Objects
	s.packs = append(s.packs, p)
	s.state.Packs = append(s.state.Packs, size)
	return nil
}

func (p *storedPack) create(write func(pack *os.File, index io.Writer) error) (packSize, error) {
	pack, err := os.Create(p.path)
	if err != nil {
		return packSize{}, err
	}
	defer pack.Close()
	index, err := os.Create(p.index.path)
	if err != nil {
		return packSize{}, err
	}
	defer index.Close()
	if err := write(pack, index); err != nil {
		return packSize{}, err
	}
	packBytes, packErr := pack.Seek(0, io.SeekEnd)
	indexBytes, indexErr := index.Seek(0, io.SeekEnd)
	return packSize{Bytes: packBytes, Objects: int(indexBytes) / rowBytes}, errors.Join(packErr, indexErr)
}

// find returns the newest pack that holds h, or nil.
func (s *store) find(h Hash) (*storedPack, packedObject, error) {
	for _, p := range slices.Backward(s.packs) {
		o, found, err := p.index.find(h)
		if err != nil {
			return nil, o, err
		}
		if found {
			return p, o, nil
		}
	}
	return nil, packedObject{}, nil
}

func (s *store) reader(ctx context.Context, pack io.ReaderAt, object func(int32) (packedObject, error)) packReader {
	return packReader{ctx: ctx, file: pack, object: object, recent: &s.recent, dir: s.dir}
}

// open streams an object.
func (s *store) open(ctx context.Context, h Hash) (*checkedObject, error) {
	p, o, err := s.find(h)
	if err == nil && p == nil {
		err = plumbing.ErrObjectNotFound
	}
	if err == nil && p.file == nil {
		p.file, err = os.Open(p.path)
	}
	if err != nil {
		return nil, readFailure(ctx, h, err)
	}
	stream, err := s.reader(ctx, p.file, p.index.object).open(o)
	if err != nil {
		return nil, readFailure(ctx, h, err)
	}
	// The pack was hashed with collision detection when it came. This only finds damage since.
	sum := sha1.New()
	fmt.Fprintf(sum, "%s %d\x00", o.kind, o.size)
	return &checkedObject{ReadCloser: stream, packedObject: o, ctx: ctx, sum: sum, left: o.size}, nil
}

// checkedObject reports a failed read, or content with another hash, as damage to the cache.
type checkedObject struct {
	io.ReadCloser
	packedObject
	ctx  context.Context
	sum  hash.Hash
	left int64
}

func (o *checkedObject) Read(p []byte) (int, error) {
	n, err := o.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, readFailure(o.ctx, o.hash, err)
	}
	o.sum.Write(p[:n])
	o.left -= int64(n)
	atEnd := o.left <= 0 || err != nil
	if atEnd && Hash(o.sum.Sum(nil)) != o.hash {
		// The last bytes are withheld, since a caller that has them all may look no further.
		return 0, readFailure(o.ctx, o.hash, errOtherContent)
	}
	return n, err
}

// readFailure blames the cache, unless the reader was stopped or the machine has run short.
func readFailure(ctx context.Context, h Hash, cause error) error {
	stopped := ctx.Err() != nil && errors.Is(cause, context.Cause(ctx))
	if stopped || errors.Is(cause, syscall.ENOSPC) || errors.Is(cause, syscall.EMFILE) {
		return fmt.Errorf("reading object %s from the Git cache: %w", h, cause)
	}
	return fmt.Errorf("%w: object %s: %w", errDamaged, h, cause)
}
