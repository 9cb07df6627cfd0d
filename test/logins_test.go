package test

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// storedLogins returns the hashes under which a store keeps its scans.
func storedLogins(t *testing.T, store string) (hashes []string) {
	pattern := regexp.MustCompile(`"login":"[0-9a-f]+"`)
	err := filepath.WalkDir(store, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		hashes = append(hashes, pattern.FindAllString(string(data), -1)...)
		return err
	})
	if err != nil || len(hashes) == 0 {
		t.Fatalf("no scan is stored: %v", err)
	}
	return hashes
}

func TestAStoredLoginIsSaltedAndOutlivesARestart(t *testing.T) {
	t.Parallel()
	var scans atomic.Int64
	peer := testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/tags/list") {
				scans.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	peer.Seed(t, "team/web", "1.0.0")
	door := harness.NewFiles(t)
	door.Apply(t, "web",
		harness.Secret("pull", ".dockerconfigjson", `{"auths": {"`+peer.Host+`": {"username": "me", "password": "hunter2"}}}`)+
			harness.Object(objects.ImageRepository, "web", "image: %s/team/web, interval: 1h, secretRef: {name: pull}", peer.Host))
	// Each start has a new home, and so nothing but the objects and the store.
	serve := func(store, policy string) {
		door.Apply(t, "policy", harness.Object(objects.ImagePolicy, policy,
			"imageRepositoryRef: {name: web}, policy: {semver: {range: 1.x}}"))
		server := harness.NewUser(t).Serve(t, door, "--store", store)
		server.AwaitReady(t, objects.ImagePolicy, policy, "1.0.0")
		server.Stop(t)
	}

	store, other := t.TempDir(), t.TempDir()
	serve(store, "first")
	before := scans.Load()
	serve(store, "second")
	if again := scans.Load() - before; again != 0 {
		t.Errorf("the restart made %d scans", again)
	}
	serve(other, "first")
	if ours, theirs := storedLogins(t, store)[0], storedLogins(t, other)[0]; ours == theirs {
		t.Errorf("two stores have the same hash of a login: %s", ours)
	}
}
