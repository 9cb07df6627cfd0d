package marker

import "strings"

// readTOML tells only strings and comments apart. That is enough: a key is followed
// by "=", "." or "]" on its own line, so a string that ends its line is a value.
func readTOML(data []byte) ([]sighting, fingerprint) {
	found := newRegions(data)
	var last *literal // the string that ends the line so far
	expectsValue := false
	for at := 0; at < len(data); {
		end := at + 1
		switch c := data[at]; c {
		case ' ', '\t':
		case ',':
			expectsValue = true
		case '\r', '\n':
			last = nil
		case '#':
			end = endOfLine(data, at)
			found.add(region{kind: lineComment, start: at, end: end, value: last})
		case '"', '\'':
			var isSimple bool
			end, isSimple = endOfTOMLString(data, at)
			found.add(region{kind: textRegion, start: at, end: end})
			last = nil
			if isSimple && expectsValue {
				last = &literal{start: at, end: end}
			}
			expectsValue = false
		default:
			last = nil
			expectsValue = c == '=' || c == '['
		}
		at = end
	}
	return found.sightings()
}

// endOfTOMLString also reports whether the string is closed, and of the kind that has one line.
func endOfTOMLString(data []byte, start int) (end int, isSimple bool) {
	quote := string(data[start])
	escapes := quote == `"`
	if triple := strings.Repeat(quote, 3); hasAt(data, start, triple) {
		end = endOfQuoted(data, start+len(triple), triple, escapes)
		if end < 0 {
			return len(data), false
		}
		// The text may end in one or two quotes of its own.
		for extra := 0; extra < 2 && hasAt(data, end, quote); extra++ {
			end++
		}
		return end, false
	}
	for end = start + 1; end < len(data) && !isLineBreak(data[end]); end++ {
		if data[end] == data[start] {
			return end + 1, true
		}
		if escapes && (hasAt(data, end, `\"`) || hasAt(data, end, `\\`)) {
			end++
		}
	}
	return end, false
}
