package yamltext

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Edit replaces the bytes from Start up to End with Text.
type Edit struct {
	Start, End int
	Text       string
}

// Splice returns a copy of data with the edits made. They must not overlap.
func Splice(data []byte, edits []Edit) []byte {
	edits = slices.Clone(edits)
	slices.SortStableFunc(edits, func(a, b Edit) int { return cmp.Compare(a.Start, b.Start) })
	out := make([]byte, 0, len(data)+64)
	done := 0
	for _, e := range edits {
		out = append(append(out, data[done:e.Start]...), e.Text...)
		done = e.End
	}
	return append(out, data[done:]...)
}

// CountLines returns how many lines end in data, as an editor counts them: the
// parser also ends lines at three Unicode characters.
func CountLines(data []byte) int {
	return bytes.Count(data, []byte("\n")) + bytes.Count(data, []byte("\r")) - bytes.Count(data, []byte("\r\n"))
}

// notString holds the patterns by which YAML 1.1 or 1.2 reads a plain scalar as
// something other than a string. Like every parser, it takes one dot in a 1.1
// float, where the specification's own pattern would match 1.2.3.
var notString = regexp.MustCompile(`^(?:` + strings.Join([]string{
	`|~|null|Null|NULL|<<|=`,
	`y|Y|yes|Yes|YES|n|N|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF`,
	`[-+]?(?:0b[01_]+|0[0-7_]+|[1-9][0-9_]*(?::[0-5]?[0-9])*|0x[0-9a-fA-F_]+)|0o[0-7]+`,
	`[-+]?(?:(?:[0-9][0-9_]*)?\.[0-9_]*(?:[eE][-+][0-9]+)?|[0-9][0-9_]*(?::[0-5]?[0-9])+\.[0-9_]*)`,
	`[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?`,
	`[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)`,
	`[0-9]{4}-[0-9]{2}-[0-9]{2}`,
	`[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}[Tt][0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]*)?(?:Z|[-+][0-9]{1,2}(?::[0-9]{2})?)?`,
}, "|") + `)$`)

// NeedsQuotes reports whether a word, written plain, would be read as anything
// but a string by YAML 1.1, by YAML 1.2, or by the Go parser that Kubernetes
// and Helm use, which takes a few more spellings for numbers.
func NeedsQuotes(word string) bool {
	plain := yaml.Node{Kind: yaml.ScalarNode, Value: word}
	return notString.MatchString(word) || plain.ShortTag() != "!!str"
}
