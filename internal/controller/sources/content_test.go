package sources_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/minio/minio-go/v7"
	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/storage"
)

// The tests in this file hold one rule: a source is Ready with all of its
// content and names what it left out, or else it is refused.

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write(data))
	must(0, w.Close())
	return packed.Bytes()
}

func wantContent(t *testing.T, archive []byte, want map[string]string) {
	t.Helper()
	if got := filesOf(archive); !maps.Equal(got, want) {
		t.Errorf("files = %.60q\n   want %.60q", got, want)
	}
}

// commitLinks commits symbolic links, given by name and target, and returns the revision.
func commitLinks(t *testing.T, repo *testpeer.GitRepo, links map[string]string) string {
	work := repo.Work(t, "main")
	for name, target := range links {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(work.Dir, name)), 0o755))
		must(0, os.Symlink(target, filepath.Join(work.Dir, name)))
	}
	work.Git(t, "add", ".")
	work.Git(t, "commit", "-m", "links")
	work.Git(t, "push")
	return "main@sha1:" + repo.Head(t, "main")
}

func TestBucketGivesTheStoredBytes(t *testing.T) {
	peer := testpeer.StartMinIO(t)
	text := strings.Repeat("kind: ConfigMap\n", 500)
	stored := map[string]string{"plain.yaml": text, "zipped.yaml": string(gzipped([]byte(text)))}
	stored[".sourceignore"] = string(gzipped([]byte("secret")))
	for key, content := range map[string]string{".sourceignore": "", "plain.yaml": "", "zipped.yaml": "", "secret": "s"} {
		var options minio.PutObjectOptions
		content += stored[key]
		if strings.HasPrefix(content, "\x1f\x8b") {
			options.ContentEncoding = "gzip"
		}
		must(peer.Client.PutObject(t.Context(), peer.Bucket, key, strings.NewReader(content), int64(len(content)), options))
	}
	revision := bucketRevision("plain.yaml", text, "zipped.yaml", stored["zipped.yaml"])
	login := secret("login", map[string][]byte{
		"accesskey": []byte(testpeer.MinIOUser), "secretkey": []byte(testpeer.MinIOPassword),
	})

	weaken := func(h http.Header) { h.Set("Etag", "W/"+h.Get("Etag")) }
	compress := func(h http.Header, body []byte) []byte {
		if h.Get("Content-Encoding") != "" {
			return body
		}
		weaken(h)
		h.Set("Content-Encoding", "gzip")
		return gzipped(body)
	}
	for name, c := range map[string]struct {
		// rewrite changes an object's answer. takesGzip is what its request said.
		rewrite func(takesGzip bool, h http.Header, body []byte) []byte
		refusal string
	}{
		"no proxy": {rewrite: func(_ bool, _ http.Header, body []byte) []byte { return body }},
		"a compressing proxy": {rewrite: func(takesGzip bool, h http.Header, body []byte) []byte {
			if takesGzip {
				return compress(h, body)
			}
			return body
		}},
		"a proxy with ETags of its own": {rewrite: func(_ bool, h http.Header, body []byte) []byte {
			h.Set("Etag", `W/"proxy"`)
			return body
		}},
		"Google's decompressive transcoding": {rewrite: func(takesGzip bool, h http.Header, body []byte) []byte {
			if h.Get("Content-Encoding") == "" || takesGzip {
				return body
			}
			weaken(h)
			h.Del("Content-Encoding")
			h.Set("X-Goog-Stored-Content-Encoding", "gzip")
			var plain bytes.Buffer
			must(plain.ReadFrom(must(gzip.NewReader(bytes.NewReader(body)))))
			return plain.Bytes()
		}},
		"a proxy that compresses unasked": {
			rewrite: func(_ bool, h http.Header, body []byte) []byte { return compress(h, body) },
			refusal: `"plain.yaml"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var downloads faults
			proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(peer.Endpoint)))
			front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.RawQuery != "" {
					proxy.ServeHTTP(w, r)
					return
				}
				if strings.HasSuffix(r.URL.Path, ".yaml") {
					downloads.requests.Add(1)
				}
				answer := httptest.NewRecorder()
				proxy.ServeHTTP(answer, r)
				takesGzip := strings.Contains(r.Header.Get("Accept-Encoding"), "gzip")
				body := c.rewrite(takesGzip, answer.Header(), answer.Body.Bytes())
				maps.Copy(w.Header(), answer.Header())
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
				_, _ = w.Write(body) // the client hangs up on what it refuses
			}))
			defer front.Close()
			r, obj := newRig(t), &sourcev1.Bucket{ObjectMeta: named("bucket"), Spec: sourcev1.BucketSpec{
				Provider: "generic", Endpoint: front.Listener.Addr().String(), BucketName: peer.Bucket,
				Insecure: true, Interval: hourly, SecretRef: &meta.LocalObjectReference{Name: "login"},
			}}
			r.pass(obj, login)
			if c.refusal != "" {
				r.want(obj, "Ready=False/BucketOperationFailed", c.refusal)
				return
			}
			wantContent(t, r.ready(obj, revision), stored)
			downloads.requests.Store(0)
			r.pass()
			downloads.wantRequests(t, "a poll", 0)
		})
	}
}

func TestEveryFileThatOrasPushed(t *testing.T) {
	const fluxType = "application/vnd.cncf.flux.content.v1.tar+gzip"
	r, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	dir := directoryOf(t, map[string]string{
		"web.yaml": "web", "db.yaml": "db", "twin.yaml": "db", "notes.md": "notes", "base/app.yaml": "app",
		"data.json.gz": string(gzipped([]byte("{}"))), "chart.tgz": string(gzipped(tarOf("web/Chart.yaml"))),
		"one.tar.gz": string(gzipped(tarOf("one"))), "two.tar": string(tarOf("two")), "again.tar": string(tarOf("one")),
		"broken.tar.gz": "\x1f\x8b cut short",
	})
	must(0, os.Symlink("app.yaml", filepath.Join(dir, "base/link.yaml")))
	for i, c := range []struct {
		pushed        string
		selector      sourcev1.OCILayerSelector
		files, naming string
	}{
		{pushed: "web.yaml db.yaml twin.yaml", files: "db.yaml twin.yaml web.yaml"},
		{pushed: "base web.yaml chart.tgz", files: "base/app.yaml base/link.yaml chart.tgz web.yaml"},
		{pushed: "data.json.gz base", files: "base/app.yaml base/link.yaml data.json.gz"},
		{pushed: "one.tar.gz notes.md two.tar", files: "notes.md one two"},
		{
			pushed:   "notes.md:text/markdown web.yaml:text/yaml db.yaml:text/yaml",
			selector: sourcev1.OCILayerSelector{MediaType: "text/yaml"}, files: "db.yaml web.yaml",
		},
		{pushed: "one.tar.gz:" + fluxType + " db.yaml", files: "db.yaml one"},
		{pushed: "db.yaml one.tar.gz:" + fluxType, files: "db.yaml one"},
		{
			pushed:   "one.tar.gz:" + fluxType + " db.yaml",
			selector: sourcev1.OCILayerSelector{MediaType: fluxType}, files: "one",
		},
		{pushed: "web.yaml db.yaml", selector: sourcev1.OCILayerSelector{Operation: "copy"}, naming: "db.yaml"},
		{pushed: "one.tar.gz again.tar", naming: `both hold "one"`},
		{pushed: "broken.tar.gz", naming: "tar archive"},
	} {
		tag := fmt.Sprint("v", i)
		address := peer.Host + "/config:" + tag
		program(t, dir, "oras", append([]string{"push", "--plain-http", address}, strings.Fields(c.pushed)...)...)
		obj := ociRepository(tag, peer, "config", sourcev1.OCIRepositoryRef{Tag: tag})
		obj.Spec.LayerSelector = &c.selector
		r.pass(obj)
		switch {
		case c.files != "":
			r.wantEvents(obj, "NewArtifact")
			wantFiles(t, r.download(obj), c.files)
		case c.selector.Operation == "copy":
			r.want(obj, "Ready=True/Succeeded", c.naming)
		default:
			r.want(obj, "Ready=False/OCIArtifactLayerOperationFailed", c.naming)
		}
	}

	out := t.TempDir()
	program(t, out, "oras", "pull", "--plain-http", r.server.Addr()+"/apps/ocirepository/v0:v0")
	if got := string(must(os.ReadFile(filepath.Join(out, "db.yaml")))); got != "db" {
		t.Errorf("the OCI endpoint serves db.yaml as %q", got)
	}
}

func TestUnusedLayersAreNamed(t *testing.T) {
	r, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	image := publishRaw(t, remoteAt(peer, "config"), "latest", tarOf("first"), tarOf("second"))
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{})
	r.pass(obj)
	wantFiles(t, r.ready(obj, "latest@"+image.Digest), "first")
	r.want(obj, "Ready=True/Succeeded", digest.FromBytes(tarOf("second")).String())
	r.wantEvents(obj, "NewArtifact", "ContentLeftOut")

	other := publishRaw(t, remoteAt(peer, "config"), "other", tarOf("other"))
	publishIndex(t, remoteAt(peer, "config"), image, other)
	r.pass()
	r.want(obj, "Ready=True/Succeeded", other.Digest)
}

// publishIndex pushes an index as "latest".
func publishIndex(t *testing.T, remote *registry.Remote, manifests ...registry.Descriptor) registry.Descriptor {
	return must(remote.PushManifest(t.Context(), "latest", must(json.Marshal(map[string]any{
		"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": manifests,
	}))))
}

func TestIndexWithoutAmd64(t *testing.T) {
	r, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	remote := remoteAt(peer, "config")
	attestation := publishRaw(t, remote, "attestation", []byte("{}"))
	attestation.Platform = &registry.Platform{OS: "unknown", Architecture: "unknown"}
	arm := publishRaw(t, remote, "arm", tarOf("arm"))
	arm.Platform = &registry.Platform{OS: "linux", Architecture: "arm64"}
	index := publishIndex(t, remote, attestation, arm)
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{})
	r.pass(obj)
	wantFiles(t, r.ready(obj, "latest@"+index.Digest), "arm")
}

func TestPathsThatConsumersRefuse(t *testing.T) {
	r, peer, host := newRig(t), testpeer.MemoryRegistry(t, nil), testpeer.StartGitHTTP(t, localgit.Options{})
	for i, name := range []string{`base\app.yaml`, "base../app.yaml", "base" + strings.Repeat("x", 252)} {
		tag := fmt.Sprint("v", i)
		publishRaw(t, remoteAt(peer, "config"), tag, tarOf(name))
		layer := ociRepository(tag, peer, "config", sourcev1.OCIRepositoryRef{Tag: tag})
		repo := host.Repo(t, tag)
		repo.Commit(t, "main", "odd name", map[string]string{name: "x"})
		commit := gitRepository(tag, repo, onMain)
		r.pass(layer, commit)
		r.want(layer, "Ready=False/OCIArtifactLayerOperationFailed", `"base`)
		r.want(commit, "Ready=False/ArchiveOperationFailed", `"base`)

		layer.Spec.Ignore, commit.Spec.Ignore = new("base*"), new("base*")
		r.pass(layer, commit)
		r.want(layer, "Ready=True/Succeeded", "")
		r.want(commit, "Ready=True/Succeeded", "")
	}
}

func TestDeepPathsAreRefused(t *testing.T) {
	r, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	repo := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "deep")
	for folders, condition := range map[int]string{256: "Ready=True/Succeeded", 257: "Ready=False/"} {
		name := strings.Repeat("d/", folders) + "a"
		publishRaw(t, remoteAt(peer, "config"), "latest", tarOf(name))
		repo.Commit(t, fmt.Sprint("b", folders), "deep", map[string]string{name: "x"})
		layer := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{})
		commit := gitRepository("deep", repo, gitRef{Branch: fmt.Sprint("b", folders)})
		r.pass(layer, commit)
		if folders == 256 {
			r.want(layer, condition, "")
			r.want(commit, condition, "")
			continue
		}
		r.want(layer, condition+"OCIArtifactLayerOperationFailed", "more than 256 directories deep")
		r.want(commit, condition+"GitOperationFailed", "more than 256 directories deep")
	}
}

