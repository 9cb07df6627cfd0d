package marker_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tagtide/tagtide/automation/marker"
)

// generator writes YAML in the notation of expand, so that each marked value
// is known with its replacement, independently of the code under test.
type generator struct {
	*rapid.T
	anchors int
}

func (g *generator) pick(options ...string) string {
	return rapid.SampledFrom(options).Draw(g.T, "choice")
}

func (g *generator) markedValue(comma string) string {
	anchor := ""
	if g.pick("", "", "anchor") != "" {
		g.anchors++
		anchor = fmt.Sprintf("&a%d ", g.anchors)
	}
	value, comment, _ := strings.Cut(g.pick(
		`‹1.9→1.10.0›|«web:tag»`, `‹1.9→"1.10"›|«float:tag»`, `'‹→1.10›'|«float:tag»`, `!!str ‹7→20260102›|«build:tag»`, `‹~→"12e4567"›|«sha:tag»`,
		`"‹a/b:1→WEB:1.10.0›"|«web»`, `A=‹a/b:1@OLDSUM→WEB:1.10.0@NEWSUM›|«web»`, `a/b:1|«web!»`, `1.9|«absent:tag»`, `"a b"|«web»`, `‹6.0.0→6.1.0+up2›|«chart»`,
	), "|")
	return anchor + value + comma + g.pick(" # ", "   #", " ## ") + comment + g.pick("", "  ")
}

// value returns what follows "key:" or "-", up to the end of its last line.
func (g *generator) value(indent string, depth int) string {
	deeper := indent + g.pick("  ", "    ", "   ")
	switch kind := g.pick("marked", "marked", "scalar", "text", "flow", "mapping", "list"); {
	case kind == "marked":
		return g.pick(" ", "   ", "\n"+deeper) + g.markedValue("")
	case kind == "text":
		return g.pick(" |", " >-", " |+ # note") + "\n" + deeper + "é: 1 # «web:tag»\n\n" + deeper + "  - 'x"
	case kind == "flow":
		return " { 'é🚀': [1,2], a: " + g.markedValue(",") + "\n" + deeper + "b: " + g.markedValue("") + "\n" + deeper + "}"
	case kind == "scalar" || depth == 0:
		return g.pick("", " 0644", " NO # note", " 'it''s # no comment'", " \"a\\\"\u2028"+deeper+"b\"", " one\n"+deeper+"two", " 部署#x", " []")
	default:
		return "\n" + g.collection(deeper, kind == "list", depth-1)
	}
}

func (g *generator) collection(indent string, isList bool, depth int) string {
	var lines []string
	for i := range rapid.IntRange(1, 4).Draw(g.T, "entries") {
		lead := "-"
		if !isList {
			lead = fmt.Sprintf(g.pick("k%d:", "clé%d:", `"k %d":`), i)
		}
		lines = append(lines, g.pick("", "", "\n", indent+"# tag: 1 # «web:tag»\n", "# 🚧\n")+indent+lead+g.value(indent, depth))
	}
	return strings.Join(lines, "\n")
}

func generateYAML(t *rapid.T) string {
	g := generator{T: t}
	text := g.pick("", "\ufeff") + g.pick("", "---\n", "# top\n\n")
	for i := range rapid.IntRange(1, 3).Draw(t, "documents") {
		if i > 0 {
			text += g.pick("\n---\n", "\n...\n--- # next\n", "\n---\n---\n")
		}
		text += g.collection("", g.pick("", "", "list") != "", 3)
	}
	return strings.ReplaceAll(text+g.pick("", "\n"), "\n", g.pick("\n", "\r\n"))
}

func TestOnlyMarkedValuesChangeAndOnlyOnce(t *testing.T) {
	for seed := range 500 {
		before, want := expand(rapid.Custom(generateYAML).Example(seed))
		got, outcomes := update("a.yaml", []byte(before))
		if string(got) != want {
			t.Fatalf("seed %d:\n%s\nwant:\n%s\noutcomes: %v", seed, got, want, outcomes)
		}
		if marker.Scan("a.yaml", got).Plan(decide).Changes() {
			t.Fatalf("seed %d: a second run changes\n%s", seed, got)
		}
	}
}

func BenchmarkManifest(b *testing.B) {
	plain := []byte("spec:\n" + strings.Repeat("  - name: ${SOME_VARIABLE}\n    value: some text\n", 32))
	line, _ := expand("image: a/b:1 # «web»\n")
	marked := append([]byte(line), plain...)
	b.Run("scan without markers", func(b *testing.B) {
		b.SetBytes(int64(len(plain)))
		for b.Loop() {
			marker.Scan("a.yaml", plain)
		}
	})
	b.Run("scan", func(b *testing.B) {
		for b.Loop() {
			marker.Scan("a.yaml", marked)
		}
	})
	file := marker.Scan("a.yaml", marked)
	b.Run("plan", func(b *testing.B) {
		for b.Loop() {
			file.Plan(decide)
		}
	})
	b.Run("apply", func(b *testing.B) {
		for plan := file.Plan(decide); b.Loop(); {
			plan.Apply(marked)
		}
	})
}
