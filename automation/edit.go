package automation

import (
	"bytes"
	"io"
	"slices"

	"github.com/tagtide/tagtide/automation/internal/chartlock"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/replace"
	"github.com/tagtide/tagtide/reason"
)

// move is a group's change, for the default message.
type move struct {
	marker.Outcome
	from marker.Ref
}

// changes is what becomes of one file.
type changes struct {
	outcomes []marker.Outcome
	edits    []replace.File
	moves    []move
}

// decider says what becomes of each group of one file.
type decider = func(marker.Group) marker.Decision

// editFile decides a file's markers, and reads the tree only if a value changes.
func editFile(f *marker.File, decide decider, tree chartlock.Tree) (changes, error) {
	plan := f.Plan(decide)
	if !plan.Changes() {
		return changes{outcomes: plan.Outcomes}, nil
	}
	old, err := readAll(tree, f.Path)
	if err != nil {
		return changes{}, err
	}
	// A chart may refuse the edit. Each round then holds one more value at least.
	held := map[int]reason.Reason{}
	for {
		edited, outcomes := plan.Apply(old)
		if bytes.Equal(old, edited) {
			return changes{outcomes: outcomes}, nil
		}
		verdict, err := chartlock.Check(tree, f.Path, old, edited)
		if err != nil {
			return changes{}, err
		}
		if verdict.Refusal.Code == "" {
			edits := append(verdict.Lock, replace.File{Path: f.Path, Old: old, New: edited})
			return changes{outcomes: outcomes, edits: edits, moves: moves(f, outcomes)}, nil
		}
		if !holdRefused(held, outcomes, verdict) {
			return changes{outcomes: allHeld(outcomes, verdict.Refusal)}, nil
		}
		plan = f.Plan(holding(held, decide))
	}
}

func readAll(tree chartlock.Tree, name string) ([]byte, error) {
	file, err := tree.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// holdRefused adds to held the lines of the updated markers that the verdict
// refuses, and reports whether any is new.
func holdRefused(held map[int]reason.Reason, outcomes []marker.Outcome, verdict chartlock.Verdict) bool {
	before := len(held)
	for _, o := range outcomes {
		if why, isRefused := verdict.Lines[o.Line]; isRefused && o.State == marker.Updated {
			held[o.Line] = why
		}
	}
	return len(held) > before
}

// holding holds each group that has a marker on one of the lines, and leaves the others to decide.
func holding(lines map[int]reason.Reason, decide decider) decider {
	return func(g marker.Group) marker.Decision {
		for _, m := range g.Markers {
			if why, isHeld := lines[m.Line]; isHeld {
				return marker.Decision{State: marker.Held, Reason: why}
			}
		}
		return decide(g)
	}
}

// allHeld returns the outcomes with every update taken back.
func allHeld(outcomes []marker.Outcome, why reason.Reason) []marker.Outcome {
	outcomes = slices.Clone(outcomes)
	for i := range outcomes {
		if o := &outcomes[i]; o.State == marker.Updated {
			o.State, o.Reason = marker.Held, why
			o.New, o.To = o.Old, marker.Ref{}
		}
	}
	return outcomes
}

// waitsForOtherFiles reports whether a value is held by something that can be
// mended while its own file stays the same.
func waitsForOtherFiles(o marker.Outcome) bool {
	return o.Code == reason.ChartLockStale || o.Code == reason.ChartVendored
}

// moves returns one move for each group with an updated marker.
func moves(f *marker.File, outcomes []marker.Outcome) []move {
	updated := map[int]*marker.Outcome{}
	for i := range outcomes {
		if outcomes[i].State == marker.Updated {
			updated[outcomes[i].Line] = &outcomes[i]
		}
	}
	var all []move
	for _, g := range f.Groups {
		for _, m := range g.Markers {
			if o := updated[m.Line]; o != nil {
				all = append(all, move{Outcome: *o, from: g.Current})
				break
			}
		}
	}
	return all
}
