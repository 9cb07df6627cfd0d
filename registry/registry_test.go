package registry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func repository(host, path string) registry.Repository {
	return must(registry.ParseRepository(host + "/" + path))
}

// open returns a repository through a client that does not retry.
func open(host, path string) *registry.Remote {
	return registry.New(registry.Options{Transport: http.DefaultTransport}).Repository(repository(host, path))
}

func serve(t testing.TB, handler http.HandlerFunc) (host string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func fixed(login registry.Login) func(context.Context, registry.Repository) (registry.Login, error) {
	return func(context.Context, registry.Repository) (registry.Login, error) { return login, nil }
}

func wantError(t *testing.T, err error, code reason.Code, text string) {
	t.Helper()
	if why, _ := reason.Of(err); err == nil || why.Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (%s), want %s with %q", err, why.Code, code, text)
	}
}

func TestParseRepository(t *testing.T) {
	for in, want := range map[string]string{
		"alpine":                   "index.docker.io/library/alpine",
		"docker.io/library/alpine": "index.docker.io/library/alpine",
		"bitnami/redis":            "index.docker.io/bitnami/redis",
		"GHCR.io/org/a/b":          "ghcr.io/org/a/b",
		"localhost:5000/a":         "localhost:5000/a",
		"[::1]:5000/a":             "[::1]:5000/a",
	} {
		if got, err := registry.ParseRepository(in); err != nil || got.String() != want || got != must(registry.ParseRepository(want)) {
			t.Errorf("%s: got %v, %v; want %s", in, got, err, want)
		}
	}
	for in, want := range map[string]string{
		"https://ghcr.io/a": `remove "https://"`, "ghcr.io/a:1.0": `remove ":1.0"`, "a@sha256:00": `remove "@sha256:00"`,
		"me:hunter2@ghcr.io/a": "holds a login", "ghcr.io/Org/a": "not valid", "ghcr.io/a/../b": "not valid", "ghcr.io/a/": "not valid", "": "not valid",
	} {
		if _, err := registry.ParseRepository(in); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", in, err, want)
		}
	}
}

// pushArtifact pushes one layer, as a referrer if subject is set.
func pushArtifact(t *testing.T, remote *registry.Remote, tag, content string, subject *registry.Descriptor) registry.Descriptor {
	t.Helper()
	config, layer := registry.Describe("application/vnd.oci.empty.v1+json", []byte("{}")), registry.Describe("text/plain", []byte(content))
	for data, d := range map[string]registry.Descriptor{"{}": config, content: layer} {
		if err := remote.PushBlob(t.Context(), d, strings.NewReader(data)); err != nil {
			t.Fatal(err)
		}
	}
	pushed, err := remote.PushManifest(t.Context(), tag, must(json.Marshal(map[string]any{
		"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "artifactType": "text/x-test",
		"config": config, "layers": []registry.Descriptor{layer}, "subject": subject, "annotations": map[string]string{"note": content},
	})))
	if err != nil {
		t.Fatal(err)
	}
	return pushed
}

func TestRealRegistry(t *testing.T) {
	t.Parallel()
	peer := testpeer.StartRegistry(t, testpeer.RegistryOptions{Auth: true, TLS: true})
	trusting := must(transport.NewPool(transport.Options{}).Transport(transport.Config{CA: peer.CA}))
	login := fixed(registry.Login{Username: peer.Username, Password: peer.Password})
	client := registry.New(registry.Options{Transport: trusting, Login: login})
	testRegistry(t, peer, client)

	app := repository(peer.Host, "shop/app")
	for name, tc := range map[string]struct {
		opts registry.Options
		code reason.Code
		text string
	}{
		"no login":       {registry.Options{Transport: trusting}, reason.LoginRefused, "needs authentication"},
		"wrong password": {registry.Options{Transport: trusting, Login: fixed(registry.Login{Username: peer.Username, Password: "x"})}, reason.LoginRefused, "authentication failed"},
		"unknown CA":     {registry.Options{Login: login, PlainHTTP: true}, reason.TLSFailed, "ca.crt"},
	} {
		t.Run(name, func(t *testing.T) {
			remote := registry.New(tc.opts).Repository(app)
			_, err := remote.Tags(t.Context())
			wantError(t, err, tc.code, tc.text)
			_, err = remote.Resolve(t.Context(), "1.9")
			wantError(t, err, tc.code, tc.text)
			err = remote.PushBlob(t.Context(), registry.Describe("", []byte("x")), strings.NewReader("x"))
			wantError(t, err, tc.code, tc.text)
		})
	}
	peer.Process.Kill()
	_, err := client.Repository(app).Tags(t.Context())
	wantError(t, err, reason.HostUnreachable, "connection refused")
}

