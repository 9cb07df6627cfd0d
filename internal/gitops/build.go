package gitops

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// build is the outcome of building a kustomization.
type build struct {
	items             []item
	problems, notices []Problem
	// files holds the resources and patches that it read.
	files []*file
	// patches holds the documents of the patch files, the last applied first.
	patches []*document
	// name is that of the folder.
	name string
}

// buildDir builds a folder, once.
func (t *tree) buildDir(dir string) *build {
	if t.builds[dir] == nil {
		// What a folder that includes itself finds.
		t.builds[dir] = &build{problems: []Problem{t.failure(t.kustomization(dir), "the folder includes itself")}}
		t.builds[dir] = t.build(t.kustomization(dir))
	}
	return t.builds[dir]
}

func (t *tree) failure(k *kustomization, format string, args ...any) Problem {
	return Problem{objects.Origin{File: t.name(k.path)}, reason.New(reason.BuildFailed, format, args...)}
}

func (t *tree) build(k *kustomization) *build {
	r := t.reach(k)
	b := &build{name: t.name(k.dir), files: slices.Concat(r.resources, r.patches)}
	if err := t.weigh(k).excess(); err != nil {
		b.problems = []Problem{t.failure(k, "cannot be built: it includes %v; include each folder once, or split it", err)}
		return b
	}
	if !onlyLists(k) || slices.ContainsFunc(r.kustomizations, generates) {
		t.transform(b, r)
		return b
	}
	// A mere list does not need kustomize.
	for _, ref := range k.resources {
		switch {
		case !t.usable(b, k, ref):
		case ref.isDir:
			inner := t.buildDir(ref.path)
			b.items = append(b.items, inner.items...)
			b.problems = append(b.problems, inner.problems...)
			b.notices = append(b.notices, inner.notices...)
		default:
			for _, d := range t.files[ref.path].documents {
				b.items = append(b.items, item{document: d})
			}
		}
	}
	return b
}

func onlyLists(k *kustomization) bool {
	rest := k.spec
	rest.TypeMeta, rest.MetaData, rest.Resources = types.TypeMeta{}, nil, nil
	return k.err == nil && len(k.latePatches) == 0 && reflect.ValueOf(rest).IsZero()
}

// generates reports whether k makes names that kustomize must put into other objects.
func generates(k *kustomization) bool {
	return len(k.spec.SecretGenerator)+len(k.spec.ConfigMapGenerator) > 0
}

// copies reports whether k may copy values from one object to another.
func copies(k *kustomization) bool {
	return len(k.spec.Replacements)+len(k.spec.Vars)+len(k.spec.Transformers) > 0 //nolint:staticcheck // Repositories still use vars.
}

// usable reports whether a reference can be followed, and records why not.
func (t *tree) usable(b *build, k *kustomization, ref reference) bool {
	switch {
	case errors.Is(ref.err, errRemote):
		t.skip(b, k, "the remote resource "+transport.Redact(ref.entry))
	case ref.err != nil:
		b.problems = append(b.problems, t.failure(k, "%s %v", ref.entry, ref.err))
	}
	return ref.err == nil
}

func (t *tree) skip(b *build, k *kustomization, what string) {
	b.notices = append(b.notices, Problem{objects.Origin{File: t.name(k.path)}, reason.New(reason.NotFollowed, "%s is skipped", what)})
}

// transform runs kustomize on a copy, in memory, of what r reaches.
func (t *tree) transform(b *build, r reach) {
	for _, f := range r.patches {
		b.patches = append(b.patches, f.documents...)
	}
	// A batch also fails for a patch that names an object as it is renamed, so
	// only the whole build's failure counts.
	if parts := batches(r); parts != nil && !slices.ContainsFunc(parts, func(part batch) bool { return newStage(t, b, r, part).run(r) != nil }) {
		return
	}
	b.items = nil
	if problem := newStage(t, b, r, batch{}).run(r); problem != nil {
		b.items, b.problems = nil, append(b.problems, *problem)
	}
}

// batch picks the documents for one run of kustomize. The zero batch picks all.
type batch struct{ index, of uint32 }

