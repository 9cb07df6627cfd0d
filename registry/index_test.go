package registry_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"

	"helm.sh/helm/v3/pkg/repo"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// writeIndex writes an index as helm does, with text that looks like structure.
func writeIndex(w io.Writer, charts, versions int) {
	fmt.Fprint(w, "apiVersion: v1\nentries:\n")
	for c := range charts {
		fmt.Fprintf(w, "  chart-%d:\n", c)
		for v := versions; v > 0; v-- {
			fmt.Fprintf(w, `  - annotations:
      changes: |
        - kind: fixed
        entries:

        # R&D: *not* an alias
    apiVersion: v2
    appVersion: "%[2]d.5"
    created: "2026-01-02T03:04:05.123Z"
    dependencies:
    - name: common
      repository: oci://registry.test/charts
      version: 2.x.x
    description: A chart whose description is long enough for the writer to fold
      it over two lines
    digest: "%064[2]x"
    keywords:
    - one
    - two
    name: chart-%[1]d
    urls:
    - https://charts.test/chart-%[1]d-1.%[2]d.0.tgz
    version: 1.%[2]d.0
`, c, v)
		}
	}
	fmt.Fprint(w, "generated: \"2026-02-03T04:05:06Z\"\n")
}

// reverseCharts turns the order of the charts from writeIndex around.
func reverseCharts(index string) string {
	const chartKey = "\n  chart-"
	body, generated, _ := strings.Cut(index, "\ngenerated")
	parts := strings.Split(body, chartKey)
	slices.Reverse(parts[1:])
	return strings.Join(parts, chartKey) + "\ngenerated" + generated
}

func loadWithHelm(t *testing.T, data []byte) *repo.IndexFile {
	t.Helper()
	path := filepath.Join(t.TempDir(), "index.yaml")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return must(repo.LoadIndexFile(path))
}

// Each form is several pieces long, and must read as Helm reads it whole.
func TestIndexReadsAsInHelm(t *testing.T) {
	t.Parallel()
	var buf strings.Builder
	writeIndex(&buf, 12, 50)
	plain := buf.String()
	entries := strings.TrimSuffix(strings.TrimPrefix(plain, "apiVersion: v1\n"), "generated: \"2026-02-03T04:05:06Z\"\n")
	want := loadWithHelm(t, []byte(plain))
	for name, text := range map[string]string{
		"plain":           plain,
		"Windows":         "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"header last":     "\ufeff---\n# comment\n" + entries + "generated: 2026-02-03T04:05:06Z\napiVersion: v1",
		"indented lists":  strings.NewReplacer("\n  - ", "\n    - ", "\n    ", "\n      ").Replace(plain),
		"a distant alias": strings.Replace(strings.ReplaceAll(plain, "name: common", "name: *lib"), "*lib", "&lib common", 1),
		"unsorted":        reverseCharts(plain),
		"JSON":            string(must(json.MarshalIndent(want, "", " "))),
		"JSON on Windows": "\ufeff" + string(must(json.Marshal(want))) + "\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			var converted bytes.Buffer
			index, err := registry.ConvertIndex(&converted, strings.NewReader(text))
			if err != nil {
				t.Fatal(err)
			}
			if got := loadWithHelm(t, converted.Bytes()); !reflect.DeepEqual(got, want) {
				t.Errorf("Helm reads the converted index differently: %d charts, the first with %d versions", len(got.Entries), len(got.Entries["chart-0"]))
			}
			last := registry.ChartVersion{
				Name: "chart-11", Version: "1.1.0", URL: "https://charts.test/chart-11-1.1.0.tgz",
				Digest: fmt.Sprintf("sha256:%064x", 1), Created: time.Date(2026, 1, 2, 3, 4, 5, 123e6, time.UTC),
			}
			if versions := index.Versions("chart-11"); len(index.Versions("chart-0")) != 50 || len(versions) != 50 || versions[49] != last {
				t.Errorf("%d versions of the first chart, and %d of the last", len(index.Versions("chart-0")), len(versions))
			}
		})
	}
}

func TestInvalidEntriesAreDropped(t *testing.T) {
	text := []byte(`apiVersion: v1
entries:
  empty:
  web:
  -
  - {name: web, version: latest}
  - {name: ../web, version: 1.0.0}
  - {name: web, version: 1.10}
  - {name: web, version: 1.1.0, appVersion: 1.5, created: yesterday, digest: md5, dependencies: [{name: db}, {name: db}]}
`)
	for _, data := range [][]byte{text, must(yaml.YAMLToJSON(text))} {
		index, err := registry.ParseIndex(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		if got := index.Versions("web"); !reflect.DeepEqual(got, []registry.ChartVersion{{Name: "web", Version: "1.1.0"}}) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestNotAnIndex(t *testing.T) {
	for _, text := range []string{
		"", "<html>Sign in</html>", "entries: {}", "apiVersion: v1\nentries:\n  a: [", "apiVersion: v1\nentries: [a]",
		`{"apiVersion":"v1","entries":{"a":[{"name":"a","version":"1.0.0"}`, `{"apiVersion":"v1","entries":[]}`,
	} {
		_, err := registry.ParseIndex(strings.NewReader(text))
		wantError(t, err, reason.InvalidAnswer, "not a valid Helm index")
	}
	if _, err := registry.ParseIndex(strings.NewReader("entries: {a: [" + strings.Repeat("{},\n", 3<<20))); !errors.Is(err, registry.ErrTooLarge) {
		t.Errorf("one endless piece: got %v", err)
	}
}

// BenchmarkConvertIndex reports the peak heap that a 50 MiB index adds.
func BenchmarkConvertIndex(b *testing.B) {
	for _, charts := range []int{200, 1} {
		b.Run(fmt.Sprint(charts, "charts"), func(b *testing.B) {
			file := must(os.Create(filepath.Join(b.TempDir(), "index.yaml")))
			defer file.Close()
			writeIndex(file, charts, 92_000/charts)
			size := must(file.Seek(0, io.SeekEnd))
			b.SetBytes(size)
			runtime.GC()
			before, heap := heapInUse(), &heapWatcher{}
			for b.Loop() {
				must(registry.ConvertIndex(heap, io.NewSectionReader(file, 0, size)))
			}
			b.ReportMetric(float64(size)/(1<<20), "index-MiB")
			b.ReportMetric(float64(heap.peak-before)/(1<<20), "added-MiB")
		})
	}
}

// heapWatcher samples the heap whenever it is written to.
type heapWatcher struct{ peak uint64 }

func (h *heapWatcher) Write(p []byte) (int, error) {
	h.peak = max(h.peak, heapInUse())
	return len(p), nil
}

// heapInUse includes garbage that has not been collected.
func heapInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/unused:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() + samples[1].Value.Uint64()
}
