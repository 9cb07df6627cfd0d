package plan

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestATagAndItsDigestMoveTogether(t *testing.T) {
	tag, sum := part("tag", "1.0.0"), part("digest", digest("1.0.0"))
	onHold := func(text string) string { return strings.Replace(text, `"}`, `", "hold": "true"}`, 1) }
	pair := func(files map[string]string) world { return world{files: files, tags: upTo2, reflects: true} }
	reverted := pair(map[string]string{"prod/sum.yaml": sum, "prod/web.yaml": tag})
	reverted.story = "1.2.0 1.0.0"
	halfBlocked := pair(map[string]string{"a/sum.yaml": sum, "a/tag.yaml": tag})
	halfBlocked.blocks = block("1.2.0", "a/tag.yaml")
	play(t, map[string]scene{
		"both": {pair(map[string]string{"a/sum.yaml": sum, "a/tag.yaml": tag}), ">@1.2.0 >1.2.0"},
		"a held tag": {pair(map[string]string{"a/sum.yaml": sum, "a/tag.yaml": onHold(tag)}),
			"MarkerHold MarkerHold"},
		"a held digest": {pair(map[string]string{"a/sum.yaml": onHold(sum), "a/tag.yaml": tag}),
			"MarkerHold MarkerHold"},
		"a reverted tag":  {reverted, "Reverted Reverted"},
		"two versions":    {halfBlocked, "NoDigest NoDigest"},
		"a tag elsewhere": {pair(map[string]string{"a/sum.yaml": onHold(sum), "b/tag.yaml": tag}), "MarkerHold >1.2.0"},
		"only the nearest": {pair(map[string]string{"a/sum.yaml": sum, "a/tag.yaml": tag, "b/tag.yaml": onHold(tag)}),
			">@1.2.0 >1.2.0 MarkerHold"},
	})
}

func TestTheAlarmForAVersionThatIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		world
		isGone bool
	}{
		"deleted":          {world{story: "1.3.0", tags: upTo2}, true},
		"a bare digest's":  {world{story: "@1.0.0 ^@1.3.0", tags: upTo2, reflects: true}, true},
		"a stale list":     {world{story: "1.3.0", tags: upTo2, unlisted: "1.3.0"}, false},
		"no answer":        {world{story: "1.3.0", tags: upTo2, down: true}, false},
		"left behind":      {world{story: "0.9.0", tags: upTo2}, false},
		"another registry": {world{story: "other.io/team/web:1.3.0", tags: upTo2}, false},
	} {
		if gone := c.plan(t).Gone; (len(gone) == 1 && gone[0].Tag == "1.3.0") != c.isGone || len(gone) > 1 {
			t.Errorf("%s: %+v", name, gone)
		}
	}
}

func TestHistoryIsReadNoFurtherThanNeeded(t *testing.T) {
	for story, want := range map[string]int{
		"0.1.0 ^0.2.0 ^1.2.0":       0,
		"0.1.0 ^0.2.0 ^1.0.0":       1,
		"0.1.0 ^0.2.0 ^1.0.0 1.1.0": 2,
	} {
		if got := (world{story: story, tags: upTo2}).plan(t).changesRead; got != want {
			t.Errorf("%s: %d changes were read, want %d", story, got, want)
		}
	}
}

func TestAFailedLookUpIsReported(t *testing.T) {
	r := world{story: "1.0.0@a", tags: upTo2, down: true}.plan(t)
	if failures := r.Failures(); len(failures) != 1 || failures[0].Policy != web || !r.Unsettled[web] {
		t.Errorf("%+v", failures)
	}
}

// Each shape has as many tags as markers, and each marker moves off a Block.
func TestCostIsLinearInMarkers(t *testing.T) {
	for name, pathOf := range map[string]func(int) string{
		"in one folder": func(i int) string { return fmt.Sprintf("apps/%d-", i) },
		"in many":       func(i int) string { return fmt.Sprintf("apps/%d/", i) },
	} {
		allocated := func(n int) uint64 {
			w := world{files: map[string]string{}, reflects: true, blocks: block("2.0.0")}
			tags := []string{"2.0.0"}
			for i := range n {
				tags = append(tags, fmt.Sprintf("1.%d.0", i))
				w.files[pathOf(i)+"tag.yaml"] = part("tag", "2.0.0")
				w.files[pathOf(i)+"sum.yaml"] = part("digest", digest("2.0.0"))
			}
			w.tags = strings.Join(tags, " ")
			in := w.input(t)
			for q := range Make(in).Questions {
				in.Answers[q] = w.answer(q)
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			moves := Make(in).Moves
			runtime.ReadMemStats(&after)
			if len(moves) != 2*n {
				t.Fatalf("%s: %d of %d markers move", name, len(moves), 2*n)
			}
			return after.TotalAlloc - before.TotalAlloc
		}
		if small, large := allocated(100), allocated(1000); large > 15*small {
			t.Errorf("%s: ten times the markers take %d times the memory", name, large/small)
		}
	}
}
