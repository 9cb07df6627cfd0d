package gitops

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// application is a Flux Kustomization: the order to apply a folder to the cluster.
type application struct {
	*tree
	item
	key    objects.Key
	spec   applicationSpec
	parent *application
	// gaps holds its own variables that have no value.
	gaps []gap
	// isEntrance is set for the one that applies the cluster's own folder.
	isEntrance bool
	vars       variables
}

// applicationSpec has the fields, of any version, that bear on which objects there are.
type applicationSpec struct {
	Path      string
	SourceRef objects.Key
	overrides
	CommonMetadata struct{ Labels, Annotations map[string]string }
	KubeConfig     *struct{}
	PostBuild      struct {
		SubstituteStrategy string
		// Substitute may hold booleans and nulls, made by an outer substitution.
		Substitute     map[string]any
		SubstituteFrom []struct {
			Kind     objects.Kind
			Name     string
			Optional bool
		}
	}
}

// overrides are what a Flux Kustomization adds to its folder's kustomization.
type overrides struct {
	TargetNamespace, NamePrefix, NameSuffix string
	Components                              []string
	IgnoreMissingComponents                 bool
	Images                                  []types.Image
	Patches                                 []types.Patch
	PatchesStrategicMerge                   []json.RawMessage
	PatchesJSON6902                         []struct {
		Patch  json.RawMessage
		Target *types.Selector
	}
}

// guide is what a Flux Kustomization needs to know of an object that it names.
type guide struct {
	// variables come from a ConfigMap or a Secret.
	variables
	// url is a source's.
	url string
	// copies make up a generated artifact.
	copies []artifactCopy
}

func (c *collector) guide(key objects.Key) *guide {
	g := cmp.Or(c.guides[key], c.earlier[key])
	if g == nil {
		c.missed[key] = true
	}
	return g
}

// takeCluster starts from the folder's own Flux Kustomization, if it has one: its
// patches and variables apply to the folder too.
func (c *collector) takeCluster(t *tree, dir string) {
	b := t.buildDir(dir)
	for _, it := range b.items {
		if it.kind != fluxKustomization {
			continue
		}
		fields, _ := it.fields(nil)
		own := variables{values: merged(c.Vars, plainValues(mapping(fields, "spec", "postBuild", "substitute")))}
		a, err := c.newApplication(t, it, fields, own.expand(fields))
		if err == nil && a.dir() == dir && (dir != t.root || it.name == bootstrapName) {
			a.isEntrance = true
			c.enqueue(a)
			return
		}
	}
	c.takeBuild(t, b, nil)
}

func (a *application) dir() string { return filepath.Join(a.root, filepath.Clean("/"+a.spec.Path)) }

func (c *collector) newApplication(t *tree, it item, fields map[string]any, gaps []gap) (*application, error) {
	a := &application{tree: t, item: it, key: c.keyOf(it.kind, fields), gaps: gaps}
	data, err := json.Marshal(fields["spec"])
	if err == nil {
		err = json.Unmarshal(data, &a.spec)
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("spec.%s has the wrong type", typeErr.Field)
	}
	a.spec.SourceRef.Namespace = cmp.Or(a.spec.SourceRef.Namespace, a.key.Namespace)
	return a, err
}

func (c *collector) keyOf(kind objects.Kind, fields map[string]any) objects.Key {
	return objects.Key{Kind: kind, Namespace: cmp.Or(text(fields, "metadata", "namespace"), c.Namespace), Name: text(fields, "metadata", "name")}
}

// takeGuide takes an item of a kind that is not handed on.
func (c *collector) takeGuide(t *tree, it item, vars variables, by *application) {
	fields, why := it.fields(nil)
	gaps := vars.expand(fields)
	key := c.keyOf(it.kind, fields)
	if why != nil {
		if it.matters() {
			c.problem(it.Origin, reason.New(why.Code, "%s %s", key, why))
		}
		return
	}
	c.noteSync(key, syncOf(it.kind, fields))
	switch it.kind {
	case configMap:
		c.guides[key] = &guide{variables: withoutGaps(plainValues(mapping(fields, "data")), gaps, "data")}
	case artifactGenerator:
		c.noteArtifacts(key, fields)
	case resourceSet:
		c.notice(it.Origin, reason.New(reason.NotFollowed, "%s is skipped: the objects that it makes are not seen", key))
	case helmRelease:
		if chart, ok := it.impliedChart(fields, gaps, c.Namespace); ok {
			c.add(&found{Entry: chart, item: it})
		}
	case fluxKustomization:
		a, err := c.newApplication(t, it, fields, gaps)
		if err != nil {
			c.problem(it.Origin, reason.New(reason.BuildFailed, "%s cannot be followed: %v", key, err))
			return
		}
		a.parent = by
		c.enqueue(a)
	}
}

func (c *collector) enqueue(a *application) {
	for outer := a.parent; outer != nil; outer = outer.parent {
		if outer.document == a.document && outer.dir() == a.dir() {
			return // It applies itself.
		}
	}
	if first := c.applications[a.key]; first == nil {
		c.applications[a.key] = a
		c.queue = append(c.queue, a)
	} else if first.dir() != a.dir() {
		c.problem(a.Origin, duplicate(a.key, first.String(), a.String()))
	}
}

// decisive lists the fields without which a Flux Kustomization cannot be followed.
var decisive = []string{"path", "sourceRef", "targetNamespace", "namePrefix", "nameSuffix", "components", "commonMetadata"}

