package images

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

var (
	chartPolicy    = key(objects.ChartPolicy, "web")
	helmRepository = key(objects.HelmRepository, "charts")
)

const (
	chartSpec = `sourceRef: {name: charts}, chart: web, policy: {semver: {range: 1.x}}`
	chartMark = ` # {"$chartpolicy": "apps:web"}` + "\n"
)

func TestAChartInARegistry(t *testing.T) {
	w := newWorld(t)
	w.push("1.1.0", "1.2.0_up3", "2.0.0")
	w.put(helmRepository, `type: oci, url: "oci://REG/team/"`)
	w.put(chartPolicy, chartSpec+", interval: 1h")
	w.serve()
	w.wantReady(chartPolicy, true, "Succeeded", "Latest chart version for web resolved to 1.2.0+up3")
	w.wantEdit("version: 1.1.0"+chartMark, "version: 1.2.0+up3"+chartMark, "")
	w.wantHeld("version: 1.3.0"+chartMark, reason.WouldDowngrade)

	sign, public := w.signer()
	w.secret("keys", map[string][]byte{"ci.pub": public})
	w.put(prodGate, cosignGate+", platforms: [linux/riscv64]")
	digest := sign(w.push("1.3.0_up1"))
	w.Pushed(w.registry.Host, "team/web", "1.3.0_up1")
	w.awaitChoice(chartPolicy, "1.3.0+up1")
	w.settle(chartPolicy)
	if st := w.get(chartPolicy).(*v1alpha1.ChartPolicy).Status; *st.LatestRef != (v1alpha1.ChartRef{Name: "web", Version: "1.3.0+up1", Digest: digest}) {
		t.Errorf("latestRef = %+v", st.LatestRef)
	}
	w.wantEdit("version: 1.1.0"+chartMark, "version: 1.3.0+up1"+chartMark, reason.Unpinned)
}

func TestEachChartOfARepositoryHasItsClocks(t *testing.T) {
	w := newWorld(t)
	w.put(helmRepository, `type: oci, url: "oci://REG/team/"`)
	w.put(prodGate, "minimumAge: 2h")
	charts := []string{"web", "api"}
	for _, prefix := range []string{"old-", "new-"} {
		for _, chart := range charts {
			if prefix == "old-" {
				w.registry.Seed(t, "team/"+chart, "1.1.0")
			}
			w.put(key(objects.ChartPolicy, prefix+chart), strings.Replace(chartSpec, "web", chart, 1))
		}
		w.pass()
		w.clock.Add(int64(2 * time.Hour))
	}
	for _, chart := range charts {
		w.wantChoice(key(objects.ChartPolicy, "new-"+chart), "1.1.0")
	}
}

