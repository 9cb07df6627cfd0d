package images

import (
	"context"

	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
)

// policyRecord is what the store holds of a policy.
type policyRecord struct {
	choose.Memory
	// Clocks are of store format 1, which kept a copy of a repository's clocks with each
	// policy. They stay until the ledger has stored them. The verdicts that stood beside
	// them are not read, as their scopes are fast hashes of logins.
	Clocks map[string]ledger.Clock `json:"seen,omitempty"`
}

// mergePolicyRecords keeps old clocks that may not have been read.
func mergePolicyRecords(stored, ours policyRecord) policyRecord {
	merged := policyRecord{Memory: choose.Merge(stored.Memory, ours.Memory)}
	if stored.Repository == ours.Repository {
		merged.Clocks = stored.Clocks
	}
	return merged
}

// recall loads the policy's memory once, and under gates its repository's clocks. Until
// that works, it runs on what it has learnt itself, and the records are merged when they are saved.
func (r *policyRun) recall(ctx context.Context, gated bool) error {
	p := r.state
	if p.memory.Repository != r.place.Location {
		p.memory = choose.Memory{Repository: r.place.Location}
		p.oldClocks = nil
	}
	// After a spell as a follower, the leader's record is the newer.
	if !p.loaded || r.Cause.IsFirst() {
		stored, _, err := r.records.Load(ctx, r.Key)
		p.loaded = err == nil
		p.memory = choose.Merge(stored.Memory, p.memory)
		if stored.Repository == p.memory.Repository {
			p.oldClocks = stored.Clocks
		}
	}
	if !gated && p.oldClocks == nil {
		p.clocks = nil
		return nil
	}
	var err error
	p.clocks, err = r.options.Ledger.Clocks(ctx, r.clocksName())
	p.clocks.Import(p.oldClocks)
	if p.oldClocks != nil && err == nil && !r.options.DryRun {
		p.clocks.Save()
		if p.clocks.Persist(ctx) == nil {
			p.oldClocks = nil
		}
	}
	return err
}

// dropOldVerdicts rewrites the record of a policy that cannot choose, if that is of store format 1.
func (c *Controller) dropOldVerdicts(ctx context.Context, policy objects.Key) {
	if stored, _, err := c.records.Load(ctx, policy); err == nil && stored.Clocks != nil {
		c.records.Save(policy, stored)
	}
}

func (r *policyRun) clocksName() ledger.Repository {
	name := ledger.Repository{Owner: r.origin.Key, Location: r.place.Location}
	if r.rule.Chart {
		name.Chart = r.name
	}
	return name
}

// remember saves what a choice has learnt.
func (r *policyRun) remember() {
	p := r.state
	if p.clocks != nil {
		p.clocks.Save()
		r.records.Save(r.Key, policyRecord{Memory: p.memory, Clocks: p.oldClocks})
	} else if len(p.memory.Chosen) > 0 {
		light := choose.Memory{Repository: p.memory.Repository, Chosen: p.memory.Chosen, Pulled: p.memory.Pulled}
		r.records.SaveLazily(r.Key, policyRecord{Memory: light})
	}
}