func (c *collector) follow(a *application) {
	if a.top == "" {
		return // A stream is the output of a build, and has no folders.
	}
	if a.spec.KubeConfig != nil {
		c.notice(a.Origin, reason.New(reason.NotFollowed, "%s is skipped: it applies to another cluster", a.key))
		return
	}
	for _, g := range a.gaps {
		if len(g.path) > 1 && g.path[0] == "spec" && slices.Contains(decisive, g.path[1]) {
			c.problem(a.locate(g.path), reason.New(g.Code, "%s: %s %s", a.key, strings.Join(g.path, "."), g.Message).WithFix("%s", g.Fix))
			return
		}
	}
	if dir, ok := c.folderOf(a); ok {
		a.vars = c.variablesOf(a)
		c.takeBuild(a.tree, a.buildWith(dir, a.spec.overrides), a)
	}
}

// buildWith builds a folder as kustomize-controller does, once for equal overrides.
func (t *tree) buildWith(dir string, o overrides) *build {
	id, _ := json.Marshal(o) // It was JSON before.
	key := dir + string(id)
	if t.builds[key] != nil {
		return t.builds[key]
	}
	k := *t.kustomization(dir)
	spec := &k.spec
	spec.Namespace = cmp.Or(o.TargetNamespace, spec.Namespace)
	spec.NamePrefix, spec.NameSuffix = cmp.Or(o.NamePrefix, spec.NamePrefix), cmp.Or(o.NameSuffix, spec.NameSuffix)
	spec.Patches = slices.Concat(spec.Patches, o.Patches)
	for _, image := range o.Images {
		spec.Images = append(without(spec.Images, func(own types.Image) bool { return own.Name == image.Name }), image)
	}
	spec.Components = slices.Concat(spec.Components, without(o.Components, func(entry string) bool {
		return o.IgnoreMissingComponents && t.resolve(dir, entry).err != nil
	}))
	for i, patch := range o.PatchesStrategicMerge {
		spec.Patches = slices.Insert(spec.Patches, i, types.Patch{Patch: string(patch)})
	}
	for _, patch := range o.PatchesJSON6902 {
		k.latePatches = append(slices.Clip(k.latePatches), types.Patch{Patch: string(patch.Patch), Target: patch.Target})
	}
	t.link(&k)
	t.builds[key] = t.build(&k)
	return t.builds[key]
}

// variablesOf gathers an application's variables. The user's fill only the gaps.
func (c *collector) variablesOf(a *application) variables {
	post := a.spec.PostBuild
	vars := variables{
		values: map[string]string{}, encrypted: map[string]bool{},
		postBuild: len(post.Substitute)+len(post.SubstituteFrom) > 0 || post.SubstituteStrategy == "Always",
	}
	add := func(more variables) {
		for name := range more.encrypted {
			vars.encrypted[name] = true
			delete(vars.values, name)
		}
		for name, value := range more.values {
			vars.values[name] = strings.ReplaceAll(value, "\n", "")
		}
	}
	for _, from := range post.SubstituteFrom {
		key := objects.Key{Kind: from.Kind, Namespace: a.key.Namespace, Name: from.Name}
		if g := c.guide(key); g != nil {
			add(g.variables)
		} else if !from.Optional {
			c.notice(objects.Origin{File: a.given}, reason.New(reason.NotFollowed, "%s is not in the files, so its variables have no values", key).
				WithFix("pass those that matter with --var"))
		}
	}
	add(withoutGaps(plainValues(post.Substitute), a.gaps, "substitute"))
	vars.values = merged(c.Vars, vars.values)
	return vars
}

func plainValues(fields map[string]any) map[string]string {
	values := make(map[string]string, len(fields))
	for name, value := range fields {
		if values[name] = ""; value != nil {
			values[name] = fmt.Sprint(value)
		}
	}
	return values
}

// withoutGaps makes variables of the values under a key, leaving out those that are not known.
func withoutGaps(values map[string]string, gaps []gap, key string) variables {
	vars := variables{values: values, encrypted: map[string]bool{}}
	for name, value := range values {
		if strings.HasPrefix(value, objects.EncryptedPrefix) {
			gaps = append(gaps, gap{path: []string{key, name}, isEncrypted: true})
		}
	}
	for _, g := range gaps {
		if n := len(g.path); n > 1 && g.path[n-2] == key {
			if delete(values, g.path[n-1]); g.isEncrypted {
				vars.encrypted[g.path[n-1]] = true
			}
		}
	}
	return vars
}

// noteGuide keeps what Flux Kustomizations may ask of an object.
func (c *collector) noteGuide(f *found) {
	if secret, ok := f.Object.(*corev1.Secret); ok {
		values := map[string]string{}
		if errors.Is(f.Err, objects.ErrEncrypted) {
			fields, _ := f.fields(nil)
			for name := range merged(plainValues(mapping(fields, "data")), plainValues(mapping(fields, "stringData"))) {
				values[name] = objects.EncryptedPrefix
			}
		}
		for name, value := range secret.Data {
			values[name] = string(value)
		}
		c.guides[f.Key] = &guide{variables: withoutGaps(values, nil, "data")}
	} else if url, ok := sourceURL(f.Object); ok {
		c.guides[f.Key] = &guide{url: url}
	}
}

// label adds what kustomize-controller adds to each object that it applies.
func (a *application) label(obj objects.Object) {
	if a == nil {
		return
	}
	common := a.spec.CommonMetadata
	obj.SetLabels(merged(obj.GetLabels(), common.Labels, map[string]string{
		guideGroups[fluxKustomization] + "/name":      a.key.Name,
		guideGroups[fluxKustomization] + "/namespace": a.key.Namespace,
	}))
	if len(common.Annotations) > 0 {
		obj.SetAnnotations(merged(obj.GetAnnotations(), common.Annotations))
	}
}
