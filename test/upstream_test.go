package test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// A tally notes the requests that a server gets.
type tally struct {
	mu       sync.Mutex
	requests []tallied
}

type tallied struct {
	target, login string
	at            time.Time
}

func (c *tally) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		c.mu.Lock()
		c.requests = append(c.requests, tallied{r.URL.RequestURI(), user + ":" + password, time.Now()})
		c.mu.Unlock()
		next.ServeHTTP(w, r)
	})
}

// of returns the requests whose target or login holds part.
func (c *tally) of(part string) (found []tallied) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.requests {
		if strings.Contains(r.target+" "+r.login, part) {
			found = append(found, r)
		}
	}
	return found
}

// indexedCharts packages versions of the chart "web" into a folder, and has helm index it.
func indexedCharts(t *testing.T, baseURL string, versions ...string) (dir string) {
	p := publisher{User: harness.NewUser(t)}
	dir = t.TempDir()
	for _, version := range versions {
		chart := "apiVersion: v2\nname: web\nversion: " + version
		harness.WriteFiles(t, p.Home, map[string]string{"web/Chart.yaml": chart})
		p.run(t, "helm", "package", "web", "--destination", dir)
	}
	p.run(t, "helm", "repo", "index", dir, "--url", baseURL)
	return dir
}

func serveOnLoopback(t *testing.T, handler http.Handler) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// chartObjects returns a HelmChart and a ChartPolicy for 1.x of "web", in the HelmRepository of their name.
func chartObjects(name string) string {
	return harness.Object(objects.HelmChart, name,
		"chart: web, version: 1.x, sourceRef: {kind: HelmRepository, name: %s}, interval: 1h", name) +
		harness.Object(objects.ChartPolicy, name,
			"chart: web, sourceRef: {name: %s}, policy: {semver: {range: 1.x}}", name)
}

func markedChart(policy, version string) string {
	return fmt.Sprintf("%s: %s # {\"$chartpolicy\": \"apps:%s\"}\n", policy, version, policy)
}

func rangeOver(name, host, interval string) string {
	return harness.Object(objects.OCIRepository, name,
		"url: 'oci://%s/team/web', ref: {semver: 1.x}, interval: %s", host, interval)
}

func TestAForksWebhookWakesItsGitRepository(t *testing.T) {
	t.Parallel()
	origin := newShop(t)
	fork := origin.git.Repo(t, "fork")
	fork.Commit(t, "main", "Fork", map[string]string{"trial.yaml": "a: 0\n"})
	door := harness.NewFiles(t)
	door.Apply(t, "objects", harness.Object(objects.GitRepository, "fleet",
		"url: %q, ref: {branch: main}, interval: 1h", origin.repo.URL))
	server := harness.NewUser(t).Serve(t, door, "--git-url", origin.repo.URL+"="+fork.URL)
	server.AwaitReady(t, objects.GitRepository, "fleet", "")

	commit := fork.Commit(t, "main", "Try something", map[string]string{"trial.yaml": "a: 1\n"})
	harness.Contains(t, gitHook(t, server, fork.URL, "refs/heads/main"), `"woken":1`)
	server.AwaitReady(t, objects.GitRepository, "fleet", commit)
}

func TestAnEventUnderAnInnerNameWakesEveryKind(t *testing.T) {
	t.Parallel()
	registry, door := testpeer.MemoryRegistry(t, nil), harness.NewFiles(t)
	p := publisher{harness.NewUser(t), registry.Host}
	p.folder(t, "team/web", "1.0.0", "a: 1\n")
	door.Apply(t, "objects", harness.Image(registry.Host, "web", "1.x")+rangeOver("web", registry.Host, "1h"))
	server := p.Serve(t, door)
	server.AwaitReady(t, objects.OCIRepository, "web", "1.0.0")
	server.AwaitReady(t, objects.ImagePolicy, "web", "1.0.0")

	p.folder(t, "team/web", "1.1.0", "a: 2\n")
	const event = `{"events": [{"action": "push", "target": {"repository": "team/web", "tag": "1.1.0"},
		"request": {"host": "registry.inner.invalid:5000"}}]}`
	request, err := http.NewRequest(http.MethodPost, server.HookURL(), strings.NewReader(event))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+harness.HookToken)
	_, answer := harness.Do(t, request)
	harness.Contains(t, answer, `"woken":2`)
	server.AwaitReady(t, objects.ImagePolicy, "web", "1.1.0")
	server.AwaitReady(t, objects.OCIRepository, "web", "1.1.0")
}

func TestTwentyServedRangesCostOneList(t *testing.T) {
	t.Parallel()
	var asked tally
	registry, door := testpeer.MemoryRegistry(t, asked.wrap), harness.NewFiles(t)
	p := publisher{harness.NewUser(t), registry.Host}
	twenty := func(interval string) (yaml string) {
		for i := range 20 {
			yaml += rangeOver(fmt.Sprint("range-", i), registry.Host, interval)
		}
		return yaml
	}
	p.folder(t, "team/web", "1.0.0", "a: 1\n")
	door.Apply(t, "objects", twenty("1h"))
	server := p.Serve(t, door)
	wantLists := func(version string, want int) {
		t.Helper()
		for i := range 20 {
			server.AwaitReady(t, objects.OCIRepository, fmt.Sprint("range-", i), version)
		}
		if got := len(asked.of("/tags/list")); got != want {
			t.Fatalf("%d lists of tags up to %s, want %d", got, version, want)
		}
	}
	wantLists("1.0.0", 1)
	p.folder(t, "team/web", "1.1.0", "a: 2\n")
	server.Hook(t, registry.Host, "team/web", "1.1.0")
	wantLists("1.1.0", 2)

	// A slow machine only lengthens the pauses.
	door.Apply(t, "objects", twenty("1s"))
	testpeer.Eventually(t, "some intervals", func() bool { return len(asked.of("/tags/list")) >= 6 })
	lists := asked.of("/tags/list")[2:]
	for i := 1; i < len(lists); i++ {
		if pause := lists[i].at.Sub(lists[i-1].at); pause < time.Second {
			t.Errorf("two lists came %s apart, within one interval", pause)
		}
	}
}