func TestMemoryRegistry(t *testing.T) {
	testRegistry(t, testpeer.MemoryRegistry(t, nil), registry.New(registry.Options{}))
}

func testRegistry(t *testing.T, peer *testpeer.Registry, client *registry.Client) {
	ctx, remote := t.Context(), client.Repository(repository(peer.Host, "shop/app"))
	image := peer.Seed(t, "shop/app", "1.10", "1.9", "latest")
	index := peer.SeedIndex(t, "shop/app", "multi", "linux/arm/v7", "linux/amd64", "unknown/unknown")

	t.Run("tags", func(t *testing.T) {
		if tags, err := remote.Tags(ctx); err != nil || !slices.Equal(tags, []string{"multi", "latest", "1.9", "1.10"}) {
			t.Errorf("got %q, %v", tags, err)
		}
		_, err := client.Repository(repository(peer.Host, "shop/typo")).Tags(ctx)
		wantError(t, err, reason.NoSuchRepository, "shop/typo not found")
	})
	t.Run("digests and platforms", func(t *testing.T) {
		for tag, want := range map[string][]string{"1.9": {image, "linux/amd64"}, "multi": {index, "linux/amd64", "linux/arm/v7"}} {
			digest := must(remote.Resolve(ctx, tag)).Digest
			if got := append([]string{digest}, must(remote.Platforms(ctx, digest))...); !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", tag, got, want)
			}
		}
	})
	t.Run("a deleted tag is definitely missing", func(t *testing.T) {
		peer.Seed(t, "shop/app", "gone")
		peer.Delete(t, "shop/app", "gone")
		if _, err := remote.Resolve(ctx, "gone"); !errors.Is(err, registry.ErrNotFound) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("push, pull and referrers", func(t *testing.T) {
		pushed := pushArtifact(t, remote, "config", "hello", nil)
		m := must(remote.Manifest(ctx, "config"))
		blob := must(remote.Blob(ctx, m.Layers[0]))
		defer blob.Close()
		if data := must(io.ReadAll(blob)); string(data) != "hello" || m.Digest != pushed.Digest || m.Annotations["note"] != "hello" {
			t.Errorf("pulled %q with %+v", data, m.Descriptor)
		}
		if found, err := remote.Referrers(ctx, m.Digest); len(found) != 0 || err != nil {
			t.Errorf("referrers before signing: %v, %v", found, err)
		}
		want := []string{pushArtifact(t, remote, "", "one", &pushed).Digest, pushArtifact(t, remote, "", "two", &pushed).Digest}
		found := must(remote.Referrers(ctx, m.Digest))
		if len(found) != 2 || !slices.Contains(want, found[0].Digest) || !slices.Contains(want, found[1].Digest) {
			t.Errorf("referrers %v, want %v", found, want)
		}
		if platforms := must(remote.Platforms(ctx, m.Digest)); len(platforms) != 0 {
			t.Errorf("an artifact runs on %v", platforms)
		}
	})
}

func TestRequestCounts(t *testing.T) {
	peer := testpeer.MemoryRegistry(t, nil)
	peer.Seed(t, "app", "1")
	remote := open(peer.Host, "app")
	must(remote.Tags(t.Context()))
	must(remote.Resolve(t.Context(), "1"))
	must(remote.Blob(t.Context(), must(remote.Manifest(t.Context(), "1")).Layers[0])).Close()
	if n := peer.Requests(); n != 4 {
		t.Errorf("a cold scan, look-up, manifest and blob took %d requests", n)
	}
}

func TestOnlyARegistryCanSayThatAManifestIsMissing(t *testing.T) {
	for _, tc := range []struct {
		status int
		body   string
		want   bool
	}{
		{404, `{"errors":[{"code":"MANIFEST_UNKNOWN"}]}`, true},
		{404, `{"errors":[{"code":"NOT_FOUND","message":"artifact app:1 not found"}]}`, true},
		{404, `{"errors":[{"code":"NAME_UNKNOWN"}]}`, false},
		{404, `{"errors":[{"code":"NOT_FOUND","message":"repository app not found"}]}`, false},
		{404, `{"errors":[{"code":"UNAUTHORIZED"}]}`, false},
		{404, `<html>default backend</html>`, false},
		{403, `{"errors":[{"code":"DENIED"}]}`, false},
		{500, `{"errors":[{"code":"MANIFEST_UNKNOWN"}]}`, false},
	} {
		host := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, tc.body, tc.status) })
		if _, err := open(host, "app").Resolve(t.Context(), "1"); err == nil || errors.Is(err, registry.ErrNotFound) != tc.want {
			t.Errorf("%d %s: got %v", tc.status, tc.body, err)
		}
	}
}

