// Package nearest suggests the name that a misspelt one was meant to be.
package nearest

import (
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Name returns the candidate that is fewest edits from name, ignoring case, or
// "" if there is none. Ties go to the first in byte order.
func Name(name string, candidates iter.Seq[string]) string {
	best, _ := search(name, candidates)
	return best
}

// Close is like [Name], and also reports whether the candidate is near enough
// for name to be a slip of the pen.
func Close(name string, candidates ...string) (string, bool) {
	best, edits := search(name, slices.Values(candidates))
	allowed := max(2, len(name)/3, len(best)/3)
	return best, best != "" && edits <= allowed
}

func search(name string, candidates iter.Seq[string]) (best string, least int) {
	name = strings.ToLower(name)
	least = math.MaxInt
	for candidate := range candidates {
		edits := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		winsTie := edits == least && candidate < best
		if edits < least || winsTie {
			best, least = candidate, edits
		}
	}
	return best, least
}
