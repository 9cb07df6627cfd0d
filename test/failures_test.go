package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// Each fault gives one message and exit status 1, leaves its own values in Git
// alone, and stops nothing else.
func TestOneFaultOneMessage(t *testing.T) {
	registry := testpeer.MemoryRegistry(t, nil)
	registry.Seed(t, "team/good", "1.0.0", "1.1.0")
	registry.Seed(t, "team/bad", "1.0.0", "1.1.0")
	open := testpeer.StartGitHTTP(t, localgit.Options{})
	badImage := harness.Image(registry.Host, "bad", "1.x")
	const password = "not-the-password"
	stuck := harness.Marked(registry.Host, "bad", "1.0.0")
	deploy := func(t *testing.T, repo *testpeer.GitRepo) *testpeer.GitRepo {
		repo.Commit(t, "main", "Deploy bad", map[string]string{"bad.yaml": stuck})
		return repo
	}

	// A fault gives its objects, and the repository that it spoils, if it has one of its own.
	type fault func(*testing.T) (yaml string, repo *testpeer.GitRepo)
	for _, c := range []struct {
		name  string
		fault fault
		want  []string
	}{
		{"a registry that is down", func(t *testing.T) (string, *testpeer.GitRepo) {
			down := testpeer.FreeAddr(t)
			return harness.Image(down, "bad", "1.x") + harness.Image(down, "worse", "1.x"), nil
		}, []string{"ImageRepository apps/bad", "127.0.0.1", "refused"}},

		{"a wrong registry password", func(t *testing.T) (string, *testpeer.GitRepo) {
			private := testpeer.StartRegistry(t, testpeer.RegistryOptions{Auth: true})
			return harness.Secret("login", ".dockerconfigjson", fmt.Sprintf(`{"auths":{%q:{"username":%q,"password":%q}}}`, private.Host, private.Username, password)) +
				strings.Replace(harness.Image(private.Host, "bad", "1.x"), "interval:", "secretRef: {name: login}, interval:", 1), nil
		}, []string{"ImageRepository apps/bad", "password"}},

		{"a bad range", func(*testing.T) (string, *testpeer.GitRepo) {
			return harness.Image(registry.Host, "bad", "newest"), nil
		}, []string{"ImagePolicy apps/bad", "newest", "fault.yaml:"}},

		{"a misspelt field", func(*testing.T) (string, *testpeer.GitRepo) {
			return strings.Replace(badImage, "policy:", "filterTag: {pattern: x}, policy:", 1), nil
		}, []string{"ImagePolicy apps/bad", "filterTag", "fault.yaml:"}},

		{"a wrong Git password", func(t *testing.T) (string, *testpeer.GitRepo) {
			repo := deploy(t, testpeer.StartGitHTTP(t, localgit.Options{Username: "bot", Password: "right"}).Repo(t, "private"))
			return badImage + harness.Secret("git", "username", "bot", "password", password) + harness.Automation("bad", repo.URL, "git"), repo
		}, []string{"ImageUpdateAutomation apps/bad", "login"}},

		{"an unknown host key", func(t *testing.T) (string, *testpeer.GitRepo) {
			sshd, other := testpeer.StartSSHD(t), testpeer.StartSSHD(t)
			repo := deploy(t, sshd.Repo(t, "fleet"))
			return badImage + harness.Secret("git", "identity", string(sshd.PrivateKey), "known_hosts", string(other.KnownHosts)) +
				harness.Automation("bad", repo.URL, "git"), repo
		}, []string{"ImageUpdateAutomation apps/bad", "known_hosts"}},

		{"a protected branch", func(t *testing.T) (string, *testpeer.GitRepo) {
			gitea := testpeer.StartGitea(t)
			repo := deploy(t, gitea.Repo(t, "fleet"))
			gitea.Protect(t, "fleet", "main")
			return badImage + harness.Secret("git", "username", gitea.User, "password", gitea.Token) + harness.Automation("bad", repo.URL, "git"), repo
		}, []string{"ImageUpdateAutomation apps/bad", "protected"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			yaml, spoilt := c.fault(t)
			good := open.Repo(t, strings.ReplaceAll(c.name, " ", "-"))
			if spoilt == nil {
				spoilt = deploy(t, good)
			}
			good.Commit(t, "main", "Deploy good", map[string]string{"good.yaml": harness.Marked(registry.Host, "good", "1.0.0")})
			door := harness.NewFiles(t)
			door.Apply(t, "fault", yaml)
			door.Apply(t, "good", harness.Image(registry.Host, "good", "1.x")+harness.Automation("good", good.URL, ""))

			out := harness.NewUser(t).Expect(t, 1, "run", "-f", door.Dir)
			if strings.Count(out.Stderr, "error:") != 1 || strings.Contains(out.String(), password) {
				t.Errorf("want one error, with no password in it; got %v", out)
			}
			harness.Contains(t, out.Stderr, c.want...)
			harness.Contains(t, good.File(t, "main", "good.yaml"), "good:1.1.0")
			if got := spoilt.File(t, "main", "bad.yaml"); got != stuck {
				t.Errorf("the failing object's value became %q", got)
			}
		})
	}
}

func TestNothingCanRun(t *testing.T) {
	door := harness.NewFiles(t)
	door.Apply(t, "git", harness.Object(objects.GitRepository, "fleet", "url: http://127.0.0.1:1/fleet, interval: 1h"))
	for want, args := range map[string][]string{
		"pass -f":            {"run"},
		"absent":             {"run", "-f", "absent"},
		"unknown flag":       {"run", "--dryrun"},
		"images, sources":    {"run", "-f", door.Dir, "--controllers", "image"},
		"text or json":       {"run", "-f", door.Dir, "-o", "yaml"},
		"127.0.0.1:1/fleat":  {"run", "-f", door.Dir, "--git-url", "http://127.0.0.1:1/fleat=http://127.0.0.1:1/fork"},
		"is not a directory": {"update", door.Dir + "/git.yaml"},
	} {
		harness.Contains(t, harness.NewUser(t).Expect(t, 2, args...).Stderr, want)
	}
}
