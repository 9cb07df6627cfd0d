package scaffold

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/replace"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

const (
	objectsFolder    = ".tagtide"
	defaultNamespace = "flux-system"
	// signatureTags is the exclusion that an ImageRepository has by default.
	signatureTags = `^.*\.sig$`
)

var hourly = metav1.Duration{Duration: time.Hour}

// writer makes the new objects, and reuses those that say the same.
type writer struct {
	checkout       checkout.Info
	automations    []*autov1.ImageUpdateAutomation
	hasOwnPolicies bool

	taken    map[objects.Key]bool
	reusable map[string]string // names by meaning
	added    []objects.Entry
}

func newWriter(clusters [][]objects.Entry, info checkout.Info) *writer {
	w := &writer{checkout: info, taken: map[objects.Key]bool{}, reusable: map[string]string{}}
	count := map[[2]string]int{}
	for _, entries := range clusters {
		elsewhere := info.Elsewhere(entries)
		for _, e := range entries {
			w.taken[e.Key] = true
			own := slices.Contains(strings.Split(filepath.ToSlash(e.Origin.File), "/"), objectsFolder)
			isPolicy := e.Key.Kind.Has(objects.IsPolicy)
			w.hasOwnPolicies = w.hasOwnPolicies || own && isPolicy
			if automation, ok := e.Object.(*autov1.ImageUpdateAutomation); ok && !elsewhere[e.Key] {
				w.automations = append(w.automations, automation)
			}
			// What only some clusters have would be a broken reference in the others.
			id := [2]string{meaning(e.Object), e.Key.Name}
			if count[id]++; count[id] == len(clusters) && e.Err == nil && (own || !isPolicy) && w.reusable[id[0]] == "" {
				w.reusable[id[0]] = e.Key.Name
			}
		}
	}
	return w
}

// meaning is equal for objects of which either would do.
func meaning(obj objects.Object) string {
	var parts []any
	switch o := obj.(type) {
	case *imagev1.ImageRepository:
		parts = []any{o.Spec.Image, o.GetExclusionList(), o.Spec.Suspend}
	case *sourcev1.HelmRepository:
		parts = []any{strings.TrimSuffix(o.Spec.URL, "/"), o.Spec.Suspend}
	case *imagev1.ImagePolicy:
		parts = []any{o.Labels, o.Spec.ImageRepositoryRef, o.Spec.Policy.SemVer, o.Spec.Policy.Alphabetical, o.Spec.FilterTags, o.GetDigestReflectionPolicy()}
	case *v1alpha1.ChartPolicy:
		parts = []any{o.Labels, o.Spec.SourceRef, o.Spec.Chart, o.Spec.Policy.SemVer, o.Spec.FilterTags}
	default:
		parts = []any{obj.GetName()}
	}
	var text strings.Builder
	for _, part := range parts {
		fmt.Fprintf(&text, "%v\n", part) // one by one, so that pointers are followed
	}
	return fmt.Sprintf("%T %s\n%s", obj, obj.GetNamespace(), text.String())
}

// home is what a policy needs for an automation to use it.
type home struct {
	namespace string
	labels    map[string]string
}

// homeFor reports false if there are automations and none serves the file.
func (w *writer) homeFor(file string) (home, bool) {
	for _, a := range w.automations {
		h, dir := home{namespace: a.Namespace}, "."
		if a.Spec.Update != nil {
			dir = path.Join(".", a.Spec.Update.Path)
		}
		selector := a.Spec.PolicySelector
		if selector != nil {
			h.labels = selector.MatchLabels
		}
		if isUnder(path.Join(w.checkout.Prefix, file), dir) && (selector == nil || selects(selector, h.labels)) {
			return h, true
		}
	}
	return home{namespace: defaultNamespace}, len(w.automations) == 0
}

