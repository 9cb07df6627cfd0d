package images

import (
	"cmp"
	"slices"
	"strings"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"golang.org/x/time/rate"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/registry"
)

const (
	// announcedFor is how long an announced tag is looked for.
	announcedFor = time.Minute
	// maxAnnounced and maxHinted bound what a storm of webhooks leaves in memory.
	maxAnnounced = 100
	maxHinted    = 1000
	maxTagLength = 128
)

// Pushed takes a webhook's word that a repository changed, and has it scanned
// by a scan that starts after the call. Host and tag may be empty. It returns how
// many objects name the repository, and never waits for a scan.
func (c *Controller) Pushed(host, repository, tag string) int {
	fs := c.feeds
	if host, repository = announced(host, repository); repository == "" {
		return 0
	}

	fs.mu.Lock()
	defer fs.mu.Unlock()
	now, woken := time.Now(), 0
	if name := base(repository); fs.hinted[name] == nil && len(fs.hinted) < maxHinted {
		fs.hinted[strings.Clone(name)] = &hints{}
	}
	if early := fs.hinted[base(repository)]; early != nil {
		early.announce(tag, now)
		early.latestHint = now
	}
	for _, f := range named(fs.byBase[base(repository)], host, repository) {
		f.announce(tag, now)
		if f.owed.IsZero() {
			if f.limiter == nil {
				f.limiter = engine.NewHintLimiter()
			}
			fs.owe(f, now, f.limiter.ReserveN(now, 1).DelayFrom(now))
		}
		f.latestHint, f.unserved = now, cmp.Or(f.unserved, now)
		woken += len(f.members)
	}
	return woken
}

// Announce tells one object's feed of a tag that another replica heard of. The
// caller has the object scanned.
func (c *Controller) Announce(key objects.Key, tag string) {
	fs := c.feeds
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f, now := fs.byMember[key], time.Now(); f != nil {
		f.announce(tag, now)
		f.latestHint, f.unserved = now, cmp.Or(f.unserved, now)
	}
}

// announced spells a webhook's host and repository as feeds do.
func announced(host, repository string) (string, string) {
	host, repository = strings.ToLower(host), strings.ToLower(strings.Trim(repository, "/"))
	if r, err := registry.ParseRepository(host + "/" + repository); err == nil && host != "" && strings.HasSuffix(r.Host(), "docker.io") {
		host = r.Host()
	}
	return host, repository
}

// Concerned returns the objects that [Controller.Pushed] would have scanned, in a
// process that does not run them, and so has no feeds.
func (c *Controller) Concerned(host, repository string) []objects.Key {
	host, repository = announced(host, repository)
	var feeds []*feed
	for _, e := range append(c.engine.List(objects.ImageRepository, ""), c.engine.List(objects.ChartPolicy, "")...) {
		var location string
		switch obj := e.Object.(type) {
		case *imagev1.ImageRepository:
			location = obj.Spec.Image
		case *v1alpha1.ChartPolicy:
			origin, _ := c.engine.Get(Origin(obj))
			if source, ok := origin.Object.(*sourcev1.HelmRepository); ok && source.Spec.Type == sourcev1.HelmRepositoryTypeOCI {
				location = chartLocation(source.Spec.URL, obj.Spec.Chart)
			}
		}
		if base(location) != base(repository) || e.Passive || objects.Common(e.Object).Suspend {
			continue
		}
		if r, err := registry.ParseRepository(location); err == nil {
			feeds = append(feeds, &feed{place: placeOf(r, ""), members: []objects.Key{e.Key}})
		}
	}
	var keys []objects.Key
	for _, f := range named(feeds, host, repository) {
		keys = append(keys, f.members...)
	}
	return keys
}

func (fs *feeds) owe(f *feed, now time.Time, delay time.Duration) {
	f.owed = now.Add(delay)
	for _, member := range f.members {
		if delay == 0 {
			fs.engine.Wake(member, engine.Urgent)
		} else {
			fs.engine.WakeAfter(member, engine.Urgent, delay)
		}
	}
}

// named returns the feeds that fit a webhook best. Senders leave the host out,
// use an inner name for it, and drop or add a prefix of the path; a scan too many
// costs little, so the nearest match wins where there is no exact one.
func named(feeds []*feed, host, path string) []*feed {
	var best []*feed
	bestFit := 1
	for _, f := range feeds {
		fit := 0
		if f.path == path {
			fit = 3
		} else if strings.HasSuffix(f.path, "/"+path) || strings.HasSuffix(path, "/"+f.path) {
			fit = 1
		}
		if fit > 0 && strings.EqualFold(f.host, host) {
			fit++
		}
		if fit > bestFit {
			best, bestFit = nil, fit
		}
		if fit == bestFit {
			best = append(best, f)
		}
	}
	return best
}

func base(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// hints is what webhooks have told a feed.
type hints struct {
	limiter *rate.Limiter
	// owed is when a scan that is promised, and has not begun, may begin.
	owed time.Time
	// unserved is when the first webhook came that no good scan has followed.
	unserved   time.Time
	latestHint time.Time
	// lookAgain is when to read the whole list: behind the tags that went ahead of
	// it, or for one that was announced and is not yet listed.
	lookAgain time.Time
	announced []announcement
}

type announcement struct {
	tag string
	at  time.Time
	// serial is that of the first scan to begin after it, or zero.
	serial uint64
}

func (h *hints) announce(tag string, now time.Time) {
	if tag == "" || len(tag) > maxTagLength || strings.Contains(tag, ":") || policy.IsSignatureTag(tag) {
		return
	}
	h.announced = append(h.announced[max(0, len(h.announced)+1-maxAnnounced):], announcement{tag: strings.Clone(tag), at: now})
}

// inherit takes on what webhooks told lately, before the feed was there to hear it.
func (h *hints) inherit(early *hints) {
	if early != nil && time.Since(early.latestHint) < announcedFor {
		h.announced, h.unserved = slices.Clone(early.announced), early.latestHint
	}
}

func (h *hints) beginScan(l *listing) {
	h.owed = time.Time{}
	for i := range h.announced {
		a := &h.announced[i]
		a.serial = cmp.Or(a.serial, l.serial)
		if l.pushed == nil {
			l.pushed = map[string]uint64{}
		}
		l.pushed[a.tag] = a.serial
	}
}

// endScan forgets old announcements, and plans a look for those that l lacks.
// The wait doubles each time: it is as long as the latest of them is old.
func (h *hints) endScan(l *listing) {
	if l.ahead {
		// The webhook is owed the whole list too, with its quick retries.
		now := time.Now()
		h.lookAgain, h.unserved = now.Add(sooner(until(h.lookAgain, now), wholeListAfter)), now
		return
	}
	if h.lookAgain = (time.Time{}); l.err != nil {
		return
	}
	if h.owed.IsZero() {
		h.unserved = time.Time{}
	} else {
		h.unserved = h.latestHint
	}
	var recent []announcement
	for _, a := range h.announced {
		end := a.at.Add(announcedFor)
		if !l.started.Before(end) {
			continue
		}
		recent = append(recent, a)
		if !l.tags.has(a.tag) {
			wait := min(l.finished.Sub(a.at)+time.Second, max(end.Sub(l.finished), time.Second))
			h.lookAgain = l.finished.Add(wait)
		}
	}
	h.announced = recent
}
