package test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// proposeBoth opens pull request 1, for api 1.1.0 and web 1.1.0.
func (s *story) proposeBoth() {
	s.withAPI()
	s.repo.objects += s.repo.template("")
	s.release("web", "1.1.0")
	s.release("api", "1.1.0")
	s.run()
	s.expectProposal(1, "api:1.1.0", "web:1.1.0")
}

var (
	addedValue  = regexp.MustCompile(`(?m)^\+.*/team/(\w+:[\w.-]+)`)
	listedValue = regexp.MustCompile("(?m)^\\|(?:[^|]*\\|){3} `[^`]*/team/(\\w+:[\\w.-]+)")
)

// expectProposal checks that a pull request is open, and that its diff, its table and its title have just these values.
func (s *story) expectProposal(number int, values ...string) {
	s.t.Helper()
	pr := s.repo.get(s.t, number)
	if pr.State != "open" {
		s.t.Fatalf("pull request %d is not open: %s", number, s.repo.list())
	}
	diff := s.repo.Git(s.t, "diff", "main..."+pullBranch)
	for text, pattern := range map[string]*regexp.Regexp{diff: addedValue, pr.Body: listedValue} {
		var found []string
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		if !slices.Equal(found, values) {
			s.t.Fatalf("want %v, got %v in:\n%s", values, found, text)
		}
	}
	want := "Update " + strings.ReplaceAll(strings.Join(slices.Compact(values), ", "), ":", " to ")
	if pr.Title != want {
		s.t.Fatalf("the title is %q, want %q", pr.Title, want)
	}
}

func (s *story) expectOnTopOfMain() {
	s.t.Helper()
	if parent, base := s.repo.Head(s.t, pullBranch+"^"), s.repo.Head(s.t, "main"); parent != base {
		s.t.Fatalf("the branch is built on %s, not on %s", parent, base)
	}
}

func (s *story) expectNoBranches() {
	s.t.Helper()
	if left := s.repo.Git(s.t, "branch", "--list", "tagtide/*"); left != "" {
		s.t.Fatalf("branches left behind: %s", left)
	}
}

func suspended(image string) string {
	return strings.Replace(image, "imageRepositoryRef:", "suspend: true, imageRepositoryRef:", 1)
}

func TestAPullRequestOutlastsARegistrysLapses(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.repo.objects += s.repo.template("")
		s.deploy("pinned.yaml", "1.0.0@"+s.release("web", "1.0.0"))
		s.release("web", "1.1.0", "1.2.0")
		s.run()
		head := s.repo.Head(s.t, pullBranch)
		expectNoChange := func() {
			s.t.Helper()
			s.try()
			s.expectProposal(1, "web:1.2.0", "web:1.2.0")
			if now := s.repo.Head(s.t, pullBranch); now != head {
				s.t.Fatalf("the branch has moved to %s", now)
			}
		}
		for _, tag := range []string{"1.2.0", "1.1.0", "1.0.0"} {
			s.unlisted.Store(tag, true)
			expectNoChange()
		}
		s.unlisted.Clear()
		s.unreadable.Store("1.2.0", true)
		expectNoChange()
	})
}

func TestAPullRequestLosesWhatAGateRefuses(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.proposeBoth()
		s.registry.SeedIndex(s.t, "team/web", "1.2.0", "linux/arm64")
		s.registry.SeedIndex(s.t, "team/web", "1.1.0", "linux/arm64")
		s.rules = harness.Object(objects.ImageGate, "arm", "platforms: [linux/arm64]") + s.rules
		s.try() // api is left with nothing to choose
		s.expectProposal(1, "web:1.2.0")
	})
}

func TestAPullRequestKeepsWhatIsSuspendedAndLosesWhatIsNarrowed(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.commit(map[string]string{"web.yaml": s.web("1.0.0") + "---\n" + s.web("0.9.0")})
		s.withAPI()
		s.repo.objects += s.repo.template("")
		s.release("web", "1.1.0")
		s.release("api", "1.1.0")
		s.run()
		s.rules = suspended(s.image("web", "1.x")) + s.image("api", "1.0.x")
		s.run()
		s.expectProposal(1, "web:1.1.0", "web:1.1.0")
	})
}

func TestAPullRequestWithAPersonsCommitIsDescribedWhole(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.proposeBoth()
		persons := s.repo.Commit(s.t, pullBranch, "Migrate", map[string]string{"job.yaml": "kind: Job\n"})
		s.rules = s.image("web", "1.x") + s.image("api", "1.0.x")
		s.run()
		s.expectProposal(1, "web:1.1.0")
		harness.Contains(s.t, s.repo.get(s.t, 1).Body, "more than marked values")

		s.repo.Commit(s.t, pullBranch, "Try a build", map[string]string{"web.yaml": s.web("1.1.1-hotfix")})
		s.run()
		s.expectProposal(1, "web:1.1.1-hotfix")
		s.repo.Git(s.t, "merge-base", "--is-ancestor", persons, pullBranch)
	})
}

