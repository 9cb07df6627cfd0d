package artifacts

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/fluxcd/pkg/sourceignore"

	"github.com/tagtide/tagtide/artifacts/internal/ignore"
	"github.com/tagtide/tagtide/reason"
)

const (
	// maxIgnoreFile bounds an ignore file, and all of one tree's .sourceignore files together.
	maxIgnoreFile = 1 << 20
	// maxOmissions bounds a list that is kept with the artifact.
	maxOmissions = 1000
)

var (
	gitRules     = builtInRules(sourceignore.ExcludeVCS)
	defaultRules = builtInRules(
		sourceignore.ExcludeVCS, sourceignore.ExcludeExt, sourceignore.ExcludeCI, sourceignore.ExcludeExtra)
)

// builtInRules parses Flux's lists, which are separated by commas, when they are first needed.
func builtInRules(lists ...string) func() *ignore.Rules {
	return sync.OnceValue(func() *ignore.Rules {
		return ignore.Parse(strings.ReplaceAll(strings.Join(lists, ","), ",", "\n"))
	})
}

// An Omission is something that an artifact lacks, though no ignore rule excludes it.
type Omission struct {
	// Name is a path, or a layer's title or digest.
	Name string `json:"name"`
	Why  string `json:"why"`
}

// String returns the name and the reason.
func (o Omission) String() string { return fmt.Sprintf("%q (%s)", o.Name, o.Why) }

// Filter makes the tree what Flux's consumers can use, and returns what it lacks.
//
// A symbolic link becomes a copy of its target, whether that is ignored or not.
// A link that leaves the tree or leads nowhere is an omission. So is a submodule
// that is not fetched, whose empty directory stays, and the end of an archive
// that has no end mark.
//
// Then the ignore rules apply. They are in gitignore syntax and the last match
// wins: first the built-in ones, then each .sourceignore file from the root down,
// then rules. Git's own files are always among the built-in rules; media, archives
// and CI files only while there is no other rule. Each path is tested by itself,
// so "!" can bring back a file of an ignored directory.
func (t *Tree) Filter(ctx context.Context, rules string) ([]Omission, error) {
	links := newLinkResolver(t)
	f := &filter{last: ignore.Parse(rules), files: map[*node]*ignore.Rules{}}
	if err := f.readIgnoreFiles(ctx, t, links); err != nil {
		return nil, err
	}
	f.builtIn = gitRules()
	if f.last.Empty() && len(f.files) == 0 {
		f.builtIn = defaultRules()
	}
	return f.apply(ctx, t, links)
}

// filter applies ignore rules to one tree.
type filter struct {
	builtIn, last *ignore.Rules
	// files holds the rules of the .sourceignore files that have any.
	files   map[*node]*ignore.Rules
	matcher ignore.Matcher
}

func (f *filter) readIgnoreFiles(ctx context.Context, t *Tree, links *linkResolver) error {
	var total int64
	return t.top.walk(ctx, root, func(name string, dir *node) error {
		file := links.ignoreFileOf(dir)
		if file == nil {
			return nil
		}
		name = path.Join(name, sourceignore.IgnoreFile)
		total += file.size
		if total > maxIgnoreFile {
			return reason.New(reason.ArtifactTooLarge,
				"with %q, the ignore files are larger than %d MiB", name, maxIgnoreFile>>20).
				WithFix("make them smaller").Err(nil)
		}
		text, err := file.read(name, maxIgnoreFile)
		if err != nil {
			return err
		}
		if rules := ignore.Parse(string(text)); !rules.Empty() {
			f.files[file] = rules
		}
		return nil
	})
}

// A place is a path in a walk, with the .sourceignore files of the directories above it.
type place struct {
	elements []string
	scopes   []ignore.Scope
}

func (p place) String() string { return strings.Join(p.elements, "/") }

func (p place) child(name string) place {
	return place{elements: append(slices.Clip(p.elements), name), scopes: p.scopes}
}

