package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// quickElection shortens a failover, and leaves a busy machine time to renew.
var quickElection = []string{"--leader-election-lease-duration=6s", "--leader-election-renew-deadline=5s"}

// replica starts one more server on a bucket, with caches of its own.
func replica(t *testing.T, door harness.Door, bucket *testpeer.MinIO, args ...string) *harness.Server {
	t.Helper()
	user := harness.NewUser(t)
	user.Env = bucket.Env()
	return user.Serve(t, door, append(args, "--store", bucket.Location("replicas"), "--instance", "prod")...)
}

// keepFetching downloads a URL over and over. Stop returns how often, and the failures.
func keepFetching(url string) (stop func() (int, []string)) {
	var fetcher sync.WaitGroup
	var failures []string
	fetches, stopped := 0, make(chan struct{})
	fetcher.Go(func() {
		for {
			if answer, err := http.Get(url); err != nil {
				failures = append(failures, err.Error())
			} else if answer.Body.Close() != nil || answer.StatusCode != http.StatusOK {
				failures = append(failures, answer.Status)
			}
			fetches++
			select {
			case <-stopped:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	return sync.OnceValues(func() (int, []string) {
		close(stopped)
		fetcher.Wait()
		return fetches, failures
	})
}

func TestReplicasInACluster(t *testing.T) {
	const images = 20
	s, cluster, bucket := newShop(t), harness.NewCluster(t), testpeer.StartMinIO(t)
	name := func(i int) string { return fmt.Sprint("app", i) }
	marked := func(tag string) (text string) {
		for i := range images {
			text += harness.Marked(s.registry.Host, name(i), tag)
		}
		return text
	}
	for i := range images {
		s.registry.Seed(t, "team/"+name(i), "1.0.0")
		s.objects += harness.Image(s.registry.Host, name(i), "1.x")
	}
	s.repo.Commit(t, "main", "Deploy the rest", map[string]string{"rest.yaml": marked("1.0.0")})
	cluster.Apply(t, "shop", s.objects+
		harness.Object(objects.OCIRepository, "config", "url: %q, ref: {semver: 1.x}, insecure: true, interval: 1h", "oci://"+s.registry.Host+"/config"))
	ci := harness.NewUser(t)
	harness.WriteFiles(t, ci.Home, map[string]string{"deploy/app.yaml": "replicas: 1\n"})
	ci.Expect(t, 0, "push", "deploy", "oci://"+s.registry.Host+"/config:1.0.0")
	leader := replica(t, cluster, bucket, quickElection...)
	s.await(t, "1.1.0")
	follower := replica(t, cluster, bucket, quickElection...)
	follower.AwaitLog(t, "another replica leads")

	// Polling is at an hour, so only what the follower passes on brings these in.
	s.registry.Seed(t, "team/web", "1.2.0")
	follower.Hook(t, s.registry.Host, "team/web", "1.2.0")
	s.await(t, "1.2.0")
	cluster.AwaitReady(t, objects.OCIRepository, "config", "1.0.0@")
	ci.Expect(t, 0, "push", "deploy", "oci://"+s.registry.Host+"/config:1.1.0")
	follower.Hook(t, s.registry.Host, "config", "1.1.0")
	cluster.AwaitReady(t, objects.OCIRepository, "config", "1.1.0@")
	out := ci.Expect(t, 0, "reconcile", "--server", follower.URL(), "gitrepository", "apps/fleet", "-o", "json")
	harness.Contains(t, out.Stdout, s.repo.Head(t, "main"))
	// No status ever answers for an object that is only configuration.
	cluster.Apply(t, "charts", harness.Object(objects.HelmRepository, "charts", "type: oci, url: %q", "oci://"+s.registry.Host))
	follower.Await(t, objects.HelmRepository, "charts", "is known", func(obj objects.Object) bool { return !isAbsent(obj) })
	ci.Expect(t, 0, "reconcile", "--server", follower.URL(), "helmrepository", "apps/charts")

	// The leader dies half-way through a burst.
	artifact := harness.ArtifactOf(cluster.AwaitReady(t, objects.GitRepository, "fleet", s.repo.Head(t, "main")))
	stop := keepFetching(strings.Replace(artifact.URL, leader.Addr, follower.Addr, 1))
	defer stop()
	for i := range images {
		s.registry.Seed(t, "team/"+name(i), "1.1.0")
		follower.Hook(t, s.registry.Host, "team/"+name(i), "1.1.0")
		switch i {
		case images / 4:
			harness.AwaitFile(t, s.repo, "main", "rest.yaml", ":1.1.0")
		case images / 2:
			leader.Kill()
		}
	}
	harness.AwaitFile(t, s.repo, "main", "rest.yaml", marked("1.1.0"))
	if fetches, failures := stop(); len(failures) > 0 {
		t.Errorf("%d of %d fetches failed: %v", len(failures), fetches, failures)
	} else {
		t.Logf("the follower answered all %d fetches", fetches)
	}
	if bumps := strings.Count(s.repo.Git(t, "log", "-p", "--format=", "main", "--", "rest.yaml"), "\n-app"); bumps != images {
		t.Errorf("%d values were changed, want %d, each once", bumps, images)
	}

	// A leader that was frozen comes back as a follower, and undoes nothing.
	frozen, next := follower, replica(t, cluster, bucket, quickElection...)
	next.AwaitLog(t, "another replica leads")
	if err := frozen.Cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	s.registry.Seed(t, "team/web", "1.3.0")
	next.Hook(t, s.registry.Host, "team/web", "1.3.0")
	s.await(t, "1.3.0")
	cluster.AwaitReady(t, objects.ImagePolicy, "web", "resolved to 1.3.0")
	policy := cluster.Await(t, objects.ImagePolicy, "web", "has its finalizer, the leader's last write", hasFinalizer)
	if err := frozen.Cmd.Process.Signal(syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	frozen.AwaitLog(t, "lost a Lease")
	frozen.AwaitReady(t, objects.ImagePolicy, "web", "resolved to 1.3.0")
	frozen.Stop(t)
	if now := cluster.Object(t, objects.ImagePolicy, "web"); now.GetResourceVersion() != policy.GetResourceVersion() {
		t.Errorf("the stale leader changed %+v to %+v", policy, now)
	}
}

func TestAFollowerPassesOnATagThatIsNotYetListed(t *testing.T) {
	s, cluster, ci := newShop(t), harness.NewCluster(t), harness.NewUser(t)
	harness.WriteFiles(t, ci.Home, map[string]string{"deploy/app.yaml": "replicas: 1\n"})
	ci.Expect(t, 0, "push", "deploy", "oci://"+s.registry.Host+"/config:1.0.0")
	cluster.Apply(t, "shop", s.objects+
		harness.Object(objects.OCIRepository, "config", "url: %q, ref: {semver: 1.x}, insecure: true, interval: 1h", "oci://"+s.registry.Host+"/config"))
	harness.NewUser(t).Serve(t, cluster)
	s.await(t, "1.1.0")
	cluster.AwaitReady(t, objects.OCIRepository, "config", "1.0.0@")
	follower := harness.NewUser(t).Serve(t, cluster)

	// Each tag appears only after the leader has answered its webhook.
	handled := func(obj objects.Object) bool { return *objects.Common(obj).LastHandledReconcileAt != "" }
	follower.Hook(t, s.registry.Host, "team/web", "1.2.0")
	cluster.Await(t, objects.ImageRepository, "web", "has handled the request", handled)
	s.registry.Seed(t, "team/web", "1.2.0")
	s.await(t, "1.2.0")

	follower.Hook(t, s.registry.Host, "config", "1.1.0")
	cluster.Await(t, objects.OCIRepository, "config", "has handled the request", handled)
	ci.Expect(t, 0, "push", "deploy", "oci://"+s.registry.Host+"/config:1.1.0")
	cluster.AwaitReady(t, objects.OCIRepository, "config", "1.1.0@")
}

func TestTwoReleasesSplitTheJobsOnOneStore(t *testing.T) {
	s, cluster, user := newShop(t), harness.NewCluster(t), harness.NewUser(t)
	cluster.Apply(t, "shop", s.objects)
	release := func(job string) *harness.Server {
		return user.Serve(t, cluster.Install(t, job, harness.FluxNamespace, "controllers={"+job+"}"), "--controllers", job, "--gc-grace", "2s")
	}
	images := release("images")
	s.await(t, "1.1.0")
	if source := cluster.Object(t, objects.GitRepository, "fleet"); harness.ArtifactOf(source) != nil || hasFinalizer(source) {
		t.Errorf("the release for images ran a source: %+v", source)
	}
	sources := release("sources")
	artifact := harness.ArtifactOf(cluster.AwaitReady(t, objects.GitRepository, "fleet", "main@"))

	// Each collects the records of its own kinds, and leaves the other's alone.
	cluster.Apply(t, "shop", harness.Automation("fleet", s.repo.URL, ""))
	images.AwaitLog(t, "collected garbage")
	harness.Fetch(t, artifact)
	cluster.Apply(t, "shop", "")
	sources.AwaitLog(t, `msg="collected garbage" blobs=1`)
	if strings.Contains(images.Output(), "blobs=1") {
		t.Error("the release for images removed a blob")
	}

	// No other collector, which would not know what is being fetched, may sweep beside it.
	gc := user.Expect(t, 2, "store", "gc", "--timeout", "100ms")
	harness.Contains(t, gc.Stderr, "the lease is held by")
}
