// Package yamltext ties the nodes of parsed YAML to the bytes they came from,
// so that a value can be replaced, or a comment added, in place.
package yamltext

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// BOM is the UTF-8 byte order mark.
const BOM = "\ufeff"

// Text is a parsed YAML stream. It is not safe for concurrent use.
type Text struct {
	// Docs holds the root node of each document.
	Docs []*yaml.Node
	// Leaves holds every scalar and alias, keys included, in file order.
	Leaves []Leaf

	data  []byte
	lines []int // where each line starts, by the parser's count
	// last is where [Text.Start] last ended, so that the nodes of one long line cost linear time.
	last struct{ line, column, offset int }
}

// Leaf is a scalar or an alias, and its place in the tree.
type Leaf struct {
	*yaml.Node
	Doc    int        // index into Docs
	Parent *yaml.Node // nil for the root of a document
	Index  int        // in Parent.Content
}

// IsKey reports whether l is a key of a mapping.
func (l Leaf) IsKey() bool {
	return l.Parent != nil && l.Parent.Kind == yaml.MappingNode && l.Index%2 == 0
}

// Key returns the key whose value l is, or "".
func (l Leaf) Key() string {
	if l.Parent == nil || l.Parent.Kind != yaml.MappingNode || l.IsKey() {
		return ""
	}
	return l.Parent.Content[l.Index-1].Value
}

// Parse reads every document in data, which must be valid UTF-8.
func Parse(data []byte) (*Text, error) {
	start := len(data) - len(bytes.TrimPrefix(data, []byte(BOM)))
	t := &Text{data: data}
	decoder := yaml.NewDecoder(bytes.NewReader(data[start:]))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		t.collect(Leaf{Node: doc.Content[0], Doc: len(t.Docs)})
		t.Docs = append(t.Docs, doc.Content[0])
	}
	for t.lines = []int{start}; start < len(data); {
		_, start = LineEnd(data, start)
		t.lines = append(t.lines, start)
	}
	return t, nil
}

// Remedy says what to do about white space that breaks a text and cannot be seen
// in an editor. It is empty if the text has none.
func Remedy(data []byte) string {
	switch {
	case bytes.ContainsRune(data, '\u00a0'):
		return "replace its no-break spaces (U+00A0) with plain ones"
	case bytes.Contains(data, []byte("\n\t")):
		return "indent with spaces, not tabs"
	}
	return ""
}

func (t *Text) collect(l Leaf) {
	if l.Kind == yaml.ScalarNode || l.Kind == yaml.AliasNode {
		t.Leaves = append(t.Leaves, l)
	}
	for i, child := range l.Content {
		t.collect(Leaf{Node: child, Doc: l.Doc, Parent: l.Node, Index: i})
	}
}

// breaks are the characters at which the parser ends a line.
const breaks = "\n\r\u0085\u2028\u2029"

// LineEnd returns where the line that holds offset ends, and where the next
// one starts.
func LineEnd(data []byte, offset int) (end, next int) {
	for end = offset; end < len(data); end++ {
		if c := data[end]; c != '\n' && c != '\r' && c != 0xc2 && c != 0xe2 {
			continue
		}
		if bytes.HasPrefix(data[end:], []byte("\r\n")) {
			return end, end + 2
		}
		if r, size := utf8.DecodeRune(data[end:]); strings.ContainsRune(breaks, r) {
			return end, end + size
		}
	}
	return end, end
}

// LineStart returns where the line that holds offset starts.
func (t *Text) LineStart(offset int) int { return t.lines[t.line(offset)-1] }

func (t *Text) line(offset int) int { return max(1, sort.SearchInts(t.lines, offset+1)) }

// LeafBefore returns the index of the last leaf that starts at or before
// offset, or -1.
func (t *Text) LeafBefore(offset int) int {
	line := t.line(offset)
	column := 1 + utf8.RuneCount(t.data[t.lines[line-1]:offset])
	return sort.Search(len(t.Leaves), func(i int) bool {
		return cmp.Or(t.Leaves[i].Line-line, t.Leaves[i].Column-column) > 0
	}) - 1
}

