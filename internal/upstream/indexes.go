package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/url"
	"os"
	"sync"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

// AddressOfIndex returns the address of an HTTP Helm repository.
func AddressOfIndex(repository *registry.HelmRepository, login string) Address {
	at := Address{Location: repository.URL(), Login: login}
	if u, err := url.Parse(at.Location); err == nil {
		at.Host = u.Host
	}
	return at
}

// IndexSource is a member's way to an HTTP Helm repository.
type IndexSource struct {
	Repository *registry.HelmRepository
	Limits     artifacts.Limits
	// Stored, if set, describes an index that the member has, and OpenStored opens it.
	// That saves the first scan a download.
	Stored     registry.IndexStamp
	OpenStored func() (io.ReadCloser, error)
}

// ParseError is the error of an index that was downloaded, and cannot be read.
type ParseError struct{ error }

func (e ParseError) Unwrap() error { return e.error }

// IndexReader reads the HTTP Helm repository at an address.
func (s *Set) IndexReader(at Address, from IndexSource) Reader {
	// Members take turns to scan, so the upstream holds the index, not the one whose turn it is.
	by := holder{upstream: at}
	return Reader{List: func(ctx context.Context, known Content) (Content, error) {
		if known.converted != nil {
			known.converted.Close() // every member has had its turn
		}
		body, stamp, err := artifacts.FetchIndex(ctx, from.Repository, cmp.Or(known.Stamp, from.Stored), from.Limits)
		isUnchanged := errors.Is(err, registry.ErrNotModified)
		switch {
		case isUnchanged && known.Index != nil:
			known.Stamp = stamp
			return known, nil
		case isUnchanged && from.OpenStored != nil:
			index, err := s.index(by, stamp.Digest, from.parseStored)
			return Content{Index: index, Stamp: stamp}, err
		case err != nil:
			return Content{}, err
		}
		defer body.Close()
		return s.readIndex(by, body, stamp)
	}}
}

func (from IndexSource) parseStored() (*registry.Index, error) {
	stored, err := from.OpenStored()
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	return registry.ParseIndex(stored)
}

// readIndex parses a download, and converts it in the same pass for those who store it.
func (s *Set) readIndex(by holder, body io.Reader, stamp registry.IndexStamp) (c Content, err error) {
	c.Stamp = stamp
	parse := func() (*registry.Index, error) { return registry.ParseIndex(body) }
	if !s.options.StoresNoIndex {
		c.converted, err = os.CreateTemp("", "tagtide-index-")
		if err != nil {
			return Content{}, err
		}
		_ = os.Remove(c.converted.Name()) // the open file lives on, and a crash leaves nothing
		index, err := registry.ConvertIndex(c.converted, body)
		if err != nil {
			c.converted.Close()
			return Content{}, ParseError{err}
		}
		parse = func() (*registry.Index, error) { return index, nil }
	}
	c.Index, err = s.index(by, stamp.Digest, parse)
	if err != nil {
		return Content{}, ParseError{err}
	}
	return c, nil
}

// WriteIndex writes the whole index as JSON. The error is [os.ErrClosed] unless the
// latest scan downloaded it.
func (c Content) WriteIndex(w io.Writer) error {
	if c.converted == nil {
		return os.ErrClosed
	}
	_, err := io.Copy(w, io.NewSectionReader(c.converted, 0, math.MaxInt64))
	return err
}

// Index returns the parsed form of the Helm index with a digest, and keeps it until
// the owner asks for another, or leaves. It calls parse only if no one has it.
func (s *Set) Index(owner objects.Key, digest string, parse func() (*registry.Index, error)) (*registry.Index, error) {
	return s.index(holder{object: owner}, digest, parse)
}

func (s *Set) index(by holder, digest string, parse func() (*registry.Index, error)) (*registry.Index, error) {
	held := s.indexes.hold(by, digest)
	held.parsing.Lock()
	defer held.parsing.Unlock()
	if held.index != nil {
		return held.index, nil
	}
	index, err := parse()
	if err == nil {
		held.index = index
	}
	return index, err
}

// indexes holds parsed indexes by those who use them. Equal ones are shared.
type indexes struct {
	mu       sync.Mutex
	byHolder map[holder]*heldIndex
}

// A holder is an object or an upstream.
type holder struct {
	object   objects.Key
	upstream Address
}

type heldIndex struct {
	digest  string
	parsing sync.Mutex
	index   *registry.Index
}

func (x *indexes) hold(by holder, digest string) *heldIndex {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byHolder == nil {
		x.byHolder = map[holder]*heldIndex{}
	}
	held := &heldIndex{digest: digest}
	for _, other := range x.byHolder {
		if other.digest == digest {
			held = other
		}
	}
	x.byHolder[by] = held
	return held
}

func (x *indexes) drop(by holder) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.byHolder, by)
}
