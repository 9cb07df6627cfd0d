// Package ignore decides which paths Flux's ignore rules leave out.
//
// Flux's own library judges each rule, but would try every rule on every path.
// Here a rule is filed under a name or an extension that it needs, and is tried
// only on the paths that have it.
package ignore

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore/gitignore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tagtide/tagtide/reason"
)

// Rules that cannot be filed apart may still be many. A [Matcher] tries at most
// triesPerPath of them on the average path, after the first freeTries. A try
// counts once for each element of its path.
const (
	triesPerPath = 200
	freeTries    = 10_000_000
)

// anyPath files the rules that need no particular name.
const anyPath = ""

// Rules are the lines of one ignore file, in gitignore syntax.
type Rules struct {
	patterns []gitignore.Pattern
	// filed lists indexes of patterns, in rising order, by what a path must have.
	filed map[string][]int
	// lastNegation is the index of the last rule that starts with "!", or -1.
	lastNegation int
}

// Parse reads rules, and honours a byte order mark.
func Parse(text string) *Rules {
	text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text) // its decoders replace what is invalid
	r := &Rules{filed: map[string][]int{}, lastNegation: -1}
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		if strings.HasPrefix(line, "#") || strings.TrimSpace(line) == "" {
			continue
		}
		if strings.HasPrefix(line, "!") {
			r.lastNegation = len(r.patterns)
		}
		key := r.rarestKey(line)
		r.filed[key] = append(r.filed[key], len(r.patterns))
		r.patterns = append(r.patterns, gitignore.ParsePattern(line, nil))
	}
	return r
}

// Empty reports whether there is no rule.
func (r *Rules) Empty() bool { return len(r.patterns) == 0 }

// rarestKey returns the least used of the names and extensions that a rule needs.
func (r *Rules) rarestKey(rule string) string {
	rarest := anyPath
	for element := range strings.SplitSeq(strings.TrimRight(strings.TrimPrefix(rule, "!"), " "), "/") {
		key := keyOf(element)
		if key == anyPath {
			continue
		}
		if rarest == anyPath || len(r.filed[key]) < len(r.filed[rarest]) {
			rarest = key
		}
	}
	return rarest
}

// keyOf returns what one element of a rule demands of a path's element.
func keyOf(element string) string {
	switch extension := path.Ext(element); {
	case strings.ContainsAny(element, `[\`):
		return anyPath
	case !strings.ContainsAny(element, "*?"):
		return element
	case extension != "" && !strings.ContainsAny(extension, "*?"):
		return "*" + extension
	}
	return anyPath
}

// keysOf returns the keys of all the rules that may match a path.
func keysOf(elements []string) []string {
	keys := append([]string{anyPath}, elements...)
	for _, element := range elements {
		if extension := path.Ext(element); extension != "" {
			keys = append(keys, "*"+extension)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// A Scope is rules that apply below a directory, which lies Depth elements below the root.
type Scope struct {
	Rules *Rules
	Depth int
}

// A Verdict is what the rules say of a path.
type Verdict struct {
	Ignored bool
	// Final is set if no later rule could bring back anything below an ignored path.
	Final bool
}

// A Matcher judges the paths of one tree, and bounds the work that this takes.
type Matcher struct {
	// debt is the tries that were made, less those that the paths allowed.
	debt int
}

// Match judges a path by scopes, which are its ancestors'. The last match wins.
func (m *Matcher) Match(ctx context.Context, scopes []Scope, elements []string, isDir bool) (Verdict, error) {
	m.debt -= triesPerPath * len(elements)
	final := true
	for _, scope := range slices.Backward(scopes) {
		index, result, err := m.lastMatch(ctx, scope.Rules, elements[scope.Depth:], isDir)
		if err != nil {
			return Verdict{}, err
		}
		final = final && scope.Rules.lastNegation <= index
		if result != gitignore.NoMatch {
			ignored := result == gitignore.Exclude
			return Verdict{Ignored: ignored, Final: ignored && final}, nil
		}
	}
	return Verdict{}, nil
}

// lastMatch returns the index of the last rule that matches, or -1.
func (m *Matcher) lastMatch(
	ctx context.Context, rules *Rules, elements []string, isDir bool,
) (int, gitignore.MatchResult, error) {
	last, verdict := -1, gitignore.NoMatch
	if rules.Empty() {
		return last, verdict, nil
	}
	for _, key := range keysOf(elements) {
		for _, index := range slices.Backward(rules.filed[key]) {
			if index < last {
				break
			}
			if err := m.spend(ctx, elements); err != nil {
				return last, verdict, err
			}
			if result := rules.patterns[index].Match(elements, isDir); result != gitignore.NoMatch {
				last, verdict = index, result
			}
		}
	}
	return last, verdict, nil
}

func (m *Matcher) spend(ctx context.Context, elements []string) error {
	m.debt += len(elements)
	if m.debt > freeTries {
		return reason.New(reason.ArtifactTooLarge,
			"more than %d ignore rules have to be tried on each path, as on %.200q",
			triesPerPath, path.Join(elements...)).
			WithFix("use fewer rules with wildcards").Err(nil)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}
