package harness

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// Flux is a cluster with Flux's own CRDs, on which its real programs can run.
type Flux struct {
	*Cluster
	bin string
}

// StartFlux starts the cluster, and none of the programs. They are taken from the
// folder FLUX_BIN, and the CRDs from FLUX_CRDS or else from crds in that folder.
// Without FLUX_BIN, the test is skipped.
func StartFlux(t testing.TB) Flux {
	t.Helper()
	bin := os.Getenv("FLUX_BIN")
	if bin == "" {
		t.Skip("FLUX_BIN names no folder with Flux's programs")
	}
	dir := cmp.Or(os.Getenv("FLUX_CRDS"), filepath.Join(bin, "crds"))
	files, err := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if must(t, err); len(files) == 0 {
		t.Fatalf("%s holds no CRDs; name the folder with Flux's in FLUX_CRDS", dir)
	}
	var crds [][]byte
	for _, file := range files {
		crd, err := os.ReadFile(file)
		must(t, err)
		crds = append(crds, crd)
	}
	for _, kind := range objects.Kinds(objects.HasStatus) {
		if objects.GVK(kind).Group == objects.GVK(objects.ImageGate).Group {
			crds = append(crds, CRDs(t, kind)...)
		}
	}
	return Flux{StartCluster(t, crds...), bin}
}

func (f Flux) admin(t testing.TB) *User {
	user := NewUser(t)
	user.Env = []string{"KUBECONFIG=" + f.Kubeconfig, "RUNTIME_NAMESPACE=" + FluxNamespace, "TMPDIR=" + user.Home}
	return user
}

// Start starts a controller. Listeners other than those for health and metrics
// must be pointed at loopback by args.
func (f Flux) Start(t testing.TB, controller string, args ...string) *testpeer.Process {
	t.Helper()
	health := testpeer.FreeAddr(t)
	process := testpeer.Start(t, f.admin(t).Command(filepath.Join(f.bin, controller), append(args, "--health-addr="+health, "--metrics-addr=0")...))
	process.WaitReady(t, testpeer.Listening(health))
	return process
}

// CLI runs the flux program in [Namespace], and returns all that it printed. A failure ends the test.
func (f Flux) CLI(t testing.TB, args ...string) string {
	t.Helper()
	out, err := f.admin(t).Command(filepath.Join(f.bin, "flux"), append(args, "-n", Namespace, "--timeout=2m")...).CombinedOutput()
	if err != nil {
		t.Fatalf("flux %v: %v\n%s", args, err, out)
	}
	return string(out)
}

// HoldFluxLease waits for the Lease of one of Flux's controllers, and holds it
// until it is released or the test ends. Those programs can elect only inside a
// pod, so this does it for them, with the library that they use.
func (c *Cluster) HoldFluxLease(t testing.TB, controller string) (release func()) {
	t.Helper()
	leases, err := coordination.NewForConfig(c.Config)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	won := make(chan struct{})
	var elector sync.WaitGroup
	elector.Go(func() {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: FluxNamespace, Name: controller + "-leader-election"},
				Client:    leases, LockConfig: resourcelock.ResourceLockConfig{Identity: controller + "-pod"},
			},
			LeaseDuration: 35 * time.Second, RenewDeadline: 30 * time.Second, RetryPeriod: time.Second, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(won) }, OnStoppedLeading: func() {}},
		})
	})
	release = func() {
		cancel()
		elector.Wait()
	}
	t.Cleanup(release)
	testpeer.Eventually(t, controller+" has its Lease", func() bool {
		select {
		case <-won:
			return true
		default:
			return false
		}
	})
	return release
}
