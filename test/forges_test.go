package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/hosted"
	"github.com/tagtide/tagtide/test/harness"
)

type pullRequest struct {
	Number      int
	Title, Body string
	State       string
	Merged      bool
	Labels      []struct{ Name string }
}

// A reviewedRepo is a repository on a forge, and what people do with its pull requests.
type reviewedRepo struct {
	*testpeer.GitRepo
	provider forge.Provider
	// fake and server are nil on Gitea.
	fake   *hosted.Forge
	server *testpeer.GitHTTP
	user   *harness.User
	// objects has its automation "fleet" and the logins.
	objects string

	// all returns the pull requests, oldest first.
	all func() []pullRequest
	// merge squashes, and keeps the branch.
	merge, decline func(number int)
}

var giteaRepos atomic.Int64

func onGitea(t *testing.T, gitea *testpeer.Gitea) reviewedRepo {
	name := fmt.Sprint("fleet", giteaRepos.Add(1))
	repo, api := gitea.Repo(t, name), "/repos/"+gitea.User+"/"+name+"/pulls"
	return reviewedRepo{
		GitRepo: repo, provider: forge.Gitea, user: harness.NewUser(t),
		objects: harness.Secret("git", "username", gitea.User, "password", gitea.Token) +
			harness.Secret("forge", "token", gitea.Token) + harness.Automation("fleet", repo.URL, "git"),
		all: func() (all []pullRequest) {
			gitea.API(t, http.MethodGet, api+"?state=all&sort=oldest", nil, &all)
			return all
		},
		decline: func(number int) {
			gitea.API(t, http.MethodPatch, fmt.Sprint(api, "/", number), map[string]string{"state": "closed"}, nil)
		},
		merge: func(number int) {
			// Gitea refuses a merge while it is still looking for conflicts.
			testpeer.Eventually(t, "the merge", func() bool {
				request, err := http.NewRequest(http.MethodPost, fmt.Sprint(gitea.URL,
					"/api/v1", api, "/", number, "/merge"), strings.NewReader(`{"Do": "squash"}`))
				if err != nil {
					t.Fatal(err)
				}
				request.Header.Set("Authorization", "token "+gitea.Token)
				request.Header.Set("Content-Type", "application/json")
				code, _ := harness.Do(t, request)
				return code == http.StatusOK
			})
		},
	}
}

// onHosted puts the fake of GitHub or GitLab beside a real Git server.
func onHosted(t *testing.T, provider forge.Provider) reviewedRepo {
	server := testpeer.StartGitHTTP(t, localgit.Options{})
	repo := server.Repo(t, "org/fleet")
	fake := hosted.New(provider, func(branch string) string { return repo.Head(t, branch) })
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			next = fake
		}
		next.ServeHTTP(w, r)
	})
	end := func(number int, state string) string {
		fake.Lock()
		defer fake.Unlock()
		pull := fake.Pulls[number-1]
		pull.State, pull.LastCommit = state, repo.Head(t, pull.Head)
		return pull.Head
	}
	return reviewedRepo{
		GitRepo: repo, provider: provider, fake: fake, server: server, user: harness.NewUser(t),
		objects: harness.Secret("forge", "token", hosted.Token) + harness.Automation("fleet", repo.URL, ""),
		all: func() (all []pullRequest) {
			fake.Lock()
			defer fake.Unlock()
			for _, p := range fake.Pulls {
				pr := pullRequest{Number: p.Number, Title: p.Title, Body: p.Body, State: p.State}
				for _, label := range p.Labels {
					pr.Labels = append(pr.Labels, struct{ Name string }{label})
				}
				all = append(all, pr)
			}
			return all
		},
		decline: func(number int) { end(number, "closed") },
		merge: func(number int) {
			head := end(number, "merged")
			refs := map[forge.Provider]string{forge.GitHub: "refs/pull/", forge.GitLab: "refs/merge-requests/"}
			repo.Git(t, "update-ref", fmt.Sprint(refs[provider], number, "/head"), head)
			tree := repo.Git(t, "merge-tree", "--write-tree", "main", head)
			repo.Git(t, "update-ref", "refs/heads/main", repo.Git(t, "commit-tree", "-m", "Squash", "-p", "main", tree))
		},
	}
}

func (r reviewedRepo) with(t *testing.T, files map[string]string) reviewedRepo {
	r.Commit(t, "main", "Deploy", files)
	return r
}

func (r reviewedRepo) template(more string) string {
	return harness.Object(objects.PullRequestTemplate, "fleet",
		"automationRef: {name: fleet}, provider: %s, secretRef: {name: forge}, %s", r.provider, more)
}

// list returns "number state title" for each pull request.
func (r reviewedRepo) list() string {
	var lines []string
	for _, pr := range r.all() {
		if pr.Merged {
			pr.State = "merged"
		}
		lines = append(lines, fmt.Sprint(pr.Number, " ", pr.State, " ", pr.Title))
	}
	return strings.Join(lines, "; ")
}

func (r reviewedRepo) expect(t *testing.T, want string) {
	t.Helper()
	if got := r.list(); got != want {
		t.Fatalf("pull requests: %s\nwant: %s", got, want)
	}
}

func (r reviewedRepo) get(t *testing.T, number int) pullRequest {
	t.Helper()
	all := r.all()
	if len(all) < number {
		t.Fatalf("there is no pull request %d among %s", number, r.list())
	}
	return all[number-1]
}

// awaitHead waits until Gitea, which does that in the background, has added a commit to a pull request.
func (r reviewedRepo) awaitHead(t *testing.T, number int, commit string) {
	testpeer.Eventually(t, "the pull request has "+commit, func() bool {
		return r.fake != nil || r.Head(t, fmt.Sprint("refs/pull/", number, "/head")) == commit
	})
}
