package usertemplate

import (
	"math"
	"reflect"
	"strings"
)

// itemBytes is what any value counts for, beside its content. Sizes are floats, so
// that their products cannot overflow.
const itemBytes = 16

func concrete(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Interface {
		return v.Elem()
	}
	return v
}

// ownSize measures v without what its items hold, in constant time.
func ownSize(v reflect.Value) float64 {
	switch v = concrete(v); v.Kind() {
	case reflect.String:
		return itemBytes + float64(v.Len())
	case reflect.Slice, reflect.Array, reflect.Map:
		return itemBytes + itemBytes*float64(v.Len())
	default:
		return itemBytes
	}
}

// sizeWithKeys adds a dict's keys, which a range has to sort.
func sizeWithKeys(v reflect.Value) float64 {
	size := ownSize(v)
	if v = concrete(v); v.Kind() == reflect.Map {
		for key := range v.Seq() {
			size += ownSize(key)
		}
	}
	return size
}

// fullSize measures v as if it were printed: an item counts each time that it is
// reached. It gives up past the limit, so it ends on a value that contains itself.
func fullSize(v reflect.Value) float64 { return paddedSize(v, 0) }

// paddedSize is fullSize with padding around every item.
func paddedSize(v reflect.Value, padding float64) float64 {
	tape := measure{perItem: itemBytes + padding}
	tape.add(v, 0)
	return tape.total
}

// escapedSize is fullSize for a function that may write "<" as "\u003c".
func escapedSize(v reflect.Value) float64 {
	tape := measure{perItem: itemBytes, escaped: true}
	tape.add(v, 0)
	return tape.total
}

type measure struct {
	perItem float64
	escaped bool
	total   float64
}

func (m *measure) addText(text string) {
	m.total += float64(len(text))
	if !m.escaped {
		return
	}
	for _, b := range []byte(text) {
		isPrintable := ' ' <= b && b <= '~'
		if !isPrintable || strings.IndexByte(`<>&'"=`, b) >= 0 {
			m.total += float64(len(`\u003c`) - 1)
		}
	}
}

func (m *measure) add(v reflect.Value, depth int) {
	const indentation = 2 // of toPrettyJson
	m.total += m.perItem + indentation*float64(depth)
	if depth > maxValueDepth {
		m.total = math.Inf(1)
	}
	switch v = concrete(v); v.Kind() {
	case reflect.String:
		m.addText(v.String())
	case reflect.Pointer:
		if m.withinLimit() {
			m.add(v.Elem(), depth+1)
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && m.withinLimit(); i++ {
			m.add(v.Index(i), depth+1)
		}
	case reflect.Struct:
		for i := 0; i < v.NumField() && m.withinLimit(); i++ {
			m.add(v.Field(i), depth+1)
		}
	case reflect.Map:
		for pairs := v.MapRange(); m.withinLimit() && pairs.Next(); {
			m.add(pairs.Key(), depth+1)
			m.add(pairs.Value(), depth+1)
		}
	}
}

func (m *measure) withinLimit() bool { return m.total <= maxValueBytes }