func TestLinksInGit(t *testing.T) {
	r, host := newRig(t), testpeer.StartGitHTTP(t, localgit.Options{})
	repo, outer := host.Repo(t, "shop"), host.Repo(t, "outer")
	files := chartFiles("charts/web/", "web", "1.0.0")
	maps.Copy(files, chartFiles("charts/db/", "db", "1.0.0"))
	files["shared/service.yaml"], files["charts/web/.helmignore"] = "shared: {{ .Chart.Name }}\n", "notes\n"
	repo.Commit(t, "main", "charts", files)
	outer.Commit(t, "main", "empty", map[string]string{"README": ""})
	revision := commitLinks(t, repo, map[string]string{
		"charts/web/templates/service.yaml": "../../../shared/service.yaml",
		"charts/web/notes":                  "/nowhere",
		"charts/db/templates/lost.yaml":     "../../../../other/lost.yaml",
	})
	source, includer := gitRepository("shop", repo, onMain), gitRepository("outer", outer, onMain)
	source.Spec.Ignore = new("/shared")
	includer.Spec.Include = []sourcev1.GitRepositoryInclude{
		{GitRepositoryRef: meta.LocalObjectReference{Name: "shop"}, FromPath: "charts", ToPath: "vendor"},
	}
	web, db := helmChart("web", source, "charts/web", "*"), helmChart("db", source, "charts/db", "*")
	included := helmChart("included", includer, "vendor/db", "*")
	r.pass(source, includer, web, db, included)

	if got := filesOf(r.ready(source, revision))["charts/web/templates/service.yaml"]; got != files["shared/service.yaml"] {
		t.Errorf("the link is packed as %q", got)
	}
	r.want(source, "Ready=True/Succeeded", "charts/db/templates/lost.yaml")
	r.wantEvents(source, "NewArtifact", "ContentLeftOut")
	home := directoryOf(t, map[string]string{"web.tgz": string(r.ready(web, "1.0.0"))})
	if out := program(t, home, "helm", "template", "web.tgz"); !strings.Contains(out, "shared: web") {
		t.Errorf("helm template:\n%s", out)
	}
	r.want(db, "Ready=False/InvalidChartReference", "charts/db/templates/lost.yaml")
	r.want(included, "Ready=False/InvalidChartReference", "vendor/db/templates/lost.yaml")

	r = r.restart()
	r.pass()
	r.want(source, "Ready=True/Succeeded", "charts/db/templates/lost.yaml")
	r.wantEvents(source)
}

