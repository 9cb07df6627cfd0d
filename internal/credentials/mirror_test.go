package credentials

import (
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/registry"
)

func TestACloudsRegistryHasAMirrorElsewhere(t *testing.T) {
	const old = "127.0.0.1:1"
	peer := testpeer.StartRegistry(t, testpeer.RegistryOptions{Auth: true})
	peer.Seed(t, "ecr/app", "1")
	r := New(Options{Mirrors: ok(registry.ParseMirrors([]string{old + "=" + peer.Host + "/ecr"}))})
	lookup := withSecret(keys{".dockerconfigjson": string(peer.DockerConfig())})
	for secret, problem := range map[string]string{"login": "", "": "needs authentication"} {
		obj := imageIn(imageSpec{Image: old + "/app", Provider: "aws", SecretRef: named(secret)})
		client := ok(r.ImageRepository(t.Context(), lookup, obj)).Client
		_, err := client.Repository(ok(registry.ParseRepository(obj.Spec.Image))).Tags(t.Context())
		wantProblem(t, err, problem)
	}
}
