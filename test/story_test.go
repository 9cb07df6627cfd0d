package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// A mode is one way to run tagtide. A story must end the same way in each.
type mode string

const (
	keptStore mode = "kept store"
	// newStore has a new cache for every run too, as a CI job has.
	newStore mode = "new store"
	// inCluster is one server with --kube, which gets its objects later than the commits.
	inCluster mode = "cluster"
)

// A story is what people and a registry do to one repository, between tagtide's runs.
type story struct {
	t        *testing.T
	mode     mode
	repo     reviewedRepo
	registry *testpeer.Registry
	// rules and blocks hold the objects beside those of repo, as the next run will have them.
	rules, blocks string

	// unlisted holds the tags that the registry's lists omit, and unreadable those whose manifests it refuses.
	unlisted, unreadable sync.Map

	// In a cluster, applied is what the server has been given.
	cluster *harness.Cluster
	server  *harness.Server
	applied string
}

// inEachMode tells a story in each mode. At its start, web.yaml has web 1.0.0 under a policy for 1.x.
func inEachMode(t *testing.T, tell func(*story)) {
	inEachModeOn(t, func(t *testing.T) reviewedRepo { return onHosted(t, forge.GitLab) }, tell)
}

func inEachModeOn(t *testing.T, newRepo func(*testing.T) reviewedRepo, tell func(*story)) {
	for _, m := range []mode{keptStore, newStore, inCluster} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			s := &story{t: t, mode: m}
			if m == inCluster {
				s.cluster = harness.NewCluster(t)
			}
			s.repo = newRepo(t)
			s.registry = testpeer.MemoryRegistry(t, s.withFaults)
			s.release("web", "1.0.0")
			s.deploy("web.yaml", "1.0.0")
			s.rules = s.image("web", "1.x")
			tell(s)
		})
	}
}

func (s *story) withFaults(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, tag, _ := strings.Cut(r.URL.Path, "/manifests/")
		if _, refused := s.unreadable.Load(tag); refused {
			http.Error(w, "not now", http.StatusForbidden)
			return
		}
		if !strings.HasSuffix(r.URL.Path, "/tags/list") {
			next.ServeHTTP(w, r)
			return
		}
		whole := httptest.NewRecorder()
		next.ServeHTTP(whole, r)
		var list struct {
			Tags []string `json:"tags"`
		}
		_ = json.Unmarshal(whole.Body.Bytes(), &list) // an error has no tags
		list.Tags = slices.DeleteFunc(list.Tags, func(tag string) bool {
			_, omitted := s.unlisted.Load(tag)
			return omitted
		})
		w.WriteHeader(whole.Code)
		_ = json.NewEncoder(w).Encode(list) // the client may have left
	})
}

// release pushes another image under each tag, and returns the last one's digest.
func (s *story) release(name string, tags ...string) (digest string) {
	for _, tag := range tags {
		digest = s.registry.Seed(s.t, "team/"+name, tag)
	}
	return digest
}

func (s *story) image(name, semverRange string) string {
	return harness.Image(s.registry.Host, name, semverRange)
}

// pushTo gives the automation the inside of a git.push.
func (s *story) pushTo(push string) {
	s.repo.objects = strings.Replace(s.repo.objects, "git: {", "git: {push: {"+push+"}, ", 1)
}

// web returns a line that marks a version of web.
func (s *story) web(version string) string { return harness.Marked(s.registry.Host, "web", version) }

// commit is a person's commit to main.
func (s *story) commit(files map[string]string) string {
	return s.repo.Commit(s.t, "main", "Edit by hand", files)
}

func (s *story) deploy(file, version string) string {
	return s.commit(map[string]string{file: s.web(version)})
}

// inClone has a person change a fresh clone of main and push it. It returns the new tip.
func (s *story) inClone(change func(git func(...string) string, dir string)) string {
	work := s.repo.Work(s.t, "main")
	change(func(args ...string) string { return work.Git(s.t, args...) }, work.Dir)
	work.Git(s.t, "push", "--quiet", "--force", "origin", "main")
	return work.Git(s.t, "rev-parse", "main")
}

// revert reverts the tip of main.
func (s *story) revert() string {
	return s.inClone(func(git func(...string) string, _ string) { git("revert", "--no-edit", "HEAD") })
}

