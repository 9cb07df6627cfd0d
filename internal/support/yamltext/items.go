package yamltext

// MaxItems is how many items a file may have whose nodes are all held at once.
// An item takes up to two nodes, of some 200 bytes each.
const MaxItems = 500_000

// MaxLines is how many lines such a file may have.
const MaxLines = 1_000_000

// CountItems counts, without parsing, the signs that can add to parsed YAML: a key's colon,
// a list's dash, a comma, a bracket and the start of a comment. Those within strings
// count too, so the parser never makes more than about twice as many nodes.
func CountItems(data []byte) int {
	count := 0
	for i, c := range data {
		switch c {
		case ',', '[', '{', '?':
			count++
		case '#':
			if i == 0 || data[i-1] != '#' {
				count++
			}
		case '-':
			if endsWord(data, i+1) {
				count++
			}
		case ':':
			// Within brackets, as in JSON, a key's colon needs no space behind it.
			if endsWord(data, i+1) || i == 0 || !isWordByte(data[i-1]) {
				count++
			}
		}
	}
	return count
}

// endsWord errs towards true, which covers the line breaks outside ASCII.
func endsWord(data []byte, offset int) bool {
	return offset == len(data) || data[offset] <= ' ' || data[offset] >= 0x80
}

func isWordByte(c byte) bool {
	isLetter := 'a' <= c|0x20 && c|0x20 <= 'z'
	return isLetter || '0' <= c && c <= '9'
}
