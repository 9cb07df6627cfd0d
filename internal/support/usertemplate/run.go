package usertemplate

import (
	"context"
	"reflect"
	"runtime"
	"runtime/metrics"
	"strings"
	"time"
)

// Steps are frequent, so the CPU clock and the heap are read only this often.
const (
	clockInterval     = 5 * time.Millisecond
	heapIntervalBytes = 8 << 20
)

// run is one execution of a template, on one thread.
type run struct {
	ctx     context.Context
	nesting int
	growing []*strings.Builder

	clockRead   time.Time
	cpuDeadline time.Duration

	// handledBytes counts the values that passed since the heap was read.
	handledBytes float64
	// The live heap at the start, and at the last reading.
	heapAtStart, heap int64
}

func startRun(ctx context.Context) *run {
	heap := liveHeap()
	return &run{ctx: ctx, clockRead: time.Now(), cpuDeadline: threadCPU() + maxCPU, heapAtStart: heap, heap: heap}
}

// finish keeps what a large run held from counting as the next one's starting point.
func (r *run) finish() {
	if r.heap-r.heapAtStart > maxHeldBytes/8 {
		runtime.GC()
	}
}

// step returns an error if the run must stop, now that it handles a value of that size.
func (r *run) step(size float64) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if size > maxValueBytes {
		return errValue
	}
	if time.Since(r.clockRead) > clockInterval {
		r.clockRead = time.Now()
		if threadCPU() > r.cpuDeadline {
			return errCPU
		}
	}
	r.handledBytes += size
	if r.handledBytes < heapIntervalBytes {
		return nil
	}
	r.handledBytes = 0
	return r.checkHeap()
}

// checkHeap asks the collector, which alone can tell a template that keeps its
// values from one that builds a text by copying it over and over. The heap is the
// whole process's, but a template that handles little never comes here.
func (r *run) checkHeap() error {
	r.heap = liveHeap()
	if r.heap-r.heapAtStart <= maxHeldBytes {
		return nil
	}
	runtime.GC() // the figure includes garbage that was made during the last collection
	if liveHeap()-r.heapAtStart > maxHeldBytes {
		return errMemory
	}
	return nil
}

// liveHeap returns the bytes that the last collection found in use.
func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// stepBy returns a step that measures a value and hands it on. As a reflect.Value,
// even a missing one passes unchanged.
func (r *run) stepBy(size func(reflect.Value) float64) func(reflect.Value) (reflect.Value, error) {
	return func(v reflect.Value) (reflect.Value, error) { return v, r.step(size(v)) }
}

func (r *run) nest(levels int) (string, error) {
	r.nesting += levels
	if r.nesting > maxNesting {
		return "", errNesting
	}
	return "", r.step(0)
}
