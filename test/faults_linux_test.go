package test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/minio/minio-go/v7"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// A feed is one OCIRepository, and a registry whose answers a test can get in front of.
type feed struct {
	*testpeer.Registry
	door      harness.Files
	intercept atomic.Pointer[testpeer.GitInterceptor]
	releases  int
}

func newFeed(t *testing.T) *feed {
	f := &feed{door: harness.NewFiles(t)}
	f.Registry = testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if handle := f.intercept.Load(); handle != nil && strings.HasPrefix(r.UserAgent(), "tagtide") {
				(*handle)(w, r, next)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	f.door.Apply(t, "feed", harness.Object(objects.OCIRepository, "config", "url: 'oci://%s/config', insecure: true, interval: 1h, ref: {semver: 1.x}", f.Host))
	return f
}

func (f *feed) handle(h testpeer.GitInterceptor) { f.intercept.Store(&h) }

func (f *feed) goDown() {
	f.handle(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
}

// release pushes the next version, of about a quarter of a mebibyte, and returns its tag.
func (f *feed) release(t *testing.T) string {
	f.releases++
	tag, content := fmt.Sprintf("1.%d.0", f.releases), make([]byte, 256<<10)
	_, err := rand.Read(content)
	check(t, err)
	image, err := crane.Image(map[string][]byte{"payload": content})
	check(t, err)
	check(t, crane.Push(image, f.Host+"/config:"+tag))
	return tag
}

// await returns the artifact of a tag, once a server has it.
func (f *feed) await(t *testing.T, server *harness.Server, tag string) *meta.Artifact {
	t.Helper()
	return harness.ArtifactOf(server.AwaitReady(t, objects.OCIRepository, "config", tag+"@"))
}

// TAGTIDE_TEST_KILLS sets the number of rounds.
func TestKilledInAWrite(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("TAGTIDE_TEST_KILLS"), "5"))
	check(t, err)
	f, user, server := newFeed(t), harness.NewUser(t), harness.NewServer(t)
	tag := f.release(t)
	server.Start(t, user, f.door)
	f.await(t, server, tag)
	server.Stop(t)

	random, stored, window := mathrand.New(mathrand.NewPCG(1, 1)), 0, 20*time.Millisecond
	for round := 0; ; round++ {
		// Until the registry answers, the status is the one that the kill left.
		open, download := make(chan struct{}), make(chan struct{}, 8)
		f.handle(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			select {
			case <-open:
				if next.ServeHTTP(w, r); strings.Contains(r.URL.Path, "/blobs/") {
					download <- struct{}{}
				}
			case <-r.Context().Done():
			}
		})
		server.Start(t, user, f.door, "--keep-versions", "1")
		harness.Fetch(t, harness.ArtifactOf(server.Object(t, objects.OCIRepository, "config")))
		// The window follows the time that a write takes on this machine, so that kills fall on both sides of its end.
		if code, _ := harness.Get(t, server.URL()+"/v2/apps/ocirepository/config/manifests/"+tag); code != http.StatusOK {
			window += window / 4
		} else if round > 0 {
			stored, window = stored+1, window-window/5
		}
		tag = f.release(t)
		if close(open); round == rounds {
			harness.Fetch(t, f.await(t, server, tag))
			break
		}
		testpeer.Eventually(t, "the download starts", func() bool { return len(download) > 0 })
		time.Sleep(time.Duration(random.Int64N(int64(window))))
		server.Kill()
		user.Expect(t, 0, "store", "verify")
	}
	t.Logf("%d kills: %d before the record was written, %d after", rounds, rounds-stored, stored)
}

func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	f, user, disk := newFeed(t), harness.NewUser(t), t.TempDir()
	user.Wrap = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"`, disk}
	if out, err := user.Tagtide("version").CombinedOutput(); err != nil {
		t.Skipf("this system does not allow a private mount: %v: %s", err, out)
	}
	tag := f.release(t)
	server := user.Serve(t, f.door, "--store", disk+"/store")
	old := f.await(t, server, tag)

	inside := fmt.Sprintf("/proc/%d/root%s", server.Cmd.Process.Pid, disk)
	filler := filepath.Join(inside, "filler")
	if os.WriteFile(filler, make([]byte, 4*mib), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	tag = f.release(t)
	server.Hook(t, f.Host, "config", tag)
	failed := server.AwaitCondition(t, objects.OCIRepository, "config", meta.ReadyCondition, false, "no space left")
	harness.Contains(t, server.Output(), disk+"/store", "free some space")
	if kept := harness.ArtifactOf(failed); harness.Fetch(t, kept) != harness.Fetch(t, old) {
		t.Errorf("the status names %s", kept.Revision)
	}

	check(t, os.Remove(filler))
	harness.Fetch(t, f.await(t, server, tag))
	harness.Fetch(t, old)
	harness.Contains(t, harness.NewUser(t).Expect(t, 0, "store", "verify", "--store", inside+"/store").Stdout, "no problems")
}

