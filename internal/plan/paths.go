package plan

import (
	"fmt"
	"path"
	"slices"

	"github.com/bmatcuk/doublestar/v4"
)

// Paths are folders or doublestar patterns, from a repository's root.
type Paths []string

// ParsePaths cleans paths as people write them, and refuses a pattern that is malformed.
func ParsePaths(written []string) (Paths, error) {
	var paths Paths
	for _, pattern := range written {
		if !doublestar.ValidatePattern(pattern) {
			return nil, fmt.Errorf("%q is not a valid pattern", pattern)
		}
		clean := path.Clean("/" + pattern)[1:]
		if clean == "" {
			clean = "**"
		}
		paths = append(paths, clean)
	}
	return paths, nil
}

// Cover reports whether one of the paths is the file, or a folder above it.
func (p Paths) Cover(file string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		return doublestar.MatchUnvalidated(pattern, file) || doublestar.MatchUnvalidated(pattern+"/**", file)
	})
}
