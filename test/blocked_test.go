package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/test/harness"
)

// withBlocksInEachPlace tells a story with its Block as an object, and again in the branch's
// own folder. block replaces the Block of web by one with these fields, or lifts it if there are none.
func withBlocksInEachPlace(t *testing.T, tell func(s *story, block func(fields string))) {
	text := func(s *story, fields string) string {
		if fields == "" {
			return ""
		}
		return harness.Object(objects.Block, "incident", "image: %q, reason: INC-42, %s",
			s.registry.Host+"/team/web", fields)
	}
	t.Run("object", func(t *testing.T) {
		inEachMode(t, func(s *story) {
			tell(s, func(fields string) { s.blocks = text(s, fields) })
		})
	})
	t.Run("branch", func(t *testing.T) {
		inEachMode(t, func(s *story) {
			tell(s, func(fields string) { s.commit(map[string]string{".tagtide/incident.yaml": text(s, fields)}) })
		})
	})
}

func TestGitMovesOffABlockedVersion(t *testing.T) {
	withBlocksInEachPlace(t, func(s *story, block func(string)) {
		s.release("web", "1.1.0")
		s.runTo("1.1.0")
		s.release("web", "1.1.5", "1.2.0")
		s.runTo("1.2.0")
		s.deploy("new.yaml", "1.2.0")

		block("tag: 1.2.0")
		s.runTo("1.1.0")
		s.expect("new.yaml", "1.1.5")
		harness.Contains(s.t, s.repo.Git(s.t, "log", "-1", "main"), "1.2.0 is blocked", "INC-42")
		s.release("web", "1.1.6")
		s.runTo("1.1.0", "until there is a version above it")
		s.expect("new.yaml", "1.1.5")

		s.release("web", "1.3.0")
		s.runTo("1.3.0")
		s.release("web", "1.4.0")
		block("range: '1.2.0 - 1.3.0'")
		s.runTo("1.4.0")

		block("range: '>=1.2.0'")
		s.runTo("1.1.0")
		block("")
		s.runTo("1.4.0")
	})
}

func TestABlockedDigestIsNotChosenUnderAnyTag(t *testing.T) {
	withBlocksInEachPlace(t, func(s *story, block func(string)) {
		s.release("web", "1.1.0")
		bad := s.registry.Seed(s.t, "team/web", "1.2.0", "1.3.0")
		s.deploy("prod/web.yaml", "1.0.0")
		block("paths: [prod], digest: '" + bad + "'")
		s.runTo("1.3.0")
		s.expect("prod/web.yaml", "1.1.0")

		block("digest: '" + bad + "'")
		s.runTo("1.0.0")
		s.expect("prod/web.yaml", "1.1.0")

		// A person's commit does not bring it back either.
		s.deploy("prod/web.yaml", "1.2.0")
		s.run()
		s.expect("prod/web.yaml", "1.1.0")
	})
}

func TestAnInvalidBlockHoldsWhatItMightCover(t *testing.T) {
	withBlocksInEachPlace(t, func(s *story, block func(string)) {
		s.rules += s.image("api", "1.x")
		s.commit(map[string]string{"api.yaml": harness.Marked(s.registry.Host, "api", "1.0.0")})
		s.release("web", "1.1.0", "1.2.0")
		s.release("api", "1.1.0")
		block("range: 'one point two'")
		said, _ := s.try()
		s.expect("web.yaml", "1.0.0")
		harness.Contains(s.t, said, "Block apps/incident", "spec.range")
		harness.Contains(s.t, s.repo.File(s.t, "main", "api.yaml"), "api:1.1.0")

		block("range: 1.2.x")
		s.runTo("1.1.0")
	})
}

func TestAnUnreadableFileInTheBranchsFolderHoldsEverything(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.release("web", "1.1.0")
		const file = ".tagtide/blocks/web.yml"
		block := harness.Object(objects.Block, "incident", "image: %q, tag: 1.1.0", s.registry.Host+"/team/web")
		expectHeld := func() {
			s.t.Helper()
			said, _ := s.try()
			s.expect("web.yaml", "1.0.0")
			harness.Contains(s.t, said, "until it is mended")
		}
		for _, text := range []string{
			"<<<<<<< HEAD\nkind: Block\nspec: {tag: 1.1.0\n",
			"kind: Block\nspec: {tag: 1.1.0}\n",
			strings.Replace(block, "kind: Block", "kind: block", 1),
			strings.Replace(block, "tag:", "tags:", 1),
		} {
			s.commit(map[string]string{file: text})
			expectHeld()
		}
		s.commit(map[string]string{file: "", "incident.txt": block})
		s.inClone(func(git func(...string) string, dir string) {
			harness.WriteFiles(s.t, dir, map[string]string{".tagtide/README.md": "Blocks."})
			if err := os.Symlink("../incident.txt", filepath.Join(dir, ".tagtide", "link.yaml")); err != nil {
				s.t.Fatal(err)
			}
			git("add", "--all")
			git("commit", "--quiet", "-m", "Link a Block")
		})
		expectHeld()

		// A Block as Windows saves it, with no namespace, beside files that are none.
		saved := "\uFEFF" + strings.ReplaceAll(strings.Replace(block, ", namespace: apps", "", 1), "\n", "\r\n")
		s.commit(map[string]string{
			".tagtide/link.yaml": "", file: saved, ".tagtide/README.md": "Blocks: {",
			".tagtide/empty.yaml": "# None.\n",
		})
		s.release("web", "1.0.1")
		s.runTo("1.0.1")
	})
}

