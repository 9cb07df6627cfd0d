package gitops

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

// originKey is the annotation that leads from a build's output back to a document.
const originKey = ownGroup + "/origin"

// stage is the file system that kustomize runs on. Nothing written to it reaches
// the disk. Its kustomizations are rewritten so that they name nothing remote and
// no plugin, since kustomize has no switch that keeps it off the network.
type stage struct {
	filesys.FileSystem
	*tree
	build     *build
	batch     batch
	contents  map[string][]byte
	documents []*document
	// allKinds is set when objects may copy from one another. Otherwise the kinds
	// that do not matter are left out: that is quicker, and their faults stop nothing.
	allKinds bool
	// incomplete is set when a resource is left out, so a patch may find no target.
	incomplete bool
}

func newStage(t *tree, b *build, r reach, batch batch) *stage {
	s := &stage{FileSystem: filesys.MakeFsInMemory(), tree: t, build: b, batch: batch, contents: map[string][]byte{}}
	for _, k := range r.kustomizations {
		s.allKinds = s.allKinds || copies(k)
		s.incomplete = s.incomplete || len(k.spec.HelmCharts)+len(k.spec.Generators) > 0 ||
			slices.ContainsFunc(k.resources, func(ref reference) bool { return ref.err != nil })
	}
	s.incomplete = s.incomplete || slices.ContainsFunc(r.resources, func(f *file) bool { return len(f.faults) > 0 })
	return s
}

func (s *stage) ReadFile(path string) ([]byte, error) {
	if data, ok := s.contents[path]; ok {
		return data, nil
	}
	if IsKustomizationFile(path) {
		return nil, fs.ErrNotExist
	}
	if ref := s.resolve("", path); ref.err != nil {
		return nil, fmt.Errorf("%s %w", s.name(path), ref.err)
	}
	return readForKustomize(path)
}

func (s *stage) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	if path = filepath.Clean(path); isDir(path) {
		return filesys.ConfirmedDir(path), "", nil
	}
	return filesys.ConfirmedDir(filepath.Dir(path)), filepath.Base(path), nil
}

// put stages a kustomization and its resource files.
func (s *stage) put(k *kustomization) (err error) {
	if k.err != nil {
		return k.err
	}
	spec := k.spec
	if faults := spec.EnforceFields(); len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	spec.Resources, spec.Components = s.putResources(k, k.resources), s.putResources(k, k.components)
	if spec.Patches, err = s.inlinePatches(k, spec.Patches); err != nil {
		return err
	}
	late, err := s.inlinePatches(k, k.latePatches)
	if err != nil {
		return err
	}
	spec.Generators, spec.Transformers = s.builtins(k, spec.Generators), s.builtins(k, spec.Transformers)
	for i, patch := range late {
		config, _ := json.Marshal(map[string]any{ // Only strings.
			"apiVersion": "builtin", "kind": "PatchTransformer", "metadata": map[string]string{"name": "json-" + strconv.Itoa(i)},
			"patch": patch.Patch, "target": patch.Target,
		})
		spec.Transformers = slices.Insert(spec.Transformers, i, string(config))
	}
	if len(spec.HelmCharts)+len(spec.HelmChartInflationGenerator) > 0 {
		s.skip(s.build, k, "helmCharts")
	}
	spec.HelmCharts, spec.HelmChartInflationGenerator, spec.HelmGlobals = nil, nil, nil
	spec.OpenAPI, spec.Crds, spec.Validators, spec.SortOptions, spec.BuildMetadata = nil, nil, nil, nil, nil

	isRemote := func(entry string) bool {
		return remote.MatchString(entry) && !s.usable(s.build, k, s.resolve(k.dir, entry))
	}
	spec.Configurations = without(spec.Configurations, isRemote)
	spec.Replacements = without(spec.Replacements, func(r types.ReplacementField) bool { return isRemote(r.Path) })
	spec.ConfigMapGenerator = without(spec.ConfigMapGenerator, func(g types.ConfigMapArgs) bool { return !s.canGenerate(k, g.GeneratorArgs) })
	spec.SecretGenerator = without(spec.SecretGenerator, func(g types.SecretArgs) bool { return !s.canGenerate(k, g.GeneratorArgs) })
	spec.MetaData = &types.ObjectMeta{Name: "staged"} // Kustomize refuses an empty file.

	s.contents[filepath.Join(k.dir, konfig.DefaultKustomizationFileName())], err = json.Marshal(spec)
	return err
}

func without[T any](all []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), drop)
}

// canGenerate skips a generator whose files are not here, as those with secrets often are not.
func (s *stage) canGenerate(k *kustomization, g types.GeneratorArgs) bool {
	for _, source := range slices.Concat(g.FileSources, g.EnvSources) {
		_, afterKey, _ := strings.Cut(source, "=")
		if remote.MatchString(source) || remote.MatchString(afterKey) ||
			s.resolve(k.dir, source).err != nil && (afterKey == "" || s.resolve(k.dir, afterKey).err != nil) {
			s.skip(s.build, k, "the generator "+g.Name+", whose files are not in the repository,")
			return false
		}
	}
	return true
}

func (s *stage) putResources(k *kustomization, refs []reference) (entries []string) {
	for _, ref := range refs {
		if !s.usable(s.build, k, ref) {
			continue
		}
		path := ref.path
		if !ref.isDir {
			// Under a name of its own, since a generator may want the file as it is.
			if path += " (objects)"; s.contents[path] == nil {
				s.contents[path] = s.annotate(s.documentsOf(ref.path))
			}
		}
		rel, _ := filepath.Rel(k.dir, path) // Both are absolute.
		entries = append(entries, "./"+rel)
	}
	return entries
}

