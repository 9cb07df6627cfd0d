package gitops

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

// putPatches writes the patches into spec. A patch that cannot be read fails the
// build: without it, a policy might admit more than it should.
//
//nolint:staticcheck // Repositories still use patchesJson6902.
func (s *stage) putPatches(k *kustomization, spec *types.Kustomization) (err error) {
	spec.Patches, err = s.inlinePatches(k, spec.Patches)
	if err != nil {
		return err
	}
	spec.PatchesJson6902, err = s.inlinePatches(k, spec.PatchesJson6902)
	return err
}

func (s *stage) inlinePatches(k *kustomization, patches []types.Patch) ([]types.Patch, error) {
	var inlined []types.Patch
	for _, patch := range patches {
		if patch.Path != "" {
			ref := s.resolve(k.dir, patch.Path)
			if errors.Is(ref.err, errRemote) {
				s.usable(s.build, k, ref)
				continue
			}
			data, err := s.readYAML(ref.path)
			if err != nil {
				return nil, err
			}
			patch.Path = ""
			patch.Patch = string(data)
		} else if err := checkDocuments([]byte(patch.Patch)); err != nil {
			return nil, fmt.Errorf("a patch is refused: %w", err)
		}
		if s.scope == loadedKinds && mayChangeKind(patch) {
			return nil, errNeedsMore
		}
		if patch.Target != nil {
			inlined = append(inlined, patch)
			continue
		}
		for c := range split([]byte(patch.Patch)) {
			part, err := s.selfTargeted(c)
			if err != nil {
				return nil, err
			}
			if part != nil {
				part.Options = patch.Options
				inlined = append(inlined, *part)
			}
		}
	}
	return inlined, nil
}

// selfTargeted returns a patch that names its own target, or nil if that is not on the stage.
func (s *stage) selfTargeted(c chunk) (*types.Patch, error) {
	node, err := c.parse()
	if err != nil && (s.scope == allKinds || c.mayMatter()) {
		return nil, fmt.Errorf("a patch %s", c.explain("", err).Reason)
	}
	if node == nil || node.Tag == "!!null" {
		return nil, nil
	}
	kindName := yamltext.String(node, "kind")
	name := yamltext.String(node, "metadata", "name")
	kind, slip := recognize(yamltext.String(node, "apiVersion"), kindName)
	isList := kind == "" && strings.HasSuffix(kindName, "List")
	inOtherBatch := s.batchOf(&document{kind: kind, name: name}) != s.batch
	switch {
	case isList && s.scope == loadedKinds:
		return nil, errNeedsMore
	case isList:
		return &types.Patch{Patch: string(c.text)}, nil
	case kind == "" && slip != nil:
		return nil, fmt.Errorf("a patch fits no object: %s", slip)
	case kindName == "":
		return nil, errors.New("a patch has no kind; add that, or give it a target")
	case kind != "" && name == "":
		return nil, fmt.Errorf("a patch for %s has no metadata.name; add that, or give it a target", kind)
	case kind == "" && s.scope == loadedKinds, inOtherBatch && !s.isLenient:
		return nil, nil
	}
	patch := &types.Patch{Patch: string(c.text)}
	if s.isLenient {
		// With a target, it may match nothing. An empty namespace there would match all.
		namespace := cmp.Or(yamltext.String(node, "metadata", "namespace"), resid.DefaultNamespace)
		patch.Target = &types.Selector{ResId: resid.ResId{
			Gvk:       resid.Gvk{Kind: kindName},
			Name:      regexp.QuoteMeta(name),
			Namespace: namespace + "|" + resid.TotallyNotANamespace,
		}}
	}
	return patch, nil
}
