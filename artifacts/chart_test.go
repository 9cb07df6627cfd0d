package artifacts_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// chartFiles returns a chart that renders its own name, version and values.
func chartFiles(dir, name, version, more string) map[string]string {
	return map[string]string{
		dir + "/Chart.yaml":        fmt.Sprintf("apiVersion: v2\nname: %s\nversion: %s\n%s", name, version, more),
		dir + "/values.yaml":       "image: {name: app, tag: v1}\nports: [80, 443]\n",
		dir + "/templates/cm.yaml": "chart: {{ .Chart.Name }} {{ .Chart.Version }}\nimage: {{ toJson .Values.image }}\n",
	}
}

func union(sets ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

func packageOf(files map[string]string) []byte {
	var members []member
	for name, content := range files {
		members = append(members, file(name, content))
	}
	return gzipped(tarOf(members...))
}

func render(t *testing.T, chart *artifacts.Chart) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "chart.tgz")
	must(0, os.WriteFile(path, chart.Archive, 0o600))
	return testpeer.Run(t, exec.Command(testpeer.Need(t, "helm"), "template", path))
}

func TestUnchangedPackageKeepsItsBytes(t *testing.T) {
	archive := packageOf(chartFiles("app", "app", "1.2.3", ""))
	for _, chart := range []*artifacts.Chart{
		must(artifacts.BuildChart(archive, artifacts.ChartOptions{})),
		must(treeOf(t, map[string]string{"app.tgz": string(archive)}).BuildChart(t.Context(), "./app.tgz", artifacts.ChartOptions{})),
	} {
		if !bytes.Equal(chart.Archive, archive) || chart.Repackaged || chart.Name != "app" || chart.Version != "1.2.3" {
			t.Errorf("chart = %s %s, repackaged %t", chart.Name, chart.Version, chart.Repackaged)
		}
	}
	_, err := artifacts.BuildChart([]byte("<html>"), artifacts.ChartOptions{})
	wantRefusal(t, err, reason.InvalidChart, "helm lint")
}

func TestValuesFiles(t *testing.T) {
	archive := packageOf(union(chartFiles("app", "app", "1.2.3", ""), map[string]string{
		"app/prod.yaml": "\uFEFFimage:\r\n  tag: v2\r\nports: [8443]\r\n", "app/empty.yaml": "# nothing\n", "app/list.yaml": "- a",
	}))
	build := func(ignoreMissing bool, files ...string) (*artifacts.Chart, error) {
		return artifacts.BuildChart(archive, artifacts.ChartOptions{Version: "1.2.3+7", ValuesFiles: files, IgnoreMissing: ignoreMissing})
	}

	chart := must(build(true, "values.yaml", "absent.yaml", "./prod.yaml", "empty.yaml"))
	if got := filesOf(chart.Archive)["app/values.yaml"]; got != "image:\n  name: app\n  tag: v2\nports:\n- 8443\n" {
		t.Errorf("values.yaml = %q", got)
	}
	if !slices.Equal(chart.ValuesFiles, []string{"values.yaml", "./prod.yaml", "empty.yaml"}) {
		t.Errorf("merged %q", chart.ValuesFiles)
	}
	if out := render(t, chart); !strings.Contains(out, "chart: app 1.2.3+7") || !strings.Contains(out, `{"name":"app","tag":"v2"}`) {
		t.Errorf("helm template:\n%s", out)
	}
	if got := filesOf(must(build(false, "prod.yaml")).Archive)["app/values.yaml"]; strings.Contains(got, "name") {
		t.Errorf("values.yaml was not listed, but stayed: %q", got)
	}
	for _, name := range []string{"absent.yaml", "list.yaml"} {
		_, err := build(false, name)
		wantRefusal(t, err, reason.InvalidValuesFile, name)
	}
}

