package artifacts

import (
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// mergeValues returns the new values.yaml, and the files that went into it.
func mergeValues(o ChartOptions, read fileReader) (merged []byte, used []string, err error) {
	values := map[string]any{}
	for _, name := range o.ValuesFiles {
		data, exists, err := read(confined(name))
		if err != nil {
			return nil, nil, err
		}
		if !exists {
			if o.IgnoreMissing {
				continue
			}
			return nil, nil, reason.New(reason.InvalidValuesFile, "no values file found at path '%s'", name).
				WithFix("correct the path, or set ignoreMissingValuesFiles").Err(nil)
		}
		if err := yamltext.CheckAliases(data); err != nil {
			return nil, nil, reason.New(reason.InvalidValuesFile,
				"values file '%s' is refused: %v", name, err).Err(err)
		}
		var overlay map[string]any
		if err := yaml.Unmarshal(data, &overlay); err != nil {
			return nil, nil, reason.New(reason.InvalidValuesFile,
				"values file '%s' is not a YAML map: %v", name, err).Err(err)
		}
		mergeInto(values, overlay)
		used = append(used, name)
	}
	merged, err = yaml.Marshal(values)
	return merged, used, err
}

// mergeInto joins maps key by key. Any other value, a list too, replaces the old one.
func mergeInto(base, overlay map[string]any) {
	for key, value := range overlay {
		from, isMap := value.(map[string]any)
		into, wasMap := base[key].(map[string]any)
		if isMap && wasMap {
			mergeInto(into, from)
		} else {
			base[key] = value
		}
	}
}
