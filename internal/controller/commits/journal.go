package commits

import (
	"cmp"
	"context"
	"slices"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
)

// journalDepth is how many commits are remembered for each branch. Only a
// branch's head is looked up; the others cover pushes that never arrived.
const journalDepth = 4

// A journalRecord lists the commits that one automation made, by branch, oldest first.
type journalRecord struct {
	Branches map[string][]journalEntry `json:"branches"`
	Unsent   unsentCommit              `json:"unsent,omitzero"`
}

// An unsentCommit is on the push branch, but its push to a refspec has failed.
// One with only a refspec says that nothing is unsent, and the zero value says nothing.
type unsentCommit struct {
	Refspec string `json:"refspec"`
	Commit  string `json:"commit"`
}

type journalEntry struct {
	Commit string `json:"commit"`
	Change string `json:"change"`
}

func (r *journalRecord) add(branch string, entry journalEntry) {
	if r.Branches == nil {
		r.Branches = map[string][]journalEntry{}
	}
	// An entry that is recorded again moves to the end.
	entries := slices.DeleteFunc(r.Branches[branch], func(e journalEntry) bool { return e.Commit == entry.Commit })
	r.Branches[branch] = append(entries[max(0, len(entries)-journalDepth+1):], entry)
}

func newJournalTable(keeper *state.Keeper) *state.Table[journalRecord] {
	table := state.NewTable[journalRecord](keeper, "commits")
	table.Merge = func(stored, ours journalRecord) journalRecord {
		for branch, entries := range ours.Branches {
			for _, entry := range entries {
				stored.add(branch, entry)
			}
		}
		stored.Unsent = cmp.Or(ours.Unsent, stored.Unsent)
		return stored
	}
	return table
}

// journal is the [automation.Journal] of one run of an automation. An entry that a
// crash loses only makes that commit count as a person's, which is never rewritten.
type journal struct {
	table  *state.Table[journalRecord]
	key    objects.Key
	record journalRecord
	loaded bool
}

func (j *journal) load(ctx context.Context) (err error) {
	if !j.loaded {
		j.record, _, err = j.table.Load(ctx, j.key)
		j.loaded = err == nil
	}
	return err
}

func (j *journal) Record(ctx context.Context, branch, commit, change string) error {
	_ = j.load(ctx) // with the store down, the entry is merged into the record once it is back
	j.record.add(branch, journalEntry{Commit: commit, Change: change})
	j.table.Save(j.key, j.record)
	return nil
}

func (j *journal) Lookup(ctx context.Context, branch, commit string) (string, error) {
	err := j.load(ctx)
	for _, entry := range j.record.Branches[branch] {
		if entry.Commit == commit {
			return entry.Change, nil
		}
	}
	return "", err
}

// run runs a job, and carries its unsent commit over to the next run, in whichever process.
func (j *journal) run(ctx context.Context, updater *automation.Updater, job automation.Job) (automation.Result, error) {
	if job.Refspec == "" {
		return updater.Run(ctx, job)
	}
	if _ = j.load(ctx); j.record.Unsent.Refspec == job.Refspec { // with the store down, a later run sends it
		job.Unsent = j.record.Unsent.Commit
	}
	result, err := updater.Run(ctx, job)
	if result.Commit != "" || result.Unsent != job.Unsent {
		j.record.Unsent = unsentCommit{job.Refspec, result.Unsent}
		j.table.Save(j.key, j.record)
	}
	return result, err
}
