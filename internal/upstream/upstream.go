// Package upstream owns what is read from remote repositories. An upstream is one
// repository with one login: its tag list, its Helm index or its Git cache. All
// the objects that name it, its members, share each scan. [Interests] says which
// objects a webhook concerns.
package upstream

import (
	"context"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

const (
	// sharedFor is how long a scan, or its failure, also answers for a member
	// that starts or retries just after it.
	sharedFor = 500 * time.Millisecond
	// maxWebhookRetry is the longest wait between tries while a webhook is unserved.
	maxWebhookRetry = 15 * time.Second
)

// Address identifies an upstream. It holds the login, so that no tenant reads through another's.
type Address struct {
	// Location is a repository's canonical name, or the URL of a Helm repository.
	Location string
	// Login is a fingerprint of the credentials.
	Login string
	Host  string
}

// AddressOf returns the address of a repository in a registry.
func AddressOf(r registry.Repository, login string) Address {
	return Address{Location: r.String(), Login: login, Host: r.Host()}
}

// Waker has members run. Its methods must not block.
type Waker interface {
	// WakeToScan has a member ask for a listing after the delay, ahead of other work.
	WakeToScan(member objects.Key, delay time.Duration)
	// WakeToRead tells a member that another's scan has found something new.
	WakeToRead(member objects.Key, urgent bool)
}

// Options configure a [Set]. Only Waker is required.
type Options struct {
	Waker Waker
	// OneShot scans each upstream once, and takes that for fresh from then on.
	OneShot bool
	// StoresNoIndex says that no member will call [Content.WriteIndex].
	StoresNoIndex bool
	// GitDir holds the Git caches; "" selects a temporary directory.
	GitDir    string
	GitLimits git.Limits
	// Scanned, if set, is told of each reading of a whole tag list or index.
	Scanned func(Scan)
}

// Scan describes one reading of a whole tag list or index.
type Scan struct {
	Host     string
	Duration time.Duration
	Changed  bool
	Err      error
}

// Set holds the upstreams of one process. It is safe for concurrent use.
type Set struct {
	options Options
	// scans counts the scans that have begun, which numbers them.
	scans   atomic.Uint64
	indexes indexes
	git     gitCache

	mu        sync.Mutex
	byAddress map[Address]*upstream
	byMember  map[objects.Key]*upstream
	// early holds what webhooks told an object before it first asked for a listing.
	early map[objects.Key]*webhooks
}

// upstream is one repository with one login.
type upstream struct {
	Address
	// turn is held during a scan.
	turn *semaphore.Weighted

	// Set.mu guards the rest.
	members []objects.Key
	// queued holds the members that wait for their turn, and so need no waking.
	queued map[objects.Key]bool
	last   *Listing
	// answered holds the number of the last listing that each member was given.
	answered map[objects.Key]uint64
	// lastWhole is the number of the last scan that read the whole list, or failed to.
	lastWhole uint64
	webhooks
}

// New returns an empty set. Close it after use.
func New(o Options) *Set {
	return &Set{
		options:   o,
		byAddress: map[Address]*upstream{},
		byMember:  map[objects.Key]*upstream{},
		early:     map[objects.Key]*webhooks{},
	}
}

// Request is one member's wish for a listing.
type Request struct {
	Member objects.Key
	Address
	Reader Reader
	// Interval is how long a listing lasts, and Timeout how long a scan may take.
	Interval, Timeout time.Duration
	Freshness
}

// Freshness says which listings will not do, although their interval has not passed.
type Freshness struct {
	// Now demands a reading of the whole list that starts after the call.
	Now bool
	// Since rules out listings from before it, and FailedSince only failed ones.
	Since, FailedSince time.Time
	// Urgent is passed on to the other members.
	Urgent bool
}

// Listing returns an upstream's last listing if that will do, and else scans. It
// also says after how long the member should ask again. The object becomes a
// member of this upstream, and of no other.
func (s *Set) Listing(ctx context.Context, r Request) (*Listing, time.Duration) {
	begunBefore := s.scans.Load()
	u, err := s.takeTurn(ctx, r)
	if err != nil {
		return &Listing{Err: err}, 0
	}
	defer u.turn.Release(1)

	s.mu.Lock()
	defer s.mu.Unlock()
	demanded := r.Now && u.lastWhole <= begunBefore
	needsWhole := u.last == nil || demanded || s.outdated(u, r)
	if needsWhole || reached(u.owed) {
		listing := s.scan(ctx, u, r, needsWhole)
		if ctx.Err() != nil {
			return listing, 0
		}
	}
	u.answered[r.Member] = u.last.Number
	return u.last, u.nextScan(r.Interval)
}

func (s *Set) takeTurn(ctx context.Context, r Request) (*upstream, error) {
	s.mu.Lock()
	u := s.join(r.Member, r.Address)
	u.queued[r.Member] = true
	s.mu.Unlock()

	err := u.turn.Acquire(ctx, 1)

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(u.queued, r.Member)
	if err != nil {
		return nil, context.Cause(ctx)
	}
	return u, nil
}

// Resume offers an upstream the tags that an earlier process listed, and reports
// whether the member may rest on them. It may not once a webhook has named it.
func (s *Set) Resume(member objects.Key, at Address, tags Tags, listed time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.early[member] != nil {
		return false
	}
	u := s.join(member, at)
	if u.last == nil {
		u.last = s.Stored(tags, listed)
	}
	return true
}

// Stored makes a listing of tags that an earlier process listed.
func (s *Set) Stored(tags Tags, listed time.Time) *Listing {
	return &Listing{Content: Content{Tags: tags}, Number: s.scans.Add(1), started: listed, Finished: listed, Noticed: time.Now()}
}

// IsMember reports whether an object reads a shared listing.
func (s *Set) IsMember(object objects.Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byMember[object] != nil
}

// Leave forgets an object that is gone, or that names no upstream now.
func (s *Set) Leave(member objects.Key) {
	s.indexes.drop(holder{object: member})
	s.Unsubscribe(member)
}

// Unsubscribe ends an object's membership, and lets it keep its index.
func (s *Set) Unsubscribe(member objects.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.early, member)
	s.remove(member)
}

