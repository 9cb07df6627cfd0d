package gitops

import (
	"errors"
	"hash/crc32"
	"reflect"
	"slices"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/tagtide/tagtide/internal/gitops/kustomize"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// build is the outcome of building a kustomization.
type build struct {
	items             []item
	problems, notices []Problem
	// lostGates holds the problems that have cost a gate, or may have.
	lostGates []Problem
	// skipped holds the places that it would have taken objects from, had nothing been skipped.
	skipped []skippedPlace
	// files holds the resources and patches that it read.
	files []*file
	// patches holds the documents of the patch files, the last applied first.
	patches []*document
	// name is that of the folder.
	name string
}

// include adds the outcome of an inner build.
func (b *build) include(inner *build) {
	b.items = append(b.items, inner.items...)
	b.problems = append(b.problems, inner.problems...)
	b.notices = append(b.notices, inner.notices...)
	b.lostGates = append(b.lostGates, inner.lostGates...)
	b.skipped = append(b.skipped, inner.skipped...)
}

// fail leaves a build with no objects at all: without its patch, a policy might admit too much.
func (b *build) fail(r reach, cause Problem) {
	b.items = nil
	b.problems = append(b.problems, cause)
	hasGate := holds(b.files, func(d *document) bool { return d.isGate() || isGuide(d.kind) && d.mayWrapGate })
	mayPatchGate := slices.ContainsFunc(r.kustomizations, func(k *kustomization) bool { return k.mayConcernGate })
	if hasGate || mayPatchGate {
		b.lostGates = append(b.lostGates, cause)
	}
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
		b.fail(r, t.failure(k, "cannot be built: it includes %v; include each folder once, or split it", err))
		return b
	}
	if !k.onlyLists() || r.partsInteract() {
		return t.transform(b, r)
	}
	// A mere list does not need kustomize.
	for _, ref := range k.resources {
		switch {
		case !t.usable(b, k, ref):
		case ref.isDir:
			b.include(t.buildDir(ref.path))
		default:
			for _, d := range t.files[ref.path].documents {
				if !d.isLocalConfig {
					b.items = append(b.items, item{document: d})
				}
			}
		}
	}
	return b
}

func (k *kustomization) onlyLists() bool {
	rest := k.spec
	rest.TypeMeta = types.TypeMeta{}
	rest.MetaData = nil
	rest.Resources = nil
	return k.err == nil && reflect.ValueOf(rest).IsZero()
}

// partsInteract reports whether one folder may change the objects of another beside it. Kustomize
// puts in variables and new names only at the end, and keeps one schema for all.
//
//nolint:staticcheck // Repositories still use vars.
func (r reach) partsInteract() bool {
	mayRename := false
	hasReferences := holds(r.resources, func(d *document) bool {
		return d.kind == objects.ServiceAccount && (d.listed != nil || d.has("ecrets"))
	})
	for _, k := range r.kustomizations {
		spec := &k.spec
		generators := len(spec.SecretGenerator) + len(spec.ConfigMapGenerator) + len(spec.Generators)
		if generators > 0 || len(spec.Vars) > 0 || len(spec.OpenAPI) > 0 {
			return true
		}
		edits := len(spec.Patches) + len(spec.Transformers)
		mayRename = mayRename || spec.NamePrefix+spec.NameSuffix != "" || edits > 0
		hasReferences = hasReferences || len(spec.Configurations)+len(spec.Crds) > 0
	}
	return mayRename && hasReferences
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

// skip gives notice of something that a build leaves out, and returns the notice.
func (t *tree) skip(b *build, k *kustomization, what string) Problem {
	notice := Problem{objects.Origin{File: t.name(k.path)}, reason.New(reason.NotFollowed, "%s is skipped", what)}
	b.notices = append(b.notices, notice)
	return notice
}

// transform runs kustomize, in the cheapest way that works. Its time grows with the square of
// the objects, so it first gets only the kinds that are loaded, in batches. Whatever names
// an object that is not among those fails, and then it gets more. Only the last failure counts.
func (t *tree) transform(empty *build, r reach) *build {
	for _, f := range r.patches {
		empty.patches = append(empty.patches, f.documents...)
	}
	var attempts []attempt
	if count := r.batchCount(); count > 1 {
		attempts = append(attempts, attempt{scope: loadedKinds, batches: count})
	}
	attempts = append(attempts, attempt{scope: loadedKinds, batches: 1}, attempt{scope: allKinds, batches: 1})

	var b *build
	var failure *stageFailure
	for _, a := range attempts {
		b, failure = t.try(*empty, r, a)
		if failure != nil && failure.isIncomplete && !failure.isFinal() {
			a.isLenient = true
			b, failure = t.try(*empty, r, a)
		}
		if failure == nil {
			return b
		}
		if failure.isFinal() {
			break
		}
	}
	b.fail(r, failure.Problem)
	return b
}

// attempt is one way to run a build.
type attempt struct {
	scope   kindScope
	batches uint32
	// isLenient lets a patch find no target, which may be in a resource that was left out.
	isLenient bool
}

// stageFailure is why an attempt failed.
type stageFailure struct {
	Problem
	err error
	// isIncomplete is set if a resource was left out.
	isIncomplete bool
}

// isFinal reports whether another attempt would only cost as much again.
func (f *stageFailure) isFinal() bool { return errors.Is(f.err, kustomize.ErrLimit) }

// try fills a copy of an empty build.
func (t *tree) try(b build, r reach, a attempt) (*build, *stageFailure) {
	builtBefore := t.builtBytes
	for index := range a.batches {
		if failure := newStage(t, &b, a, index).run(r); failure != nil {
			t.builtBytes = builtBefore
			return &b, failure
		}
	}
	return &b, nil
}

// batchCount says into how many parts a build is split at the first attempt.
func (r reach) batchCount() uint32 {
	const size = 100
	count := 0
	for _, f := range r.resources {
		count += len(f.documents)
	}
	if count < 4*size {
		return 1
	}
	return uint32(count / size)
}

// batchOf keeps together the objects and patches of one name. The first batch has the
// generated objects, and the kinds whose references kustomize follows by itself.
func (a attempt) batchOf(d *document) uint32 {
	if !d.matters() {
		return 0
	}
	return crc32.ChecksumIEEE([]byte(d.name)) % a.batches
}
