package artifacts

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"helm.sh/helm/v3/pkg/chart/loader"
	helmignore "helm.sh/helm/v3/pkg/ignore"

	"github.com/tagtide/tagtide/reason"
)

// maxHelmIgnoreRules bounds rules that Helm's library tries on every path.
const maxHelmIgnoreRules = 1000

// ChartVersion returns the name and version of the chart directory or package at name.
func (t *Tree) ChartVersion(ctx context.Context, name string) (chartName, version string, err error) {
	c, err := t.loadChart(ctx, confined(name), new(chartBudget))
	if err != nil {
		return "", "", err
	}
	return c.Name(), c.Metadata.Version, nil
}

// BuildChart packages the chart directory or package at name. Values files are
// looked for from the tree's root.
//
// A directory gets its dependencies, at the versions in Chart.lock if there is
// one, and so does each directory among them. Local ones come from the tree. A
// remote one comes from charts/ if a fitting version lies there, and otherwise
// from [ChartOptions.Download].
func (t *Tree) BuildChart(ctx context.Context, name string, o ChartOptions) (*Chart, error) {
	name = confined(name)
	resolver := newDependencyResolver(t, o)
	c, err := resolver.local(ctx, name)
	if err != nil {
		return nil, err
	}
	built, err := c.build(o, t.readOptional)
	if err != nil {
		return nil, err
	}
	return built, t.limits.chart().check(int64(len(built.Archive)), fmt.Sprintf("chart %q", name))
}

// readOptional is a [fileReader].
func (t *Tree) readOptional(name string) ([]byte, bool, error) {
	switch n := t.find(name); {
	case n.isMissing():
		return nil, true, chartLacks(name, n)
	case n.is(regularFile):
		data, err := n.read(name, loader.MaxDecompressedFileSize)
		return data, true, err
	}
	return nil, false, nil
}

func chartLacks(name string, gap *node) error {
	return reason.New(reason.InvalidChart, "the chart needs %s", Omission{Name: name, Why: gap.why}).
		WithFix("put it in the source, or list it in .helmignore").Err(nil)
}

func (t *Tree) hasChart(name string) bool {
	n := t.find(name)
	return n.is(regularFile) || n.is(directory) && n.children[chartFile] != nil
}

func (t *Tree) loadChart(ctx context.Context, name string, budget *chartBudget) (*looseChart, error) {
	switch n := t.find(name); {
	case n.isMissing():
		return nil, chartLacks(name, n)
	case !t.hasChart(name):
		return nil, reason.New(reason.NoSuchChart, "no chart found at path '%s'", name).
			WithFix("name a directory with a Chart.yaml, or a package that the source's ignore rules keep").Err(nil)
	case n.is(regularFile):
		if err := t.limits.chart().check(n.size, fmt.Sprintf("chart %q", name)); err != nil {
			return nil, err
		}
		archive, err := n.read(name, n.size)
		if err != nil {
			return nil, err
		}
		return loadPackage(archive, budget)
	}
	files, err := t.chartFiles(ctx, name, budget)
	if err != nil {
		return nil, err
	}
	return loadDirectory(ctx, name, files, budget)
}

// chartFiles reads a chart directory within Helm's own limits, and obeys its .helmignore.
func (t *Tree) chartFiles(ctx context.Context, dir string, budget *chartBudget) (map[string][]byte, error) {
	rules, err := t.helmIgnore(dir)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	err = t.find(dir).walk(ctx, root, func(name string, n *node) error {
		info := tar.Header{Name: name}
		if n.kind == directory {
			info.Typeflag = tar.TypeDir
		}
		switch {
		case rules.Ignore(name, info.FileInfo()):
			return fs.SkipDir
		case n.isMissing():
			return chartLacks(path.Join(dir, name), n)
		case n.kind != regularFile:
			return nil
		}
		if err := budget.spend(tarBlock + n.size); err != nil {
			return err
		}
		data, err := n.read(path.Join(dir, name), loader.MaxDecompressedFileSize)
		files[name] = bytes.TrimPrefix(data, []byte("\uFEFF")) // as Helm does
		return err
	})
	return files, err
}

func (t *Tree) helmIgnore(dir string) (*helmignore.Rules, error) {
	name := path.Join(dir, helmignore.HelmIgnore)
	var text []byte
	if file := t.find(name); file.is(regularFile) {
		var err error
		text, err = file.read(name, maxIgnoreFile)
		if err != nil {
			return nil, err
		}
	}
	if countRules(string(text)) > maxHelmIgnoreRules {
		return nil, reason.New(reason.ArtifactTooLarge, "%q has more than %d rules", name, maxHelmIgnoreRules).
			WithFix("use fewer").Err(nil)
	}
	rules, err := helmignore.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, invalidChart(fmt.Errorf("%s: %w", name, err))
	}
	rules.AddDefaults()
	return rules, nil
}

func countRules(text string) (count int) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			count++
		}
	}
	return count
}
