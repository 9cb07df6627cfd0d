package chartlock_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation/internal/chartlock"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func TestHelmAcceptsTheFollowedLock(t *testing.T) {
	program, home := testpeer.Need(t, "helm"), t.TempDir()
	helm := func(args ...string) error {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env = home, []string{"HOME=" + home}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("helm %v: %w: %s", args, err, out)
		}
		return nil
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	put := func(name string, data []byte) {
		must(os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
		must(os.WriteFile(filepath.Join(home, name), data, 0o644))
	}
	server := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(home, "repo"))))
	defer server.Close()
	put("db/Chart.yaml", []byte("apiVersion: v2\nname: db\nversion: 6.0.0\n"))
	must(helm("package", "db", "-d", "repo"))
	must(helm("package", "db", "-d", "repo", "--version", "6.1.0+up2"))
	must(helm("repo", "index", "repo", "--url", server.URL))
	must(helm("repo", "add", "local", server.URL))

	chart := `apiVersion: v2
name: shop
version: 1.0.0
dependencies:
  - {name: db, alias: ranged, version: ">=6.0.0 <6.1.0", repository: "@local"}
  - name: db
    version: 6.0.0
    repository: ` + server.URL + `
    condition: db.enabled
    tags: [data]
    import-values: [{child: a, parent: b}]
`
	put("shop/Chart.yaml", []byte(chart))
	must(helm("dependency", "update", "shop"))
	lock, err := os.ReadFile(filepath.Join(home, "shop/Chart.lock"))
	must(err)

	edited := []byte(strings.Replace(chart, "version: 6.0.0", "version: 6.1.0+up2", 1))
	put("shop/Chart.yaml", edited)
	if helm("dependency", "build", "shop") == nil {
		t.Fatal("helm accepts the old lock, so the test proves nothing")
	}
	followed, err := chartlock.Follow([]byte(chart), edited, lock)
	must(err)
	put("shop/Chart.lock", followed)
	must(helm("dependency", "build", "shop"))
	_, err = os.Stat(filepath.Join(home, "shop/charts/db-6.1.0+up2.tgz"))
	must(err)
	if _, generated, _ := bytes.Cut(lock, []byte("generated:")); !bytes.HasSuffix(followed, generated) {
		t.Errorf("the lock's date changed:\n%s", followed)
	}
}

const (
	oldChart = "dependencies:\n- {name: a, version: 1.0.0, repository: oci://r}\n- {name: b, version: 2.x, repository: oci://r}\n"
	oldLock  = "dependencies:\n- {name: a, version: 1.0.0, repository: oci://r}\n- {name: b, version: 2.1.0, repository: oci://r}\ndigest: sha256:0\n"
)

var newChart = strings.Replace(oldChart, "1.0.0", "1.1.0", 1)

func TestStaleLockIsNotBlessed(t *testing.T) {
	for _, lock := range []string{"", "[", strings.Replace(oldLock, "2.1.0", "1.9.0", 1), strings.Replace(oldLock, "name: a", "name: c", 1), strings.Replace(oldLock, "digest", "other", 1)} {
		_, err := chartlock.Follow([]byte(oldChart), []byte(newChart), []byte(lock))
		if why, _ := reason.Of(err); why.Code != reason.ChartLockStale {
			t.Errorf("lock %q: %v", lock, err)
		}
		if same, err := chartlock.Follow([]byte(oldChart), []byte(oldChart+"appVersion: 2\n"), []byte(lock)); err != nil || string(same) != lock {
			t.Errorf("with the same dependencies, lock %q became %q, %v", lock, same, err)
		}
	}
}

func FuzzLock(f *testing.F) {
	f.Add([]byte(oldLock))
	f.Fuzz(func(t *testing.T, lock []byte) {
		once, err := chartlock.Follow([]byte(oldChart), []byte(newChart), lock)
		if err != nil {
			return
		}
		if twice, err := chartlock.Follow([]byte(oldChart), []byte(newChart), once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%q became %q, then %q, %v", lock, once, twice, err)
		}
	})
}
