package marker

import (
	"bytes"
	"slices"
	"strings"
)

// Jsonnet's keywords, by what follows them. An operand can follow any of these, so
// a bracket behind one opens no call and no index.
var (
	beforeResult  = []string{"then", "else"}
	beforeOperand = []string{"if", "in", "for", "local", "assert", "error", "import", "importstr", "importbin"}
	// afterValue holds the tokens that end an expression.
	afterValue = []string{",", ";", ")", "]", "}", "else", "for"}
)

// bracket is an open bracket, and the role of what stands directly in it.
type bracket struct {
	role role
	// isObject says that an item starts with its key.
	isObject bool
	// inIndex says that whatever stands within only picks something.
	inIndex bool
	// defaultAt is the one argument, counted from 1, that a library function returns as it is.
	defaultAt, commas int
}

// jsonnetLexer follows the tokens and brackets of a file, and so knows the role of each string.
type jsonnetLexer struct {
	data  []byte
	found *regions
	open  []bracket
	// next is the role of a string that would come next.
	next role
	// afterOperand says that a bracket would open a call or an index.
	afterOperand bool
	// callee is the dotted name that ends here, as far as it starts with "std".
	callee   string
	previous string
	// last is the string that ends the line so far, and undecided the one that was the last token.
	last, undecided *literal
}

func readJsonnet(data []byte) ([]sighting, fingerprint) {
	x := jsonnetLexer{data: data, found: newRegions(data), open: []bracket{{}}}
	for at := textStart(data); at < len(data); {
		at = x.step(at)
		if len(x.open) > maxNesting {
			return unreadable(data, tooDeep()), fingerprint{}
		}
	}
	return x.found.sightings()
}

// step reads what starts at an offset, and returns where it ends.
func (x *jsonnetLexer) step(at int) int {
	c := x.data[at]
	switch {
	case c == ' ' || c == '\t':
		return at + 1
	case isLineBreak(c):
		x.last = nil
		return at + 1
	case c == '#' || hasAt(x.data, at, "//"):
		end := endOfLine(x.data, at)
		x.found.add(region{kind: lineComment, start: at, end: end, value: x.last})
		return end
	case hasAt(x.data, at, "/*"):
		return x.skipComment(at)
	case c == '"' || c == '\'':
		return x.text(at, endOfQuoted(x.data, at+1, string(c), true))
	case hasAt(x.data, at, `@"`), hasAt(x.data, at, `@'`):
		return x.text(at, endOfVerbatim(x.data, at))
	case hasAt(x.data, at, "|||"):
		return x.text(at, endOfTextBlock(x.data, at))
	}
	end := at + 1
	for isNameByte(c) && end < len(x.data) && isNameByte(x.data[end]) {
		end++
	}
	isComparison := strings.IndexByte("=!<>", c) >= 0 && hasAt(x.data, end, "=")
	if isComparison {
		end++
	}
	x.token(string(x.data[at:end]))
	return end
}

func isNameByte(c byte) bool {
	isLetter := 'a' <= c|0x20 && c|0x20 <= 'z'
	return isLetter || c == '_' || '0' <= c && c <= '9'
}

func (x *jsonnetLexer) skipComment(start int) int {
	end := endOfQuoted(x.data, start+len("/*"), "*/", false)
	if end < 0 {
		// It hides nothing: the file does not parse, and its markers are reported.
		x.found.add(region{kind: textRegion, start: start, end: len(x.data)})
		return len(x.data)
	}
	x.found.add(region{kind: blockComment, start: start, end: end})
	if bytes.ContainsAny(x.data[start:end], "\r\n") {
		x.last = nil
	}
	return end
}

// text takes a string of any kind. One that is not closed has the end -1.
func (x *jsonnetLexer) text(start, end int) int {
	if end < 0 {
		end = len(x.data)
	}
	x.found.add(region{kind: textRegion, start: start, end: end})
	value := &literal{start: start, end: end, role: x.next}
	if x.open[len(x.open)-1].inIndex {
		value.role = asKey
	}
	x.token("string")
	if x.data[start] == '@' {
		value.start++
	}
	if x.data[start] != '|' {
		x.last, x.undecided = value, value
	}
	return end
}

