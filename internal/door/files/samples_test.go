package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"

	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
)

// repo maps paths to contents.
type repo map[string]string

func (r repo) write(t testing.TB) {
	t.Helper()
	for path, content := range r {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

// enter writes r to a new folder, and makes that the working directory.
func (r repo) enter(t testing.TB) {
	t.Helper()
	t.Chdir(t.TempDir())
	r.write(t)
}

// policy has its range on line 11.
func policy(name, versions string) string {
	return fmt.Sprintf(`---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImagePolicy
metadata:
  name: %s
spec:
  imageRepositoryRef:
    name: web
  policy:
    semver:
      range: %s
`, name, versions)
}

func object(kind objects.Kind, metadata, rest string) string {
	apiVersion := objects.GVK(kind).GroupVersion()
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {%s}\n%s\n", apiVersion, kind, metadata, rest)
}

// appsKustomization is a Flux Kustomization of the folder apps.
const appsKustomization = `apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: apps, namespace: flux-system}
spec: {path: ./apps, sourceRef: {kind: GitRepository, name: flux-system}}
`

func gate(spec string) string { return object(objects.ImageGate, "name: gate", "spec: {"+spec+"}") }

// summary has a line for each entry, with a policy's range or an entry's error.
func summary(entries []objects.Entry) (lines []string) {
	for _, e := range entries {
		line := e.Key.String()
		if p, ok := e.Object.(*imagev1.ImagePolicy); e.Err != nil {
			line += " ! " + e.Err.Error()
		} else if ok {
			line += " " + p.Spec.Policy.SemVer.Range
		}
		lines = append(lines, line)
	}
	return lines
}

// wantLines asserts that each line begins as wanted.
func wantLines(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("%s:\n got %s\nwant %s", what, strings.Join(got, "\n     "), strings.Join(want, "\n     "))
	}
}

func wantProblems(t *testing.T, problems []gitops.Problem, want ...string) {
	t.Helper()
	var got []string
	for _, p := range problems {
		got = append(got, p.String())
	}
	wantLines(t, "problems", got, want...)
}