// batches splits a large build whose objects cannot affect one another, since
// kustomize's time grows with the square of their number. It returns nil for any other.
func batches(r reach) []batch {
	const size = 100
	count := 0
	for _, f := range r.resources {
		count += len(f.documents)
	}
	if count < 4*size || slices.ContainsFunc(r.kustomizations, func(k *kustomization) bool {
		return generates(k) || copies(k) || len(k.spec.Generators)+len(k.spec.Configurations) > 0
	}) {
		return nil
	}
	all := make([]batch, count/size)
	for i := range all {
		all[i] = batch{uint32(i), uint32(len(all))}
	}
	return all
}

// has keeps together the objects and patches of one name, and the kinds whose
// references kustomize follows.
func (b batch) has(d *document) bool {
	if b.of == 0 || !d.matters() {
		return b.index == 0
	}
	return crc32.ChecksumIEEE([]byte(d.name))%b.of == b.index
}

// run adds the stage's output to its build.
func (s *stage) run(r reach) *Problem {
	for _, k := range r.kustomizations {
		if err := s.put(k); err != nil {
			return new(s.failure(k, "cannot be built: %v", err))
		}
	}
	first := r.kustomizations[0]
	resources, err := kustomize(s, first.dir)
	if err == nil {
		err = s.take(resources, objects.Origin{File: s.name(first.path)})
	}
	if err != nil {
		return new(s.explain(first, err))
	}
	return nil
}

// Kustomize keeps its schemas in global variables.
var kustomizeMutex sync.Mutex

func kustomize(s *stage, dir string) (resources resmap.ResMap, err error) {
	kustomizeMutex.Lock()
	defer kustomizeMutex.Unlock()
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("kustomize gave up on its input: %v", r)
		}
	}()
	options := &krusty.Options{LoadRestrictions: types.LoadRestrictionsNone, PluginConfig: types.DisabledPluginConfig()}
	return krusty.MakeKustomizer(options).Run(s, dir)
}

// take turns kustomize's output into items. Generated ones get the given origin.
func (s *stage) take(resources resmap.ResMap, generated objects.Origin) error {
	for _, resource := range resources.Resources() {
		kind, _ := recognize(resource.GetApiVersion(), resource.GetKind())
		if kind == "" {
			continue
		}
		var fields map[string]any
		data, err := resource.MarshalJSON()
		if err == nil {
			err = json.Unmarshal(data, &fields)
		}
		if err != nil {
			return fmt.Errorf("%s %s comes out as invalid YAML", kind, resource.GetName())
		}
		d := &document{Origin: generated, kind: kind, name: resource.GetName()}
		if i, err := strconv.Atoi(text(fields, "metadata", "annotations", originKey)); err == nil && uint(i) < uint(len(s.documents)) && s.documents[i].kind == kind {
			d = s.documents[i]
		}
		annotations := mapping(fields, "metadata", "annotations")
		if delete(annotations, originKey); len(annotations) == 0 {
			delete(mapping(fields, "metadata"), "annotations")
		}
		if data, err = json.Marshal(fields); err != nil {
			return err
		}
		s.build.items = append(s.build.items, item{document: d, built: data, by: s.build})
	}
	return nil
}

// explain words an error of kustomize, which tells its whole way down and may
// print whole objects.
func (s *stage) explain(k *kustomization, err error) Problem {
	message := err.Error()
	if _, id, ok := strings.Cut(message[max(0, strings.LastIndex(message, "may not add")):], "already registered id: "); ok {
		var places []string
		kind, rest, _ := strings.Cut(id, ".")
		for _, d := range s.documents {
			if string(d.kind) == kind && strings.Contains(rest, "/"+d.name+".") {
				places = append(places, d.String())
			}
		}
		if id, _, _ = strings.Cut(id, "'"); len(places) > 0 {
			problem := s.failure(k, "cannot be built: %s is included twice, from %s", id, strings.Join(places, " and "))
			problem.Code = reason.DuplicateObject
			return problem
		}
	}
	if i := strings.LastIndex(message, "': "); i >= 0 {
		message = message[i+len("': "):]
	}
	message, _, _ = strings.Cut(message, "\n")
	for _, dump := range []string{"{", "[patch: ", "`"} {
		message, _, _ = strings.Cut(message, dump)
	}
	return s.failure(k, "cannot be built: %s", strings.TrimRight(message, " :"))
}
