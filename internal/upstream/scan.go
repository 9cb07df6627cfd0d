package upstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/registry"
)

const (
	// longList is how many tags no longer fit the largest page that registries
	// give. Pages come one after another, so such a list takes many round trips.
	longList = 1000
	// maxConfirmed is how many announced tags one scan asks for by name.
	maxConfirmed = 8
)

// Content is what a scan reads: a repository's tags, or a Helm index.
type Content struct {
	Tags  Tags
	Index *registry.Index
	Stamp registry.IndexStamp
	// converted holds the index as JSON, from its download until the next scan.
	converted *os.File
}

// Listing is the result of one scan. It never changes.
type Listing struct {
	// Content is that of the last good scan, if Err is set.
	Content
	Err error
	// Number orders scans by their start, across all upstreams.
	Number uint64
	// LastAsked is the number of the latest scan that a webhook or a person asked for.
	LastAsked uint64
	// Partial says that the scan only added announced tags to the listing before it.
	Partial bool
	// started and Finished are those of the last reading of the whole list.
	started, Finished time.Time
	// Noticed is when the webhook came that the scan serves, or else the scan's start.
	Noticed time.Time

	// announced gives, for each tag that a webhook named lately, the first scan to begin after that.
	announced map[string]uint64
	// servedButUnlisted holds those of its tags that the registry's list lacks.
	servedButUnlisted []string
}

// AnnouncedAfter lists the tags that webhooks have named since the scan with that number began.
func (l *Listing) AnnouncedAfter(number uint64) []string {
	var tags []string
	for tag, firstScan := range l.announced {
		if firstScan > number {
			tags = append(tags, tag)
		}
	}
	return tags
}

// A Reader is a member's way to its upstream.
type Reader struct {
	// List reads the whole content. It is given what the last good scan read.
	List func(ctx context.Context, known Content) (Content, error)
	// Confirm asks the registry for one tag. An index has none.
	Confirm func(ctx context.Context, tag string) error
}

// TagReader reads a repository in a registry.
func TagReader(remote *registry.Remote) Reader {
	return Reader{
		List: func(ctx context.Context, _ Content) (Content, error) {
			tags, err := remote.Tags(ctx)
			return Content{Tags: NewTags(tags)}, err
		},
		Confirm: func(ctx context.Context, tag string) error {
			_, err := remote.Resolve(ctx, tag)
			return err
		},
	}
}

// scan makes a new listing. It is called with s.mu held, and lets go of it meanwhile.
//
// If only webhooks call for it, and the list is long, it adds the tags that they
// name to the last listing, and leaves the whole list for a moment later.
func (s *Set) scan(ctx context.Context, u *upstream, r Request, needsWhole bool) *Listing {
	before := cmp.Or(u.last, &Listing{})
	forWebhook := !u.unserved.IsZero()

	l := new(*before)
	l.Err = nil
	l.Number = s.scans.Add(1)
	l.Noticed = cmp.Or(u.unserved, time.Now())
	l.announced = u.beginScan(l.Number)
	if forWebhook || r.Now {
		l.LastAsked = l.Number
	}
	if forWebhook {
		ctx = transport.Urgent(ctx)
	}

	s.mu.Unlock()
	l.Partial = false
	if !needsWhole && before.Err == nil {
		l.Partial = l.addAnnounced(ctx, r, l.AnnouncedAfter(before.Number))
	}
	if !l.Partial {
		s.readWhole(ctx, r, l)
	}
	s.mu.Lock()

	if ctx.Err() != nil {
		l.Err = context.Cause(ctx)
		if !u.unserved.IsZero() {
			s.owe(u, 0) // the member may be gone, and the others must not miss the webhook
		}
		return l
	}
	u.last = l
	if !l.Partial {
		u.lastWhole = l.Number
	}
	u.endScan(l)
	if l.differsFrom(before) {
		s.wakeOthers(u, r)
	}
	return l
}

func (l *Listing) differsFrom(before *Listing) bool {
	failedOrRecovered := (l.Err == nil) != (before.Err == nil)
	return l.Content != before.Content || l.LastAsked != before.LastAsked || failedOrRecovered
}

func (s *Set) wakeOthers(u *upstream, r Request) {
	for _, member := range u.members {
		if member != r.Member && !u.queued[member] {
			s.options.Waker.WakeToRead(member, r.Urgent)
		}
	}
}

// addAnnounced adds announced tags to a long list, and reports whether the registry
// confirmed them all. A webhook's word alone adds nothing.
func (l *Listing) addAnnounced(ctx context.Context, r Request, announced []string) bool {
	if len(announced) == 0 || len(announced) > maxConfirmed || l.Tags.Len() <= longList {
		return false
	}
	ctx, cancel := transport.WithTimeout(ctx, r.Timeout)
	defer cancel()
	for _, tag := range announced {
		if !l.Tags.Has(tag) && r.Reader.Confirm(ctx, tag) != nil {
			return false
		}
		l.Tags = l.Tags.with(tag)
	}
	return true
}

func (s *Set) readWhole(ctx context.Context, r Request, l *Listing) {
	ctx, cancel := transport.WithTimeout(ctx, r.Timeout)
	defer cancel()
	l.started = time.Now()
	fresh, err := r.Reader.List(ctx, l.Content)
	if err == nil {
		fresh.Tags = l.keepServed(ctx, r, fresh.Tags)
	}
	changed := err == nil && fresh != l.Content
	if changed {
		l.Content = fresh
	}
	l.Err = err
	l.Finished = time.Now()
	if s.options.Scanned != nil {
		s.options.Scanned(Scan{Host: r.Host, Duration: l.Finished.Sub(l.started), Changed: changed, Err: err})
	}
}

// keepServed adds to a fresh list the announced tags that l has and the list
// lacks, for as long as they are served. A list may lag, and a choice must not
// go back and forth. While the announcement is new, only a definite no drops one.
func (l *Listing) keepServed(ctx context.Context, r Request, fresh Tags) Tags {
	doubtful := slices.Concat(slices.Collect(maps.Keys(l.announced)), l.servedButUnlisted)
	l.servedButUnlisted = nil
	for _, tag := range doubtful {
		dropped := l.Tags.Has(tag) && !fresh.Has(tag)
		if !dropped || len(l.servedButUnlisted) == maxAnnounced {
			continue
		}
		err := r.Reader.Confirm(ctx, tag)
		_, isNew := l.announced[tag]
		if err == nil || isNew && !errors.Is(err, registry.ErrNotFound) {
			fresh = fresh.with(tag)
			l.servedButUnlisted = append(l.servedButUnlisted, tag)
		}
	}
	return fresh
}