func (s *Set) join(member objects.Key, at Address) *upstream {
	if u := s.byMember[member]; u != nil && u.Address == at {
		return u
	}
	s.remove(member)
	u := s.byAddress[at]
	if u == nil {
		u = &upstream{Address: at, turn: semaphore.NewWeighted(1), queued: map[objects.Key]bool{}, answered: map[objects.Key]uint64{}}
		s.byAddress[at] = u
	}
	u.members = append(u.members, member)
	s.byMember[member] = u
	if early := s.early[member]; early != nil {
		u.inherit(early)
		delete(s.early, member)
	}
	return u
}

func (s *Set) remove(member objects.Key) {
	u := s.byMember[member]
	if u == nil {
		return
	}
	delete(s.byMember, member)
	delete(u.answered, member)
	u.members = slices.DeleteFunc(u.members, func(key objects.Key) bool { return key == member })
	if len(u.members) == 0 {
		delete(s.byAddress, u.Address)
		s.indexes.drop(holder{upstream: u.Address})
	}
}

// outdated reports whether the whole list must be read again, webhooks aside.
func (s *Set) outdated(u *upstream, r Request) bool {
	if s.options.OneShot {
		return false
	}
	if reached(u.due(r.Interval)) || reached(u.lookAgain) {
		return true
	}
	answersUntil := u.last.Finished
	if u.answered[r.Member] != u.last.Number {
		answersUntil = answersUntil.Add(sharedFor)
	}
	return answersUntil.Before(r.Since) || u.last.Err != nil && answersUntil.Before(r.FailedSince)
}

// due is when the last listing lapses. Each upstream stretches its interval by up
// to a tenth, so that upstreams drift apart while the members of one stay together.
func (u *upstream) due(interval time.Duration) time.Time {
	if interval == 0 {
		interval = time.Minute
	}
	stretch := float64(crc32.ChecksumIEEE([]byte(u.Location))) / math.MaxUint32 / 10
	return u.last.Finished.Add(interval + time.Duration(stretch*float64(interval)))
}

// nextScan returns the wait until a member should ask again. It is never zero.
func (u *upstream) nextScan(interval time.Duration) time.Duration {
	now := time.Now()
	next := earliest(u.due(interval), u.owed, u.lookAgain)
	if u.last.Err != nil && !u.unserved.IsZero() {
		backoff := min(max(now.Sub(u.unserved)/2, time.Second), maxWebhookRetry)
		next = earliest(next, now.Add(backoff))
	}
	return max(next.Sub(now), time.Millisecond)
}

func reached(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// earliest passes over zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
