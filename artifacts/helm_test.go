package artifacts_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/Masterminds/semver/v3"
	"github.com/aymanbagabas/go-udiff"
	"github.com/opencontainers/go-digest"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/registry"
)

var helmSeeds = flag.Int("helm-seeds", 6, "`number` of generated charts to hold against helm")

// object is a YAML or JSON mapping that a test writes.
type object = map[string]any

func jsonOf(value object) string { return string(must(json.Marshal(value))) }

// probeFiles is a chart that renders all that Helm tells it, and where it came from.
func probeFiles(dir, name, version string) map[string]string {
	origin := dir + "@" + version
	return map[string]string{
		dir + "/Chart.yaml": jsonOf(object{"apiVersion": "v2", "name": name, "version": version}),
		dir + "/values.yaml": jsonOf(object{
			"info": object{"origin": origin}, "exports": object{"data": object{"from-" + name: origin}},
		}),
		dir + "/files/a.txt": origin,
		dir + "/templates/probe.yaml": "origin: " + origin + `
chart: {{ .Chart.Name }} {{ .Chart.Version }} {{ .Template.Name }}
values: {{ toJson .Values }}
files: {{ (.Files.Glob "files/**").AsConfig | quote }}
`,
	}
}

// chartRepository serves two versions, in each of two major versions, of a few charts.
type chartRepository struct {
	url      string
	packages map[string][]byte
}

var remoteCharts = []string{"cache", "db", "queue"}

