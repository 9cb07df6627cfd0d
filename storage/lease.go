package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tagtide/tagtide/internal/support/sleep"
)

const (
	leaseName = "lease"
	// looks is how often a waiter reads a lease on S3 within its duration.
	looks = 15
)

// Lease elects one process among a store's writers.
type Lease struct {
	lost chan struct{}
	// cause is set before lost is closed.
	cause error
	// explain names the store in an error.
	explain func(error) error
	// valid looks at the clock, so it is right even just after a long pause.
	valid   func() bool
	release func() error
}

// Lease waits until this process holds the store's lease, or ctx ends. If it
// has to wait for another holder, it first calls waiting, which may be nil.
//
// On a directory the lease is a file lock. On S3 it is an object that its holder
// renews, and that a waiter takes after seeing it unchanged for 15
// seconds, so clocks need not agree. On a bucket without conditional writes, a
// waiter that sees a renewal fails with [ErrSecondWriter].
func (s *Store) Lease(ctx context.Context, waiting func(holder string)) (*Lease, error) {
	if s.readOnly {
		return nil, s.wrap("lease", ErrReadOnly)
	}
	host, _ := os.Hostname() // the name only informs
	other := ""
	lease, err := s.backend.acquire(ctx, fmt.Sprintf("process %d on %s", os.Getpid(), host), func(holder string) {
		first := other == ""
		other = cmp.Or(holder, "another process")
		if first && waiting != nil {
			waiting(other)
		}
	})
	switch {
	case err == nil:
		lease.explain = func(err error) error { return s.wrap("the lease could not be renewed", err) }
		s.lease.Store(lease)
		release := lease.release
		lease.release = sync.OnceValue(func() error {
			s.lease.CompareAndSwap(lease, nil)
			return s.wrap("release the lease", release())
		})
		return lease, nil
	case other != "" && ctx.Err() != nil:
		return nil, fmt.Errorf("store %s: the lease is held by %s: %w", s.location, other, context.Cause(ctx))
	}
	return nil, s.wrap("lease", err)
}

// Lost is closed when the lease could not be renewed in time. The holder
// should then stop its work and call Release.
func (l *Lease) Lost() <-chan struct{} { return l.lost }

// Err returns nil until Lost is closed, and then why the lease was lost.
func (l *Lease) Err() error {
	select {
	case <-l.lost:
		return l.explain(l.cause)
	default:
		return nil
	}
}

// Release lets the next process have the lease at once. Repeating it is harmless.
func (l *Lease) Release() error { return l.release() }

// claim is the content of the lease object.
type claim struct {
	// Holder is empty once the lease has been released.
	Holder   string        `json:"holder"`
	Duration time.Duration `json:"nanoseconds"`
	// Term is the same in all renewals of one lease, and Write differs in each.
	Term  string `json:"term"`
	Write string `json:"write"`
}

func (s *bucket) readClaim(ctx context.Context) (claim, string, error) {
	data, version, err := s.read(ctx, leaseName)
	if err != nil {
		return claim{}, "", ignore(err, ErrNotFound)
	}
	c := claim{Holder: "an unknown process", Duration: s.leaseDuration}
	_ = json.Unmarshal(data, &c) // a damaged lease expires like any other
	return c, version, nil
}

func (s *bucket) writeClaim(ctx context.Context, c claim, version string) (string, error) {
	c.Write = rand.Text()
	data, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	return s.swap(ctx, leaseName, data, version)
}

// acquire goes on with an earlier term. So it knows a claim that an outage kept
// this process from releasing, and does not wait for that to expire.
func (s *bucket) acquire(ctx context.Context, holder string, waiting func(string)) (*Lease, error) {
	term := cmp.Or(s.spareTerm.Swap(nil), new(rand.Text()))
	lease, err := s.await(ctx, claim{Holder: holder, Duration: s.leaseDuration, Term: *term}, waiting)
	if err != nil {
		s.spareTerm.Store(term)
	}
	return lease, err
}

