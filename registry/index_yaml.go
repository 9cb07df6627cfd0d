package registry

import (
	"bufio"
	"bytes"
	"cmp"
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

var (
	jsonStart  = regexp.MustCompile(`^\s*\{\s*"`)
	entriesKey = regexp.MustCompile(`^["']?entries["']?\s*:\s*(#.*)?\s*$`)
	yamlAnchor = regexp.MustCompile(`^[ -]*([^\s:]+: +)?&[\w-]+(\s|$)`)
)

// readYAML cuts the index before a chart or one of its versions, and makes each
// piece a document of its own by repeating the lines that lead there.
func (b *indexBuilder) readYAML(in *bufio.Reader) error {
	var (
		cutter yamlCutter
		piece  []byte
		first  = 1
	)
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxPieceBytes)
	for n := 1; lines.Scan(); n++ {
		line := lines.Bytes()
		if lead, ok := cutter.before(line); ok && len(piece) >= pieceBytes {
			if err := b.addYAML(piece, first); err != nil {
				return err
			}
			piece, first = append(piece[:0], lead...), n
		}
		if piece = append(append(piece, line...), '\n'); len(piece) > maxPieceBytes {
			return uncuttable(first)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return uncuttable(first)
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return b.addYAML(piece, first)
}

func uncuttable(line int) error {
	what := fmt.Sprintf("the part of the index from line %d, which anchors or flow style keep in one piece,", line)
	return tooLarge(what, maxPieceBytes)
}

func (b *indexBuilder) addYAML(piece []byte, firstLine int) error {
	// Fields that the piece lacks keep the values of earlier pieces.
	var doc struct {
		indexHeader
		Entries map[string][]json.RawMessage `json:"entries"`
	}
	doc.indexHeader = b.header
	err := yamltext.CheckAliases(piece)
	if err == nil {
		err = yaml.Unmarshal(piece, &doc)
	}
	if err != nil && firstLine > 1 {
		err = fmt.Errorf("in the part from line %d: %w", firstLine, err)
	}
	if err != nil {
		return invalidIndex(err)
	}
	b.header = doc.indexHeader
	// A chart that the last piece began comes first, to stay in one list.
	names := slices.SortedFunc(maps.Keys(doc.Entries), func(x, y string) int {
		return cmp.Or(len(b.charts[y])-len(b.charts[x]), strings.Compare(x, y))
	})
	for _, name := range names {
		for _, e := range doc.Entries[name] {
			if err := b.add(name, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// yamlCutter follows the block structure of an index by its indentation.
type yamlCutter struct {
	inEntries bool
	// anchored stops the cutting: later lines may refer to earlier ones.
	anchored bool
	// The indentations are 0 until they are known.
	chartIndent, versionIndent int
	// lead is the lines that open the entries and the current chart.
	lead []byte
}

const entriesLine = "entries:\n"

// before reports whether a piece may start at line, and the lines to put first.
func (c *yamlCutter) before(line []byte) (lead []byte, ok bool) {
	text := bytes.TrimLeft(line, " ")
	indent := len(line) - len(text)
	if len(bytes.TrimSpace(text)) == 0 || text[0] == '#' || c.anchored {
		return nil, false
	}
	c.anchored = bytes.IndexByte(line, '&') >= 0 && yamlAnchor.Match(line)
	isItem := text[0] == '-' && (len(text) == 1 || text[1] == ' ')
	switch {
	case indent == 0:
		c.inEntries = entriesKey.Match(line)
	case !c.inEntries:
	case !isItem && (c.chartIndent == 0 || indent == c.chartIndent):
		c.chartIndent, c.versionIndent = indent, 0
		c.lead = fmt.Appendf(nil, "%s%s\n", entriesLine, line)
		return []byte(entriesLine), true
	case c.versionIndent == 0 && !isItem:
		c.versionIndent = -1 // not a block sequence
	case c.versionIndent == 0:
		c.versionIndent = indent
	case isItem && indent == c.versionIndent:
		return c.lead, true
	}
	return nil, false
}

// readJSON decodes one entry at a time.
func (b *indexBuilder) readJSON(in *bufio.Reader) error {
	dec := json.NewDecoder(in)
	rest := map[string]json.RawMessage{}
	var writeErr error
	err := eachKey(dec, func(key string) error {
		if key != "entries" {
			var value json.RawMessage
			err := dec.Decode(&value)
			rest[key] = value
			return err
		}
		return eachKey(dec, func(name string) error {
			return eachMember(dec, '[', func() error {
				var e json.RawMessage
				if err := dec.Decode(&e); err != nil {
					return err
				}
				writeErr = b.add(name, e)
				return writeErr
			})
		})
	})
	if writeErr != nil {
		return writeErr
	}
	if err == nil {
		header, _ := json.Marshal(rest) // its values are valid JSON
		err = json.Unmarshal(header, &b.header)
	}
	if err != nil {
		return invalidIndex(err)
	}
	return nil
}

// eachKey calls value for each key of an object, to decode what follows it.
func eachKey(dec *json.Decoder, value func(key string) error) error {
	return eachMember(dec, '{', func() error {
		token, err := dec.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // the decoder accepts no other key
		return value(key)
	})
}

// eachMember calls member until the object or array is used up. null is empty.
func eachMember(dec *json.Decoder, open json.Delim, member func() error) error {
	token, err := dec.Token()
	if err != nil || token == nil {
		return err
	}
	if token != open {
		return fmt.Errorf("%v where %v belongs, at byte %d", token, open, dec.InputOffset())
	}
	for dec.More() {
		if err := member(); err != nil {
			return err
		}
	}
	if _, err = dec.Token(); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
