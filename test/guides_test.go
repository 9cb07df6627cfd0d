package test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// guideFleet is what a reader of the guides has: a registry, a repository and a checkout of it.
type guideFleet struct {
	registry *testpeer.Registry
	repo     *testpeer.GitRepo
	work     *testpeer.GitWork
	user     *harness.User
}

const guideDeployment = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - image: ghcr.io/shop/web:1.9.0
`

func emptyGuideRepo(t *testing.T) *testpeer.GitRepo {
	return testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "fleet")
}

// newGuideFleet commits one file to repo. The registry has shop/web at 1.9.0 and 1.10.0.
func newGuideFleet(t *testing.T, repo *testpeer.GitRepo, path, text string) guideFleet {
	f := guideFleet{registry: testpeer.MemoryRegistry(t, nil), repo: repo, user: harness.NewUser(t)}
	f.registry.Seed(t, "shop/web", "1.9.0")
	f.registry.Seed(t, "shop/web", "1.10.0")
	repo.Commit(t, "main", "Deploy", map[string]string{path: strings.ReplaceAll(text, "ghcr.io", f.registry.Host)})
	f.work = repo.Work(t, "main")
	f.work.Git(t, "remote", "set-url", "--push", "origin", f.work.Git(t, "remote", "get-url", "origin"))
	f.work.Git(t, "remote", "set-url", "origin", repo.URL)
	f.user.Dir = f.work.Dir
	return f
}

// markedGuideFleet is a fleet after "tagtide init", where most guides start.
func markedGuideFleet(t *testing.T, repo *testpeer.GitRepo) guideFleet {
	f := newGuideFleet(t, repo, "apps/web.yaml", guideDeployment)
	f.user.Expect(t, 0, "init", ".")
	f.work.Git(t, "add", "-A")
	f.work.Git(t, "commit", "-m", "Add tagtide")
	f.work.Git(t, "push")
	return f
}

func (f guideFleet) await(t *testing.T, tag string) {
	t.Helper()
	harness.AwaitFile(t, f.repo, "main", "apps/web.yaml", "shop/web:"+tag)
}

func needPrograms(t *testing.T, programs ...string) {
	for _, program := range programs {
		testpeer.Need(t, program)
	}
}

func TestEveryGuideIsFollowed(t *testing.T) {
	sources, _ := filepath.Glob("*_test.go")       // the pattern is well formed
	guides, _ := filepath.Glob("../docs/guides/*") // so is this one
	if len(guides) == 0 {
		t.Fatal("there are no guides")
	}
	var tests strings.Builder
	for _, path := range sources {
		tests.WriteString(readText(t, path))
	}
	for _, path := range guides {
		if !strings.Contains(tests.String(), `openGuide(t, "`+filepath.Base(path)+`"`) {
			t.Errorf("no test follows %s", path)
		}
	}
}

func TestGuideFirstBump(t *testing.T) {
	t.Parallel()
	f := newGuideFleet(t, emptyGuideRepo(t), "apps/web.yaml", guideDeployment)
	g := openGuide(t, "first-bump.md", f.user, "ghcr.io", f.registry.Host)
	g.follow(t, "Write policies and markers")
	g.follow(t, "Preview")
	harness.Contains(t, f.repo.File(t, "main", "apps/web.yaml"), "shop/web:1.9.0")
	g.follow(t, "Commit")

	f.registry.Seed(t, "shop/web", "1.11.0")
	g.follow(t, "Keep going")
	f.user.Expect(t, 0, "reconcile", "imagerepository", "flux-system/web")
	f.await(t, "1.11.0")
}

func TestGuideGate(t *testing.T) {
	t.Parallel()
	f, key := markedGuideFleet(t, emptyGuideRepo(t)), testpeer.NewCosignKey(t)
	release := func(tag string) string {
		digest := f.registry.Seed(t, "shop/web", tag)
		key.SignLegacy(t, f.registry.Host+"/shop/web@"+digest)
		return tag + "@" + digest
	}
	signed := release("1.10.0")
	f.registry.SeedIndex(t, "shop/web", "1.11.0", "linux/amd64")
	harness.WriteFiles(t, f.user.Dir, map[string]string{"cosign.pub": string(key.Public)})

	g := openGuide(t, "gate.md", f.user, "ghcr.io", f.registry.Host)
	g.follow(t, "Demand a signature")
	release("1.12.0")
	g.follow(t, "Demand an age")
	harness.Contains(t, f.repo.File(t, "main", "apps/web.yaml"), signed)
}

func TestGuidePullRequests(t *testing.T) {
	t.Parallel()
	gitea := testpeer.StartGitea(t)
	repo := onGitea(t, gitea)
	f := markedGuideFleet(t, repo.GitRepo)
	harness.WriteFiles(t, f.user.Home, map[string]string{
		".gitconfig":       "[credential]\nhelper = store\n",
		".git-credentials": strings.Replace(gitea.URL, "//", "//"+gitea.User+":"+gitea.Token+"@", 1) + "\n",
	})

	g := openGuide(t, "pull-requests.md", f.user, "ghcr.io", f.registry.Host)
	g.follow(t, "Add a template")
	g.follow(t, "Run")
	harness.Contains(t, repo.list(), "1 open ", "1.10.0")
	harness.Contains(t, repo.File(t, "main", "apps/web.yaml"), "shop/web:1.9.0")
}

func TestGuideWebhook(t *testing.T) {
	t.Parallel()
	needPrograms(t, "curl", "openssl")
	f := markedGuideFleet(t, emptyGuideRepo(t))
	g := openGuide(t, "webhook.md", f.user, "ghcr.io", f.registry.Host)
	g.follow(t, "Start a server with a token")
	f.await(t, "1.10.0")

	f.registry.Seed(t, "shop/web", "1.11.0")
	g.follow(t, "Announce a tag")
	f.await(t, "1.11.0")
}

func TestGuideWhyNot(t *testing.T) {
	t.Parallel()
	f := markedGuideFleet(t, emptyGuideRepo(t))
	f.registry.Seed(t, "shop/web", "2.0.0", "1.12.0-alpine")
	f.user.Expect(t, 0, "run", "-f", ".")
	g := openGuide(t, "why-not.md", f.user, "ghcr.io", f.registry.Host)
	g.runScript(t, "git pull && git revert --no-edit HEAD && git push", 0)
	harness.WriteFiles(t, f.user.Dir, map[string]string{
		"apps/worker.yaml": `image: ghcr.io/shop/web:1.9.0 # {"$imagepolicy": "flux-system:wep"}` + "\n",
	})

	g.follow(t, "Did the policy choose it?")
	g.follow(t, "Does the marker work?")
	g.follow(t, "Is the value held?")
}

