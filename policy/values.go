package policy

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// semanticVersion is a semantic version without its build metadata.
type semanticVersion struct {
	core [3]uint64
	pre  string
}

// parseVersion accepts what [semver.NewVersion] accepts, if it has two dots.
// That function runs a regular expression and allocates, which a million tags
// cannot afford; a fuzz test holds the two together.
func parseVersion(s string) (semanticVersion, bool) {
	if len(s) > semver.MaxVersionLen {
		return semanticVersion{}, false
	}
	var v semanticVersion
	suffix, parts := cutCore(strings.TrimPrefix(s, "v"), &v.core)
	hasTwoDots := parts == len(v.core) || strings.Count(s, ".") >= 2
	if parts == 0 || !hasTwoDots {
		return semanticVersion{}, false
	}
	if suffix == "" {
		return v, true
	}
	suffix, build, hasBuild := strings.Cut(suffix, "+")
	if hasBuild && !validIdentifiers(build, true) {
		return semanticVersion{}, false
	}
	if suffix == "" {
		return v, true
	}
	pre, hasPre := strings.CutPrefix(suffix, "-")
	if !hasPre || !validIdentifiers(pre, false) {
		return semanticVersion{}, false
	}
	v.pre = pre
	return v, true
}

// cutCore reads the one to three numbers with which s starts into core. It returns
// what follows them and how many there are, which is zero if they are malformed.
func cutCore(s string, core *[3]uint64) (suffix string, parts int) {
	for i := range core {
		value, digits := leadingNumber(s)
		if digits == 0 {
			return "", 0
		}
		core[i] = value
		rest, more := strings.CutPrefix(s[digits:], ".")
		if !more {
			return rest, i + 1
		}
		s = rest
	}
	return "", 0
}

// leadingNumber reads the digits with which s starts. It counts none if they overflow.
func leadingNumber(s string) (value uint64, digits int) {
	for ; digits < len(s) && isDigit(rune(s[digits])); digits++ {
		digit := uint64(s[digits] - '0')
		if value > (math.MaxUint64-digit)/10 {
			return 0, 0
		}
		value = value*10 + digit
	}
	return value, digits
}

func validIdentifiers(list string, leadingZeros bool) bool {
	for id := range strings.SplitSeq(list, ".") {
		if id == "" || strings.ContainsFunc(id, notIdentifier) {
			return false
		}
		isPadded := len(id) > 1 && id[0] == '0' && allDigits(id)
		if isPadded && !leadingZeros {
			return false
		}
	}
	return true
}

func notIdentifier(r rune) bool {
	return !isDigit(r) && !isLetter(r) && r != '-'
}

func isLetter(r rune) bool {
	isLower := 'a' <= r && r <= 'z'
	isUpper := 'A' <= r && r <= 'Z'
	return isLower || isUpper
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func allDigits(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return !isDigit(r) })
}

// parseUint does without strconv, whose errors are allocations.
func parseUint(s string) (uint64, bool) {
	value, digits := leadingNumber(s)
	return value, digits > 0 && digits == len(s)
}

func (v semanticVersion) compare(o semanticVersion) int {
	if c := slices.Compare(v.core[:], o.core[:]); c != 0 {
		return c
	}
	a, b := v.pre, o.pre
	if a == "" || b == "" {
		return strings.Compare(b, a) // a release is above its pre-releases
	}
	for a != "" && b != "" {
		var x, y string
		x, a, _ = strings.Cut(a, ".")
		y, b, _ = strings.Cut(b, ".")
		if c := compareIdentifiers(x, y); c != 0 {
			return c
		}
	}
	return strings.Compare(a, b)
}

func compareIdentifiers(a, b string) int {
	x, aIsNumber := parseUint(a)
	y, bIsNumber := parseUint(b)
	switch {
	case aIsNumber && bIsNumber:
		return cmp.Compare(x, y)
	case aIsNumber:
		return -1
	case bIsNumber:
		return 1
	}
	return strings.Compare(a, b)
}

// number is a decimal of any length, without leading or trailing zeros.
type number struct {
	sign            int
	whole, fraction string
}

// parseNumber knows no exponent, so that a commit hash such as 4721e83 is not
// taken for a very large number.
func parseNumber(s string) (number, bool) {
	n := number{sign: 1}
	if rest, negative := strings.CutPrefix(s, "-"); negative {
		s = rest
		n.sign = -1
	} else {
		s = strings.TrimPrefix(s, "+")
	}
	whole, fraction, _ := strings.Cut(s, ".")
	isEmpty := whole == "" && fraction == ""
	if isEmpty || !allDigits(whole) || !allDigits(fraction) {
		return number{}, false
	}
	n.whole = strings.TrimLeft(whole, "0")
	n.fraction = strings.TrimRight(fraction, "0")
	if n.whole == "" && n.fraction == "" {
		n.sign = 0
	}
	return n, true
}

func (n number) compare(o number) int {
	if n.sign != o.sign {
		return cmp.Compare(n.sign, o.sign)
	}
	return n.sign * cmp.Or(compareDigits(n.whole, o.whole), strings.Compare(n.fraction, o.fraction))
}

func compareDigits(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// compareAsPeopleDo is the natural order, without the "v" of a version. It ranks
// nothing: it tells which tags a person may have expected.
func compareAsPeopleDo(a, b string) int {
	return compareNaturally(trimV(a), trimV(b))
}

// compareNaturally reads each run of digits as a number.
func compareNaturally(a, b string) int {
	for a != "" && b != "" {
		x, y := leadingRun(a), leadingRun(b)
		c := strings.Compare(x, y)
		if allDigits(x) && allDigits(y) {
			c = compareDigits(x, y)
		}
		if c != 0 {
			return c
		}
		a, b = a[len(x):], b[len(y):]
	}
	return strings.Compare(a, b)
}

func trimV(s string) string {
	if len(s) > 1 && s[0] == 'v' && isDigit(rune(s[1])) {
		return s[1:]
	}
	return s
}

// leadingRun returns the digits, or the other bytes, with which s starts.
func leadingRun(s string) string {
	digits := isDigit(rune(s[0]))
	if end := strings.IndexFunc(s, func(r rune) bool { return isDigit(r) != digits }); end >= 0 {
		return s[:end]
	}
	return s
}
