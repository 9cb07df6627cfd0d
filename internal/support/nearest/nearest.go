// Package nearest suggests the name that a misspelt one was meant to be.
package nearest

import (
	"iter"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Name returns the candidate that is fewest edits from name, ignoring case, or
// "" if there is none. Ties go to the first in byte order.
func Name(name string, candidates iter.Seq[string]) string {
	best, least := "", -1
	for candidate := range candidates {
		edits := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate))
		if least < 0 || edits < least || (edits == least && candidate < best) {
			best, least = candidate, edits
		}
	}
	return best
}

// Close is like [Name], and also reports whether the candidate is near enough
// for name to be a slip of the pen.
func Close(name string, candidates ...string) (string, bool) {
	best := Name(name, slices.Values(candidates))
	edits := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(best))
	return best, best != "" && edits <= max(2, max(len(name), len(best))/3)
}