// token takes a name, a keyword or a sign.
func (x *jsonnetLexer) token(token string) {
	if x.undecided != nil && x.undecided.role != asKey && !slices.Contains(afterValue, token) {
		x.undecided.role = asOperand
	}
	x.undecided = nil
	// A mixin's "+" may stand between a call and the marker.
	keepsLast := token == "," || token == ";" || token == ")" || token == "+" && x.previous == ")"
	if !keepsLast {
		x.last = nil
	}

	x.next = x.roleAfter(token)
	isName := isNameByte(token[0]) && !slices.Contains(beforeResult, token) && !slices.Contains(beforeOperand, token)
	x.afterOperand = isName || strings.Contains(")]}$", token)
	switch {
	case x.callee == "std" && token == ".", x.callee == "std." && isName:
		x.callee += token
	case token == "std":
		x.callee = token
	default:
		x.callee = ""
	}
	x.previous = token
}

// roleAfter keeps track of brackets, and returns the role of a string behind the token.
func (x *jsonnetLexer) roleAfter(token string) role {
	inner := &x.open[len(x.open)-1]
	switch token {
	case "(", "[", "{":
		opened := x.opened(token)
		x.open = append(x.open, opened)
		return opened.itemRole()
	case ")", "]", "}":
		if len(x.open) > 1 {
			x.open = x.open[:len(x.open)-1]
		}
		// The body of a function follows its parameters.
		if token == ")" {
			return asValue
		}
	case ",":
		inner.commas++
		return inner.itemRole()
	case "=", ":":
		if inner.role == asKey {
			return asKey
		}
		return asValue
	case ";", "then", "else":
		return inner.role
	}
	return asOperand
}

func (x *jsonnetLexer) opened(sign string) bracket {
	outer := x.open[len(x.open)-1]
	b := bracket{inIndex: outer.inIndex}
	isComputedKey := outer.isObject && x.next == asKey
	switch {
	case sign == "{":
		b.isObject = true
	case sign == "[" && (x.afterOperand || isComputedKey):
		b.inIndex = true
	case sign == "[" && x.next == asOperand && x.previous != "%":
		b.role = asValue // a list that is joined to another, or looped over
	case sign == "[" && x.next == asOperand:
		b.role = asArgument
	case !x.afterOperand:
		b.role = x.next
	case x.callee == "std.get":
		b.role, b.defaultAt = asKey, 3
	case strings.HasPrefix(x.callee, "std."):
		b.role = asKey
	default:
		b.role = asArgument
	}
	return b
}

// itemRole is the role of a string that starts an item in b.
func (b bracket) itemRole() role {
	switch {
	case b.isObject:
		return asKey
	case b.commas+1 == b.defaultAt:
		return asValue
	}
	return b.role
}

// endOfVerbatim returns the end of @'…', in which a quote is written twice, or -1.
func endOfVerbatim(data []byte, start int) int {
	quote := string(data[start+1])
	end := start + len("@")
	for end >= 0 && hasAt(data, end, quote) {
		end = endOfQuoted(data, end+1, quote, false)
	}
	return end
}

// endOfTextBlock returns the end of a ||| block, or -1. Its text is the lines that
// are empty or indented as far as its first one.
func endOfTextBlock(data []byte, start int) int {
	var indent []byte
	offset := endOfLine(data, start)
	for line := range bytes.Lines(data[offset:]) {
		content := bytes.TrimLeft(line, " \t")
		isEmpty := isLineBreak(line[0])
		if indent == nil && !isEmpty {
			indent = line[:len(line)-len(content)]
		}
		isText := isEmpty || len(indent) > 0 && bytes.HasPrefix(line, indent)
		if !isText && bytes.HasPrefix(content, []byte("|||")) {
			return offset + len(line) - len(content) + len("|||")
		}
		offset += len(line)
	}
	return -1
}
