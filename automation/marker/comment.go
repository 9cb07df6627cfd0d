package marker

import (
	"encoding/json"
	"errors"
	"regexp"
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
	at := commentSign.FindStringIndex(text)
	if at == nil {
		_, comment, _ = strings.Cut(text, "#")
		return comment, isMarker(comment, true)
	}
	comment = text[at[1]:]
	return comment, isMarker(comment, isBlank(text[:at[0]]))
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

	var fields map[string]string
	err := json.Unmarshal([]byte(comment), &fields)
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		m.problem = reason.New(reason.MarkerMalformed, "the marker is malformed: its JSON has a value that is not a string").
			WithFix(`put each value in quotes, as in "hold": "true"`)
		return m
	} else if err != nil {
		return malformed("the marker is malformed: it is not a JSON object of strings (%v)", err)
	}
	var found bool
	if m.setter, found = fields[key]; !found {
		return malformed("the marker has no key %q, in lower case", key)
	}
	if _, both := fields[imageKey]; both && m.kind == Chart {
		return malformed("the marker names both an image policy and a chart policy")
	}
	namespace, rest, _ := strings.Cut(m.setter, ":")
	policy, part, hasPart := strings.Cut(rest, ":")
	if namespace == "" || policy == "" {
		return malformed("%q does not name a namespace and a policy", m.setter)
	}
	m.namespace, m.policy, m.Part = namespace, policy, Part(part)
	for name, value := range fields {
		// Other keys are the user's own, but a misspelt hold must not be bumped.
		if _, isHold := nearest.Close(name, "hold"); !isHold || !strings.EqualFold(name, "hold") && value != "true" {
			continue
		}
		if !strings.EqualFold(name, "hold") || value != "true" && value != "false" {
			m.problem = reason.New(reason.MarkerMalformed, "the marker says %q: %q", name, value).WithFix(`write "hold": "true", or remove it`)
			return m
		}
		m.hold = m.hold || value == "true"
	}
	if hasPart {
		m.problem = checkPart(m.kind, m.Part)
	}
	return m
}

func checkPart(kind Kind, part Part) reason.Reason {
	if kind == Chart {
		return reason.New(reason.MarkerUnknownPart, "a chart marker has no part %q", part).WithFix("end it after the policy's name")
	}
	switch part {
	case Name, Tag, Digest, TagDigest:
		return reason.Reason{}
	}
	return reason.New(reason.MarkerUnknownPart, "%q is no part of an image reference", part).
		WithFix("use :name, :tag, :digest or :tag@digest, or none for the whole reference")
}
