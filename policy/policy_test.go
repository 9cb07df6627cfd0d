package policy_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

func compile(t testing.TB, rule policy.Rule) *policy.Policy {
	t.Helper()
	p, err := policy.New(rule)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

type order struct{ Order string }

type testCase struct {
	Name string
	Tags []string
	Spec struct {
		Policy struct {
			Semver                  struct{ Range string }
			Alphabetical, Numerical *order
		}
		FilterTags struct{ Pattern, Extract string }
	}
	Want string
}

func (c testCase) best(tags []string) (string, error) {
	spec := c.Spec.Policy
	rule := policy.Rule{Range: spec.Semver.Range, Pattern: c.Spec.FilterTags.Pattern, Extract: c.Spec.FilterTags.Extract}
	if o := cmp.Or(spec.Alphabetical, spec.Numerical); o != nil {
		rule.Kind, rule.Descending = policy.Alphabetical, o.Order == "desc"
		if o == spec.Numerical {
			rule.Kind = policy.Numerical
		}
	}
	p, err := policy.New(rule)
	if err != nil {
		return "", err
	}
	return p.Best(tags)
}

// The cases are model-labelled.
func TestCases(t *testing.T) {
	causes := map[string]string{
		"semver-only-suffixed-tags":          "4.2.1-2 is a pre-release",
		"semver-only-two-part":               "16.10 has two parts",
		"semver-invalid-range":               `range "latest" is invalid`,
		"numerical-non-numeric-tag":          "latest is not a number",
		"numerical-hyphen-in-extract":        `"20260102-080000") is not a number`,
		"numerical-hash-read-as-exponent":    "4721e83 is not a number",
		"extract-unknown-group-alphabetical": `names the group "date"`,
		"filter-matches-nothing":             "filter pattern",
		"empty-repository":                   "has no tags",
	}
	data, err := os.ReadFile("testdata/cases.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases []testCase
	if err := json.Unmarshal(data, &cases); err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			for range 10 {
				random.Shuffle(len(c.Tags), func(i, j int) { c.Tags[i], c.Tags[j] = c.Tags[j], c.Tags[i] })
				got, err := c.best(c.Tags)
				if got != c.Want || (err == nil) != (c.Want != "") {
					t.Fatalf("Best(%q) = %q, %v; want %q", c.Tags, got, err, c.Want)
				}
				if why, _ := reason.Of(err); err != nil && (why.Fix == "" || !strings.Contains(why.Message, cmp.Or(causes[c.Name], "?"))) {
					t.Fatalf("reason = %+v; want a fix, and the cause %q", why, causes[c.Name])
				}
			}
		})
	}
}

func TestInvalidRules(t *testing.T) {
	for want, rule := range map[string]policy.Rule{
		`range "" is invalid`:          {},
		"filter pattern '(' is":        {Range: "*", Pattern: "("},
		"exclusion '(?!a)' is":         {Range: "*", Exclude: []string{"(?!a)"}},
		`"1x", which the pattern`:      {Range: "*", Pattern: `(\d+)`, Extract: "$1x"},
		"put (?P<v>...) around":        {Range: "*", Pattern: `\d+`, Extract: "v$v"},
		"no rule of kind newest":       {Kind: "newest"},
		"only a semver rule has":       {Kind: policy.Numerical, Range: "1.x"},
		"always prefers the highest v": {Range: "*", Descending: true},
	} {
		_, err := policy.New(rule)
		if why, _ := reason.Of(err); why.Code != reason.InvalidRule || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%+v) = %v; want %q", rule, err, want)
		}
	}
}

var (
	filterFix = regexp.MustCompile(`\{pattern: '(.*)', extract: '(.*)'\}`)
	rangeFix  = regexp.MustCompile(`(?:to|as in) '(.*)'$`)
)

