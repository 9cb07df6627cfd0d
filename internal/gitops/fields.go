package gitops

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// fieldsOf returns a node as JSON values. If it cannot, it returns the object's
// name alone, and why.
func fieldsOf(node *yaml.Node) (map[string]any, *reason.Reason) {
	value, err := valueOf(node, typedScalar)
	if fields, ok := value.(map[string]any); ok && err == nil {
		return fields, nil
	}
	why := reason.New(reason.InvalidObject, "is not valid YAML") // The parser's message may quote a value.
	if key, ok := errors.AsType[repeatedKeyError](err); ok {
		why = reason.New(reason.InvalidObject, "%v", key).WithFix("remove one")
	}
	metadata := map[string]any{
		"name":      yamltext.String(node, "metadata", "name"),
		"namespace": yamltext.String(node, "metadata", "namespace"),
	}
	return map[string]any{"metadata": metadata}, &why
}

type repeatedKeyError string

func (key repeatedKeyError) Error() string { return fmt.Sprintf("has the key %q twice", string(key)) }

// scalarReader gives a scalar's value.
type scalarReader func(*yaml.Node) (any, error)

func typedScalar(node *yaml.Node) (any, error) {
	if node.Tag == "!!str" {
		return node.Value, nil
	}
	var value any
	err := node.Decode(&value)
	return value, err
}

// literal is a number or a boolean as it is written.
type literal string

// writtenScalar keeps 1.10 from becoming 1.1, since a replacement may copy it into a string.
func writtenScalar(node *yaml.Node) (any, error) {
	value, err := typedScalar(node)
	if _, isString := value.(string); isString || value == nil {
		return value, err
	}
	return literal(node.Value), err
}

// valueOf decodes a node whose aliases have been checked. The library's own decoder
// compares each key of a mapping with every other, which takes minutes for a large one.
func valueOf(node *yaml.Node, read scalarReader) (any, error) {
	switch node.Kind {
	case yaml.AliasNode:
		return valueOf(node.Alias, read)
	case yaml.MappingNode:
		return mappingOf(node, read)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, element := range node.Content {
			value, err := valueOf(element, read)
			if err != nil {
				return nil, err
			}
			list[i] = value
		}
		return list, nil
	}
	return read(node)
}

func mappingOf(node *yaml.Node, read scalarReader) (map[string]any, error) {
	fields := make(map[string]any, len(node.Content)/2)
	var toMerge []any
	for pair := range slices.Chunk(node.Content, 2) {
		key := yamltext.Get(pair[0])
		value, err := valueOf(pair[1], read)
		if err != nil {
			return nil, err
		}
		_, isRepeated := fields[key.Value]
		list, isList := value.([]any)
		switch isMerge := key.Tag == "!!merge"; {
		case isMerge && isList:
			toMerge = append(toMerge, list...)
		case isMerge:
			toMerge = append(toMerge, value)
		case isRepeated:
			return nil, repeatedKeyError(key.Value)
		default:
			fields[key.Value] = value
		}
	}
	for _, value := range toMerge {
		inherited, ok := value.(map[string]any)
		if !ok {
			return nil, errors.New("only mappings can be merged")
		}
		for key, value := range inherited {
			if _, isSet := fields[key]; !isSet {
				fields[key] = value
			}
		}
	}
	return fields, nil
}

// appendFlow writes a value that was read with [writtenScalar] as one line of YAML.
func appendFlow(out []byte, value any) []byte {
	switch value := value.(type) {
	case literal:
		return append(out, value...)
	case []any:
		out = append(out, '[')
		for _, element := range value {
			out = appendFlow(out, element)
			out = append(out, ", "...)
		}
		return append(out, ']')
	case map[string]any:
		out = append(out, '{')
		for _, key := range slices.Sorted(maps.Keys(value)) {
			out = appendFlow(out, key)
			out = append(out, ": "...)
			out = appendFlow(out, value[key])
			out = append(out, ", "...)
		}
		return append(out, '}')
	}
	quoted, _ := json.Marshal(value) // It is a string or null.
	return append(out, quoted...)
}

// eachString visits the strings in a value. key is that of the innermost mapping.
func eachString(value any, key string, visit func(key, text string)) {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			eachString(child, key, visit)
		}
	case []any:
		for _, child := range value {
			eachString(child, key, visit)
		}
	case string:
		visit(key, value)
	}
}

// text returns the string at a path of keys, or "".
func text(fields map[string]any, path ...string) string {
	last := len(path) - 1
	s, _ := mapping(fields, path[:last]...)[path[last]].(string)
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

// without returns a new slice.
func without[T any](all []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), drop)
}
