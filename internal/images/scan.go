package images

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/registry"
)

const (
	// longList is how many tags no longer fit the largest page that registries
	// give. Pages come one after another, so such a list takes many round trips.
	longList = 1000
	// maxConfirmed is how many announced tags one scan asks for by name.
	maxConfirmed = 8
	// wholeListAfter is how long a long list waits for the bump that went ahead of it.
	wholeListAfter = time.Second
)

// content is what a scan reads: a repository's tags, or a Helm index.
type content struct {
	tags  tagList
	index *registry.Index
	stamp registry.IndexStamp
}

// listing is the immutable result of one scan.
type listing struct {
	// content is that of the last good scan, if err is set.
	content
	err error
	// serial orders scans by their start, across all feeds.
	serial uint64
	// started and finished are those of the last reading of the whole list.
	started, finished time.Time
	// noticed is when the webhook came that the scan serves, or else its start.
	noticed time.Time
	// news is the serial of the latest scan that a webhook or a person asked for.
	news uint64
	// pushed gives, for each tag announced lately, the first scan to start after that.
	pushed map[string]uint64
}

// pushedAfter lists the tags announced since the scan with that serial began.
func (l *listing) pushedAfter(serial uint64) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.pushed)), func(tag string) bool { return l.pushed[tag] <= serial })
}

// A reader is a feed's way to its place.
type reader struct {
	list func(ctx context.Context, known content) (content, error)
	// serves reports whether the registry says that it has a tag. An index has none.
	serves func(ctx context.Context, tag string) bool
}

func tagReader(remote *registry.Remote) reader {
	return reader{
		list: func(ctx context.Context, _ content) (content, error) {
			tags, err := remote.Tags(ctx)
			return content{tags: joinTags(tags)}, err
		},
		serves: func(ctx context.Context, tag string) bool {
			_, err := remote.Resolve(ctx, tag)
			return err == nil
		},
	}
}

// scan makes a new listing. It is called with fs.mu held, and lets go of it meanwhile.
//
// If only webhooks call for it, and the list is long, it adds the tags that they
// name to the last listing, and leaves the whole list for a moment later.
func (fs *feeds) scan(ctx context.Context, f *feed, n need, onlyHinted bool) *listing {
	before := cmp.Or(f.last, &listing{})
	l := &listing{content: before.content, serial: fs.serial.Add(1), started: before.started, finished: before.finished, news: before.news}
	l.noticed = cmp.Or(f.unserved, time.Now())
	reading := ctx
	if !f.unserved.IsZero() {
		reading, l.news = transport.Urgent(ctx), l.serial
	} else if n.cause&engine.Requested != 0 {
		l.news = l.serial
	}
	f.beginScan(l)

	fs.mu.Unlock()
	ahead := onlyHinted && before.err == nil && l.amend(reading, n, l.pushedAfter(before.serial))
	if !ahead {
		fs.readWhole(reading, f, n, l)
	}
	fs.mu.Lock()

	if ctx.Err() != nil {
		l.err = context.Cause(ctx)
		return l
	}
	if f.last = l; !ahead {
		f.whole = l.serial
	}
	f.endScan(l, ahead)
	if l.content != before.content || l.news != before.news || (l.err == nil) != (before.err == nil) {
		for _, member := range f.members {
			if member != n.member {
				fs.engine.Wake(member, engine.Dependency|n.cause&engine.Urgent)
			}
		}
	}
	return l
}

// amend adds announced tags to a long list, and reports whether the registry
// confirmed them all. A webhook's word alone adds nothing.
func (l *listing) amend(ctx context.Context, n need, announced []string) bool {
	if len(announced) == 0 || len(announced) > maxConfirmed || strings.Count(string(l.tags), " ") < longList {
		return false
	}
	ctx, cancel := transport.WithTimeout(ctx, n.timeout)
	defer cancel()
	for _, tag := range announced {
		if !l.tags.has(tag) && !n.serves(ctx, tag) {
			return false
		}
		l.tags = l.tags.with(tag)
	}
	return true
}

func (fs *feeds) readWhole(ctx context.Context, f *feed, n need, l *listing) {
	ctx, cancel := transport.WithTimeout(ctx, n.timeout)
	defer cancel()
	l.started = time.Now()
	fresh, err := n.list(ctx, l.content)
	// A registry may serve a new tag before it lists it. One that has been
	// confirmed stays for as long as it is served, so that no choice goes back and forth.
	for tag := range l.pushed {
		if err == nil && l.tags.has(tag) && !fresh.tags.has(tag) && n.serves(ctx, tag) {
			fresh.tags = fresh.tags.with(tag)
		}
	}
	changed := err == nil && fresh != l.content
	if changed {
		l.content = fresh
	}
	l.err, l.finished = err, time.Now()
	if fs.onScan != nil {
		fs.onScan(Scan{Host: f.host, Duration: l.finished.Sub(l.started), Changed: changed, Err: err})
	}
}