// Where a fix spells out a filter or a range, applying it must admit the tag.
func TestExplainNamesTheRuleAndAFixThatWorks(t *testing.T) {
	rule := policy.Rule{Range: "1.x", Exclude: []string{"-broken$"}}
	want := map[string]reason.Code{
		"1.4.0": reason.Selected, "1.3.0": reason.RanksLower, "1.04.0": reason.LostTie,
		"2.0.0": reason.NotInRange, "2.1.0-rc.1": reason.NotInRange,
		"1.5": reason.TooFewParts, "v1": reason.TooFewParts, "1.5-alpine3.20": reason.TooFewParts,
		"1.6.0-alpine": reason.PreRelease, "1.6.0-rc.1": reason.PreRelease, "1.6.0-2": reason.PreRelease,
		"V1.7.0": reason.NotAVersion, "release-1.7.0": reason.NotAVersion, "1.7.0.4": reason.NotAVersion,
		"1.7.0_b5": reason.NotAVersion, "1.7.0-0123": reason.NotAVersion, "latest": reason.NotAVersion,
		"1.8.0-broken": reason.TagExcluded, "sha256-" + strings.Repeat("ab", 32) + ".att": reason.SignatureTag,
	}
	var tags []string
	for tag := range want {
		tags = append(tags, tag)
	}
	candidates := compile(t, rule).Explain(tags)
	if len(candidates) != len(tags) || candidates[0].Tag != "1.4.0" {
		t.Fatalf("candidates = %v", candidates)
	}
	applied := 0
	for _, c := range candidates {
		if c.Code != want[c.Tag] || !strings.Contains(c.Message, c.Tag) {
			t.Errorf("%s: %+v; want %s", c.Tag, c.Reason, want[c.Tag])
		}
		fixed := rule
		if m := filterFix.FindStringSubmatch(c.Fix); m != nil {
			fixed.Pattern, fixed.Extract = m[1], m[2]
		} else if m := rangeFix.FindStringSubmatch(c.Fix); m != nil {
			fixed.Range = m[1]
		} else {
			continue
		}
		if applied++; !compile(t, fixed).Admits(c.Tag) {
			t.Errorf("%s is not admitted after: %s", c.Tag, c.Fix)
		}
	}
	if applied != 13 {
		t.Errorf("%d fixes were spelt out; want 13", applied)
	}
}

func TestExplainSurprisingOrders(t *testing.T) {
	for _, c := range []struct {
		rule                policy.Rule
		best, expected, why string
	}{
		{policy.Rule{Range: ">=0.0.0-0"}, "2.1.0-rc9", "2.1.0-rc10", "rc9 sorts above rc10"},
		{policy.Rule{Kind: policy.Alphabetical}, "build-9", "build-10", "as text"},
		{policy.Rule{Kind: policy.Numerical}, "1.9", "1.10", "decimal numbers"},
		{policy.Rule{Kind: policy.Numerical, Descending: true}, "7", "8", "order: desc"},
	} {
		tags := []string{c.expected, c.best}
		got := compile(t, c.rule).Explain(tags)[1]
		if got.Tag != c.expected || got.Code != reason.OrderSurprises || !strings.Contains(got.Message, c.why) {
			t.Errorf("got %+v; want %q", got, c.why)
		}
		if m := filterFix.FindStringSubmatch(got.Fix); m != nil {
			if best, _ := compile(t, policy.Rule{Range: ">=0.0.0-0", Pattern: m[1], Extract: m[2]}).Best(tags); best != c.expected {
				t.Errorf("after %q the best is %q", got.Fix, best)
			}
		}
	}
}

func TestWarning(t *testing.T) {
	descending := policy.Rule{Kind: policy.Alphabetical, Descending: true}
	for _, c := range []struct {
		rule   policy.Rule
		chosen string
		want   reason.Code
	}{
		{descending, "v1.0.0", reason.OldestFirst},
		{descending, "2026-01-01", reason.OldestFirst},
		{descending, "build-7", reason.OldestFirst},
		{descending, "latest", ""},
		{descending, "0b7c9fa", ""},
		{policy.Rule{Kind: policy.Alphabetical}, "1.0.0", ""},
		{policy.Rule{Kind: policy.Alphabetical, Pattern: `(?P<day>\d+)-(?P<sha>\w+)`, Extract: "$date-$sha"}, "1-a", reason.UnknownGroup},
	} {
		if got, ok := compile(t, c.rule).Warning(c.chosen); got.Code != c.want || ok != (c.want != "") {
			t.Errorf("%+v, %s: got %v; want %q", c.rule, c.chosen, got, c.want)
		}
	}
}

func TestChartReadsUnderscoreAsPlus(t *testing.T) {
	got, err := compile(t, policy.Rule{Range: "1.x", Chart: true}).Best([]string{"1.2.0", "1.3.0_build.5"})
	if got != "1.3.0_build.5" {
		t.Errorf("Best = %q, %v", got, err)
	}
}

