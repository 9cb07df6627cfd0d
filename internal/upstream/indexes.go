package upstream

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"time"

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

// IndexReader reads the HTTP Helm repository at an address.
func (s *Set) IndexReader(at Address, repository *registry.HelmRepository, limits artifacts.Limits) Reader {
	return Reader{List: func(ctx context.Context, known Content) (Content, error) {
		body, stamp, err := artifacts.FetchIndex(ctx, repository, known.stamp, limits)
		if errors.Is(err, registry.ErrNotModified) {
			return Content{Index: known.Index, stamp: stamp}, nil
		}
		if err != nil {
			return Content{}, err
		}
		defer body.Close()
		// Members take turns to scan, so the upstream holds the index, not the one whose turn it is.
		index, err := s.index(holder{upstream: at}, stamp.Digest, func() (*registry.Index, error) { return registry.ParseIndex(body) })
		return Content{Index: index, stamp: stamp}, err
	}}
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

// OfferIndex gives the members of an upstream an index that another object has
// just downloaded from it, so that they need not.
func (s *Set) OfferIndex(at Address, index *registry.Index, stamp registry.IndexStamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.byAddress[at]
	if u == nil || u.last == nil || !u.turn.TryAcquire(1) {
		return
	}
	defer u.turn.Release(1)
	s.indexes.hold(holder{upstream: at}, stamp.Digest)
	now := time.Now()
	u.last = &Listing{
		Content: Content{Index: index, stamp: stamp},
		Number:  s.scans.Add(1), LastAsked: u.last.LastAsked,
		started: now, Finished: now, Noticed: now,
	}
	s.wakeOthers(u, Request{})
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
