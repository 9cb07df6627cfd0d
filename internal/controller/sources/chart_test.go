package sources_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/controller/sources"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

func chartFiles(dir, name, version string) map[string]string {
	return map[string]string{
		dir + "Chart.yaml":        fmt.Sprintf("apiVersion: v2\nname: %s\nversion: %s\n", name, version),
		dir + "values.yaml":       "replicas: 1\nimage: web\n",
		dir + "prod.yaml":         "replicas: 3\n",
		dir + "templates/cm.yaml": "chart: {{ .Chart.Name }}\n",
	}
}

func helmRepository(name, url string) *sourcev1.HelmRepository {
	obj := &sourcev1.HelmRepository{ObjectMeta: named(name), Spec: sourcev1.HelmRepositorySpec{URL: url, Interval: hourly}}
	if strings.HasPrefix(url, "oci://") {
		obj.Spec.Type, obj.Spec.Insecure = "oci", true
	}
	return obj
}

func helmChart(name string, source objects.Object, chart, version string) *sourcev1.HelmChart {
	return &sourcev1.HelmChart{ObjectMeta: named(name), Spec: sourcev1.HelmChartSpec{
		Chart: chart, Version: version, Interval: hourly, ReconcileStrategy: "ChartVersion",
		SourceRef: sourcev1.LocalHelmChartSourceReference{Kind: string(objects.KeyOf(source).Kind), Name: source.GetName()},
	}}
}

// museum is an HTTP Helm repository that the helm program fills.
type museum struct {
	faults
	t        *testing.T
	dir, url string
}

func newMuseum(t *testing.T, versions ...string) *museum {
	m := &museum{t: t, dir: t.TempDir()}
	// Times are in seconds, so the server would answer 304 for a file that has just changed.
	server := httptest.NewServer(m.wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("If-Modified-Since")
		http.FileServer(http.Dir(m.dir)).ServeHTTP(w, r)
	})))
	t.Cleanup(server.Close)
	m.url = server.URL
	m.add(versions...)
	return m
}

// add packages versions of the chart "web", and writes the index.
func (m *museum) add(versions ...string) {
	for _, version := range versions {
		program(m.t, m.dir, "helm", "package", directoryOf(m.t, chartFiles("", "web", version)))
	}
	program(m.t, m.dir, "helm", "repo", "index", ".")
}

func (m *museum) file(name string) []byte { return must(os.ReadFile(filepath.Join(m.dir, name))) }

func (r *rig) servedIndex() string {
	_, index := get(r.server.URL() + "/helm/" + namespace + "/index.yaml")
	return string(index)
}

