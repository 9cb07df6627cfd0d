package registry

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/tagtide/tagtide/reason"
)

// Index holds what it takes to choose and download the charts of a repository.
type Index struct {
	charts map[string][]ChartVersion
}

// ChartVersion is one entry of an [Index].
type ChartVersion struct {
	Name, Version string
	// URL is the first of the entry's URLs, and may be relative.
	URL string
	// Digest is "sha256:<hex>", or "" if the index gives no such digest.
	Digest  string
	Created time.Time
}

// Versions returns a chart's valid entries in the index's order. The caller must
// not change them.
func (x *Index) Versions(chart string) []ChartVersion { return x.charts[chart] }

// ParseIndex reads an index in YAML or JSON a piece at a time, so its memory does
// not follow the size of the file. Like Helm, it drops invalid entries.
func ParseIndex(r io.Reader) (*Index, error) { return readIndex(r, nil, pieceBytes) }

// ConvertIndex is [ParseIndex], and also writes the whole index to w as JSON.
// Equal input gives equal output.
func ConvertIndex(w io.Writer, r io.Reader) (*Index, error) {
	return readIndex(r, &indexWriter{w: bufio.NewWriterSize(w, 64<<10)}, pieceBytes)
}

// indexHeader is all of an index but its entries.
type indexHeader struct {
	APIVersion  string            `json:"apiVersion"`
	Generated   looseTime         `json:"generated"`
	PublicKeys  []string          `json:"publicKeys,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// listedChart is Helm's form of an entry. Helm's own type would link in its
// Kubernetes client.
type listedChart struct {
	chart.Metadata
	URLs    []string  `json:"urls"`
	Created looseTime `json:"created"`
	Removed bool      `json:"removed,omitempty"`
	Digest  string    `json:"digest,omitempty"`
}

// decodeListedChart returns nil for an entry that is not valid.
func decodeListedChart(raw []byte) *listedChart {
	var e listedChart
	// A field of the wrong type is left empty, where Helm refuses the whole index.
	_ = json.Unmarshal(raw, &e)
	e.APIVersion = cmp.Or(e.APIVersion, chart.APIVersionV1)
	if !isValidChart(e.Metadata) {
		return nil
	}
	return &e
}

// isValidChart allows a repeated dependency, as Helm does: Artifactory drops aliases.
func isValidChart(metadata chart.Metadata) bool {
	for _, dependency := range metadata.Dependencies {
		if dependency == nil {
			return false
		}
		scratch := *dependency // Validate rewrites text
		if scratch.Validate() != nil {
			return false
		}
	}
	metadata.Dependencies = nil
	return metadata.Validate() == nil
}

// looseTime is zero where an index has a date that is not RFC 3339.
type looseTime struct{ time.Time }

func (t *looseTime) UnmarshalJSON(data []byte) error {
	_ = t.Time.UnmarshalJSON(data) // dates only break ties
	return nil
}

// indexBuilder collects the pieces of an index.
type indexBuilder struct {
	header indexHeader
	charts map[string][]ChartVersion
	// begun also holds the charts with no valid version.
	begun map[string]bool
	// out is nil if the index is only read.
	out *indexWriter
	// pieceBytes is the size from which a piece of YAML may end.
	pieceBytes int
}

func readIndex(r io.Reader, out *indexWriter, pieceBytes int) (*Index, error) {
	b := &indexBuilder{charts: map[string][]ChartVersion{}, begun: map[string]bool{}, out: out, pieceBytes: pieceBytes}
	in := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10)
	read := b.readYAML
	if start, _ := in.Peek(512); jsonStart.Match(start) {
		read = b.readJSON
	}
	if err := read(in); err != nil {
		return nil, err
	}
	if b.header.APIVersion == "" {
		return nil, invalidIndex(errors.New("it has no apiVersion"))
	}
	if out != nil {
		if err := out.finish(b.header); err != nil {
			return nil, err
		}
	}
	return &Index{charts: b.charts}, nil
}

func invalidIndex(cause error) error {
	oneLine := strings.Join(strings.Fields(cause.Error()), " ")
	return reason.New(reason.InvalidAnswer, "not a valid Helm index: %.300s", oneLine).
		WithFix("check that the URL is that of a Helm repository").Err(nil)
}

// begin starts a chart's list. Of two under one name, Helm would see only one.
func (b *indexBuilder) begin(name string) error {
	if b.begun[name] {
		return fmt.Errorf("it lists the chart %.100q twice", name)
	}
	b.begun[name] = true
	return nil
}

func (b *indexBuilder) add(name string, raw json.RawMessage) error {
	e := decodeListedChart(raw)
	if e == nil {
		return nil
	}
	v := ChartVersion{Name: name, Version: e.Version, Created: e.Created.UTC()}
	if len(e.URLs) > 0 {
		v.URL = e.URLs[0]
	}
	if d := "sha256:" + strings.TrimPrefix(strings.ToLower(e.Digest), "sha256:"); isDigest(d) {
		v.Digest = d
	}
	b.charts[name] = append(b.charts[name], v)
	if b.out == nil {
		return nil
	}
	return b.out.add(name, e)
}

// indexWriter writes an index as JSON, an entry at a time.
type indexWriter struct {
	w       *bufio.Writer
	started bool
	chart   string
}

func (o *indexWriter) add(name string, e *listedChart) error {
	if o.started && name == o.chart {
		return o.write(",", e)
	}
	before := "],"
	if !o.started {
		before = `{"entries":{`
	}
	o.started = true
	o.chart = name
	return errors.Join(o.write(before, name), o.write(":[", e))
}

// write writes the punctuation before a value, and then its JSON.
func (o *indexWriter) write(before string, value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = fmt.Fprintf(o.w, "%s%s", before, data)
	}
	return err
}

func (o *indexWriter) finish(header indexHeader) error {
	data, err := json.Marshal(header)
	if err != nil {
		return err
	}
	before := "]},"
	if !o.started {
		before = `{"entries":{},`
	}
	fmt.Fprintf(o.w, "%s%s\n", before, data[1:])
	return o.w.Flush()
}