const emptyIndex = `{"schemaVersion":2,"manifests":[]}`

func TestContentIsChecked(t *testing.T) {
	ctx, good := t.Context(), registry.Describe("", []byte(emptyIndex))
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch strings.Split(r.URL.Path, "/")[2] {
		case "headerless":
			fmt.Fprint(w, emptyIndex)
		case "changed":
			w.Header().Set("Docker-Content-Digest", good.Digest)
			fmt.Fprint(w, strings.Replace(emptyIndex, "2", "3", 1))
		case "short":
			fmt.Fprint(w, emptyIndex[:5])
		case "long":
			fmt.Fprint(w, emptyIndex, strings.Repeat(" ", 4<<20))
		}
	})
	if d, err := open(host, "headerless").Resolve(ctx, "1"); err != nil || d.Digest != good.Digest {
		t.Errorf("without a digest header: %v, %v", d, err)
	}
	for _, ref := range []string{"1", good.Digest} {
		if _, err := open(host, "changed").Manifest(ctx, ref); !errors.Is(err, registry.ErrDigestMismatch) {
			t.Errorf("changed manifest %s: %v", ref, err)
		}
	}
	if _, err := open(host, "long").Manifest(ctx, "1"); !errors.Is(err, registry.ErrTooLarge) {
		t.Errorf("long manifest: %v", err)
	}
	if _, err := open(host, "headerless").Manifest(ctx, "../../other/manifests/1"); err == nil {
		t.Error("a path passed for a tag")
	}
	for _, path := range []string{"changed", "short", "long"} {
		blob := must(open(host, path).Blob(ctx, good))
		var got bytes.Buffer
		if _, err := io.Copy(&got, blob); !errors.Is(err, registry.ErrDigestMismatch) || int64(got.Len()) >= good.Size {
			t.Errorf("%s blob: %d bytes, %v", path, got.Len(), err)
		}
		blob.Close()
	}
}

func TestReferrersUniteEveryPageAndTheTag(t *testing.T) {
	subject := registry.Describe("", nil).Digest
	index := func(w io.Writer, digests ...string) {
		fmt.Fprintf(w, `{"schemaVersion":2,"manifests":[{"digest":"%s"}]}`, strings.Join(digests, `"},{"digest":"`))
	}
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		isTag := strings.Contains(r.URL.Path, "/manifests/sha256-")
		switch repo := strings.Split(r.URL.Path, "/")[2]; {
		case repo == "api-limited" && !isTag:
			w.WriteHeader(http.StatusTooManyRequests)
		case repo == "tag-failing" && isTag, repo == "page-failing" && r.URL.RawQuery != "":
			w.WriteHeader(http.StatusInternalServerError)
		case isTag:
			index(w, "b", "c")
		case r.URL.RawQuery == "":
			w.Header().Set("Link", `<?page=2>; rel="next"`)
			index(w, "a")
		default:
			index(w, "b")
		}
	})
	if found := must(open(host, "app").Referrers(t.Context(), subject)); len(found) != 3 || found[0].Digest+found[1].Digest+found[2].Digest != "abc" {
		t.Errorf("got %v", found)
	}
	for _, repo := range []string{"api-limited", "tag-failing", "page-failing"} {
		if found, err := open(host, repo).Referrers(t.Context(), subject); err == nil {
			t.Errorf("%s: got %v and no error", repo, found)
		}
	}
}
