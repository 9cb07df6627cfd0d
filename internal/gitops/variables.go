package gitops

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fluxcd/pkg/envsubst"
	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/reason"
)

// variables are what ${NAME} stands for in a group of objects.
type variables struct {
	values map[string]string
	// encrypted names those that have a value in the cluster, so that their
	// defaults do not apply, but not here.
	encrypted map[string]bool
	// postBuild is set where Flux substitutes too.
	postBuild bool
}

// gap is a field whose variable has no value. The field keeps the variable's text.
type gap struct {
	path []string
	reason.Reason
	isEncrypted bool
}

const substituteKey = "kustomize.toolkit.fluxcd.io/substitute"

// expand replaces the variables in an object's fields.
func (v variables) expand(fields map[string]any) []gap {
	if text(fields, "metadata", "labels", substituteKey) == "disabled" || text(fields, "metadata", "annotations", substituteKey) == "disabled" {
		return nil
	}
	var gaps []gap
	v.walk(fields, make([]string, 0, 8), &gaps)
	return gaps
}

func (v variables) walk(value any, path []string, gaps *[]gap) any {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			value[key] = v.walk(child, append(path, key), gaps)
		}
	case []any:
		for i, child := range value {
			value[i] = v.walk(child, append(path, "["+strconv.Itoa(i)+"]"), gaps)
		}
	case string:
		if v.appliesTo(value, path) {
			expanded, missing := v.replace(value)
			for _, g := range missing {
				g.path = slices.Clone(path)
				*gaps = append(*gaps, g)
			}
			return expanded
		}
	}
	return value
}

var (
	variableName = regexp.MustCompile(`\$\{([A-Za-z_]\w*)`)
	// freeText names the fields in which ${...} may have another meaning.
	freeText = []string{"data", "stringData", "annotations", "filterTags", "messageTemplate", "messageTemplateValues", "title", "body", "ignore"}
)

func (v variables) appliesTo(value string, path []string) bool {
	if v.postBuild || !strings.Contains(value, "$") {
		return strings.Contains(value, "$")
	}
	isFree := slices.ContainsFunc(path, func(step string) bool { return slices.Contains(freeText, step) })
	return slices.ContainsFunc(variableName.FindAllStringSubmatch(value, -1), func(m []string) bool {
		_, isSet := v.values[m[1]]
		return isSet || !isFree
	})
}

// replace expands one value. Flux substitutes in an object's YAML text, so that
// quotes in a variable's value are syntax, and "true" is a boolean.
func (v variables) replace(value string) (any, []gap) {
	written, err := yaml.Marshal(value)
	expanded, gaps := v.evaluate(strings.TrimSuffix(string(written), "\n"))
	var parsed any
	if err == nil && yaml.Unmarshal([]byte(expanded+"\n"), &parsed) == nil {
		switch parsed.(type) {
		case nil, string, bool, []any, map[string]any:
			return parsed, gaps
		}
	}
	// No field that is read takes a number or a date.
	return v.evaluate(value)
}

func (v variables) evaluate(template string) (string, []gap) {
	var gaps []gap
	kept := map[string]bool{}
	keep := func(name string) {
		kept[name] = true
		why := reason.New(reason.UnresolvedVariable, "uses the variable %s, which has no value", name)
		if v.encrypted[name] {
			why.Message = "uses the variable " + name + ", whose value is encrypted"
		}
		gaps = append(gaps, gap{Reason: why.WithFix("pass --var %s=VALUE", name), isEncrypted: v.encrypted[name]})
	}
	for {
		unset := ""
		result, err := envsubst.Eval(template, func(name string) (string, bool) {
			value, ok := v.values[name]
			if !ok && v.encrypted[name] && !kept[name] {
				keep(name)
			}
			if kept[name] {
				return "${" + name + "}", true
			}
			if !ok {
				unset = name
			}
			return value, ok
		})
		switch {
		case err == nil:
			return result, gaps
		case unset == "":
			why := reason.New(reason.UnresolvedVariable, "has a malformed variable").WithFix("write $${ for a literal ${")
			return template, append(gaps, gap{Reason: why})
		}
		keep(unset)
	}
}

// text returns the string at a path of keys, or "".
func text(fields map[string]any, path ...string) string {
	s, _ := mapping(fields, path[:len(path)-1]...)[path[len(path)-1]].(string)
	return s
}

// mapping returns the mapping at a path of keys, or nil.
func mapping(fields map[string]any, path ...string) map[string]any {
	for _, key := range path {
		fields, _ = fields[key].(map[string]any)
	}
	return fields
}

// merged returns a new map in which later values win.
func merged(all ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, m := range all {
		maps.Copy(result, m)
	}
	return result
}
