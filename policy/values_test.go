package policy

import (
	"math/big"
	"regexp"
	"strings"
	"testing"

	"github.com/Masterminds/semver/v3"
)

func FuzzVersionsAgreeWithTheLibrary(f *testing.F) {
	seeds := []string{
		"1.2.3", "v1.2.3", "V1.2.3", "vv1.2.3", "1.2", "1.2-rc.1", "1-a.b.c", "1.2.3.4", "2024.01.05", "1.2.3-0123", "1.2.3-0a",
		"1.2.3-", "1.2.3-a..b", "1.2.3+01", "1.2.3+", "1+a.b-c.d", "1.2.3-rc.9", "1.2.3-rc.10", "1.2.3-rc", "1.2.3--", "1..3",
		"1.2.3_4", "1.2.18446744073709551616", "1.2.3-18446744073709551616", "1.2.3-é", "1.2.3\n",
		"1.2.18446744073709551615", "1.2.3-18446744073709551615", "1.2.000000000000000000000007",
	}
	for i, a := range seeds {
		f.Add(a, seeds[(i+1)%len(seeds)])
		f.Add(a, "1.2.3-rc.2")
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		parse := func(s string) (semanticVersion, *semver.Version) {
			got, ok := parseVersion(s)
			want, err := semver.NewVersion(s)
			if ok != (err == nil && strings.Count(s, ".") >= 2) {
				t.Fatalf("parseVersion(%q) = %t; the library says %v", s, ok, err)
			}
			if !ok {
				return got, nil
			}
			if got != (semanticVersion{[3]uint64{want.Major(), want.Minor(), want.Patch()}, want.Prerelease()}) {
				t.Fatalf("parseVersion(%q) = %v; want %v", s, got, want)
			}
			return got, want
		}
		x, wantX := parse(a)
		y, wantY := parse(b)
		if wantX != nil && wantY != nil && x.compare(y) != wantX.Compare(wantY) {
			t.Fatalf("compare(%q, %q) = %d", a, b, x.compare(y))
		}
	})
}

func FuzzNumbersAgreeWithExactArithmetic(f *testing.F) {
	seeds := []string{"0", "-0.0", "007", "7.", "1.10", "1.9", ".5", "-1", "-1.5", "+2", ".", "1e3", "1_0", "inf", "1767312000000000001", "1767312000000000002"}
	for i, a := range seeds {
		f.Add(a, seeds[(i+1)%len(seeds)])
	}
	decimal := regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)$`)
	f.Fuzz(func(t *testing.T, a, b string) {
		x, xOK := parseNumber(a)
		y, yOK := parseNumber(b)
		if xOK != decimal.MatchString(a) {
			t.Fatalf("parseNumber(%q) = %t", a, xOK)
		}
		if !xOK || !yOK {
			return
		}
		wantX, _ := new(big.Rat).SetString(a)
		wantY, _ := new(big.Rat).SetString(b)
		if got := x.compare(y); got != wantX.Cmp(wantY) {
			t.Fatalf("compare(%q, %q) = %d", a, b, got)
		}
	})
}

func FuzzEveryTagGetsAReason(f *testing.F) {
	f.Add("1.2-alpine", "v1.2.3-rc10")
	f.Add("99999999999999999999.1", "\xff1.2.3.")
	p, err := New(Rule{Range: "1.x"})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		tags := []string{a, b}
		for _, c := range p.Explain(tags) {
			if c.Code == "" || c.Message == "" {
				t.Fatalf("no reason for %q", c.Tag)
			}
		}
		if _, err := p.Best(tags); (err == nil) != (p.Admits(a) || p.Admits(b)) {
			t.Fatalf("Best(%q) = %v", tags, err)
		}
	})
}
