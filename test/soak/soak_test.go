// Package soak is the fault run: the real binary and real peers, with faults
// between them, held against a model. docs/reliability.md has its figures.
//
// The server follows four images and two OCI artifacts, half of them under a signature
// check, and one Git repository. Its store and cache are so small that it drops and
// evicts all the time. A seed fixes the random choices, but not their timing. The
// history and the server's log stay under bin/_artifacts.
//
// The rules:
//
//   - Each commit follows the previous head. If it is tagtide's, it changes only marked
//     values, moves none backwards, and undoes no person's revert. Its tags were released
//     and are in range; under the gate they were signed before, and are pinned to the
//     signed digest.
//   - Each download was released, and signed before if that is required. A status's URL
//     never answers 404, and its bytes are those that were pushed.
//   - When the faults pause, every person's commit is on the branch, and Git and the
//     served artifacts catch up within two minutes.
//   - At rest, with idle connections closed, goroutines and open files are as before the
//     first fault. Memory in the last quarter is within an allowance of the second's.
//   - At the end the bucket shrinks, SIGTERM gives exit status 0, and "store verify"
//     and "git fsck --strict" pass.
//
// checks_test.go shows that the rules can fail.
package soak

import (
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/tagtide/tagtide/test/harness"
)

var (
	duration = flag.Duration("soak", 0, "how long the fault run lasts; without it, only the model is tested")
	seed     = flag.Uint64("seed", 0, "fixes what people do and the order of faults, but not their timing; 0 picks one")
)

const (
	// pace is the time between two acts.
	pace = 700 * time.Millisecond
	// rounds is how often the faults pause, so that Git must become exactly right.
	// tagtide is killed in the first half of them, and measured in the second.
	rounds = 10
	// longRun is the least in which a leak of memory stands out from warm-up.
	longRun = 10 * time.Minute

	// These bounds are so tight that tagtide collects and evicts all the time.
	keepVersions, cacheBytes, gcGrace = 3, 500_000, 20 * time.Second
)

func TestMain(m *testing.M) {
	if flag.Parse(); *duration == 0 {
		os.Exit(m.Run())
	}
	os.Exit(harness.Main(m))
}

func TestSoak(t *testing.T) {
	if *duration == 0 {
		t.Skip("run make soak, or make soak-short")
	}
	if *seed == 0 {
		*seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("seed %d", *seed)
	r := &run{world: newWorld(t, *seed), gauges: newGauges()}
	r.log = r.keep("tagtide.log")
	r.start()
	defer r.saveLog()
	r.settle()
	base := r.baseline()
	first := r.stock()
	t.Logf("before any fault: %+v", base)

	n := rounds
	if *duration < longRun {
		n = 2
	}
	for round := 0; round < n && !t.Failed(); round++ {
		if length := *duration / time.Duration(n); round < n/2 {
			r.storm(length, min(25*time.Second, length/3), r.kill)
		} else {
			r.storm(length, 5*time.Second, r.sample)
		}
		r.settle()
		r.checkRest(base)
	}
	if !t.Failed() {
		r.awaitCollection(first)
	}
	r.finish()
}

type run struct {
	*world
	log     io.Writer
	started time.Time // of the present process
	gauges  []*gauge
	slowest time.Duration // of the times to settle
}

func (r *run) storeFlags() []string {
	return []string{"--store", r.bucket.Location("soak"), "--instance", "soak"}
}

func (r *run) start() {
	r.started = time.Now()
	r.server.Start(r.t, r.user, r.door, append(r.storeFlags(),
		"--keep-versions", strconv.Itoa(keepVersions), "--gc-grace", gcGrace.String(), "--cache-bytes", strconv.Itoa(cacheBytes))...)
}

func (r *run) saveLog() {
	_, err := io.WriteString(r.log, r.server.Output())
	r.must(err)
}

func (r *run) allProxies() map[string]*proxy {
	return map[string]*proxy{"registry": r.proxies.registry, "Git": r.proxies.git, "S3": r.proxies.s3}
}

func (r *run) setFaults(on bool) {
	for _, p := range r.allProxies() {
		p.setFaults(on)
	}
}

// storm acts under faults for a while, and calls chore at an interval.
func (r *run) storm(length, interval time.Duration, chore func()) {
	r.setFaults(true)
	defer r.setFaults(false)
	tick := time.NewTicker(pace)
	defer tick.Stop()
	for end, next := time.Now().Add(length), time.Now().Add(interval); time.Now().Before(end); <-tick.C {
		r.observe()
		r.act()
		if time.Now().After(next) {
			chore()
			next = next.Add(interval)
		}
	}
}

// kill sends SIGKILL during a push or a write to the store, if one comes soon, and starts tagtide again.
func (r *run) kill() {
	select {
	case <-r.writes:
		r.counts["kill in a write"]++
	case <-time.After(3 * time.Second):
	}
	r.server.Kill()
	r.note("kill", r.server.Cmd.Process.Pid)
	r.saveLog()
	r.start()
}

func (r *run) sample() {
	values, scraped := map[string]float64{}, r.scrape()
	for _, g := range r.gauges {
		values[g.name] = r.valueOf(scraped, g.metric) / g.unit
		g.samples = append(g.samples, values[g.name])
	}
	r.note("sample", values)
}

// settle gives tagtide up to two minutes without faults to catch up.
func (r *run) settle() {
	began := time.Now()
	for r.observe(); len(r.model.outstanding()) > 0 && time.Since(began) < 2*time.Minute; r.observe() {
		time.Sleep(pace / 2)
	}
	r.slowest = max(r.slowest, time.Since(began))
	r.record(settled{})
}

func (r *run) finish() {
	t := r.t
	r.server.Stop(t)
	r.observeGit()
	r.record(settled{})
	r.repo.Git(t, "fsck", "--strict")
	t.Logf("store verify: %s", r.user.Expect(t, 0, append([]string{"store", "verify"}, r.storeFlags()...)...).Stdout)

	total := 0
	for name, p := range r.allProxies() {
		requests, injected := p.counts()
		t.Logf("%s: %d requests, faults %v", name, requests, injected)
		if len(injected) == 0 {
			t.Errorf("%s met no fault", name)
		}
		for _, n := range injected {
			total += n
		}
	}
	t.Logf("%d faults in %s; slowest to settle %s; history %v", total, time.Since(r.began).Round(time.Second), r.slowest.Round(time.Second), r.counts)
	if t.Failed() {
		return
	}
	// Ten a minute makes 200 in the full run.
	if want := int(10 * duration.Minutes()); total < want {
		t.Errorf("only %d faults were injected, want %d", total, want)
	}
	for _, g := range r.gauges {
		early, late := g.ends()
		t.Logf("%s: %.0f, then %.0f", g.name, early, late)
		if *duration >= longRun && !g.flat() {
			t.Errorf("%s grew by more than %.0f", g.name, g.slack)
		}
	}
}
