// Package gitops works out what a cluster would apply from files. It reads a folder
// of plain manifests as it is, and a GitOps repository as kustomize and Flux would.
package gitops

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// Options say what to load.
type Options struct {
	// Paths are files, folders, or "-" for Stdin.
	Paths []string
	Stdin io.Reader
	// Namespace is for objects that end up without one. The default is "default".
	Namespace string
	// Vars are the variables that no Flux Kustomization sets.
	Vars map[string]string
}

// Problem is something that went wrong, or was skipped, at a place in a file.
type Problem struct {
	objects.Origin
	reason.Reason
}

func (p Problem) String() string { return p.Origin.String() + ": " + p.Reason.String() }

// Set is what one load found. It is not changed afterwards.
type Set struct {
	// Clusters names the folders that were built as clusters. It is empty when
	// every object counts.
	Clusters []string
	// Entries is sorted by key, and leaves out the kinds that are looked up.
	Entries []objects.Entry
	// Problems are the failures that belong to no entry.
	Problems []Problem
	// Notices say what was skipped or assumed.
	Notices []Problem
	// Unreached counts the objects that no cluster applies.
	Unreached int
	// Block, when set, forbids all commits.
	Block *reason.Reason

	// LookedUp holds the Secrets, ServiceAccounts and Namespaces.
	LookedUp map[objects.Key]objects.Entry
	// Built holds the keys of the objects that depend on more than their own file.
	Built map[objects.Key]bool
}

// HasAutomation reports whether anything in s commits to Git.
func (s *Set) HasAutomation() bool {
	return slices.ContainsFunc(s.Entries, func(e objects.Entry) bool { return e.Key.Kind == objects.ImageUpdateAutomation })
}

// All returns the objects of every kind, in a new map.
func (s *Set) All() map[objects.Key]objects.Entry {
	all := make(map[objects.Key]objects.Entry, len(s.Entries)+len(s.LookedUp))
	maps.Copy(all, s.LookedUp)
	for _, entry := range s.Entries {
		all[entry.Key] = entry
	}
	return all
}

// Secret implements [objects.Lookup].
func (s *Set) Secret(_ context.Context, namespace, name string) (*corev1.Secret, error) {
	return lookUp[*corev1.Secret](s, objects.Key{Kind: objects.Secret, Namespace: namespace, Name: name})
}

// ServiceAccount implements [objects.Lookup].
func (s *Set) ServiceAccount(_ context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	return lookUp[*corev1.ServiceAccount](s, objects.Key{Kind: objects.ServiceAccount, Namespace: namespace, Name: name})
}

// NamespaceLabels implements [objects.Lookup]. Every namespace exists, and has at
// least the label that an API server gives it.
func (s *Set) NamespaceLabels(_ context.Context, name string) (map[string]string, error) {
	var written map[string]string
	if entry, ok := s.LookedUp[objects.Key{Kind: objects.Namespace, Name: name}]; ok {
		written = entry.Object.GetLabels()
	}
	return merged(written, map[string]string{corev1.LabelMetadataName: name}), nil
}

func lookUp[T objects.Object](s *Set, key objects.Key) (none T, err error) {
	entry, ok := s.LookedUp[key]
	switch {
	case !ok:
		return none, fmt.Errorf("%s %w", key, objects.ErrNotFound)
	case entry.Err != nil:
		return none, fmt.Errorf("%s: %w", key, entry.Err)
	}
	return entry.Object.(T), nil
}

// ClustersError says that a path holds several clusters, of which one must be chosen.
type ClustersError struct {
	Path string
	// Clusters can each be given as a path.
	Clusters []string
	// Writing lists those that run an automation.
	Writing []string
}

func (e *ClustersError) Error() string {
	text := fmt.Sprintf("%s holds %d clusters; choose one:", e.Path, len(e.Clusters))
	for _, cluster := range e.Clusters {
		if text += "\n  -f " + cluster; slices.Contains(e.Writing, cluster) {
			text += "  (has an ImageUpdateAutomation)"
		}
	}
	return text
}

// Load reads the objects. It fails only if nothing could run: a path cannot be
// read, is past a limit, or holds several clusters ([*ClustersError]).
func Load(ctx context.Context, o Options) (*Set, error) {
	return NewLoader(o).one(ctx)
}