// expect ends the test unless a file, given as "branch:path" or by its path on main, has a version of web.
func (s *story) expect(file, version string) {
	s.t.Helper()
	if !strings.Contains(file, ":") {
		file = "main:" + file
	}
	if got := s.repo.Git(s.t, "cat-file", "blob", file); !strings.Contains(got, "/web:"+version+" ") {
		s.t.Fatalf("%s should have %s, and has:\n%s\n%s", file, version, got,
			s.repo.Git(s.t, "log", "--all", "--graph", "--format=%h %an%d: %s"))
	}
}

// runTo runs, and expects a version in web.yaml and some texts in what tagtide says.
func (s *story) runTo(version string, says ...string) {
	s.t.Helper()
	said := s.run()
	s.expect("web.yaml", version)
	harness.Contains(s.t, said, says...)
}

// run is like try, but ends the test if the run fails.
func (s *story) run() string {
	s.t.Helper()
	said, succeeded := s.try()
	if !succeeded {
		s.t.Fatalf("the run failed: %s", said)
	}
	return said
}

// try has tagtide scan and commit. It returns the output of "run", or the automation's conditions.
func (s *story) try() (said string, succeeded bool) {
	s.t.Helper()
	all := s.blocks + s.rules + s.repo.objects
	if s.mode == inCluster {
		return s.tryInCluster(all)
	}
	if s.mode == newStore {
		s.repo.user = harness.NewUser(s.t)
	}
	files := harness.Files{Dir: s.repo.user.Home + "/objects"}
	files.Apply(s.t, "all", all)
	out := s.repo.user.Try(s.t, "run", "-f", files.Dir, "--controllers", "images", "--timeout", "2m")
	return out.String(), out.Status == 0
}

func (s *story) tryInCluster(all string) (said string, succeeded bool) {
	if s.server != nil && all != s.applied {
		// The server meets the commits under the objects that it has.
		s.reconcile(objects.ImageUpdateAutomation, "fleet")
	}
	s.cluster.Apply(s.t, "all", all)
	s.applied = all
	if s.server == nil {
		s.server = s.repo.user.Serve(s.t, s.cluster)
	}
	applied := s.awaitObjects()
	for _, kind := range []objects.Kind{
		objects.ImageRepository, objects.ImagePolicy, objects.ChartPolicy, objects.ImageUpdateAutomation,
	} {
		for _, key := range applied {
			if key.Kind == kind {
				s.reconcile(kind, key.Name)
			}
		}
	}
	isAtRest := func(obj objects.Object) bool {
		ready := status.Get(obj, "Ready")
		return ready != nil && ready.Status != metav1.ConditionUnknown
	}
	automation := s.server.Await(s.t, objects.ImageUpdateAutomation, "fleet", "is at rest", isAtRest)
	for _, c := range *objects.Common(automation).Conditions {
		said += c.Type + ": " + c.Message + "\n"
	}
	return said, status.IsReady(automation)
}

var objectHead = regexp.MustCompile(`kind: (\w+)\nmetadata: \{name: ([\w-]+)`)

// awaitObjects waits until the server has exactly the objects that were applied, and returns their keys.
func (s *story) awaitObjects() []objects.Key {
	applied := map[objects.Key]int64{}
	for _, head := range objectHead.FindAllStringSubmatch(s.applied, -1) {
		key := objects.Key{Kind: objects.Kind(head[1]), Namespace: harness.Namespace, Name: head[2]}
		if key.Kind != objects.Secret {
			applied[key] = s.cluster.Object(s.t, key.Kind, key.Name).GetGeneration()
		}
	}
	testpeer.Eventually(s.t, fmt.Sprint("the server has ", applied), func() bool {
		_, body := harness.Get(s.t, s.server.URL()+"/api/v1/objects")
		known := map[objects.Key]int64{}
		for _, o := range harness.Decode[[]metav1.PartialObjectMetadata](s.t, body) {
			known[objects.Key{Kind: objects.Kind(o.Kind), Namespace: o.Namespace, Name: o.Name}] = o.Generation
		}
		return maps.Equal(known, applied)
	})
	return slices.Collect(maps.Keys(applied))
}

// reconcile waits for a run of an object. One that is suspended or invalid has none.
func (s *story) reconcile(kind objects.Kind, name string) {
	key, err := json.Marshal(objects.Key{Kind: kind, Namespace: harness.Namespace, Name: name})
	if err != nil {
		s.t.Fatal(err)
	}
	request, err := http.NewRequest(http.MethodPost, s.server.URL()+"/api/v1/reconcile", strings.NewReader(string(key)))
	if err != nil {
		s.t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if code, body := harness.Do(s.t, request); code != http.StatusOK && code != http.StatusConflict {
		s.t.Fatalf("reconciling %s %s: status %d: %s", kind, name, code, body)
	}
}
