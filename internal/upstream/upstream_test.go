package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

// scanner stands for a registry, and for the members that scan it on a test clock.
type scanner struct {
	*Set
	interval time.Duration
	members  map[objects.Key]*member

	mu   sync.Mutex
	tags Tags
	down bool
	// unlisted is a tag that is served, although the list lacks it. With "?", no tag can be confirmed.
	unlisted string
	scans    map[string]int
	// scanning is the member that made the latest scan.
	scanning objects.Key
	seen     map[objects.Key]Tags
}

// A member asks for a listing when it is woken, and when the last one said to.
type member struct {
	image string
	wake  chan Freshness
	stop  context.CancelFunc
}

func startScanner(t *testing.T, interval time.Duration, images ...string) *scanner {
	s := &scanner{interval: interval, members: map[objects.Key]*member{}, scans: map[string]int{}, seen: map[objects.Key]Tags{}}
	s.Set = New(Options{Waker: s})
	for i, image := range images {
		s.members[objects.Key{Name: fmt.Sprint(i)}] = &member{image: image, wake: make(chan Freshness, 2)}
	}
	for key, m := range s.members {
		var ctx context.Context
		ctx, m.stop = context.WithCancel(t.Context())
		go s.follow(ctx, key, m)
	}
	time.Sleep(time.Second)
	s.takeScans()
	return s
}

func (s *scanner) follow(ctx context.Context, key objects.Key, m *member) {
	request := Request{Member: key, Address: Address{Location: m.image}, Interval: s.interval, Timeout: time.Minute}
	request.Reader.Confirm = s.confirm
	request.Reader.List = func(context.Context, Content) (Content, error) {
		defer time.Sleep(20 * time.Millisecond)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.scanning = key
		s.scans[m.image]++
		if s.down {
			return Content{}, errors.New("down")
		}
		return Content{Tags: s.tags}, nil
	}
	for ctx.Err() == nil {
		listing, next := s.Listing(ctx, request)
		s.mu.Lock()
		s.seen[key] = listing.Tags
		s.mu.Unlock()
		select {
		case request.Freshness = <-m.wake:
		case <-time.After(next):
			request.Freshness = Freshness{FailedSince: time.Now()}
		case <-ctx.Done():
		}
	}
	s.Leave(key)
}

func (s *scanner) wakeMember(key objects.Key, f Freshness) {
	select {
	case s.members[key].wake <- f:
	default:
	}
}

func (s *scanner) WakeToRead(key objects.Key, _ bool) { s.wakeMember(key, Freshness{}) }

func (s *scanner) WakeToScan(key objects.Key, delay time.Duration) {
	time.AfterFunc(delay, func() { s.wakeMember(key, Freshness{}) })
}

// announce sends a webhook to every member.
func (s *scanner) announce(tag string) {
	for key := range s.members {
		if !s.Announce(key, tag) {
			s.wakeMember(key, Freshness{})
		}
	}
}

func (s *scanner) confirm(_ context.Context, tag string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.down || s.unlisted == "?":
		return errors.New("down")
	case tag != s.unlisted && !s.tags.Has(tag):
		return registry.ErrNotFound
	}
	return nil
}

func (s *scanner) set(tags string, down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tags, s.down = Tags(tags), down
}

func (s *scanner) takeScans() (total int, images []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for image, n := range s.scans {
		total, images = total+n, append(images, image)
	}
	clear(s.scans)
	slices.Sort(images)
	return total, images
}

func (s *scanner) wantSeen(t *testing.T, tags string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for k := range s.seen {
		if s.seen[k] != Tags(tags) {
			t.Fatalf("%s has %q; want %q", k, s.seen[k], tags)
		}
	}
}

const webImage = "registry.test/team/web"

func TestEachIntervalCostsOneScanForEachImage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var images []string
		for i := range 200 {
			images = append(images, fmt.Sprint(webImage, i%10))
		}
		s, total := startScanner(t, time.Minute, images...), 0
		for range 11 {
			time.Sleep(time.Minute)
			n, _ := s.takeScans()
			if total += n; n > 10 {
				t.Fatalf("%d scans in one interval", n)
			}
		}
		if total < 100 {
			t.Errorf("%d scans in 11 intervals", total)
		}
	})
}

func TestScansThatStartTogetherDriftApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var images []string
		for i := range 2000 {
			images = append(images, fmt.Sprintf("%s-%05d", webImage, i))
		}
		s := startScanner(t, 5*time.Minute, images...)
		time.Sleep(time.Minute)
		s.takeScans()
		var busiest [3]int
		for second := 60; second < 1100; second++ {
			time.Sleep(time.Second)
			n, _ := s.takeScans()
			round := max(0, second/300-1)
			busiest[round] = max(busiest[round], n)
		}
		t.Logf("the most scans in one second of each round: %v", busiest)
		if busiest[0] > 100 || busiest[2] == 0 || busiest[2] > busiest[0]/2 {
			t.Fail()
		}
	})
}

func TestAStormOfWebhooksIsCoalesced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage, webImage, webImage)
		var tags []string
		for i := range 10_000 {
			tags = append(tags[max(0, len(tags)-maxAnnounced):], fmt.Sprint("1.0.", 99_999-i)) // in a repository's order
			s.set(strings.Join(tags, " "), false)
			s.announce(tags[len(tags)-1])
			time.Sleep(time.Millisecond)
		}
		time.Sleep(600 * time.Millisecond)
		s.wantSeen(t, strings.Join(tags, " "))
		time.Sleep(2 * time.Minute)
		if n, _ := s.takeScans(); n < 20 || n > 30 {
			t.Errorf("%d scans", n)
		} else {
			t.Logf("%d scans", n)
		}
	})
}

func TestAWebhookDuringAScanCausesAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage)
		s.announce("")
		time.Sleep(10 * time.Millisecond)
		s.set("1.0.0", false)
		s.announce("")
		time.Sleep(50 * time.Millisecond)
		s.wantSeen(t, "1.0.0")
	})
}

func TestAnAnnouncedTagIsLookedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage, webImage)
		s.announce("1.0.0")
		time.Sleep(55 * time.Second)
		s.set("1.0.0", false)
		time.Sleep(6 * time.Second)
		s.wantSeen(t, "1.0.0")
		s.takeScans()

		s.announce("never")
		time.Sleep(30 * time.Minute)
		if n, _ := s.takeScans(); n != 7 {
			t.Errorf("%d scans for a tag that never came", n)
		}
	})
}

// startLongList returns a scanner that has read a list of more than one page.
func startLongList(t *testing.T) (*scanner, string) {
	var tags []string
	for i := range longList + 1 {
		tags = append(tags, fmt.Sprint("1.0.", 9999-i))
	}
	s, list := startScanner(t, time.Hour, webImage, webImage), strings.Join(tags, " ")
	s.set(list, false)
	s.announce("")
	time.Sleep(time.Minute)
	s.wantScans(t, 1)
	return s, list
}

func (s *scanner) wantScans(t *testing.T, want int) {
	t.Helper()
	if n, _ := s.takeScans(); n != want {
		t.Fatalf("the list was read %d times; want %d", n, want)
	}
}

func TestAnAnnouncedTagGoesAheadOfALongList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, list := startLongList(t)
		s.set("quiet latest 2.0.0 "+list, false)
		for _, tag := range []string{"latest", "2.0.0"} {
			s.announce(tag)
			time.Sleep(400 * time.Millisecond)
		}
		s.wantSeen(t, "latest 2.0.0 "+list)
		s.wantScans(t, 0)

		time.Sleep(300 * time.Millisecond) // the second webhook has not put the whole list off
		s.wantSeen(t, "quiet latest 2.0.0 "+list)
		time.Sleep(30 * time.Minute)
		s.wantScans(t, 1)
	})
}

func TestALongListIsReadAtOnceWhereNoTagIsConfirmed(t *testing.T) {
	for name, ask := range map[string]func(*scanner){
		"no tag":      func(s *scanner) { s.announce("") },
		"a false tag": func(s *scanner) { s.announce("9.9.9") },
		"a request": func(s *scanner) {
			s.announce("1.0.9999")
			s.wakeMember(objects.Key{Name: "0"}, Freshness{Now: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, list := startLongList(t)
				s.set("2.0.0 "+list, false)
				ask(s)
				time.Sleep(100 * time.Millisecond)
				s.wantSeen(t, "2.0.0 "+list)
			})
		})
	}
}

func TestAConfirmedTagOutlastsAListThatLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, list := startLongList(t)
		serve := func(tag string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unlisted = tag
		}
		serve("2.0.0")
		s.announce("2.0.0")
		time.Sleep(100 * time.Millisecond)
		serve("?")
		time.Sleep(10 * time.Second)
		s.wantScans(t, 1)
		s.wantSeen(t, "2.0.0 "+list)

		serve("2.0.0")
		time.Sleep(3 * time.Hour)
		s.wantScans(t, 2)
		s.wantSeen(t, "2.0.0 "+list)

		serve("")
		s.announce("")
		time.Sleep(time.Second)
		s.wantSeen(t, list)
	})
}

func TestTheListBehindATagOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, list := startLongList(t)
		s.set("2.0.0 "+list, false)
		s.announce("2.0.0")
		time.Sleep(100 * time.Millisecond)
		s.set(list, true)
		time.Sleep(10 * time.Minute)
		s.set("3.0.0 2.0.0 "+list, false)
		time.Sleep(maxWebhookRetry + time.Second)
		s.wantSeen(t, "3.0.0 2.0.0 "+list)
	})
}

func TestAWebhookOutlastsTheMemberThatScans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage, webImage)
		s.set("1.0.0", false)
		s.announce("")
		time.Sleep(10 * time.Millisecond)
		s.mu.Lock()
		gone := s.scanning
		s.mu.Unlock()
		s.members[gone].stop()
		time.Sleep(time.Second)
		s.mu.Lock()
		delete(s.seen, gone)
		s.mu.Unlock()
		s.wantSeen(t, "1.0.0")
	})
}

func TestAWebhookBeforeTheFirstRunIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage)
		s.Leave(objects.Key{Name: "0"})
		s.announce("1.0.0")
		time.Sleep(5 * time.Second)
		s.set("1.0.0", false)
		time.Sleep(5 * time.Second)
		s.wantSeen(t, "1.0.0")
	})
}

func TestAWebhookOutlastsAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{30 * time.Second, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := startScanner(t, time.Hour, webImage, webImage)
			s.set("1.0.0", true)
			s.announce("1.0.0")
			time.Sleep(outage)
			s.set("1.0.0", false)
			time.Sleep(maxWebhookRetry + time.Second)
			s.wantSeen(t, "1.0.0")
		})
	}
}
