package artifacts

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/ignore"

	"github.com/tagtide/tagtide/reason"
)

// A Downloader returns the package of a chart's dependency. The repository is an
// http, https or oci URL, and the version may be a range.
type Downloader func(repository, name, version string) ([]byte, error)

// ChartVersion returns the name and version of the chart directory or package at name.
func (t *Tree) ChartVersion(name string) (chartName, version string, err error) {
	c, err := t.loadChart(confined(name))
	if err != nil {
		return "", "", err
	}
	return c.Name(), c.Metadata.Version, nil
}

// BuildChart packages the chart directory or package at name. Values files are
// looked for from the tree's root. A directory gets the dependencies that it
// lacks, at the versions in Chart.lock if there is one: local ones from the
// tree, the others from download.
func (t *Tree) BuildChart(name string, o ChartOptions, download Downloader) (*Chart, error) {
	name = confined(name)
	c, err := t.loadChart(name)
	if err != nil {
		return nil, err
	}
	if c.archive == nil {
		if err := t.addDependencies(c, name, download); err != nil {
			return nil, err
		}
	}
	built, err := c.build(o, func(name string) ([]byte, bool, error) {
		if t.entries[name].isDir() {
			return nil, false, nil
		}
		data, err := t.readFile(name, loader.MaxDecompressedFileSize)
		return data, true, err
	})
	if err != nil {
		return nil, err
	}
	return built, t.limits.chart().spend(new(int64), int64(len(built.Archive)), fmt.Sprintf("chart %q", name))
}

func (t *Tree) loadChart(name string) (*looseChart, error) {
	if e := t.entries[name]; !e.isDir() {
		if err := t.limits.chart().spend(new(int64), e.size, fmt.Sprintf("chart %q", name)); err != nil {
			return nil, err
		}
		archive, err := t.readFile(name, e.size)
		if err != nil {
			return nil, err
		}
		return loadPackage(archive)
	}
	if t.entries[path.Join(name, chartFile)].isDir() {
		return nil, reason.New(reason.NoSuchChart, "no chart found at path '%s'", name).
			WithFix("name a directory with a Chart.yaml, or a package that the source's ignore rules keep").Err(nil)
	}
	files, err := t.chartFiles(name)
	if err != nil {
		return nil, err
	}
	return loadFiles(files, new(chartBudget))
}

// chartFiles reads a chart directory within Helm's own limits, and obeys its .helmignore.
func (t *Tree) chartFiles(dir string) ([]*loader.BufferedFile, error) {
	rules, err := t.helmIgnore(dir)
	if err != nil {
		return nil, err
	}
	var (
		files   []*loader.BufferedFile
		total   int64
		skipped string // the last ignored directory, with a slash
	)
	for _, name := range t.paths() {
		rel, ok := below(dir, name)
		if !ok || rel == root || skipped != "" && strings.HasPrefix(rel, skipped) {
			continue
		}
		e := t.entries[name]
		info := tar.Header{Name: rel}
		if e.isDir() {
			info.Typeflag = tar.TypeDir
		}
		if rules.Ignore(rel, info.FileInfo()) {
			skipped = rel + "/"
			continue
		}
		if e.isDir() {
			continue
		}
		if total += e.size; total > loader.MaxDecompressedChartSize {
			return nil, reason.New(reason.ArtifactTooLarge, "chart %q holds more than Helm's limit of %d MiB", dir, loader.MaxDecompressedChartSize>>20).
				WithFix("list what it does not need in .helmignore").Err(nil)
		}
		data, err := t.readFile(name, loader.MaxDecompressedFileSize)
		if err != nil {
			return nil, err
		}
		files = append(files, &loader.BufferedFile{Name: rel, Data: bytes.TrimPrefix(data, []byte("\uFEFF"))}) // as Helm does
	}
	return files, nil
}

func (t *Tree) helmIgnore(dir string) (*ignore.Rules, error) {
	rules := ignore.Empty()
	if name := path.Join(dir, ignore.HelmIgnore); !t.entries[name].isDir() {
		text, err := t.readFile(name, maxIgnoreFile)
		if err != nil {
			return nil, err
		}
		if rules, err = ignore.Parse(bytes.NewReader(text)); err != nil {
			return nil, invalidChart(fmt.Errorf("%s: %w", name, err))
		}
	}
	rules.AddDefaults()
	return rules, nil
}

func (t *Tree) addDependencies(c *looseChart, dir string, download Downloader) error {
	wanted := c.Metadata.Dependencies
	if c.Lock != nil {
		wanted = c.Lock.Dependencies
	}
	var total int64
	for _, data := range c.files {
		total += int64(len(data))
	}
	for _, dep := range wanted {
		if dep == nil || slices.ContainsFunc(c.Dependencies(), func(has *chart.Chart) bool {
			return has.Name() == dep.Name || has.Name() == dep.Alias
		}) {
			continue
		}
		sub, err := t.dependency(dir, dep, download)
		// Helm applies an alias itself, but only through a version range.
		if err == nil && dep.Alias != "" && dep.Version == "" {
			err = sub.edit(func(m *chart.Metadata) { m.Name = dep.Alias })
		}
		if err != nil {
			return reason.New(reason.MissingDependency, "dependency '%s' of chart '%s': %v", cmp.Or(dep.Alias, dep.Name), c.Name(), err).Err(err)
		}
		for name, data := range sub.files {
			name = path.Join("charts", sub.Name()+"-"+sub.Metadata.Version, name)
			total += int64(len(data) - len(c.files[name]))
			c.files[name] = data
		}
		if total > loader.MaxDecompressedChartSize {
			return chartTooLarge()
		}
	}
	return nil
}

func (t *Tree) dependency(dir string, dep *chart.Dependency, download Downloader) (*looseChart, error) {
	scheme, rest, _ := strings.Cut(dep.Repository, "://")
	switch scheme {
	case "":
		return t.localDependency(path.Join(dir, "charts", dep.Name), dep.Version)
	case "file":
		return t.localDependency(path.Join(dir, rest), dep.Version)
	case "http", "https", "oci":
		if download == nil {
			return nil, errors.New("it is remote, and nothing may be downloaded")
		}
		archive, err := download(dep.Repository, dep.Name, dep.Version)
		if err != nil {
			return nil, err
		}
		return loadPackage(archive)
	}
	return nil, fmt.Errorf("repository %q is not an http, https, oci or file URL", dep.Repository)
}

func (t *Tree) localDependency(name, versions string) (*looseChart, error) {
	c, err := t.loadChart(confined(name))
	if err != nil {
		return nil, err
	}
	constraint, err := semver.NewConstraint(cmp.Or(versions, "*"))
	if err != nil {
		return nil, fmt.Errorf("version %q: %w", versions, err)
	}
	version, err := semver.NewVersion(c.Metadata.Version)
	if err != nil {
		return nil, err
	}
	if !constraint.Check(version) {
		return nil, fmt.Errorf("the chart at '%s' has version %s, which is outside %q", name, version, versions)
	}
	return c, nil
}