func TestChartFromAnIndex(t *testing.T) {
	r, m := newRig(t), newMuseum(t, "1.0.0", "1.1.0", "2.0.0")
	repo := helmRepository("charts", m.url)
	chart, tuned := helmChart("web", repo, "web", "1.x"), helmChart("tuned", repo, "web", "*")
	tuned.Spec.ValuesFiles, tuned.Spec.IgnoreMissingValuesFiles = []string{"values.yaml", "absent.yaml", "prod.yaml"}, true
	r.pass(chart)
	r.want(chart, "FetchFailed=True/SourceUnavailable", "HelmRepository apps/charts")

	r.pass(repo, tuned)
	m.wantRequests(t, "an index and two charts", 3)
	indexRevision := digest.FromBytes(m.file("index.yaml")).String()
	if index := r.ready(repo, indexRevision); !json.Valid(index) || !strings.HasSuffix(now(r, repo).Status.URL, "/index.yaml") {
		t.Errorf("index at %s = %s", now(r, repo).Status.URL, index)
	}
	r.want(repo, "Ready=True/Succeeded", "stored artifact: revision '"+indexRevision+"'")
	if !bytes.Equal(r.ready(chart, "1.1.0"), m.file("web-1.1.0.tgz")) || !strings.HasSuffix(r.artifact(chart).URL, "/web-1.1.0.tgz") {
		t.Errorf("%s is not the upstream's package", r.artifact(chart).URL)
	}
	r.want(chart, "Ready=True/ChartPullSucceeded", "pulled 'web' chart with version '1.1.0'")
	r.wantEvents(chart, "ChartPullSucceeded")
	if got := filesOf(r.ready(tuned, "2.0.0+1"))["web/values.yaml"]; got != "image: web\nreplicas: 3\n" {
		t.Errorf("values.yaml = %q", got)
	}
	r.want(tuned, "ArtifactInStorage=True/ChartPackageSucceeded", "packaged 'web' chart with version '2.0.0+1' and merged values files [values.yaml prod.yaml]")
	if s := now(r, tuned).Status; s.ObservedChartName != "web" || s.ObservedSourceArtifactRevision != indexRevision || !slices.Equal(s.ObservedValuesFiles, []string{"values.yaml", "prod.yaml"}) {
		t.Errorf("status = %+v", s)
	}

	home := t.TempDir()
	program(t, home, "helm", "pull", "--repo", r.server.URL()+"/helm/"+namespace, "web", "--version", "1.1.0")
	if !bytes.Equal(must(os.ReadFile(filepath.Join(home, "web-1.1.0.tgz"))), m.file("web-1.1.0.tgz")) {
		t.Error("helm pulled other bytes")
	}

	r = r.restart()
	r.pass()
	m.wantRequests(t, "a restart", 1)
	r.wantEvents(chart)

	m.add("1.2.0")
	r.pass(tuned)
	r.ready(chart, "1.2.0")
	r.ready(tuned, "2.0.0+2")

	// A chart needs only the stored index.
	m.refuse(http.StatusForbidden, "index.yaml")
	chart.Spec.Version, chart.Spec.ValuesFiles = "1.0.0", []string{"./values.yaml"}
	r.pass(chart)
	r.want(repo, "FetchFailed=True/Failed", "")
	r.ready(chart, "1.0.0")
}

func TestChartRefusals(t *testing.T) {
	m := newMuseum(t, "1.0.0", "2.0.0")
	must(0, os.WriteFile(filepath.Join(m.dir, "web-2.0.0.tgz"), m.file("web-1.0.0.tgz"), 0o644))
	must(0, os.MkdirAll(filepath.Join(m.dir, "site"), 0o755))
	must(0, os.WriteFile(filepath.Join(m.dir, "site/index.yaml"), []byte("<html>Sign in</html>"), 0o644))
	type (
		repo  = sourcev1.HelmRepositorySpec
		chart = sourcev1.HelmChartSpec
	)
	const noSource = "FetchFailed=True/NoSourceArtifact"
	for name, c := range map[string]struct {
		change                  func(*repo, *chart, *artifacts.Limits)
		onRepo, onChart, detail string
	}{
		"no such version": {func(_ *repo, c *chart, _ *artifacts.Limits) { c.Version = "9.x" }, "", "Stalled=True/InvalidChartReference", "9.x"},
		"changed bytes":   {func(_ *repo, c *chart, _ *artifacts.Limits) { c.Version = "2.0.0" }, "", "FetchFailed=True/ChartPullError", "sha256:"},
		"values file":     {func(_ *repo, c *chart, _ *artifacts.Limits) { c.ValuesFiles = []string{"x.yaml"} }, "", "BuildFailed=True/ValuesFilesError", "x.yaml"},
		"chart size":      {func(_ *repo, _ *chart, l *artifacts.Limits) { l.ChartBytes = 99 }, "", "FetchFailed=True/ChartPullError", "--max-chart-bytes"},
		"index size":      {func(_ *repo, _ *chart, l *artifacts.Limits) { l.IndexBytes = 99 }, "Ready=False/Failed", noSource, "--max-index-bytes"},
		"no index":        {func(r *repo, _ *chart, _ *artifacts.Limits) { r.URL += "/site" }, "Ready=False/IndexationFailed", noSource, ""},
		"oci but no type": {func(r *repo, _ *chart, _ *artifacts.Limits) { r.URL = "oci://127.0.0.1:1" }, "Stalled=True/URLInvalid", noSource, "spec.type"},
		"cosign over HTTP": {func(_ *repo, c *chart, _ *artifacts.Limits) {
			c.Verify = &sourcev1.HelmChartVerification{Provider: "cosign", SecretRef: &meta.LocalObjectReference{Name: "keys"}}
		}, "", "Ready=False/ChartVerificationError", v1alpha1.ProvenanceSecretAnnotation},
	} {
		t.Run(name, func(t *testing.T) {
			source := helmRepository("charts", m.url)
			obj := helmChart("web", source, "web", "1.0.0")
			r := newRig(t, func(_ *rig, o *sources.Options) { c.change(&source.Spec, &obj.Spec, &o.Limits) })
			r.pass(source, obj, keys(must(localsign.NewKey()).PublicPEM()))
			if c.onRepo != "" {
				r.want(source, c.onRepo, c.detail)
				r.wantEvents(obj)
				c.detail = ""
			}
			if r.want(obj, c.onChart, c.detail); r.artifact(obj) != nil || len(r.blobFiles()) > 1 {
				t.Errorf("stored more than the index: %q", r.blobFiles())
			}
		})
	}
}

