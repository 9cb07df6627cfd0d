package test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/test/harness"
)

// squash merges a branch into main as one commit of a person's, which keeps no trailer.
func (s *story) squash(branch string) {
	s.inClone(func(git func(...string) string, _ string) {
		git("merge", "--quiet", "--squash", "origin/"+branch)
		git("commit", "--quiet", "-m", "Squash")
	})
}

// withAPI adds api 1.0.0, in a file of its own, and its policy.
func (s *story) withAPI() {
	s.release("api", "1.0.0")
	s.commit(map[string]string{"api.yaml": harness.Marked(s.registry.Host, "api", "1.0.0")})
	s.rules += s.image("api", "1.x")
}

func TestAMergedPushBranchFollowsItsBaseAgain(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.pushTo("branch: auto")
		s.release("web", "1.1.0")
		s.run()
		s.inClone(func(git func(...string) string, _ string) {
			git("merge", "--quiet", "--no-ff", "--no-edit", "origin/auto")
		})
		s.commit(map[string]string{
			"web.yaml": strings.Replace(s.web("1.1.0"), `"}`, `", "hold": "true"}`, 1), "second.yaml": s.web("1.0.0"),
		})
		s.release("web", "1.2.0")
		s.run()
		s.expect("auto:web.yaml", "1.1.0")
		s.expect("auto:second.yaml", "1.2.0")

		s.squash("auto")
		s.deploy("third.yaml", "1.0.0")
		s.run()
		s.expect("auto:third.yaml", "1.2.0")
	})
}

func TestMergingAKeptPushBranchAgainUndoesNoPerson(t *testing.T) {
	for name, version := range map[string]string{"revert": "1.0.0", "hot fix": "1.1.1-hotfix"} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(s *story) {
				s.pushTo("branch: auto")
				s.withAPI()
				s.release("web", "1.1.0")
				s.run()
				s.squash("auto")
				s.deploy("web.yaml", version)
				s.release("api", "1.1.0")
				s.run()
				s.squash("auto")
				s.expect("web.yaml", version)
				harness.Contains(s.t, s.repo.File(s.t, "main", "api.yaml"), "api:1.1.0")
			})
		})
	}
}

func TestARefspecDropsNoCommitBelowItsDestinationsTip(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.pushTo("branch: auto, refspec: 'refs/heads/auto:refs/heads/main'")
		s.release("web", "1.1.0")
		s.runTo("1.1.0")
		older := s.repo.Head(s.t, "auto")
		persons := s.commit(map[string]string{"notes.txt": "A person's work.\n"})
		s.release("web", "1.2.0")
		s.runTo("1.2.0")

		s.repo.Git(s.t, "update-ref", "refs/heads/auto", older)
		s.release("web", "1.3.0")
		s.runTo("1.3.0")
		s.repo.Git(s.t, "merge-base", "--is-ancestor", persons, "main")

		// With work of its own, the branch cannot start again from main.
		s.repo.Git(s.t, "update-ref", "refs/heads/auto", older)
		s.repo.Commit(s.t, "auto", "Try something", map[string]string{"trial.txt": "A trial.\n"})
		said, succeeded := s.try()
		s.repo.Git(s.t, "merge-base", "--is-ancestor", persons, "main")
		if succeeded || !strings.Contains(said, "someone else's work") {
			s.t.Errorf("the refspec was not refused: %s", said)
		}
	})
}

func TestABumpWhoseAnswerWasLostReachesTheRefspecIfTheGatesStillAgree(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.pushTo("branch: auto, refspec: 'refs/heads/auto:refs/heads/deploy'")
		var down atomic.Bool
		s.repo.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			isPush := r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/git-receive-pack")
			if isPush && !down.Swap(true) {
				next.ServeHTTP(httptest.NewRecorder(), r)
			}
			if down.Load() {
				http.Error(w, "bad gateway", http.StatusBadGateway)
				return
			}
			next.ServeHTTP(w, r)
		})
		s.release("web", "1.1.0")
		if said, succeeded := s.try(); succeeded {
			s.t.Fatalf("the run passes for a success: %s", said)
		}
		s.expect("auto:web.yaml", "1.1.0")

		rules := s.rules
		s.rules += harness.Object(objects.ImageGate, "arm", "platforms: [linux/arm64]")
		s.try()
		s.repo.server.Intercept(nil)
		said, _ := s.try()
		if s.repo.Head(s.t, "deploy") != "" {
			s.t.Fatalf("the bump was sent past the gate: %s", said)
		}
		harness.Contains(s.t, said, "linux/arm64")

		s.rules = rules
		s.run()
		s.expect("deploy:web.yaml", "1.1.0")
	})
}

func TestARefspecIntoTheBaseCatchesUpWithAPersonWhoCameFirst(t *testing.T) {
	inEachMode(t, func(s *story) {
		plain := s.repo.objects
		s.pushTo("branch: auto")
		s.release("web", "1.1.0")
		s.runTo("1.0.0")
		persons := s.commit(map[string]string{"notes.txt": "A person's work.\n"})
		s.repo.objects = plain
		s.pushTo("branch: auto, refspec: 'refs/heads/auto:refs/heads/main'")
		s.runTo("1.1.0")
		s.repo.Git(s.t, "merge-base", "--is-ancestor", persons, "main")
	})
}
