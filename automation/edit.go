package automation

import (
	"bytes"
	"errors"
	"io/fs"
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

// editFile decides a file's markers, and reads it only if a value changes. For
// a path that is no regular file, read returns [fs.ErrNotExist].
func editFile(f *marker.File, decide func(marker.Group) marker.Decision, read func(path string) ([]byte, error)) (changes, error) {
	plan := f.Plan(decide)
	if !plan.Changes() {
		return changes{outcomes: plan.Outcomes}, nil
	}
	old, err := read(f.Path)
	if err != nil {
		return changes{}, err
	}
	edited, outcomes := plan.Apply(old)
	var lockEdits []replace.File
	if lockPath, ok := chartlock.Path(f.Path); ok {
		lock, err := read(lockPath)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return changes{}, err
		}
		if err == nil {
			if followed, err := chartlock.Follow(old, edited, lock); err != nil {
				why, _ := reason.Of(err)
				edited, outcomes = f.Plan(holdCharts(decide, why)).Apply(old)
			} else if !bytes.Equal(lock, followed) {
				lockEdits = []replace.File{{Path: lockPath, Old: lock, New: followed}}
			}
		}
	}
	if bytes.Equal(old, edited) {
		return changes{outcomes: outcomes}, nil
	}
	return changes{outcomes: outcomes, edits: append(lockEdits, replace.File{Path: f.Path, Old: old, New: edited}), moves: moves(f, outcomes)}, nil
}

// holdCharts holds the chart versions that decide would change.
func holdCharts(decide func(marker.Group) marker.Decision, why reason.Reason) func(marker.Group) marker.Decision {
	return func(g marker.Group) marker.Decision {
		d := decide(g)
		if g.Kind == marker.Chart && d.State == "" && d.To.Tag != g.Current.Tag {
			return marker.Decision{State: marker.Held, Reason: why}
		}
		return d
	}
}

// moves returns one move for each group with an updated marker.
func moves(f *marker.File, outcomes []marker.Outcome) []move {
	updated := map[int]marker.Outcome{}
	for _, o := range outcomes {
		if o.State == marker.Updated {
			updated[o.Line] = o
		}
	}
	var all []move
	for _, g := range f.Groups {
		if i := slices.IndexFunc(g.Markers, func(m marker.Marker) bool { return updated[m.Line].State != "" }); i >= 0 {
			all = append(all, move{updated[g.Markers[i].Line], g.Current})
		}
	}
	return all
}
