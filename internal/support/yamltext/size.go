package yamltext

import "fmt"

// MaxEntries bounds what is parsed in one piece. An entry may be two bytes of
// text, and takes up to 400 once it is parsed.
const MaxEntries = 500_000

// ErrTooManyEntries says that a text is past [MaxEntries].
var ErrTooManyEntries = fmt.Errorf("it has more than the limit of %d keys and list entries", MaxEntries)

// CountEntries counts, without parsing, the punctuation that can start a key, a
// list entry or a comment. What stands in a string counts too.
func CountEntries(data []byte) int {
	isBlank := func(i int) bool { return i < 0 || i >= len(data) || data[i] <= ' ' || data[i] >= 0x80 }
	isQuote := func(i int) bool { return i >= 0 && (data[i] == '"' || data[i] == '\'') }
	count := 0
	for i, c := range data {
		startsEntry := false
		switch c {
		case ',', '[', '{', '?':
			startsEntry = true
		case '-':
			startsEntry = isBlank(i + 1)
		case ':':
			startsEntry = isBlank(i+1) || isQuote(i-1)
		case '#':
			startsEntry = isBlank(i - 1)
		}
		if startsEntry {
			count++
		}
	}
	return count
}

// CheckSize refuses a text that would take too much memory to parse.
func CheckSize(data []byte) error {
	if len(data) > MaxEntries && CountEntries(data) > MaxEntries {
		return ErrTooManyEntries
	}
	return nil
}
