package policy

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// The shapes of tags that people take for semantic versions.
var (
	shortVersion    = regexp.MustCompile(`^(v?\d+(\.\d+)?)(-[\w.-]+)?$`)
	embeddedVersion = regexp.MustCompile(`^(.*?)\d+\.\d+\.\d+(.*)$`)
	// counterSuffix is a real pre-release or a build counter, as against a variant such as "alpine".
	counterSuffix = regexp.MustCompile(`^(?i:\d|(alpha|beta|rc|pre|preview|dev|snapshot|nightly|canary)($|[^a-z]))`)
)

// padded reads a key that matches shortVersion as if its missing parts were zero.
func padded(key string) semanticVersion {
	core, _, _ := strings.Cut(key, "-")
	v, _ := parseVersion(core + padding(core))
	return v
}

func padding(core string) string { return strings.Repeat(".0", 2-strings.Count(core, ".")) }

// floor is the lower bound of a range that admits v.
func (v semanticVersion) floor() string {
	s := fmt.Sprintf("%d.%d.%d", v.core[0], v.core[1], v.core[2])
	if v.pre != "" {
		s += "-0"
	}
	return s
}

// withFilter adds a filter as the fix. Under a filter that already extracts, a
// second one would not help, so the advice stays general.
func withFilter(r reason.Reason, t parsedTag, pattern, extract string) reason.Reason {
	if t.key != t.tag {
		return r.WithFix("change filterTags so that it extracts a plain version, such as 1.2.3")
	}
	return r.WithFix("set filterTags {pattern: '%s', extract: '%s'}", pattern, extract)
}

func tooFewParts(t parsedTag) reason.Reason {
	match := shortVersion.FindStringSubmatch(t.key)
	parts, core := "one part", `v?\d+`
	if match[2] != "" {
		parts, core = "two parts", `v?\d+\.\d+`
	}
	r := reason.New(reason.TooFewParts, "%s has %s, and a semantic version needs three", t.subject(), parts)
	return withFilter(r, t, "^("+core+")"+regexp.QuoteMeta(match[3])+"$", "${1}"+padding(match[1]))
}

func preRelease(t parsedTag) reason.Reason {
	pre := t.version.pre
	r := reason.New(reason.PreRelease, "%s is a pre-release because of -%s, and the range does not admit it",
		t.subject(), pre)
	if counterSuffix.MatchString(pre) {
		return r.WithFix("end the range's lower bound in -0, as in '^%s'", t.version.floor())
	}
	return withFilter(r, t, `^(v?[\d.]+)-`+regexp.QuoteMeta(pre)+"$", "${1}")
}

func notAVersion(t parsedTag) reason.Reason {
	r := reason.New(reason.NotAVersion, "%s is not a semantic version", t.subject())
	match := embeddedVersion.FindStringSubmatch(t.key)
	if match == nil {
		return r.WithFix("to follow a tag like this, filter for it under an alphabetical or numerical policy")
	}
	prefix, rest := match[1], match[2]
	switch {
	case prefix != "" && prefix != "v":
		r.Message += fmt.Sprintf(": it starts with %q", prefix)
	case strings.HasPrefix(rest, "."):
		r.Message += ": it has more than three parts"
	case strings.Contains(rest, "_"):
		r.Message += `: it holds "_"`
	default:
		r.Message += fmt.Sprintf(": %q is not a valid suffix", rest)
	}
	tail := "$"
	if rest != "" {
		tail = ""
	}
	return withFilter(r, t, "^"+regexp.QuoteMeta(prefix)+`(\d+\.\d+\.\d+)`+tail, "${1}")
}
