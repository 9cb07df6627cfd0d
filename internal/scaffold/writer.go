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
	hasOwnPolicies bool
	// automations counts those that commit to this repository, and homes has
	// the first usable one for each update.path.
	automations int
	homes       map[string]home

	taken    map[objects.Key]bool
	reusable map[string]string // names by meaning
	// lastNumber has, for a name that is taken, the last number that was tried behind it.
	lastNumber map[objects.Key]int
	added      []objects.Entry
}

func newWriter(clusters [][]objects.Entry, info checkout.Info) *writer {
	w := &writer{
		checkout:   info,
		homes:      map[string]home{},
		taken:      map[objects.Key]bool{},
		reusable:   map[string]string{},
		lastNumber: map[objects.Key]int{},
	}
	type namedMeaning struct{ meaning, name string }
	clustersWith := map[namedMeaning]int{}
	for _, entries := range clusters {
		elsewhere := info.Elsewhere(entries)
		for _, e := range entries {
			w.taken[e.Key] = true
			isOwn := slices.Contains(strings.Split(filepath.ToSlash(e.Origin.File), "/"), objectsFolder)
			isPolicy := e.Key.Kind == objects.ImagePolicy || e.Key.Kind == objects.ChartPolicy
			w.hasOwnPolicies = w.hasOwnPolicies || isOwn && isPolicy
			if automation, ok := e.Object.(*autov1.ImageUpdateAutomation); ok && !elsewhere[e.Key] {
				w.noteAutomation(automation)
			}
			id := namedMeaning{meaning(e.Object), e.Key.Name}
			clustersWith[id]++
			// What only some clusters have would be a broken reference in the others.
			isEverywhere := clustersWith[id] == len(clusters)
			isUsable := e.Err == nil && (isOwn || !isPolicy)
			if isEverywhere && isUsable && w.reusable[id.meaning] == "" {
				w.reusable[id.meaning] = e.Key.Name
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
		parts = []any{
			o.Labels, o.Spec.ImageRepositoryRef, o.Spec.Policy.SemVer, o.Spec.Policy.Alphabetical,
			o.Spec.FilterTags, o.GetDigestReflectionPolicy(),
		}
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
	// rank is the automation's place among all, of which the first that serves a file counts.
	rank int
}

func (w *writer) noteAutomation(a *autov1.ImageUpdateAutomation) {
	w.automations++
	h := home{namespace: a.Namespace, rank: w.automations}
	if selector := a.Spec.PolicySelector; selector != nil {
		h.labels = selector.MatchLabels
		if !selects(selector, h.labels) {
			return
		}
	}
	folder := "."
	if a.Spec.Update != nil {
		folder = path.Join(".", a.Spec.Update.Path)
	}
	if _, isServed := w.homes[folder]; !isServed {
		w.homes[folder] = h
	}
}

// homeFor reports false if there are automations and none serves the file.
func (w *writer) homeFor(file string) (home, bool) {
	var serving []home
	for folder := range pathAndParents(path.Join(w.checkout.Prefix, file)) {
		if h, isServed := w.homes[folder]; isServed {
			serving = append(serving, h)
		}
	}
	if len(serving) == 0 {
		return home{namespace: defaultNamespace}, w.automations == 0
	}
	return slices.MinFunc(serving, func(a, b home) int { return a.rank - b.rank }), true
}

// policyFor returns the name of a policy that applies a rule to a finding.
func (w *writer) policyFor(found *finding, r rule, h home) string {
	metadata := metav1.ObjectMeta{Namespace: h.namespace, Labels: h.labels}
	if found.kind == marker.Chart {
		return w.chartPolicy(found, r, metadata)
	}
	return w.imagePolicy(found, r, metadata)
}

func (r rule) choice() imagev1.ImagePolicyChoice {
	if r.Kind == alphabetical {
		return imagev1.ImagePolicyChoice{Alphabetical: &imagev1.AlphabeticalPolicy{Order: "asc"}}
	}
	return imagev1.ImagePolicyChoice{SemVer: &imagev1.SemVerPolicy{Range: r.Range}}
}

func (r rule) tagFilter() *imagev1.TagFilter {
	if r.Pattern == "" {
		return nil
	}
	return &imagev1.TagFilter{Pattern: r.Pattern, Extract: r.Extract}
}

func (w *writer) chartPolicy(found *finding, r rule, metadata metav1.ObjectMeta) string {
	source := &sourcev1.HelmRepository{
		ObjectMeta: metav1.ObjectMeta{Namespace: metadata.Namespace},
		Spec:       sourcev1.HelmRepositorySpec{URL: found.repository, Interval: hourly, Insecure: found.insecure},
	}
	scheme, address, _ := strings.Cut(found.repository, "://")
	if scheme == "oci" {
		source.Spec.Type = sourcev1.HelmRepositoryTypeOCI
	}
	name := w.add(objects.HelmRepository, source, address)
	policy := &v1alpha1.ChartPolicy{ObjectMeta: metadata, Spec: v1alpha1.ChartPolicySpec{
		SourceRef:  v1alpha1.ChartSourceReference{Kind: string(objects.HelmRepository), Name: name},
		Chart:      found.name,
		Policy:     r.choice(),
		FilterTags: r.tagFilter(),
	}}
	return w.add(objects.ChartPolicy, policy, found.name, found.name+"-"+r.label)
}

func (w *writer) imagePolicy(found *finding, r rule, metadata metav1.ObjectMeta) string {
	repository := &imagev1.ImageRepository{
		ObjectMeta: metav1.ObjectMeta{Namespace: metadata.Namespace},
		Spec:       imagev1.ImageRepositorySpec{Image: found.name, Interval: hourly, Insecure: found.insecure},
	}
	if r.Exclude != nil {
		repository.Spec.ExclusionList = append([]string{signatureTags}, r.Exclude...)
	}
	short := path.Base(found.name)
	name := w.add(objects.ImageRepository, repository, short, path.Base(path.Dir(found.name))+"-"+short)
	policy := &imagev1.ImagePolicy{ObjectMeta: metadata, Spec: imagev1.ImagePolicySpec{
		ImageRepositoryRef: meta.NamespacedObjectReference{Name: name},
		Policy:             r.choice(),
		FilterTags:         r.tagFilter(),
	}}
	if r.followDigest {
		policy.Spec.DigestReflectionPolicy = imagev1.ReflectAlways
		policy.Spec.Interval = &hourly
	} else if found.pinned {
		policy.Spec.DigestReflectionPolicy = imagev1.ReflectIfNotPresent
	}
	return w.add(objects.ImagePolicy, policy, name, name+"-"+r.label)
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// objectName makes a valid name of any text, and leaves room for a number.
func objectName(text string) string {
	const maxLength = 56
	name := notInNames.ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(name[:min(len(name), maxLength)], "-")
}

// freeKey returns key with the first of the names that is free; after the last come numbered ones.
func (w *writer) freeKey(key objects.Key, names []string) objects.Key {
	for _, name := range names {
		key.Name = objectName(name)
		if key.Name != "" && !w.taken[key] {
			return key
		}
	}
	stem := key
	for {
		number := max(w.lastNumber[stem], 1) + 1
		w.lastNumber[stem] = number
		key.Name = strings.TrimPrefix(fmt.Sprintf("%s-%d", stem.Name, number), "-")
		if !w.taken[key] {
			return key
		}
	}
}

// add returns the name of an object that means the same, or adds obj under one of the names.
func (w *writer) add(kind objects.Kind, obj objects.Object, names ...string) string {
	id := meaning(obj)
	if name := w.reusable[id]; name != "" {
		return name
	}
	key := w.freeKey(objects.Key{Kind: kind, Namespace: obj.GetNamespace()}, names)
	obj.SetName(key.Name)
	obj.GetObjectKind().SetGroupVersionKind(objects.GVK(kind))
	w.taken[key] = true
	w.reusable[id] = key.Name
	w.added = append(w.added, objects.Entry{Key: key, Object: obj})
	return key.Name
}

// addAutomation commits to the checkout's branch. It returns a warning, if it has one.
func (w *writer) addAutomation() reason.Reason {
	if w.checkout.URL == "" || w.checkout.Branch == "" {
		return reason.New(reason.NoAutomationWritten,
			"no ImageUpdateAutomation was written: this is no Git branch with an origin on HTTP(S) or SSH").
			WithFix(`"tagtide update" works without one; for commits, run init again on a branch of a clone`)
	}
	metadata := metav1.ObjectMeta{Namespace: defaultNamespace}
	source := &sourcev1.GitRepository{ObjectMeta: metadata, Spec: sourcev1.GitRepositorySpec{
		URL:       w.checkout.URL,
		Interval:  hourly,
		Reference: &sourcev1.GitRepositoryRef{Branch: w.checkout.Branch},
	}}
	name := w.add(objects.GitRepository, source, "tagtide")
	author := autov1.CommitUser{Name: "tagtide", Email: "tagtide@localhost"}
	automation := &autov1.ImageUpdateAutomation{ObjectMeta: metadata, Spec: autov1.ImageUpdateAutomationSpec{
		Interval:  hourly,
		SourceRef: autov1.CrossNamespaceSourceReference{Kind: string(objects.GitRepository), Name: name},
		GitSpec:   &autov1.GitSpec{Commit: autov1.CommitSpec{Author: author}},
		Update:    &autov1.UpdateStrategy{Path: "./" + w.checkout.Prefix},
	}}
	w.add(objects.ImageUpdateAutomation, automation, "tagtide")

	if usual := w.checkout.DefaultBranch; usual != "" && usual != w.checkout.Branch {
		file := path.Join(objectsFolder, fileFor[objects.GitRepository])
		return reason.New(reason.NotDefaultBranch,
			"the automation commits to %s, which is checked out, and not to %s", w.checkout.Branch, usual).
			WithFix("if this branch is to be merged, set ref.branch to %s in %s", usual, file)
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
			return nil, fmt.Errorf("%s does not parse, so its objects are unknown: %w; "+
				"correct it and run init again", name, err)
		}
		added := additions[name]
		if len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")) {
			added = append([]byte("\n"), added...)
		}
		added = bytes.ReplaceAll(added, []byte("\n"), []byte(lineBreakOf(old)))
		changes = append(changes, replace.File{Path: name, Old: old, New: slices.Concat(old, added)})
	}
	return changes, nil
}
