package artifacts

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/reason"
)

const (
	chartFile        = "Chart.yaml"
	valuesFile       = "values.yaml"
	requirementsFile = "requirements.yaml"
	subchartPrefix   = "charts/"
)

// looseChart is a chart that has been taken apart.
type looseChart struct {
	*chart.Chart // as Helm loaded it
	// files are by their paths below the top directory, and lack those of subcharts.
	files map[string][]byte
	// subcharts are by their names in charts/. A package keeps its own among its files.
	subcharts map[string]*looseChart
	// archive is the package, or nil for a directory.
	archive []byte
	// dir is a directory's path in its tree.
	dir string
}

func loadPackage(archive []byte, budget *chartBudget) (*looseChart, error) {
	files, err := budget.unpack(archive)
	if err != nil {
		return nil, err
	}
	c, err := loadFiles(files, budget)
	if err != nil {
		return nil, err
	}
	c.archive = archive
	return c, nil
}

func loadFiles(files []*loader.BufferedFile, budget *chartBudget) (*looseChart, error) {
	if err := budget.check(files); err != nil {
		return nil, err
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		return nil, invalidChart(err)
	}
	c := &looseChart{Chart: loaded, files: make(map[string][]byte, len(files))}
	for _, f := range files {
		c.files[f.Name] = f.Data
	}
	return c, nil
}

// loadDirectory loads each chart in charts/ by itself, so that it can be replaced.
func loadDirectory(ctx context.Context, dir string, files map[string][]byte, budget *chartBudget) (*looseChart, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var own []*loader.BufferedFile
	subcharts, subdirectories := map[string]*looseChart{}, map[string]map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch subchart, inner := subchartOf(name); {
		case subchart == "":
			own = append(own, &loader.BufferedFile{Name: name, Data: files[name]})
		case inner == "":
			loaded, err := loadPackage(files[name], budget)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			subcharts[subchart] = loaded
		case subdirectories[subchart] == nil:
			subdirectories[subchart] = map[string][]byte{inner: files[name]}
		default:
			subdirectories[subchart][inner] = files[name]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(subdirectories)) {
		loaded, err := loadDirectory(ctx, path.Join(dir, subchartPrefix, name), subdirectories[name], budget)
		if err != nil {
			return nil, fmt.Errorf("%s%s: %w", subchartPrefix, name, err)
		}
		subcharts[name] = loaded
	}
	c, err := loadFiles(own, budget)
	if err != nil {
		return nil, err
	}
	c.dir, c.subcharts = dir, subcharts
	return c, nil
}

// subchartOf returns the entry of charts/ that Helm takes a file to be part of,
// or "", and the file's path in it. That path is empty for a package.
func subchartOf(file string) (subchart, inner string) {
	rest, ok := strings.CutPrefix(file, subchartPrefix)
	if !ok || isHiddenFromHelm(rest) || path.Ext(rest) == ".prov" {
		return "", ""
	}
	subchart, inner, _ = strings.Cut(rest, "/")
	isPackage := path.Ext(subchart) == ".tgz"
	if isPackage != (inner == "") {
		return "", "" // Helm refuses it when it loads the parent
	}
	return subchart, inner
}

func isHiddenFromHelm(subchart string) bool { return strings.IndexAny(subchart, "_.") == 0 }

func invalidChart(err error) error {
	return reason.New(reason.InvalidChart, "not a valid Helm chart: %v", err).
		WithFix("check it with 'helm lint'").Err(err)
}

// editMetadata changes a file that Helm reads metadata from. It decodes the file
// afresh, because Helm mixes requirements.yaml into what it loads.
func (c *looseChart) editMetadata(file string, change func(*chart.Metadata)) error {
	var own chart.Metadata
	if err := yaml.Unmarshal(c.files[file], &own); err != nil {
		return invalidChart(err)
	}
	change(&own)
	change(c.Metadata)
	edited, err := yaml.Marshal(own)
	c.files[file] = edited
	return err
}

// renamed returns a copy of c under another name.
func (c *looseChart) renamed(name string) (*looseChart, error) {
	copied := &looseChart{
		Chart:     &chart.Chart{Metadata: new(*c.Metadata)},
		files:     maps.Clone(c.files),
		subcharts: c.subcharts,
	}
	return copied, copied.editMetadata(chartFile, func(m *chart.Metadata) { m.Name = name })
}

// collect adds c's files, and those of its subcharts, below prefix. One chart may
// be named any number of times, so they count against a budget again.
func (c *looseChart) collect(all map[string][]byte, prefix string, budget *chartBudget) error {
	for name, data := range c.files {
		if err := budget.spend(int64(tarBlock + len(prefix) + len(data))); err != nil {
			return err
		}
		all[prefix+name] = data
	}
	for name, subchart := range c.subcharts {
		var err error
		if path.Ext(name) == ".tgz" {
			all[prefix+subchartPrefix+name] = subchart.archive
			err = budget.spend(int64(len(subchart.archive)))
		} else {
			err = subchart.collect(all, prefix+subchartPrefix+name+"/", budget)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeTar lays the chart out as "helm package" does, but with no times.
func (c *looseChart) writeTar(w io.Writer) error {
	files := map[string][]byte{}
	if err := c.collect(files, "", new(chartBudget)); err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return name == chartFile })
	tw := tar.NewWriter(w)
	for _, name := range append([]string{chartFile}, others...) {
		data := files[name]
		name, err := localPath(c.Name() + "/" + name)
		if err != nil {
			return err
		}
		if err := tw.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}); err != nil {
			return err
		}
		if _, err := tw.Write(data); err != nil {
			return err
		}
	}
	return tw.Close()
}
