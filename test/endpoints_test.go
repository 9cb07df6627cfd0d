package test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// A museum is an HTTP Helm repository that the helm program fills.
type museum struct {
	publisher
	*httptest.Server
	dir string
}

func newMuseum(t *testing.T) museum {
	m := museum{publisher: publisher{User: harness.NewUser(t)}, dir: t.TempDir()}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("If-Modified-Since") // its times are too coarse for a test
		http.FileServer(http.Dir(m.dir)).ServeHTTP(w, r)
	}))
	t.Cleanup(m.Close)
	return m
}

// release adds a version of the chart "cart", signed unless key is nil, and returns its archive.
func (m museum) release(t *testing.T, version string, key *testpeer.PGPKey) string {
	t.Helper()
	source := harness.WriteFiles(t, filepath.Join(t.TempDir(), "cart"), map[string]string{"Chart.yaml": "apiVersion: v2\nname: cart\nversion: " + version})
	file := "cart-" + version + ".tgz"
	if key == nil {
		m.run(t, "helm", "package", source, "--destination", m.dir)
	} else {
		archive := key.PackageChart(t, source)
		harness.WriteFiles(t, m.dir, map[string]string{file: contentOf(t, archive), file + ".prov": contentOf(t, archive+".prov")})
	}
	m.run(t, "helm", "repo", "index", m.dir)
	return contentOf(t, m.dir, file)
}

