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
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 3, "how many seeds to run")
	steps     = flag.Int("steps", 100, "how many steps each seed takes")
)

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
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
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
