package choose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/ledger"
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
			r.Doubted, r.Tags, m.Verdicts = "1.0.0", nil, map[string]verdict{"1.0.0": {Digest: "sha256:1.0.0"}}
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
				Clocks: new(ledger.Clocks), Policy: anyRelease(t), Tags: []string{"1.0.0"}, Source: source, Gates: []Gate{{Platforms: []string{platform}}},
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
		Clocks: new(ledger.Clocks), Policy: anyRelease(t), Tags: []string{"1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"}, Source: source,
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
	req := Request{Clocks: new(ledger.Clocks), Policy: anyRelease(t), Tags: []string{"1.0.0", "1.1.0", "1.2.0"}, Source: &amd64Only{}, Gates: []Gate{{}}, Now: start}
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
	req := Request{Clocks: new(ledger.Clocks), Policy: anyRelease(t), Source: &amd64Only{}, Gates: []Gate{{MinimumAge: 3 * time.Hour}}}
	for hour := range 300 {
		req.Tags, req.Now = append(req.Tags, fmt.Sprint("1.0.", hour)), start.Add(time.Duration(hour)*time.Hour)
		if _, err := Choose(t.Context(), req, &memory); err != nil {
			t.Fatal(err)
		}
	}
	if len(memory.Verdicts) != 1 || len(memory.Chosen) != maxChosen {
		t.Errorf("%d verdicts and %d choices", len(memory.Verdicts), len(memory.Chosen))
	}

	// A narrowed range finds its tags' clocks.
	req.Policy, _ = policy.New(policy.Rule{Range: "<1.0.250"})
	if s, err := Choose(t.Context(), req, &memory); err != nil || s.Choice == nil || s.Choice.Tag != "1.0.249" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestMerge(t *testing.T) {
	stored := Memory{Chosen: []string{"a", "b"}, Verdicts: map[string]verdict{"both": {Digest: "old"}, "kept": {Digest: "x"}}}
	ours := Memory{Chosen: []string{"a", "c"}, Verdicts: map[string]verdict{"both": {Digest: "new"}}}
	got := Merge(stored, ours)
	if got.Verdicts["both"].Digest != "new" || got.Verdicts["kept"].Digest != "x" || !slices.Equal(got.Chosen, []string{"b", "a", "c"}) {
		t.Errorf("merged = %+v", got)
	}
	if other := Merge(stored, Memory{Repository: "other"}); len(other.Verdicts)+len(other.Chosen) > 0 {
		t.Errorf("another repository inherits %+v", other)
	}
}

func TestABlockedVersionIsNeverChosen(t *testing.T) {
	source := &amd64Only{}
	req := Request{Policy: anyRelease(t), Tags: []string{"1.0.0", "1.1.0", "1.2.0"}, Source: source, Now: start}
	req.Blocks = func(tag, digest string) (reason.Reason, bool) {
		return reason.Reason{Code: reason.Blocked}, tag == "1.2.0" || digest == "sha256:1.1.0"
	}
	for digests, want := range map[bool]string{false: "1.1.0", true: "1.0.0"} {
		source.resolved, req.BlocksDigests = 0, digests
		s, err := Choose(t.Context(), req, &Memory{})
		if err != nil || s.Choice.Tag != want || s.Held[0].Code != reason.Blocked || (source.resolved > 0) != digests {
			t.Errorf("by digest %t: %+v, %v after %d look-ups", digests, s, err, source.resolved)
		}
	}
	req.Tags = []string{"1.2.0"}
	if s, err := Choose(t.Context(), req, &Memory{}); err != nil || s.Choice != nil || s.Reason.Code != reason.Blocked {
		t.Errorf("with nothing else: %+v, %v", s, err)
	}
}
