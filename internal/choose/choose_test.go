package choose

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/verify"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func anyRelease(t *testing.T) *policy.Policy {
	t.Helper()
	p, err := policy.New(policy.Rule{Range: "*"})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// amd64Only counts the looks at a repository in which no image passes a gate for arm64.
type amd64Only struct {
	resolved, inspected int
	// digest, if set, is that of every tag.
	digest string
}

func (s *amd64Only) Resolve(_ context.Context, tag string) (string, error) {
	s.resolved++
	return cmp.Or(s.digest, "sha256:"+tag), nil
}

func (s *amd64Only) Platforms(context.Context, string) ([]string, error) {
	s.inspected++
	return []string{"linux/amd64"}, nil
}

func (*amd64Only) Verify(context.Context, *verify.Verifier, string, string) (verify.Evidence, error) {
	return verify.Evidence{}, verify.ErrRefused
}

func TestWhoSharesAVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Request, *Memory)
		// pass and refusal are the looks that a second policy takes, after the first has reached such a verdict.
		pass, refusal int
	}{
		"the same news":  {func(*Request, *Memory) {}, 0, 0},
		"later news":     {func(r *Request, _ *Memory) { r.Listing++ }, 0, 1},
		"a later scan":   {func(r *Request, _ *Memory) { r.Listing, r.Occasion = 2, Scan }, 0, 0},
		"an hour later":  {func(r *Request, _ *Memory) { r.Now, r.Occasion = start.Add(time.Hour), Timer }, 1, 1},
		"asked to look":  {func(r *Request, _ *Memory) { r.Afresh = true }, 1, 1},
		"another tenant": {func(r *Request, _ *Memory) { r.Tenant = "other" }, 1, 1},
		"another login":  {func(r *Request, _ *Memory) { r.Login = "other" }, 1, 1},
		"another gate":   {func(r *Request, _ *Memory) { r.Gates = []Gate{{Platforms: []string{"linux/s390x"}}} }, 1, 1},
		"another tag":    {func(r *Request, _ *Memory) { r.Tags = []string{"1.0.1"}; r.Source.(*amd64Only).digest = "sha256:1.0.0" }, 1, 1},
		"another digest": {func(r *Request, _ *Memory) { r.Source.(*amd64Only).digest = "sha256:other" }, 1, 1},
		"a doubted tag": {func(r *Request, m *Memory) {
			r.Doubted, r.Tags, m.Seen = "1.0.0", nil, map[string]sighting{"1.0.0": {clock: clock{Digest: "sha256:1.0.0"}}}
			if _, err := Choose(t.Context(), *r, m); err == nil {
				t.Error("the choice that doubts was meant to fail")
			}
			r.Doubted, r.Tags = "", []string{"1.0.0"}
		}, 1, 1},
		"another repository": {func(_ *Request, m *Memory) { m.Repository = "other" }, 1, 1},
	} {
		for platform, want := range map[string]int{"linux/amd64": c.pass, "linux/arm64": c.refusal} {
			source, second := &amd64Only{}, &Memory{}
			req := Request{
				Policy: anyRelease(t), Tags: []string{"1.0.0"}, Source: source, Gates: []Gate{{Platforms: []string{platform}}},
				Now: start, Occasion: News, Verdicts: NewVerdicts(), Listing: 1,
			}
			_, first := Choose(t.Context(), req, &Memory{})
			c.change(&req, second)
			_, err := Choose(t.Context(), req, second)
			if looks := source.inspected - 1; looks != want || looks == 0 && (err == nil) != (first == nil) {
				t.Errorf("%s, %s: %d looks, and %v after %v", name, platform, looks, err, first)
			}
		}
	}
}

