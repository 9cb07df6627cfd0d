package usertemplate

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A loop that builds a text with `$s = printf "%s- %s\n" $s .` would copy all of it in
// every round. So a run keeps room behind the long texts that it made last.
const (
	longTextBytes = 4 << 10
	growingTexts  = 8
)

// hasIndex matches a verb such as %[1]s.
var hasIndex = regexp.MustCompile(`\[\d+\]`)

func (r *run) printf(format string, args ...any) string {
	plainStart := strings.HasPrefix(format, "%s") || strings.HasPrefix(format, "%v")
	mayReuseArguments := hasIndex.MatchString(format)
	if !plainStart || mayReuseArguments {
		return fmt.Sprintf(format, args...)
	}
	return r.continuing(func(args ...any) string { return fmt.Sprintf(format, args...) })(args...)
}

// continuing speeds up a function whose result starts with its first argument.
func (r *run) continuing(function func(...any) string) func(...any) string {
	return func(args ...any) string {
		if len(args) == 0 {
			return function()
		}
		start, _ := args[0].(string)
		if len(start) < longTextBytes {
			return function(args...)
		}
		text := r.builderOf(start)
		text.WriteString(function(append([]any{""}, args[1:]...)...))
		return text.String()
	}
}

// builderOf returns a builder that holds text. Writing to it changes no string that exists.
func (r *run) builderOf(text string) *strings.Builder {
	for _, builder := range r.growing {
		if builder.String() == text { // at once, if text came from there
			return builder
		}
	}
	builder := new(strings.Builder)
	builder.WriteString(text)
	r.growing = append(r.growing, builder)
	if len(r.growing) > growingTexts {
		r.growing = slices.Delete(r.growing, 0, 1)
	}
	return builder
}