func TestSubmodulesThatAreNotFetchedAreNamed(t *testing.T) {
	r, host := newRig(t), testpeer.StartGitHTTP(t, localgit.Options{})
	repo, lib, outer := host.Repo(t, "shop"), host.Repo(t, "lib"), host.Repo(t, "outer")
	pinned := lib.Commit(t, "main", "lib", chartFiles("", "sub", "1.0.0"))
	outer.Commit(t, "main", "empty", map[string]string{"README": ""})
	files := chartFiles("web/", "web", "1.0.0")
	files[".gitmodules"] = "[submodule \"sub\"]\npath = web/charts/sub\nurl = " + lib.URL + "\n"
	repo.Commit(t, "main", "chart", files)
	work := repo.Work(t, "main")
	work.Git(t, "update-index", "--add", "--cacheinfo", "160000,"+pinned+",web/charts/sub")
	work.Git(t, "commit", "-m", "submodule")
	work.Git(t, "push")
	source, includer := gitRepository("shop", repo, onMain), gitRepository("outer", outer, onMain)
	includer.Spec.Include = []sourcev1.GitRepositoryInclude{{GitRepositoryRef: meta.LocalObjectReference{Name: "shop"}}}
	web, sub := helmChart("web", source, "web", "*"), helmChart("sub", source, "web/charts/sub", "*")
	r.pass(source, includer, web, sub)
	r.want(source, "Ready=True/Succeeded", `left out: "web/charts/sub" (a submodule`)
	r.want(includer, "Ready=True/Succeeded", `left out: "shop/web/charts/sub" (a submodule`)
	r.wantEvents(source, "NewArtifact", "ContentLeftOut")
	r.want(web, "Ready=False/InvalidChartReference", "recurseSubmodules")
	r.want(sub, "Ready=False/InvalidChartReference", "recurseSubmodules")
	for _, obj := range []objects.Object{source, includer} {
		plain := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(r.download(obj))))))
		if !bytes.Contains(plain, []byte("web/charts/sub\x00")) {
			t.Errorf("%s lacks the submodule's empty directory", obj.GetName())
		}
	}

	work.Git(t, "commit", "--allow-empty", "-m", "later")
	work.Git(t, "push")
	r.pass()
	r.wantEvents(source, "NewArtifact")

	for _, mend := range []func(){
		func() { source.Spec.Ignore = new("/web/charts/sub/") },
		func() { source.Spec.Ignore, source.Spec.RecurseSubmodules = nil, true },
	} {
		mend()
		r.pass(source)
		r.ready(web, "1.0.0")
		if lacks := r.LeftOut(objects.KeyOf(source)); len(lacks) > 0 {
			t.Errorf("left out: %s", lacks)
		}
	}
	r.ready(sub, "1.0.0")
}

