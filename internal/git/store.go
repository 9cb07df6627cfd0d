package git

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/format/idxfile"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

const (
	// A cache is dropped once it has maxPacks packs, or has grown by maxGrowth
	// beyond four times its largest pack.
	maxPacks  = 256
	maxGrowth = 32 << 20

	// streamAbove is the size from which an object is streamed from its pack.
	streamAbove = 1 << 20
)

var errDamaged = errors.New("the Git cache is damaged")

// store is a directory of numbered packs, one for each fetch or push. It holds
// the whole tree of every commit that it holds. Nothing is synced to disk:
// whatever a crash tears fails its hash when it is read, and the store is dropped.
type store struct {
	dir     string
	loaded  bool
	state   state
	packs   []*pack
	objects cache.Object
}

// state is saved after the packs that it counts.
type state struct {
	// Packs holds the size of each.
	Packs []int64
	// Tips maps a reference to the commit last seen at it.
	Tips map[string]string
	// Shallow lists commits whose parents were not fetched.
	Shallow []string
}

type pack struct {
	index *idxfile.MemoryIndex
	file  *packfile.Packfile // nil until read
}

// load makes the store ready, dropping it if it is unreadable or overgrown.
func (s *store) load() error {
	if s.objects == nil {
		s.objects = cache.NewObjectLRU(4 * cache.MiByte)
	}
	if !s.loaded && s.read() != nil {
		return s.drop()
	}
	var size int64
	for _, n := range s.state.Packs {
		size += n
	}
	if len(s.packs) >= maxPacks || size > 4*s.largestPack()+maxGrowth {
		return s.drop()
	}
	return nil
}

func (s *store) largestPack() int64 {
	if len(s.state.Packs) == 0 {
		return 0
	}
	return slices.Max(s.state.Packs)
}

func (s *store) read() error {
	s.state, s.packs = state{Tips: map[string]string{}}, nil
	data, err := os.ReadFile(filepath.Join(s.dir, "state.json"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &s.state); err != nil {
		return err
	}
	for i := range s.state.Packs {
		f, err := os.Open(filepath.Join(s.dir, strconv.Itoa(i)+".idx"))
		if err != nil {
			return err
		}
		p := &pack{index: idxfile.NewMemoryIndex()}
		err = idxfile.NewDecoder(f).Decode(p.index)
		f.Close()
		if err != nil {
			return err
		}
		s.packs = append(s.packs, p)
	}
	s.loaded = true
	return nil
}

func (s *store) drop() error {
	s.rest()
	s.state, s.packs, s.loaded = state{Tips: map[string]string{}}, nil, false
	if err := errors.Join(os.RemoveAll(s.dir), os.MkdirAll(s.dir, 0o700)); err != nil {
		return fmt.Errorf("emptying the Git cache: %w", err)
	}
	s.loaded = true
	return nil
}

// rest gives back descriptors and memory between uses.
func (s *store) rest() {
	for _, p := range s.packs {
		if p.file != nil {
			_ = p.file.Close() // it was only read
			p.file = nil
		}
	}
	s.objects.Clear()
}

// setTip records where a reference was last seen.
func (s *store) setTip(ref string, commit Hash) error {
	if s.state.Tips[ref] == commit.String() {
		return nil
	}
	s.state.Tips[ref] = commit.String()
	data, err := json.Marshal(s.state)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, "state.json"), data, 0o600)
}

// add keeps the pack that write produces and indexes. A failure leaves the store as it was.
func (s *store) add(write func(*os.File) (*idxfile.MemoryIndex, error)) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	name := filepath.Join(s.dir, strconv.Itoa(len(s.packs)))
	f, err := os.Create(name + ".pack")
	if err != nil {
		return err
	}
	defer func() {
		if f.Close(); err != nil {
			_ = os.Remove(f.Name()) // the next pack replaces it in any case
		}
	}()
	index, err := write(f)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var encoded bytes.Buffer
	if _, err := idxfile.NewEncoder(&encoded).Encode(index); err != nil {
		return err
	}
	if err := os.WriteFile(name+".idx", encoded.Bytes(), 0o600); err != nil {
		return err
	}
	s.packs, s.state.Packs = append(s.packs, &pack{index: index}), append(s.state.Packs, info.Size())
	return nil
}

// find returns the number of the newest pack that holds h, or -1.
func (s *store) find(h Hash) int {
	for i, p := range slices.Backward(s.packs) {
		if ok, _ := p.index.Contains(h); ok { // an index in memory returns no error
			return i
		}
	}
	return -1
}

func (s *store) object(h Hash) (plumbing.EncodedObject, error) {
	i := s.find(h)
	if i < 0 {
		return nil, damaged(h, plumbing.ErrObjectNotFound)
	}
	p := s.packs[i]
	if p.file == nil {
		fs := osfs.New(s.dir)
		f, err := fs.Open(strconv.Itoa(i) + ".pack")
		if err != nil {
			return nil, damaged(h, err)
		}
		p.file = packfile.NewPackfileWithCache(p.index, fs, f, s.objects, streamAbove)
	}
	o, err := p.file.Get(h)
	if err != nil {
		return nil, damaged(h, err)
	}
	return o, nil
}

func damaged(h Hash, cause error) error {
	return fmt.Errorf("%w: object %s: %w", errDamaged, h, cause)
}
