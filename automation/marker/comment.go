package marker

import (
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/support/nearest"
	"github.com/tagtide/tagtide/reason"
)

const (
	imageKey = "$imagepolicy"
	chartKey = "$chartpolicy"
)

var (
	// attempt matches a comment that is meant as a marker, well formed or not,
	// and not one that merely speaks of markers.
	attempt = regexp.MustCompile(`(?i)\{\W*\$(image|chart)policy|\$(image|chart)policy[\\"'“”‘’]*\s*[:=]`)
	// opening matches an attempt that is the whole of its comment.
	opening = regexp.MustCompile(`(?i)^[\s\p{Zs}]*(\{[^#]*|["']?)\$(image|chart)policy`)
	// commentSign matches what opens a comment in any of the formats.
	commentSign = regexp.MustCompile(`(^|\s)(#+|//)`)
	// signless captures a marker that ends a line behind a value, with no sign or an unknown one.
	signless = regexp.MustCompile(`[^\s:=,(\[-]\s*(\{\s*"\$(?:image|chart)policy"[^{}]*\})\s*$`)
)

// isMarker reports whether a comment is meant as a marker. One that has a line
// to itself must open with the marker: otherwise it is prose, or a line that
// was commented out.
func isMarker(comment string, ownLine bool) bool {
	return attempt.MatchString(comment) && (!ownLine || opening.MatchString(comment))
}

// apparentMarker returns what looks like a marker in a line that no parser has
// split into value and comment.
func apparentMarker(text string) (comment string, ok bool) {
	if at := commentSign.FindStringIndex(text); at != nil {
		comment = text[at[1]:]
		return comment, isMarker(comment, isBlank(text[:at[0]]))
	}
	if match := signless.FindStringSubmatch(text); match != nil {
		return match[1], true
	}
	_, comment, _ = strings.Cut(text, "#")
	return comment, isMarker(comment, true)
}

func isBlank(s string) bool { return strings.TrimSpace(s) == "" }

// parseComment reads a marker's JSON. It sets problem if that is not valid.
func parseComment(comment string) Marker {
	m := Marker{kind: Image}
	key := imageKey
	if strings.Contains(strings.ToLower(comment), chartKey) {
		m.kind, key = Chart, chartKey
	}
	malformed := func(format string, args ...any) Marker {
		m.problem = reason.New(reason.MarkerMalformed, format, args...).
			WithFix(`write {%q: "namespace:policy"}, with nothing else in the comment`, key)
		return m
	}
	if len(comment) > maxTextBytes {
		return malformed("the marker is longer than the limit of %d KiB", maxTextBytes>>10)
	}

	var fields map[string]string
	err := json.Unmarshal([]byte(comment), &fields)
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		m.problem = reason.New(reason.MarkerMalformed,
			"the marker is malformed: its JSON has a value that is not a string").
			WithFix(`put each value in quotes, as in "hold": "true"`)
		return m
	} else if err != nil {
		return malformed("the marker is malformed: it is not a JSON object of strings (%v)", err)
	}
	setter, found := fields[key]
	if !found {
		return malformed("the marker has no key %q, in lower case", key)
	}
	m.setter = setter
	if _, both := fields[imageKey]; both && m.kind == Chart {
		return malformed("the marker names both an image policy and a chart policy")
	}
	namespace, rest, _ := strings.Cut(setter, ":")
	policy, part, hasPart := strings.Cut(rest, ":")
	if namespace == "" || policy == "" {
		return malformed("%q does not name a namespace and a policy", setter)
	}
	m.namespace, m.policy, m.Part = namespace, policy, Part(part)
	delete(fields, key)
	m.hold, m.problem = readHold(fields)
	if hasPart && m.problem.Code == "" {
		m.problem = checkPart(m.kind, m.Part)
	}
	return m
}

// readHold passes over the user's own keys, but a misspelt hold must not be bumped.
func readHold(fields map[string]string) (hold bool, problem reason.Reason) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value := fields[name]
		isHold := strings.EqualFold(name, "hold")
		_, isNearHold := nearest.Close(name, "hold")
		isMisspelt := !isHold && isNearHold && value == "true"
		hasBadValue := isHold && value != "true" && value != "false"
		if isMisspelt || hasBadValue {
			return false, reason.New(reason.MarkerMalformed, "the marker says %q: %q", name, value).
				WithFix(`write "hold": "true", or remove it`)
		}
		hold = hold || isHold && value == "true"
	}
	return hold, reason.Reason{}
}

func checkPart(kind Kind, part Part) reason.Reason {
	if kind == Chart {
		return reason.New(reason.MarkerUnknownPart, "a chart marker has no part %q", part).
			WithFix("end it after the policy's name")
	}
	switch part {
	case Name, Tag, Digest, TagDigest:
		return reason.Reason{}
	}
	return reason.New(reason.MarkerUnknownPart, "%q is no part of an image reference", part).
		WithFix("use :name, :tag, :digest or :tag@digest, or none for the whole reference")
}
