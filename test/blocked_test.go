package test

import (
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
		return harness.Object(objects.Block, "incident", "image: %q, reason: INC-42, %s", s.registry.Host+"/team/web", fields)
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
		s.commit(map[string]string{".tagtide/blocks/web.yml": "<<<<<<< HEAD\nkind: Block\nspec: {tag: 1.1.0\n"})
		said, _ := s.try()
		s.expect("web.yaml", "1.0.0")
		harness.Contains(s.t, said, ".tagtide/blocks/web.yml")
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
		block("range: '>1.0.0'")
		s.run()
		s.repo.expect(s.t, "1 closed Update web to 1.1.0")
	})
}