func TestChartFromARegistry(t *testing.T) {
	r, m, peer, key := newRig(t), newMuseum(t, "1.0.0", "1.1.0+build.5", "1.2.0"), testpeer.StartRegistry(t, testpeer.RegistryOptions{}), testpeer.NewCosignKey(t)
	push := func(version string) {
		program(t, m.dir, "helm", "push", "--plain-http", "web-"+version+".tgz", "oci://"+peer.Host+"/charts")
	}
	push("1.0.0")
	push("1.1.0+build.5")
	signed := must(remoteAt(peer, "charts/web").Resolve(t.Context(), "1.1.0_build.5")).Digest
	key.SignBundle(t, peer.Host+"/charts/web@"+signed)
	repo := helmRepository("charts", "oci://"+peer.Host+"/charts/")
	chart, exact, absent := helmChart("web", repo, "web", "1.x"), helmChart("exact", repo, "web", "1.0.0"), helmChart("absent", repo, "web", "9.x")
	chart.Spec.Verify = &sourcev1.HelmChartVerification{Provider: "cosign", SecretRef: &meta.LocalObjectReference{Name: "keys"}}
	exact.Spec.ValuesFiles = []string{"prod.yaml"}
	asLayer := ociRepository("layer", peer, "charts/web", sourcev1.OCIRepositoryRef{SemVer: "1.x"})
	asLayer.Namespace, asLayer.Spec.LayerSelector = "other", &sourcev1.OCILayerSelector{MediaType: artifacts.ChartLayerType, Operation: "copy"}
	r.pass(repo, chart, exact, absent, asLayer, keys(key.Public))

	want := m.file("web-1.1.0+build.5.tgz")
	if !bytes.Equal(r.ready(chart, "1.1.0+build.5"), want) || !bytes.Equal(r.ready(asLayer, "1.1.0_build.5@"+signed), want) {
		t.Error("the artifact is not the upstream's package")
	}
	if _, index := get(r.server.URL() + "/helm/other/index.yaml"); !bytes.Contains(index, []byte("1.1.0+build.5")) {
		t.Errorf("an OCIRepository's chart is not in its namespace's index: %s", index)
	}
	r.want(chart, "SourceVerified=True/Succeeded", "verified signature of version 1.1.0+build.5")
	r.ready(exact, "1.0.0+1")
	r.want(absent, "Ready=False/ChartPullError", "9.x")
	r.want(absent, "Stalled=absent", "")
	r.want(repo, "Ready=absent", "")

	home, mirrored := t.TempDir(), r.server.Addr()+"/apps/helmchart/web"
	program(t, home, "helm", "pull", "--plain-http", "oci://"+mirrored, "--version", "1.x")
	if !bytes.Equal(must(os.ReadFile(filepath.Join(home, "web-1.1.0+build.5.tgz"))), want) {
		t.Error("helm pulled other bytes")
	}
	key.Verify(t, mirrored+"@"+signed)

	push("1.2.0")
	r.door.Delete(objects.KeyOf(asLayer))
	r.pass()
	r.want(chart, "Ready=False/ChartVerificationError", "")
	r.want(chart, "SourceVerified=False/VerificationError", "")
	if _, stored := r.blobFiles()[digest.FromBytes(m.file("web-1.2.0.tgz")).String()]; stored || !bytes.Equal(r.download(chart), want) {
		t.Error("the unsigned chart is stored")
	}

	t.Run("named by an index", func(t *testing.T) {
		index := func(sum digest.Digest) {
			text := fmt.Sprintf("apiVersion: v1\nentries:\n  web:\n  - {apiVersion: v2, name: web, version: 1.0.0, digest: %s, urls: [\"oci://%s/charts/web:1.0.0\"]}\n", sum.Encoded(), peer.Host)
			must(0, os.WriteFile(filepath.Join(m.dir, "index.yaml"), []byte(text), 0o644))
		}
		r, repo := newRig(t), helmRepository("charts", m.url)
		chart := helmChart("web", repo, "web", "*")
		index(digest.FromString("other"))
		r.pass(repo, chart)
		r.want(chart, "Ready=False/ChartPullError", "in the index")
		index(digest.FromBytes(m.file("web-1.0.0.tgz")))
		r.pass()
		r.ready(chart, "1.0.0")
	})
}

