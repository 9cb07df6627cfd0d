package scaffold

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

const alphabetical = policy.Alphabetical

// rule is a proposed policy.
type rule struct {
	policy.Rule
	// followDigest follows one tag as it is pushed again.
	followDigest bool
	// label goes into the policy's name, and summary is shown to people.
	label, summary string
}

func (r rule) compile() (*policy.Policy, error) { return policy.New(r.Rule) }

var (
	// versionTag captures a tag's prefix, numbers and suffix.
	versionTag = regexp.MustCompile(`^((?:[A-Za-z][\w]*[-_])*[vV]?)([0-9]+(?:\.[0-9]+)*)((?:[-_+.].+)?)$`)
	// oneOff matches suffixes that the next release will not share.
	oneOff = regexp.MustCompile(`(?i)[-_.](alpha|beta|rc|pre|preview|dev|snapshot|nightly)([-_.0-9]|$)` +
		`|[-_.]g?[0-9a-f]{7,}([-_.]|$)`)
	// rebuild matches a suffix that ends in a count of rebuilds, such as -debian-12-r3.
	rebuild = regexp.MustCompile(`^(.*-(?:r|ls)|-)[0-9]+$`)
)

// cautiousRule admits tags of the same form as the current one, with the same
// major version, or the same minor version below 1.0.
func cautiousRule(found *finding) (rule, reason.Reason) {
	undecided := func(why string) (rule, reason.Reason) {
		return rule{}, reason.New(reason.NoCautiousRule, "%s %s", marker.Ref{Name: found.name, Tag: found.tag}, why).
			WithFix("use a full version and run init again, or write a policy and a marker for it")
	}
	tag := found.tag
	if found.kind == marker.Chart {
		tag, _, _ = strings.Cut(strings.ReplaceAll(tag, "_", "+"), "+")
	}
	parts := versionTag.FindStringSubmatch(tag)
	if tag == "" {
		return undecided("has no tag")
	} else if parts == nil {
		return undecided("is not at a version")
	}
	prefix, numbers, suffix := parts[1], strings.Split(parts[2], "."), parts[3]
	major, err := strconv.Atoi(numbers[0])
	switch {
	case oneOff.MatchString(suffix):
		return undecided("is a pre-release or the build of one commit")
	case len(numbers) == 1 || len(numbers) == 2 && major == 0:
		return undecided("has no number that a cautious policy could raise")
	case err != nil || len(numbers) > 4:
		return undecided("is not at a version")
	}

	series := strconv.Itoa(major)
	if major == 0 {
		series = "0." + numbers[1]
	}
	r := rule{label: series + suffix, summary: prefix + series + ".x" + suffix}
	r.Range = series + ".x"
	r.Chart = found.kind == marker.Chart
	if !r.Chart || suffix != "" {
		r.filter(prefix, len(numbers), suffix)
	}
	if counted := rebuild.FindStringSubmatch(suffix); counted != nil && strings.Contains(r.Extract, "$build") {
		r.label = series + counted[1]
		r.summary = prefix + series + ".x" + counted[1] + "N"
	}
	if compiled, err := r.compile(); err != nil || !compiled.Admits(found.tag) {
		return undecided("is not at a version")
	}
	return r, reason.Reason{}
}

// filter admits only tags of one form, and turns them into semantic versions.
// A fourth number, or a count of rebuilds, is ranked as a pre-release's number.
func (r *rule) filter(prefix string, numbers int, suffix string) {
	const three = `\d+\.\d+\.\d+`
	before, after := "^"+regexp.QuoteMeta(prefix), regexp.QuoteMeta(suffix)+"$"
	counted := rebuild.FindStringSubmatch(suffix)
	switch {
	case numbers == 2:
		r.Pattern = before + `(?P<version>\d+\.\d+)` + after
		r.Extract = "$version.0"
	case numbers == 4:
		r.Pattern = before + `(?P<version>` + three + `)\.0*(?P<build>\d+)` + after
		r.Extract = "$version-$build"
	case counted != nil:
		r.Pattern = before + `(?P<version>` + three + `)` + regexp.QuoteMeta(counted[1]) + `0*(?P<build>\d+)$`
		r.Extract = "$version-$build"
	case suffix == "" && (prefix == "" || prefix == "v"):
		r.Pattern = before + three + after
	default:
		r.Pattern = before + `(?P<version>` + three + `)` + after
		r.Extract = "$version"
	}
	if strings.Contains(r.Extract, "$build") {
		r.Range = fmt.Sprintf("%s-0", r.Range)
	}
}