func TestLinksInALayer(t *testing.T) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for name, target := range map[string]string{"prod": "base", "passwd": "/etc/passwd"} {
		must(0, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
	}
	must(0, w.WriteHeader(&tar.Header{Name: "base/app.yaml"}))
	must(0, w.Close())
	r, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	pushed := publishRaw(t, remoteAt(peer, "config"), "latest", layer.Bytes())
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{})
	r.pass(obj)
	wantFiles(t, r.ready(obj, "latest@"+pushed.Digest), "base/app.yaml prod/app.yaml")
	r.want(obj, "Ready=True/Succeeded", "passwd")
}

func TestChartsInGitGetEveryDependency(t *testing.T) {
	m := newMuseum(t, "1.0.0", "2.0.0")
	files := map[string]string{}
	add := func(dir, name, version, dependencies string) {
		files[dir+"/Chart.yaml"] = fmt.Sprintf("{apiVersion: v2, name: %s, version: %s, dependencies: [%s]}", name, version, dependencies)
		files[dir+"/templates/cm.yaml"] = "chart: {{ .Chart.Name }} {{ .Chart.Version }} from " + dir
	}
	add("vendored", "app", "1.0.0", fmt.Sprintf(
		"{name: web, version: 1.0.0, repository: %[1]q}, {name: web, version: 2.0.0, alias: next, repository: %[1]q}", m.url))
	add("vendored/charts/web", "web", "1.0.0", "")
	add("twins", "app", "1.0.0", `{name: service, version: 0.1.0, alias: api, repository: "file://../api"},
		{name: service, version: 0.1.0, alias: worker, repository: "file://../worker"}`)
	add("api", "service", "0.1.0", "")
	add("worker", "service", "0.1.0", "")
	add("nested", "app", "1.0.0", `{name: middle, version: 1.x, repository: "file://../libs/middle"}`)
	add("libs/middle", "middle", "1.0.0", `{name: service, version: 0.x, repository: "file://../../api"}`)
	r, repo := newRig(t), testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "shop")
	repo.Commit(t, "main", "charts", files)
	source := gitRepository("shop", repo, onMain)

	for dir, wanted := range map[string][]string{
		"vendored": {"web 1.0.0 from vendored/charts/web", "chart: next"},
		"twins":    {"api 0.1.0 from api", "worker 0.1.0 from worker"},
		"nested":   {"middle 1.0.0 from libs/middle", "service 0.1.0 from api"},
	} {
		chart := helmChart(dir, source, dir, "*")
		r.pass(source, chart)
		home := directoryOf(t, map[string]string{"app.tgz": string(r.ready(chart, "1.0.0"))})
		out := program(t, home, "helm", "template", "app.tgz")
		for _, want := range wanted {
			if strings.Count(out, want) != 1 || strings.Count(out, "chart: ") != 3 {
				t.Errorf("%s does not render %q once among three charts:\n%s", dir, want, out)
			}
		}
	}
}

