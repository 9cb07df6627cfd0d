// Package terminal prints for people: colour and progress only on a terminal,
// and no control character from outside text anywhere.
package terminal

import (
	"os"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Is reports whether f is a terminal.
func Is(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Style colours text. The zero Style leaves it plain.
type Style struct{ screen, colour bool }

// For returns the style for a stream. NO_COLOR and TERM=dumb switch colour off.
func For(f *os.File) Style {
	return Style{screen: Is(f), colour: Is(f) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// Red is for failures and removed lines.
func (s Style) Red(text string) string { return s.paint("31", text) }

// Green is for what was done and added lines.
func (s Style) Green(text string) string { return s.paint("32", text) }

// Yellow is for warnings.
func (s Style) Yellow(text string) string { return s.paint("33", text) }

// Plain adds as many hidden bytes as a colour does, so that tables stay aligned.
func (s Style) Plain(text string) string { return s.paint("39", text) }

// Bold is for headings.
func (s Style) Bold(text string) string { return s.paint("01", text) }

func (s Style) paint(code, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Diff colours a unified diff. Off a terminal it stays byte for byte, so that it applies.
func (s Style) Diff(diff string) string {
	if !s.screen {
		return diff
	}
	lines := strings.Split(diff, "\n")
	for i, line := range lines {
		line = Line(line)
		switch {
		case strings.HasPrefix(line, "+++ "), strings.HasPrefix(line, "--- "):
			line = s.Bold(line)
		case strings.HasPrefix(line, "+"):
			line = s.Green(line)
		case strings.HasPrefix(line, "-"):
			line = s.Red(line)
		}
		lines[i] = line
	}
	return strings.Join(lines, "\n")
}

// Cell is [Line] for a table. On a terminal, where a long row would wrap, it shortens hashes.
func (s Style) Cell(text string) string {
	if s.screen {
		text = ShortHashes(text)
	}
	return Line(text)
}

// Line turns control characters into spaces, so that text from a file, a
// registry or a Git server can neither steer the terminal nor forge a line.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Lines is like Line, but keeps line breaks and indents what follows them.
func Lines(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n  ")
}

var longHash = regexp.MustCompile(`\b([0-9a-f]{12})[0-9a-f]{28,}\b`)

// ShortHashes cuts each commit hash and digest in a text to 12 digits.
func ShortHashes(text string) string { return longHash.ReplaceAllString(text, "$1") }
