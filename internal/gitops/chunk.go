package gitops

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// chunk is the text of one YAML document or JSON value.
type chunk struct {
	text []byte
	// above is the number of lines before it.
	above int
}

// split cuts a file into chunks, so that they can be parsed side by side and a
// broken one costs no other.
func split(data []byte) iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		start, above := 0, 0
		for end := range chunkEnds(data) {
			text := data[start:end]
			if len(text) > 0 && !yield(chunk{text, above}) {
				return
			}
			start = end
			above += yamltext.CountLines(text)
		}
	}
}

// chunkEnds gives the end of each JSON value that data starts with, and then of each YAML document.
func chunkEnds(data []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		at := 0
		if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
			values := json.NewDecoder(bytes.NewReader(data))
			for values.Decode(new(json.RawMessage)) == nil {
				at = int(values.InputOffset())
				if !yield(at) {
					return
				}
			}
		}
		for at < len(data) {
			_, next := yamltext.LineEnd(data, at)
			line := data[at:next]
			if startsWithMark(line, "---") && !yield(at) {
				return
			}
			if startsWithMark(line, "...") && !yield(next) {
				return
			}
			at = next
		}
		yield(len(data))
	}
}

func startsWithMark(line []byte, mark string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(mark))
	return ok && (len(rest) == 0 || rest[0] <= ' ')
}

var (
	// likelyKind spares the parser the documents that cannot matter.
	likelyKind = regexp.MustCompile(`kind["']?\s*:\s*["']?` +
		`(Secret|ServiceAccount|Namespace|ConfigMap|` +
		`Image[GPRU]\w+|ChartPolicy|PullRequestTemplate|\w+Repository|HelmChart)\b`)
	// plainlyOurs tells whether text that does not parse is a loss.
	plainlyOurs = regexp.MustCompile(`apiVersion["']?\s*:?\s*["']?[\w.]*fluxcd\.|` +
		`(?m:^)[{\s]{0,5}"?kind"?\s*:\s*["']?(Secret|Image(Gate|Policy|Repository|UpdateAutomation)|ChartPolicy)\b`)
	// templateAction is a Go template's action where YAML wants a key or a value.
	templateAction = regexp.MustCompile(`(?m)^\s*(- )?([\w./-]+:\s+)?\{[{%]`)
	// onlyDirectives is what may stand between one document's end and the next one's start.
	onlyDirectives = regexp.MustCompile(`\A(\s*[#%][^\r\n]*[\r\n])*\s*(\.\.\.\s*)?\z`)
)

func (c chunk) has(text string) bool { return bytes.Contains(c.text, []byte(text)) }

func (c chunk) mayMatter() bool { return c.has("fluxcd.") || likelyKind.Match(c.text) }

// isTemplate tells a template's text from an object that holds a template of its own.
func (c chunk) isTemplate() bool {
	return !c.has("messageTemplate") && !c.has(ownGroup) && templateAction.Match(c.text)
}

// checkSize refuses a chunk that would take too much memory to parse.
func (c chunk) checkSize() error {
	if len(c.text) > maxDocumentBytes {
		return tooLarge(maxDocumentBytes)
	}
	return yamltext.CheckSize(c.text)
}

func isTooLarge(err error) bool {
	return errors.Is(err, tooLarge(maxDocumentBytes)) || errors.Is(err, yamltext.ErrTooManyEntries)
}

// parse returns nil for a chunk that holds only comments.
func (c chunk) parse() (*yaml.Node, error) {
	if err := c.checkSize(); err != nil {
		return nil, err
	}
	text := c.text
	if c.has(`\u`) && json.Valid(text) {
		text = surrogatePair.ReplaceAllFunc(text, unescape)
	}
	var root yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	if err := documents.Decode(&root); err != nil {
		if errors.Is(err, io.EOF) || onlyDirectives.Match(text) {
			return nil, nil
		}
		return nil, err
	}
	// The parser ends a document at a line that is indented less than its first, and would drop the rest.
	switch err := documents.Decode(new(yaml.Node)); {
	case err == nil:
		return nil, errors.New(`it holds two documents; put "---" on a line of its own`)
	case !errors.Is(err, io.EOF):
		return nil, err
	}
	if err := yamltext.CheckNodeAliases(&root); err != nil {
		return nil, err
	}
	if err := c.prepare(&root); err != nil {
		return nil, err
	}
	return root.Content[0], nil
}

// surrogatePair is how JSON may escape an emoji. YAML has no such escape.
var surrogatePair = regexp.MustCompile(`(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

func unescape(pair []byte) []byte {
	var character string
	_ = json.Unmarshal([]byte(`"`+string(pair)+`"`), &character) // Any pair is valid.
	return []byte(character)
}

// prepare counts lines from the top of the file, and marks dates as strings,
// which is what they are in JSON.
func (c chunk) prepare(n *yaml.Node) error {
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		isCollection := child.Kind == yaml.MappingNode || child.Kind == yaml.SequenceNode
		if isKey && isCollection {
			return fmt.Errorf("line %d: a value that starts with {{ needs quotes", child.Line)
		}
		if child.Tag == "!!timestamp" {
			child.Tag = "!!str"
		}
		if err := c.prepare(child); err != nil {
			return err
		}
		child.Line += c.above
	}
	return nil
}

// checkSeparated finds two objects with no separator, where one would hide the other.
func (c chunk) checkSeparated(root *yaml.Node) error {
	if root.Kind != yaml.MappingNode {
		return nil
	}
	hasKind := false
	for i := 0; i < len(root.Content); i += 2 {
		key := root.Content[i]
		if key.Value != "kind" {
			continue
		}
		if hasKind {
			return fmt.Errorf(`line %d: "kind" comes twice; put "---" between two objects`, key.Line-c.above)
		}
		hasKind = true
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
	if isTooLarge(err) {
		why := reason.New(reason.FileTooLarge, "cannot be parsed as one document: %v", err).
			WithFix(`split it, with "---" between objects`)
		return Problem{objects.Origin{File: file, Line: c.above + 1}, why}
	}
	match := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	message := quotedAnchor.ReplaceAllString(match[2], "anchor")
	why := reason.New(reason.ObjectsUnreadable, "does not parse: %s", message)
	why.Fix = yamltext.Remedy(c.text)
	if strings.Contains(message, "UTF-8") {
		why.Fix = saveAsText
	}
	return Problem{objects.Origin{File: file, Line: c.above + max(line, 1)}, why}
}
