package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/test/harness"
)

func TestExplain(t *testing.T) {
	t.Parallel()
	registry, user := testpeer.MemoryRegistry(t, nil), harness.NewUser(t)
	tags := []string{"1.9.0", "1.10.0", "1.11", "1.12.0-alpine", "2.0.0", "latest"}
	for i := range 100 {
		tags = append(tags, fmt.Sprint("1.0.", i))
	}
	registry.Seed(t, "team/web", tags...)
	image := registry.Host + "/team/web"
	dir := harness.WriteFiles(t, t.TempDir(), map[string]string{
		"web.yaml": harness.Image(registry.Host, "web", "1.x") + harness.Image(registry.Host, "absent", "1.x") +
			harness.Object(objects.ImagePolicy, "paused", "imageRepositoryRef: {name: web}, policy: {numerical: {}}, suspend: true") +
			harness.Object(objects.HelmRepository, "charts", `type: oci, url: "oci://%s/team"`, registry.Host) +
			harness.Object(objects.ChartPolicy, "web", "sourceRef: {name: charts}, chart: web, policy: {semver: {range: 2.x}}"),
	})
	explain := func(status int, args ...string) choose.Explanation {
		t.Helper()
		return harness.Decode[choose.Explanation](t, user.Expect(t, status, append([]string{"explain", "-o", "json"}, args...)...).Stdout)
	}

	text := user.Expect(t, 0, "explain", "-f", dir, "apps/web").Stdout
	harness.Contains(t, text, "Selected: 1.10.0", "1.11 has two parts", "because of -alpine", "outside the range 1.x", "and 98 more")
	if lines := strings.Count(text, "\n"); lines > 40 || registry.Requests() > 2 {
		t.Errorf("%d lines and %d requests:\n%s", lines, registry.Requests(), text)
	}

	if e := explain(0, "-f", dir, "ChartPolicy/apps/web"); e.Selected.Tag != "2.0.0" || len(e.Candidates) != len(tags) {
		t.Errorf("the chart policy: %+v", e.Selected)
	}
	if e := explain(0, "-f", dir, "web", "--tag", "1.11", "--tag", "3"); e.Candidates[0].Code != reason.TooFewParts || e.Candidates[1].Code != reason.TagNotListed {
		t.Errorf("--tag: %+v", e.Candidates)
	}
	if e := explain(1, "-f", dir, "apps/absent"); e.Selected != nil || !strings.Contains(e.Message, "team/absent") {
		t.Errorf("a failed scan: %+v", e)
	}
	if e := explain(0, "-f", dir, "apps/paused"); e.Selected != nil || e.Code != reason.PolicySuspended {
		t.Errorf("a suspended policy: %+v", e)
	}
	harness.Contains(t, user.Expect(t, 2, "explain", "-f", dir, "apps/wbe").Stderr, "the nearest is apps/web")

	if e := explain(0, "--image", image, "--semver", "1.x", "--pattern", `^(\d+\.\d+)$`, "--extract", "${1}.0"); e.Selected.Tag != "1.11" {
		t.Errorf("--semver: %+v", e.Selected)
	}
	if e := explain(0, "--image", image, "--alphabetical", "desc", "--exclude", `^1\.0`); e.Selected.Tag != "1.10.0" || e.Warnings[0].Code != reason.OldestFirst {
		t.Errorf("--alphabetical: %+v, %v", e.Selected, e.Warnings)
	}
	if e := explain(1, "--image", image, "--numerical", "asc"); e.Selected != nil || e.Code != reason.NotANumber {
		t.Errorf("--numerical: %+v", e.Reason)
	}

	harness.WriteFiles(t, dir, map[string]string{"gate.yaml": harness.Object(objects.ImageGate, "soak", "minimumAge: 1ms")})
	store := t.TempDir()
	if e := explain(0, "-f", dir, "--store", store, "apps/web"); e.Selected != nil || e.Candidates[0].Code != reason.TooYoung {
		t.Errorf("under a gate: %+v", e.Reason)
	}
	if written, _ := filepath.Glob(filepath.Join(store, "*")); len(written) > 0 {
		t.Errorf("explain wrote %v", written)
	}
}
