// Package model runs the binary against a Git server and a registry while people and
// pipelines act at random, and holds each of its runs against a model of the rules.
package model

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/tagtide/tagtide/test/harness"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed, with -seeds")
	seeds     = flag.Uint64("seeds", 0, "how many seeds to run, from the first on; 0 runs the usual ones")
	steps     = flag.Int("steps", 100, "how many steps each seed takes")
)

// usualSeeds are few, and between them fail without any one of the holds that the model knows.
var usualSeeds = []uint64{1, 3, 6}

func seedsToRun() []uint64 {
	if *seeds == 0 {
		return usualSeeds
	}
	var all []uint64
	for i := range *seeds {
		all = append(all, *firstSeed+i)
	}
	return all
}

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// A step is taken as often as its weight says.
type step struct {
	weight int
	take   func(*world)
}

var allSteps = []step{
	{10, (*world).publish},
	{4, (*world).deleteTag},
	{4, (*world).staleList},
	{4, (*world).changeLimit},
	{6, (*world).addBlock},
	{3, (*world).liftBlock},
	{6, (*world).revert},
	{6, (*world).editByHand},
	{3, (*world).rename},
	{1, (*world).copyStage},
	{3, (*world).loseStore},
	{20, (*world).runOnMain},
	{8, (*world).runAndMerge},
}

func TestTagtideKeepsTheRules(t *testing.T) {
	var deck []step
	for _, s := range allSteps {
		deck = append(deck, slices.Repeat([]step{s}, s.weight)...)
	}
	for _, seed := range seedsToRun() {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			for range *steps {
				pick(w, deck).take(w)
			}
			w.runOnMain()
			t.Logf("%d steps: %v", *steps, w.counts)
		})
	}
}
