package upstream

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestTagsStayInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var list Tags
	var want []string
	for range 500 {
		tag := strconv.Itoa(random.IntN(300))
		if list.Has(tag) != slices.Contains(want, tag) {
			t.Fatalf("Has(%s) is wrong for %q", tag, list)
		}
		want = slices.Compact(slices.SortedFunc(slices.Values(append(want, tag)), func(a, b string) int { return strings.Compare(b, a) }))
		if list = list.with(tag); list != NewTags(want) {
			t.Fatalf("with %s: %q; want %q", tag, list, want)
		}
	}
}

func TestEveryNewTagLiesBeyondTheOldList(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	some := func() (list Tags) {
		for range random.IntN(6) {
			list = list.with(strconv.FormatInt(random.Int64N(12), 2))
		}
		return list
	}
	for range 5000 {
		old, list := some(), some()
		stretch := list.Beyond(old)
		if slices.ContainsFunc(list.All(), func(tag string) bool { return !old.Has(tag) && !stretch.Has(tag) }) ||
			slices.ContainsFunc(stretch.All(), func(tag string) bool { return !list.Has(tag) }) {
			t.Fatalf("%q beyond %q is %q", list, old, stretch)
		}
	}
	if got := Tags("9 8 7 6 5 4").Beyond("9 8 6 5 4"); got != "7 6" {
		t.Errorf("one new tag gives the stretch %q", got)
	}
}

func TestTagsAreFoundWhateverOrderTheyCameIn(t *testing.T) {
	given := []string{"1.0.0", "1.1.0", "1.0.0+9", "2.0.0", "1.1.0"}
	tags := NewTags(given)
	for _, tag := range given {
		if !tags.Has(tag) {
			t.Errorf("%q lacks %s", tags, tag)
		}
	}
	if tags.Len() != 4 {
		t.Errorf("%q has %d tags", tags, tags.Len())
	}
}