// Start returns the offset of n, with its anchor and tag.
func (t *Text) Start(n *yaml.Node) int {
	column, offset := 1, t.lines[min(n.Line, len(t.lines))-1]
	if t.last.line == n.Line && t.last.column <= n.Column {
		column, offset = t.last.column, t.last.offset
	}
	for ; column < n.Column; column++ {
		_, size := utf8.DecodeRune(t.data[offset:])
		offset += size
	}
	t.last.line, t.last.column, t.last.offset = n.Line, column, offset
	return offset
}

// IsBlock reports whether n is a literal or folded block scalar.
func IsBlock(n *yaml.Node) bool { return n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 }

// Span returns the bytes of a leaf, with its quotes and without its anchor and
// tag. For a value that is left out, the span is empty and lies where the
// value would follow after a space.
func (t *Text) Span(n *yaml.Node) (start, end int) {
	start = t.Start(n)
	if n.Kind == yaml.AliasNode {
		return start, start + len("*") + len(n.Value)
	}
	absent := n.Value == "" && n.Style&^yaml.TaggedStyle == 0
	start = t.skipProperties(start, absent)
	switch {
	case absent:
		return start, start
	case n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		return start, t.closingQuote(start)
	case IsBlock(n):
		headerEnd, _ := LineEnd(t.data, start)
		return start, t.skipText(headerEnd, n.Value)
	}
	return start, t.skipText(start, n.Value)
}

// skipProperties returns the offset of the value behind an anchor and a tag,
// or, if there is no value, the offset at which they end.
func (t *Text) skipProperties(offset int, absent bool) int {
	end := offset
	for offset < len(t.data) && (t.data[offset] == '&' || t.data[offset] == '!') {
		length := bytes.IndexAny(t.data[offset:], " \t,"+breaks)
		if length < 0 {
			return len(t.data)
		}
		end = offset + length
		if absent {
			offset = len(t.data) - len(bytes.TrimLeft(t.data[end:], " \t"))
		} else {
			offset = t.skipBlank(end)
		}
	}
	if absent {
		return end
	}
	return offset
}

// skipBlank skips white space and comments.
func (t *Text) skipBlank(offset int) int {
	for {
		offset = len(t.data) - len(bytes.TrimLeft(t.data[offset:], " \t"+breaks))
		if offset == len(t.data) || t.data[offset] != '#' {
			return offset
		}
		_, offset = LineEnd(t.data, offset)
	}
}

func (t *Text) closingQuote(start int) int {
	if start == len(t.data) {
		return start
	}
	quote := t.data[start]
	for i := start + 1; i < len(t.data); i++ {
		switch {
		case quote == '"' && t.data[i] == '\\', quote == '\'' && bytes.HasPrefix(t.data[i:], []byte("''")):
			i++
		case t.data[i] == quote:
			return i + 1
		}
	}
	return len(t.data)
}

// skipText returns where value ends in the text that starts at offset. Plain
// and block scalars have no escapes: only their white space differs from the file's.
func (t *Text) skipText(offset int, value string) int {
	for word := range strings.FieldsSeq(value) {
		i := bytes.Index(t.data[offset:], []byte(word))
		if i < 0 {
			break
		}
		offset += i + len(word)
	}
	return offset
}

// Get follows keys through nested mappings, aliases and merge keys. It returns
// nil if one is missing. Of repeated keys the last counts, as in Helm.
func Get(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		n = lookUp(n, key, 0)
	}
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func lookUp(n *yaml.Node, key string, merges int) *yaml.Node {
	const maxMerges = 100 // in a chain, which also ends one that is a loop
	n = Get(n)
	if n == nil || n.Kind != yaml.MappingNode || merges > maxMerges {
		return nil
	}
	var merged *yaml.Node
	for i := len(n.Content) - 2; i >= 0; i -= 2 {
		switch n.Content[i].Value {
		case key:
			return n.Content[i+1]
		case "<<":
			merged = n.Content[i+1]
		}
	}
	return lookUp(merged, key, merges+1)
}

// String returns the scalar that [Get] finds, or "" for a null and for
// anything that is no scalar.
func String(n *yaml.Node, keys ...string) string {
	n = Get(n, keys...)
	if n == nil || n.Kind != yaml.ScalarNode || n.Tag == "!!null" {
		return ""
	}
	return n.Value
}

// Items returns the entries of the list that [Get] finds.
func Items(n *yaml.Node, keys ...string) []*yaml.Node {
	n = Get(n, keys...)
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}
