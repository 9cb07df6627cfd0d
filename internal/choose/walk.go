package choose

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

const (
	// maxRefused ends a walk. Tags that are only too young do not count.
	maxRefused = 20
	// maxClocks is how far down the ranking a tag can be and still start a clock.
	// One further down would come of age no sooner than all of those above it.
	maxClocks = 20
	// maxEager is how many refused tags get a new look between scans.
	maxEager = 3
)

// walk is one way down a ranking.
type walk struct {
	Request
	memory *Memory
	// ageGate is the gate with the longest minimum age, or zero.
	ageGate Gate
	scope   string

	standing Standing
	visited  map[string]bool
	refused  int
}

func newWalk(req Request, memory *Memory) *walk {
	w := &walk{Request: req, memory: memory}
	if len(req.Gates) == 0 {
		return w
	}
	for _, g := range req.Gates {
		if g.MinimumAge > w.ageGate.MinimumAge {
			w.ageGate = g
		}
	}
	w.scope = fmt.Sprintf("%.16x", sha256.Sum256([]byte(req.Login+"\n"+Fingerprint(req.Gates))))
	w.visited = map[string]bool{}
	return w
}

func (w *walk) aged() bool { return w.ageGate.MinimumAge > 0 }

func (w *walk) run(ctx context.Context, ranking iter.Seq[string]) error {
	if w.aged() && len(w.memory.Seen) == 0 && !w.DryRun {
		w.standing.Warnings = append(w.standing.Warnings, reason.New(reason.ClocksStarted,
			"the store holds no first-seen times for %s, so the clocks of ImageGate %s have restarted", w.Name, w.ageGate.Name).
			WithFix("if the gate is not new, keep the store between runs"))
	}
	rank, lastClock := 0, w.lowestSeen()
	for tag := range ranking {
		if len(w.Gates) == 0 {
			w.standing.Choice = &Choice{Name: w.Name, Tag: strings.Clone(tag)}
			return nil
		}
		rank++
		w.standing.Ranked = append(w.standing.Ranked, tag)
		if _, seen := w.memory.Seen[tag]; w.aged() && !seen && rank > maxClocks {
			if lastClock == "" || w.Policy.Compare(tag, lastClock) < 0 {
				break
			}
			continue
		}
		w.visited[tag] = true
		if err := w.try(ctx, strings.Clone(tag)); err != nil {
			why := reason.New(reason.CouldNotCheck, "could not check %s:%s, so nothing moves: %v", w.Name, tag, err)
			w.standing.Held = append(w.standing.Held, policy.Candidate{Tag: tag, Reason: why})
			return why.Err(err)
		}
		if w.standing.Choice != nil {
			return nil
		}
		if w.refused == maxRefused {
			break
		}
	}
	return w.nothingPasses()
}

// lowestSeen returns the worst admitted tag that has a sighting, or nothing.
func (w *walk) lowestSeen() (lowest string) {
	for tag := range w.memory.Seen {
		if (lowest == "" || w.Policy.Compare(tag, lowest) < 0) && w.Policy.Admits(tag) {
			lowest = tag
		}
	}
	return lowest
}

func (w *walk) nothingPasses() error {
	s := &w.standing
	s.Reason = s.Held[0].Reason
	s.Reason.Message = "no tag passes the gates: " + s.HeldBack()
	if len(s.Held) == w.refused {
		return s.Reason.Err(nil)
	}
	return nil
}

// try either chooses tag or holds it back, unless it cannot tell.
func (w *walk) try(ctx context.Context, tag string) error {
	s, seen := w.memory.Seen[tag]
	if w.aged() && s.Since.IsZero() && w.DryRun || seen && w.young(s) && !slices.Contains(w.Pushed, tag) {
		w.holdYoung(tag, s)
		return nil
	}
	if w.Occasion == Timer && w.stillRefused(s) {
		w.holdRefused(tag, s.refusal)
		return nil
	}

	digest, err := w.Source.Resolve(ctx, tag)
	if errors.Is(err, registry.ErrNotFound) {
		w.refused++
		w.hold(tag, reason.New(reason.TagVanished, "%s is listed, but the registry has no manifest for it", tag))
		return nil
	} else if err != nil {
		return err
	}
	if digest != s.Digest {
		s = sighting{clock: clock{Digest: digest, After: s.Since}}
		if !w.DryRun {
			s.Since = w.Now
		}
		w.memory.note(tag, s)
	}
	if w.young(s) {
		w.holdYoung(tag, s)
		return nil
	}

	if !w.stillPassed(s) && !w.stillRefused(s) {
		if s, err = w.verdict(ctx, tag, s); err != nil {
			return err
		}
		w.memory.note(tag, s)
	}
	if s.refusal != nil {
		w.holdRefused(tag, s.refusal)
	} else {
		w.accept(tag, s)
	}
	return nil
}

func (w *walk) young(s sighting) bool {
	return w.aged() && (s.Since.IsZero() || w.Now.Sub(s.Since) < w.ageGate.MinimumAge)
}

func (w *walk) accept(tag string, s sighting) {
	c := &Choice{Name: w.Name, Tag: tag, Checked: s.Digest, Evidence: s.Pass.Evidence}
	for _, g := range w.Gates {
		c.Gates = append(c.Gates, g.Name)
		c.RequireDigest = c.RequireDigest || g.RequireDigest
	}
	if c.Verified() || c.RequireDigest {
		c.Digest = s.Digest
	}
	if w.aged() {
		c.FirstSeen = s.Since
	}
	w.standing.Choice = c
}

func (w *walk) holdYoung(tag string, s sighting) {
	g := w.ageGate
	why := reason.New(reason.TooYoung, "%s is held back by ImageGate %s: it must be %s old, and its clock has not started", tag, g.Name, span(g.MinimumAge)).
		WithFix("a run that is not a dry run starts it")
	if !s.Since.IsZero() {
		until := s.Since.Add(g.MinimumAge)
		why = reason.New(reason.TooYoung, "%s is held back by ImageGate %s until %s: it must be %s old, and was first seen at %s",
			tag, g.Name, stamp(until), span(g.MinimumAge), stamp(s.Since))
		why.Until = until
		w.wakeAt(until)
	}
	w.hold(tag, why)
}

func (w *walk) holdRefused(tag string, r *refusal) {
	if w.refused < maxEager {
		w.wakeAt(r.retry)
	}
	w.refused++
	w.hold(tag, r.why)
}

func (w *walk) hold(tag string, why reason.Reason) {
	w.standing.Held = append(w.standing.Held, policy.Candidate{Tag: tag, Reason: why})
}

func (w *walk) wakeAt(t time.Time) {
	if w.standing.Next.IsZero() || t.Before(w.standing.Next) {
		w.standing.Next = t
	}
}
