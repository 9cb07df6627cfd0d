package images

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestATagListStaysInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var list tagList
	var want []string
	for range 500 {
		tag := strconv.Itoa(random.IntN(300))
		if list.has(tag) != slices.Contains(want, tag) {
			t.Fatalf("has(%s) is wrong for %q", tag, list)
		}
		want = slices.Compact(slices.SortedFunc(slices.Values(append(want, tag)), func(a, b string) int { return strings.Compare(b, a) }))
		if list = list.with(tag); list != joinTags(want) {
			t.Fatalf("with %s: %q; want %q", tag, list, want)
		}
	}
}

func TestEveryNewTagLiesBeyondTheOldList(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	some := func() (list tagList) {
		for range random.IntN(6) {
			list = list.with(strconv.FormatInt(random.Int64N(12), 2))
		}
		return list
	}
	for range 5000 {
		old, list := some(), some()
		stretch := list.beyond(old)
		if slices.ContainsFunc(list.split(), func(tag string) bool { return !old.has(tag) && !stretch.has(tag) }) ||
			slices.ContainsFunc(stretch.split(), func(tag string) bool { return !list.has(tag) }) {
			t.Fatalf("%q beyond %q is %q", list, old, stretch)
		}
	}
	if got := tagList("9 8 7 6 5 4").beyond("9 8 6 5 4"); got != "7 6" {
		t.Errorf("one new tag gives the stretch %q", got)
	}
}
