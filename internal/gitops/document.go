package gitops

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// The kinds that are not handed on, but say which objects there are.
const (
	fluxKustomization objects.Kind = "Kustomization"
	helmRelease       objects.Kind = "HelmRelease"
	configMap         objects.Kind = "ConfigMap"
	fluxInstance      objects.Kind = "FluxInstance"
	resourceSet       objects.Kind = "ResourceSet"
	artifactGenerator objects.Kind = "ArtifactGenerator"
)

var guideGroups = map[objects.Kind]string{
	fluxKustomization: "kustomize.toolkit.fluxcd.io",
	helmRelease:       "helm.toolkit.fluxcd.io",
	configMap:         "v1",
	fluxInstance:      "fluxcd.controlplane.io",
	resourceSet:       "fluxcd.controlplane.io",
	artifactGenerator: "source.extensions.fluxcd.io",
}

const ownGroup = "tagtide.io"

// recognize extends [objects.Recognize] to the kinds above.
func recognize(apiVersion, kind string) (objects.Kind, *reason.Reason) {
	group, _, _ := strings.Cut(apiVersion, "/")
	if want, ok := guideGroups[objects.Kind(kind)]; ok && group == want {
		return objects.Kind(kind), nil
	}
	return objects.Recognize(apiVersion, kind)
}

var (
	// likelyKind spares the parser the documents that cannot matter.
	likelyKind = regexp.MustCompile(`kind["']?\s*:\s*["']?(Secret|ServiceAccount|Namespace|ConfigMap|Image[GPRU]\w+|ChartPolicy|PullRequestTemplate|\w+Repository|HelmChart)\b`)
	// plainlyOurs tells whether text that does not parse is a loss.
	plainlyOurs = regexp.MustCompile(`apiVersion["']?\s*:?\s*["']?[\w.]*fluxcd\.|(?m:^)[{\s]{0,5}"?kind"?\s*:\s*["']?(Secret|Image(Gate|Policy|Repository|UpdateAutomation)|ChartPolicy)\b`)
	// templateAction is a Go template's action where YAML wants a key or a value.
	templateAction = regexp.MustCompile(`(?m)^\s*(- )?([\w./-]+:\s+)?\{[{%]`)
)

// chunk is the text of one YAML document or JSON value.
type chunk struct {
	text []byte
	// above is the number of lines before it.
	above int
}

// split cuts a file into chunks, so that they can be parsed side by side and a
// broken one costs no other.
func split(data []byte) []chunk {
	var cuts []int
	if trimmed := bytes.TrimSpace(data); bytes.HasPrefix(trimmed, []byte("{")) {
		for values := json.NewDecoder(bytes.NewReader(data)); values.Decode(new(json.RawMessage)) == nil; {
			cuts = append(cuts, int(values.InputOffset()))
		}
	}
	for at := 0; at < len(data); {
		_, next := yamltext.LineEnd(data, at)
		if rest, ok := bytes.CutPrefix(data[at:], []byte("---")); ok && (len(rest) == 0 || rest[0] <= ' ') {
			cuts = append(cuts, at)
		}
		at = next
	}
	slices.Sort(cuts)
	var chunks []chunk
	start, above := 0, 0
	for _, end := range append(cuts, len(data)) {
		chunks = append(chunks, chunk{data[start:end], above})
		start, above = end, above+yamltext.CountLines(data[start:end])
	}
	return chunks
}

func (c chunk) has(text string) bool { return bytes.Contains(c.text, []byte(text)) }

func (c chunk) mayMatter() bool { return c.has("fluxcd.") || likelyKind.Match(c.text) }

// isTemplate tells a template's text from an object that holds a template of its own.
func (c chunk) isTemplate() bool {
	return !c.has("messageTemplate") && !c.has(ownGroup) && templateAction.Match(c.text)
}

