package test

import (
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/test/harness"
)

func TestARevertABlockAndALostVersionAreShown(t *testing.T) {
	t.Parallel()
	s, door, user := newShop(t), harness.NewFiles(t), harness.NewUser(t)
	host := s.registry.Host
	s.deploy(t, "1.1.0")
	s.deploy(t, "1.0.0")
	revert := s.repo.Head(t, "main")[:7]
	s.registry.Seed(t, "team/api", "1.0.0", "1.1.0")
	s.registry.Seed(t, "team/db", "1.0.0")
	s.repo.Commit(t, "main", "Add more", map[string]string{
		"apps/api.yaml": harness.Marked(host, "api", "1.0.0"),
		"apps/db.yaml":  harness.Marked(host, "db", "1.4.0"),
	})
	door.Apply(t, "shop", s.objects+harness.Image(host, "api", "1.x")+harness.Image(host, "db", "1.x")+
		harness.Object(objects.Block, "inc", "image: %q, tag: 1.1.0, reason: INC-42", host+"/team/api"))

	const blocked = "1.1.0 is blocked by Block apps/inc (INC-42)"
	harness.Contains(t, user.Expect(t, 0, "explain", "-f", door.Dir, "apps/api").Stdout, "Selected: 1.0.0", blocked)
	server := user.Serve(t, door)
	awaitPage(t, server, "", "", "took 1.1.0 out in commit "+revert, blocked)
	awaitPage(t, server, "", "view=problems", "apps/db.yaml:1", "db:1.4.0 is gone upstream")
}
