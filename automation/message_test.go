package automation_test

import (
	"context"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation/marker"
)

func TestMessages(t *testing.T) {
	f := newFixture(t)
	f.commit("main", map[string]string{
		"apps/values.yaml": "repository: registry.example/team/web # {\"$imagepolicy\": \"apps:web:name\"}\ntag: 1.0.0 # {\"$imagepolicy\": \"apps:web:tag\"}\n",
	})
	f.job.Path, f.job.DryRun = "apps", true
	const web, api = "registry.example/team/web", "registry.example/team/api"
	const standard = "Update 2 images\n\n- " + api + " from 1.0.0 to 2.0.0\n  in apps/api.yaml\n- " + web + " from 1.0.0 to 1.1.0\n  in apps/values.yaml, apps/web.yaml\n"
	for own, want := range map[string]string{" \n": standard, "\nBump\x00\n\n": "Bump\n"} {
		f.job.Message = func([]marker.Outcome, string) (string, error) { return own, nil }
		if r, err := f.try("web", "1.1.0", "api", "2.0.0"); err != nil || r.Message != want {
			t.Errorf("%q gave %v:\n%s", own, err, r.Message)
		}
	}

	f.job.Message = nil
	digest := "sha256:" + strings.Repeat("ab", 32)
	for want, to := range map[string]marker.Ref{
		"Update " + api + " from 1.0.0 to 2.0.0":                         {Name: api, Tag: "2.0.0", Digest: digest},
		"Update " + api + ":1.0.0 from no digest to sha256:abababababab": {Name: api, Tag: "1.0.0", Digest: digest},
		"Update " + api + ":1.0.0 to mirror.example/api:1.0.0":           {Name: "mirror.example/api", Tag: "1.0.0"},
	} {
		job := f.job
		job.Path, job.Decide = "apps/api.yaml", func(context.Context, string, marker.Group) marker.Decision { return marker.Decision{To: to} }
		if r, err := f.updater.Run(t.Context(), job); err != nil || !strings.HasPrefix(r.Message, want+"\n") {
			t.Errorf("want %q, got %v:\n%s", want, err, r.Message)
		}
	}
}