func TestGuideArgoCD(t *testing.T) {
	t.Parallel()
	f := newGuideFleet(t, emptyGuideRepo(t), "apps/shop.yaml", `apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop, namespace: argocd}
spec:
  source:
    repoURL: ghcr.io/charts
    chart: shop
    targetRevision: 1.4.0
    helm:
      parameters:
        - name: image
          value: ghcr.io/shop/web:1.9.0
`)
	ci := publisher{harness.NewUser(t), f.registry.Host}
	ci.chart(t, "shop", "1.4.0")
	ci.chart(t, "shop", "1.5.0")
	openGuide(t, "argocd.md", f.user, "ghcr.io", f.registry.Host).follow(t, "Bump images and charts")
}

func TestGuideServeArtifacts(t *testing.T) {
	t.Parallel()
	needPrograms(t, "openssl")
	var down atomic.Bool
	registry := testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if down.Load() {
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	_, archive := publisher{harness.NewUser(t), registry.Host + "/shop"}.chart(t, "web", "2.1.0")
	user := harness.NewUser(t)
	harness.WriteFiles(t, user.Home, map[string]string{"deploy/config.yaml": "kind: ConfigMap\n"})

	g := openGuide(t, "serve-artifacts.md", user, "ghcr.io", registry.Host)
	g.follow(t, "Name what to keep")
	g.follow(t, "Fetch and serve")
	down.Store(true)
	g.follow(t, "Pull")
	if readText(t, filepath.Join(user.Home, "web-2.1.0.tgz")) != archive {
		t.Error("the chart that was pulled is not the one that was published")
	}
	harness.Contains(t, readText(t, filepath.Join(user.Home, "config/index.json")), "1.4.0")
}

// guideCluster returns a cluster without tagtide, and its administrator, who
// stands in tagtide's checkout. The fleet's checkout is ../fleet.
func guideCluster(t *testing.T, f guideFleet, crds ...[]byte) (*harness.Cluster, *harness.User) {
	needPrograms(t, "openssl")
	cluster, admin := harness.StartCluster(t, crds...), harness.NewUser(t)
	cluster.Kubectl(t, "delete", "-n", harness.FluxNamespace, "-l", "app.kubernetes.io/instance=tagtide",
		"serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings")
	admin.Dir = filepath.Join(admin.Home, "tagtide")
	admin.Env = []string{"KUBECONFIG=" + cluster.Kubeconfig}
	if err := os.CopyFS(filepath.Join(admin.Dir, "deploy/chart"), os.DirFS(harness.ChartDir(t))); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(f.work.Dir, filepath.Join(admin.Home, "fleet")); err != nil {
		t.Fatal(err)
	}
	return cluster, admin
}

// startGuidePod does a kubelet's job: it runs the binary with the rights of the chart's account.
func startGuidePod(t *testing.T, cluster *harness.Cluster) *harness.Server {
	return harness.NewUser(t).Serve(t, cluster.Install(t, "tagtide", harness.FluxNamespace))
}

func TestGuideCluster(t *testing.T) {
	f := markedGuideFleet(t, emptyGuideRepo(t))
	cluster, admin := guideCluster(t, f)
	g := openGuide(t, "cluster.md", admin, "ghcr.io", f.registry.Host)
	g.follow(t, "Install")
	startGuidePod(t, cluster)
	g.follow(t, "Apply your objects")
	f.await(t, "1.10.0")
}

func TestGuideFromFlux(t *testing.T) {
	f := markedGuideFleet(t, emptyGuideRepo(t))
	var fluxKinds []objects.Kind
	for _, kind := range objects.Kinds(objects.HasStatus) {
		if strings.HasSuffix(objects.GVK(kind).Group, ".fluxcd.io") {
			fluxKinds = append(fluxKinds, kind)
		}
	}
	cluster, admin := guideCluster(t, f, harness.CRDs(t, fluxKinds...)...)
	cluster.Kubectl(t, "apply", "-f", filepath.Join(f.work.Dir, ".tagtide"))
	stopFlux := cluster.HoldFluxLease(t, "image-automation-controller")

	g := openGuide(t, "from-flux.md", admin)
	g.follow(t, "Try it beside Flux")
	testpeer.Eventually(t, "the differences are listed", func() bool {
		return strings.Contains(g.server.Output(), "differences from Flux: ")
	})
	g.server.Kill()

	g.follow(t, "Install")
	pod := startGuidePod(t, cluster)
	pod.AwaitLog(t, "waiting for Flux's image-automation-controller")
	harness.Contains(t, f.repo.File(t, "main", "apps/web.yaml"), "shop/web:1.9.0")
	stopFlux()
	g.follow(t, "Stop Flux's controllers")
	f.await(t, "1.10.0")

	pod.Stop(t)
	g.follow(t, "Go back")
	harness.Contains(t, cluster.Kubectl(t, "get", "imagepolicies", "-A"), "web")
}