// parse returns nil for a chunk that holds only comments.
func (c chunk) parse() (*yaml.Node, error) {
	if len(c.text) > maxDocumentBytes {
		return nil, tooLarge(maxDocumentBytes)
	}
	var root yaml.Node
	text := c.text
	if c.has(`\u`) && json.Valid(text) {
		text = surrogatePair.ReplaceAllFunc(text, unescape)
	}
	if err := yaml.Unmarshal(text, &root); err != nil || len(root.Content) == 0 {
		return nil, err
	}
	return root.Content[0], cmp.Or(yamltext.CheckNodeAliases(&root), c.prepare(&root))
}

// surrogatePair is how JSON may escape an emoji. YAML has no such escape.
var surrogatePair = regexp.MustCompile(`(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

func unescape(pair []byte) []byte {
	var character string
	_ = json.Unmarshal([]byte(`"`+string(pair)+`"`), &character) // Any pair is valid.
	return []byte(character)
}

// prepare counts lines from the top of the file, and marks keys and dates as
// strings, which is what they are in JSON.
func (c chunk) prepare(n *yaml.Node) error {
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		if isKey && (child.Kind == yaml.MappingNode || child.Kind == yaml.SequenceNode) {
			return errors.New("line " + strconv.Itoa(child.Line) + ": a value that starts with {{ needs quotes")
		}
		if child.Tag == "!!timestamp" || isKey && child.Kind == yaml.ScalarNode && child.Tag != "!!merge" {
			child.Tag = "!!str"
		}
		if err := c.prepare(child); err != nil {
			return err
		}
		child.Line += c.above
	}
	return nil
}

var (
	syntaxError = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)`)
	// quotedAnchor may be a password that begins with an asterisk.
	quotedAnchor = regexp.MustCompile(`anchor '.*'`)
)

// explain turns a parser's error into a problem.
func (c chunk) explain(file string, err error) Problem {
	if errors.Is(err, tooLarge(maxDocumentBytes)) {
		why := reason.New(reason.FileTooLarge, "cannot be parsed as one document: %v", err).WithFix(`split it, with "---" between objects`)
		return Problem{objects.Origin{File: file, Line: c.above + 1}, why}
	}
	m := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1])
	why := reason.New(reason.ObjectsUnreadable, "does not parse: %s", quotedAnchor.ReplaceAllString(m[2], "anchor"))
	if why.Fix = yamltext.Remedy(c.text); strings.Contains(m[2], "UTF-8") {
		why.Fix = "save the file as UTF-8"
	}
	return Problem{objects.Origin{File: file, Line: c.above + max(line, 1)}, why}
}

// document is one object as it is written. Parsed YAML takes twenty times the
// memory of its text, so only the text is kept.
type document struct {
	objects.Origin
	chunk
	path string
	// kind is empty for the kinds that do not matter.
	kind objects.Kind
	name string
	// listed is the node of an item of a list, which has no text of its own.
	listed *yaml.Node
	// plain is the object as it is outside any build.
	plain *objects.Entry
	// taken is set once some load has used it.
	taken bool
}

// isObject reports whether d is of a kind that becomes one of a set's entries.
func (d *document) isObject() bool {
	return d.kind != "" && guideGroups[d.kind] == "" && !d.kind.Has(objects.LookedUp)
}

// matters reports whether losing d could change what is run.
func (d *document) matters() bool {
	return d.isObject() || d.kind == fluxKustomization || d.kind == helmRelease
}

func (d *document) node() *yaml.Node {
	if d.listed != nil {
		return d.listed
	}
	node, _ := d.parse() // It has parsed before.
	return node
}

