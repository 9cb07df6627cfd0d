package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/prometheus/procfs"

	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

const (
	// clients is how many senders or readers work at once.
	clients = 16
	// quietFor is how long a system must do next to nothing to count as at rest.
	quietFor = 300 * time.Millisecond
	// patience only catches hangs.
	patience = 15 * time.Minute
)

// contender is who does the work.
type contender string

const (
	files contender = "files"
	kube  contender = "kube"
	flux  contender = "flux"
	floor contender = "floor"
)

var (
	doors    = []contender{files, kube}
	everyone = []contender{files, kube, flux}
)

// each runs a benchmark for each contender, under its name.
func each(b *testing.B, contenders []contender, run func(*testing.B, contender)) {
	for _, c := range contenders {
		b.Run(string(c), func(b *testing.B) {
			if c == flux && os.Getenv("FLUX_BIN") == "" {
				b.Skip("FLUX_BIN is not set")
			}
			run(b, c)
		})
	}
}

// system is a running contender.
type system struct {
	started  time.Time
	programs processes
	// cluster is nil from files.
	cluster *cluster
	// announce tells of an image's new tag.
	announce func(host, name, tag string) error
	// restart stops tagtide cleanly, and starts it on the same store.
	restart func()
	// url is that of tagtide's API.
	url string
}

// start runs the contender on objects that are already in place. Its store is
// an empty directory, or the bucket if there is one.
func (c contender) start(b *testing.B, yaml string, bucket *testpeer.MinIO, env ...string) *system {
	s, user := &system{}, harness.NewUser(b)
	user.Env = env
	var door harness.Door
	if c == files {
		door = harness.NewFiles(b)
		door.Apply(b, "objects", yaml)
	} else {
		s.cluster = startCluster(b, yaml)
		door = s.cluster
	}
	s.started = time.Now()
	if c == flux {
		s.startFlux(b, user)
		return s
	}

	store := b.TempDir()
	if bucket != nil {
		store, user.Env = bucket.Location("bench"), bucket.Env()
	}
	server, args := harness.NewServer(b), []string{"--store", store, "--instance", "bench"}
	if c == kube {
		args = append(args, "--leader-election-retry-period=2s") // the default, which the harness shortens
	}
	serve := func() {
		server.Start(b, user, door, args...)
		s.programs = processes{server.Process}
	}
	serve()
	s.url = server.URL()
	s.restart = func() {
		server.Stop(b)
		serve()
	}
	s.announce = func(host, name, tag string) error {
		event := fmt.Sprintf(`{"events":[{"action":"push","target":{"mediaType":%q,"repository":"team/%s","tag":%q},"request":{"host":%q}}]}`, manifestType, name, tag, host)
		return send(http.MethodPost, server.HookURL(), event, "Content-Type", "application/json", "Authorization", "Bearer "+harness.HookToken)
	}
	return s
}

// startFlux starts the three controllers. A webhook is only the annotation that
// Flux's Receiver would set, so Flux is spared that hop.
func (s *system) startFlux(b *testing.B, user *harness.User) {
	user.Env = []string{"KUBECONFIG=" + s.cluster.Kubeconfig, "TMPDIR=" + b.TempDir()}
	run := func(name string, args ...string) {
		args = append(args, "--concurrent=16", "--metrics-addr=0", "--health-addr=0")
		s.programs = append(s.programs, testpeer.Start(b, user.Command(filepath.Join(os.Getenv("FLUX_BIN"), name), args...)))
	}
	addr := testpeer.FreeAddr(b)
	run("source-controller", "--requeue-dependency=1s", "--storage-path="+b.TempDir(), "--storage-addr="+addr, "--storage-adv-addr="+addr)
	run("image-reflector-controller", "--requeue-dependency=1s", "--storage-path="+b.TempDir(), "--feature-gates=FluxStorage=true")
	run("image-automation-controller")
	s.announce = func(_, name, tag string) error { return s.cluster.requestScan(b.Context(), name, tag) }
}

// settle waits until the system has come to rest, with its statuses and records written.
func (s *system) settle(b *testing.B) {
	// The kernel counts in hundredths of a second, and an API server is never quite still.
	const ownLimit, clusterLimit = 0.015, 0.045
	var servers processes
	if s.cluster != nil {
		servers = s.cluster.programs
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		own, theirs := s.programs.cpu(b), servers.cpu(b)
		time.Sleep(quietFor)
		if s.programs.cpu(b)-own < ownLimit && servers.cpu(b)-theirs < clusterLimit {
			return
		}
	}
	b.Fatal("the system never came to rest")
}

// awaitSources waits until all of n OCIRepositories are Ready where a user would
// look, and returns when that was, with one of their artifacts.
func (s *system) awaitSources(b *testing.B, r *registry, n int) (time.Time, *meta.Artifact) {
	if s.cluster != nil {
		return s.cluster.awaitSources(b, n)
	}
	until(b, "every layer is pulled", func() bool { return r.blobs.Load() >= int64(n) }) // spares the server the lists
	var answered time.Time
	var sources []sourcev1.OCIRepository
	until(b, "every source is Ready", func() bool {
		_, body := harness.Get(b, s.url+"/api/v1/objects?kind=OCIRepository")
		answered, sources = time.Now(), harness.Decode[[]sourcev1.OCIRepository](b, body)
		ready := 0
		for i := range sources {
			if status.IsReady(&sources[i]) {
				ready++
			}
		}
		return ready == n
	})
	return answered, sources[0].Status.Artifact
}

// until polls at a steady pace, so that the time of its return means something.
func until(b *testing.B, what string, cond func() bool) {
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("timed out waiting until %s", what)
		}
	}
}

// processes are measured together.
type processes []*testpeer.Process

func (ps processes) sum(b *testing.B, read func(procfs.Proc) (float64, error)) (total float64) {
	for _, p := range ps {
		proc, err := procfs.NewProc(p.Cmd.Process.Pid)
		if err != nil {
			b.Fatal(err)
		}
		value, err := read(proc)
		if err != nil {
			b.Fatal(err)
		}
		total += value
	}
	return total
}

// cpu is the CPU time so far, in seconds.
func (ps processes) cpu(b *testing.B) float64 {
	return ps.sum(b, func(p procfs.Proc) (float64, error) {
		stat, err := p.Stat()
		return stat.CPUTime(), err
	})
}

// resident is the resident memory now, in MiB.
func (ps processes) resident(b *testing.B) float64 {
	return ps.sum(b, func(p procfs.Proc) (float64, error) {
		s, err := p.NewStatus()
		return float64(s.VmRSS) / (1 << 20), err
	})
}

// peak is the most resident memory so far, in MiB.
func (ps processes) peak(b *testing.B) float64 {
	return ps.sum(b, func(p procfs.Proc) (float64, error) {
		s, err := p.NewStatus()
		return float64(s.VmHWM) / (1 << 20), err
	})
}