func (s *stage) documentsOf(path string) []*document {
	documents := without(s.files[path].documents, func(d *document) bool { return !s.batch.has(d) })
	if s.allKinds {
		whole := &file{path: path, name: s.name(path)}
		s.load(whole, true)
		documents = slices.Concat(documents, without(whole.documents, func(d *document) bool { return d.kind != "" }))
	}
	return documents
}

// annotate writes documents out with their origins. One that kustomize would
// refuse goes round the build, and fails alone when it is decoded.
func (s *stage) annotate(documents []*document) []byte {
	out := []byte{}
	for _, d := range documents {
		fields, why := fieldsOf(d.node())
		metadata := mapping(fields, "metadata")
		if metadata != nil && metadata["annotations"] == nil {
			metadata["annotations"] = map[string]any{}
		}
		annotations := mapping(metadata, "annotations")
		if annotations != nil {
			annotations[originKey] = strconv.Itoa(len(s.documents))
		}
		data, err := json.Marshal(fields)
		if why != nil || err != nil || annotations == nil || d.name == "" {
			if s.incomplete = true; d.kind != "" {
				s.build.items = append(s.build.items, item{document: d})
			}
			continue
		}
		s.documents = append(s.documents, d)
		out = fmt.Appendf(out, "---\n%s\n", data)
	}
	return out
}

// inlinePatches reads patch files. A patch that cannot be read fails the build:
// without it, a policy might admit more than it should.
func (s *stage) inlinePatches(k *kustomization, patches []types.Patch) (inlined []types.Patch, err error) {
	for _, patch := range patches {
		if patch.Path != "" {
			ref := s.resolve(k.dir, patch.Path)
			if errors.Is(ref.err, errRemote) {
				s.usable(s.build, k, ref)
				continue
			}
			data, err := s.ReadFile(ref.path)
			if err != nil {
				return nil, err
			}
			patch.Path, patch.Patch = "", string(asText(data))
		}
		if patch.Target != nil {
			if err := checkAliases([]byte(patch.Patch)); err != nil {
				return nil, fmt.Errorf("a patch is refused: %w", err)
			}
			inlined = append(inlined, patch)
			continue
		}
		for _, c := range split([]byte(patch.Patch)) {
			node, err := c.parse()
			if err != nil && (s.allKinds || c.mayMatter()) {
				return nil, fmt.Errorf("a patch %s", c.explain("", err).Reason)
			}
			kindName := yamltext.String(node, "kind")
			kind, slip := recognize(yamltext.String(node, "apiVersion"), kindName)
			name := yamltext.String(node, "metadata", "name")
			switch {
			case kind == "" && slip != nil:
				return nil, fmt.Errorf("a patch fits no object: %s", slip)
			case kind != "" && name == "":
				return nil, fmt.Errorf("a patch for %s has no metadata.name; add that, or give it a target", kind)
			}
			if err != nil || kindName == "" || kind == "" && !s.allKinds || !s.batch.has(&document{kind: kind, name: name}) && !s.incomplete {
				continue
			}
			part := types.Patch{Patch: string(c.text), Options: patch.Options}
			if s.incomplete {
				// With a target, it may match nothing. An empty namespace there would match all.
				part.Target = &types.Selector{ResId: resid.ResId{
					Gvk:       resid.Gvk{Kind: kindName},
					Name:      regexp.QuoteMeta(name),
					Namespace: cmp.Or(yamltext.String(node, "metadata", "namespace"), resid.DefaultNamespace) + "|" + resid.TotallyNotANamespace,
				}}
			}
			inlined = append(inlined, part)
		}
	}
	return inlined, nil
}

// builtins returns, inline, those of a kustomization's generators or transformers
// that kustomize has built in and that stay on this machine.
func (s *stage) builtins(k *kustomization, entries []string) (configs []string) {
	for _, entry := range entries {
		for _, c := range split(s.pluginText(k, entry)) {
			node, err := c.parse()
			if err != nil || node == nil {
				continue
			}
			fields, _ := fieldsOf(node)
			config, err := json.Marshal(fields)
			kind := text(fields, "kind")
			if err != nil || text(fields, "apiVersion") != "builtin" || strings.HasPrefix(kind, "Helm") || namesURL(fields, "") {
				s.skip(s.build, k, "the plugin "+kind)
				continue
			}
			configs = append(configs, string(config))
		}
	}
	return configs
}

func (s *stage) pluginText(k *kustomization, entry string) []byte {
	if isInline(entry) {
		return []byte(entry)
	}
	ref := s.resolve(k.dir, entry)
	if !s.usable(s.build, k, ref) {
		return nil
	}
	paths := []string{ref.path}
	if ref.isDir {
		paths = nil
		for _, f := range s.reach(s.kustomization(ref.path)).resources {
			paths = append(paths, f.path)
		}
	}
	var texts [][]byte
	for _, path := range paths {
		data, err := s.ReadFile(path)
		if err != nil {
			s.build.problems = append(s.build.problems, s.failure(k, "%v", err))
		}
		texts = append(texts, asText(data))
	}
	return bytes.Join(texts, []byte("\n---\n"))
}

// pathKey matches the keys under which a built-in plugin names files to load.
var pathKey = regexp.MustCompile(`(?i)paths?$|^files$|^envs?$`)

func namesURL(value any, key string) bool {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			if namesURL(child, key) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, func(child any) bool { return namesURL(child, key) })
	case string:
		return pathKey.MatchString(key) && strings.Contains(value, "://")
	}
	return false
}
