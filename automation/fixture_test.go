package automation_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

// manifest marks the image of one policy.
func manifest(policy, tag string) string {
	return fmt.Sprintf("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: %[1]s, namespace: apps}\n"+
		"image: registry.example/team/%[1]s:%[2]s # {\"$imagepolicy\": \"apps:%[1]s\"}\n", policy, tag)
}

// choose decides by pairs of policy and tag, and holds the other policies.
func choose(pairs ...string) func(context.Context, string, marker.Group) marker.Decision {
	return func(_ context.Context, _ string, g marker.Group) marker.Decision {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == g.Policy {
				return marker.Decision{To: marker.Ref{Name: "registry.example/team/" + g.Policy, Tag: pairs[i+1]}}
			}
		}
		return marker.Decision{State: marker.Held}
	}
}

// fixture is a repository with web.yaml and api.yaml at 1.0.0, and a job for it.
type fixture struct {
	testing.TB
	server  *testpeer.GitHTTP
	repo    *testpeer.GitRepo
	updater *automation.Updater
	job     automation.Job
}

func newFixture(t testing.TB) *fixture {
	server := testpeer.StartGitHTTP(t, localgit.Options{})
	f := fixtureOn(t, server.Repo(t, "fleet"))
	f.server = server
	return f
}

func fixtureOn(t testing.TB, repo *testpeer.GitRepo) *fixture {
	f := &fixture{TB: t, repo: repo, job: automation.Job{
		Remote:   gitremote.Remote{URL: repo.URL},
		Checkout: gitremote.Ref{Branch: "main"}, AuthorName: "Bot", AuthorEmail: "bot@example.com",
	}}
	f.restart()
	f.commit("main", map[string]string{"apps/web.yaml": manifest("web", "1.0.0"), "apps/api.yaml": manifest("api", "1.0.0")})
	return f
}

// restart stands for a new process with an empty cache.
func (f *fixture) restart() {
	u := automation.New(automation.Options{CacheDir: f.TempDir()})
	f.Cleanup(func() { f.must(u.Close()) })
	f.updater = u
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) commit(branch string, files map[string]string) string {
	f.Helper()
	return f.repo.Commit(f, branch, "By a person", files)
}

func (f *fixture) try(pairs ...string) (automation.Result, error) {
	job := f.job
	job.Decide = choose(pairs...)
	result, err := f.updater.Run(f.Context(), job)
	if job.Refspec != "" {
		f.job.Unsent = result.Unsent
	}
	return result, err
}

// bump runs the job, which must push.
func (f *fixture) bump(pairs ...string) automation.Result {
	f.Helper()
	r, err := f.try(pairs...)
	if err != nil || r.Commit == "" {
		f.Fatalf("%v was not pushed: %v", pairs, err)
	}
	return r
}

// idle runs the job, which must have nothing to push.
func (f *fixture) idle(pairs ...string) automation.Result {
	f.Helper()
	r, err := f.try(pairs...)
	if err != nil || r.Commit != "" || r.Diff() != "" {
		f.Fatalf("%v was not idle: %+v, %v", pairs, r, err)
	}
	return r
}

func (f *fixture) wantTag(rev, policy, tag string) {
	f.Helper()
	if got := f.repo.File(f, rev, "apps/"+policy+".yaml"); got != manifest(policy, tag) {
		f.Fatalf("%s should have %s at %s, but has:\n%s", rev, policy, tag, got)
	}
}

func (f *fixture) wantCount(rev string, want int) {
	f.Helper()
	if got := f.repo.Count(f, rev); got != want {
		f.Fatalf("%s has %d commits, want %d", rev, got, want)
	}
}

func (f *fixture) wantReason(err error, code reason.Code, words ...string) {
	f.Helper()
	if why, _ := reason.Of(err); why.Code != code || why.Fix == "" {
		f.Fatalf("got %s: %v; want %s with a fix", why.Code, err, code)
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			f.Errorf("%q lacks %q", err, w)
		}
	}
}

// onNextPush hands the next request that carries a pack to handle.
func (f *fixture) onNextPush(handle testpeer.GitInterceptor) {
	f.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
			next.ServeHTTP(w, r)
			return
		}
		f.server.Intercept(nil)
		handle(w, r, next)
	})
}

// raceNextPush has a person commit after the next push has checked the branch.
func (f *fixture) raceNextPush(branch string, files map[string]string) {
	f.onNextPush(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, err := (localgit.Repo{Dir: f.repo.Dir}).Commit(branch, "By a person", files); err != nil {
			f.Error(err)
		}
		next.ServeHTTP(w, r)
	})
}

// journal keeps as little as a [automation.Journal] may.
type journal struct {
	mu      sync.Mutex
	entries [2][2]string
}

func (j *journal) Record(_ context.Context, branch, commit, change string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = [2][2]string{j.entries[1], {branch + commit, change}}
	return nil
}

func (j *journal) Lookup(_ context.Context, branch, commit string) (string, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.entries {
		if e[0] == branch+commit {
			return e[1], nil
		}
	}
	return "", nil
}