func TestRefusalsBackOff(t *testing.T) {
	var memory Memory
	source := &amd64Only{}
	req := Request{
		Policy: anyRelease(t), Tags: []string{"1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"}, Source: source,
		Gates: []Gate{{Platforms: []string{"linux/arm64"}}}, Now: start,
	}
	step := func(occasion Occasion, want amd64Only) time.Time {
		t.Helper()
		*source, req.Occasion = amd64Only{}, occasion
		s, err := Choose(t.Context(), req, &memory)
		if err == nil || len(s.Held) != 5 || *source != want {
			t.Fatalf("at %s: %+v, %v, %+v; want %+v", req.Now.Sub(start), s, err, *source, want)
		}
		return s.Next
	}
	step(News, amd64Only{resolved: 5, inspected: 5})
	step(News, amd64Only{resolved: 5, inspected: 5})
	step(Scan, amd64Only{resolved: 5, inspected: 0})
	next, looks := step(Timer, amd64Only{}), 0
	for ; next.Sub(start) < 24*time.Hour; looks++ {
		if wait := next.Sub(req.Now); wait > maxBackoff || next.Sub(start) < 30*time.Second && wait > 10*time.Second {
			t.Fatalf("at %s the next look is %s away", req.Now.Sub(start), wait)
		}
		req.Now = next
		next = step(Timer, amd64Only{resolved: maxEager, inspected: maxEager})
	}
	if looks > 125 {
		t.Errorf("%d looks in a day", looks)
	}
	step(Scan, amd64Only{resolved: 5, inspected: 5 - maxEager})

	req.Login = "another"
	step(Timer, amd64Only{resolved: 5, inspected: 5})
}