func TestABlockedVersionLeavesAPushBranch(t *testing.T) {
	withBlocksInEachPlace(t, func(s *story, block func(string)) {
		s.pushTo("branch: auto")
		s.release("web", "1.1.0")
		s.run()
		s.expect("auto:web.yaml", "1.1.0")
		block("tag: 1.1.0")
		s.run()
		s.expect("auto:web.yaml", "1.0.0")
	})
}

func TestABlockedVersionLeavesAPullRequest(t *testing.T) {
	withBlocksInEachPlace(t, func(s *story, block func(string)) {
		s.rules += s.repo.template("")
		s.release("web", "1.1.0", "1.2.0")
		s.run()
		block("tag: 1.2.0")
		s.run()
		s.repo.expect(s.t, "1 open Update web to 1.1.0")
		s.rules = suspended(s.rules)
		block("range: '>1.0.0'")
		s.run()
		s.repo.expect(s.t, "1 closed Update web to 1.1.0")
	})
}

func TestAServerActsOnABlockWithoutBeingAsked(t *testing.T) {
	onEachDoor(t, func(t *testing.T, door harness.Door) {
		s := newShop(t)
		door.Apply(t, "shop", s.objects)
		server := harness.NewUser(t).Serve(t, door)
		s.await(t, "1.1.0")
		block := harness.Object(objects.Block, "incident", "image: %q, tag: 1.1.0", s.registry.Host+"/team/web")
		door.Apply(t, "block", block)
		s.await(t, "1.0.0")
		door.Apply(t, "block", "")
		s.await(t, "1.1.0")

		// With no Git webhook, the next bump is the first to meet this one.
		s.repo.Commit(t, "main", "Block",
			map[string]string{".tagtide/all.yaml": strings.Replace(block, "tag: 1.1.0", "range: '>1.0.0'", 1)})
		s.registry.Seed(t, "team/web", "1.2.0")
		server.Hook(t, s.registry.Host, "team/web", "1.2.0")
		s.await(t, "1.0.0")
		if log := s.repo.Git(t, "log", "--format=%s", "main"); strings.Contains(log, "1.2.0") {
			t.Errorf("a blocked version was pushed:\n%s", log)
		}
	})
}

func TestAChartIsRevertedBlockedAndMissedAsAnImageIs(t *testing.T) {
	inEachMode(t, func(s *story) {
		var index atomic.Pointer[string]
		charts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, *index.Load())
		}))
		s.t.Cleanup(charts.Close)
		publish := func(versions ...string) {
			text := "apiVersion: v1\nentries:\n  db:\n"
			for _, version := range versions {
				text += fmt.Sprintf("  - {apiVersion: v2, name: db, version: %s, urls: [db-%[1]s.tgz]}\n", version)
			}
			index.Store(&text)
		}
		expect := func(version string, says ...string) {
			s.t.Helper()
			harness.Contains(s.t, s.run(), says...)
			harness.Contains(s.t, s.repo.File(s.t, "main", "db.yaml"), "version: "+version+" ")
		}
		s.rules += harness.Object(objects.HelmRepository, "charts", "url: %q, interval: 1h", charts.URL) +
			harness.Object(objects.ChartPolicy, "db",
				"sourceRef: {name: charts}, chart: db, policy: {semver: {range: 1.x}}")
		s.commit(map[string]string{"db.yaml": `version: 1.0.0 # {"$chartpolicy": "apps:db"}`})
		publish("1.0.0", "1.1.0")
		expect("1.1.0")
		s.revert()
		expect("1.0.0", "took 1.1.0 out")
		publish("1.0.0", "1.1.0", "1.2.0")
		expect("1.2.0")
		publish("1.0.0", "1.1.0")
		expect("1.2.0", "1.2.0 is gone upstream")
		s.blocks = harness.Object(objects.Block, "incident",
			"chart: {repository: %q, name: db}, tag: 1.2.0", charts.URL+"/")
		expect("1.0.0")
	})
}
