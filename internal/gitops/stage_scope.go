package gitops

import (
	"errors"
	"regexp"
	"slices"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/yaml"
)

// errNeedsAllKinds ends an attempt that would succeed with another result than the whole build's.
var errNeedsAllKinds = errors.New("it depends on kinds that are not loaded")

// narrow takes out of spec what would fail for the objects that the stage leaves out.
func (s *stage) narrow(k *kustomization, spec *types.Kustomization) error {
	if s.isLenient {
		spec.Replicas = nil
	}
	if s.scope == allKinds {
		return nil
	}
	if len(spec.Crds) > 0 {
		return errNeedsAllKinds
	}
	for _, entry := range spec.Configurations {
		data, err := s.readYAML(s.resolve(k.dir, entry).path)
		if err != nil {
			return err
		}
		if configuresAcrossKinds(data) {
			return errNeedsAllKinds
		}
	}
	spec.Replicas = nil
	spec.Replacements = without(spec.Replacements, func(r types.ReplacementField) bool { return !mayChangeLoadedKinds(r) })
	if s.batch > 0 {
		spec.ConfigMapGenerator = nil
		spec.SecretGenerator = nil
		spec.Generators = nil
	}
	return nil
}

var plainWord = regexp.MustCompile(`^\w+$`)

// mayBeLoaded is for the kind of a selector, which may be left out, or be a pattern.
func mayBeLoaded(kind string) bool { return !plainWord.MatchString(kind) || isLoaded(kind) }

func mayChangeLoadedKinds(r types.ReplacementField) bool {
	if r.Path != "" {
		return true
	}
	return slices.ContainsFunc(r.Targets, func(target *types.TargetSelector) bool {
		return target == nil || target.Select == nil || mayBeLoaded(target.Select.Kind)
	})
}

// configuresAcrossKinds reports whether a file of configurations gives a loaded kind
// replicas, or a reference to the name of a kind that is not loaded.
func configuresAcrossKinds(data []byte) bool {
	var config struct {
		NameReference []struct {
			Kind       string
			FieldSpecs []resid.Gvk
		}
		Replicas []resid.Gvk
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return true // Kustomize will say what is wrong.
	}
	namesLoadedKind := func(specs []resid.Gvk) bool {
		return slices.ContainsFunc(specs, func(spec resid.Gvk) bool { return mayBeLoaded(spec.Kind) })
	}
	for _, reference := range config.NameReference {
		if !isLoaded(reference.Kind) && namesLoadedKind(reference.FieldSpecs) {
			return true
		}
	}
	return namesLoadedKind(config.Replicas)
}

var kindAsPath = regexp.MustCompile(`path["']?\s*:\s*["']?/kind\b`)

// mayChangeKind reports whether a patch may turn an object into one of a loaded kind.
func mayChangeKind(patch types.Patch) bool {
	isAllowed := patch.Options != nil && patch.Options.AllowKindChange
	return isAllowed || kindAsPath.MatchString(patch.Patch)
}