// LoadAll is like [Load], but returns a set for each cluster.
func LoadAll(ctx context.Context, o Options) ([]*Set, error) {
	r := NewLoader(o)
	if err := r.open(); err != nil {
		return nil, err
	}
	return r.all(ctx)
}

// Loader loads one list of paths, again and again. It is not safe for concurrent use.
type Loader struct {
	Options
	// streams keeps what can be read only once.
	streams map[string][]byte
	// trees has one entry for each path, made anew by each load.
	trees []*tree
}

// NewLoader reads nothing yet.
func NewLoader(o Options) *Loader {
	o.Namespace = cmp.Or(o.Namespace, "default")
	return &Loader{Options: o, streams: map[string][]byte{}}
}

func (r *Loader) open() error {
	r.trees = nil
	for _, path := range r.Paths {
		t, err := r.openTree(path)
		if err != nil {
			return err
		}
		r.trees = append(r.trees, t)
	}
	return nil
}

func (r *Loader) one(ctx context.Context) (*Set, error) {
	if err := r.open(); err != nil {
		return nil, err
	}
	for _, t := range r.trees {
		if len(t.clusters) > 1 {
			return nil, r.choice(ctx, t)
		}
	}
	sets, err := r.all(ctx)
	if err != nil {
		return nil, err
	}
	return sets[0], nil
}

// choice lists a path's clusters.
func (r *Loader) choice(ctx context.Context, t *tree) error {
	choice := &ClustersError{Path: t.given}
	for _, dir := range t.clusters {
		choice.Clusters = append(choice.Clusters, t.name(dir))
		if set, err := r.collect(ctx, []part{{t, dir}}); err == nil && set.HasAutomation() {
			choice.Writing = append(choice.Writing, t.name(dir))
		}
	}
	return choice
}

// part is one path's share of a set: a cluster, or with none every object.
type part struct {
	*tree
	cluster string
}

// all takes each cluster of a path with several, together with the other paths.
func (r *Loader) all(ctx context.Context) ([]*Set, error) {
	var shared []part
	var choices [][]part
	for _, t := range r.trees {
		switch len(t.clusters) {
		case 0:
			shared = append(shared, part{tree: t})
		case 1:
			shared = append(shared, part{t, t.clusters[0]})
		default:
			for _, dir := range t.clusters {
				choices = append(choices, []part{{t, dir}})
			}
		}
	}
	if choices == nil {
		choices = [][]part{nil}
	}
	var sets []*Set
	for _, choice := range choices {
		set, err := r.collect(ctx, slices.Concat(choice, shared))
		if err != nil {
			return nil, err
		}
		sets = append(sets, set)
	}
	count, notices := r.unreached()
	for _, t := range r.trees {
		if err := t.keep(weight{}); err != nil {
			return nil, err
		}
	}
	for _, set := range sets {
		set.Unreached = count
		set.Notices = SortProblems(append(set.Notices, notices...))
	}
	return sets, nil
}

// unreached counts the objects under the paths that no set took.
func (r *Loader) unreached() (count int, notices []Problem) {
	taken := map[objects.Origin]bool{}
	var left []*document
	for _, t := range r.trees {
		patches := t.patchFiles()
		for _, f := range t.under {
			for _, d := range f.documents {
				if d.taken {
					taken[objects.Origin{File: f.path, Line: d.Line}] = true
				} else if d.isObject() && !patches[f.path] {
					left = append(left, d)
				}
			}
		}
	}
	// Paths may overlap.
	left = slices.DeleteFunc(left, func(d *document) bool { return taken[objects.Origin{File: d.path, Line: d.Line}] })
	for i, d := range left {
		if d.kind.Has(objects.Restricts) {
			notices = append(notices, Problem{d.Origin, reason.New(reason.NotReached, "no cluster applies the %s %s, so it guards nothing", d.kind, d.name).
				WithFix("list its file in a kustomization, or pass it with -f")})
		} else if i == 0 {
			notices = append(notices, Problem{d.Origin, reason.New(reason.NotReached, "no cluster applies the %s %s, so it is not run (%d such objects in all)", d.kind, d.name, len(left))})
		}
	}
	return len(left), notices
}

// SortProblems orders problems by place and drops repeats.
func SortProblems(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(problems)
}
