package marker

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

var (
	inBlockScalar = reason.New(reason.MarkerInBlockScalar, "the marker is inside a block scalar, where it is text and not a comment").
			WithFix("move the value to a field or a file of its own")
	inString = reason.New(reason.MarkerInBlockScalar, "the marker is inside a string, where it is text and not a comment").
			WithFix("put it after the value and its quotes, behind a space")
	onBlockScalar = reason.New(reason.MarkerInBlockScalar, "the marker is on a block scalar").
			WithFix("write the value on the line of its key")
	onCollection = reason.New(reason.MarkerOnCollection, "the marker is on a mapping or a list, a collection and not a single value").
			WithFix("put the value on a line of its own, with the marker after it")
	onAlias = reason.New(reason.MarkerOnAlias, "the marker is on an alias").
		WithFix("mark the value at its anchor, which the alias follows")
	misplaced = reason.New(reason.MarkerMisplaced, "no value stands before the marker on its line").
			WithFix("move the marker to the end of the value's line")
	underSOPS = reason.New(reason.SOPSChecksum, "the file's SOPS checksum covers this value, so an edit would make it fail to decrypt").
			WithFix("move the value to a plain file, or encrypt with mac_only_encrypted")

	itemLine          = regexp.MustCompile(`^[\s-]*$`)
	commentedItemLine = regexp.MustCompile(`^\s*#+\s*- `)
)

// yamlFile finds markers by position. The parser's own idea of which node a
// comment belongs to depends on its version, and is not used.
type yamlFile struct {
	*yamltext.Text
	data   []byte
	marked map[*yaml.Node]bool
	sealed bool
	// objects names what each document holds.
	objects []ObjectID
}

func readYAML(data []byte) ([]sighting, fingerprint) {
	text, err := yamltext.Parse(data)
	if err != nil {
		problem := reason.New(reason.FileUnparsable, "the file does not parse as YAML: %s", strings.TrimPrefix(err.Error(), "yaml: ")).
			WithFix("%s", cmp.Or(yamltext.Remedy(data), "correct it; for a Helm template, mark the value in values.yaml"))
		return unreadable(data, problem), fingerprint{}
	}
	f := yamlFile{Text: text, data: data, marked: map[*yaml.Node]bool{}}
	for _, doc := range text.Docs {
		f.sealed = f.sealed || yamltext.Get(doc, "sops", "mac") != nil && yamltext.String(doc, "sops", "mac_only_encrypted") != "true"
		f.objects = append(f.objects, objectID(doc))
	}
	var seen []sighting
	for l, at := range mentions(data) {
		if s, ok := f.sight(l, at); ok {
			s.offset = at
			seen = append(seen, s)
		}
	}
	var tree []byte
	for _, doc := range text.Docs {
		tree = f.describe(tree, doc)
	}
	return seen, sha256.Sum256(tree)
}

// sight works out what the mention of a policy at an offset in a line is.
func (f yamlFile) sight(l line, at int) (sighting, bool) {
	var leaf yamltext.Leaf
	start, end := -1, -1
	i := f.LeafBefore(at)
	if i >= 0 {
		leaf = f.Leaves[i]
		start, end = f.Span(leaf.Node)
	}
	if at < end || at < start {
		comment, ok := apparentMarker(l.text)
		s := sighting{comment: comment, object: f.objects[leaf.Doc], problem: inString}
		switch {
		case at < start:
			s.problem = misplaced
		case yamltext.IsBlock(leaf.Node) && start >= l.start:
			s.problem = onBlockScalar
		case yamltext.IsBlock(leaf.Node):
			s.problem = inBlockScalar
		}
		return s, ok
	}

	gap, comment, _ := strings.Cut(l.text[max(0, end-l.start):], "#")
	comment, gap = strings.TrimLeft(comment, "#"), strings.TrimSpace(gap)
	afterLeaf := end > l.start
	ownLine := !afterLeaf && gap == ""
	switch {
	case !isMarker(comment, ownLine):
		return sighting{}, false
	case ownLine:
		return f.above(comment, lineAt(f.data, l.next))
	case afterLeaf && !leaf.IsKey() && (gap == "" || gap == ","):
		return f.on(comment, leaf), true
	case afterLeaf && leaf.IsKey() && leaf.Parent.Content[leaf.Index+1].Kind == yaml.ScalarNode:
		return sighting{comment: comment, object: f.objects[leaf.Doc], problem: misplaced}, true
	case afterLeaf:
		return sighting{comment: comment, object: f.objects[leaf.Doc], problem: onCollection}, true
	}
	return sighting{comment: comment, problem: onCollection}, true
}