func contentOf(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestRealClientsReadEveryKindFromMinIOWithUpstreamDown(t *testing.T) {
	s3, registry, charts := testpeer.StartMinIO(t), testpeer.StartRegistry(t, testpeer.RegistryOptions{}), newMuseum(t)
	trusted, other, pgp := testpeer.NewCosignKey(t), testpeer.NewCosignKey(t), testpeer.NewPGPKey(t, "charts")
	ci, git := publisher{harness.NewUser(t), registry.Host}, testpeer.StartGitHTTP(t, localgit.Options{})

	chart, shopArchive := ci.chart(t, "shop", "1.0.0")
	trusted.SignBundle(t, chart)
	other.SignBundle(t, chart)
	config := ci.folder(t, "config", "1.0.0", "replicas: 2\n")
	other.SignLegacy(t, config)
	cartArchive := charts.release(t, "2.0.0", pgp)
	repo := git.Repo(t, "fleet")
	repo.Commit(t, "main", "Deploy", map[string]string{"deploy/config.yaml": "from: git\n"})
	const object = "from: bucket\n"
	if _, err := s3.Client.PutObject(t.Context(), s3.Bucket, "deploy/config.yaml", strings.NewReader(object), int64(len(object)), minio.PutObjectOptions{}); err != nil {
		t.Fatal(err)
	}

	door := harness.NewFiles(t)
	door.Apply(t, "keys", harness.Secret("keys", "cosign.pub", string(trusted.Public)))
	door.Apply(t, "sources", harness.Secret("keyring", "pubring.asc", string(pgp.Public))+
		harness.Secret("s3", "accesskey", testpeer.MinIOUser, "secretkey", testpeer.MinIOPassword)+
		harness.Object(objects.GitRepository, "fleet", "interval: 1h, url: %q, ref: {branch: main}", repo.URL)+
		harness.Object(objects.Bucket, "files", "interval: 1h, endpoint: %q, insecure: true, bucketName: %s, prefix: deploy/, secretRef: {name: s3}",
			strings.TrimPrefix(s3.Endpoint, "http://"), s3.Bucket)+
		harness.Object(objects.OCIRepository, "config", "interval: 1h, url: %q, insecure: true, ref: {tag: 1.0.0}", "oci://"+registry.Host+"/config")+
		harness.Object(objects.HelmRepository, "registry", "type: oci, insecure: true, url: %q", "oci://"+registry.Host+"/charts")+
		harness.Object(objects.HelmChart, "shop", "interval: 1h, chart: shop, sourceRef: {kind: HelmRepository, name: registry}, verify: {provider: cosign, secretRef: {name: keys}}")+
		harness.Object(objects.HelmRepository, "museum", "interval: 1h, url: %q", charts.URL)+
		annotated(harness.Object(objects.HelmChart, "cart", "interval: 1h, chart: cart, sourceRef: {kind: HelmRepository, name: museum}"), "tagtide.io/provenance-secret: keyring"))
	// Each artifact is named with a file that it holds.
	artifacts := []struct {
		kind             objects.Kind
		name, file, text string
	}{
		{objects.GitRepository, "fleet", "deploy/config.yaml", "from: git"},
		{objects.Bucket, "files", "deploy/config.yaml", object},
		{objects.OCIRepository, "config", "deploy/config.yaml", "replicas: 2"},
		{objects.HelmRepository, "museum", "index.yaml", "cart-2.0.0.tgz"},
		{objects.HelmChart, "shop", "shop/Chart.yaml", "1.0.0"},
		{objects.HelmChart, "cart", "cart/Chart.yaml", "2.0.0"},
	}
	server := harness.NewServer(t)
	start := func() {
		operator := harness.NewUser(t) // with an empty cache
		operator.Env = s3.Env()
		server.Start(t, operator, door, "--store", s3.Location("store"))
	}
	start()
	for _, a := range artifacts {
		server.AwaitReady(t, a.kind, a.name, "")
	}
	mirrored := server.Addr + "/apps/ocirepository/config:1.0.0"
	other.Verify(t, mirrored) // no spec.verify asked for this one
	trusted.SignLegacy(t, config)
	ci.run(t, "oras", "attach", "--plain-http", "--artifact-type", "text/plain", config, "deploy/config.yaml")
	ci.Expect(t, 0, "reconcile", "--server", server.URL(), "ocirepository", "apps/config")
	server.Stop(t)

	registry.Process.Kill()
	charts.Close()
	git.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	start()

	t.Run("Flux's download client", func(t *testing.T) {
		for _, a := range artifacts {
			artifact, dir := harness.ArtifactOf(server.Object(t, a.kind, a.name)), t.TempDir()
			args := []string{artifact.URL, artifact.Digest, dir}
			if a.kind == objects.HelmRepository {
				args = append(args, a.file)
			}
			ci.run(t, "fluxfetch", args...)
			harness.Contains(t, contentOf(t, dir, a.file), a.text)
		}
	})

	client := publisher{User: harness.NewUser(t)}
	harness.WriteFiles(t, client.Home, map[string]string{"keyring.gpg": string(pgp.PublicBinary), "oci/.keep": ""})
	client.run(t, "helm", "repo", "add", "apps", server.URL()+"/helm/apps")
	client.run(t, "helm", "pull", "apps/cart", "--verify", "--keyring", "keyring.gpg")
	client.run(t, "helm", "pull", "apps/shop")
	client.run(t, "helm", "pull", "--plain-http", "oci://"+server.Addr+"/apps/helmchart/shop", "--destination", "oci")
	client.run(t, "oras", "pull", "--plain-http", mirrored)
	for file, want := range map[string]string{
		"cart-2.0.0.tgz": cartArchive, "shop-1.0.0.tgz": shopArchive, "oci/shop-1.0.0.tgz": shopArchive, "deploy/config.yaml": "replicas: 2\n",
	} {
		if contentOf(t, client.Home, file) != want {
			t.Errorf("%s is not what was published", file)
		}
	}
	harness.Contains(t, config, "@"+client.run(t, "crane", "digest", mirrored))
	client.run(t, "crane", "copy", mirrored, testpeer.MemoryRegistry(t, nil).Host+"/copy:1.0.0")
	other.Verify(t, mirrored)
	trusted.Verify(t, mirrored)
	if referrers := client.run(t, "oras", "discover", "--plain-http", mirrored); strings.Contains(referrers, "text/plain") {
		t.Errorf("an attachment that is no signature is served:\n%s", referrers)
	}
	trusted.Verify(t, server.Addr+"/apps/helmchart/shop:1.0.0")
	other.Verify(t, server.Addr+"/apps/helmchart/shop:1.0.0")

	// The key leaves its Secret.
	door.Apply(t, "keys", harness.Secret("keys", "cosign.pub", string(other.Public)))
	harness.Fetch(t, harness.ArtifactOf(server.AwaitCondition(t, objects.HelmChart, "shop", "SourceVerified", false, "")))
	_, index := harness.Get(t, server.URL()+"/helm/apps/index.yaml")
	code, _ := harness.Get(t, server.URL()+"/v2/apps/helmchart/shop/manifests/1.0.0")
	if harness.Contains(t, index, "cart-2.0.0"); code != http.StatusNotFound || strings.Contains(index, "shop") {
		t.Errorf("the chart is not withdrawn: status %d, and the index is\n%s", code, index)
	}
}

// annotated gives each document the annotation "key: value".
func annotated(yaml, annotation string) string {
	return strings.ReplaceAll(yaml, "metadata: {", "metadata: {annotations: {"+annotation+"}, ")
}