func TestPullRequestsAreKeptUpWithNoStore(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.proposeBoth()
		s.commit(map[string]string{"web.yaml": "# The front end.\n" + s.web("1.0.0")})
		s.run()
		s.expectOnTopOfMain()

		s.commit(map[string]string{"web.yaml": s.web("1.1.0"),
			"api.yaml": harness.Marked(s.registry.Host, "api", "1.1.0")})
		s.run()
		s.repo.expect(s.t, "1 closed Update api to 1.1.0, web to 1.1.0")
		s.expectNoBranches()

		s.release("web", "1.2.0")
		s.run()
		s.repo.merge(2)
		s.runTo("1.2.0")
		s.expectNoBranches()

		s.revert()
		s.runTo("1.1.0", "took 1.2.0 out")
		s.repo.expect(s.t, "1 closed Update api to 1.1.0, web to 1.1.0; 2 merged Update web to 1.2.0")
	})
}

func TestABranchStartsAfreshAfterGitLabHasDroppedItsMergeRequestsReference(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.proposeBoth()
		s.repo.Commit(s.t, pullBranch, "Migrate", map[string]string{"job.yaml": "kind: Job\n"})
		s.repo.merge(1)
		s.repo.Git(s.t, "update-ref", "-d", "refs/merge-requests/1/head")
		s.release("web", "1.2.0")
		s.run()
		s.expectOnTopOfMain()
		s.expectProposal(2, "web:1.2.0")
	})
}

func TestConflictsAreRepairedAfterGiteasUpdateByRebase(t *testing.T) {
	gitea := testpeer.StartGitea(t)
	inEachModeOn(t, func(t *testing.T) reviewedRepo { return onGitea(t, gitea) }, func(s *story) {
		s.proposeBoth()
		s.commit(map[string]string{"notes.txt": "Other work.\n"})
		name := strings.TrimSuffix(strings.TrimPrefix(s.repo.URL, gitea.URL), ".git")
		gitea.API(s.t, http.MethodPost, "/repos"+name+"/pulls/1/update?style=rebase", nil, nil)
		s.expectOnTopOfMain()

		s.commit(map[string]string{"web.yaml": s.web("1.0.1")})
		s.run()
		s.expectOnTopOfMain()
		s.expectProposal(1, "api:1.1.0", "web:1.1.0")
	})
}

var namedBranch = regexp.MustCompile(`(?:to branch|pull request from) (\S+)`)

func TestOnePullRequestForEachPolicyNamesOnlyItsOwnBranches(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.withAPI()
		s.repo.objects += s.repo.template("perPolicy: true")
		s.release("web", "1.1.0")
		s.release("api", "1.1.0")
		said := s.run() + s.run()
		if s.mode == inCluster {
			automation := s.cluster.Object(s.t, objects.ImageUpdateAutomation, "fleet")
			awaitEvent(s.t, s.cluster, automation, fmt.Sprintf("to branch '%s-web'", pullBranch))
		} else {
			harness.Contains(s.t, said, "to branch "+pullBranch+"-api", "to branch "+pullBranch+"-web")
		}
		for _, match := range namedBranch.FindAllStringSubmatch(said, -1) {
			if s.repo.Head(s.t, match[1]) == "" {
				s.t.Errorf("there is no branch %s:\n%s", match[1], said)
			}
		}
		s.repo.merge(1)
		s.repo.merge(2)
		s.runTo("1.1.0")
		s.expectNoBranches()
	})
}

// Every cluster of a fleet tends to call its automation by the same name.
func TestAnotherClustersPullRequestIsLeftAlone(t *testing.T) {
	repo, web, _ := shopOnHosted(t)
	marked := repo.File(t, "main", "apps.yaml")
	repo.Commit(t, "main", "Add clusters", map[string]string{"staging/apps.yaml": marked, "prod/apps.yaml": marked})
	run := func(folder, branch string) {
		automation := strings.Replace(repo.objects, "git: {",
			"update: {path: "+folder+"}, git: {push: {branch: "+branch+"}, ", 1)
		harness.NewUser(t).Expect(t, 0, "run", "-f",
			objectsIn(t, automation+repo.template("")+web), "--controllers", "images")
	}
	run("prod", "bumps-prod")
	run("staging", "bumps")
	repo.expect(t, "1 open Update web to 1.1.0; 2 open Update web to 1.1.0")
	if repo.Head(t, "bumps-prod") == "" {
		t.Error("the other cluster's branch was deleted")
	}
}

func TestAPullRequestThatWasMergedWithAMergeCommitIsRevertedForGood(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.proposeBoth()
		s.commit(map[string]string{"notes.txt": "Other work.\n"})
		revert := s.inClone(func(git func(...string) string, _ string) {
			git("merge", "--quiet", "--no-ff", "--no-edit", "origin/"+pullBranch)
			git("revert", "--no-edit", "--mainline", "1", "HEAD")
		})
		s.repo.fake.Lock()
		s.repo.fake.Pulls[0].State = "merged"
		s.repo.fake.Unlock()
		s.runTo("1.0.0", revert[:7])
		s.expectNoBranches()

		s.release("api", "1.2.0")
		s.run()
		s.expectProposal(2, "api:1.2.0")
	})
}