func TestFaultsOnS3(t *testing.T) {
	t.Parallel()
	bucket := testpeer.StartMinIO(t)
	for _, c := range []struct {
		name     string
		scenario func(*testing.T, *testpeer.MinIO, func() *harness.User)
	}{
		{"a stopped writer", stoppedWriterSetsNothingBack},
		{"a handover", recordsAreWrittenBeforeTheLeaseIsLetGo},
		{"every upstream down", newProcessServesEverything},
		{"an outage", outageLosesNothing}, // last, since its MinIO ends with it
	} {
		t.Run(c.name, func(t *testing.T) {
			// Each user is another machine, with an empty cache.
			machine := func() *harness.User {
				u := harness.NewUser(t)
				u.Env = append(bucket.Env(), "TAGTIDE_STORE="+bucket.Location(filepath.Base(t.Name())))
				return u
			}
			c.scenario(t, bucket, machine)
			harness.Contains(t, machine().Expect(t, 0, "store", "verify").Stdout, "no problems")
		})
	}
}

func stoppedWriterSetsNothingBack(t *testing.T, _ *testpeer.MinIO, machine func() *harness.User) {
	f := newFeed(t)
	tag := f.release(t)
	sleeper := machine().Serve(t, f.door)
	f.await(t, sleeper, tag)

	// It stops with the next version on its way, and so holds a record that is about to be stale.
	var stopped atomic.Bool
	f.handle(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/blobs/") && !stopped.Swap(true) {
			_ = sleeper.Cmd.Process.Signal(syscall.SIGSTOP) // if it fails, the lease is never taken
		}
		next.ServeHTTP(w, r)
	})
	sleeper.Hook(t, f.Host, "config", f.release(t))
	testpeer.Eventually(t, "the writer is stopped", stopped.Load)
	tag = f.release(t)
	successor := machine().Serve(t, f.door)
	newest := f.await(t, successor, tag)

	check(t, sleeper.Cmd.Process.Signal(syscall.SIGCONT))
	testpeer.Eventually(t, "the old writer follows", func() bool { return sleeper.Hook(t, f.Host, "other", "") == http.StatusServiceUnavailable })
	sleeper.Stop(t)
	successor.Stop(t)

	f.goDown()
	successor.Start(t, machine(), f.door)
	restored := harness.ArtifactOf(successor.AwaitCondition(t, objects.OCIRepository, "config", meta.ReadyCondition, false, ""))
	if harness.Fetch(t, restored); restored.Revision != newest.Revision {
		t.Errorf("the store is back at %s, from %s", restored.Revision, newest.Revision)
	}
}

// The next leader reads the records once, as soon as it has the lease.
func recordsAreWrittenBeforeTheLeaseIsLetGo(t *testing.T, bucket *testpeer.MinIO, machine func() *harness.User) {
	endpoint, err := url.Parse(bucket.Endpoint)
	check(t, err)
	var accepting atomic.Bool
	var lastWrite atomic.Value
	var records atomic.Int32
	proxy := httputil.NewSingleHostReverseProxy(endpoint)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			if strings.Contains(r.URL.Path, "/records/Image") {
				if !accepting.Load() {
					w.WriteHeader(http.StatusForbidden)
					return
				}
				records.Add(1)
			}
			lastWrite.Store(r.URL.Path)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()

	s, door, user := newShop(t), harness.NewFiles(t), machine()
	user.Env = append(user.Env, "AWS_ENDPOINT_URL="+front.URL)
	door.Apply(t, "shop", s.objects)
	server := user.Serve(t, door)
	s.await(t, "1.1.0")
	server.AwaitReady(t, objects.GitRepository, "fleet", "main@sha1:") // so it holds the lease
	server.AwaitLog(t, "state cannot be saved")

	accepting.Store(true)
	server.Stop(t)
	if last := lastWrite.Load().(string); records.Load() == 0 || path.Base(last) != "lease" {
		t.Errorf("%d records were written, and the last write was to %s", records.Load(), last)
	}
}

