package gitops

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

// pointer is a document that tells Flux to apply a folder.
type pointer struct {
	*document
	// to is the folder's path in the repository.
	to string
}

// pointers returns the Flux Kustomizations and Flux Operator settings under the top.
func (t *tree) pointers() (all []pointer) {
	for _, f := range t.under {
		for _, d := range f.documents {
			var to string
			switch {
			case d.kind == fluxKustomization:
				node := d.node()
				if to = yamltext.String(node, "spec", "path"); yamltext.Get(node, "spec", "sourceRef") != nil {
					to = cmp.Or(to, ".")
				}
			case d.kind == fluxInstance, d.kind == helmRelease && d.has("sync"):
				fields, _ := fieldsOf(d.node())
				to = text(syncOf(d.kind, fields), "path")
			}
			if to != "" {
				all = append(all, pointer{d, filepath.Clean("/" + to)})
			}
		}
	}
	return all
}

// findRoot returns the folder, at or above dir, in which most of the paths of
// the Flux Kustomizations exist. With nothing to go by, it is the checkout, or
// else the parent of a folder named clusters, or else dir.
func (t *tree) findRoot(dir string) string {
	t.pointed = t.pointers()
	candidates := ancestors(dir, t.checkout)
	root := dir
	if i := slices.IndexFunc(candidates, isClustersFolder); t.checkout != "" {
		root = t.checkout
	} else if i >= 0 {
		root = filepath.Dir(candidates[i])
	}
	score := func(root string) (found int) {
		for _, p := range t.pointed {
			if p.to != string(filepath.Separator) && isDir(filepath.Join(root, p.to)) {
				found++
			}
		}
		return found
	}
	best := score(root)
	for _, candidate := range candidates {
		if found := score(candidate); found > best {
			root, best = candidate, found
		}
	}
	return root
}

func isClustersFolder(dir string) bool { return filepath.Base(dir) == "clusters" }

func isFluxKustomization(d *document) bool { return d.kind == fluxKustomization }

// findClusters returns the folders, at or below the top, that a cluster is told
// to apply. With none, every object counts.
func (t *tree) findClusters() []string {
	declared := t.declaredClusters()
	if slices.Contains(declared, t.top) {
		return []string{t.top}
	}
	clusters := append(t.conventionalClusters(declared), declared...)
	switch {
	case len(clusters) > 0:
		slices.Sort(clusters)
		return clusters
	case t.top != t.root:
		if t.list(t.top).kustomization != "" || isClustersFolder(filepath.Dir(t.top)) || holds(t.under, isFluxKustomization) {
			return []string{t.top}
		}
		return nil
	case t.checkout == "" && t.isOverlay():
		return []string{t.top}
	}
	return t.apparentClusters()
}

// isOverlay reports whether the top's kustomization reaches outside it, which a
// repository's root cannot.
func (t *tree) isOverlay() bool {
	return t.list(t.top).kustomization != "" && slices.ContainsFunc(t.kustomization(t.top).resources, func(ref reference) bool {
		return ref.err == nil && !within(ref.path, t.top)
	})
}

// declaredClusters returns the folders that apply themselves, as after flux
// bootstrap, and those that Flux Operator is told to apply.
func (t *tree) declaredClusters() []string {
	found := map[string]bool{}
	for _, p := range t.pointed {
		dir := filepath.Join(t.root, p.to)
		if found[dir] || !within(dir, t.top) || !isDir(dir) {
			continue
		}
		if p.kind != fluxKustomization || t.appliesItself(dir, p) {
			found[dir] = true
		}
	}
	return slices.Collect(maps.Keys(found))
}

func (t *tree) appliesItself(dir string, p pointer) bool {
	// The root of another repository has the same path as this one's.
	if dir == t.root && p.name != bootstrapName {
		return false
	}
	r := t.reach(t.kustomization(dir))
	return slices.Contains(slices.Concat(r.resources, r.patches), t.files[p.path])
}

