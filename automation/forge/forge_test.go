package forge_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fixedToken(token string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return token, nil }
}

func wantError(t *testing.T, err error, code reason.Code, text string) {
	t.Helper()
	if why, _ := reason.Of(err); err == nil || why.Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (%s), want %s with %q", err, why.Code, code, text)
	}
}

// site is a forge with a repository, and what people do there.
type site struct {
	opts forge.Options
	// branch makes a branch with a commit, and returns that.
	branch func(name string) string
	merge  func(number int64)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestGitea(t *testing.T) {
	t.Parallel()
	gitea := testpeer.StartGitea(t)
	repo, api := gitea.Repo(t, "fleet"), "/repos/"+gitea.User+"/fleet"
	repo.Commit(t, "main", "Start", map[string]string{"README": "fleet"})
	gitea.API(t, "POST", api+"/labels", map[string]string{"name": "Dependencies", "color": "#00aabb"}, nil)
	// One to a page, so that every list has several.
	smallPages := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		req.URL.RawQuery = strings.Replace(req.URL.RawQuery, "limit=50", "limit=1", 1)
		return http.DefaultTransport.RoundTrip(req)
	})
	commit := func(from, to, file string) string {
		var made struct{ Commit struct{ SHA string } }
		gitea.API(t, "POST", api+"/contents/"+file, map[string]any{"branch": from, "new_branch": to, "content": []byte(to)}, &made)
		return made.Commit.SHA
	}
	testpeer.Eventually(t, "Gitea has seen the first push", func() bool {
		var state struct{ Empty bool }
		gitea.API(t, "GET", api, nil, &state)
		return !state.Empty
	})
	// Anyone who can read the repository can open one this way, with no branch.
	work := repo.Work(t, "main")
	work.Git(t, "commit", "--allow-empty", "-m", "By AGit")
	work.Git(t, "push", "origin", "HEAD:refs/for/main/topic")
	testLifeCycle(t, site{
		opts:   forge.Options{Provider: forge.Gitea, GitURL: repo.URL, Token: fixedToken(gitea.Token), Transport: smallPages},
		branch: func(name string) string { return commit("main", name, name) },
		merge: func(number int64) {
			testpeer.Eventually(t, "Gitea has looked for conflicts", func() bool {
				var pr struct{ Mergeable bool }
				gitea.API(t, "GET", fmt.Sprint(api, "/pulls/", number), nil, &pr)
				return pr.Mergeable
			})
			gitea.API(t, "POST", fmt.Sprint(api, "/pulls/", number, "/merge"), map[string]any{"Do": "merge", "delete_branch_after_merge": true}, nil)
		},
	})
}

func TestHostedForges(t *testing.T) {
	eachFake(t, func(t *testing.T, f *fake) { testLifeCycle(t, f.site()) })
}

func eachFake(t *testing.T, test func(*testing.T, *fake)) {
	for _, provider := range []forge.Provider{forge.GitHub, forge.GitLab} {
		t.Run(string(provider), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newFake(provider)) })
		})
	}
}

func testLifeCycle(t *testing.T, s site) {
	ctx, writes := t.Context(), 0
	counted := s.opts
	counted.Transport = roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method != http.MethodGet {
			writes++
		}
		return s.opts.Transport.RoundTrip(req)
	})
	client := must(forge.New(counted))
	find := func() forge.PullRequest {
		open := must(client.ListOpen(ctx, "main"))
		i := slices.IndexFunc(open, func(pr forge.PullRequest) bool { return pr.Head == "bump/app" })
		if i < 0 {
			t.Fatalf("open: %+v", open)
		}
		return open[i]
	}

	commit := s.branch("bump/app")
	if open := must(client.ListOpen(ctx, "main")); len(open) > 0 {
		t.Fatalf("before any was opened: %+v", open)
	}
	p := forge.Proposal{Head: "bump/app", Base: "main", Title: "Bump app\nto 1.1", Body: "| é |\r\n<!-- 1.1 -->\n", Labels: []string{"dependencies", "new"}}
	opened := must(client.Create(ctx, p))
	s.branch("bump/db")
	other := must(client.Create(ctx, forge.Proposal{Head: "bump/db", Base: "main", Title: "Bump db"}))

	pr := find()
	if pr.Number != opened.Number || pr.URL == "" || pr.HeadCommit != commit || pr.Title != "Bump app to 1.1" || pr.Body != "| é |\n<!-- 1.1 -->" || len(pr.Labels) != 2 {
		t.Errorf("found %+v", pr)
	}
	before := writes
	if must(client.Update(ctx, pr, p)); writes != before {
		t.Errorf("an update that changes nothing made %d writes", writes-before)
	}

	p.Title, p.Body, p.Labels = "Bump app to 1.2", "<!-- 1.2 -->", []string{"third"}
	if again := must(client.Create(ctx, p)); again.Number != opened.Number {
		t.Errorf("opened %d beside %d", again.Number, opened.Number)
	}
	if pr = find(); pr.Title != p.Title || pr.Body != p.Body || len(pr.Labels) != 3 || !slices.Contains(pr.Labels, "third") {
		t.Errorf("after the update: %+v", pr)
	}
	if open := must(client.ListOpen(ctx, "main")); len(open) != 2 {
		t.Errorf("open: %+v", open)
	}

	s.merge(pr.Number)
	before = writes
	for _, number := range []int64{other.Number, other.Number, pr.Number} {
		if err := client.Close(ctx, number, "No longer needed."); err != nil {
			t.Error(err)
		}
	}
	if open := must(client.ListOpen(ctx, "main")); len(open) != 0 || writes-before != 2 {
		t.Errorf("after %d writes, still open: %+v", writes-before, open)
	}
	if closed := must(client.ListClosed(ctx, "bump/app", "main", 5)); len(closed) != 1 || !closed[0].Merged || closed[0].Body != p.Body || closed[0].HeadCommit != commit {
		t.Errorf("merged: %+v", closed)
	}
	if closed := must(client.ListClosed(ctx, "bump/db", "main", 5)); len(closed) != 1 || closed[0].Merged || closed[0].Title != "Bump db" {
		t.Errorf("declined: %+v", closed)
	}

	wrong := s.opts
	wrong.GitURL = strings.Replace(wrong.GitURL, "fleet", "typo", 1)
	_, err := must(forge.New(wrong)).ListOpen(ctx, "main")
	wantError(t, err, reason.NoSuchRepository, "typo")
	wrong = s.opts
	wrong.Token = fixedToken("wrong")
	_, err = must(forge.New(wrong)).Create(ctx, p)
	wantError(t, err, reason.LoginRefused, "401 Unauthorized")
}
