package usertemplate

import (
	"fmt"
	"reflect"
	"slices"
)

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

func itemsOf(list any) ([]any, error) {
	if items, ok := list.([]any); ok {
		return items, nil
	}
	v := reflect.ValueOf(list)
	if !isList(v) {
		return nil, fmt.Errorf("expected a list; got %T", list)
	}
	items := make([]any, v.Len())
	for i := range items {
		items[i] = v.Index(i).Interface()
	}
	return items, nil
}

// vacant fills the room behind a list that no longer list has taken yet.
type vacant struct{}

// extend returns list and more as one list, and changes no list that exists.
func extend(list, more []any) []any {
	room := list[len(list):cap(list)]
	if len(room) > 0 && len(room) >= len(more) && room[0] == (vacant{}) {
		return append(list, more...)
	}
	longer := append(slices.Clip(list), more...)
	if len(more) > 0 {
		room = longer[len(longer):cap(longer)]
		for i := range room {
			room[i] = vacant{}
		}
	}
	return longer
}

func appendItem(list, item any) ([]any, error) {
	items, err := itemsOf(list)
	return extend(items, []any{item}), err
}

func prependItem(list, item any) ([]any, error) {
	items, err := itemsOf(list)
	return append([]any{item}, items...), err
}

func concat(lists ...any) (any, error) {
	var all []any
	for _, list := range lists {
		items, err := itemsOf(list)
		if err != nil {
			return nil, err
		}
		if all == nil && len(items) > 0 {
			all = items
		} else {
			all = extend(all, items)
		}
	}
	return all, nil
}

func (r *run) has(wanted, list any) (bool, error) {
	if list == nil {
		return false, nil
	}
	items, err := itemsOf(list)
	if err != nil {
		return false, err
	}
	// One deep comparison can take as long as very many plain ones.
	contains := containsDeeply
	itemsPerStep := 1
	if isPlain(reflect.ValueOf(wanted)) {
		contains = containsPlainly
		itemsPerStep = 256
	}
	for some := range slices.Chunk(items, itemsPerStep) {
		if contains(some, wanted) {
			return true, nil
		}
		if err := r.step(0); err != nil {
			return false, err
		}
	}
	return false, nil
}

func containsDeeply(items []any, wanted any) bool {
	return slices.ContainsFunc(items, func(item any) bool { return reflect.DeepEqual(wanted, item) })
}

func containsPlainly(items []any, wanted any) bool {
	text, isText := wanted.(string)
	if !isText {
		return slices.Contains(items, wanted)
	}
	return slices.ContainsFunc(items, func(item any) bool {
		other, isText := item.(string)
		return isText && other == text
	})
}

func (r *run) uniq(list any) ([]any, error) {
	items, err := itemsOf(list)
	if err != nil {
		return nil, err
	}
	distinct := []any{}
	plainSeen := map[any]bool{}
	for _, item := range items {
		var seen bool
		if isPlain(reflect.ValueOf(item)) {
			seen = plainSeen[item]
			plainSeen[item] = true
		} else if seen, err = r.has(item, distinct); err != nil {
			return nil, err
		}
		if !seen {
			distinct = append(distinct, item)
		}
	}
	return distinct, nil
}

// isPlain reports whether == says of v what [reflect.DeepEqual] says.
func isPlain(v reflect.Value) bool {
	if v.Kind() != reflect.Struct {
		return v.Kind() == reflect.String || v.Kind() == reflect.Bool || v.CanInt() || v.CanUint() || v.CanFloat()
	}
	for i := range v.NumField() {
		if !isPlain(v.Field(i)) {
			return false
		}
	}
	return true
}

// mergingCopies has a merge read from copies. If it shared a dict with its target,
// it could make that dict contain itself halfway, and overflow the stack.
func mergingCopies(merge reflect.Value) any {
	return reflect.MakeFunc(merge.Type(), func(in []reflect.Value) []reflect.Value {
		args := argumentsOf(in, true)
		for i := 1; i < len(args); i++ {
			args[i] = reflect.ValueOf(copyDicts(args[i].Interface()))
		}
		return merge.Call(args)
	}).Interface()
}

func copyDicts(value any) any {
	dict, isDict := value.(map[string]any)
	if !isDict || dict == nil {
		return value
	}
	copied := make(map[string]any, len(dict))
	for key, item := range dict {
		copied[key] = copyDicts(item)
	}
	return copied
}
