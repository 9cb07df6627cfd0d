package objects

import (
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestKindsByTrait(t *testing.T) {
	for name, c := range map[string]struct {
		trait Trait
		want  []Kind
	}{
		"sources":  {ServesArtifact, []Kind{GitRepository, OCIRepository, HelmRepository, HelmChart, Bucket}},
		"policies": {IsPolicy, []Kind{ImagePolicy, ChartPolicy}},
		"guards":   {GuardsPush, []Kind{ImageGate, PullRequestTemplate}},
		"inputs of a commit": {FeedsCommits, []Kind{
			GitRepository, HelmRepository, ImageRepository, ImagePolicy, ChartPolicy, ImageGate,
			ImageUpdateAutomation, PullRequestTemplate,
		}},
	} {
		got := Kinds(c.trait)
		for _, kind := range c.want {
			if !slices.Contains(got, kind) || !kind.Has(c.trait) {
				t.Errorf("%s: %v lacks %s", name, got, kind)
			}
		}
		if slices.Contains(got, Secret) || Kind("Deployment").Has(c.trait) {
			t.Errorf("%s: %v has a stranger", name, got)
		}
	}
}

// A new row is held to its Go type and its CRD.
func TestRowsAgreeWithTheirTypesAndCRDs(t *testing.T) {
	for _, row := range table {
		obj := New(row.kind)
		if got := KeyOf(obj).Kind; got != row.kind {
			t.Errorf("%s has the Go type of %s", row.kind, got)
		}
		if hasStatus := Common(obj).Status != nil; hasStatus != row.kind.Has(HasStatus) {
			t.Errorf("%s: its type has a status: %t, but its traits say otherwise", row.kind, hasStatus)
		}
		if row.isCore() {
			continue
		}
		data, err := CRD(row.kind)
		if err != nil {
			t.Fatal(err)
		}
		var crd struct {
			Spec struct {
				Names struct {
					Singular, Plural string
					Short            []string `yaml:"shortNames"`
				}
			}
		}
		if err := yaml.Unmarshal(data, &crd); err != nil {
			t.Fatal(err)
		}
		names := crd.Spec.Names
		want := append([]string{names.Singular, names.Plural}, names.Short...)
		if got := row.kind.Names(); !slices.Equal(got, want) {
			t.Errorf("%s is called %v, but by its CRD %v", row.kind, got, want)
		}
	}
}
