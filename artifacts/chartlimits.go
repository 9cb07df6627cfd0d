package artifacts

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// These bound the metadata and values that Helm decodes, and keeps, for one chart.
const (
	maxChartYAML    = 16 << 20
	maxChartEntries = 500_000
)

// chartBudget counts the bytes that a chart unpacks to. Helm's own limit leaves
// out tar headers, and starts afresh in each packaged dependency.
type chartBudget struct {
	unpacked, decoded int64
	entries           int
}

func (b *chartBudget) spend(size int64) error {
	b.unpacked += size
	if limit := loader.MaxDecompressedChartSize; b.unpacked > limit {
		return reason.New(reason.ArtifactTooLarge,
			"the chart and its dependencies unpack to more than Helm's limit of %d MiB", limit>>20).
			WithFix("list what it does not need in .helmignore").Err(nil)
	}
	return nil
}

func (b *chartBudget) unpack(archive []byte) ([]*loader.BufferedFile, error) {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, invalidChart(err)
	}
	size, _ := io.CopyN(io.Discard, plain, loader.MaxDecompressedChartSize-b.unpacked+1) // Helm reports damage below
	if err := b.spend(size); err != nil {
		return nil, err
	}
	files, err := loader.LoadArchiveFiles(bytes.NewReader(archive))
	if err != nil {
		return nil, invalidChart(err)
	}
	return files, nil
}

// check looks at what Helm would decode or unpack in loading the files.
func (b *chartBudget) check(files []*loader.BufferedFile) error {
	for _, f := range files {
		err := checkPathSize(f.Name)
		switch {
		case err != nil:
		case isDecodedByHelm(f.Name):
			err = b.checkYAML(f)
		case isPackagedSubchart(f.Name):
			err = b.checkPackage(f.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isDecodedByHelm(file string) bool {
	name := path.Base(file)
	return name == chartFile || name == valuesFile || name == "Chart.lock" || strings.HasPrefix(name, "requirements.")
}

func isPackagedSubchart(file string) bool {
	dir, name := path.Split(file)
	inCharts := path.Base(dir) == "charts" && strings.HasPrefix(dir, subchartPrefix)
	return inCharts && path.Ext(name) == ".tgz" && !isHiddenFromHelm(name)
}

func (b *chartBudget) checkYAML(f *loader.BufferedFile) error {
	b.decoded += int64(len(f.Data))
	b.entries += yamltext.CountEntries(f.Data)
	if b.decoded > maxChartYAML || b.entries > maxChartEntries {
		return reason.New(reason.ArtifactTooLarge,
			"the values and metadata of the chart and its dependencies have more than %d MiB or %d entries",
			maxChartYAML>>20, maxChartEntries).
			WithFix("move data from values.yaml to other files").Err(nil)
	}
	if err := yamltext.CheckAliases(f.Data); err != nil {
		return invalidChart(fmt.Errorf("%s: %w", f.Name, err))
	}
	return nil
}

func (b *chartBudget) checkPackage(archive []byte) error {
	files, err := b.unpack(archive)
	if err != nil {
		return err
	}
	return b.check(files)
}