func TestAChartInAnIndex(t *testing.T) {
	w := newWorld(t)
	dir, signer := t.TempDir(), testpeer.NewPGPKey(t, "release")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, version := range []string{"1.1.0", "1.2.0", "1.3.0", "1.4.0"} {
		chart := filepath.Join(t.TempDir(), "web")
		must(os.Mkdir(chart, 0o700))
		must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("apiVersion: v2\nname: web\nversion: "+version), 0o600))
		archive := signer.PackageChart(t, chart)
		for _, file := range []string{archive, archive + ".prov"} {
			must(os.Rename(file, filepath.Join(dir, filepath.Base(file))))
		}
	}
	index := func() { testpeer.Run(t, exec.Command(testpeer.Need(t, "helm"), "repo", "index", dir)) }
	alter := func(version string) {
		must(os.WriteFile(filepath.Join(dir, "web-"+version+".tgz"), []byte("other bytes"), 0o600))
	}
	index()
	var fetches atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/index.yaml" {
			fetches.Add(1)
		}
		r.Header.Del("If-Modified-Since") // the index changes within a second
		http.FileServer(http.Dir(dir)).ServeHTTP(rw, r)
	}))
	defer server.Close()

	misspelt := key(objects.ChartPolicy, "misspelt")
	w.put(helmRepository, `url: "`+server.URL+`", interval: 1h`)
	w.put(chartPolicy, chartSpec)
	w.put(misspelt, `sourceRef: {name: charts}, chart: wbe, policy: {semver: {range: 1.x}}`)
	w.pass()
	w.wantChoice(chartPolicy, "1.4.0")
	w.wantReady(misspelt, false, "ReadOperationFailed", `has no chart "wbe"`)
	if fetches.Load() != 1 {
		t.Errorf("the index was fetched %d times", fetches.Load())
	}

	// An index may be stale, so it is no proof that a version is gone.
	must(os.Remove(filepath.Join(dir, "web-1.4.0.tgz")))
	index()
	w.pass()
	w.wantHeld("version: 1.4.0"+chartMark, reason.WouldDowngrade)

	must(os.Remove(filepath.Join(dir, "web-1.3.0.tgz.prov")))
	alter("1.2.0")
	w.secret("keys", map[string][]byte{"release.gpg": signer.PublicBinary})
	w.put(prodGate, "verify: {provider: helm, secretRef: {name: keys}}")
	w.serve()
	w.wantHeldBack(chartPolicy, "1.3.0 Unsigned", "1.2.0 ChartAltered")
	d := w.Decider()
	if got, _ := w.edit(d, "version: 1.0.0"+chartMark); got != "version: 1.1.0"+chartMark || d.Recheck(t.Context()) != nil {
		t.Fatalf("got %s%v", got, d.Recheck(t.Context()))
	}

	alter("1.1.0")
	if why, _ := reason.Of(d.Recheck(t.Context())); why.Code != reason.TagMoved {
		t.Errorf("Recheck = %v", why)
	}
	w.awaitChoice(chartPolicy, "")

	w.signatureGate()
	w.pass()
	w.wantReady(chartPolicy, false, "GateRefused", "provider: helm")
}

func TestAChartPolicyBorrowsNoLoginUnasked(t *testing.T) {
	w := newWorld(t)
	w.push("1.1.0")
	w.secret("login", map[string][]byte{"username": []byte("robot"), "password": []byte("secret")})
	guest := key(objects.ChartPolicy, "guests/web")
	w.put(guest, `sourceRef: {name: charts, namespace: apps}, chart: web, policy: {semver: {range: 1.x}}`)
	for spec, want := range map[string]string{
		"":                         "1.1.0",
		"secretRef: {name: login}": "",
		"secretRef: {name: login}, accessFrom: {namespaceSelectors: [{}]}": "1.1.0",
		"accessFrom: {namespaceSelectors: [{matchLabels: {a: b}}]}":        "",
	} {
		w.put(helmRepository, `type: oci, url: "oci://REG/team", `+spec)
		w.pass()
		w.wantChoice(guest, want)
	}
}

func TestAnEntryThatCannotBePulledIsNotChosen(t *testing.T) {
	w := newWorld(t)
	const sound = "package"
	entry := func(version, url string) string {
		return fmt.Sprintf("  - {name: web, version: %s, urls: [%s], digest: %x}\n", version, url, sha256.Sum256([]byte(sound)))
	}
	index := "apiVersion: v1\nentries:\n  web:\n" + entry("1.0.0", "altered") + entry("1.0.0", "sound") +
		entry("1.1.0", "") + entry("1.2.0", "s3://bucket/web") + entry("1.3.0", "altered") + entry("2.0.0", "altered")
	for patch := range 8 {
		index += entry(fmt.Sprint("1.4.", patch), "missing")
	}
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		body, found := map[string]string{"/index.yaml": index, "/sound": sound, "/altered": "other"}[r.URL.Path]
		if !found {
			rw.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(rw, body)
	}))
	defer server.Close()
	w.put(helmRepository, `url: "`+server.URL+`", interval: 1h`)
	for _, step := range [][2]string{{"2.x", ""}, {"1.x", "1.0.0"}, {"1.4.x", ""}} {
		w.put(chartPolicy, strings.Replace(chartSpec, "1.x", step[0], 1))
		w.pass()
		w.wantChoice(chartPolicy, step[1])
	}
}
