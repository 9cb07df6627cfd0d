package images

import (
	"cmp"
	"context"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

const (
	// sharedFor is how long a scan, or its failure, also answers for an object
	// that starts or retries just after it.
	sharedFor = 500 * time.Millisecond
	// maxHintRetry is the longest wait between tries while a webhook is unserved.
	maxHintRetry = 15 * time.Second
)

// feedKey holds the login, so that no tenant reads through another's.
type feedKey struct{ location, login string }

// place says where a feed scans. Only an OCI repository has a path.
type place struct {
	feedKey
	host, path string
}

func placeOf(r registry.Repository, login string) place {
	return place{feedKey{r.String(), login}, r.Host(), r.Path()}
}

// feed scans one place for all the objects that name it.
type feed struct {
	place
	// turn is held during a scan.
	turn chan struct{}

	// The rest is guarded by feeds.mu.
	members []objects.Key
	last    *listing
	// whole is the serial of the last scan that read the whole list, or failed to.
	whole uint64
	hints
}

// feeds is the set of all feeds.
type feeds struct {
	oneShot bool
	onScan  func(Scan)
	engine  Engine
	serial  atomic.Uint64

	mu       sync.Mutex
	byKey    map[feedKey]*feed
	byMember map[objects.Key]*feed
	// byBase indexes feeds by the last element of their path.
	byBase map[string][]*feed
	// hinted holds the first bases that webhooks named. A webhook may come before
	// its object has first run, which must then not rest on a stored scan.
	hinted map[string]*hints
}

func newFeeds(o Options) *feeds {
	return &feeds{
		oneShot: o.OneShot, onScan: o.OnScan,
		byKey: map[feedKey]*feed{}, byMember: map[objects.Key]*feed{}, byBase: map[string][]*feed{}, hinted: map[string]*hints{},
	}
}

// join makes an object a member of the feed for a place, and of no other.
func (fs *feeds) join(member objects.Key, p place) *feed {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byMember[member]; f != nil && f.feedKey == p.feedKey {
		return f
	}
	fs.remove(member)
	f := fs.byKey[p.feedKey]
	if f == nil {
		f = &feed{place: p, turn: make(chan struct{}, 1)}
		f.inherit(fs.hinted[base(p.path)])
		fs.byKey[p.feedKey] = f
		fs.byBase[base(p.path)] = append(fs.byBase[base(p.path)], f)
	}
	f.members = append(f.members, member)
	fs.byMember[member] = f
	return f
}

func (fs *feeds) leave(member objects.Key) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.remove(member)
}

func (fs *feeds) remove(member objects.Key) {
	f := fs.byMember[member]
	if f == nil {
		return
	}
	delete(fs.byMember, member)
	if f.members = slices.DeleteFunc(f.members, func(k objects.Key) bool { return k == member }); len(f.members) > 0 {
		return
	}
	delete(fs.byKey, f.feedKey)
	name := base(f.path)
	if fs.byBase[name] = slices.DeleteFunc(fs.byBase[name], func(other *feed) bool { return other == f }); len(fs.byBase[name]) == 0 {
		delete(fs.byBase, name)
	}
}

// seed offers a feed the scan of an earlier process, and reports whether its
// member may rest on that.
func (fs *feeds) seed(f *feed, tags tagList, at time.Time) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.hinted[base(f.path)] != nil || len(fs.hinted) == maxHinted {
		return false
	}
	if f.last == nil {
		f.last = fs.stored(tags, at)
	}
	return true
}

func (fs *feeds) stored(tags tagList, at time.Time) *listing {
	return &listing{content: content{tags: tags}, serial: fs.serial.Add(1), started: at, finished: at, noticed: time.Now()}
}

// need says how fresh a listing one run needs, and how to get one.
type need struct {
	member            objects.Key
	cause             engine.Cause
	since             time.Time
	interval, timeout time.Duration
	reader
}

// listing returns the feed's last listing if that will do, and else scans. It
// also says when the member should ask again.
func (fs *feeds) listing(ctx context.Context, f *feed, n need) (*listing, time.Duration) {
	mark := fs.serial.Load()
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return &listing{err: context.Cause(ctx)}, 0
	}

	fs.mu.Lock()
	defer fs.mu.Unlock()
	outdated := f.last == nil || n.cause&engine.Requested != 0 && f.whole <= mark || fs.outdated(f, n)
	if outdated || reached(f.owed) {
		if l := fs.scan(ctx, f, n, !outdated); ctx.Err() != nil {
			return l, 0
		}
	}
	now := time.Now()
	next := sooner(until(f.due(n.interval), now), sooner(until(f.owed, now), until(f.lookAgain, now)))
	if f.last.err != nil && !f.unserved.IsZero() {
		next = sooner(next, min(max(now.Sub(f.unserved)/2, time.Second), maxHintRetry))
	}
	return f.last, next
}

func reached(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// outdated reports whether the whole list must be read again, webhooks aside.
func (fs *feeds) outdated(f *feed, n need) bool {
	l := f.last
	switch {
	case fs.oneShot:
		return false
	case reached(f.due(n.interval)), reached(f.lookAgain):
		return true
	case l.err != nil && n.cause&(engine.Retry|engine.Timer) != 0, n.cause&(engine.Start|engine.Spec) != 0:
		return l.finished.Before(n.since.Add(-sharedFor))
	}
	return false
}

// due is when the last listing lapses. Each place stretches its interval by up
// to a tenth, so that feeds drift apart while one feed's members stay together.
func (f *feed) due(interval time.Duration) time.Time {
	interval = cmp.Or(interval, time.Minute)
	stretch := float64(crc32.ChecksumIEEE([]byte(f.location))) / math.MaxUint32 / 10
	return f.last.finished.Add(interval + time.Duration(stretch*float64(interval)))
}
