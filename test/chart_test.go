package test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

func TestTheChartsArgumentsStartAServerThatBumps(t *testing.T) {
	t.Parallel()
	values := []string{"watch.labelSelector=!sharding.fluxcd.io/key", "objectWorkloadIdentity=true", "noCrossNamespaceRefs=true", "anonymousRead=true", "events.enabled=false"}
	s, user := newShop(t), harness.NewUser(t)
	var deployment appsv1.Deployment
	rendered := testpeer.Run(t, user.Command(testpeer.Need(t, "helm"), "template", "tagtide-chart", harness.ChartDir(t), "-s", "templates/deployment.yaml", "--set", strings.Join(values, ",")))
	if err := yaml.Unmarshal([]byte(rendered), &deployment); err != nil {
		t.Fatal(err)
	}
	door := harness.NewCluster(t).Install(t, "tagtide-chart", harness.FluxNamespace, values...)
	door.Apply(t, "shop", s.objects)

	// Of two flags the later wins, so the pod's addresses and folders give way to local ones.
	server, metrics := harness.NewServer(t), testpeer.FreeAddr(t)
	server.Start(t, user, door, slices.Concat(deployment.Spec.Template.Spec.Containers[0].Args[1:], []string{
		"--listen", server.Addr, "--webhook-listen", server.HookAddr, "--metrics-listen", metrics, "--advertise-url", server.URL(),
		"--store", t.TempDir(), "--cache-dir", t.TempDir(),
	})...)
	s.await(t, "1.1.0")
	container := deployment.Spec.Template.Spec.Containers[0]
	for _, path := range []string{container.LivenessProbe.HTTPGet.Path, container.ReadinessProbe.HTTPGet.Path, "/metrics"} {
		if code, body := harness.Get(t, "http://"+metrics+path); code != 200 {
			t.Errorf("GET %s on the metrics port: %d %s", path, code, body)
		}
	}
	server.Stop(t)
}