// above resolves a marker that has a line to itself. As in Flux, it marks the
// next line only if that is a scalar item of a list.
func (f yamlFile) above(comment string, next line) (sighting, bool) {
	if commentedItemLine.MatchString(next.text) {
		return sighting{}, false
	}
	if i := f.LeafBefore(next.end); i >= 0 {
		leaf := f.Leaves[i]
		start := f.Start(leaf.Node)
		isItem := leaf.Parent != nil && leaf.Parent.Kind == yaml.SequenceNode
		if isItem && start >= next.start && itemLine.Match(f.data[next.start:start]) {
			return f.on(comment, leaf), true
		}
	}
	return sighting{comment: comment, problem: misplaced}, true
}

// on ties a marker to a leaf.
func (f yamlFile) on(comment string, leaf yamltext.Leaf) sighting {
	s := sighting{comment: comment, doc: leaf.Doc, object: f.objects[leaf.Doc]}
	switch {
	case leaf.Kind == yaml.AliasNode:
		s.problem = onAlias
	case yamltext.IsBlock(leaf.Node):
		s.problem = onBlockScalar
	case f.marked[leaf.Node]:
		s.problem = reason.New(reason.MarkerMisplaced, "the value has a marker on the line above too").WithFix("remove one of them")
	default:
		f.marked[leaf.Node] = true
		s.value, s.site = leaf.Value, f.site(leaf)
	}
	if f.sealed {
		s.refusal = underSOPS
	} else if leaf.Style&yaml.TaggedStyle != 0 && leaf.Tag != "!!str" {
		s.refusal = reason.New(reason.ValueMismatch, "the value has the YAML tag %s, so it is no string", leaf.Tag).WithFix("remove the tag")
	}
	return s
}

func (f yamlFile) site(leaf yamltext.Leaf) site {
	start, end := f.Span(leaf.Node)
	key := leaf.Key()
	s := site{
		start: start, end: end, raw: string(f.data[start:end]),
		plain:    leaf.Style == 0,
		pad:      start == end,
		null:     leaf.Tag == "!!null",
		nameOnly: key == "newName" || key == "repository" && yamltext.Get(leaf.Parent, "tag") != nil,
		// An OCIRepository's ref.tag, and Argo CD's native OCI source.
		ociTag: key == "tag" || key == "targetRevision" && strings.HasPrefix(yamltext.String(leaf.Parent, "repoURL"), "oci://"),
	}
	switch {
	case leaf.Style&yaml.SingleQuotedStyle != 0:
		s.quote = `'`
	case leaf.Style&yaml.DoubleQuotedStyle != 0:
		s.quote = `"`
	}
	return s
}

func objectID(doc *yaml.Node) ObjectID {
	return ObjectID{
		APIVersion: yamltext.String(doc, "apiVersion"),
		Kind:       yamltext.String(doc, "kind"),
		Namespace:  yamltext.String(doc, "metadata", "namespace"),
		Name:       yamltext.String(doc, "metadata", "name"),
	}
}

// describe appends an unambiguous account of a tree, without the marked values.
func (f yamlFile) describe(out []byte, n *yaml.Node) []byte {
	fields := [3]string{n.Anchor, n.Tag, n.Value}
	if f.marked[n] {
		fields = [3]string{n.Anchor}
	}
	out = binary.AppendUvarint(append(out, byte(n.Kind)), uint64(len(n.Content)))
	for _, field := range fields {
		out = append(binary.AppendUvarint(out, uint64(len(field))), field...)
	}
	for _, child := range n.Content {
		out = f.describe(out, child)
	}
	return out
}