func outageLosesNothing(t *testing.T, bucket *testpeer.MinIO, machine func() *harness.User) {
	f, s := newFeed(t), newShop(t)
	f.door.Apply(t, "shop", s.objects)
	tag := f.release(t)
	server := machine().Serve(t, f.door)
	old := f.await(t, server, tag)
	s.await(t, "1.1.0")

	bucket.Stop()
	tag = f.release(t)
	server.Hook(t, f.Host, "config", tag)
	server.AwaitCondition(t, objects.OCIRepository, "config", meta.ReadyCondition, false, "store s3://"+bucket.Bucket)
	harness.Contains(t, server.Output(), "connection refused")
	harness.Fetch(t, old)
	s.registry.Seed(t, "team/web", "1.2.0")
	server.Hook(t, s.registry.Host, "team/web", "1.2.0")
	s.await(t, "1.2.0")

	bucket.Restart(t)
	newest := f.await(t, server, tag)
	server.Stop(t)
	server.Start(t, machine(), f.door)
	harness.Fetch(t, old)
	harness.Fetch(t, newest)
	server.Stop(t)
}

func newProcessServesEverything(t *testing.T, bucket *testpeer.MinIO, machine func() *harness.User) {
	f, git := newFeed(t), testpeer.StartGitHTTP(t, localgit.Options{})
	tag, repo := f.release(t), git.Repo(t, "fleet")
	repo.Commit(t, "main", "Deploy", map[string]string{"a.yaml": "a: b\n"})
	_, err := bucket.Client.PutObject(t.Context(), bucket.Bucket, "files/a.yaml", strings.NewReader("a"), 1, minio.PutObjectOptions{})
	check(t, err)
	endpoint, err := url.Parse(bucket.Endpoint)
	check(t, err)
	// One more server is the Helm repository, and the Bucket's way to MinIO.
	s := site{ServeMux: http.NewServeMux()}
	s.Handle("/", httputil.NewSingleHostReverseProxy(endpoint))
	s.serve("/index.yaml", "apiVersion: v1\nentries:\n  app:\n  - {name: app, version: 1.0.0, urls: [app.tgz]}\n")
	s.serve("/app.tgz", tgz(t, "app/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n"))
	upstream := httptest.NewServer(s)
	defer upstream.Close()
	f.door.Apply(t, "others", harness.Secret("keys", "accesskey", testpeer.MinIOUser, "secretkey", testpeer.MinIOPassword)+
		harness.Object(objects.GitRepository, "config", "url: %q, interval: 1h, ref: {branch: main}", repo.URL)+
		harness.Object(objects.HelmRepository, "config", "url: %q, interval: 1h", upstream.URL)+
		harness.Object(objects.HelmChart, "config", "chart: app, interval: 1h, sourceRef: {kind: HelmRepository, name: config}")+
		harness.Object(objects.Bucket, "config", "endpoint: %q, bucketName: %s, prefix: files/, region: us-east-1, insecure: true, secretRef: {name: keys}, interval: 1h",
			upstream.Listener.Addr(), bucket.Bucket))

	server, before := machine().Serve(t, f.door), map[objects.Kind]*meta.Artifact{}
	for _, kind := range []objects.Kind{objects.GitRepository, objects.OCIRepository, objects.HelmRepository, objects.HelmChart, objects.Bucket} {
		before[kind] = harness.ArtifactOf(server.AwaitReady(t, kind, "config", ""))
	}
	server.Kill()
	f.goDown()
	git.Intercept(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	upstream.Close()

	// Nothing is awaited: the dead process still holds the lease.
	server.Start(t, machine(), f.door)
	for _, artifact := range before {
		harness.Fetch(t, artifact)
	}
	for _, route := range []string{"/helm/apps/index.yaml", "/v2/apps/ocirepository/config/tags/list"} {
		if code, body := harness.Get(t, server.URL()+route); code != http.StatusOK || !strings.Contains(body, "1.0.0") && !strings.Contains(body, tag) {
			t.Errorf("GET %s: %d %s", route, code, body)
		}
	}
}
