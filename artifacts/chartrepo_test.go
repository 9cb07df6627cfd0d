package artifacts_test

import (
	"strings"
	"testing"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/registry"
)

func TestFindBreaksTiesByDateAndThenByBuild(t *testing.T) {
	index, err := registry.ParseIndex(strings.NewReader(`apiVersion: v1
entries:
  web:
  - {name: web, version: 1.0.0+9, urls: [nine]}
  - {name: web, version: 1.0.0+11, urls: [eleven]}
  - {name: web, version: 1.0.0+10, urls: [ten]}
  - {name: web, version: 2.0.0+b, urls: [earlier], created: "2026-01-01T00:00:00Z"}
  - {name: web, version: 2.0.0+a, urls: [later], created: "2026-01-02T00:00:00Z"}
  - {name: web, version: 3.0.0, urls: [first], created: "2026-01-01T00:00:00Z"}
  - {name: web, version: 3.0.0, urls: [again], created: "2026-01-02T00:00:00Z"}
  - {name: web, version: 4.0.0-rc.1, urls: [candidate]}
  - {name: web, version: "5.0", urls: [short]}
`))
	if err != nil {
		t.Fatal(err)
	}
	repository := artifacts.ChartRepository{Index: index}
	for version, want := range map[string]string{
		"1.x": "eleven", "1.0.0+9": "nine", "2.x": "later", "": "again", ">=0.0.0-0": "candidate", "5.0": "short",
	} {
		if got, err := repository.Find(t.Context(), "web", version); got.URL != want {
			t.Errorf("Find(%q) = %q, %v; want %q", version, got.URL, err, want)
		}
	}
	for version, want := range map[string]string{"9.x": "no 'web' chart with version", "latest": "improper constraint"} {
		if _, err := repository.Find(t.Context(), "web", version); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Find(%q) = %v; want %q", version, err, want)
		}
	}
}
