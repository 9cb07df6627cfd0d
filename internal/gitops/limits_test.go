package gitops

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
)

func TestWhatVariablesCopyIsBounded(t *testing.T) {
	large := object(configMap, "name: vars, namespace: flux-system", "data: {A: "+strings.Repeat("x", 1<<20)+"}")
	for use, want := range map[string]string{
		strings.Repeat("${A}", 9):       "takes more than the limit of 8 MiB from variables",
		"${A//x/${A}}":                  "takes more than the limit of 8 MiB from variables",
		"${A%%*y}":                      "takes more than the limit of 8 MiB from variables",
		strings.Repeat("${B:-", 10_001): "uses more than the limit of 10000 variables",
	} {
		repo{
			"clusters/a/ks.yaml": large + apply("apps", "postBuild: {substituteFrom: [{kind: ConfigMap, name: vars}]}"),
			"apps/p.yaml":        policy("a", "'"+use+"'") + policy("b", "1.x"),
		}.enter(t)
		wantClean(t, load(t, "."), "ImagePolicy default/a ! apps/p.yaml:11: spec.policy.semver.range "+want, "ImagePolicy default/b 1.x")
	}
}

func TestAnObjectWithEndlessFaultsGetsAShortError(t *testing.T) {
	var fields strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&fields, "  unknown%d: a\n", i)
	}
	repo{"p.yaml": policy("a", "1.x") + fields.String()}.enter(t)
	faults, _ := errors.AsType[objects.Faults](load(t, ".").Entries[0].Err)
	if len(faults) != maxFaults {
		t.Errorf("%d faults", len(faults))
	}
}

func TestACancelledLoadGivesNoSet(t *testing.T) {
	twoClusters().enter(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, Options{Paths: []string{"clusters/prod"}}); !errors.Is(err, context.Canceled) {
		t.Errorf("err = %v", err)
	}
}

// BenchmarkBuild loads an overlay of a repository and a policy for each app.
func BenchmarkBuild(b *testing.B) {
	for _, overlay := range []struct{ name, fields string }{
		{"in batches", "secretGenerator: [{name: login, literals: [a=b]}]"},
		{"whole", "configurations: [names.yaml]"},
	} {
		for _, apps := range []int{50, 500} {
			b.Run(fmt.Sprint(overlay.name, "/", 2*apps), func(b *testing.B) {
				var all strings.Builder
				for i := range apps {
					name := fmt.Sprint("app-", i)
					all.WriteString(policy(name, "1.x"))
					all.WriteString(object(objects.ImageRepository, "name: "+name, "spec: {image: host/a, interval: 5m}"))
				}
				repo{
					"kustomization.yaml": "namespace: apps\nresources: [all.yaml]\n" + overlay.fields,
					"names.yaml":         "nameReference: [{kind: ImageRepository, fieldSpecs: [{path: spec/imageRepositoryRef/name}]}]",
					"all.yaml":           all.String(),
				}.enter(b)
				for b.Loop() {
					set, err := Load(b.Context(), Options{Paths: []string{"."}})
					if err != nil || len(set.Entries) != 2*apps {
						b.Fatal(err, set.Problems)
					}
				}
			})
		}
	}
}
