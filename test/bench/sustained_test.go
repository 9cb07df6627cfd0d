package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// BenchmarkScale runs a fleet, and then one that is ten times as large in every way.
func BenchmarkScale(b *testing.B) {
	each(b, []contender{floor, files}, func(b *testing.B, c contender) {
		for _, size := range []scale{baseScale, tenfoldScale} {
			b.Run(fmt.Sprint(size.images), func(b *testing.B) { timeScale(b, c, size) })
		}
	})
}

func timeScale(b *testing.B, c contender, size scale) {
	s := shape{images: sized(size.images), files: sized(size.images * 5 / 2), giant: sized(size.images * 5)}
	if c == floor {
		record(b, c, size.bump, medianFloor(b, s))
		return
	}
	f := startFleet(b, c, s)
	f.settle(b)
	record(b, c, size.start, f.coldStart.Seconds())
	record(b, c, size.memory, f.programs.peak(b))
	var ordinary, ownShare, giant, unnamed [bumps]float64
	for i := range bumps {
		f.git.busy.Store(0)
		ordinary[i], _ = f.bump(b, i)
		ownShare[i] = ordinary[i] - milliseconds(time.Duration(f.git.busy.Load()))
		lists := f.registry.lists.Load()
		giant[i], _ = f.bump(b, f.images-1)
		until(b, "the whole list is read", func() bool { return f.registry.lists.Load() > lists })
		f.settle(b)
		f.unnamed = true
		unnamed[i], _ = f.bump(b, f.images-1)
		f.unnamed = false
	}
	record(b, c, size.bump, median(ordinary[:]))
	record(b, c, size.ownShare, median(ownShare[:]))
	record(b, c, size.giantBump, median(giant[:]))
	record(b, c, size.unnamedBump, median(unnamed[:]))
}

// BenchmarkPoll sends webhooks while a slow registry is polled. The interval is
// shorter than a round of scans, so the queue is never empty.
func BenchmarkPoll(b *testing.B) {
	each(b, doors, func(b *testing.B, c contender) {
		f := startFleet(b, c, shape{images: sized(2000), files: sized(2000), interval: time.Duration(sized(3000)) * time.Millisecond})
		f.registry.latency.Store(int64(50 * time.Millisecond))
		time.Sleep(2 * f.interval)
		var delays [bumps]float64
		for i := range bumps {
			before := f.registry.lists.Load()
			time.Sleep(quietFor)
			if f.registry.lists.Load() == before {
				b.Fatal("no poll is under way")
			}
			took, _ := f.release(b, i, 1)
			delays[i] = milliseconds(took)
		}
		record(b, c, pollMedian, median(delays[:]))
		record(b, c, pollWorst, slices.Max(delays[:]))
	})
}

// BenchmarkIdle measures the CPU between scans, and then restarts before any is due.
func BenchmarkIdle(b *testing.B) {
	const window = 10 * time.Second
	each(b, doors, func(b *testing.B, c contender) {
		f := startFleet(b, c, shape{images: sized(2000), files: sized(2000)})
		f.settle(b)
		before := f.programs.cpu(b)
		time.Sleep(window)
		record(b, c, idleCPU, 100*(f.programs.cpu(b)-before)/window.Seconds())

		requests := f.registry.requests.Load()
		f.restart()
		f.settle(b)
		record(b, c, restartRequests, float64(f.registry.requests.Load()-requests))
		f.release(b, 0, 1) // shows that the new process has taken over
	})
}

// BenchmarkRounds compares the memory in scan rounds 16 to 20 with that in rounds 1 to 5.
func BenchmarkRounds(b *testing.B) {
	each(b, doors, func(b *testing.B, c contender) {
		f := startFleet(b, c, shape{images: sized(2000), files: sized(2000), interval: 1500 * time.Millisecond})
		var resident [20]float64
		for i := range resident {
			end := f.registry.lists.Load() + int64(f.images)
			until(b, "a round of scans ends", func() bool { return f.registry.lists.Load() >= end })
			resident[i] = f.programs.resident(b)
		}
		record(b, c, earlyMemory, median(resident[:5]))
		record(b, c, lateMemory, median(resident[15:]))
	})
}
