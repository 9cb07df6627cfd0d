package images

import (
	"cmp"
	"context"
	"errors"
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
	// ahead says that only announced tags were added. Started and finished are
	// those of the last reading of the whole list.
	ahead             bool
	started, finished time.Time
	// noticed is when the webhook came that the scan serves, or else its start.
	noticed time.Time
	// news is the serial of the latest scan that a webhook or a person asked for.
	news uint64
	// pushed gives, for each tag announced lately, the first scan to start after that.
	pushed map[string]uint64
	// unlisted holds those of its tags that the registry served, but did not list.
	unlisted []string
}

// pushedAfter lists the tags announced since the scan with that serial began.
func (l *listing) pushedAfter(serial uint64) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.pushed)), func(tag string) bool { return l.pushed[tag] <= serial })
}

// A reader is a feed's way to its place.
type reader struct {
	list func(ctx context.Context, known content) (content, error)
	// confirm asks the registry for one tag. An index has none.
	confirm func(ctx context.Context, tag string) error
}

func tagReader(remote *registry.Remote) reader {
	return reader{
		list: func(ctx context.Context, _ content) (content, error) {
			tags, err := remote.Tags(ctx)
			return content{tags: joinTags(tags)}, err
		},
		confirm: func(ctx context.Context, tag string) error {
			_, err := remote.Resolve(ctx, tag)
			return err
		},
	}
}

// scan makes a new listing. It is called with fs.mu held, and lets go of it meanwhile.
//
// If only webhooks call for it, and the list is long, it adds the tags that they
// name to the last listing, and leaves the whole list for a moment later.
func (fs *feeds) scan(ctx context.Context, f *feed, n need, onlyHinted bool) *listing {
	before := cmp.Or(f.last, &listing{})
	l := new(*before)
	l.err, l.pushed, l.serial, l.noticed = nil, nil, fs.serial.Add(1), cmp.Or(f.unserved, time.Now())
	reading := ctx
	if !f.unserved.IsZero() {
		reading, l.news = transport.Urgent(ctx), l.serial
	} else if n.cause&engine.Requested != 0 {
		l.news = l.serial
	}
	f.beginScan(l)

	fs.mu.Unlock()
	if l.ahead = onlyHinted && before.err == nil && l.amend(reading, n, l.pushedAfter(before.serial)); !l.ahead {
		fs.readWhole(reading, f, n, l)
	}
	fs.mu.Lock()

	if ctx.Err() != nil {
		if l.err = context.Cause(ctx); !f.unserved.IsZero() {
			fs.owe(f, time.Now(), 0) // the member may be gone, and the others must not miss the webhook
		}
		return l
	}
	if f.last = l; !l.ahead {
		f.whole = l.serial
	}
	f.endScan(l)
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
		if !l.tags.has(tag) && n.confirm(ctx, tag) != nil {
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
	if err == nil {
		fresh.tags = l.keepUnlisted(ctx, n, fresh.tags)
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

// keepUnlisted adds to a fresh list the announced tags that l has and the list
// lacks, for as long as they are served. A list may lag, and a choice must not
// go back and forth. While the announcement is new, only a definite no drops one.
func (l *listing) keepUnlisted(ctx context.Context, n need, fresh tagList) tagList {
	doubtful := slices.Concat(slices.Collect(maps.Keys(l.pushed)), l.unlisted)
	l.unlisted = nil
	for _, tag := range doubtful {
		if !l.tags.has(tag) || fresh.has(tag) || len(l.unlisted) == maxAnnounced {
			continue
		}
		if err := n.confirm(ctx, tag); err == nil || l.pushed[tag] != 0 && !errors.Is(err, registry.ErrNotFound) {
			fresh, l.unlisted = fresh.with(tag), append(l.unlisted, tag)
		}
	}
	return fresh
}
