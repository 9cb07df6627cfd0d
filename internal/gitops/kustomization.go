package gitops

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

// kustomization is a folder's kustomization file, or the one that Flux would
// generate for it, and what it refers to.
type kustomization struct {
	dir string
	// path is the file, or dir for a generated one.
	path string
	spec types.Kustomization
	// latePatches apply after the namespace, prefix and labels.
	latePatches []types.Patch
	err         error

	resources, components []reference
	// patches holds the paths of the patch files.
	patches []string
}

// reference is an entry of a kustomization that names something.
type reference struct {
	entry, path string
	isDir       bool
	// err is errRemote, or says what is wrong with the path.
	err error
}

var (
	errRemote = errors.New("is remote")
	// remote matches what kustomize would download or clone.
	remote = regexp.MustCompile(`(?i)^([a-z][a-z0-9+.-]*://|git::|gh:|[\w-]+@[\w.-]+[:/]|github\.com[:/])`)
)

func (t *tree) resolve(dir, entry string) reference {
	ref := reference{entry: entry, path: filepath.Join(dir, entry)}
	if filepath.IsAbs(entry) {
		ref.path = entry
	}
	if remote.MatchString(entry) {
		ref.err = errRemote
		return ref
	}
	t.touched[ref.path] = true
	target, err := filepath.EvalSymlinks(ref.path)
	switch {
	case err != nil:
		ref.err = errors.New("does not exist")
	case t.checkout != "" && !within(target, t.checkout):
		ref.err = errors.New("is outside the repository")
	case isDir(target):
		ref.isDir = true
		if !isMountedFolder(ref.path) {
			ref.path = target
		}
	}
	return ref
}

// kustomization returns that of a folder.
func (t *tree) kustomization(dir string) *kustomization {
	if k, ok := t.kustomizations[dir]; ok {
		return k
	}
	k := &kustomization{dir: dir, path: t.list(dir).kustomization}
	t.kustomizations[dir] = k
	if k.path == "" {
		k.path, k.spec.Resources = dir, t.generate(dir)
	} else if data, err := readForKustomize(k.path); err != nil {
		k.err = err
	} else if k.err = k.spec.Unmarshal(asText(data)); k.err == nil {
		k.modernize()
	} else if remedy := yamltext.Remedy(data); remedy != "" {
		k.err = fmt.Errorf("%w; %s", k.err, remedy)
	}
	t.link(k)
	return k
}

func (t *tree) link(k *kustomization) {
	resolveAll := func(entries []string) (refs []reference) {
		for _, entry := range entries {
			ref := t.resolve(k.dir, entry)
			if ref.isDir && t.list(ref.path).kustomization == "" {
				ref.err = errors.New("is a folder without a kustomization.yaml")
			}
			refs = append(refs, ref)
		}
		return refs
	}
	k.resources, k.components, k.patches = resolveAll(k.spec.Resources), resolveAll(k.spec.Components), nil
	for _, patch := range slices.Concat(k.spec.Patches, k.latePatches) {
		if patch.Path != "" {
			k.patches = append(k.patches, filepath.Join(k.dir, patch.Path))
		}
	}
}

// modernize moves the deprecated fields to their successors, because kustomize
// warns of them on standard error.
//
//nolint:staticcheck // Repositories still use these fields.
func (k *kustomization) modernize() {
	spec := &k.spec
	spec.FixKustomization()
	for i, entry := range spec.PatchesStrategicMerge {
		patch := types.Patch{Path: string(entry)}
		if isInline(patch.Path) {
			patch = types.Patch{Patch: patch.Path}
		}
		spec.Patches = slices.Insert(spec.Patches, i, patch)
	}
	if len(spec.CommonLabels) > 0 {
		spec.Labels = append(spec.Labels, types.Label{Pairs: spec.CommonLabels, IncludeSelectors: true})
	}
	k.latePatches = spec.PatchesJson6902
	spec.PatchesStrategicMerge, spec.PatchesJson6902, spec.CommonLabels = nil, nil, nil
}

func isInline(entry string) bool { return strings.ContainsAny(entry, "\n{") }

// generate lists what Flux takes from a folder without a kustomization file:
// the YAML files, and as a whole each folder that has one.
func (t *tree) generate(top string) (entries []string) {
	ignored := t.ignored(top)
	for dirs := []string{top}; len(dirs) > 0; dirs = dirs[1:] {
		list := t.list(dirs[0])
		paths := list.manifests
		if list.kustomization != "" {
			paths = dirs[:1]
		} else {
			dirs = append(dirs, list.folders...)
		}
		for _, path := range paths {
			if filepath.Ext(path) != ".json" && !ignored(path, list.kustomization != "") {
				entries = append(entries, "."+strings.TrimPrefix(path, top))
			}
		}
	}
	return entries
}

// ignored applies the .sourceignore files from the root down to dir, which keep
// files out of what a cluster receives.
func (t *tree) ignored(dir string) func(path string, isDir bool) bool {
	steps := func(path string) []string { return strings.Split(path, string(filepath.Separator)) }
	patterns := sourceignore.VCSPatterns(steps(dir))
	for _, parent := range slices.Backward(ancestors(dir, t.root)) {
		path := filepath.Join(parent, sourceignore.IgnoreFile)
		t.touched[path] = true
		more, _ := sourceignore.ReadIgnoreFile(path, steps(parent)) // One that cannot be read hides nothing.
		patterns = append(patterns, more...)
	}
	matcher := sourceignore.NewMatcher(patterns)
	return func(path string, isDir bool) bool { return matcher.Match(steps(path), isDir) }
}

// ancestors lists dir and the folders above it, nearest first, up to last or the top.
func ancestors(dir, last string) []string {
	dirs := []string{dir}
	for dir != last && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}

// reach is all that a kustomization refers to, directly or not.
type reach struct {
	// kustomizations begins with the first, and is in order of depth.
	kustomizations     []*kustomization
	resources, patches []*file
}

func (t *tree) reach(first *kustomization) reach {
	all := []*kustomization{first}
	seen := map[string]bool{first.dir: true}
	var resources, patches []string
	for i := 0; i < len(all); i++ {
		for _, ref := range slices.Concat(all[i].resources, all[i].components) {
			if ref.err != nil || seen[ref.path] {
				continue
			}
			seen[ref.path] = true
			if ref.isDir {
				all = append(all, t.kustomization(ref.path))
			} else {
				resources = append(resources, ref.path)
			}
		}
		patches = append(patches, all[i].patches...)
	}
	return reach{all, t.read(resources...), t.read(patches...)}
}

// holds reports whether a document in files passes the test.
func holds(files []*file, test func(*document) bool) bool {
	return slices.ContainsFunc(files, func(f *file) bool { return slices.ContainsFunc(f.documents, test) })
}

// written returns the kustomization files under the tree's top, parents first.
func (t *tree) written() (all []*kustomization) {
	if !isDir(t.top) {
		return nil
	}
	for _, dir := range t.foldersUnder(t.top) {
		if t.list(dir).kustomization != "" {
			all = append(all, t.kustomization(dir))
		}
	}
	return all
}

// patchFiles returns the files that some kustomization uses as a patch.
func (t *tree) patchFiles() map[string]bool {
	t.written()
	paths := map[string]bool{}
	for _, k := range t.kustomizations {
		for _, path := range k.patches {
			paths[path] = true
		}
	}
	return paths
}
