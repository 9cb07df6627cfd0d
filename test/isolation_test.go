package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/test/harness"
)

func TestATenantsStatusAndEventsTellNothingOfAnother(t *testing.T) {
	settings := map[string][]string{"apart": nil, "across namespaces": {"--allow-cross-namespace-markers"}}
	for name, flags := range settings {
		t.Run(name, func(t *testing.T) {
			s, cluster := newShop(t), harness.NewCluster(t)
			marker := func(policy string) string { return fmt.Sprintf("tag: 1.0.0 # {\"$imagepolicy\": %q}\n", policy) }
			s.repo.Commit(t, "main", "Add a tenant", map[string]string{
				"apps/slip.yaml":    marker("apps:ledger:tag"),
				"vault/slip.yaml":   marker("bank:ledgr:tag"),
				"vault/part.yaml":   marker("bank:ledger:tags"),
				"vault/failed.yaml": marker("bank:ledger:tag"),
				"stray.yaml":        marker("bank:ledger:tag"),
			})
			bank := harness.Image(s.registry.Host, "ledger", "1.x") +
				strings.Replace(harness.Automation("teller", s.repo.URL, ""),
					"git: {", "update: {path: vault}, git: {", 1)
			cluster.Create(t, harness.NamespaceObject("bank", "")+inNamespace("bank", bank)+s.objects)
			harness.NewUser(t).Serve(t, cluster, flags...)
			s.await(t, "1.1.0")
			cluster.AwaitCondition(t, objects.ImageUpdateAutomation, "bank/teller", "DeadMarkers", true, "bank:ledger")

			automation := request(t, cluster, objects.ImageUpdateAutomation, "fleet", "now")
			awaitEvent(t, cluster, automation, "DeadMarkers apps/slip.yaml")
			shown, err := json.Marshal(automation)
			if err != nil {
				t.Fatal(err)
			}
			told := string(shown) + eventsOf(t, cluster, automation)
			for _, secret := range []string{"bank", "vault", "teller", "stray", "team/ledger"} {
				if strings.Contains(told, secret) {
					t.Errorf("the tenant is told of %q:\n%s", secret, told)
				}
			}
		})
	}
}

func TestATagAndADigestInDifferentFilesStayTogether(t *testing.T) {
	inEachMode(t, func(s *story) {
		s.rules = s.policy("digestReflectionPolicy: Always, interval: 1h, policy: {semver: {range: 1.x}}")
		tag := func(value, more string) string {
			return fmt.Sprintf("tag: %s # {\"$imagepolicy\": \"apps:web:tag\"%s}\n", value, more)
		}
		digest := func(value string) string {
			return fmt.Sprintf("digest: %s # {\"$imagepolicy\": \"apps:web:digest\"}\n", value)
		}
		expect := func(tagValue, digestValue string) {
			s.t.Helper()
			s.run()
			harness.Contains(s.t, s.repo.File(s.t, "main", "app/tag.yaml"), tagValue)
			harness.Contains(s.t, s.repo.File(s.t, "main", "app/digest.yaml"), digestValue)
		}
		first := s.release("web", "1.0.0")
		s.commit(map[string]string{"app/tag.yaml": tag("1.0.0", `, "hold": "true"`), "app/digest.yaml": digest(first)})
		second := s.release("web", "1.1.0")
		expect("1.0.0", first)

		s.commit(map[string]string{"app/tag.yaml": tag("1.0.0", "")})
		expect("1.1.0", second)
		s.revert()
		expect("1.0.0", first)
		expect("1.2.0", s.release("web", "1.2.0"))
	})
}

func TestAMessageTemplatePastItsBoundsFailsAlone(t *testing.T) {
	for name, template := range map[string]string{
		"time":   "{{ range 1000000000000 }}{{ end }}",
		"memory": "{{ until 2000000000 }}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			other := s.git.Repo(t, "other")
			greedy := strings.Replace(harness.Automation("greedy", other.URL, ""),
				"commit: {", fmt.Sprintf("commit: {messageTemplate: %q, ", template), 1)
			other.Commit(t, "main", "Deploy",
				map[string]string{"web.yaml": harness.Marked(s.registry.Host, "web", "1.0.0")})

			out := harness.NewUser(t).Expect(t, 1, "run", "-f",
				objectsIn(t, s.objects+greedy), "--controllers", "images")
			harness.Contains(t, out.Stderr, "apps/greedy", "git.commit.messageTemplate", "past the limit")
			s.expect(t, "main", "1.1.0")
			if commits := other.Count(t, "main"); commits != 1 {
				t.Errorf("%d commits, want only the first", commits)
			}
		})
	}
}