func (s *bucket) await(ctx context.Context, ours claim, waiting func(string)) (*Lease, error) {
	server, err := s.conditions(ctx)
	if err != nil {
		return nil, err
	}
	var seen string
	var since time.Time
	for {
		theirs, version, err := s.readClaim(ctx)
		if err != nil {
			return nil, err
		}
		if version != seen {
			renewed := seen != "" && theirs.Holder != ""
			if renewed && !server.honoured {
				return nil, fmt.Errorf("%w: %s is writing, and this S3 server does not honour conditional writes; "+
					"stop that process, or use another prefix or instance name", ErrSecondWriter, theirs.Holder)
			}
			seen, since = version, time.Now()
		}
		expired := time.Since(since) >= theirs.Duration
		if theirs.Holder == "" || theirs.Term == ours.Term || expired {
			if lease, err := s.take(ctx, ours, version, server); !errors.Is(err, ErrConflict) {
				return lease, err
			}
		} else {
			waiting(theirs.Holder)
		}
		if err := sleep.Err(ctx, s.leaseDuration/looks); err != nil {
			return nil, err
		}
	}
}

func (s *bucket) take(ctx context.Context, ours claim, version string, server conditions) (*Lease, error) {
	began := time.Now()
	version, err := s.writeClaim(ctx, ours, version)
	if err == nil && !server.honoured {
		// Of two processes that write at the same moment, only the later stays.
		err = sleep.Err(ctx, s.leaseDuration/looks)
		if err == nil {
			err = s.isAt(ctx, leaseName, version)
		}
	}
	if err != nil {
		return nil, err
	}

	h := &holding{bucket: s, claim: ours, version: version}
	h.extend(began)
	renewals, stop := context.WithCancel(context.WithoutCancel(ctx))
	lease := &Lease{lost: make(chan struct{}), valid: h.valid}
	var renewer sync.WaitGroup
	renewer.Go(func() {
		cause := h.renew(renewals)
		if renewals.Err() == nil {
			h.until.Store(new(time.Time))
			lease.cause = cause
			close(lease.lost)
		}
	})
	lease.release = func() error {
		stop()
		renewer.Wait()
		defer s.spareTerm.Store(&ours.Term)
		if !h.valid() {
			return nil
		}
		h.claim.Holder = ""
		return ignore(h.write(context.WithoutCancel(ctx)), ErrConflict)
	}
	return lease, nil
}

// holding is a lease on S3 that this process has taken.
type holding struct {
	bucket  *bucket
	claim   claim
	version string
	until   atomic.Pointer[time.Time]
}

// extend counts from before a write was sent, and leaves a margin, so that the
// holder gives up before any waiter takes over.
func (h *holding) extend(began time.Time) { h.until.Store(new(began.Add(h.claim.Duration * 4 / 5))) }

func (h *holding) valid() bool { return time.Now().Before(*h.until.Load()) }

// renew returns when ctx ends or the lease is lost, and says why.
func (h *holding) renew(ctx context.Context) error {
	// failure is the server's last word since the last renewal.
	var failure error
	for sleep.For(ctx, h.claim.Duration/5) {
		began := time.Now()
		attempt, cancel := context.WithDeadlineCause(ctx, *h.until.Load(), errLapsed)
		err := h.write(attempt)
		cancel()
		failure = cmp.Or(ignore(err, errLapsed), failure)
		switch {
		case errors.Is(err, ErrConflict):
			return err
		case !h.valid():
			return cmp.Or(failure, errLapsed)
		case err == nil:
			failure = nil
			h.extend(began)
		}
	}
	return context.Cause(ctx)
}

var errLapsed = errors.New("no renewal was answered in time")

func (h *holding) write(ctx context.Context) error {
	version, err := h.bucket.writeClaim(ctx, h.claim, h.version)
	if errors.Is(err, ErrConflict) {
		// An earlier write of ours may have arrived although it seemed to fail.
		if stored, at, readErr := h.bucket.readClaim(ctx); readErr == nil && stored.Term == h.claim.Term {
			version, err = h.bucket.writeClaim(ctx, h.claim, at)
		}
	}
	if err == nil {
		h.version = version
	}
	return err
}
