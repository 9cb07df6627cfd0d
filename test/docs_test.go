package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/test/harness"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpan    = regexp.MustCompile("`[^`\n]+`")
	link        = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
	// commandLine matches the binary where a command starts, and captures the rest of the line.
	commandLine = regexp.MustCompile(`(?m)(?:^|\$ |\| |&& |ExecStart=) *(?:[A-Z_]+=\S+ +)*(?:[\w/.]*/)?tagtide +(.*)`)
	shellWord   = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s"'])+`)
	commandPath = regexp.MustCompile(`(?m)^  tagtide((?: [a-z]+)*) \[command\]$`)
)

// A page is a Markdown file.
type page struct {
	path string
	// prose is what lies outside the fenced blocks.
	prose string
	// blocks holds the fenced blocks, by language.
	blocks map[string][]string
}

func readPage(t *testing.T, path string) page {
	text := readText(t, path)
	p := page{path: path, prose: fencedBlock.ReplaceAllString(text, ""), blocks: map[string][]string{}}
	for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
		p.blocks[block[1]] = append(p.blocks[block[1]], block[2])
	}
	return p
}

func manual(t *testing.T) (pages []page) {
	for _, pattern := range []string{"../*.md", "../*/*.md", "../docs/*/*.md"} {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no pages match %s: %v", pattern, err)
		}
		for _, path := range paths {
			pages = append(pages, readPage(t, path))
		}
	}
	return pages
}

func TestTheManualsObjectsLoad(t *testing.T) {
	loaded := 0
	for _, p := range manual(t) {
		for _, block := range p.blocks["yaml"] {
			set, err := gitops.Load(t.Context(), gitops.Options{Paths: []string{"-"}, Stdin: strings.NewReader(block)})
			if err != nil {
				t.Fatalf("%s: %v in:\n%s", p.path, err, block)
			}
			for _, problem := range set.Problems {
				t.Errorf("%s: %v in:\n%s", p.path, problem, block)
			}
			for _, entry := range set.Entries {
				if loaded++; entry.Err != nil {
					t.Errorf("%s: %v in:\n%s", p.path, entry.Err, block)
				}
			}
		}
	}
	if loaded == 0 {
		t.Error("the manual has no objects")
	}
}

func TestTheManualsLinksResolve(t *testing.T) {
	for _, p := range manual(t) {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
			target, anchor := filepath.Join(filepath.Dir(p.path), match[1]), match[2]
			if strings.Contains(match[1], "://") {
				continue
			} else if match[1] == "" {
				target = p.path
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", p.path, err)
			} else if anchor != "" && !slices.Contains(anchors(readPage(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", p.path, target, anchor)
			}
		}
	}
}

func anchors(p page) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestTheManualsCommandLinesParse(t *testing.T) {
	t.Parallel()
	// lines maps what follows "tagtide" to a file that has it.
	lines := map[string]string{}
	collect := func(path, script string) {
		for _, match := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
			lines[match[1]] = path
		}
	}
	collect("tagtide.service", readText(t, "../examples/systemd/tagtide.service"))
	for _, p := range manual(t) {
		for _, block := range slices.Concat(p.blocks["sh"], p.blocks[""]) {
			collect(p.path, block)
		}
		for _, session := range p.blocks["console"] {
			collect(p.path, strings.Join(regexp.MustCompile(`(?m)^\$ (?:.*\\\n)*.*`).FindAllString(session, -1), "\n"))
		}
		for _, span := range codeSpan.FindAllString(p.prose, -1) {
			collect(p.path, strings.Trim(span, "`"))
		}
	}
	if len(lines) < 20 {
		t.Fatalf("found only %v", lines)
	}
	user := harness.NewUser(t)
	for line, path := range lines {
		if problem := parseOnly(t, user, line); problem != "" {
			t.Errorf("%s: tagtide %s: %s", path, line, problem)
		}
	}
	for _, line := range []string{"walk", "store walk", "run -f . --walk"} {
		if parseOnly(t, user, line) == "" {
			t.Errorf("%q passes for a command line", line)
		}
	}
}

// parseOnly returns what is wrong with a command line. With --help, the binary
// finds the command and parses its flags, but does not run it.
func parseOnly(t *testing.T, user *harness.User, line string) string {
	words := shellWord.FindAllString(line, -1)
	if end := slices.IndexFunc(words, func(word string) bool { return strings.ContainsAny(word[:1], "#|&<>") }); end >= 0 {
		words = words[:end]
	}
	names := slices.IndexFunc(append(words, "-"), func(word string) bool { return word[0] == '-' })
	out := user.Try(t, slices.Concat(words[:names], []string{"--help"}, words[names:])...)
	// Prose may end on a flag, as in "tagtide serve -f".
	if out.Status != 0 && !strings.Contains(out.Stderr, "flag needs an argument") {
		return out.Stderr
	}
	if group := commandPath.FindStringSubmatch(out.Stdout); group != nil && len(strings.Fields(group[1])) < names {
		return "no such subcommand"
	}
	return ""
}
