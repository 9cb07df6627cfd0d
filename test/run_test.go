package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tagtide/tagtide/internal/app"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// A shop is a registry in which team/web has 1.0.0 and 1.1.0, and a Git repository that deploys 1.0.0.
type shop struct {
	registry *testpeer.Registry
	git      *testpeer.GitHTTP
	repo     *testpeer.GitRepo
	// objects has the image, its policy and the automation "fleet".
	objects string
}

func newShop(t *testing.T) shop {
	s := shop{registry: testpeer.MemoryRegistry(t, nil), git: testpeer.StartGitHTTP(t, localgit.Options{})}
	s.registry.Seed(t, "team/web", "1.0.0", "1.1.0")
	s.repo = s.git.Repo(t, "fleet")
	s.deploy(t, "1.0.0")
	s.objects = harness.Image(s.registry.Host, "web", "1.x") + harness.Automation("fleet", s.repo.URL, "")
	return s
}

func (s shop) deploy(t *testing.T, tag string) {
	s.repo.Commit(t, "main", "Deploy "+tag, map[string]string{"apps/web.yaml": harness.Marked(s.registry.Host, "web", tag)})
}

func (s shop) expect(t *testing.T, branch, tag string) {
	t.Helper()
	if got, want := s.repo.File(t, branch, "apps/web.yaml"), harness.Marked(s.registry.Host, "web", tag); got != want {
		t.Errorf("%s has %q, want %q", branch, got, want)
	}
}

func (s shop) await(t *testing.T, tag string) {
	t.Helper()
	harness.AwaitFile(t, s.repo, "main", "apps/web.yaml", "web:"+tag+" ")
}

func objectsIn(t *testing.T, yaml string) string {
	door := harness.NewFiles(t)
	door.Apply(t, "objects", yaml)
	return door.Dir
}

func TestDryRunPrintsADiffThatAppliesAndWritesNothing(t *testing.T) {
	s, user := newShop(t), harness.NewUser(t)
	out := user.Expect(t, 0, "run", "-f", objectsIn(t, s.objects), "--dry-run")

	s.expect(t, "main", "1.0.0")
	if left, err := os.ReadDir(user.Home); err != nil || len(left) > 0 {
		t.Errorf("a dry run left %v, %v", left, err)
	}
	work := s.repo.Work(t, "main")
	work.Git(t, "apply", filepath.Join(harness.WriteFiles(t, t.TempDir(), map[string]string{"out": out.Stdout}), "out"))
	harness.Contains(t, work.Git(t, "diff"), "+web: "+s.registry.Host+"/team/web:1.1.0")
}

func TestOnePassMakesOneCommitAndTheNextNone(t *testing.T) {
	s, user := newShop(t), harness.NewUser(t)
	files := map[string]string{}
	for i := range 20 {
		name := fmt.Sprint("app", i)
		s.registry.Seed(t, "team/"+name, "2.0.0")
		s.objects += harness.Image(s.registry.Host, name, "*")
		files[name+".yaml"] = harness.Marked(s.registry.Host, name, "1.0.0")
	}
	s.repo.Commit(t, "main", "Deploy more", files)
	user.Env = []string{"TAGTIDE_FILE=" + objectsIn(t, s.objects), "TAGTIDE_OUTPUT=json"}

	first := harness.Decode[app.Summary](t, user.Expect(t, 0, "run").Stdout)
	if r := first.Automations[0]; r.Commit != s.repo.Head(t, "main") || r.Count("updated") != 21 || len(first.Policies) != 21 || len(first.Artifacts) != 1 {
		t.Errorf("first pass: %+v", first)
	}
	second := harness.Decode[app.Summary](t, user.Expect(t, 0, "run").Stdout)
	if r := second.Automations[0]; r.Commit != "" || r.Count("current") != 21 || s.repo.Count(t, "main") != 3 {
		t.Errorf("second pass: %+v", second)
	}
}

func TestAnOldAutomationPushesItsTemplateToItsBranchOverSSH(t *testing.T) {
	s, sshd := newShop(t), testpeer.StartSSHD(t)
	s.repo = sshd.Repo(t, "fleet")
	s.deploy(t, "1.0.0")
	// As after "flux bootstrap", the Secret is not in Git, so the user's own key is used.
	user := harness.NewUser(t)
	harness.WriteFiles(t, user.Home, map[string]string{".ssh/id_ed25519": string(sshd.PrivateKey), ".ssh/known_hosts": string(sshd.KnownHosts)})

	out := user.Expect(t, 0, "run", "-f", objectsIn(t, harness.Image(s.registry.Host, "web", "1.x")+
		harness.Object(objects.GitRepository, "fleet", "url: %q, interval: 1m, ref: {branch: main}, secretRef: {name: flux-system}", s.repo.URL)+`---
apiVersion: image.toolkit.fluxcd.io/v1beta1
kind: ImageUpdateAutomation
metadata: {name: fleet, namespace: apps}
spec:
  interval: 1m
  sourceRef: {kind: GitRepository, name: fleet}
  git:
    commit:
      author: {email: flux@example.com}
      messageTemplate: '{{range .Updated.Images}}{{.Identifier}}{{end}} by {{.AutomationObject}}'
    push: {branch: bumps}
  update: {path: ./apps, strategy: Setters}
`))
	s.expect(t, "main", "1.0.0")
	s.expect(t, "bumps", "1.1.0")
	if got := s.repo.Git(t, "log", "-1", "--format=%s %ae", "bumps"); got != "1.1.0 by apps/fleet flux@example.com" {
		t.Errorf("commit = %q", got)
	}
	if strings.Count(out.Stderr, "flux-system") != 1 {
		t.Errorf("want one notice about the Secret, got %v", out)
	}
}

