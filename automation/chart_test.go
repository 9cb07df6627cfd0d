package automation_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
)

const (
	cacheDependency = "- name: cache\n  alias: sessions\n  repository: oci://r\n" +
		"  version: 1.0.0 # {\"$chartpolicy\": \"apps:cache\"}\n"
	dbDependency = "- name: db\n  repository: oci://r\n  version: 1.0.0 # {\"$chartpolicy\": \"apps:db\"}\n"
	shopChart    = "dependencies:\n" + cacheDependency + dbDependency
)

func cacheMetadata(version string) string {
	return "apiVersion: v2\nname: cache\nversion: " + version + "\n"
}

func cachePackage(f *fixture, version string) string {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	f.must(archive.AddFS(fstest.MapFS{"cache/Chart.yaml": {Data: []byte(cacheMetadata(version))}}))
	f.must(archive.Close())
	f.must(zipper.Close())
	return packed.String()
}

func TestVendoredDependencyIsHeld(t *testing.T) {
	f := newFixture(t)
	old, wanted := cachePackage(f, "1.0.0"), cachePackage(f, "1.1.0")
	byImagePolicy := strings.Replace(shopChart, `$chartpolicy": "apps:cache`, `$imagepolicy": "apps:cache:tag`, 1)
	local := strings.Replace(shopChart, "oci://r", "file://cache", 1)
	unmarked := "- {name: cache, repository: oci://r, version: %s}\n"
	const held, moved = "ChartVendored updated", "updated updated"
	type files = map[string]string
	cases := map[string]struct {
		files files
		want  string
	}{
		"packed":       {files{"Chart.yaml": shopChart, "charts/cache-1.0.0.tgz": old}, held},
		"renamed":      {files{"Chart.yaml": shopChart, "charts/sessions.tgz": old}, held},
		"mislabelled":  {files{"Chart.yaml": shopChart, "charts/cache-1.1.0.tgz": old}, held},
		"lfs":          {files{"Chart.yaml": shopChart, "charts/cache-1.0.0.tgz": "oid sha256:0\n"}, held},
		"unpacked":     {files{"Chart.yaml": shopChart, "charts/kv/Chart.yaml": cacheMetadata("1.0.0")}, held},
		"requirements": {files{"requirements.yaml": shopChart, "charts/cache-1.0.0.tgz": old}, held},
		"image-policy": {files{"Chart.yaml": byImagePolicy, "charts/cache-1.0.0.tgz": old}, held},
		"both":         {files{"Chart.yaml": shopChart, "charts/a.tgz": old, "charts/b.tgz": wanted}, held},
		"shared":       {files{"Chart.yaml": shopChart + fmt.Sprintf(unmarked, "1.0.0"), "charts/a.tgz": old}, held},
		"local":        {files{"Chart.yaml": local, "cache/Chart.yaml": cacheMetadata("1.0.0")}, held},
		"local-raised": {files{"Chart.yaml": local, "cache/Chart.yaml": cacheMetadata("1.1.0")}, moved},
		"replaced":     {files{"Chart.yaml": shopChart, "charts/cache-1.1.0.tgz": wanted, "charts/README": ""}, moved},
		"ignored":      {files{"Chart.yaml": shopChart, "charts/_cache-1.0.0.tgz": old}, moved},
		"another-use": {
			files{"Chart.yaml": shopChart + fmt.Sprintf(unmarked, "0.9.0"), "charts/a.tgz": cachePackage(f, "0.9.0")},
			moved,
		},
		"ansible":    {files{"requirements.yaml": dbDependency}, "updated"},
		"stale-lock": {files{"Chart.yaml": byImagePolicy, "Chart.lock": "{}"}, "ChartLockStale ChartLockStale"},
		"huge-lock": {
			files{"Chart.yaml": shopChart, "Chart.lock": strings.Repeat("- 1\n", 1<<17)},
			"ChartLockStale ChartLockStale",
		},
	}
	all, onDisk := files{}, fstest.MapFS{}
	for folder, c := range cases {
		for name, text := range c.files {
			all[folder+"/"+name] = text
			onDisk[folder+"/"+name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	dir := t.TempDir()
	f.must(os.CopyFS(dir, onDisk))
	f.commit("main", all)

	choices := []string{"cache", "1.1.0", "db", "1.1.0"}
	inDir, err := automation.UpdateDir(t.Context(), dir, automation.DirOptions{Decide: choose(choices...)})
	f.must(err)
	inGit := f.bump(choices...)
	for command, result := range map[string]automation.Result{"update": inDir, "run": inGit} {
		got := map[string][]string{}
		for _, o := range result.Outcomes {
			folder, _, _ := strings.Cut(o.File, "/")
			got[folder] = append(got[folder], cmp.Or(string(o.Code), string(o.State)))
		}
		for folder, c := range cases {
			if !slices.Equal(got[folder], strings.Fields(c.want)) {
				t.Errorf("%s, %s: got %v, want %s", command, folder, got[folder], c.want)
			}
		}
	}
	want := "dependencies:\n" + cacheDependency + strings.Replace(dbDependency, "1.0.0", "1.1.0", 1)
	if got := f.repo.File(t, "main", "packed/Chart.yaml"); got != want {
		t.Errorf("Git has:\n%s", got)
	}

	// The hold ends with the package, though Chart.yaml is as it was.
	f.job.Memo = f.idle(choices...).Memo
	f.commit("main", files{"renamed/charts/sessions.tgz": wanted})
	updated := f.bump(choices...).Updated()
	if len(updated) != 1 || updated[0].File != "renamed/Chart.yaml" || updated[0].Kind != marker.Chart {
		t.Errorf("updated %+v", updated)
	}
}
