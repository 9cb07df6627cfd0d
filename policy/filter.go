package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// Without returns the tags that match none of the regular expressions, in their
// order. It leaves tags unchanged.
func Without(tags, exclude []string) ([]string, error) {
	list, err := compileExclusions(exclude)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return list.match(tag) != nil }), nil
}

type exclusions []*regexp.Regexp

// defaultExclusion is the pattern that nearly every ImageRepository has. Running
// it as a regular expression would cost more than all the rest of a ranking.
var defaultExclusion = regexp.MustCompile(`^.*\.sig$`)

func compileExclusions(patterns []string) (exclusions, error) {
	list := make(exclusions, len(patterns))
	for i, pattern := range patterns {
		if pattern == defaultExclusion.String() {
			list[i] = defaultExclusion
			continue
		}
		re, err := compile("exclusion", pattern)
		if err != nil {
			return nil, err
		}
		list[i] = re
	}
	return list, nil
}

// match returns the first expression that matches tag, or nil.
func (list exclusions) match(tag string) *regexp.Regexp {
	for _, re := range list {
		mayMatch := re != defaultExclusion || strings.HasSuffix(tag, ".sig")
		if mayMatch && re.MatchString(tag) {
			return re
		}
	}
	return nil
}

func compile(what, pattern string) (*regexp.Regexp, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, reason.New(reason.InvalidRule, "%s '%s' is invalid: %v", what, pattern, err).
			WithFix("write it in RE2 syntax, which has no look-ahead or back-references").Err(err)
	}
	return re, nil
}

// extract returns the part of tag that is compared, and whether tag passes the filter.
func (p *Policy) extract(tag string) (string, bool) {
	switch {
	case p.pattern == nil:
		return tag, true
	case p.rule.Extract == "":
		return tag, p.pattern.MatchString(tag)
	}
	match := p.pattern.FindStringSubmatchIndex(tag)
	if match == nil {
		return tag, false
	}
	var buf [64]byte
	return string(p.pattern.ExpandString(buf[:0], p.rule.Extract, tag, match)), true
}

var groupReference = regexp.MustCompile(`\$\$|\$\{(\w+)\}|\$(\w+)`)

// checkExtract refuses an extract that names only groups that the pattern lacks:
// it would give every tag the same key. One that names a real group too still
// ranks as it does in Flux, with a warning.
func (p *Policy) checkExtract() error {
	known := false
	for _, match := range groupReference.FindAllStringSubmatch(p.rule.Extract, -1) {
		name := cmp.Or(match[1], match[2])
		index, err := strconv.Atoi(name)
		isNumbered := err == nil && index <= p.pattern.NumSubexp()
		switch {
		case name == "": // "$$" is a dollar sign
		case isNumbered || p.pattern.SubexpIndex(name) >= 0:
			known = true
		default:
			p.unknownGroup = name
		}
	}
	if p.unknownGroup != "" && !known {
		return p.missingGroup(reason.InvalidRule).Err(nil)
	}
	return nil
}

func (p *Policy) missingGroup(code reason.Code) reason.Reason {
	r := reason.New(code, "extract '%s' names the group %q, which the pattern '%s' does not have",
		p.rule.Extract, p.unknownGroup, p.rule.Pattern)
	var groups []string
	for i, name := range p.pattern.SubexpNames()[1:] {
		groups = append(groups, "${"+cmp.Or(name, strconv.Itoa(i+1))+"}")
	}
	if groups == nil {
		return r.WithFix("put (?P<%s>...) around the part to compare", p.unknownGroup)
	}
	return r.WithFix("use %s", strings.Join(groups, " or "))
}
