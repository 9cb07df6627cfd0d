package artifacts_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

func remoteAt(peer *testpeer.Registry, path string) *registry.Remote {
	return registry.New(registry.Options{}).Repository(must(registry.ParseRepository(peer.Host + "/" + path)))
}

func directoryOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func TestPushAndPull(t *testing.T) {
	ctx, peer := t.Context(), testpeer.StartRegistry(t, testpeer.RegistryOptions{})
	remote := remoteAt(peer, "shop/config")
	source := directoryOf(t, map[string]string{"app/web.yaml": "web", "run.sh": "echo", ".git/HEAD": "", "logo.png": ""})
	must(0, os.Chmod(filepath.Join(source, "run.sh"), 0o755))
	must(0, os.Symlink("run.sh", filepath.Join(source, "link")))

	var done, total int64
	options := artifacts.PushOptions{Source: "https://git.invalid/shop", Revision: "main@sha1:abc", Created: time.Unix(0, 0), Progress: func(d, t int64) { done, total = d, t }}
	pushed := must(artifacts.Push(ctx, remote, "v1", source, options))
	manifest := must(remote.Manifest(ctx, "v1"))
	if manifest.Digest != pushed.Digest || manifest.Config.MediaType != "application/vnd.cncf.flux.config.v1+json" ||
		manifest.Layers[0].MediaType != "application/vnd.cncf.flux.content.v1.tar+gzip" ||
		manifest.Annotations["org.opencontainers.image.revision"] != options.Revision || manifest.Annotations["org.opencontainers.image.created"] != "1970-01-01T00:00:00Z" {
		t.Errorf("manifest = %s", manifest.Raw)
	}
	if done != total || total != manifest.Layers[0].Size {
		t.Errorf("progress ended at %d of %d", done, total)
	}
	if again := must(artifacts.Push(ctx, remote, "v2", source, options)); again.Digest != pushed.Digest {
		t.Error("equal files and time gave another digest")
	}

	t.Run("crane accepts it", func(t *testing.T) {
		testpeer.Run(t, exec.Command(testpeer.Need(t, "crane"), "validate", "--remote", peer.Host+"/shop/config:v1"))
	})
	t.Run("pull", func(t *testing.T) {
		dir := directoryOf(t, map[string]string{"mine": "stays", "app/web.yaml": "replaced by a shorter one"})
		must(artifacts.Pull(ctx, remote, pushed.Digest, dir, artifacts.PullOptions{}))
		names := must(fs.Glob(os.DirFS(dir), "*"))
		if got := strings.Join(names, " "); got != "app link mine run.sh" || string(must(os.ReadFile(filepath.Join(dir, "app/web.yaml")))) != "web" {
			t.Errorf("directory holds %s", got)
		}
		if mode := must(os.Stat(filepath.Join(dir, "run.sh"))).Mode(); mode&0o100 == 0 {
			t.Errorf("run.sh has mode %s", mode)
		}
	})
	t.Run("pull replaces a file's mode, and a link rather than its target", func(t *testing.T) {
		dir := directoryOf(t, map[string]string{"run.sh": "not executable", "app/mine": "stays"})
		must(0, os.Symlink("mine", filepath.Join(dir, "app/web.yaml")))
		must(artifacts.Pull(ctx, remote, "v1", dir, artifacts.PullOptions{}))
		if mode := must(os.Stat(filepath.Join(dir, "run.sh"))).Mode(); mode&0o100 == 0 {
			t.Errorf("run.sh has mode %s", mode)
		}
		if got := string(must(os.ReadFile(filepath.Join(dir, "app/mine")))); got != "stays" {
			t.Errorf("a file that the artifact does not name holds %q", got)
		}
	})
	t.Run("pull follows no link out of the directory", func(t *testing.T) {
		dir, outside := t.TempDir(), t.TempDir()
		must(0, os.Symlink(outside, filepath.Join(dir, "app")))
		if _, err := artifacts.Pull(ctx, remote, "v1", dir, artifacts.PullOptions{}); err == nil || len(must(os.ReadDir(outside))) > 0 {
			t.Errorf("error = %v", err)
		}
	})
	t.Run("pull what oras pushed", func(t *testing.T) {
		for tag, path := range map[string]string{"file": "app/web.yaml", "directory": "app"} {
			oras := exec.Command(testpeer.Need(t, "oras"), "push", "--plain-http", peer.Host+"/shop/config:"+tag, path)
			oras.Dir = source
			testpeer.Run(t, oras)
			dir := t.TempDir()
			must(artifacts.Pull(ctx, remote, tag, dir, artifacts.PullOptions{}))
			if got, err := os.ReadFile(filepath.Join(dir, "app/web.yaml")); string(got) != "web" {
				t.Errorf("%s: %q, %v", tag, got, err)
			}
		}
	})
	t.Run("one file", func(t *testing.T) {
		must(artifacts.Push(ctx, remote, "one", filepath.Join(source, "app/web.yaml"), artifacts.PushOptions{}))
		dir := t.TempDir()
		must(artifacts.Pull(ctx, remote, "one", dir, artifacts.PullOptions{}))
		if got, err := os.ReadFile(filepath.Join(dir, "web.yaml")); string(got) != "web" {
			t.Errorf("%q, %v", got, err)
		}
	})
	t.Run("no link and no rule gets Git's login pushed", func(t *testing.T) {
		dir := directoryOf(t, map[string]string{"app.yaml": "", ".git/config": "token"})
		must(artifacts.Push(ctx, remote, "own", dir, artifacts.PushOptions{Ignore: []string{"*.md"}}))
		out := t.TempDir()
		must(artifacts.Pull(ctx, remote, "own", out, artifacts.PullOptions{}))
		if names := must(fs.Glob(os.DirFS(out), "*")); len(names) != 1 {
			t.Errorf("the artifact holds %q", names)
		}
		must(0, os.Symlink(".git/config", filepath.Join(dir, "link")))
		_, err := artifacts.Push(ctx, remote, "own", dir, artifacts.PushOptions{})
		wantRefusal(t, err, reason.UnsafePath, `"link"`)
	})
	t.Run("refusals", func(t *testing.T) {
		if _, err := artifacts.Push(ctx, remote, "none", source, artifacts.PushOptions{Ignore: []string{"*"}}); err == nil {
			t.Error("an empty artifact was pushed")
		}
		_, err := artifacts.Pull(ctx, remote, "v1", t.TempDir(), artifacts.PullOptions{MediaType: "text/plain"})
		wantRefusal(t, err, reason.NoSuchLayer, "flux.content")
		_, err = artifacts.Pull(ctx, remote, "v1", t.TempDir(), artifacts.PullOptions{Limits: artifacts.Limits{DownloadBytes: 100}})
		wantRefusal(t, err, reason.ArtifactTooLarge, "--max-download-bytes")
	})
}

