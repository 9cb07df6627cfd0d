package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/test/harness"
)

func TestStoreVerifyAndGC(t *testing.T) {
	t.Parallel()
	u, door, upstream := harness.NewUser(t), harness.NewFiles(t), testpeer.MemoryRegistry(t, nil)
	door.Apply(t, "source", harness.Object(objects.OCIRepository, "config", "url: %q, interval: 1h, insecure: true", "oci://"+upstream.Host+"/config"))
	release := func(content string) {
		dir := harness.WriteFiles(t, t.TempDir(), map[string]string{"app.yaml": content})
		u.Expect(t, 0, "push", dir, "oci://"+upstream.Host+"/config", "--plain-http")
		u.Expect(t, 0, "run", "-f", door.Dir, "--keep-versions", "1")
	}
	gc := func(args ...string) string {
		return u.Expect(t, 0, append([]string{"store", "gc", "-f", door.Dir}, args...)...).Stdout
	}
	verify := func(status int) storage.Report {
		return harness.Decode[storage.Report](t, u.Expect(t, status, "store", "verify", "-o", "json").Stdout)
	}

	harness.Contains(t, u.Expect(t, 2, "store", "verify").Stderr, "there is no store at")
	for flag, value := range map[string]string{"--keep-versions": "0", "--gc-grace": "-1h", "--advertise-url": "tagtide:9090"} {
		harness.Contains(t, u.Expect(t, 2, "run", "-f", door.Dir, flag, value).Stderr, flag)
	}
	release("first")
	release("second") // the version that was just replaced stays too
	kept := verify(0).Blobs
	release("third")
	all := verify(0).Blobs
	harness.Contains(t, u.Expect(t, 2, "store", "gc").Stderr, `no instance "default"`, "files-")
	harness.Contains(t, gc(), "removed 0 blobs", fmt.Sprint(all-kept, " within the grace period"))
	harness.Contains(t, gc("--gc-grace", "0", "--dry-run"), "would remove sha256:")
	if got := verify(0).Blobs; got != all {
		t.Fatalf("a dry run left %d of %d blobs", got, all)
	}
	harness.Contains(t, gc("--gc-grace", "0"), "removed sha256:")
	if got := verify(0).Blobs; got != kept {
		t.Fatalf("%d blobs are left, want %d", got, kept)
	}

	blobs, err := filepath.Glob(filepath.Join(u.Home, ".local/state/tagtide/*/blobs/sha256/*"))
	if err != nil {
		t.Fatal(err)
	}
	damage := func() {
		for _, blob := range blobs {
			if err := os.WriteFile(blob, []byte("rot"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	damage()
	harness.Contains(t, u.Expect(t, 1, "store", "verify").Stdout, filepath.Base(blobs[0])+": corrupt", "affects OCIRepository apps/config")
	u.Expect(t, 0, "run", "-f", door.Dir)
	if left := len(verify(1).Problems); left != kept/2 {
		t.Errorf("%d blobs are still damaged, want only the replaced version's %d", left, kept/2)
	}

	// A request for damaged bytes is enough to have them fetched again.
	server := u.Serve(t, door)
	harness.Contains(t, u.Expect(t, 0, "reconcile", "ocirepo", "apps/config", "--server", server.URL()).Stdout, "latest@sha256:")
	artifact := harness.ArtifactOf(server.Object(t, objects.OCIRepository, "config"))
	damage()
	testpeer.Eventually(t, "the artifact is served again", func() bool {
		status, _ := harness.Get(t, artifact.URL)
		return status == http.StatusOK
	})
	harness.Fetch(t, artifact)
	harness.Contains(t, u.Expect(t, 2, "store", "gc", "-f", door.Dir, "--timeout", "100ms").Stderr, fmt.Sprint("held by process ", server.Cmd.Process.Pid))
}

func TestEmptyListsAreInTheJSON(t *testing.T) {
	t.Parallel()
	u, registry := harness.NewUser(t), testpeer.MemoryRegistry(t, nil)
	registry.Seed(t, "team/web", "1.0.0")
	dir := objectsIn(t, harness.Image(registry.Host, "web", "1.x"))
	harness.Contains(t, u.Expect(t, 0, "run", "-f", dir, "-o", "json").Stdout, `"automations": []`, `"artifacts": []`, `"failures": []`)
	harness.Contains(t, u.Try(t, "update", dir, "-o", "json").Stdout, `"markers": []`)
}

func TestGetAndReconcile(t *testing.T) {
	t.Parallel()
	operator, door, upstream := harness.NewUser(t), harness.NewFiles(t), testpeer.MemoryRegistry(t, nil)
	operator.Env = []string{"TAGTIDE_ADMIN_TOKEN=admin", "TAGTIDE_READ_TOKEN=reader"}
	upstream.Seed(t, "team/web", "1.0.0")
	door.Apply(t, "images", harness.Image(upstream.Host, "web", "1.x")+harness.Image(upstream.Host, "absent", "1.x"))
	server := operator.Serve(t, door)
	as := func(token string, status int, args string) harness.Output {
		t.Helper()
		u := harness.NewUser(t)
		u.Env = []string{"TAGTIDE_SERVER=" + server.URL(), "TAGTIDE_TOKEN=" + token}
		return u.Expect(t, status, strings.Fields(args)...)
	}

	as("admin", 0, "reconcile imagerepository apps/web")
	upstream.Seed(t, "team/web", "1.1.0")
	harness.Contains(t, as("reader", 2, "reconcile imagerepository apps/web").Stderr, "TAGTIDE_ADMIN_TOKEN")
	harness.Contains(t, as("admin", 0, "reconcile imagerepository web -n apps").Stdout, "2 tags")
	as("admin", 0, "reconcile imagepolicy apps/web")
	harness.Contains(t, as("admin", 1, "reconcile imagerepository apps/absent").Stdout, "False")
	harness.Contains(t, as("admin", 0, "reconcile imagerepository web").Stdout, "apps/web")
	harness.Contains(t, as("admin", 2, "reconcile imagerepository nothing").Stderr, "has no imagerepository nothing")
	harness.Contains(t, as("admin", 2, "reconcile imagerepository default/web").Stderr, "no ImageRepository default/web")

	harness.Contains(t, as("reader", 0, "get imagepolicies apps/web").Stdout,
		"KIND         NAME      AT     READY  MESSAGE\nImagePolicy  apps/web  1.1.0  True   ")
	if all := harness.Decode[[]struct{ Kind string }](t, as("reader", 0, "get -o json").Stdout); len(all) != 4 {
		t.Errorf("got %v", all)
	}
	harness.Contains(t, as("", 2, "get").Stderr, "TAGTIDE_TOKEN")
	harness.Contains(t, as("reader", 2, "get secrets").Stderr, "unknown kind")
	harness.Contains(t, as("reader", 1, "get imagepolicy apps/nothing").Stderr, "apps/nothing")
	server.Stop(t)
	harness.Contains(t, as("reader", 2, "get").Stderr, "--server")
}
