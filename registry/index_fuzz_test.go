package registry_test

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"helm.sh/helm/v3/pkg/repo"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/registry"
)

const smallIndex = `apiVersion: v1
entries:
  a:
  - name: a
    version: 1.0.0
    urls:
    - a-1.tgz
  - {name: a, version: 2.0.0, urls: [a-2.tgz], created: "2026-01-02T03:04:05Z"}
  b:
  - name: b
    version: 1.0.0
  - name: b
    version: 2.0.0
`

// unusualIndexes are all valid to Helm.
func unusualIndexes() map[string]string {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(smallIndex) }
	asJSON := string(must(yaml.YAMLToJSON([]byte(smallIndex))))
	var long strings.Builder
	writeIndex(&long, 2, 2)
	return map[string]string{
		"small":                smallIndex,
		"long":                 long.String(),
		"no entries":           "apiVersion: v1",
		"JSON":                 asJSON,
		"JSON in capitals":     strings.Replace(asJSON, "entries", "Entries", 1),
		"a second document":    smallIndex + "---\n" + edit(" a:", " c:", " b:", " d:"),
		"an end marker":        "%YAML 1.1\n---\n" + smallIndex + "...\n" + edit(" a:", " c:", " b:", " d:"),
		"carriage returns":     edit("\n", "\r"),
		"mixed line ends":      edit("\n  b:\n", "\r  b:\r"),
		"quoted keys":          edit("entries:", `"entries": # all`, "  a:", `  "a":`, "  b:", "  'b' :"),
		"a list in flow style": edit("  b:\n", "  c: [{name: c, version: 1.0.0}]\n  b:\n"),
		"a long key":           edit("  b:\n", "  ? c\n  : - name: c\n      version: 1.0.0\n  b:\n"),
		"an anchor":            edit("  - {name: a,", "  - &x {name: a,", "  - name: b\n    version: 2.0.0", "  - <<: *x"),
		"an anchor in flow":    edit("{name: a,", "{name: &n a,", "name: b\n    version: 2", "name: *n\n    version: 2"),
		"an invalid alias":     edit("{name: a,", "{dependencies: [{name: d, alias: d/e}], name: a,"),
		"a null dependency":    edit("{name: a,", "{dependencies: [null], name: a,"),
		"a numeric digest":     edit("    urls:\n", "    digest: 1234\n    urls:\n    - 5\n"),
	}
}

// A listing is what choosing and downloading a chart depend on, sorted.
type listing []string

func (l *listing) add(v registry.ChartVersion) {
	if !strings.ContainsAny(v.URL, "/z") {
		v.URL = "" // Helm turns a number or a boolean into text, where we see no URL
	}
	*l = append(*l, fmt.Sprintf("%q %q %q %q %s", v.Name, v.Version, v.URL, v.Digest, v.Created.UTC()))
}

func listOurs(index *registry.Index) (all listing) {
	for _, versions := range index.Charts() {
		for _, v := range versions {
			all.add(v)
		}
	}
	slices.Sort(all)
	return all
}

// listHelms reports false if Helm refuses data.
func listHelms(t *testing.T, path string, data []byte) (all listing, ok bool) {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	index, err := repo.LoadIndexFile(path)
	if err != nil {
		return nil, false
	}
	for name, versions := range index.Entries {
		for _, helms := range versions {
			v := registry.ChartVersion{Name: name, Version: helms.Version, Created: helms.Created}
			if len(helms.URLs) > 0 {
				v.URL = helms.URLs[0]
			}
			hex := strings.TrimPrefix(strings.ToLower(helms.Digest), "sha256:")
			if d := digest.NewDigestFromEncoded(digest.SHA256, hex); d.Validate() == nil {
				v.Digest = d.String()
			}
			all.add(v)
		}
	}
	slices.Sort(all)
	return all, true
}

// silenceHelm drops the line that Helm logs for each invalid entry.
func silenceHelm(t testing.TB) {
	before := log.Writer()
	log.SetOutput(io.Discard)
	t.Cleanup(func() { log.SetOutput(before) })
}

var converters = map[string]func(io.Writer, io.Reader) (*registry.Index, error){
	"whole": registry.ConvertIndex, "in pieces": registry.ConvertIndexInPieces,
}

func TestUnusualIndexesReadAsInHelm(t *testing.T) {
	silenceHelm(t)
	path := filepath.Join(t.TempDir(), "index.yaml")
	for name, text := range unusualIndexes() {
		want, ok := listHelms(t, path, []byte(text))
		if !ok {
			t.Errorf("%s: Helm refuses it", name)
		}
		for how, convert := range converters {
			index, err := convert(io.Discard, strings.NewReader(text))
			if err != nil {
				t.Errorf("%s, %s: %v", name, how, err)
			} else if got := listOurs(index); !slices.Equal(got, want) {
				t.Errorf("%s, %s:\n got %s\nwant %s", name, how, got, want)
			}
		}
	}
}

// Of two lists under one name, a reader of the converted index would see only one.
func TestAChartThatIsListedTwiceIsRefused(t *testing.T) {
	for _, text := range []string{
		smallIndex + "  a:\n  - {name: a, version: 3.0.0}\n",
		`{"apiVersion":"v1","entries":{"a":[{"name":"a","version":"1.0.0"}],"a":[]}}`,
	} {
		for how, convert := range converters {
			_, err := convert(io.Discard, strings.NewReader(text))
			if err == nil || !strings.Contains(err.Error(), `"a"`) {
				t.Errorf("%s, %s: got %v", text, how, err)
			}
		}
	}
}

// FuzzIndex holds that an index is refused or lists what it does in Helm, wherever
// it is cut, and that its conversion lists the same.
func FuzzIndex(f *testing.F) {
	for _, text := range unusualIndexes() {
		f.Add([]byte(text))
	}
	silenceHelm(f)
	path := filepath.Join(f.TempDir(), "index.yaml")
	f.Fuzz(func(t *testing.T, data []byte) {
		want, validToHelm := listHelms(t, path, data)
		for how, convert := range converters {
			var converted bytes.Buffer
			index, err := convert(&converted, bytes.NewReader(data))
			if err != nil {
				continue
			}
			if got := listOurs(index); validToHelm && !slices.Equal(got, want) {
				t.Errorf("%s:\n got %s\nwant %s", how, got, want)
			}
			again, err := registry.ParseIndex(bytes.NewReader(converted.Bytes()))
			if err != nil || !reflect.DeepEqual(index, again) {
				t.Errorf("%s: %s reads back as %v, %v; want %v", how, &converted, again, err, index)
			}
		}
	})
}
