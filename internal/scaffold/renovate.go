package scaffold

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
	"github.com/titanous/json5"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

var (
	renovateConfigs = []string{
		"renovate.json", "renovate.json5", ".github/renovate.json", ".github/renovate.json5",
		".gitlab/renovate.json", ".gitlab/renovate.json5", ".renovaterc", ".renovaterc.json", ".renovaterc.json5",
	}
	// renovateComment is how a value is handed to one of Renovate's custom managers.
	renovateComment = regexp.MustCompile(`^\s*#\s*renovate:`)

	// managersOf names Renovate's managers by the files that they read. The last
	// ones read what their settings, or a preset's, tell them to.
	managersOf = []struct {
		file  *regexp.Regexp
		names []string
	}{
		{dockerfileName, []string{"dockerfile"}},
		{regexp.MustCompile(`^(docker-)?compose`), []string{"docker-compose"}},
		{regexp.MustCompile(`^(Chart|requirements)\.`), []string{"helmv3", "helm-requirements"}},
		{regexp.MustCompile(`^helmfile`), []string{"helmfile"}},
		{regexp.MustCompile(`(?i)^kustomization`), []string{"kustomize"}},
		{regexp.MustCompile(`values`), []string{"helm-values"}},
		{regexp.MustCompile(``), []string{"kubernetes", "flux", "argocd", "helm-values"}},
	}
)

// renovateConfig holds the settings that keep Renovate away from a file.
type renovateConfig struct {
	Enabled                                    bool
	EnabledManagers, IgnorePaths, IncludePaths []string
}

// renovateWarnings names the newly marked values that Renovate manages. Presets
// are kept elsewhere and may hand it any file, so a value counts unless the
// repository's own configuration rules it out.
func (s *surveyor) renovateWarnings(marked []Mark) []Note {
	var config renovateConfig
	var origin objects.Origin
	if i := slices.IndexFunc(renovateConfigs, s.exists); i >= 0 {
		origin.File, config.Enabled = renovateConfigs[i], true
		// What cannot be read rules nothing out.
		_ = json5.Unmarshal(bytes.TrimPrefix(s.head(origin.File, maxFileBytes), []byte(yamltext.BOM)), &config)
	}
	var notes []Note
	var shared []string
	for _, m := range marked {
		if s.hasRenovateComment(m.Origin) && (origin.File == "" || config.covers(m.File)) {
			notes = append(notes, Note{m.Origin, reason.New(reason.OtherUpdater, "the comment above has Renovate update %s too", m.Source).
				WithFix("remove that comment, or the marker")})
		} else if config.covers(m.File) && config.hasManagerFor(m.File) {
			shared = append(shared, m.File)
		}
	}
	const maxNamed = 5
	if shared = slices.Compact(shared); len(shared) > maxNamed {
		shared = append(shared[:maxNamed], fmt.Sprintf("and %d more", len(shared)-maxNamed))
	}
	if shared != nil {
		notes = append(notes, Note{origin, reason.New(reason.OtherUpdater, "Renovate may update the same values in %s", strings.Join(shared, ", ")).
			WithFix("list those files in its ignorePaths, or remove their markers")})
	}
	return notes
}

func (s *surveyor) hasRenovateComment(at objects.Origin) bool {
	lines := bytes.SplitN(s.byPath[at.File].data, []byte("\n"), at.Line)
	return len(lines) > 1 && renovateComment.Match(lines[len(lines)-2])
}

func (c renovateConfig) covers(file string) bool {
	matches := func(glob string) bool {
		return gitignore.ParsePattern("/"+glob, nil).Match(strings.Split(file, "/"), false) == gitignore.Exclude
	}
	return c.Enabled && (len(c.IncludePaths) == 0 || slices.ContainsFunc(c.IncludePaths, matches)) &&
		!slices.ContainsFunc(c.IgnorePaths, func(glob string) bool { return strings.Contains(file, glob) || matches(glob) })
}

func (c renovateConfig) hasManagerFor(file string) bool {
	for _, m := range managersOf {
		if m.file.MatchString(path.Base(file)) {
			return len(c.EnabledManagers) == 0 || slices.ContainsFunc(m.names, func(name string) bool { return slices.Contains(c.EnabledManagers, name) })
		}
	}
	return false
}
