package marker_test

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/tagtide/tagtide/automation/marker"
)

// probes has, for each format, a well-formed marked value.
var probes = []struct{ file, text string }{
	{"a.yaml", "probe: x:1 # «probe»"},
	{"Dockerfile", "# «probe»\nFROM x:1"},
	{"a.tf", `probe = "x:1" # «probe»`},
	{"a.toml", `probe = "x:1" # «probe»`},
	{"a.jsonnet", `probe: "x:1", // «probe»`},
	{".env", "# «probe»\nPROBE=x:1"},
	{".env", "PROBE=x:1 # «probe»"},
}

// FuzzMarkers checks, for any bytes in any format, that an edit changes only the values
// that it reports and is final, and that a marker between any two lines is reported.
func FuzzMarkers(f *testing.F) {
	for _, c := range slices.Concat(editCases, formatCases) {
		text, _ := expand(c.text)
		f.Add([]byte(text), uint8(1))
	}
	eachCase(f, func(_ string, in, _ []byte) { f.Add(in, uint8(3)) })
	f.Fuzz(func(t *testing.T, data []byte, line uint8) {
		lines := slices.Collect(bytes.Lines(append(slices.Clip(data), '\n')))
		above := bytes.Join(lines[:int(line)%(len(lines)+1)], nil)
		below := data[min(len(above), len(data)):]
		for _, probe := range probes {
			checkEdit(t, probe.file, data)
			text, _ := expand(probe.text + "\n")
			probed := slices.Concat(above, []byte(text), below)
			isProbe := func(o marker.Outcome) bool { return o.Policy == "probe" }
			isReported := slices.ContainsFunc(checkEdit(t, probe.file, probed), isProbe)
			if !isReported && !isUTF16(probed) && !inBlockComment(probe.file, probed, len(above)) {
				t.Fatalf("%s: the marker is lost in %q", probe.file, probed)
			}
		}
	})
}

func isUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff})
}

// inBlockComment is exact for HCL. For Jsonnet it says that the offset may be in one.
func inBlockComment(file string, data []byte, offset int) bool {
	switch file {
	case "a.tf":
		tokens, _ := hclsyntax.LexConfig(data, "", hcl.InitialPos)
		return slices.ContainsFunc(tokens, func(token hclsyntax.Token) bool {
			return token.Type == hclsyntax.TokenComment && token.Range.ContainsOffset(offset)
		})
	case "a.jsonnet":
		return bytes.Contains(data[:offset], []byte("/*")) && bytes.Contains(data[offset:], []byte("*/"))
	}
	return false
}

func checkEdit(t *testing.T, file string, data []byte) []marker.Outcome {
	got, outcomes := update(file, data)
	stays := func(o marker.Outcome) bool { return o.State != marker.Updated }
	updated := slices.DeleteFunc(slices.Clone(outcomes), stays)
	if len(updated) == 0 {
		if !bytes.Equal(got, data) {
			t.Fatalf("%s: %q became %q, with outcomes %v", file, data, got, outcomes)
		}
		return outcomes
	}
	if !differsOnlyBy(file, string(data), string(got), updated) {
		t.Fatalf("%s: %q became %q, with updates %v", file, data, got, updated)
	}
	if again, _ := update(file, got); !bytes.Equal(again, got) {
		t.Fatalf("%s: a second run turns %q into %q", file, got, again)
	}
	return outcomes
}

var lineBreaks = regexp.MustCompile("[\r\n\u0085\u2028\u2029]")

// differsOnlyBy reports whether each line that changed has one value replaced, as the next update says.
func differsOnlyBy(file, before, after string, updates []marker.Outcome) bool {
	// With escapes, a YAML value is not the bytes that spell it.
	if file == "a.yaml" && strings.Contains(before, `\`) {
		return before != after
	}
	if !slices.Equal(lineBreaks.FindAllString(before, -1), lineBreaks.FindAllString(after, -1)) {
		return false
	}
	edited := lineBreaks.Split(after, -1)
	for i, line := range lineBreaks.Split(before, -1) {
		if line == edited[i] {
			continue
		}
		if len(updates) == 0 || !isReplacement(file, line, edited[i], updates[0]) {
			return false
		}
		updates = updates[1:]
	}
	return len(updates) == 0
}

func isReplacement(file, before, after string, o marker.Outcome) bool {
	spellings := []string{o.New}
	if file == "a.yaml" {
		spellings = append(spellings, `"`+o.New+`"`, " "+o.New, ` "`+o.New+`"`)
	}
	for at := range len(before) + 1 {
		rest, isOld := strings.CutPrefix(before[at:], o.Old)
		if isOld && slices.ContainsFunc(spellings, func(text string) bool { return after == before[:at]+text+rest }) {
			return true
		}
	}
	return false
}