func TestPullWritesNothingOfAChangedLayer(t *testing.T) {
	var tamper atomic.Bool
	peer := testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !tamper.Load() || !strings.Contains(r.URL.Path, "/blobs/") {
				next.ServeHTTP(w, r)
				return
			}
			genuine := httptest.NewRecorder()
			next.ServeHTTP(genuine, r)
			changed := bytes.Clone(genuine.Body.Bytes())
			changed[4]++ // gzip's time stamp: the archive still unpacks
			must(w.Write(changed))
		})
	})
	remote := remoteAt(peer, "shop/config")
	must(artifacts.Push(t.Context(), remote, "v1", directoryOf(t, map[string]string{"a": "b"}), artifacts.PushOptions{}))
	tamper.Store(true)

	dir := filepath.Join(t.TempDir(), "out")
	_, err := artifacts.Pull(t.Context(), remote, "v1", dir, artifacts.PullOptions{})
	if _, statErr := os.Stat(dir); !errors.Is(err, registry.ErrDigestMismatch) || statErr == nil {
		t.Errorf("error = %v; directory: %v", err, statErr)
	}
}

func TestParseReference(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for location, want := range map[string]string{
		"oci://r.invalid:5000/a/b": "", "r.invalid:5000/a/b:v1": "v1", "oci://r.invalid:5000/a/b@" + digest: digest, "oci://r.invalid:5000/a/b:v1@" + digest: digest,
	} {
		if repository, got, err := artifacts.ParseReference(location); err != nil || got != want || repository.String() != "r.invalid:5000/a/b" {
			t.Errorf("%s = %s, %q, %v", location, repository, got, err)
		}
	}
	if _, _, err := artifacts.ParseReference("oci://me:hunter2@r.invalid/a:v1"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with a login: %v", err)
	}
}
