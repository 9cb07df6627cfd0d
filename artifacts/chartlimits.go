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

// chartBudget counts the bytes that a chart unpacks to. Helm's own limit leaves
// out tar headers, and starts afresh in each packaged dependency.
type chartBudget struct{ used int64 }

func chartTooLarge() error {
	return reason.New(reason.ArtifactTooLarge, "the chart and its dependencies unpack to more than Helm's limit of %d MiB", loader.MaxDecompressedChartSize>>20).
		WithFix("list what it does not need in .helmignore").Err(nil)
}

func (b *chartBudget) unpack(archive []byte) ([]*loader.BufferedFile, error) {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, invalidChart(err)
	}
	size, _ := io.CopyN(io.Discard, plain, loader.MaxDecompressedChartSize-b.used+1) // Helm reports damage below
	if b.used += size; b.used > loader.MaxDecompressedChartSize {
		return nil, chartTooLarge()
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
		dir, name := path.Split(f.Name)
		var err error
		switch {
		case name == chartFile || name == valuesFile || name == "Chart.lock" || strings.HasPrefix(name, "requirements."):
			if err = yamltext.CheckAliases(f.Data); err != nil {
				err = invalidChart(fmt.Errorf("%s: %w", f.Name, err))
			}
		case path.Base(dir) == "charts" && strings.HasPrefix(dir, "charts/") && path.Ext(name) == ".tgz" && strings.IndexAny(name, "_.") != 0:
			var inner []*loader.BufferedFile
			if inner, err = b.unpack(f.Data); err == nil {
				err = b.check(inner)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