// policyFor returns the name of a policy that applies a rule to a finding.
func (w *writer) policyFor(found *finding, r rule, h home) string {
	metadata := metav1.ObjectMeta{Namespace: h.namespace, Labels: h.labels}
	choice := imagev1.ImagePolicyChoice{SemVer: &imagev1.SemVerPolicy{Range: r.Range}}
	if r.Kind == alphabetical {
		choice = imagev1.ImagePolicyChoice{Alphabetical: &imagev1.AlphabeticalPolicy{Order: "asc"}}
	}
	var filter *imagev1.TagFilter
	if r.Pattern != "" {
		filter = &imagev1.TagFilter{Pattern: r.Pattern, Extract: r.Extract}
	}

	if found.kind == marker.Chart {
		source := &sourcev1.HelmRepository{Spec: sourcev1.HelmRepositorySpec{URL: found.repository, Interval: hourly, Insecure: found.insecure}}
		scheme, address, _ := strings.Cut(found.repository, "://")
		if source.Namespace = h.namespace; scheme == "oci" {
			source.Spec.Type = sourcev1.HelmRepositoryTypeOCI
		}
		ref := v1alpha1.ChartSourceReference{Kind: string(objects.HelmRepository), Name: w.add(objects.HelmRepository, source, address)}
		spec := v1alpha1.ChartPolicySpec{SourceRef: ref, Chart: found.name, Policy: choice, FilterTags: filter}
		return w.add(objects.ChartPolicy, &v1alpha1.ChartPolicy{ObjectMeta: metadata, Spec: spec}, found.name, found.name+"-"+r.label)
	}

	repository := &imagev1.ImageRepository{Spec: imagev1.ImageRepositorySpec{Image: found.name, Interval: hourly, Insecure: found.insecure}}
	if repository.Namespace = h.namespace; r.Exclude != nil {
		repository.Spec.ExclusionList = append([]string{signatureTags}, r.Exclude...)
	}
	short := path.Base(found.name)
	name := w.add(objects.ImageRepository, repository, short, path.Base(path.Dir(found.name))+"-"+short)
	spec := imagev1.ImagePolicySpec{ImageRepositoryRef: meta.NamespacedObjectReference{Name: name}, Policy: choice, FilterTags: filter}
	if r.followDigest {
		spec.DigestReflectionPolicy, spec.Interval = imagev1.ReflectAlways, &hourly
	} else if found.pinned {
		spec.DigestReflectionPolicy = imagev1.ReflectIfNotPresent
	}
	return w.add(objects.ImagePolicy, &imagev1.ImagePolicy{ObjectMeta: metadata, Spec: spec}, name, name+"-"+r.label)
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// add returns the name of an object that means the same, or adds obj under the
// first name that is free; after the last come numbered ones.
func (w *writer) add(kind objects.Kind, obj objects.Object, names ...string) string {
	id := meaning(obj)
	if name := w.reusable[id]; name != "" {
		return name
	}
	key := objects.Key{Kind: kind, Namespace: obj.GetNamespace()}
	for i := 0; key.Name == "" || w.taken[key]; i++ {
		name := notInNames.ReplaceAllString(strings.ToLower(names[min(i, len(names)-1)]), "-")
		if key.Name = strings.Trim(name[:min(len(name), 56)], "-"); i >= len(names) {
			key.Name = strings.TrimPrefix(fmt.Sprintf("%s-%d", key.Name, i-len(names)+2), "-")
		}
	}
	obj.SetName(key.Name)
	obj.GetObjectKind().SetGroupVersionKind(objects.GVK(kind))
	w.taken[key], w.reusable[id] = true, key.Name
	w.added = append(w.added, objects.Entry{Key: key, Object: obj})
	return key.Name
}

// addAutomation commits to the checkout's branch. It returns a warning, if it has one.
func (w *writer) addAutomation() reason.Reason {
	if w.checkout.URL == "" || w.checkout.Branch == "" {
		return reason.New(reason.NoAutomationWritten, "no ImageUpdateAutomation was written: this is no Git branch with an origin on HTTP(S) or SSH").
			WithFix(`"tagtide update" works without one; for commits, run init again on a branch of a clone`)
	}
	metadata := metav1.ObjectMeta{Namespace: defaultNamespace}
	source := w.add(objects.GitRepository, &sourcev1.GitRepository{ObjectMeta: metadata, Spec: sourcev1.GitRepositorySpec{
		URL: w.checkout.URL, Interval: hourly, Reference: &sourcev1.GitRepositoryRef{Branch: w.checkout.Branch},
	}}, "tagtide")
	w.add(objects.ImageUpdateAutomation, &autov1.ImageUpdateAutomation{ObjectMeta: metadata, Spec: autov1.ImageUpdateAutomationSpec{
		Interval:  hourly,
		SourceRef: autov1.CrossNamespaceSourceReference{Kind: string(objects.GitRepository), Name: source},
		GitSpec:   &autov1.GitSpec{Commit: autov1.CommitSpec{Author: autov1.CommitUser{Name: "tagtide", Email: "tagtide@localhost"}}},
		Update:    &autov1.UpdateStrategy{Path: "./" + w.checkout.Prefix},
	}}, "tagtide")
	if usual := w.checkout.DefaultBranch; usual != "" && usual != w.checkout.Branch {
		return reason.New(reason.NotDefaultBranch, "the automation commits to %s, which is checked out, and not to %s", w.checkout.Branch, usual).
			WithFix("if this branch is to be merged, set ref.branch to %s in %s/%s", usual, objectsFolder, fileFor[objects.GitRepository])
	}
	return reason.Reason{}
}

func (w *writer) keys() []objects.Key {
	keys := make([]objects.Key, len(w.added))
	for i, e := range w.added {
		keys[i] = e.Key
	}
	return keys
}

var fileFor = map[objects.Kind]string{
	objects.ImageRepository: "images.yaml", objects.ImagePolicy: "images.yaml",
	objects.HelmRepository: "charts.yaml", objects.ChartPolicy: "charts.yaml",
	objects.GitRepository: "automation.yaml", objects.ImageUpdateAutomation: "automation.yaml",
}

// tidy spells two things as a person would, where Flux's types do not.
var tidy = strings.NewReplacer("interval: 1h0m0s\n", "interval: 1h\n", "    extract: \"\"\n", "")

// changes appends the new objects to their files, whose other bytes stay.
func (w *writer) changes(root *os.Root) ([]replace.File, error) {
	additions := map[string][]byte{}
	for _, e := range w.added {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(e.Object)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		doc, err := yaml.Marshal(fields)
		if err != nil {
			return nil, err
		}
		name := path.Join(objectsFolder, fileFor[e.Key.Kind])
		additions[name] = append(additions[name], "---\n"+tidy.Replace(string(doc))...)
	}
	var changes []replace.File
	for _, name := range slices.Sorted(maps.Keys(additions)) {
		old, err := root.ReadFile(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if _, err := yamltext.Parse(old); err != nil {
			return nil, fmt.Errorf("%s does not parse, so its objects are unknown: %w; correct it and run init again", name, err)
		}
		added := additions[name]
		if len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")) {
			added = append([]byte("\n"), added...)
		}
		changes = append(changes, replace.File{Path: name, Old: old, New: slices.Concat(old, bytes.ReplaceAll(added, []byte("\n"), []byte(lineBreak(old))))})
	}
	return changes, nil
}
