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
