package marker

import (
	"bytes"
	"crypto/sha256"
	"strings"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

var (
	noValue = reason.New(reason.MarkerMisplaced, "no single string stands before the marker on its line").
		WithFix("put the value on a line of its own, with the marker after it")
	inText = reason.New(reason.MarkerInBlockScalar,
		"the marker is inside a string, where it is text and not a comment").
		WithFix("move the value to a variable of its own")
	markedTwice = reason.New(reason.MarkerMisplaced, "the value has a marker on the line above too").
			WithFix("remove one of them")
)

// role is what a string is for in the code around it. Each is further from a value than the one before.
type role int

const (
	// asValue is a string that becomes the value of a field, a variable or a list's item.
	asValue role = iota
	// asArgument is given to a function that may use it as the value, or as a key to one.
	asArgument
	// asKey picks, names or is compared with something else.
	asKey
	// asOperand is a piece of an expression, so that no single string is the value.
	asOperand
)

// literal is a string with its quotes, or a bare word.
type literal struct {
	start, end int
	role       role
}

type regionKind int

const (
	textRegion regionKind = iota
	lineComment
	blockComment
)

// region is a string or a comment. A line comment ends before its line break.
type region struct {
	kind       regionKind
	start, end int
	// value is the string that ends the line before a comment, if one does.
	value *literal
	// isDormant says that a comment stands above a line that is commented out.
	isDormant bool
	// isSecond says that a comment's value has a marker above it already.
	isSecond bool
}

// regions collects, from the lexer of a format in which a marker follows its
// value, the strings and comments that mention a policy.
type regions struct {
	data    []byte
	mention int // the first that is not in or before a region that was added
	kept    []region
}

func newRegions(data []byte) *regions {
	return &regions{data: data, mention: nextMention(data, 0)}
}

// add takes regions in file order.
func (rs *regions) add(r region) {
	if rs.mention >= 0 && rs.mention < r.start {
		rs.mention = nextMention(rs.data, r.start)
	}
	if rs.mention >= 0 && rs.mention < r.end {
		rs.kept = append(rs.kept, r)
		rs.mention = nextMention(rs.data, r.end)
	}
}

// sightings accounts for each line that mentions a policy.
func (rs *regions) sightings() ([]sighting, fingerprint) {
	var seen []sighting
	ahead, lastComment := rs.kept, -1
	for l, at := range mentions(rs.data) {
		for len(ahead) > 0 && ahead[0].end <= at {
			ahead = ahead[1:]
		}
		var s sighting
		var isMeant bool
		switch {
		case len(ahead) == 0 || ahead[0].start > at:
			s, isMeant = deadSighting(l, at, noValue)
		case ahead[0].kind == textRegion:
			s, isMeant = deadSighting(l, at, inText)
		case ahead[0].start != lastComment:
			lastComment = ahead[0].start
			s, isMeant = rs.inComment(ahead[0], at)
		}
		if isMeant {
			seen = append(seen, s)
		}
	}
	return seen, bytesAround(rs.data, seen)
}

func (rs *regions) inComment(r region, at int) (sighting, bool) {
	text := string(rs.data[r.start:r.end])
	ownLine := startsLine(rs.data, r.start)
	s := sighting{offset: at, comment: strings.TrimLeft(text, "#/")}
	switch {
	case r.isDormant:
		return s, false
	case r.isSecond:
		s.problem = markedTwice
	case r.kind == blockComment:
		s.comment = strings.Trim(text, "/*")
		s.problem = reason.New(reason.MarkerMalformed, "the marker is in a block comment").
			WithFix("put it after the value, behind # or //")
		// One that runs over several lines is code that was commented out, unless it is only a marker.
		if strings.Contains(text, "\n") {
			return s, parseComment(s.comment).problem.Code == ""
		}
	case r.value == nil || r.value.role == asOperand:
		s.problem = noValue
	default:
		s.setValue(rs.data, *r.value)
	}
	return s, isMarker(s.comment, ownLine)
}

// startsLine reports whether only blanks stand before offset on its line.
func startsLine(data []byte, offset int) bool {
	before := bytes.TrimRight(data[:offset], " \t\u00a0"+yamltext.BOM)
	return len(before) == 0 || isLineBreak(before[len(before)-1])
}

func isLineBreak(c byte) bool { return c == '\n' || c == '\r' }

// endOfLine returns the offset of the next line break, or the length of data.
func endOfLine(data []byte, from int) int {
	if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
		return from + i
	}
	return len(data)
}

// endOfQuoted returns the offset behind the next closing quote, or -1. With
// escapes, a backslash takes the byte behind it.
func endOfQuoted(data []byte, from int, quote string, escapes bool) int {
	for i := from; i < len(data); i++ {
		if escapes && data[i] == '\\' {
			i++
		} else if data[i] == quote[0] && hasAt(data, i, quote) {
			return i + len(quote)
		}
	}
	return -1
}

func hasAt(data []byte, offset int, text string) bool {
	return bytes.HasPrefix(data[offset:], []byte(text))
}

// syntaxFix names a cause of a syntax error that an editor does not show, or else returns the usual fix.
func syntaxFix(data []byte, usual string) string {
	switch {
	case bytes.ContainsRune(data, '\r') && !bytes.ContainsRune(data, '\n'):
		return "save it with LF or CRLF line ends"
	case bytes.ContainsRune(data, '\u00a0'):
		return yamltext.Remedy(data)
	}
	return usual
}

// setValue points s at a word or a quoted string.
func (s *sighting) setValue(data []byte, value literal) {
	s.value = string(data[value.start:value.end])
	s.site = site{start: value.start, end: value.end, raw: s.value, role: value.role}
	last := len(s.value) - 1
	isQuoted := last > 0 && s.value[0] == s.value[last] && strings.ContainsAny(s.value[:1], `"'`)
	if isQuoted {
		s.site.quote = s.value[:1]
		s.value = s.value[1:last]
	}
}

// bytesAround hashes a file without its marked values.
func bytesAround(data []byte, seen []sighting) fingerprint {
	var blanks []yamltext.Edit
	for i := range seen {
		if s := &seen[i]; s.problem.Code == "" {
			blanks = append(blanks, yamltext.Edit{Start: s.site.start, End: s.site.end, Text: "\x00"})
		}
	}
	return sha256.Sum256(yamltext.Splice(data, blanks))
}