func TestChartProvenance(t *testing.T) {
	m, key, stranger := newMuseum(t, "2.0.0", "3.0.0"), testpeer.NewPGPKey(t, "alice"), testpeer.NewPGPKey(t, "mallory")
	peer := testpeer.StartRegistry(t, testpeer.RegistryOptions{})
	for _, version := range []string{"1.0.0", "3.0.0"} {
		files := chartFiles("web/", "web", version)
		files["web/signed"] = "yes"
		archive := key.PackageChart(t, filepath.Join(directoryOf(t, files), "web"))
		must(0, os.Rename(archive+".prov", filepath.Join(m.dir, filepath.Base(archive)+".prov")))
		if version == "1.0.0" { // 3.0.0 keeps the bytes that were not signed
			must(0, os.Rename(archive, filepath.Join(m.dir, filepath.Base(archive))))
		}
	}
	m.add()
	for _, version := range []string{"1.0.0", "2.0.0", "3.0.0"} {
		program(t, m.dir, "helm", "push", "--plain-http", "web-"+version+".tgz", "oci://"+peer.Host+"/charts")
	}

	for _, url := range []string{m.url, "oci://" + peer.Host + "/charts"} {
		r, repo := newRig(t), helmRepository("charts", url)
		charts := map[string]*sourcev1.HelmChart{}
		for name, version := range map[string]string{"signed": "1.0.0", "unsigned": "2.0.0", "changed": "3.0.0"} {
			charts[name] = helmChart(name, repo, "web", version)
			charts[name].Annotations = map[string]string{v1alpha1.ProvenanceSecretAnnotation: "keyring"}
		}
		r.pass(repo, charts["signed"], charts["unsigned"], charts["changed"], secret("keyring", map[string][]byte{"alice.asc": key.Public}))
		r.ready(charts["signed"], "1.0.0")
		r.want(charts["signed"], "SourceVerified=True/Succeeded", "alice")
		for _, name := range []string{"unsigned", "changed"} {
			r.want(charts[name], "Ready=False/ChartVerificationError", "")
			if _, stored := r.blobFiles()[digest.FromBytes(m.file("web-"+charts[name].Spec.Version+".tgz")).String()]; stored {
				t.Errorf("the %s chart is stored", name)
			}
		}
		home := directoryOf(t, map[string]string{"keyring": string(key.PublicBinary)})
		program(t, home, "helm", "pull", "--verify", "--keyring", "keyring", "--repo", r.server.URL()+"/helm/"+namespace, "web")

		r.pass(secret("keyring", map[string][]byte{"mallory.asc": stranger.Public}))
		r.want(charts["signed"], "SourceVerified=False/VerificationError", "")
		if r.download(charts["signed"]); strings.Contains(r.servedIndex(), "1.0.0") {
			t.Error("the chart stays in the Helm repository without its key")
		}
	}
}

