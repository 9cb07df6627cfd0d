package automation_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/reason"
)

// hook installs a pre-receive hook, and returns a function that removes it.
func (f *fixture) hook(script string) (remove func()) {
	path := filepath.Join(f.repo.Dir, "hooks", "pre-receive")
	f.must(os.MkdirAll(filepath.Dir(path), 0o755))
	f.must(os.WriteFile(path, []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	return func() { f.must(os.Remove(path)) }
}

func (f *fixture) wantDeleted(want bool) {
	f.Helper()
	deleted, err := f.updater.DeleteBranch(f.Context(), f.job)
	if err != nil || deleted != want || (f.repo.Head(f, "auto") == "") != want {
		f.Fatalf("deleted is %t, want %t: %v", deleted, want, err)
	}
}

func TestPushBranchIsAppendedTo(t *testing.T) {
	f := newFixture(t)
	base := f.repo.Head(t, "main")
	f.repo.Git(t, "tag", "-am", "release", "v1.0.0", "main")
	f.job.PushBranch, f.job.Checkout = "auto", gitremote.Ref{SemVer: "1.x"}

	if f.idle("web", "1.0.0"); f.repo.Head(t, "auto") != "" {
		t.Fatal("an idle run made the branch")
	}
	if r := f.bump("web", "1.1.0"); r.Revision != "v1.0.0@sha1:"+base || r.Branch != "auto" || r.Differs {
		t.Errorf("got %+v", r)
	}
	f.job.Checkout = gitremote.Ref{Commit: base}
	f.idle("web", "1.1.0")
	f.idle("web", "1.1.0")
	f.restart()
	f.raceNextPush("auto", map[string]string{"note": "by a person"})
	f.bump("web", "1.2.0")
	f.wantTag("auto", "web", "1.2.0")
	f.wantCount("auto", 4)
	f.wantCount("main", 1)
	f.wantDeleted(false)
}

func newProposal(t *testing.T) *fixture {
	f := newFixture(t)
	f.job.PushBranch, f.job.Rebuild, f.job.Journal = "auto", true, &journal{}
	return f
}

func (f *fixture) wantProposal(r automation.Result, differs bool) {
	f.Helper()
	if r.Differs != differs || r.Commit != "" && r.Commit != f.repo.Head(f, "auto") {
		f.Fatalf("got %+v", r)
	}
}

func TestOwnBranchIsRebuilt(t *testing.T) {
	f := newProposal(t)
	f.wantProposal(f.idle("web", "1.0.0"), false)
	f.wantProposal(f.bump("web", "1.1.0"), true)

	f.commit("main", map[string]string{"unrelated": "change"})
	f.restart()
	r := f.idle("web", "1.1.0")
	if f.wantProposal(r, true); len(r.Updated()) != 0 || len(r.Proposed) != 1 || r.Proposed[0].State != marker.Updated || r.Proposed[0].Old != "registry.example/team/web:1.0.0" {
		t.Errorf("got %+v and %+v", r.Outcomes, r.Proposed)
	}

	remove := f.hook("echo try later; exit 1")
	for _, tag := range []string{"1.1.1", "1.1.2", "1.1.3"} {
		_, err := f.try("web", tag)
		f.wantReason(err, reason.GitPushRefused, "try later")
	}
	remove()
	f.wantProposal(f.bump("web", "1.2.0", "api", "1.2.0"), true)
	f.wantCount("main..auto", 1)
	f.wantCount("auto..main", 0)

	f.bump("web", "1.2.0")
	f.wantTag("auto", "api", "1.0.0")

	f.commit("main", map[string]string{"apps/web.yaml": manifest("web", "1.0.1")})
	f.bump("web", "1.2.0")
	f.wantCount("auto..main", 0)

	// Merged, then reverted: the old commit cannot be merged again.
	f.repo.Git(t, "update-ref", "refs/heads/main", "auto")
	f.wantProposal(f.idle("web", "1.2.0"), false)
	f.commit("main", map[string]string{"apps/web.yaml": manifest("web", "1.0.1")})
	f.bump("web", "1.2.0")
	f.wantCount("main..auto", 1)
	f.wantDeleted(true)
}

func TestPersonsCommitIsNeverOverwritten(t *testing.T) {
	f := newProposal(t)
	f.bump("web", "1.1.0")
	f.raceNextPush("auto", map[string]string{"note": "by a person"})
	f.wantProposal(f.bump("web", "1.2.0"), true)
	f.wantProposal(f.bump("web", "1.3.0"), true)
	f.wantCount("main..auto", 4)
	f.wantDeleted(false)

	f.commit("main", map[string]string{"apps/web.yaml": manifest("web", "1.3.0")})
	f.wantProposal(f.idle("web", "1.3.0"), true)

	// Once their commit is in the base, the branch can start again, even from a cold cache.
	f.repo.Git(t, "update-ref", "refs/heads/main", f.repo.Git(t, "commit-tree", "-m", "merge", "-p", "main", "-p", "auto", "auto^{tree}"))
	f.commit("main", map[string]string{"later": "change"})
	f.restart()
	f.wantProposal(f.bump("web", "1.4.0"), true)
	f.wantCount("auto..main", 0)

	f.raceNextPush("auto", map[string]string{"note": "just in time"})
	f.wantDeleted(false)
}

func TestForgottenCommitsCountAsAPersons(t *testing.T) {
	f := newProposal(t)
	f.bump("web", "1.1.0")
	f.job.Journal = &journal{}
	f.wantProposal(f.bump("web", "1.2.0"), true)
	f.wantCount("main..auto", 2)
}

func TestRefspecAndOptions(t *testing.T) {
	f := newFixture(t)
	f.job.PushBranch, f.job.Refspec = "auto", "refs/heads/auto:refs/heads/staging"
	f.job.PushOptions = map[string]string{"merge_request.create": "", "merge_request.title": "New tags"}
	f.hook(`read old new ref; echo "$ref $GIT_PUSH_OPTION_0 $GIT_PUSH_OPTION_1" >> seen`)
	wantSame := func() {
		t.Helper()
		if f.repo.Head(t, "staging") != f.repo.Head(t, "auto") {
			t.Fatal("staging is not at the push branch")
		}
	}
	f.bump("web", "1.1.0")
	wantSame()
	const options = " merge_request.create= merge_request.title=New tags\n"
	if seen, _ := os.ReadFile(filepath.Join(f.repo.Dir, "seen")); string(seen) != "refs/heads/auto"+options+"refs/heads/staging"+options {
		t.Errorf("the server saw %q", seen)
	}

	for _, n := range []string{"1", "2"} {
		f.commit("auto", map[string]string{"n": n})
	}
	f.restart()
	remove := f.hook(`read old new ref; test $ref != refs/heads/staging`)
	if r, err := f.try("web", "1.2.0"); err == nil || r.Commit == "" {
		t.Fatalf("got %+v, %v", r, err)
	}
	remove()
	f.restart()
	if r := f.idle("web", "1.2.0"); r.Unsent != "" {
		t.Errorf("%s is still unsent", r.Unsent)
	}
	wantSame()

	theirs := f.commit("staging", map[string]string{"hot": "fix"})
	f.job.Refspec = "+HEAD:staging"
	_, err := f.try("web", "1.3.0")
	if f.wantReason(err, reason.GitForeignCommit, theirs[:7]); f.repo.Head(t, "staging") != theirs {
		t.Error("their commit is gone")
	}

	f.job.Refspec = "auto:auto"
	f.bump("web", "1.4.0")
	f.repo.Git(t, "config", "receive.advertisePushOptions", "false")
	_, err = f.try("web", "1.5.0")
	f.wantReason(err, reason.GitPushRefused, "push options")
}

// A record of an unsent commit may be older than what another process has sent since.
func TestAnUnsentCommitTakesNothingBack(t *testing.T) {
	f := newFixture(t)
	f.job.PushBranch, f.job.Refspec, f.job.Journal = "auto", "HEAD:staging", &journal{}
	first := f.bump("web", "1.1.0").Commit
	second := f.bump("web", "1.2.0").Commit
	f.commit("auto", map[string]string{"note": "by a person"})
	for _, unsent := range []string{first, strings.Repeat("1", 40), "no hash"} {
		f.restart()
		f.job.Unsent = unsent
		if r := f.idle("web", "1.2.0"); r.Unsent != "" || f.repo.Head(t, "staging") != second {
			t.Errorf("after %q, staging is at %s and %q is unsent", unsent, f.repo.Head(t, "staging"), r.Unsent)
		}
	}
}

func TestAppendingFromTheCacheSeesWhatChanged(t *testing.T) {
	f := newFixture(t)
	f.job.PushBranch = "auto"
	f.bump("web", "1.1.0")
	base := f.commit("main", map[string]string{"note": "on the base"})
	if r := f.bump("web", "1.2.0"); r.Revision != "main@sha1:"+base {
		t.Errorf("the revision is %s", r.Revision)
	}
	theirs := f.commit("auto", map[string]string{"note": "by a person"})
	if f.bump("web", "1.3.0"); f.repo.Head(t, "auto~") != theirs {
		t.Error("their commit is gone")
	}
	f.repo.Git(t, "branch", "-D", "auto")
	if f.bump("web", "1.4.0"); f.repo.Head(t, "auto~") != base {
		t.Error("a deleted branch came back with its old commits")
	}
	f.repo.Git(t, "update-ref", "-d", "refs/heads/main")
	_, err := f.try("web", "1.5.0")
	f.wantReason(err, reason.GitNoSuchRef)
}

func TestLostAnswerFromGerrit(t *testing.T) {
	f := newFixture(t)
	f.job.PushBranch, f.job.Refspec = "auto", "HEAD:refs/for/main"
	pushes := 0
	f.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
			next.ServeHTTP(w, r)
		} else if pushes++; pushes != 2 {
			next.ServeHTTP(w, r)
		} else {
			// Gerrit makes a change of the commit, and no reference of that name.
			next.ServeHTTP(httptest.NewRecorder(), r)
			f.repo.Git(t, "update-ref", "refs/changes/01/1/1", "refs/for/main")
			f.repo.Git(t, "update-ref", "-d", "refs/for/main")
			panic(http.ErrAbortHandler)
		}
	})
	if r, _ := f.try("web", "1.1.0"); r.Commit == "" {
		t.Fatal("the branch was not pushed")
	}
	if f.idle("web", "1.1.0"); pushes != 2 {
		t.Errorf("the change was sent again: %d pushes", pushes)
	}
}
