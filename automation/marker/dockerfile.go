package marker

import (
	"crypto/sha256"
	"regexp"
	"strings"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

var (
	// instruction captures the image of a FROM, or the default of a lone ARG.
	instruction          = regexp.MustCompile(`(?i)^\s*(?:FROM\s+(?:--\S+\s+)*([^\s\\-]\S*)(?:\s|$)|ARG\s+\w+=("[^"]*"|'[^']*'|[^\s"']*)\s*$)`)
	commentedInstruction = regexp.MustCompile(`(?i)^\s*#+\s*(FROM|ARG)\s`)

	notAboveInstruction = reason.New(reason.MarkerMisplaced, "the marker is not on the line above a FROM, or above an ARG with one default value").
				WithFix("move it there: a Dockerfile has no comments at the end of a line")
)

func readDockerfile(data []byte) ([]sighting, fingerprint) {
	var seen []sighting
	for l, at := range mentions(data) {
		comment, ok := apparentMarker(l.text)
		next := lineAt(data, l.next)
		ownLine := strings.HasPrefix(strings.TrimSpace(l.text), "#")
		if !ok || ownLine && commentedInstruction.MatchString(next.text) {
			continue
		}
		s := sighting{offset: at, comment: comment}
		if match := instruction.FindStringSubmatchIndex(next.text); ownLine && match != nil {
			s.setValue(data, next.start+max(match[2], match[4]), next.start+max(match[3], match[5]))
		} else {
			s.problem = notAboveInstruction
		}
		seen = append(seen, s)
	}
	return seen, bytesAround(data, seen)
}

// setValue points s at a word or a quoted string.
func (s *sighting) setValue(data []byte, start, end int) {
	s.value = string(data[start:end])
	s.site = site{start: start, end: end, raw: s.value}
	if n := len(s.value); n >= 2 && s.value[0] == s.value[n-1] && strings.ContainsAny(s.value[:1], `"'`) {
		s.site.quote, s.value = s.value[:1], s.value[1:n-1]
	}
}

// bytesAround hashes a file without its marked values.
func bytesAround(data []byte, seen []sighting) fingerprint {
	var blanks []yamltext.Edit
	for _, s := range seen {
		if s.problem.Code == "" {
			blanks = append(blanks, yamltext.Edit{Start: s.site.start, End: s.site.end, Text: "\x00"})
		}
	}
	return sha256.Sum256(yamltext.Splice(data, blanks))
}
