package images

import (
	"context"
	"hash/maphash"
	"sync"

	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/policy"
)

// sharedClocks keeps first-seen times with the ImageRepository or HelmRepository,
// where they outlast any one policy.
type sharedClocks struct {
	keeper *state.Keeper
	seed   maphash.Seed
	// locks make the policies of one repository take turns.
	locks [64]sync.Mutex
}

// exchange gives a policy the clocks that it lacks, and its repository the policy's.
func (c *sharedClocks) exchange(ctx context.Context, s subject, p *policy.Policy, memory *choose.Memory) error {
	part := "clocks"
	if s.rule.Chart {
		part += "-" + s.name
	}
	table := state.NewTable[choose.Clocks](c.keeper, part)
	table.Merge = choose.MergeClocks

	lock := &c.locks[maphash.Comparable(c.seed, s.origin.Key)%uint64(len(c.locks))]
	lock.Lock()
	defer lock.Unlock()
	clocks, _, err := table.Load(ctx, s.origin.Key)
	if err != nil {
		return err
	}
	memory.Learn(clocks, p.Admits)
	if memory.Teach(&clocks) {
		table.Save(s.origin.Key, clocks)
	}
	return nil
}
