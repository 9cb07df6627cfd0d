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

	"github.com/tagtide/tagtide/internal/ledger"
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
	// missing counts those of the refused whose packages are not found.
	missing int
}

func newWalk(req Request, memory *Memory) *walk {
	w := &walk{Request: req, memory: memory}
	if len(req.Gates) == 0 && !req.BlocksDigests {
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
	lastClock := w.lowestWithClock()
	if w.aged() && lastClock == "" && !w.DryRun {
		w.standing.Warnings = append(w.standing.Warnings, reason.New(reason.ClocksStarted,
			"the store holds no first-seen times for %s, so the clocks of ImageGate %s have restarted", w.Name, w.ageGate.Name).
			WithFix("if the gate is not new, keep the store between runs"))
	}
	rank := 0
	for tag := range ranking {
		if len(w.Gates) > 0 || w.Blocks != nil {
			w.standing.Ranked = append(w.standing.Ranked, tag)
		}
		if w.blocked(tag, "") {
			continue
		}
		if len(w.Gates) == 0 && !w.BlocksDigests {
			if !w.canPull(ctx, tag) {
				if w.refused == maxRefused {
					break
				}
				continue
			}
			w.standing.Choice = &Choice{Name: w.Name, Tag: strings.Clone(tag)}
			return nil
		}
		rank++
		if w.aged() && rank > maxClocks && w.Clocks.Get(tag).Since.IsZero() {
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

// lowestWithClock returns, under an age gate, the worst admitted tag that has a clock.
func (w *walk) lowestWithClock() (lowest string) {
	if !w.aged() {
		return ""
	}
	for _, tag := range w.Clocks.Tags() {
		isLower := lowest == "" || w.Policy.Compare(tag, lowest) < 0
		if isLower && w.Policy.Admits(tag) {
			lowest = tag
		}
	}
	return lowest
}

// nothingPasses is an error unless some tag is only too young, or blocked.
func (w *walk) nothingPasses() error {
	s := &w.standing
	s.Reason = s.Held[0].Reason
	if len(w.Gates) > 0 {
		s.Reason.Message = "no tag passes the gates: " + s.HeldBack()
	} else {
		s.Reason.Message = "no tag can be chosen: " + s.HeldBack()
	}
	if len(s.Held) == w.refused {
		return s.Reason.Err(nil)
	}
	return nil
}

// blocked holds a version back if a Block names it. The digest may be empty.
func (w *walk) blocked(tag, digest string) bool {
	if w.Blocks == nil {
		return false
	}
	why, blocked := w.Blocks(tag, digest)
	if blocked {
		w.hold(strings.Clone(tag), why)
	}
	return blocked
}

// canPull holds a version back that cannot be had. The one that last could is not tried again.
func (w *walk) canPull(ctx context.Context, tag string) bool {
	if w.Pullable == nil || tag == w.memory.Pulled {
		return true
	}
	why, pullable := w.Pullable(ctx, tag)
	if pullable {
		w.memory.Pulled = strings.Clone(tag)
		return true
	}
	w.refused++
	if why.Code == reason.TagVanished {
		w.missing++
	}
	w.hold(strings.Clone(tag), why)
	return false
}

// seesNoPackage reports whether no package of the chart has ever been found, whole or
// altered. It is then our way to them that is at fault, as with a host that hides
// them from all but the cluster's login, and that says nothing of a version.
func (w *walk) seesNoPackage() bool {
	return w.standing.Choice == nil && w.memory.Pulled == "" && w.missing > 0 && w.missing == len(w.standing.Held)
}

// try either chooses tag or holds it back, unless it cannot tell.
func (w *walk) try(ctx context.Context, tag string) error {
	if w.holdWithoutLooking(tag) {
		return nil
	}
	digest, err := w.Source.Resolve(ctx, tag)
	if errors.Is(err, registry.ErrNotFound) {
		w.refused++
		w.hold(tag, reason.New(reason.TagVanished, "%s is listed, but the registry has no manifest for it", tag))
		return nil
	}
	if err != nil {
		return err
	}
	if w.blocked(tag, digest) {
		return nil
	}
	if len(w.Gates) == 0 {
		if w.canPull(ctx, tag) {
			w.standing.Choice = &Choice{Name: w.Name, Tag: tag, Checked: digest}
		}
		return nil
	}
	clock := w.clockOf(tag, digest)
	if w.young(clock) {
		w.holdYoung(tag, clock)
		return nil
	}

	v := w.memory.Verdicts[tag]
	if v.Digest != digest {
		v = verdict{Digest: digest}
	}
	if !w.stillApproved(v) && !w.stillRefused(v) {
		if v, err = w.renew(ctx, tag, v); err != nil {
			return err
		}
		w.memory.note(tag, v)
	}
	if v.refusal != nil {
		w.holdRefused(tag, v.refusal)
	} else if w.canPull(ctx, tag) {
		w.accept(tag, v, clock)
	}
	return nil
}

// holdWithoutLooking holds a tag back if what is known of it is reason enough.
func (w *walk) holdWithoutLooking(tag string) bool {
	if w.aged() {
		clock := w.Clocks.Get(tag)
		started := !clock.Since.IsZero()
		cannotStart := !started && w.DryRun
		stillYoung := started && w.young(clock) && !slices.Contains(w.Announced, tag)
		if cannotStart || stillYoung {
			w.holdYoung(tag, clock)
			return true
		}
	}
	if v := w.memory.Verdicts[tag]; w.Occasion == Timer && w.stillRefused(v) {
		w.holdRefused(tag, v.refusal)
		return true
	}
	return false
}

// clockOf returns the clock of a digest under a tag. Only a dry run leaves it unstarted.
func (w *walk) clockOf(tag, digest string) ledger.Clock {
	if !w.DryRun {
		return w.Clocks.See(tag, digest, w.Now)
	}
	if clock := w.Clocks.Get(tag); clock.Digest == digest {
		return clock
	}
	return ledger.Clock{}
}

func (w *walk) young(clock ledger.Clock) bool {
	return w.aged() && (clock.Since.IsZero() || w.Now.Sub(clock.Since) < w.ageGate.MinimumAge)
}

func (w *walk) accept(tag string, v verdict, clock ledger.Clock) {
	c := &Choice{Name: w.Name, Tag: tag, Checked: v.Digest, Evidence: v.Approval.Evidence}
	for _, g := range w.Gates {
		c.Gates = append(c.Gates, g.Name)
		c.RequireDigest = c.RequireDigest || g.RequireDigest
	}
	if c.Verified() || c.RequireDigest {
		c.Digest = v.Digest
	}
	if w.aged() {
		c.FirstSeen = clock.Since
	}
	w.standing.Choice = c
}

func (w *walk) holdYoung(tag string, clock ledger.Clock) {
	g := w.ageGate
	if clock.Since.IsZero() {
		w.hold(tag, reason.New(reason.TooYoung, "%s is held back by ImageGate %s: it must be %s old, and its clock has not started",
			tag, g.Name, span(g.MinimumAge)).WithFix("a run that is not a dry run starts it"))
		return
	}
	until := clock.Since.Add(g.MinimumAge)
	why := reason.New(reason.TooYoung, "%s is held back by ImageGate %s until %s: it must be %s old, and was first seen at %s",
		tag, g.Name, stamp(until), span(g.MinimumAge), stamp(clock.Since))
	why.Until = until
	w.wakeAt(until)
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
