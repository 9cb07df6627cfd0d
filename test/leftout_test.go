package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

func TestRunTellsWhatIsLeftOutOrGone(t *testing.T) {
	user, registry := harness.NewUser(t), testpeer.MemoryRegistry(t, nil)
	harness.WriteFiles(t, user.Home, map[string]string{
		"deploy/app.yaml": "replicas: 1\n",
		"sources.yaml": harness.Object(objects.OCIRepository, "config",
			"url: %q, ref: {semver: 1.x}, insecure: true, interval: 1h", "oci://"+registry.Host+"/config"),
	})
	user.Expect(t, 0, "push", "deploy", "oci://"+registry.Host+"/config:1.0.0")
	if err := os.Symlink("nowhere", filepath.Join(user.Home, "deploy/lost.yaml")); err != nil {
		t.Fatal(err)
	}
	oras := testpeer.Need(t, "oras")
	testpeer.Run(t, user.Command(oras, "push", "--plain-http", registry.Host+"/config:1.1.0", "deploy"))
	run := func(flags ...string) harness.Output {
		out := user.Expect(t, 0, append([]string{"run", "-f", "sources.yaml", "--store", "store"}, flags...)...)
		harness.Contains(t, out.Stderr, "left out", "deploy/lost.yaml")
		return out
	}
	run("--dry-run", "--controllers", "sources")
	run()
	harness.Contains(t, run("-o", "json").Stdout, `"leftOut"`, "deploy/lost.yaml")

	registry.Delete(t, "config", "1.1.0")
	harness.Contains(t, run("--dry-run", "--controllers", "sources").Stdout, "config:1.1.0 is gone upstream")
}