func startChartRepository(t *testing.T) *chartRepository {
	r, entries := &chartRepository{packages: map[string][]byte{}}, object{}
	for _, name := range remoteCharts {
		var versions []object
		for _, version := range []string{"2.1.0", "2.0.0", "1.1.0", "1.0.0"} {
			file := name + "-" + version + ".tgz"
			r.packages[file] = packageOf(probeFiles(name, name, version))
			versions = append(versions, object{"apiVersion": "v2", "name": name, "version": version, "urls": []string{file}})
		}
		entries[name] = versions
	}
	r.packages["index.yaml"] = []byte(jsonOf(object{"apiVersion": "v1", "entries": entries}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		must(w.Write(r.packages[path.Base(req.URL.Path)]))
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// download returns the highest version in a range.
func (r *chartRepository) download(_, name, versions string) ([]byte, error) {
	index := must(registry.ParseIndex(bytes.NewReader(r.packages["index.yaml"])))
	for _, entry := range index.Versions(name) {
		if must(semver.NewConstraint(versions)).Check(semver.MustParse(entry.Version)) {
			return r.packages[entry.URL], nil
		}
	}
	return nil, fmt.Errorf("no %s in %s", name, versions)
}

// chartGenerator makes a source with a chart "app". It keeps to what Helm renders
// in only one way, so no two subcharts match one dependency.
type chartGenerator struct {
	*rand.Rand
	repository   *chartRepository
	files, links map[string]string
	// built lists the charts that need "helm dependency build", the innermost first.
	built []string
}

func (g *chartGenerator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *chartGenerator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *chartGenerator) chart(dir, name, version string, depth int) {
	maps.Copy(g.files, probeFiles(dir, name, version))
	g.addLinksAndRules(dir)
	if depth == 0 {
		return
	}
	var dependencies []object
	locked := g.chance(50)
	var pins []string
	for _, remote := range remoteCharts {
		for major := 1; major <= 2; major++ {
			if !g.chance(30) {
				continue
			}
			dep, pin := g.remoteDependency(dir, remote, major, locked)
			if major == 2 || g.chance(50) {
				dep["alias"] = fmt.Sprint(remote, major)
			}
			pins = append(pins, pin)
			dependencies = append(dependencies, dep)
			if dir != "app" {
				break // Helm packs a dependency's subcharts by name, and would lose one of two versions
			}
		}
	}
	for i := range g.IntN(3) {
		dependencies = append(dependencies, g.localDependencies(dir, fmt.Sprint(name, "-lib", i), depth)...)
	}
	if len(dependencies) == 0 {
		return
	}
	values := object{"tags": object{"on": true, "off": false}, "global": object{"from": name}, "exports": object{"data": object{}}}
	for _, dep := range dependencies {
		g.addSettings(dep, values)
	}
	g.files[dir+"/values.yaml"] = jsonOf(values)
	metadata := object{"apiVersion": "v2", "name": name, "version": version, "dependencies": dependencies}
	lockFile := "Chart.lock"
	if g.chance(20) {
		lockFile = "requirements.lock"
		g.files[dir+"/requirements.yaml"] = jsonOf(object{"dependencies": dependencies})
		metadata = object{"apiVersion": "v1", "name": name, "version": version}
	}
	g.files[dir+"/Chart.yaml"] = jsonOf(metadata)
	g.built = append(g.built, dir)
	if locked {
		g.files[dir+"/"+lockFile] = lockOf(dependencies, pins)
	}
}

// lockOf pins the first dependencies, which are the remote ones. Helm checks its digest.
func lockOf(dependencies []object, pins []string) string {
	var wanted, locked []*chart.Dependency
	must(0, json.Unmarshal(must(json.Marshal(dependencies)), &wanted))
	for i, dep := range wanted {
		pin := &chart.Dependency{Name: dep.Name, Repository: dep.Repository, Version: dep.Version}
		if i < len(pins) {
			pin.Version = pins[i]
		} else if dep.Repository != "" {
			pin.Version = "0.3.0"
		}
		locked = append(locked, pin)
	}
	sum := digest.FromBytes(must(json.Marshal([][]*chart.Dependency{wanted, locked})))
	return jsonOf(object{"dependencies": locked, "digest": sum})
}

func (g *chartGenerator) addLinksAndRules(dir string) {
	shared := strings.Repeat("../", strings.Count(dir, "/")+2) + "shared/"
	if g.chance(40) {
		g.links[dir+"/templates/linked.yaml"] = shared + "linked.yaml"
	}
	if g.chance(40) {
		g.links[dir+"/files/linked"] = shared + "files"
	}
	for _, name := range []string{"files/b.bak", "files/notes/c.txt", "templates/.hidden.yaml"} {
		g.files[dir+"/"+name] = g.oneOf("", "\uFEFF") + "file: " + name
	}
	if g.chance(50) {
		g.files[dir+"/.helmignore"] = g.oneOf("*.bak\n", "notes/\r\n", "/files/a.txt", "# nothing\n", "linked*\n")
	}
}

// remoteDependency also returns the version that it is to get.
func (g *chartGenerator) remoteDependency(dir, name string, major int, locked bool) (dep object, version string) {
	older, newer := fmt.Sprint(major, ".0.0"), fmt.Sprint(major, ".1.0")
	versions := g.oneOf(older, newer, fmt.Sprint(major, ".x"), "^"+older, "~"+older)
	version = newer
	if strings.TrimPrefix(versions, "~") == older || locked && versions != newer && g.chance(50) {
		version = older
	}
	switch outdated := map[string]string{older: newer, newer: older}[version]; {
	case g.chance(30):
		g.vendor(dir, name, version)
	case g.chance(40) && (locked || !strings.ContainsAny(versions, "x^")):
		g.vendor(dir, name, outdated)
	}
	return object{"name": name, "version": versions, "repository": g.repository.url}, version
}

func (g *chartGenerator) vendor(dir, name, version string) {
	file := name + "-" + version + ".tgz"
	g.files[dir+"/charts/"+file] = string(g.repository.packages[file])
}

// localDependencies adds one chart, which may be named twice.
func (g *chartGenerator) localDependencies(dir, name string, depth int) []object {
	dep := object{"name": name, "version": g.oneOf("0.3.0", "0.x", ">=0.1.0")}
	if g.chance(40) {
		g.chart(dir+"/charts/"+name, name, "0.3.0", depth-1)
		if g.chance(20) {
			return nil // Helm renders it all the same
		}
	} else {
		g.chart("libs/"+name, name, "0.3.0", depth-1)
		dep["repository"] = "file://" + strings.Repeat("../", strings.Count(dir, "/")+1) + "libs/" + name
		if g.chance(30) {
			g.files[dir+"/charts/"+name+"-0.3.0.tgz"] = string(packageOf(probeFiles("stale", name, "0.3.0")))
		}
	}
	if !g.chance(30) {
		return []object{dep}
	}
	twin := maps.Clone(dep)
	twin["alias"] = name + "-twin"
	return []object{dep, twin}
}

func (g *chartGenerator) addSettings(dep, values object) {
	name := dep["name"].(string)
	if alias, ok := dep["alias"].(string); ok {
		name = alias
	}
	values[name] = object{"enabled": g.chance(70), "given": g.IntN(100)}
	if g.chance(40) {
		dep["condition"] = g.oneOf("", "absent.enabled,") + name + ".enabled"
	}
	if g.chance(30) {
		dep["tags"] = []string{g.oneOf("on", "off", "unset")}
	}
	if g.chance(20) {
		dep["import-values"] = []string{"data"}
	} else if g.chance(30) {
		dep["import-values"] = []object{{"child": "info", "parent": "imported-" + name}}
	}
}

// helmUser runs helm with a home of its own.
type helmUser struct {
	t    *testing.T
	home string
}

func (h helmUser) run(args ...string) string {
	h.t.Helper()
	cmd := exec.Command(testpeer.Need(h.t, "helm"), args...)
	cmd.Dir, cmd.Env = h.home, []string{"HOME=" + h.home}
	return testpeer.Run(h.t, cmd)
}

// template returns the documents that a chart renders, in a fixed order.
func (h helmUser) template(location string) []string {
	h.t.Helper()
	return slices.Sorted(strings.SplitSeq(strings.TrimSpace(h.run("template", location))+"\n", "---\n"))
}

func (g *chartGenerator) write(t *testing.T) string {
	dir := directoryOf(t, g.files)
	for name, target := range g.links {
		must(0, os.Symlink(target, filepath.Join(dir, name)))
	}
	return dir
}

func TestChartsRenderAsWithHelm(t *testing.T) {
	repository := startChartRepository(t)
	for seed := range *helmSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g := &chartGenerator{
				Rand: rand.New(rand.NewPCG(uint64(seed), 0)), repository: repository,
				files: map[string]string{"shared/linked.yaml": "linked: {{ .Chart.Name }}", "shared/files/d.txt": "d"},
				links: map[string]string{},
			}
			g.chart("app", "app", "1.0.0", 2)

			helm, source := helmUser{t, t.TempDir()}, g.write(t)
			helm.run("repo", "add", "charts", repository.url)
			for _, dir := range g.built {
				helm.run("dependency", "build", "--skip-refresh", filepath.Join(source, dir))
			}
			want := helm.template(filepath.Join(source, "app"))

			var members []member
			for name, content := range g.files {
				members = append(members, file(name, content))
			}
			for name, target := range g.links {
				members = append(members, link(name, target))
			}
			tree := must(unpack(bytes.NewReader(tarOf(members...)), artifacts.Limits{}))
			defer tree.Close()
			must(tree.Filter(t.Context(), ""))
			built, err := tree.BuildChart(t.Context(), "app", artifacts.ChartOptions{Download: repository.download})
			if err != nil {
				t.Fatal(err)
			}
			must(0, os.WriteFile(filepath.Join(helm.home, "app.tgz"), built.Archive, 0o600))
			if got := helm.template("app.tgz"); !slices.Equal(got, want) {
				t.Error(udiff.Unified("helm", "tagtide", strings.Join(want, ""), strings.Join(got, "")))
			}
		})
	}
}