func TestARepositoryThatIsServedAndBumpedIsDownloadedOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var noise strings.Builder
	for range 20_000 {
		noise.WriteString("# " + rand.Text() + "\n")
	}
	s.repo.Commit(t, "main", "Add a large file", map[string]string{"apps/large.yaml": noise.String()})
	traffic := func(jobs string) int64 {
		_, before := s.git.Traffic()
		harness.NewUser(t).Expect(t, 0, "run", "-f", objectsIn(t, s.objects), "--controllers", jobs)
		_, after := s.git.Traffic()
		return after - before
	}
	once, both := traffic("sources"), traffic("images,sources")
	s.expect(t, "main", "1.1.0")
	if both > once*3/2 {
		t.Errorf("serving took %d bytes, and serving and bumping %d", once, both)
	}
}

func TestAChartPolicyAndAHelmChartReadOneIndexAlike(t *testing.T) {
	t.Parallel()
	var asked tally
	s, door := newShop(t), harness.NewFiles(t)
	dir := indexedCharts(t, "", "1.0.0+9", "1.0.0+10", "1.0.0+11")
	url := serveOnLoopback(t, asked.wrap(http.FileServer(http.Dir(dir))))
	s.repo.Commit(t, "main", "Deploy a chart", map[string]string{"apps/chart.yaml": markedChart("charts", "1.0.0+11")})
	door.Apply(t, "objects", s.objects+chartObjects("charts")+
		harness.Object(objects.HelmRepository, "charts", "url: %q, interval: 1h", url))
	wantDownloads := func(want int) {
		t.Helper()
		if got := len(asked.of("/index.yaml")); got != want {
			t.Errorf("the index was asked for %d times, want %d", got, want)
		}
	}

	user := harness.NewUser(t)
	harness.Contains(t, user.Expect(t, 0, "run", "-f", door.Dir).Stdout, "HelmChart apps/charts", "1.0.0+11")
	harness.Contains(t, s.repo.File(t, "main", "apps/chart.yaml"), "1.0.0+11")
	wantDownloads(1)

	server := harness.NewUser(t).Serve(t, door)
	server.AwaitReady(t, objects.HelmChart, "charts", "1.0.0+11")
	server.AwaitReady(t, objects.ChartPolicy, "charts", "1.0.0+11")
	server.Stop(t)
	wantDownloads(2)

	if err := os.Remove(filepath.Join(dir, "web-1.0.0+11.tgz")); err != nil {
		t.Fatal(err)
	}
	publisher{User: user}.run(t, "helm", "repo", "index", dir)
	future := time.Now().Add(time.Minute) // the server's dates are in seconds
	if err := os.Chtimes(filepath.Join(dir, "index.yaml"), future, future); err != nil {
		t.Fatal(err)
	}
	out := user.Expect(t, 0, "run", "-f", door.Dir).Stdout
	if strings.Count(out, "web:1.0.0+11 is gone upstream") != 2 {
		t.Errorf("the marker and the HelmChart should both be gone:\n%s", out)
	}
	harness.Contains(t, s.repo.File(t, "main", "apps/chart.yaml"), "1.0.0+11")
}

func TestAServedVersionOutlastsItsTagAndItsStore(t *testing.T) {
	registry, cluster := testpeer.MemoryRegistry(t, nil), harness.NewCluster(t)
	p := publisher{harness.NewUser(t), registry.Host}
	p.folder(t, "team/web", "1.0.0", "a: 1\n")
	_, digest, _ := strings.Cut(p.folder(t, "team/web", "1.1.0", "a: 2\n"), "@")
	cluster.Apply(t, "objects", rangeOver("web", registry.Host, "1h"))
	server := harness.NewUser(t).Serve(t, cluster)
	cluster.AwaitReady(t, objects.OCIRepository, "web", "1.1.0")

	registry.Delete(t, "team/web", "1.1.0")
	registry.Delete(t, "team/web", digest)
	server.Hook(t, registry.Host, "team/web", "1.0.0")
	cluster.AwaitCondition(t, objects.OCIRepository, "web", "GoneUpstream", true, "1.1.0")
	harness.Fetch(t, harness.ArtifactOf(cluster.AwaitReady(t, objects.OCIRepository, "web", "1.1.0")))
	_, text := harness.Get(t, server.URL()+"/metrics")
	harness.Contains(t, text, `tagtide_gone_artifacts{kind="OCIRepository",name="web",namespace="apps"} 1`)
	server.Stop(t)

	harness.NewUser(t).Serve(t, cluster)
	cluster.AwaitCondition(t, objects.OCIRepository, "web", "Ready", false, "1.1.0 is gone upstream")
	cluster.Apply(t, "block", harness.Object(objects.Block, "incident",
		"image: %s/team/web, tag: 1.1.0", registry.Host))
	cluster.AwaitReady(t, objects.OCIRepository, "web", "1.0.0")
}
