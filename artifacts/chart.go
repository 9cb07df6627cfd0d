package artifacts

import (
	"bytes"
	"encoding/json"

	"helm.sh/helm/v3/pkg/chart"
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
	// Version replaces the chart's own.
	Version string
	// ValuesFiles are merged in order, and the result replaces values.yaml.
	ValuesFiles []string
	// IgnoreMissing skips the ValuesFiles that do not exist.
	IgnoreMissing bool
	// Download returns the package of a chart directory's dependency. The
	// repository is an http, https or oci URL, and the version may be a range.
	// Nil refuses a directory that lacks one.
	Download func(repository, name, version string) ([]byte, error)
}

// BuildChart checks a packaged chart and applies o to it. Values files are
// looked for inside the package.
func BuildChart(archive []byte, o ChartOptions) (*Chart, error) {
	c, err := loadPackage(archive, new(chartBudget))
	if err != nil {
		return nil, err
	}
	return c.build(o, func(name string) ([]byte, bool, error) {
		data, ok := c.files[name]
		return data, ok, nil
	})
}

// fileReader returns a file's content, and whether it exists.
type fileReader func(name string) ([]byte, bool, error)

func (c *looseChart) build(o ChartOptions, readValues fileReader) (*Chart, error) {
	built := &Chart{Archive: c.archive, Repackaged: c.archive == nil || o.Version != "" || len(o.ValuesFiles) > 0}
	if len(o.ValuesFiles) > 0 {
		merged, used, err := mergeValues(o, readValues)
		if err != nil {
			return nil, err
		}
		c.files[valuesFile], built.ValuesFiles = merged, used
	}
	if o.Version != "" {
		if err := c.editMetadata(chartFile, func(m *chart.Metadata) { m.Version = o.Version }); err != nil {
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
	metadata, err := json.Marshal(c.Metadata)
	built.Name, built.Version, built.Metadata = c.Metadata.Name, c.Metadata.Version, metadata
	return built, err
}
