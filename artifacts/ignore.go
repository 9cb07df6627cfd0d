package artifacts

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/fluxcd/pkg/sourceignore/gitignore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tagtide/tagtide/reason"
)

// maxIgnoreFile bounds an ignore file, and all of one tree's .sourceignore files together.
const maxIgnoreFile = 1 << 20

var (
	defaultRules = sync.OnceValue(func() []gitignore.Pattern { return sourceignore.DefaultPatterns(nil) })
	gitRules     = sync.OnceValue(func() []gitignore.Pattern { return sourceignore.VCSPatterns(nil) })
)

// Ignore drops the paths that Flux leaves out of an artifact. Rules are in
// gitignore syntax and the last match wins: first the built-in ones, then each
// .sourceignore file from the root down, then rules. Git's own files are always
// among the built-in rules; media, archives and CI files only while there is no
// other rule. Each path is tested by itself, so "!" can bring back a file of an
// ignored directory.
func (t *Tree) Ignore(rules string) error {
	var (
		patterns []gitignore.Pattern
		total    int64
	)
	for _, dir := range t.paths() {
		file := path.Join(dir, sourceignore.IgnoreFile)
		if t.entries[file].isDir() {
			continue
		}
		if total += t.entries[file].size; total > maxIgnoreFile {
			return reason.New(reason.ArtifactTooLarge, "with %q, the ignore files are larger than %d MiB", file, maxIgnoreFile>>20).
				WithFix("make them smaller").Err(nil)
		}
		text, err := t.readFile(file, maxIgnoreFile)
		if err != nil {
			return err
		}
		patterns = append(patterns, parseRules(text, elements(dir))...)
	}
	patterns = append(patterns, parseRules([]byte(rules), nil)...)
	if len(patterns) == 0 {
		patterns = defaultRules()
	}
	matcher := gitignore.NewMatcher(slices.Concat(gitRules(), patterns))
	maps.DeleteFunc(t.entries, func(name string, e entry) bool {
		return name != root && matcher.Match(elements(name), e.isDir())
	})
	return nil
}

// parseRules reads rules that apply below dir.
func parseRules(text []byte, dir []string) []gitignore.Pattern {
	if len(text) == 0 {
		return nil
	}
	return sourceignore.ReadPatterns(transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop)), dir)
}

func elements(name string) []string {
	if name == root {
		return nil
	}
	return strings.Split(name, "/")
}