func TestChartDirectoryGetsItsDependencies(t *testing.T) {
	files := union(
		chartFiles("charts/app", "app", "1.0.0", `dependencies:
- {name: vendored, version: 1.x, repository: "https://charts.invalid"}
- {name: common, version: ^2.0.0, repository: "file://../common"}
- {name: db, alias: primary, version: 3.x, repository: "oci://registry.invalid/charts"}
- {name: db, alias: replica, version: 3.x, repository: "oci://registry.invalid/charts"}
`),
		chartFiles("charts/app/charts/vendored", "vendored", "1.1.0", ""),
		chartFiles("charts/common", "common", "2.1.0", ""),
		map[string]string{"charts/app/.helmignore": "notes/\n*.bak\n", "charts/app/notes/a": "", "charts/app/x.bak": "", "prod.yaml": "image: {tag: v9}"},
	)
	var asked []string
	download := func(repository, name, version string) ([]byte, error) {
		asked = append(asked, repository+" "+name+" "+version)
		return packageOf(chartFiles(name, name, "3.4.0", "")), nil
	}
	options := artifacts.ChartOptions{ValuesFiles: []string{"prod.yaml"}, Download: download}
	chart := must(treeOf(t, files).BuildChart(t.Context(), "./charts/app/", options))

	out := render(t, chart)
	for _, want := range []string{"app 1.0.0", "vendored 1.1.0", "common 2.1.0", "primary 3.4.0", "replica 3.4.0", `{"tag":"v9"}`} {
		if strings.Count(out, want) != 1 {
			t.Errorf("helm template does not render %q once:\n%s", want, out)
		}
	}
	for name := range filesOf(chart.Archive) {
		if strings.Contains(name, "notes") || strings.HasSuffix(name, ".bak") {
			t.Errorf("%s is listed in .helmignore", name)
		}
	}
	if again := must(treeOf(t, files).BuildChart(t.Context(), "charts/app", options)); !bytes.Equal(again.Archive, chart.Archive) {
		t.Error("equal files gave another package")
	}

	asked, files["charts/app/Chart.lock"] = nil, "dependencies:\n- {name: db, version: 3.1.0, repository: \"oci://registry.invalid/charts\"}\n"
	must(treeOf(t, files).BuildChart(t.Context(), "charts/app", options))
	if !slices.Equal(asked, []string{"oci://registry.invalid/charts db 3.1.0"}) {
		t.Errorf("with a lock, downloads = %q", asked)
	}

	files["charts/app/Chart.lock"] = strings.Replace(files["charts/app/Chart.lock"], "3.1.0", "2.9.0", 1)
	_, err := treeOf(t, files).BuildChart(t.Context(), "charts/app", options)
	wantRefusal(t, err, reason.MissingDependency, "helm dependency update")
}

func TestChartDirectoryRefusals(t *testing.T) {
	down := func(_, _, _ string) ([]byte, error) { return nil, errors.New("registry is down") }
	for dependency, text := range map[string]string{
		`{name: x, version: 1.x, repository: "file://../../../../etc"}`: "no chart found",
		`{name: lib, version: 9.x, repository: "file://../lib"}`:        "outside",
		`{name: app, version: 1.x, repository: "file://."}`:             "depends on itself",
		`{name: x, version: 1.x, repository: "file://../lib"}`:          "is named 'lib'",
		`{name: x, version: 1.x, repository: "@stable"}`:                "@stable",
		`{name: x, version: 1.x, repository: "oci://registry.invalid"}`: "registry is down",
	} {
		tree := treeOf(t, union(chartFiles("app", "app", "1.0.0", "dependencies: ["+dependency+"]"), chartFiles("lib", "lib", "1.0.0", "")))
		_, err := tree.BuildChart(t.Context(), "app", artifacts.ChartOptions{Download: down})
		wantRefusal(t, err, reason.MissingDependency, text)
	}

	_, _, err := treeOf(t, chartFiles("app", "app", "1.0.0", "")).ChartVersion(t.Context(), "other")
	wantRefusal(t, err, reason.NoSuchChart, "other")

	small := must(unpack(bytes.NewReader(packageOf(chartFiles("app", "app", "1.0.0", ""))), artifacts.Limits{ChartBytes: 50}))
	_, err = small.BuildChart(t.Context(), "app", artifacts.ChartOptions{})
	wantRefusal(t, err, reason.ArtifactTooLarge, "--max-chart-bytes")
}

// One small package can be named any number of times.
func TestDependenciesAreBoundedTogether(t *testing.T) {
	dependencies := "dependencies:\n"
	for i := range 26 {
		dependencies += fmt.Sprintf("- {name: lib, alias: lib%d, repository: \"file://../lib\"}\n", i)
	}
	tree := treeOf(t, union(chartFiles("app", "app", "1.0.0", dependencies), chartFiles("lib", "lib", "1.0.0", ""),
		map[string]string{"lib/data": strings.Repeat("0", 4<<20)}))
	_, err := tree.BuildChart(t.Context(), "app", artifacts.ChartOptions{})
	wantRefusal(t, err, reason.ArtifactTooLarge, "100 MiB")
}

