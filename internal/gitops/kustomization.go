package gitops

import (
	"bytes"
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
	err  error
	// mayConcernGate is set if the file mentions a gate, or cannot be read.
	mayConcernGate bool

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
	target, err := t.Disk.EvalSymlinks(ref.path)
	switch {
	case err != nil:
		ref.err = errors.New("does not exist")
	case t.checkout != "" && !within(target, t.checkout):
		ref.err = errors.New("is outside the repository")
	case isDir(t.Disk, target):
		ref.isDir = true
		if !t.isMountedFolder(ref.path) {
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
		k.path = dir
		k.spec.Resources = t.generate(dir)
	} else {
		k.err = t.readKustomization(k)
	}
	t.link(k)
	return k
}

func (t *tree) readKustomization(k *kustomization) error {
	k.mayConcernGate = true
	if err := t.stopped(); err != nil {
		return err
	}
	data, err := readFile(t.Disk, k.path, maxDocumentBytes)
	if err != nil {
		return err
	}
	data = asText(data)
	if !isText(data) {
		return errors.New("it is not text; restore it, or " + saveAsText)
	}
	k.mayConcernGate = mentionsGate(data)
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("it is empty; restore or remove it")
	}
	if err := checkDocuments(data); err != nil {
		return err
	}
	t.keep(weight{bytes: len(data), entries: yamltext.CountEntries(data)})
	if err := k.spec.Unmarshal(data); err != nil {
		if remedy := yamltext.Remedy(data); remedy != "" {
			return fmt.Errorf("%w; %s", err, remedy)
		}
		return err
	}
	k.spec.FixKustomization()
	k.unifyPatches()
	return nil
}

// link resolves what a kustomization refers to.
//
//nolint:staticcheck // Repositories still use patchesJson6902.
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
	k.resources = resolveAll(k.spec.Resources)
	k.components = resolveAll(k.spec.Components)
	k.patches = nil
	for _, patch := range slices.Concat(k.spec.Patches, k.spec.PatchesJson6902) {
		if patch.Path != "" {
			path := filepath.Join(k.dir, patch.Path)
			k.patches = append(k.patches, path)
			t.patchPaths[path] = true
		}
	}
}

// unifyPatches moves patchesStrategicMerge to the front of patches, which is when they apply.
//
//nolint:staticcheck // Repositories still use that field.
func (k *kustomization) unifyPatches() {
	var first []types.Patch
	for _, entry := range k.spec.PatchesStrategicMerge {
		if isInline(string(entry)) {
			first = append(first, types.Patch{Patch: string(entry)})
		} else {
			first = append(first, types.Patch{Path: string(entry)})
		}
	}
	k.spec.Patches = append(first, k.spec.Patches...)
	k.spec.PatchesStrategicMerge = nil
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
		data, _ := readFile(t.Disk, path, maxIgnoreBytes) // One that cannot be read hides nothing.
		patterns = append(patterns, sourceignore.ReadPatterns(bytes.NewReader(asText(data)), steps(parent))...)
	}
	matcher := sourceignore.NewMatcher(patterns)
	return func(path string, isDir bool) bool { return matcher.Match(steps(path), isDir) }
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

// written returns the kustomization files under the tree's top, parents first.
func (t *tree) written() []*kustomization {
	if t.writtenUnder != nil || !isDir(t.Disk, t.top) {
		return t.writtenUnder
	}
	t.writtenUnder = []*kustomization{}
	for _, dir := range t.foldersUnder(t.top) {
		if t.list(dir).kustomization != "" {
			t.writtenUnder = append(t.writtenUnder, t.kustomization(dir))
		}
	}
	return t.writtenUnder
}

// patchFiles returns the files that are patches, of the kustomizations under the top and any others that were read.
func (t *tree) patchFiles() map[string]bool {
	t.written()
	return t.patchPaths
}
