package registry

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

// A YAML parser needs some fifty times the memory of its input, so an index is
// cut into pieces of about pieceBytes, and one that cannot be cut is refused past
// maxPieceBytes.
const (
	pieceBytes    = 128 << 10
	maxPieceBytes = 8 << 20
)

// yamlReader cuts an index before a chart or one of its versions, and makes each
// piece a document of its own by repeating the keys that lead there.
//
// Indentation only proposes a cut. The parser decides: the piece is parsed with a
// probe in place of the next line, and ends there only if the probe turns out to
// be a chart or a version.
type yamlReader struct {
	index *indexBuilder
	// probe is a word that no index holds.
	probe string

	piece     []byte
	firstLine int
	// cutFrom is the size from which the piece may end.
	cutFrom int
	// continued is the chart that the piece before left unfinished, or nil.
	continued *string
}

func (b *indexBuilder) readYAML(in io.Reader) error {
	r := yamlReader{index: b, probe: "probe" + rand.Text(), firstLine: 1, cutFrom: b.pieceBytes}
	var outline yamlOutline
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxPieceBytes)
	for number := 1; lines.Scan(); number++ {
		line := lines.Bytes()
		starts := outline.read(line)
		if starts != startsNothing && len(r.piece) >= r.cutFrom {
			if err := r.cut(starts, &outline, number); err != nil {
				return err
			}
		}
		r.piece = append(r.piece, line...)
		r.piece = append(r.piece, '\n')
		if len(r.piece) > maxPieceBytes {
			return r.uncuttable()
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return r.uncuttable()
	}
	if err := lines.Err(); err != nil {
		return err
	}
	charts, err := r.parse(r.piece)
	if err != nil {
		return err
	}
	return r.add(charts, nil)
}

func (r *yamlReader) uncuttable() error {
	const what = "the part of the index from line %d, which anchors or flow style keep in one piece,"
	return tooLarge(fmt.Sprintf(what, r.firstLine), maxPieceBytes)
}

// cut ends the piece before the line with this number, if the parser agrees.
func (r *yamlReader) cut(starts lineStart, outline *yamlOutline, number int) error {
	chartIndent := strings.Repeat(" ", outline.chartIndent)
	probeLine := chartIndent + r.probe + ":\n"
	if starts == startsVersion {
		probeLine = strings.Repeat(" ", outline.versionIndent) + "- " + r.probe + "\n"
	}
	charts, err := r.parse(append(r.piece, probeLine...))
	if err != nil {
		return err
	}
	unfinished, found := r.removeProbe(charts)
	if !found {
		r.cutFrom = 2 * len(r.piece) // keeps the work linear
		return nil
	}
	if err := r.add(charts, unfinished); err != nil {
		return err
	}

	r.piece = append(r.piece[:0], "entries:\n"...)
	if unfinished != nil {
		r.piece = fmt.Appendf(r.piece, "%s%+q:\n", chartIndent, *unfinished)
	}
	r.continued = unfinished
	r.firstLine = number
	r.cutFrom = r.index.pieceBytes
	return nil
}

// rawCharts holds the undecoded versions of each chart.
type rawCharts map[string][]json.RawMessage

// parse returns the charts of a piece, and adds its other fields to the header.
func (r *yamlReader) parse(piece []byte) (rawCharts, error) {
	doc := struct {
		*indexHeader
		Entries rawCharts `json:"entries"`
	}{indexHeader: &r.index.header}
	err := unmarshalYAML(piece, &doc)
	if err == nil {
		return doc.Entries, nil
	}
	if r.firstLine > 1 {
		err = fmt.Errorf("in the part from line %d: %w", r.firstLine, err)
	}
	return nil, invalidIndex(err)
}

// unmarshalYAML refuses a repeated key, as Helm does, but not an unknown one.
func unmarshalYAML(text []byte, into any) error {
	if err := yamltext.CheckAliases(text); err != nil {
		return err
	}
	asJSON, err := yaml.YAMLToJSONStrict(text)
	if err != nil {
		return err
	}
	return json.Unmarshal(asJSON, into)
}

// removeProbe reports whether the probe was a chart, or the last version of the
// chart that it returns.
func (r *yamlReader) removeProbe(charts rawCharts) (chart *string, found bool) {
	if _, isChart := charts[r.probe]; isChart {
		delete(charts, r.probe)
		return nil, true
	}
	quoted := `"` + r.probe + `"`
	for name, versions := range charts {
		last := len(versions) - 1
		if last >= 0 && string(versions[last]) == quoted {
			charts[name] = versions[:last]
			return &name, true
		}
	}
	return nil, false
}

// add passes on the charts of a piece by name. To stay in one list each, the
// continued chart comes first and the unfinished one last.
func (r *yamlReader) add(charts rawCharts, unfinished *string) error {
	isContinued := func(name string) bool { return r.continued != nil && name == *r.continued }
	rank := func(name string) int {
		switch {
		case isContinued(name):
			return -1
		case unfinished != nil && name == *unfinished:
			return 1
		default:
			return 0
		}
	}
	names := slices.Sorted(maps.Keys(charts))
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	for _, name := range names {
		if !isContinued(name) {
			if err := r.index.begin(name); err != nil {
				return invalidIndex(err)
			}
		}
		for _, raw := range charts[name] {
			if err := r.index.add(name, raw); err != nil {
				return err
			}
		}
	}
	return nil
}

// lineStart is what a line seems to begin.
type lineStart int

const (
	startsNothing lineStart = iota
	startsChart
	startsVersion
)

var (
	entriesKey = regexp.MustCompile(`^["']?entries["']?\s*:\s*(#.*)?\s*$`)
	yamlAnchor = regexp.MustCompile(`^[ -]*([^\s:]+: +)?&[\w-]+(\s|$)`)
)

// yamlOutline follows the block structure of an index by its indentation.
type yamlOutline struct {
	inEntries bool
	// anchored stops the cutting: later lines may refer to earlier ones.
	anchored bool
	// The indentations are 0 until they are known.
	chartIndent, versionIndent int
}

// noVersionList is the versionIndent of a chart that is not a block sequence.
const noVersionList = -1

func (o *yamlOutline) read(line []byte) lineStart {
	text := bytes.TrimLeft(line, " ")
	isBlank := len(bytes.TrimSpace(text)) == 0 || text[0] == '#'
	if isBlank || o.anchored {
		return startsNothing
	}
	o.anchored = bytes.IndexByte(line, '&') >= 0 && yamlAnchor.Match(line)

	indent := len(line) - len(text)
	isItem := text[0] == '-' && (len(text) == 1 || text[1] == ' ')
	isKey := !isItem && text[0] != ':' // that begins the value of a "? key"
	switch {
	case indent == 0:
		o.inEntries = entriesKey.Match(line)
	case !o.inEntries:
	case isKey && (o.chartIndent == 0 || indent == o.chartIndent):
		o.chartIndent = indent
		o.versionIndent = 0
		return startsChart
	case o.versionIndent == 0 && !isItem:
		o.versionIndent = noVersionList
	case o.versionIndent == 0:
		o.versionIndent = indent
	case isItem && indent == o.versionIndent:
		return startsVersion
	}
	return startsNothing
}
