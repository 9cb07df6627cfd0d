package ledger

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/storage"
)

var images = Repository{
	Owner: objects.Key{Kind: objects.ImageRepository, Namespace: "apps", Name: "web"}, Location: "reg.io/web",
}

func hour(n int) time.Time { return time.Date(2026, 3, 1, n, 0, 0, 0, time.UTC) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process returns the ledger of a new process on the store in dir.
func process(t *testing.T, dir string) *Ledger {
	t.Helper()
	store, err := storage.Open(t.Context(), dir, storage.Options{})
	must(t, err)
	keeper := state.New(store, state.Options{Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() {
		keeper.Close()
		must(t, store.Close())
	})
	return New(keeper)
}

func clocksIn(t *testing.T, l *Ledger, r Repository) *Clocks {
	t.Helper()
	clocks, err := l.Clocks(t.Context(), r)
	must(t, err)
	return clocks
}

func TestClocksJoinInEitherOrder(t *testing.T) {
	early, late := Clock{Digest: "a", Since: hour(1)}, Clock{Digest: "a", Since: hour(3)}
	returned := Clock{Digest: "a", Since: hour(3), After: hour(2)}
	for name, c := range map[string]struct{ x, y, want Clock }{
		"with none":     {early, Clock{}, early},
		"two sightings": {early, late, early},
		"two digests": {early, Clock{Digest: "b", Since: hour(2)},
			Clock{"b", hour(2), hour(1), time.Time{}}},
		"a digest that came back": {early, returned, returned},
	} {
		if xy, yx := c.x.join(c.y), c.y.join(c.x); xy != c.want || yx != c.want {
			t.Errorf("%s: %v and %v, want %v", name, xy, yx, c.want)
		}
	}
}

func TestAClockStartsAgainWithAnotherDigest(t *testing.T) {
	var clocks Clocks
	for i, c := range []struct {
		digest string
		since  int
	}{{"a", 0}, {"a", 0}, {"b", 2}, {"a", 3}} {
		if got := clocks.See("1", c.digest, hour(i)).Since; got != hour(c.since) {
			t.Errorf("look %d: since %v, want %v", i, got, hour(c.since))
		}
	}
}

func TestPruningKeepsClocksInUse(t *testing.T) {
	var clocks Clocks
	for i := range 2 * spareClocks {
		clocks.See(fmt.Sprint(i), "a", hour(0).Add(time.Duration(i)*time.Second))
	}
	clocks.record.prune()
	if got := len(clocks.Tags()); got != 2*spareClocks {
		t.Errorf("%d clocks are left of those in use", got)
	}
	clocks.See("0", "a", hour(0).Add(2*inUseFor))
	clocks.record.prune()
	if len(clocks.Tags()) != spareClocks || clocks.Get("0").Since != hour(0) || clocks.Get("1") != (Clock{}) {
		t.Errorf("%d are left, with %v and %v", len(clocks.Tags()), clocks.Get("0"), clocks.Get("1"))
	}
}

func TestTwoWritersLoseNoClock(t *testing.T) {
	dir := t.TempDir()
	first, second := clocksIn(t, process(t, dir), images), clocksIn(t, process(t, dir), images)
	for i, clocks := range []*Clocks{first, second} {
		clocks.See("shared", "a", hour(i))
		clocks.See(fmt.Sprint(i), "a", hour(i))
		clocks.Save()
		must(t, clocks.Persist(t.Context()))
	}
	read := clocksIn(t, process(t, dir), images)
	if len(read.Tags()) != 3 || read.Get("shared").Since != hour(0) {
		t.Errorf("tags %v, shared %v", read.Tags(), read.Get("shared"))
	}
	moved := images
	moved.Location = "reg.io/other"
	if tags := clocksIn(t, process(t, dir), moved).Tags(); len(tags) > 0 {
		t.Errorf("another repository has the clocks of %v", tags)
	}
}

func TestClocksOfFormat1AreTakenInOnce(t *testing.T) {
	dir := t.TempDir()
	var old map[string]Clock
	must(t, json.Unmarshal([]byte(`{"1": {"digest": "a", "since": "2026-03-01T01:00:00Z"}}`), &old))
	clocks := clocksIn(t, process(t, dir), images)
	clocks.Import(old)
	if got := clocks.See("1", "a", hour(2)).Since; got != hour(1) {
		t.Errorf("since %v", got)
	}
	clocks.See("1", "b", hour(3))
	clocks.See("1", "a", hour(4))
	clocks.Save()
	must(t, clocks.Persist(t.Context()))

	// Another policy's copy comes late, and must not make the tag look older.
	again := clocksIn(t, process(t, dir), images)
	again.Import(old)
	if got := again.Get("1").Since; got != hour(4) || again.changed {
		t.Errorf("since %v, changed %t", got, again.changed)
	}
}

func TestCommitsOfFormat1StayTheAutomations(t *testing.T) {
	r := newRepo(at("1"))
	parent := r.head
	old := r.commit(botAddress, "Update web", at("2"))
	dir := t.TempDir()
	writer := process(t, dir)
	record := fmt.Sprintf(`{"branches": {"bumps": [{"commit": "%s", "change": "%s 1"}]}}`, old, parent)
	state.NewTable[json.RawMessage](writer.keeper, "commits").Save(fleet, json.RawMessage(record))
	must(t, writer.keeper.Flush(t.Context()))

	delivery := Delivery{Refspec: "a:b", Unsent: old.String()}
	next := process(t, dir)
	next.Automation(t.Context(), fleet, botAddress).SetDelivery(delivery)
	must(t, next.keeper.Flush(t.Context()))

	last := process(t, dir)
	automation := last.Automation(t.Context(), fleet, botAddress)
	got, err := last.reader(trunk, r, automation.Author).OwnParent(t.Context(), old)
	if err != nil || got != parent.String() || automation.Delivery != delivery {
		t.Errorf("parent %q, delivery %v, %v", got, automation.Delivery, err)
	}
}

func TestTheLatestAdmissionsOutliveTheProcess(t *testing.T) {
	dir := t.TempDir()
	writer := process(t, dir)
	for i := range maxAdmissions + 1 {
		writer.NoteAdmitted(t.Context(), web, fmt.Sprint(i))
	}
	must(t, writer.keeper.Flush(t.Context()))
	reader := process(t, dir)
	for tag, want := range map[string]bool{"0": false, "1": true, fmt.Sprint(maxAdmissions): true, "never": false} {
		if got, err := reader.WasAdmitted(t.Context(), web, tag); got != want || err != nil {
			t.Errorf("%s: %t, %v", tag, got, err)
		}
	}
}
