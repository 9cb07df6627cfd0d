package test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/test/harness"
)

func TestAClusterRefusesAGateThatDemandsNothing(t *testing.T) {
	cluster := harness.NewCluster(t)
	for _, spec := range []string{"verify: null", "minimumAge: 0s, platforms: [], requireDigest: false"} {
		var gate unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(harness.Object(objects.ImageGate, "empty", "%s", spec)), &gate); err != nil {
			t.Fatal(err)
		}
		if err := cluster.Client.Create(t.Context(), &gate); err == nil || !strings.Contains(err.Error(), "must demand something") {
			t.Errorf("%s: err = %v", spec, err)
		}
	}
	cluster.Create(t, harness.Object(objects.ImageGate, "soak", "minimumAge: 1h"))
}