func TestAKnownRankingIsNotMadeAgain(t *testing.T) {
	req := Request{Policy: anyRelease(t), Tags: []string{"1.0.0", "1.1.0", "1.2.0"}, Source: &amd64Only{}, Gates: []Gate{{}}, Now: start}
	first, err := Choose(t.Context(), req, &Memory{})
	if err != nil {
		t.Fatal(err)
	}
	req.Ranked = first.Ranked
	blind := req
	blind.Tags = nil
	if again, err := Choose(t.Context(), blind, &Memory{}); err != nil || again.Choice.Tag != "1.2.0" {
		t.Errorf("got %+v, %v", again, err)
	}

	req.Gates[0].Platforms = []string{"linux/arm64"}
	if refused, _ := Choose(t.Context(), req, &Memory{}); fmt.Sprint(refused.Ranked) != "[1.2.0 1.1.0 1.0.0]" {
		t.Errorf("beyond what was known, the walk went down %v", refused.Ranked)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var memory Memory
	req := Request{Policy: anyRelease(t), Source: &amd64Only{}, Gates: []Gate{{MinimumAge: 3 * time.Hour}}}
	for hour := range 300 {
		req.Tags, req.Now = append(req.Tags, fmt.Sprint("1.0.", hour)), start.Add(time.Duration(hour)*time.Hour)
		if _, err := Choose(t.Context(), req, &memory); err != nil {
			t.Fatal(err)
		}
	}
	if len(memory.Seen) != 4+maxSpare || len(memory.Chosen) != maxChosen {
		t.Errorf("%d sightings and %d choices", len(memory.Seen), len(memory.Chosen))
	}

	// A narrowed range finds its tags' clocks.
	req.Policy, _ = policy.New(policy.Rule{Range: "<1.0.250"})
	if s, err := Choose(t.Context(), req, &memory); err != nil || s.Choice == nil || s.Choice.Tag != "1.0.249" {
		t.Errorf("got %+v, %v", s, err)
	}
}

// seenAt returns a clock that started at an hour, and after the next if one is given.
func seenAt(digest string, hours ...int) clock {
	c := clock{Digest: digest, Since: start.Add(time.Duration(hours[0]) * time.Hour)}
	if len(hours) > 1 {
		c.After = start.Add(time.Duration(hours[1]) * time.Hour)
	}
	return c
}

func TestJoiningClocks(t *testing.T) {
	for name, c := range map[string]struct{ a, b, want clock }{
		"two saw one change":     {seenAt("y", 2, 1), seenAt("y", 9, 1), seenAt("y", 2, 1)},
		"one saw a change back":  {seenAt("x", 1), seenAt("x", 9, 2), seenAt("x", 9, 2)},
		"one saw two more":       {seenAt("y", 2, 1), seenAt("y", 9, 5), seenAt("y", 9, 5)},
		"one came after it":      {seenAt("x", 5), seenAt("x", 9, 2), seenAt("x", 5, 2)},
		"a dry run saw a change": {seenAt("x", 1), clock{Digest: "y"}, seenAt("x", 1)},
	} {
		if ab, ba := c.a.join(c.b), c.b.join(c.a); ab != c.want || ba != c.want {
			t.Errorf("%s: got %+v and %+v", name, ab, ba)
		}
	}
}

func TestMerge(t *testing.T) {
	at := func(digest string, hours ...int) sighting { return sighting{clock: seenAt(digest, hours...)} }
	stored := Memory{Chosen: []string{"a", "b"}, Seen: map[string]sighting{"same": at("x", 1), "ours": at("x", 1), "theirs": at("y", 3), "kept": at("x", 1)}}
	ours := Memory{Chosen: []string{"a", "c"}, Seen: map[string]sighting{"same": at("x", 2), "ours": at("y", 2), "theirs": at("x", 2)}}
	got := Merge(stored, ours)
	for tag, want := range map[string]sighting{"same": at("x", 1), "ours": at("y", 2, 1), "theirs": at("y", 3, 2), "kept": at("x", 1)} {
		if got.Seen[tag] != want {
			t.Errorf("%s = %+v; want %+v", tag, got.Seen[tag], want)
		}
	}
	if !slices.Equal(got.Chosen, []string{"b", "a", "c"}) {
		t.Errorf("chosen = %q", got.Chosen)
	}
	if other := Merge(stored, Memory{Repository: "other"}); len(other.Seen)+len(other.Chosen) > 0 {
		t.Errorf("another repository inherits %+v", other)
	}
}

func TestSharedClocks(t *testing.T) {
	at := seenAt
	shared := Clocks{Tags: map[string]clock{"same": at("x", 1), "ours": at("x", 1), "theirs": at("y", 3), "new": at("x", 1), "filtered": at("x", 1)}}
	memory := Memory{}
	for tag, c := range map[string]clock{"same": at("x", 2), "ours": at("y", 2), "theirs": at("x", 2), "dry": {Digest: "x"}} {
		memory.note(tag, sighting{clock: c, Pass: &pass{}})
	}
	memory.Learn(shared, func(tag string) bool { return tag != "filtered" })
	if _, ok := memory.Seen["filtered"]; ok || memory.Seen["same"].Pass == nil || memory.Seen["theirs"].Pass != nil {
		t.Errorf("learnt %+v", memory.Seen)
	}
	stored := Clocks{Tags: maps.Clone(shared.Tags)}
	if !memory.Teach(&shared) || memory.Teach(&shared) {
		t.Error("only the first lesson is news")
	}
	want := map[string]clock{"same": at("x", 1), "ours": at("y", 2, 1), "theirs": at("y", 3, 2), "new": at("x", 1), "filtered": at("x", 1)}
	for _, got := range []Clocks{shared, MergeClocks(stored, shared), MergeClocks(shared, stored)} {
		if !maps.Equal(got.Tags, want) {
			t.Errorf("got %+v", got.Tags)
		}
	}

	for i := range 2 * maxShared {
		shared.Tags[fmt.Sprint(i)] = at("x", 4+i)
	}
	if memory.Teach(&shared); len(shared.Tags) != 4+maxShared || shared.Tags["same"] != want["same"] {
		t.Errorf("%d clocks are kept", len(shared.Tags))
	}
	other := Memory{Repository: "other"}
	if other.Learn(shared, func(string) bool { return true }); len(other.Seen) > 0 {
		t.Errorf("another repository inherits %d clocks", len(other.Seen))
	}
}

func TestImagesAreComparedByCanonicalName(t *testing.T) {
	b := Basis{Standing: Standing{Choice: &Choice{Name: "mariadb", Tag: "11.0.0"}}, Policy: anyRelease(t)}
	for name, want := range map[string]reason.Code{
		"mariadb": reason.WouldDowngrade, "docker.io/library/mariadb": reason.WouldDowngrade,
		"index.docker.io/mariadb": reason.WouldDowngrade, "bitnami/mariadb": "", "mirror.test/library/mariadb": "",
	} {
		g := marker.Group{Kind: marker.Image, Markers: []marker.Marker{{}}, Current: marker.Ref{Name: name, Tag: "11.1.0"}}
		if d, err := b.Decide(t.Context(), g); err != nil || d.Reason.Code != want {
			t.Errorf("%s: %+v, %v; want %q", name, d, err, want)
		}
	}
}