func TestAStaleIndexEntryHidesNoGoodOne(t *testing.T) {
	r, m := newRig(t), newMuseum(t, "1.0.0")
	archive := m.file("web-1.0.0.tgz")
	index := "apiVersion: v1\nentries:\n  web:\n  - {apiVersion: v2, name: web, version: 1.1.0, urls: []}\n"
	for _, entry := range []struct {
		sum digest.Digest
		url string
	}{{digest.FromString("stale"), "web-1.0.0.tgz"}, {digest.FromString("gone"), "gone.tgz"}, {digest.FromBytes(archive), "web-1.0.0.tgz"}} {
		index += fmt.Sprintf("  - {apiVersion: v2, name: web, version: 1.0.0, digest: %s, urls: [%s]}\n", entry.sum.Encoded(), entry.url)
	}
	must(0, os.WriteFile(filepath.Join(m.dir, "index.yaml"), []byte(index), 0o644))
	repo := helmRepository("charts", m.url)
	for name, version := range map[string]string{"exact": "1.0.0", "range": "1.x"} {
		chart := helmChart(name, repo, "web", version)
		r.pass(repo, chart)
		r.want(chart, "Ready=True/ChartPullSucceeded", "version '1.0.0'")
		if !bytes.Equal(r.download(chart), archive) {
			t.Errorf("%s: the artifact is not the upstream's package", name)
		}
	}
}

