package objects

import (
	"fmt"
	"reflect"
	"strings"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// kindRow is all that is known of one kind.
type kindRow struct {
	kind Kind
	// plural and short are the kind's other names in kubectl.
	plural string
	short  []string
	// version is the newest. The older ones are converted to it.
	version schema.GroupVersion
	older   []string
	// fluxController names the controller of Flux whose work on the kind tagtide takes over.
	fluxController string
	traits         Trait
	goType         goType
}

// isCore reports whether the kind is Kubernetes's own, and so has no CRD.
func (r kindRow) isCore() bool { return r.version.Group == "" }

// goType makes and inspects the objects of one kind.
type goType struct {
	empty  func() Object
	fields func(Object) Fields
}

// typeWith describes the Go type that fields takes.
func typeWith[T any, P interface {
	*T
	Object
}](fields func(P) Fields) goType {
	return goType{
		empty:  func() Object { return P(new(T)) },
		fields: func(obj Object) Fields { return fields(obj.(P)) },
	}
}

// kinds and goTypes are the table's two indexes.
var kinds, goTypes = indexTable()

func indexTable() (map[Kind]kindRow, map[reflect.Type]*kindRow) {
	byKind := map[Kind]kindRow{}
	byType := map[reflect.Type]*kindRow{}
	for _, row := range table {
		byKind[row.kind] = row
		byType[reflect.TypeOf(row.goType.empty())] = &row
	}
	return byKind, byType
}

func rowOf(obj Object) *kindRow {
	row, ok := goTypes[reflect.TypeOf(obj)]
	if !ok {
		panic(fmt.Sprintf("objects: %T is not a kind that tagtide reads", obj))
	}
	return row
}

// Kinds returns the kinds that have a trait, in a new slice.
func Kinds(trait Trait) []Kind {
	var found []Kind
	for _, row := range table {
		if row.traits&trait != 0 {
			found = append(found, row.kind)
		}
	}
	return found
}

// Has reports whether a kind has a trait. One that tagtide does not read has none.
func (k Kind) Has(trait Trait) bool { return kinds[k].traits&trait != 0 }

// Names returns all that kubectl calls a kind, in lower case and with the singular first.
func (k Kind) Names() []string {
	row := kinds[k]
	return append([]string{strings.ToLower(string(k)), row.plural}, row.short...)
}

// FluxController names the controller that runs a kind in Flux, or is "" for one that tagtide takes from none.
func (k Kind) FluxController() string { return kinds[k].fluxController }

// New returns an empty object of one of the declared kinds, with apiVersion and kind set.
func New(kind Kind) Object {
	obj := kinds[kind].goType.empty()
	obj.GetObjectKind().SetGroupVersionKind(GVK(kind))
	return obj
}

// GVK returns a kind's group and newest version.
func GVK(kind Kind) schema.GroupVersionKind {
	return kinds[kind].version.WithKind(string(kind))
}

// Resource returns the name of a kind in an API server's paths, at its newest version.
func Resource(kind Kind) schema.GroupVersionResource {
	row := kinds[kind]
	return row.version.WithResource(row.plural)
}

// KeyOf returns an object's key. It goes by the Go type, so TypeMeta may be empty.
func KeyOf(obj Object) Key {
	return Key{Kind: rowOf(obj).kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Fields reaches what most kinds have in common. The pointers lead into the
// object, and are nil for a kind without a status.
type Fields struct {
	Conditions             *[]metav1.Condition
	ObservedGeneration     *int64
	LastHandledReconcileAt *string
	// Status points to the whole status struct, for comparing and encoding.
	Status  any
	Suspend bool
}

// Common returns an object's common fields.
func Common(obj Object) Fields { return rowOf(obj).goType.fields(obj) }

// Copy returns a deep copy. An automation's status.observedPolicies, which has
// an entry for each policy, is shared: replace that map, and never write into it.
func Copy(obj Object) Object {
	a, ok := obj.(*autov1.ImageUpdateAutomation)
	if !ok {
		return obj.DeepCopyObject().(Object)
	}
	light := *a
	light.Status.ObservedPolicies = nil
	copied := light.DeepCopy()
	copied.Status.ObservedPolicies = a.Status.ObservedPolicies
	return copied
}
