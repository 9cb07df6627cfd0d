package images

import (
	"sort"
	"strings"
)

// tagList holds tags joined by spaces. That takes a third of the memory of a
// slice, gives the collector nothing to trace, and compares with ==.
type tagList string

func joinTags(tags []string) tagList { return tagList(strings.Join(tags, " ")) }

func (l tagList) split() []string {
	if l == "" {
		return nil
	}
	return strings.Split(string(l), " ")
}

// search returns the offset at which tag is, or belongs, in a list in a
// repository's order: descending by byte.
func (l tagList) search(tag string) (offset int, found bool) {
	return sort.Find(len(l), func(i int) int {
		start := strings.LastIndexByte(string(l[:i]), ' ') + 1
		there, _, _ := strings.Cut(string(l[start:]), " ")
		return strings.Compare(there, tag)
	})
}

func (l tagList) has(tag string) bool {
	_, found := l.search(tag)
	return found
}

// with returns the list with tag in its place.
func (l tagList) with(tag string) tagList {
	switch at, found := l.search(tag); {
	case found:
		return l
	case l == "":
		return tagList(tag)
	case at == len(l):
		return l + " " + tagList(tag)
	default:
		return l[:at] + tagList(tag) + " " + l[at:]
	}
}
