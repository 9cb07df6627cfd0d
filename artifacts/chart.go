package artifacts

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/reason"
)

const (
	chartFile  = "Chart.yaml"
	valuesFile = "values.yaml"
)

// Chart is a packaged Helm chart.
type Chart struct {
	Name, Version string
	// Metadata is Chart.yaml as JSON.
	Metadata []byte
	// Archive is the .tgz file.
	Archive []byte
	// Repackaged is false if Archive is the upstream's, byte for byte.
	Repackaged bool
	// ValuesFiles lists the files that were found and merged.
	ValuesFiles []string
}

// ChartOptions change a chart. With the zero value, a package is left as it is.
type ChartOptions struct {
	// Version replaces the chart's own. See [WithBuild].
	Version string
	// ValuesFiles are merged in order, and the result replaces values.yaml.
	ValuesFiles []string
	// IgnoreMissing skips the ValuesFiles that do not exist.
	IgnoreMissing bool
}

// WithBuild returns version with its build metadata replaced, unless build is empty.
func WithBuild(version, build string) (string, error) {
	if build == "" {
		return version, nil
	}
	v, err := semver.NewVersion(version)
	if err == nil {
		*v, err = v.SetMetadata(build)
	}
	if err != nil {
		return "", reason.New(reason.InvalidChartBuild, "chart version %q cannot take the build metadata %q: %v", version, build, err).
			WithFix("give the chart a semantic version").Err(err)
	}
	return v.String(), nil
}

// BuildChart checks a packaged chart and applies o to it. Values files are
// looked for inside the package.
func BuildChart(archive []byte, o ChartOptions) (*Chart, error) {
	c, err := loadPackage(archive)
	if err != nil {
		return nil, err
	}
	return c.build(o, func(name string) ([]byte, bool, error) {
		data, ok := c.files[name]
		return data, ok, nil
	})
}

// looseChart is a chart's files, by their paths below its top directory.
type looseChart struct {
	*chart.Chart // as Helm loaded it
	files        map[string][]byte
	archive      []byte // nil for a directory
}

func loadPackage(archive []byte) (*looseChart, error) {
	var budget chartBudget
	files, err := budget.unpack(archive)
	if err != nil {
		return nil, err
	}
	c, err := loadFiles(files, &budget)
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

func invalidChart(err error) error {
	return reason.New(reason.InvalidChart, "not a valid Helm chart: %v", err).WithFix("check it with 'helm lint'").Err(err)
}

// fileReader returns a file's content, and whether it exists.
type fileReader func(name string) ([]byte, bool, error)

func (c *looseChart) build(o ChartOptions, readValues fileReader) (*Chart, error) {
	built := &Chart{Archive: c.archive, Repackaged: c.archive == nil || o.Version != "" || len(o.ValuesFiles) > 0}
	var err error
	if len(o.ValuesFiles) > 0 {
		if c.files[valuesFile], built.ValuesFiles, err = mergeValues(o, readValues); err != nil {
			return nil, err
		}
	}
	if o.Version != "" {
		if err := c.edit(func(m *chart.Metadata) { m.Version = o.Version }); err != nil {
			return nil, err
		}
	}
	if built.Repackaged {
		var archive bytes.Buffer
		if err := compress(&archive, c.writeTar); err != nil {
			return nil, err
		}
		built.Archive = archive.Bytes()
	}
	built.Name, built.Version = c.Metadata.Name, c.Metadata.Version
	built.Metadata, err = json.Marshal(c.Metadata)
	return built, err
}

// edit changes Chart.yaml. It decodes the file afresh, because Helm has mixed
// requirements.yaml into the loaded metadata.
func (c *looseChart) edit(change func(*chart.Metadata)) error {
	var own chart.Metadata
	err := yaml.Unmarshal(c.files[chartFile], &own)
	if err != nil {
		return invalidChart(err)
	}
	change(&own)
	change(c.Metadata)
	c.files[chartFile], err = yaml.Marshal(own)
	return err
}

// writeTar lays the chart out as "helm package" does, but with no times.
func (c *looseChart) writeTar(w io.Writer) error {
	tw := tar.NewWriter(w)
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(c.files)), func(name string) bool { return name == chartFile })
	for _, name := range append([]string{chartFile}, others...) {
		data := c.files[name]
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