// conventionalClusters returns the folders clusters/NAME that hold Flux objects,
// apart from those that another cluster shares or is part of.
func (t *tree) conventionalClusters(declared []string) (clusters []string) {
	for _, parent := range t.foldersUnder(t.top) {
		if !isClustersFolder(parent) {
			continue
		}
		for _, dir := range t.list(parent).folders {
			inner := without(t.foldersUnder(dir), func(d string) bool { return !isDir(filepath.Join(d, bootstrapName)) })
			if len(inner) == 0 || inner[0] == dir {
				inner = []string{dir}
			}
			clusters = append(clusters, without(inner, func(dir string) bool { return !t.looksLikeCluster(dir) })...)
		}
	}
	shared := t.claimed(slices.Concat(clusters, declared))
	return without(clusters, func(dir string) bool {
		return slices.ContainsFunc(declared, func(d string) bool { return within(d, dir) || within(dir, d) }) ||
			shared[dir]
	})
}

func (t *tree) looksLikeCluster(dir string) bool {
	k := t.kustomization(dir)
	files := t.reach(k).resources
	return holds(files, isFluxKustomization) || k.path != dir && (k.err != nil || holds(files, (*document).isObject)) ||
		slices.ContainsFunc(files, func(f *file) bool { return len(f.faults) > 0 })
}

// claimed returns the folders and files that the kustomizations of dirs refer
// to, and those that the Flux Kustomizations apply.
func (t *tree) claimed(dirs []string) map[string]bool {
	claimed := map[string]bool{}
	claim := func(r reach) {
		for _, k := range r.kustomizations[1:] {
			claimed[k.dir] = true
		}
		for _, f := range r.resources {
			claimed[f.path] = true
		}
	}
	for _, dir := range dirs {
		claim(t.reach(t.kustomization(dir)))
	}
	for _, p := range t.localPointers() {
		dir := filepath.Join(t.root, p.to)
		claimed[dir] = true
		claim(t.reach(t.kustomization(dir)))
	}
	return claimed
}

// localPointers returns the pointers to other folders of this repository.
func (t *tree) localPointers() []pointer {
	return without(t.pointed, func(p pointer) bool {
		dir := filepath.Join(t.root, p.to)
		return within(p.path, dir) || !isDir(dir)
	})
}

// apparentClusters returns the folders with Flux Kustomizations that nothing
// applies. Several are clusters only if they use the same names.
func (t *tree) apparentClusters() (clusters []string) {
	claimed, patches := t.claimed(nil), t.patchFiles()
	homes, clash := map[string]string{}, false
	for _, p := range t.localPointers() {
		if claimed[p.path] || patches[p.path] {
			continue
		}
		for _, dir := range t.entrances(p) {
			clash = clash || cmp.Or(homes[p.name], dir) != dir
			homes[p.name] = dir
			clusters = append(clusters, dir)
		}
	}
	slices.Sort(clusters)
	clusters = slices.CompactFunc(clusters, func(a, b string) bool { return a == b || strings.HasPrefix(a, b+string(filepath.Separator)) })
	if slices.Contains(clusters, t.top) || len(clusters) > 1 && !clash {
		return nil
	}
	return clusters
}

// entrances returns the outermost kustomizations that list p, or else its folder.
func (t *tree) entrances(p pointer) (dirs []string) {
	for _, k := range t.outermost() {
		if slices.Contains(t.reach(k).resources, t.files[p.path]) {
			dirs = append(dirs, k.dir)
		}
	}
	if dirs == nil {
		return []string{filepath.Dir(p.path)}
	}
	return dirs
}

// outermost returns the kustomization files that no other one refers to.
func (t *tree) outermost() []*kustomization {
	all := t.written()
	inner := map[string]bool{}
	for _, k := range all {
		for _, ref := range slices.Concat(k.resources, k.components) {
			inner[ref.path] = true
		}
	}
	return without(all, func(k *kustomization) bool { return inner[k.dir] })
}