// fieldsOf returns a node as JSON values. If it cannot, it returns the object's
// name alone, and why.
func fieldsOf(node *yaml.Node) (fields map[string]any, why *reason.Reason) {
	err := node.Decode(&fields)
	if err == nil {
		return fields, nil
	}
	why = new(reason.New(reason.InvalidObject, "is not valid YAML")) // The parser's message may quote a value.
	if m := repeatedKey.FindStringSubmatch(err.Error()); m != nil {
		why = new(reason.New(reason.InvalidObject, "has the key %s twice", m[1]).WithFix("remove one"))
	}
	return map[string]any{"metadata": map[string]any{
		"name":      yamltext.String(node, "metadata", "name"),
		"namespace": yamltext.String(node, "metadata", "namespace"),
	}}, why
}

var repeatedKey = regexp.MustCompile(`mapping key (".*") already defined`)

// lineOf returns the line of a field, or of as much of its path as is there.
func lineOf(node *yaml.Node, path []string) (line int, isWhole bool) {
	line = node.Line
	for _, step := range path {
		if index, err := strconv.Atoi(strings.Trim(step, "[]")); err == nil && index >= 0 && index < len(node.Content) && node.Kind == yaml.SequenceNode {
			node = node.Content[index]
			line = node.Line
			continue
		}
		value := yamltext.Get(node, step)
		if value == nil {
			return line, false
		}
		line = value.Line
		if i := slices.Index(node.Content, value); i > 0 {
			line = node.Content[i-1].Line
		}
		node = value
	}
	return line, true
}

// fault is a problem with a file that may hide objects.
type fault struct {
	Problem
	mayHideGate bool
}

// file is what a file holds.
type file struct {
	path, name string
	size       int
	documents  []*document
	faults     []fault
}

// parseChunk adds what a chunk holds to f. With all, it keeps every kind.
func (f *file) parseChunk(c chunk, mentionsUs, all bool, each func(*document, *yaml.Node)) {
	if !all && !mentionsUs && !c.mayMatter() {
		return
	}
	node, err := c.parse()
	if err == nil && node != nil {
		err = runTogether(node, c.above)
	}
	switch {
	case err != nil && (mentionsUs || len(c.text) > maxDocumentBytes || plainlyOurs.Match(c.text) && !c.isTemplate()):
		f.faults = append(f.faults, fault{c.explain(f.name, err), mentionsUs || c.has(string(objects.ImageGate))})
	case err == nil && node != nil:
		c.text = bytes.Clone(c.text) // A document must not hold on to its whole file.
		f.add(c, node, nil, all, each)
	}
}

// runTogether finds two objects with no separator, where one would hide the other.
func runTogether(node *yaml.Node, above int) error {
	seen := false
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if key := node.Content[i]; key.Value == "kind" {
			if seen {
				return errors.New("line " + strconv.Itoa(key.Line-above) + `: "kind" comes twice; put "---" between two objects`)
			}
			seen = true
		}
	}
	return nil
}

func (f *file) add(c chunk, node, listed *yaml.Node, all bool, each func(*document, *yaml.Node)) {
	kindName := yamltext.String(node, "kind")
	// As for kubectl, whatever has items is a list.
	if items := slices.Concat(yamltext.Items(node), yamltext.Items(node, "items")); len(items) > 0 {
		for _, item := range items {
			if listed == nil {
				f.add(c, item, item, all, each)
			}
		}
		return
	}
	apiVersion := yamltext.String(node, "apiVersion")
	kind, slip := recognize(apiVersion, kindName)
	if apiVersion == "" && yamltext.Get(node, "metadata") == nil {
		kind = "" // A reference to an object, as a list of sources has them.
	}
	origin := objects.Origin{File: f.name, Line: node.Line}
	if kind == "" && slip != nil && apiVersion != "" {
		f.faults = append(f.faults, fault{Problem{origin, *slip}, strings.HasPrefix(apiVersion, ownGroup)})
	}
	if kind == "" && (!all || kindName == "") {
		return
	}
	d := &document{Origin: origin, chunk: c, path: f.path, kind: kind, name: yamltext.String(node, "metadata", "name"), listed: listed}
	f.documents = append(f.documents, d)
	if each != nil {
		each(d, node)
	}
}
