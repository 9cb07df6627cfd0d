package upstream

import (
	"cmp"
	"strings"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/pace"
	"github.com/tagtide/tagtide/policy"
)

const (
	// announcedFor is how long an announced tag is looked for.
	announcedFor = time.Minute
	// maxAnnounced bounds the tags that a storm of webhooks leaves with one upstream.
	maxAnnounced = 100
	maxTagLength = 128
	// wholeListAfter is how long a long list waits for the bump that went ahead of it.
	wholeListAfter = time.Second
)

// Announce takes a webhook's word that an object's upstream has changed. The tag
// may be empty. If the object is a member, Announce has its upstream scanned by a
// scan that starts after the call, and returns true. Otherwise waking it is left
// to the caller, and its first listing takes the webhook into account.
func (s *Set) Announce(object objects.Key, tag string) (isMember bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	u := s.byMember[object]
	if u == nil {
		if s.early[object] == nil {
			s.early[object] = &webhooks{}
		}
		s.early[object].hear(tag, now)
		return false
	}
	u.hear(tag, now)
	if u.owed.IsZero() {
		delay, _ := u.storm.Next(now)
		s.owe(u, delay)
	}
	return true
}

// owe promises a scan after the delay.
func (s *Set) owe(u *upstream, delay time.Duration) {
	u.owed = time.Now().Add(delay)
	for _, member := range u.members {
		s.options.Waker.WakeToScan(member, delay)
	}
}

// webhooks is what they have told one upstream.
type webhooks struct {
	storm pace.Storm
	// owed is when a scan that is promised, and has not begun, may begin.
	owed time.Time
	// unserved is when the first webhook came that no good scan has followed, and latest when the last one came.
	unserved, latest time.Time
	// lookAgain is when to read the whole list: behind the tags that went ahead of
	// it, or for one that was announced and is not yet listed.
	lookAgain     time.Time
	announcements []announcement
}

type announcement struct {
	tag string
	at  time.Time
	// firstScan is the number of the first scan to begin after it, or zero.
	firstScan uint64
}

func (w *webhooks) hear(tag string, now time.Time) {
	w.latest = now
	w.unserved = cmp.Or(w.unserved, now)
	if !canBeChosen(tag) {
		return
	}
	// One webhook reaches an upstream once for each of its members.
	if n := len(w.announcements); n > 0 && w.announcements[n-1].tag == tag && w.announcements[n-1].firstScan == 0 {
		w.announcements[n-1].at = now
		return
	}
	surplus := max(0, len(w.announcements)+1-maxAnnounced)
	w.announcements = append(w.announcements[surplus:], announcement{tag: strings.Clone(tag), at: now})
}

func canBeChosen(tag string) bool {
	wellFormed := tag != "" && len(tag) <= maxTagLength && !strings.Contains(tag, ":")
	return wellFormed && !policy.IsSignatureTag(tag)
}

// inherit takes on what webhooks told an object before it became a member. That
// member is about to ask for a listing, so no one needs waking.
func (w *webhooks) inherit(early *webhooks) {
	for _, a := range early.announcements {
		w.hear(a.tag, a.at)
	}
	w.hear("", early.latest)
	w.owed = early.latest
}

// beginScan returns [Listing.announced] for the scan with that number.
func (w *webhooks) beginScan(number uint64) map[string]uint64 {
	w.owed = time.Time{}
	if len(w.announcements) == 0 {
		return nil
	}
	announced := make(map[string]uint64, len(w.announcements))
	for i := range w.announcements {
		a := &w.announcements[i]
		a.firstScan = cmp.Or(a.firstScan, number)
		announced[a.tag] = a.firstScan
	}
	return announced
}

// endScan forgets old announcements, and plans a look for those that l lacks.
// The wait doubles each time: it is as long as the latest of them is old.
func (w *webhooks) endScan(l *Listing) {
	if l.Partial {
		// The webhook is owed the whole list too, with its quick retries.
		now := time.Now()
		w.lookAgain = earliest(w.lookAgain, now.Add(wholeListAfter))
		w.unserved = now
		return
	}
	w.lookAgain = time.Time{}
	if l.Err != nil {
		return
	}
	w.unserved = time.Time{}
	if !w.owed.IsZero() {
		w.unserved = w.latest
	}
	var recent []announcement
	for _, a := range w.announcements {
		end := a.at.Add(announcedFor)
		if !l.started.Before(end) {
			continue
		}
		recent = append(recent, a)
		if !l.Tags.Has(a.tag) {
			wait := min(l.Finished.Sub(a.at)+time.Second, max(end.Sub(l.Finished), time.Second))
			w.lookAgain = l.Finished.Add(wait)
		}
	}
	w.announcements = recent
}