// enter returns p with the rules of its own ignore file, which may be nil.
func (f *filter) enter(p place, ignoreFile *node) place {
	if rules := f.files[ignoreFile]; rules != nil {
		p.scopes = append(slices.Clip(p.scopes), ignore.Scope{Rules: rules, Depth: len(p.elements)})
	}
	return p
}

func (f *filter) judge(ctx context.Context, p place, isDir bool) (ignore.Verdict, error) {
	if ctx.Err() != nil {
		return ignore.Verdict{}, context.Cause(ctx)
	}
	scopes := slices.Concat([]ignore.Scope{{Rules: f.builtIn}}, p.scopes, []ignore.Scope{{Rules: f.last}})
	return f.matcher.Match(ctx, scopes, p.elements, isDir)
}

func (f *filter) apply(ctx context.Context, t *Tree, links *linkResolver) ([]Omission, error) {
	c := &filteredCopy{filter: f, tree: t, links: links, entered: map[*node]bool{}}
	top, err := c.directory(ctx, t.top, place{}, "")
	if err != nil {
		return nil, err
	}
	t.top = top
	return slices.Concat(t.unended, c.omissions), nil
}

// filteredCopy builds a tree anew, without its links and its ignored paths.
type filteredCopy struct {
	*filter
	tree  *Tree
	links *linkResolver
	// entered holds the directories that are being copied. A link to one would never end.
	entered   map[*node]bool
	omissions []Omission
}

// directory copies dir to p. via is the path of the link that led there, if any.
func (c *filteredCopy) directory(ctx context.Context, dir *node, p place, via string) (*node, error) {
	c.entered[dir] = true
	defer delete(c.entered, dir)
	p = c.enter(p, c.links.ignoreFileOf(dir))
	copied := newDirectory()
	if dir.isMissing() {
		copied.why = dir.why
	}
	for _, name := range dir.names() {
		child, err := c.child(ctx, dir, dir.children[name], p.child(name), via)
		if err != nil {
			return nil, err
		}
		if child != nil {
			copied.setChild(name, child)
		}
	}
	return copied, nil
}

// child returns the copy of n, which lies in dir, or nil if nothing of it is kept.
func (c *filteredCopy) child(ctx context.Context, dir, n *node, p place, via string) (*node, error) {
	name := p.String()
	if n.kind == symlink {
		n, via = c.links.follow(dir, n), name
	}
	if c.entered[n] {
		n = &node{kind: gap, why: "a symbolic link leads from it to a directory that holds it"}
	}
	verdict, err := c.judge(ctx, p, n.kind == directory)
	if err != nil {
		return nil, err
	}
	if via != "" {
		if verdict.Final && name == via {
			return nil, nil
		}
		if err := c.countLinked(name, n, verdict); err != nil {
			return nil, fmt.Errorf("with the symbolic link %.200q followed, %w", via, err)
		}
	}
	if n.kind == directory {
		n, err = c.directory(ctx, n, p, via)
		if err != nil {
			return nil, err
		}
		n.unlisted = verdict.Ignored
	}
	switch {
	case verdict.Ignored && len(n.children) == 0:
		return nil, nil
	case n.kind == gap:
		return n, c.omit(name, n)
	case n.isMissing():
		return n, cmp.Or(checkUnpackable(name), c.omit(name, n))
	}
	return n, checkUnpackable(name)
}

// countLinked holds what a link adds to the tree's limits.
func (c *filteredCopy) countLinked(name string, n *node, verdict ignore.Verdict) error {
	if err := checkPathSize(name); err != nil {
		return err
	}
	if verdict.Ignored {
		return c.tree.countPath(len(name))
	}
	return c.tree.spend(name, n)
}

func (c *filteredCopy) omit(name string, gap *node) error {
	omission := Omission{Name: name, Why: gap.why}
	if len(c.omissions) == maxOmissions {
		return reason.New(reason.ArtifactTooLarge,
			"more than %d paths cannot be packed, such as %s", maxOmissions, omission).
			WithFix("leave them out with an ignore rule").Err(nil)
	}
	c.omissions = append(c.omissions, omission)
	return nil
}