func TestEqualVersions(t *testing.T) {
	days := map[string]int64{"1.0.0+9": 1, "1.0.0+10": 2, "1.0.0+11": 1, "0.9.0": 3}
	published := func(tag string) time.Time { return time.Unix(days[tag]*86400, 0) }
	image := compile(t, policy.Rule{Range: "*"})
	chart := compile(t, policy.Rule{Range: "*", Chart: true})
	for _, c := range []struct {
		policy *policy.Policy
		want   []string
		why    string
	}{
		{chart.ByDate(published), []string{"1.0.0+10", "1.0.0+11", "1.0.0+9", "0.9.0"}, "published later"},
		{chart, []string{"1.0.0+11", "1.0.0+10", "1.0.0+9", "v1.0.0", "1.0.0"}, "build metadata is higher"},
		{chart, []string{"1.0.0_up2.10.0", "1.0.0_up2.9.1"}, "build metadata is higher"},
		{image, []string{"1.0.0+9", "1.0.0+11", "1.0.0+10"}, "the same way"},
	} {
		tags := slices.Sorted(slices.Values(c.want))
		ranking, err := c.policy.Rank(tags)
		if err != nil {
			t.Fatal(err)
		}
		if got := slices.Collect(ranking); !slices.Equal(got, c.want) {
			t.Errorf("Rank = %q; want %q", got, c.want)
		}
		first, second := c.want[0], c.want[1]
		if c.policy.Compare(first, second) <= 0 || !c.policy.Ties(first, second) {
			t.Errorf("%s does not win a tie with %s", first, second)
		}
		if got := c.policy.Explain(tags)[1]; got.Tag != second || !strings.Contains(got.Message, c.why) {
			t.Errorf("Explain = %+v; want %s, %q", got, second, c.why)
		}
	}
	if chart.Ties("1.0.0", "1.0.0-rc.1") || chart.Ties("latest", "latest") {
		t.Error("unequal or unreadable versions tie")
	}
}

func TestWithout(t *testing.T) {
	tags := []string{"b", "a.sig", "a.sig.x", "dev-1"}
	got, err := policy.Without(tags, []string{`^.*\.sig$`, "dev"})
	if err != nil || !slices.Equal(got, []string{"b", "a.sig.x"}) || tags[1] != "a.sig" {
		t.Errorf("Without = %q, %v; tags = %q", got, err, tags)
	}
}

func randomTags(random *rand.Rand, n int) []string {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	tags := make([]string, n)
	for i := range tags {
		tags[i] = fmt.Sprintf("%s%d.%s%d%s%s", pick("", "", "v", "r-"), random.IntN(3), pick("", "", "0"), random.IntN(12),
			pick("", ".0", ".1", ".10"), pick("", "", "-rc.2", "-rc.10", "-rc9", "-1", "_4"))
	}
	slices.Sort(tags)
	tags = slices.Compact(tags)
	random.Shuffle(len(tags), func(i, j int) { tags[i], tags[j] = tags[j], tags[i] })
	return tags
}

// Best, Rank, Admits, Compare and Explain are five views of one total order.
func TestViewsAgree(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, rule := range []policy.Rule{
		{Range: "1.x"}, {Range: ">=0.5.0-0 <2"}, {Range: "0.3 - 1.4", Chart: true}, {Range: "*", Pattern: `\d+\.\d+`, Extract: "$0.0"},
		{Kind: policy.Alphabetical, Exclude: []string{"^r"}}, {Kind: policy.Alphabetical, Descending: true, Pattern: `\.(\d+)`, Extract: "$1"},
		{Kind: policy.Numerical, Pattern: `\d+\.\d+`, Extract: "$0"}, {Kind: policy.Numerical, Descending: true, Pattern: `^[\d]+\.\d+$`},
	} {
		p := compile(t, rule)
		for range 100 {
			tags := randomTags(random, random.IntN(60))
			want := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !p.Admits(tag) })
			slices.SortFunc(want, func(a, b string) int { return p.Compare(b, a) })
			ranking, err := p.Rank(tags)
			if len(want) == 0 {
				if !errors.Is(err, policy.ErrNoMatch) {
					t.Fatalf("%s on %q: err = %v", p, tags, err)
				}
				continue
			}
			if got := slices.Collect(ranking); !slices.Equal(got, want) {
				t.Fatalf("%s: Rank = %q; want %q", p, got, want)
			}
			for i, c := range p.Explain(tags)[:len(want)] {
				if c.Tag != want[i] || i > 0 && (p.Compare(want[0], c.Tag) <= 0 || p.Compare(c.Tag, want[i-1]) >= 0) {
					t.Fatalf("%s: %s is out of order in %q", p, c.Tag, want)
				}
			}
		}
	}
}

func BenchmarkRanking(b *testing.B) {
	p := compile(b, policy.Rule{Range: ">=1.0.0", Exclude: []string{`^.*\.sig$`}})
	for _, n := range []int{500, 100_000} {
		tags := make([]string, n)
		for i := range tags {
			tags[i] = fmt.Sprintf("1.%d.%d", i/10, i%10)
		}
		slices.Sort(tags)
		slices.Reverse(tags)
		for _, top := range []int{1, 20} {
			b.Run(fmt.Sprintf("tags=%d/top=%d", n, top), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					ranking, err := p.Rank(tags)
					if err != nil {
						b.Fatal(err)
					}
					left := top
					for range ranking {
						if left--; left == 0 {
							break
						}
					}
				}
			})
		}
	}
}
