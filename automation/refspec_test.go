package automation_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/reason"
)

// merge moves a branch to a new commit of two parents, with the files of the push branch.
func merge(t *testing.T, f *fixture, branch, first, second string) {
	commit := f.repo.Git(t, "-c", "user.name=A Person", "-c", "user.email=person@example.com", "commit-tree", "auto^{tree}", "-m", "Merge", "-p", first, "-p", second)
	f.repo.Git(t, "update-ref", "refs/heads/"+branch, strings.TrimSpace(commit))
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
	merge(t, f, "auto", first, second)
	for _, unsent := range []string{first, strings.Repeat("1", 40), "no hash"} {
		f.restart()
		f.job.Unsent = unsent
		if r := f.idle("web", "1.2.0"); r.Unsent != "" || f.repo.Head(t, "staging") != second {
			t.Errorf("after %q, staging is at %s and %q is unsent", unsent, f.repo.Head(t, "staging"), r.Unsent)
		}
	}
}

func TestWaysOutOfARefusedRefspec(t *testing.T) {
	for name, c := range map[string]struct {
		mend func(*testing.T, *fixture)
		// sent says that staging moves to the push branch. Otherwise it stays.
		sent bool
	}{
		"the destination is merged":  {func(t *testing.T, f *fixture) { merge(t, f, "auto", "auto", "staging") }, true},
		"the destination is deleted": {func(t *testing.T, f *fixture) { f.repo.Git(t, "branch", "-D", "staging") }, true},
		"the commit is merged":       {func(t *testing.T, f *fixture) { merge(t, f, "staging", "staging", "auto") }, false},
		"the branch is merged and deleted": {func(t *testing.T, f *fixture) {
			f.repo.Git(t, "update-ref", "refs/heads/main", "auto")
			f.repo.Git(t, "branch", "-D", "auto")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.job.PushBranch, f.job.Refspec, f.job.Journal = "auto", "HEAD:staging", &journal{}
			f.bump("web", "1.1.0")
			theirs := f.commit("staging", map[string]string{"hot": "fix"})
			_, err := f.try("web", "1.2.0")
			f.wantReason(err, reason.GitForeignCommit, theirs[:7])

			f.job.AuthorEmail = "<" + f.job.AuthorEmail
			if r, err := f.try("web", "1.2.0"); err == nil || r.Unsent == "" {
				t.Fatalf("an invalid job gave %+v, %v", r, err)
			}
			f.job.AuthorEmail = f.job.AuthorEmail[1:]

			c.mend(t, f)
			f.restart()
			stays := "staging"
			if c.sent {
				stays = "auto"
				f.job.BeforePush = func(context.Context, automation.Result) error { return errors.ErrUnsupported }
				if r, err := f.try("web", "1.2.0"); !errors.Is(err, errors.ErrUnsupported) || r.Unsent == "" {
					t.Fatalf("a forbidden push gave %+v, %v", r, err)
				}
				f.job.BeforePush = nil
			}
			want := f.repo.Head(t, stays)
			if r := f.idle("web", "1.2.0"); r.Unsent != "" || f.repo.Head(t, "staging") != want {
				t.Errorf("staging is at %s, not %s, and %q is unsent", f.repo.Head(t, "staging"), want, r.Unsent)
			}
		})
	}
}
