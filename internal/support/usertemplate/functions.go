package usertemplate

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"
)

// library holds Sprig's functions, and those built-in ones that make text.
var library = sync.OnceValue(func() template.FuncMap {
	all := sprig.HermeticTxtFuncMap()
	all["print"] = fmt.Sprint
	all["printf"] = fmt.Sprintf
	all["println"] = fmt.Sprintln
	all["html"] = template.HTMLEscaper
	all["js"] = template.JSEscaper
	all["urlquery"] = template.URLQueryEscaper
	return all
})

// makesKeys reports whether a function generates or loads a private key. Neither has
// a bound on its time, and neither can be interrupted.
func makesKeys(name string) bool {
	return strings.HasPrefix(name, "gen") || name == "buildCustomCert"
}

// functions returns the steps and the named functions, bound to the run.
func (r *run) functions(names map[string]bool) template.FuncMap {
	bound := template.FuncMap{
		valueStep: r.stepBy(ownSize),
		printStep: r.stepBy(fullSize),
		rangeStep: r.stepBy(sizeWithKeys),
		nestStep:  r.nest,
	}
	for name := range names {
		function, inLibrary := library()[name]
		if !inLibrary {
			continue
		}
		family := familyOf(name)
		bound[name] = r.charged(family, reflect.ValueOf(r.replacement(family, function)))
	}
	return bound
}

// familyOf gives a function and its "must" twin one name, in lower case.
func familyOf(name string) string {
	return strings.ToLower(strings.TrimPrefix(name, "must"))
}

// replacement returns what runs in the place of a function of the library. Those that
// gather lists and texts take quadratic time, which is too long for 20,000 changes.
func (r *run) replacement(family string, original any) any {
	switch family {
	case "append", "push":
		return appendItem
	case "prepend":
		return prependItem
	case "concat":
		return concat
	case "has":
		return r.has
	case "uniq":
		return r.uniq
	case "printf":
		return r.printf
	case "print", "println", "cat":
		return r.continuing(original.(func(...any) string))
	case "merge", "mergeoverwrite":
		return mergingCopies(reflect.ValueOf(original))
	default:
		return original
	}
}

// charged returns a function of the same type that is refused if it would cost too much.
func (r *run) charged(family string, function reflect.Value) any {
	variadic := function.Type().IsVariadic()
	call := function.Call
	if variadic {
		call = function.CallSlice
	}
	return reflect.MakeFunc(function.Type(), func(in []reflect.Value) []reflect.Value {
		if err := r.charge(family, argumentsOf(in, variadic)); err != nil {
			panic(err) // text/template makes it the call's error
		}
		return call(in)
	}).Interface()
}

// arguments are those of one call, with the variadic ones spread out.
type arguments []reflect.Value

func argumentsOf(in []reflect.Value, variadic bool) arguments {
	if !variadic {
		return in
	}
	last := len(in) - 1
	args := append(arguments{}, in[:last]...)
	for i := range in[last].Len() {
		args = append(args, in[last].Index(i))
	}
	return args
}

func (a arguments) text(i int) string    { return a[i].String() }
func (a arguments) length(i int) float64 { return float64(a[i].Len()) }
func (a arguments) number(i int) float64 { return float64(a[i].Int()) }

// count is how often part occurs in the text at i.
func (a arguments) count(i int, part string) float64 { return float64(strings.Count(a.text(i), part)) }

// sum adds up sizes, and gives up past the limit.
func (a arguments) sum(size func(reflect.Value) float64) float64 {
	total := 0.0
	for i := 0; i < len(a) && total <= maxValueBytes; i++ {
		total += size(a[i])
	}
	return total
}
