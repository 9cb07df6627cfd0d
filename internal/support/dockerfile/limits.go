package dockerfile

import (
	"bytes"
	"fmt"
)

// The parser takes some hundred bytes for each word, and follows nested variables by recursion.
const (
	maxBytes     = 2 << 20
	maxWords     = 250_000
	maxVariables = 1000 // in one instruction
)

// LimitError says which limit a file is past.
type LimitError string

func (e LimitError) Error() string { return string(e) }

func checkLimits(data []byte) error {
	if len(data) > maxBytes {
		return LimitError(fmt.Sprintf("the file is larger than the limit of %d MiB for a Dockerfile", maxBytes>>20))
	}
	words, variables := 0, 0
	for line := range bytes.Lines(data) {
		line = bytes.TrimSpace(line)
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		for range bytes.FieldsSeq(line) {
			words++
		}
		variables += bytes.Count(line, []byte("${"))
		if variables > maxVariables {
			return LimitError(fmt.Sprintf("an instruction has more than the limit of %d variables", maxVariables))
		}
		if last := line[len(line)-1]; last != '\\' && last != '`' {
			variables = 0
		}
	}
	if words > maxWords {
		return LimitError(fmt.Sprintf("the file has more than the limit of %d words", maxWords))
	}
	return nil
}
