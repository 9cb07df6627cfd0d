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

// beyond returns a stretch of l, outside which it has only tags that old has too.
func (l tagList) beyond(old tagList) tagList {
	both := min(len(l), len(old))
	head := sort.Search(both, func(n int) bool { return l[:n+1] != old[:n+1] })
	tail := sort.Search(both-head, func(n int) bool { return l[len(l)-n-1:] != old[len(old)-n-1:] })
	from := strings.LastIndexByte(string(l[:head]), ' ') + 1
	rest, _, _ := strings.Cut(string(l[len(l)-tail:]), " ")
	return l[from : len(l)-tail+len(rest)]
}