func TestChartsAreBounded(t *testing.T) {
	// Each chart names the next one twice.
	doubling := chartFiles("c40", "c40", "1.0.0", "")
	for i := range 40 {
		next := fmt.Sprintf(`name: c%d, version: 1.0.0, repository: "file://../c%[1]d"`, i+1)
		dependencies := fmt.Sprintf("dependencies: [{alias: a, %s}, {alias: b, %[1]s}, {alias: c, %s}]",
			next, strings.Replace(next, "1.0.0", `""`, 1))
		maps.Copy(doubling, chartFiles(fmt.Sprint("c", i), fmt.Sprint("c", i), "1.0.0", dependencies))
	}
	values := chartFiles("c0", "c0", "1.0.0", "")
	entries := maps.Clone(values)
	for i := range 4 {
		dir := fmt.Sprint("c0/charts/s", i)
		values[dir+"/Chart.yaml"] = fmt.Sprintf("{name: s%d, version: 1.0.0}", i)
		values[dir+"/values.yaml"] = "#" + strings.Repeat(" ", 4<<20)
		entries[dir+"/Chart.yaml"] = values[dir+"/Chart.yaml"]
		entries[dir+"/values.yaml"] = "a: [" + strings.Repeat("a,", 130_000) + "]"
	}
	rules := union(chartFiles("c0", "c0", "1.0.0", ""), map[string]string{"c0/.helmignore": strings.Repeat("x\n", 1001)})
	for text, files := range map[string]map[string]string{
		"100 MiB": doubling, "16 MiB": values, "500000 entries": entries, "1000 rules": rules,
	} {
		_, err := treeOf(t, files).BuildChart(t.Context(), "c0", artifacts.ChartOptions{})
		wantRefusal(t, err, reason.ArtifactTooLarge, text)
	}
}

// Real Helm cannot be the judge here: it takes any subchart that matches.
func TestEachDependencyRendersItsOwnChart(t *testing.T) {
	download := func(_, name, version string) ([]byte, error) {
		return packageOf(chartFiles(name, name, strings.Replace(version, "1.x", "1.5.0", 1), "")), nil
	}
	const remote = `name: db, repository: "https://charts.invalid"`
	dependencies := "dependencies:\n- {version: 1.x, " + remote + "}\n- {alias: old, version: 1.0.0, " + remote + "}\n" +
		"- {alias: unused, condition: unused.enabled, version: 1.1.0, " + remote + "}\n" +
		"- {alias: any, name: lib, repository: \"file://../lib\"}\n"
	for _, file := range []string{"Chart.yaml", "requirements.yaml"} {
		files := union(chartFiles("app", "app", "1.0.0", ""), chartFiles("lib", "lib", "2.0.0", ""))
		files["app/"+file] += dependencies
		files["app/values.yaml"] = "{unused: {enabled: false}, old: {image: {tag: mine}}}"
		files["app/charts/lib-2.0.0.tgz"] = string(packageOf(map[string]string{"lib/Chart.yaml": "{name: lib, version: 2.0.0}"}))
		files["app/charts/unlisted.tgz"] = string(packageOf(chartFiles("unlisted", "unlisted", "3.0.0", "")))
		out := render(t, must(treeOf(t, files).BuildChart(t.Context(), "app", artifacts.ChartOptions{Download: download})))
		for _, want := range []string{"db 1.5.0", "old 1.0.0", "any 2.0.0", "unlisted 3.0.0", "mine"} {
			if strings.Count(out, want) != 1 || strings.Count(out, "chart: ") != 5 {
				t.Fatalf("%s: helm template does not render %q once among five charts:\n%s", file, want, out)
			}
		}
	}
}

func TestFindInAnIndex(t *testing.T) {
	text := "apiVersion: v1\nentries:\n  app:\n"
	for version, year := range map[string]int{"1.0.0": 2020, "v1.1.0": 2020, "1.2.0+a": 2022, "1.2.0+b": 2021, "1.3": 2020, "2.0.0-rc.1": 2020} {
		text += fmt.Sprintf("  - {name: app, apiVersion: v2, version: %q, urls: [app.tgz], created: \"%d-01-01T00:00:00Z\"}\n", version, year)
	}
	repository := artifacts.ChartRepository{Index: must(registry.ParseIndex(strings.NewReader(text)))}
	for wanted, want := range map[string]string{
		"": "1.2.0+a", "*": "1.2.0+a", "1.2.0+b": "1.2.0+b", "1.1.0": "v1.1.0", "1.3": "1.3", ">=2.0.0-0": "2.0.0-rc.1", "<1.1": "1.0.0",
	} {
		if got, err := repository.Find(t.Context(), "app", wanted); err != nil || got.Version != want {
			t.Errorf("Find(%q) = %s, %v; want %s", wanted, got.Version, err, want)
		}
	}
	for _, c := range [][3]string{{"app", "3.x", "matching '3.x'"}, {"app", "newest", "not a semver range"}, {"web", "*", "no chart named 'web'"}} {
		_, err := repository.Find(t.Context(), c[0], c[1])
		wantRefusal(t, err, reason.NoSuchChart, c[2])
	}
}