func TestEveryMarkerGetsAnOutcome(t *testing.T) {
	s := newShop(t)
	line := func(policy, extra string) string {
		return fmt.Sprintf("image: %s/team/web:1.0.0 # {\"$imagepolicy\": %q%s}\n", s.registry.Host, policy, extra)
	}
	want := map[string]string{} // file to state and code
	files := map[string]string{}
	for _, c := range []struct{ file, content, want string }{
		{"apps/held.yaml", line("apps:web", `, "hold": "true"`), "held MarkerHold"},
		{"apps/typo.yaml", line("apps:wbe", ""), "dead NoSuchPolicy"},
		{"apps/foreign.yaml", line("other:web", ""), "dead OtherNamespace"},
		{"apps/unselected.yaml", line("apps:manual", ""), "dead OutsideSelector"},
		{"apps/broken.yaml", "a: [\n" + line("apps:web", "") + `b: "`, "dead FileUnparsable"},
		{"elsewhere/web.yaml", line("apps:web", ""), "dead OutsideUpdatePath"},
		{"jobs/web.yaml", line("apps:web", ""), "updated "},
	} {
		files[c.file], want[c.file] = c.content, c.want
	}
	want["apps/web.yaml"] = "updated "
	s.repo.Commit(t, "main", "Add markers", files)
	automation := func(name string) string {
		return harness.Object(objects.ImageUpdateAutomation, name, `interval: 1h, sourceRef: {kind: GitRepository, name: fleet}, update: {path: %s},
  policySelector: {matchExpressions: [{key: manual, operator: DoesNotExist}]}, git: {commit: {author: {email: tagtide@example.com}}}`, name)
	}
	web := harness.Image(s.registry.Host, "web", "1.x")
	dir := objectsIn(t, web+strings.ReplaceAll(web, "namespace: apps", "namespace: other")+automation("apps")+automation("jobs")+
		harness.Object(objects.GitRepository, "fleet", "url: %q, interval: 1h, ref: {branch: main}", s.repo.URL)+
		strings.Replace(harness.Object(objects.ImagePolicy, "manual", "imageRepositoryRef: {name: web}, policy: {alphabetical: {}}"), "namespace:", "labels: {manual: x}, namespace:", 1))

	user := harness.NewUser(t)
	out := user.Expect(t, 0, "run", "-f", dir, "-o", "json")
	got := map[string]string{}
	for _, report := range harness.Decode[app.Summary](t, out.Stdout).Automations {
		for _, o := range report.Markers {
			got[o.File] = fmt.Sprint(o.State, " ", o.Code)
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("outcomes:\n%v\nwant:\n%v", got, want)
	}
	harness.Contains(t, user.Expect(t, 0, "run", "-f", dir).Stdout, "apps/typo.yaml:1", `"apps:web"`, "1 held, 5 dead")

	user.Expect(t, 0, "run", "-f", dir, "--allow-cross-namespace-markers")
	harness.Contains(t, s.repo.File(t, "main", "apps/foreign.yaml"), "web:1.1.0")
}

func TestAHotFixThatWinsARaceStays(t *testing.T) {
	s := newShop(t)
	var race sync.Once
	s.git.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "git-receive-pack") {
			race.Do(func() { s.deploy(t, "1.5.0") })
		}
		next.ServeHTTP(w, r)
	})
	out := harness.NewUser(t).Expect(t, 0, "run", "-f", objectsIn(t, s.objects))
	s.expect(t, "main", "1.5.0")
	harness.Contains(t, out.Stdout, "1 held")
}

func TestAFileThatMayHideAGateBlocksCommits(t *testing.T) {
	s := newShop(t)
	dir := harness.WriteFiles(t, objectsIn(t, s.objects), map[string]string{"gate.yaml": "apiVersion: tagtide.io/v1alpha1\nkind: ImageGate\nspec: [\n"})
	harness.Contains(t, harness.NewUser(t).Expect(t, 1, "run", "-f", dir).Stderr, "gate.yaml")
	s.expect(t, "main", "1.0.0")

	work := s.repo.Work(t, "main")
	harness.NewUser(t).Expect(t, 1, "update", "-f", dir, work.Dir)
	if diff := work.Git(t, "diff"); diff != "" {
		t.Errorf("update edited:\n%s", diff)
	}
}

func TestGitURLPointsATrialAtAFork(t *testing.T) {
	s := newShop(t)
	fork := s
	fork.repo = s.git.Repo(t, "fork")
	fork.deploy(t, "1.0.0")
	harness.NewUser(t).Expect(t, 0, "run", "-f", objectsIn(t, s.objects), "--git-url", s.repo.URL+"="+fork.repo.URL)
	s.expect(t, "main", "1.0.0")
	fork.expect(t, "main", "1.1.0")
}

func TestBumpsGoOnWithTheStoreDown(t *testing.T) {
	s, user := newShop(t), harness.NewUser(t)
	user.Env = []string{"AWS_ENDPOINT_URL=http://" + testpeer.FreeAddr(t), "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=key", "AWS_REGION=us-east-1"}
	dir := objectsIn(t, s.objects)

	harness.Contains(t, user.Expect(t, 1, "run", "-f", dir, "--store", "s3://down", "--timeout", "5s").Stderr, "no source was fetched")
	s.expect(t, "main", "1.1.0")

	s.registry.Seed(t, "team/web", "1.2.0")
	user.Serve(t, harness.Files{Dir: dir}, "--store", "s3://down")
	s.await(t, "1.2.0")
}
