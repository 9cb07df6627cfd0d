package ignore

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fluxcd/pkg/sourceignore"
	"pgregory.net/rapid"

	"github.com/tagtide/tagtide/reason"
)

func TestVerdictsAreFluxs(t *testing.T) {
	element := `(a|b|a\.x|b\.y|\*|\*\*|\*\.x|a\*|\?\.y|a\.\*|\[ab\]|\[a\.\]\.x|a\\\.x)`
	rule := rapid.StringMatching(`[!#]?/?(` + element + `/){0,2}` + element + `/? ?\r?`)
	name := rapid.SampledFrom([]string{"a", "b", "a.x", "b.x", "b.y", "a.b.x", ".x", "*.x"})
	rapid.Check(t, func(rt *rapid.T) {
		outer := strings.Join(rapid.SliceOf(rule).Draw(rt, "outer"), "\n")
		inner := strings.Join(rapid.SliceOf(rule).Draw(rt, "inner"), "\n")
		scopes := []Scope{{Rules: Parse(outer)}, {Rules: Parse(inner), Depth: 1}}
		for range 50 {
			elements, isDir := rapid.SliceOfN(name, 2, 4).Draw(rt, "path"), rapid.Bool().Draw(rt, "isDir")
			patterns := sourceignore.ReadPatterns(strings.NewReader(outer), nil)
			patterns = append(patterns, sourceignore.ReadPatterns(strings.NewReader(inner), elements[:1])...)
			got, err := new(Matcher).Match(t.Context(), scopes, elements, isDir)
			if want := sourceignore.NewMatcher(patterns).Match(elements, isDir); err != nil || got.Ignored != want {
				rt.Fatalf("%q: %+v, %v; Flux ignores it: %t", elements, got, err, want)
			}
		}
	})
}

func TestWorkFollowsThePaths(t *testing.T) {
	const count = 20_000
	for format, refused := range map[string]bool{"apps/old-%d/": false, "*.v%d": false, "*-%d-*": true} {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format+"\n", i)
		}
		var (
			matcher Matcher
			err     error
		)
		scopes := []Scope{{Rules: Parse(text.String())}}
		for i := 0; i < count && err == nil; i++ {
			_, err = matcher.Match(t.Context(), scopes, []string{"apps", fmt.Sprint(i), "a.yaml"}, false)
		}
		why, _ := reason.Of(err)
		if refused != (why.Code == reason.ArtifactTooLarge) || !refused && matcher.debt > 0 {
			t.Errorf("%s: %v, with %d tries more than the paths allow", format, err, matcher.debt)
		}
	}
}

func TestALongLineHidesNoLaterRule(t *testing.T) {
	scopes := []Scope{{Rules: Parse("# " + strings.Repeat("x", 100_000) + "\nsecret")}}
	if got, err := new(Matcher).Match(t.Context(), scopes, []string{"secret"}, false); err != nil || !got.Ignored {
		t.Errorf("verdict = %+v, %v", got, err)
	}
}
