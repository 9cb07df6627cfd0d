package upstream

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

func TestAnIndexIsParsedOnceForAllItsCharts(t *testing.T) {
	var (
		set    = New(Options{})
		parses atomic.Int64
		charts sync.WaitGroup
	)
	get := func(repository int, digest string) {
		index, err := set.Index(objects.Key{Name: fmt.Sprint(repository)}, digest, func() (*registry.Index, error) {
			parses.Add(1)
			return new(registry.Index), nil
		})
		if index == nil {
			t.Error("no index:", err)
		}
	}
	for chart := range 200 {
		charts.Go(func() { get(chart%2, "old") })
	}
	charts.Wait()
	if parses.Load() != 1 {
		t.Errorf("two repositories with one index parsed it %d times", parses.Load())
	}

	// Once no repository has it, it is let go.
	get(0, "new")
	get(1, "new")
	if get(0, "old"); parses.Load() != 3 {
		t.Errorf("%d parses, want 3", parses.Load())
	}
}