func TestChartTagsWithAV(t *testing.T) {
	r, m, peer := newRig(t), newMuseum(t, "v1.1.0", "v1.2.0"), testpeer.MemoryRegistry(t, nil)
	for _, version := range []string{"v1.1.0", "v1.2.0"} {
		program(t, m.dir, "helm", "push", "--plain-http", "web-"+version+".tgz", "oci://"+peer.Host+"/charts")
	}
	repo := helmRepository("charts", "oci://"+peer.Host+"/charts")
	ranged, exact := helmChart("range", repo, "web", "1.x"), helmChart("exact", repo, "web", "1.1.0")
	r.pass(repo, ranged, exact)
	if !bytes.Equal(r.ready(ranged, "v1.2.0"), m.file("web-v1.2.0.tgz")) || !bytes.Equal(r.ready(exact, "1.1.0"), m.file("web-v1.1.0.tgz")) {
		t.Error("the artifact is not the upstream's package")
	}
}

func TestWhatAnEarlierReleasePackedIsMended(t *testing.T) {
	var upstream faults
	r, peer := newRig(t), testpeer.MemoryRegistry(t, upstream.wrap)
	dir := directoryOf(t, map[string]string{"web.yaml": "web", "db.yaml": "db"})
	program(t, dir, "oras", "push", "--plain-http", peer.Host+"/config:v1", "web.yaml", "db.yaml")
	revision := must(remoteAt(peer, "config").Resolve(t.Context(), "v1")).Digest
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{Digest: revision})
	r.pass(obj)

	// Such a record has no "packing" among its notes, and its artifact has the first file only.
	store := must(storage.Open(t.Context(), r.location, storage.Options{}))
	records := catalog.New(store, catalog.Options{})
	entry, _ := r.engine.Get(objects.KeyOf(obj))
	record := must(records.Get(t.Context(), entry))
	old := *record.Current()
	old.Notes = []byte("{}")
	old.Blob = must(store.PutBlob(t.Context(), func(w io.Writer) error {
		_, err := w.Write(gzipped(tarOf("web.yaml")))
		return err
	}))
	record.Versions = nil
	record.Add(old)
	must(0, errors.Join(records.Put(t.Context(), record), store.Close()))

	upstream.refuse(http.StatusForbidden, "/")
	r = r.restart()
	r.pass()
	wantFiles(t, r.ready(obj, revision), "web.yaml")
	upstream.refuse(0)
	r.pass()
	wantFiles(t, r.ready(obj, revision), "db.yaml web.yaml")
	upstream.requests.Store(0)
	r.pass()
	upstream.wantRequests(t, "a later run", 0)
}
