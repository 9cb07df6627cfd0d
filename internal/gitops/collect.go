package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// collector gathers one set.
type collector struct {
	*Options
	set   *Set
	found map[objects.Key]*found
	// guides holds what Flux Kustomizations look up, earlier those of the round
	// before, and missed what was in neither.
	guides, earlier map[objects.Key]*guide
	missed          map[objects.Key]bool
	queue           []*application
	applications    map[objects.Key]*application
	// seen holds the files whose faults count.
	seen  map[*file]bool
	taken map[*document]bool
	// applied counts an object once for each time that it is applied.
	applied weight
	// home is what is known of the repository's own URL.
	home home
}

// found is an object and how it got here.
type found struct {
	objects.Entry
	item
	by *application
}

// collect makes one set. A Flux Kustomization may need a ConfigMap or source that
// one further on applies, so it goes round again until nothing more turns up.
func (r *Loader) collect(ctx context.Context, parts []part) (*Set, error) {
	const maxRounds = 5
	var earlier map[objects.Key]*guide
	for round := 1; ; round++ {
		c := &collector{
			Options: &r.Options, earlier: earlier,
			set:   &Set{LookedUp: map[objects.Key]objects.Entry{}, Built: map[objects.Key]bool{}},
			found: map[objects.Key]*found{}, guides: map[objects.Key]*guide{}, missed: map[objects.Key]bool{},
			applications: map[objects.Key]*application{}, seen: map[*file]bool{}, taken: map[*document]bool{},
		}
		for _, p := range parts {
			c.start(p)
		}
		for ; len(c.queue) > 0 && c.excess() == nil && ctx.Err() == nil; c.queue = c.queue[1:] {
			c.follow(c.queue[0])
		}
		if err := c.excess(); err != nil {
			return nil, fmt.Errorf("%s applies %w; name a part of it", strings.Join(r.Paths, " with "), err)
		} else if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		maps.DeleteFunc(c.missed, func(key objects.Key, _ bool) bool { return c.guides[key] == nil })
		if len(c.missed) == 0 || round == maxRounds {
			return c.finish(parts), nil
		}
		earlier = c.guides
	}
}

// excess names the limit that the set has passed, if any.
func (c *collector) excess() error {
	if len(c.applications) > maxApplications {
		return fmt.Errorf("more than the limit of %d Flux Kustomizations", maxApplications)
	}
	return c.applied.excess()
}

func (c *collector) start(p part) {
	t := p.tree
	for _, f := range t.under {
		c.seen[f] = true
	}
	own := []string{t.top}
	if p.cluster == "" {
		c.takeEverything(t)
	} else {
		c.set.Clusters = append(c.set.Clusters, t.name(p.cluster))
		c.takeCluster(t, p.cluster)
		own = append(own, t.root)
	}
	for _, dir := range slices.Compact(own) {
		if dir = filepath.Join(dir, ownFolder); t.top != "" && isDir(dir) {
			c.takeFolder(t, dir)
		}
	}
}

// takeFolder takes a folder's kustomization, or else all its files.
func (c *collector) takeFolder(t *tree, dir string) {
	if t.list(dir).kustomization != "" {
		c.takeBuild(t, t.buildDir(dir), nil)
	} else {
		c.takeFiles(t, t.read(t.manifestsUnder(dir)...))
	}
}

// takeEverything takes each object once: through the kustomizations that list
// it, or else as it is written.
func (c *collector) takeEverything(t *tree) {
	if !isDir(t.top) {
		c.takeFiles(t, t.under)
		return
	}
	var dirs []string
	for _, k := range t.outermost() {
		if k.spec.Kind != types.ComponentKind {
			dirs = append(dirs, k.dir)
		}
	}
	claimed, patches := t.claimed(dirs), t.patchFiles()
	for _, dir := range without(dirs, func(dir string) bool { return claimed[dir] }) {
		b := t.buildDir(dir)
		// A repository may have many kustomizations that are none of our business.
		if holds(b.files, (*document).matters) || len(b.problems) > 0 && holds(t.read(t.manifestsUnder(dir)...), (*document).matters) {
			c.takeBuild(t, b, nil)
		} else {
			c.takeItems(t, b.items, nil)
		}
	}
	broken := without(t.written(), func(k *kustomization) bool { return k.err == nil })
	c.takeFiles(t, without(t.under, func(f *file) bool {
		return claimed[f.path] || patches[f.path] || slices.ContainsFunc(broken, func(k *kustomization) bool { return within(f.path, k.dir) })
	}))
}

func (c *collector) takeFiles(t *tree, files []*file) {
	for _, f := range files {
		c.seen[f] = true
		for _, d := range f.documents {
			c.take(t, item{document: d}, nil)
		}
	}
}

func (c *collector) takeBuild(t *tree, b *build, by *application) {
	c.set.Problems = append(c.set.Problems, b.problems...)
	c.set.Notices = append(c.set.Notices, b.notices...)
	for _, f := range b.files {
		c.seen[f] = true
	}
	c.takeItems(t, b.items, by)
}

func (c *collector) takeItems(t *tree, items []item, by *application) {
	for _, it := range items {
		c.take(t, it, by)
	}
}

