package gitops

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// errNeedsMore ends an attempt that would succeed, but with another result than the whole build's.
var errNeedsMore = errors.New("it depends on objects that the attempt leaves out")

// narrow takes out of spec what would fail for the objects that the stage leaves out.
func (s *stage) narrow(k *kustomization, spec *types.Kustomization) error {
	if s.isLenient {
		spec.Replicas = nil
	}
	if s.scope == allKinds {
		return nil
	}
	if len(spec.Crds) > 0 {
		return errNeedsMore
	}
	for _, entry := range spec.Configurations {
		data, err := s.readYAML(s.resolve(k.dir, entry).path)
		if err != nil {
			return err
		}
		if s.breaksLinksOf(data) {
			return errNeedsMore
		}
	}
	spec.Replicas = nil
	spec.Replacements = without(spec.Replacements, func(r types.ReplacementField) bool {
		return !mayChangeLoadedKinds(r)
	})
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

// breaksLinksOf reports whether a file of configurations gives a field that is read its
// replicas, or the name of an object that may not be on the stage.
func (s *stage) breaksLinksOf(configurations []byte) bool {
	var config struct {
		NameReference []struct {
			Kind       string
			FieldSpecs []types.FieldSpec
		}
		Replicas []types.FieldSpec
	}
	if err := yaml.Unmarshal(configurations, &config); err != nil {
		return true // Kustomize will say what is wrong.
	}
	for _, reference := range config.NameReference {
		mayBeAbsent := s.batches > 1 || !isLoaded(reference.Kind)
		if mayBeAbsent && slices.ContainsFunc(reference.FieldSpecs, mayBeRead) {
			return true
		}
	}
	return slices.ContainsFunc(config.Replicas, mayBeRead)
}

// mayBeRead passes over the reference that most repositories configure: that to a release's values.
func mayBeRead(field types.FieldSpec) bool {
	return mayBeLoaded(field.Kind) && !strings.HasPrefix(field.Path, "spec/valuesFrom")
}

var kindAsPath = regexp.MustCompile(`path["']?\s*:\s*["']?/kind\b`)

// mayChangeKind reports whether a patch may turn an object into one of a loaded kind.
func mayChangeKind(patch types.Patch) bool {
	isAllowed := patch.Options != nil && patch.Options.AllowKindChange
	return isAllowed || kindAsPath.MatchString(patch.Patch)
}
