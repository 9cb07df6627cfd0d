package marker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"iter"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// A reader finds the comments of one file format that mention a policy.
type reader func(data []byte) ([]sighting, fingerprint)

// fingerprint is a hash of all that a file says apart from its marked values.
type fingerprint [sha256.Size]byte

// sighting is a comment that is meant as a marker, and what it points at.
type sighting struct {
	offset  int
	comment string // without the sign that opens it
	problem reason.Reason

	value  string
	site   site
	doc    int
	object ObjectID
	// refusal forbids an edit, whatever the value.
	refusal reason.Reason
}

// site is where a value stands and how it is spelt.
type site struct {
	start, end int
	raw        string // the bytes from start to end
	quote      string // that surrounds the value
	plain      bool   // YAML infers the value's type from its text
	pad        bool   // the value is left out, and needs a space before it
	null       bool
	nameOnly   bool // its key asks for an image's name alone
	ociTag     bool // a chart version here is an OCI tag
}

// Handles reports whether a file with this slash-separated path can hold
// markers. Without allTypes, only the YAML files that Flux reads can.
func Handles(path string, allTypes bool) bool {
	return isYAML(path) || allTypes && readerFor(path) != nil
}

func isYAML(file string) bool {
	ext := path.Ext(file)
	return ext == ".yaml" || ext == ".yml" || path.Base(file) == "Kustomization"
}

func readerFor(file string) reader {
	if isYAML(file) {
		return readYAML
	}
	base := strings.ToLower(path.Base(file))
	stem, _, _ := strings.Cut(base, ".")
	switch path.Ext(base) {
	case ".yaml", ".yml": // in upper case, which Flux passes over
		return readYAML
	case ".tf", ".tfvars", ".tofu":
		return terraform.read
	case ".toml":
		return toml.read
	case ".jsonnet", ".libsonnet":
		return jsonnet.read
	case ".env":
		return dotenv.read
	case ".dockerfile", ".containerfile":
		return readDockerfile
	case ".orig", ".rej", ".bak", ".swp", ".md", ".txt", ".go", ".dockerignore":
		return nil
	}
	switch {
	case strings.HasSuffix(base, "~"):
		return nil
	case stem == "dockerfile" || stem == "containerfile":
		return readDockerfile
	case strings.HasPrefix(base, ".env."):
		return dotenv.read
	}
	return nil
}

// Scan finds the markers in a file. It never fails: a marker that cannot work,
// also because its file does not parse, is listed as dead.
func Scan(path string, data []byte) File {
	file := File{Path: path}
	read := readerFor(path)
	if read == nil {
		return file
	}
	var seen []sighting
	switch {
	case !utf8.Valid(data):
		// The decoded text serves only to name the lines that hold markers.
		data, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
		seen = unreadable(data, reason.New(reason.FileNotUTF8, "the file is not UTF-8 text").WithFix("save it as UTF-8"))
	case nextMention(data, 0) >= 0:
		seen, file.rest = read(data)
	}

	var live, dead []placed
	line, counted := 1, 0
	for _, s := range seen {
		line, counted = line+yamltext.CountLines(data[counted:s.offset]), s.offset
		m := parseComment(s.comment)
		m.Line, m.value, m.object, m.site = line, s.value, s.object, s.site
		if s.problem.Code != "" {
			m.problem = s.problem
		}
		if m.problem.Code != "" {
			start := bytes.LastIndexByte(data[:s.offset], '\n') + 1
			m.problem.Fix = cmp.Or(yamltext.Remedy([]byte(lineAt(data, start).text)), m.problem.Fix)
			file.Dead, dead = append(file.Dead, file.outcome(&m, Dead, m.problem)), append(dead, placed{m, s})
		} else {
			live = append(live, placed{m, s})
		}
		if m.site != (site{}) {
			file.values = append(file.values, placedValue{m.site.start, m.value})
		}
	}
	slices.SortFunc(file.values, func(a, b placedValue) int { return a.start - b.start })
	file.Groups = group(live, dead)
	return file
}

// nextMention returns the offset of the next $imagepolicy or $chartpolicy, or
// -1. It ignores case, so that a misspelt marker is reported.
func nextMention(data []byte, from int) int {
	for {
		i := bytes.IndexByte(data[from:], '$')
		if i < 0 || len(data)-from-i < len(imageKey) {
			return -1
		}
		word := data[from+i:][:len(imageKey)]
		if bytes.EqualFold(word, []byte(imageKey)) || bytes.EqualFold(word, []byte(chartKey)) {
			return from + i
		}
		from += i + 1
	}
}

// line is a line of a file, without its line break.
type line struct {
	start, end, next int
	text             string
}

func lineAt(data []byte, start int) line {
	end, next := yamltext.LineEnd(data, start)
	return line{start, end, next, string(data[start:end])}
}

// mentions yields each line that mentions a policy, with the offset at which
// it last does.
func mentions(data []byte) iter.Seq2[line, int] {
	return func(yield func(line, int) bool) {
		start := len(data) - len(bytes.TrimPrefix(data, []byte(yamltext.BOM)))
		for at := nextMention(data, start); at >= 0; {
			end, next := yamltext.LineEnd(data, start)
			last := -1
			for ; at >= 0 && at < end; at = nextMention(data, at+1) {
				last = at
			}
			if last >= 0 && !yield(lineAt(data, start), last) {
				return
			}
			start = next
		}
	}
}

// unreadable reports the markers of a file that cannot be parsed.
func unreadable(data []byte, problem reason.Reason) []sighting {
	var seen []sighting
	for l, at := range mentions(data) {
		if comment, ok := apparentMarker(l.text); ok {
			seen = append(seen, sighting{offset: at, comment: comment, problem: problem})
		}
	}
	return seen
}
