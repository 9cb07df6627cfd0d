package images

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

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

// scanner runs feeds in the real engine on a test clock, which rules out a
// network: it stands for the ImageRepository handler and the registry both.
type scanner struct {
	*Controller
	interval time.Duration
	images   map[objects.Key]string
	door     enginetest.Door

	mu   sync.Mutex
	tags tagList
	down bool
	// unlisted is a tag that is served, although the list lacks it. With "?", no tag can be confirmed.
	unlisted string
	scans    map[string]int
	// scanning is the member that made the latest scan.
	scanning objects.Key
	seen     map[objects.Key]tagList
}

func startScanner(t *testing.T, interval time.Duration, images ...string) *scanner {
	s := &scanner{
		Controller: &Controller{feeds: newFeeds(Options{})}, interval: interval,
		images: map[objects.Key]string{}, scans: map[string]int{}, seen: map[objects.Key]tagList{},
	}
	for i, image := range images {
		obj := objects.New(objects.ImageRepository)
		obj.SetName(fmt.Sprint(i))
		s.images[objects.KeyOf(obj)] = image
		s.door.Put(obj)
	}
	e := engine.New(engine.Options{Door: &s.door, Handlers: map[objects.Kind]engine.Handler{objects.ImageRepository: s}})
	s.Bind(e)
	enginetest.Start(t, e)
	enginetest.Run(t, e)
	time.Sleep(time.Second)
	s.takeScans()
	return s
}

func (*scanner) Lane(engine.View, objects.Entry) engine.Lane { return engine.Lane{Width: laneWidth} }
func (*scanner) Forget(objects.Key)                          {}

func (s *scanner) Reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	repository, err := registry.ParseRepository(s.images[run.Key])
	if err != nil {
		return engine.Result{}, err
	}
	fetch := func(context.Context, content) (content, error) {
		defer time.Sleep(20 * time.Millisecond)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.scanning = run.Key
		if s.scans[s.images[run.Key]]++; s.down {
			return content{}, errors.New("down")
		}
		return content{tags: s.tags}, nil
	}
	l, next := s.feeds.listing(ctx, s.feeds.join(run.Key, placeOf(repository, "")),
		need{member: run.Key, cause: run.Cause, since: run.Since, interval: s.interval, timeout: time.Minute, reader: reader{list: fetch, confirm: s.confirm}})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[run.Key] = l.tags
	return engine.Result{Next: next, Exact: true}, l.err
}

func (s *scanner) confirm(_ context.Context, tag string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.down || s.unlisted == "?":
		return errors.New("down")
	case tag != s.unlisted && !s.tags.has(tag):
		return registry.ErrNotFound
	}
	return nil
}

func (s *scanner) set(tags string, down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tags, s.down = tagList(tags), down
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
	for k := range s.images {
		if s.seen[k] != tagList(tags) {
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
			s.Pushed("registry.test", "team/web", tags[len(tags)-1])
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
		s.Pushed("", "team/web", "")
		time.Sleep(10 * time.Millisecond)
		s.set("1.0.0", false)
		s.Pushed("", "team/web", "")
		time.Sleep(50 * time.Millisecond)
		s.wantSeen(t, "1.0.0")
	})
}

func TestAnAnnouncedTagIsLookedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage, webImage)
		s.Pushed("", "team/web", "1.0.0")
		time.Sleep(55 * time.Second)
		s.set("1.0.0", false)
		time.Sleep(6 * time.Second)
		s.wantSeen(t, "1.0.0")
		s.takeScans()

		s.Pushed("", "team/web", "never")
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
	s.Pushed("", "team/web", "")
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
			s.Pushed("", "team/web", tag)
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
		"no tag":      func(s *scanner) { s.Pushed("", "team/web", "") },
		"a false tag": func(s *scanner) { s.Pushed("", "team/web", "9.9.9") },
		"a request": func(s *scanner) {
			s.Pushed("", "team/web", "1.0.9999")
			s.engine.Wake(objects.Key{Kind: objects.ImageRepository, Name: "0"}, engine.Requested)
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
		s.Pushed("", "team/web", "2.0.0")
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
		s.Pushed("", "team/web", "")
		time.Sleep(time.Second)
		s.wantSeen(t, list)
	})
}

func TestTheListBehindATagOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, list := startLongList(t)
		s.set("2.0.0 "+list, false)
		s.Pushed("", "team/web", "2.0.0")
		time.Sleep(100 * time.Millisecond)
		s.set(list, true)
		time.Sleep(10 * time.Minute)
		s.set("3.0.0 2.0.0 "+list, false)
		time.Sleep(maxHintRetry + time.Second)
		s.wantSeen(t, "3.0.0 2.0.0 "+list)
	})
}

func TestAWebhookOutlastsTheMemberThatScans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage, webImage)
		s.set("1.0.0", false)
		s.Pushed("", "team/web", "")
		time.Sleep(10 * time.Millisecond)
		s.mu.Lock()
		gone := s.scanning
		s.mu.Unlock()
		s.door.Delete(gone)
		time.Sleep(time.Second)
		s.mu.Lock()
		delete(s.images, gone)
		s.mu.Unlock()
		s.wantSeen(t, "1.0.0")
	})
}

func TestAWebhookBeforeTheFirstRunIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScanner(t, time.Hour, webImage)
		key := objects.Key{Kind: objects.ImageRepository, Name: "0"}
		s.feeds.leave(key)
		s.Pushed("", "team/web", "1.0.0")
		s.engine.Wake(key, engine.Start)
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
			s.Pushed("", "team/web", "1.0.0")
			time.Sleep(outage)
			s.set("1.0.0", false)
			time.Sleep(maxHintRetry + time.Second)
			s.wantSeen(t, "1.0.0")
		})
	}
}

func TestWebhooksWakeTheNearestMatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mirror, proxied = "mirror.test/team/web", "nexus.test/hosted/shop/api"
		s := startScanner(t, time.Hour, webImage, mirror, proxied, "mariadb", "registry.test/other/web")
		for _, c := range []struct {
			host, repository string
			want             []string
		}{
			{"Registry.test", "Team/Web", []string{webImage}},
			{"", "team/web", []string{mirror, webImage}},
			{"registry:5000", "team/web", []string{mirror, webImage}},
			{"docker.io", "library/mariadb", []string{"mariadb"}},
			{"", "mariadb", []string{"mariadb"}},
			{"", "shop/api", []string{proxied}},
			{"registry.test", "third/web", nil},
			{"registry.test", "", nil},
		} {
			n := s.Pushed(c.host, c.repository, "")
			time.Sleep(time.Second)
			if _, got := s.takeScans(); n != len(c.want) || !slices.Equal(got, c.want) {
				t.Errorf("Pushed(%q, %q) = %d, and scanned %q; want %q", c.host, c.repository, n, got, c.want)
			}
		}
	})
}
