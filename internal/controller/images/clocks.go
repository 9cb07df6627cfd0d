package images

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/policy"
)

// sharedClocks keeps first-seen times with the ImageRepository or HelmRepository,
// where they outlast any one policy.
type sharedClocks struct {
	keeper *state.Keeper
	seed   maphash.Seed
	// stripes make the policies of one repository take turns, and tell them of changes.
	stripes [64]stripe
}

type stripe struct {
	sync.Mutex
	saves atomic.Uint64
}

func (c *sharedClocks) stripeOf(s subject) *stripe {
	return &c.stripes[maphash.Comparable(c.seed, s.origin.Key)%uint64(len(c.stripes))]
}

// edition is never zero, and changes whenever the clocks of s do.
func (c *sharedClocks) edition(s subject) uint64 { return c.stripeOf(s).saves.Load() + 1 }

// exchange gives a policy the clocks that it lacks, and its repository the policy's.
// It returns the edition that both then hold. With the store down that is zero: the
// policy goes by its own clocks, and its next choice tries again.
func (c *sharedClocks) exchange(ctx context.Context, s subject, p *policy.Policy, memory *choose.Memory) uint64 {
	part := "clocks"
	if s.rule.Chart {
		part += "-" + s.name
	}
	table := state.NewTable[choose.Clocks](c.keeper, part)
	table.Merge = choose.MergeClocks

	turn := c.stripeOf(s)
	turn.Lock()
	defer turn.Unlock()
	clocks, _, err := table.Load(ctx, s.origin.Key)
	if err != nil {
		return 0
	}
	memory.Learn(clocks, p.Admits)
	if memory.Teach(&clocks) {
		table.Save(s.origin.Key, clocks)
		turn.saves.Add(1)
	}
	return c.edition(s)
}