func TestChartFromGit(t *testing.T) {
	r, m, repo := newRig(t), newMuseum(t, "1.0.0", "1.5.0"), testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "shop")
	m.set(func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password != "s3cret" {
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}
		return false
	})
	files := chartFiles("charts/shop/", "shop", "0.1.0")
	maps.Copy(files, chartFiles("charts/lib/", "lib", "2.0.0"))
	files["charts/shop/Chart.yaml"] += "dependencies:\n- {name: lib, version: 2.x, repository: \"file://../lib\"}\n- {name: web, version: 1.x, repository: \"" + m.url + "/\"}\n"
	commit := repo.Commit(t, "main", "charts", files)
	source, museum := gitRepository("shop", repo, onMain), helmRepository("museum", m.url)
	museum.Spec.SecretRef = &meta.LocalObjectReference{Name: "login"}
	plain, following := helmChart("plain", source, "./charts/shop", "*"), helmChart("following", source, "charts/shop", "*")
	following.Spec.ReconcileStrategy, following.Spec.ValuesFiles = "Revision", []string{"./charts/shop/prod.yaml"}
	absent := helmChart("absent", source, "charts/none", "*")

	r.pass(source, plain, following, absent)
	r.want(plain, "BuildFailed=True/DependencyBuildError", "dependency 'web'")
	r.want(absent, "Stalled=True/InvalidChartReference", "charts/none")

	r.pass(museum, secret("login", map[string][]byte{"username": []byte("me"), "password": []byte("s3cret")}))
	first := r.ready(plain, "0.1.0")
	r.want(plain, "Ready=True/ChartPackageSucceeded", "packaged 'shop' chart with version '0.1.0'")
	r.ready(following, "0.1.0+"+commit[:12]+".1")
	if out := program(t, directoryOf(t, map[string]string{"shop.tgz": string(first)}), "helm", "template", "shop.tgz"); strings.Count(out, "chart: ") != 3 {
		t.Errorf("helm template:\n%s", out)
	}

	commit = repo.Commit(t, "main", "no new version", map[string]string{"charts/shop/extra": "x"})
	r.pass()
	if !bytes.Equal(r.ready(plain, "0.1.0"), first) || now(r, plain).Status.ObservedSourceArtifactRevision != "main@sha1:"+commit {
		t.Errorf("ChartVersion noticed new content; status = %+v", now(r, plain).Status)
	}
	if _, ok := filesOf(r.ready(following, "0.1.0+"+commit[:12]+".1"))["shop/extra"]; !ok {
		t.Error("Revision missed new content")
	}

	// Asking for a signature that the source lacks withdraws what was built from it.
	if !strings.Contains(r.servedIndex(), "shop") {
		t.Errorf("index = %s", r.servedIndex())
	}
	source.Spec.Verification = &sourcev1.GitRepositoryVerification{Mode: "HEAD", SecretRef: meta.LocalObjectReference{Name: "keys"}}
	r.pass(source, secret("keys", map[string][]byte{"bob.sshpub": testpeer.NewSSHSigningKey(t).Public}))
	if !bytes.Equal(r.download(plain), first) || strings.Contains(r.servedIndex(), "shop") {
		t.Errorf("index = %s", r.servedIndex())
	}
}