// take adds an item. by is the Flux Kustomization that applies it, if any.
func (c *collector) take(t *tree, it item, by *application) {
	if c.applied.add(weight{objects: 1}); c.excess() != nil {
		return
	}
	c.taken[it.document] = true
	vars := variables{values: c.Vars}
	if by != nil {
		vars = by.vars
	}
	switch {
	case guideGroups[it.kind] != "":
		c.takeGuide(t, it, vars, by)
	case it.plain != nil && it.built == nil && by == nil:
		c.add(&found{*it.plain, it, nil})
	default:
		c.add(&found{it.decode(nil, vars, c.Namespace), it, by})
	}
}

func (c *collector) notice(origin objects.Origin, why reason.Reason) {
	c.set.Notices = append(c.set.Notices, Problem{origin, why})
}

func (c *collector) problem(origin objects.Origin, why reason.Reason) {
	c.set.Problems = append(c.set.Problems, Problem{origin, why})
}

func (c *collector) add(f *found) {
	first := c.found[f.Key]
	if first == nil {
		c.found[f.Key] = f
		c.noteGuide(f)
		return
	}
	if SameEntry(first.Entry, f.Entry) {
		return
	}
	first.Object = first.Object.DeepCopyObject().(objects.Object)
	if f.Key.Kind == objects.Namespace {
		// Several Kustomizations often declare one namespace.
		first.Object.SetLabels(merged(first.Object.GetLabels(), f.Object.GetLabels()))
		return
	}
	first.Err = duplicate(f.Key, first.place(), f.place()).Err(nil)
	if gate, ok := first.Object.(*v1alpha1.ImageGate); ok {
		gate.Spec.PolicySelector = nil // Either selector may be the right one.
	}
}

func duplicate(key objects.Key, first, second string) reason.Reason {
	return reason.New(reason.DuplicateObject, "%s is defined in two ways, at %s and at %s", key, first, second).
		WithFix("remove or rename one, or pass one cluster's folder with -f")
}

// SameEntry reports whether two entries hold the same object, and both are valid or both are not.
func SameEntry(a, b objects.Entry) bool {
	return (a.Err == nil) == (b.Err == nil) && a.PolicyChangeDelay == b.PolicyChangeDelay && equality.Semantic.DeepEqual(a.Object, b.Object)
}

// place names a found object's file, and the build that changed it.
func (f *found) place() string {
	if f.item.by == nil {
		return f.Origin.String()
	}
	return f.Origin.String() + " (built by " + f.item.by.name + ")"
}

func (c *collector) finish(parts []part) *Set {
	c.assumeCheckout(parts)
	s := c.set
	for key, f := range c.found {
		f.by.label(f.Object)
		s.Built[key] = f.by != nil || f.built != nil
		faults, _ := errors.AsType[objects.Faults](f.Err)
		if !key.Kind.Has(objects.LookedUp) {
			s.Entries = append(s.Entries, c.guardGate(f.Entry, faults))
			continue
		}
		// Most Secrets are not for us, so a bad value fails only those who ask for it.
		s.LookedUp[key] = f.Entry
		for _, fault := range faults {
			if fault.Code == reason.UnknownField {
				fault.Message = key.String() + ": " + fault.Message
				c.problem(fault.Origin, fault.Reason)
			}
		}
	}
	slices.SortFunc(s.Entries, func(a, b objects.Entry) int { return a.Key.Compare(b.Key) })
	for f := range c.seen {
		for _, fault := range f.faults {
			if s.Problems = append(s.Problems, fault.Problem); fault.mayHideGate {
				c.block(fault.Problem)
			}
		}
	}
	s.Problems = SortProblems(s.Problems)
	for d := range c.taken {
		d.taken = true
	}
	c.blockForLostGates(parts)
	return s
}

// block forbids commits. Of several causes, the same one is always named.
func (c *collector) block(cause Problem) {
	why := reason.New(reason.GateMayBeLost, "nothing is committed, because a gate may be lost: %s: %s", cause.Origin, cause.Message).
		WithFix("%s", cmp.Or(cause.Fix, "mend that file"))
	if c.set.Block == nil || why.Message < c.set.Block.Message {
		c.set.Block = &why
	}
}

// guardGate sees to it that an invalid gate blocks at least what it was meant to select.
func (c *collector) guardGate(entry objects.Entry, faults objects.Faults) objects.Entry {
	gate, ok := entry.Object.(*v1alpha1.ImageGate)
	if !ok || len(faults) == 0 {
		return entry
	}
	for _, fault := range faults {
		switch {
		case strings.HasPrefix(fault.Field, "spec.policySelector"):
			gate = gate.DeepCopy()
			gate.Spec.PolicySelector, entry.Object = nil, gate
		case !strings.HasPrefix(fault.Field, "spec"):
			c.block(Problem{fault.Origin, fault.Reason}) // Even its namespace is in doubt.
		}
	}
	return entry
}

// blockForLostGates blocks if a build failed and the repository has a gate that
// was not applied, which may be the reason.
func (c *collector) blockForLostGates(parts []part) {
	i := slices.IndexFunc(c.set.Problems, func(p Problem) bool { return p.Code != reason.UnknownField })
	for _, p := range parts {
		if i < 0 || !isDir(p.top) {
			continue
		}
		files := slices.Collect(maps.Keys(c.seen))
		if p.cluster != "" {
			files = append(files, p.read(p.manifestsUnder(p.root)...)...)
		}
		patches := p.patchFiles()
		if holds(files, func(d *document) bool { return d.kind.Has(objects.Restricts) && !c.taken[d] && !patches[d.path] }) {
			c.block(c.set.Problems[i])
		}
	}
}
