package installation

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/transport"
)

// contents maps each object, as "Kind namespace/name", to the fingerprint of its spec.
type contents map[string]string

// unknownSpec is the fingerprint of an invalid object.
const unknownSpec = ""

// followsUpstream reports whether namesakes of a kind, with other specs, would
// overwrite each other's records. The other kinds are rules, and edited all the time.
func followsUpstream(kind objects.Kind) bool {
	return kind.Has(objects.ServesArtifact) || kind == objects.ImageRepository || kind == objects.ImageUpdateAutomation
}

// describe returns the objects' contents, and the fingerprint of the settings
// that have shaped them. A variable counts only if its value shows in a name or
// a spec, since another may be a Secret's.
func describe(entries []objects.Entry, namespace string, vars map[string]string) (contents, string) {
	found := contents{}
	var visible strings.Builder
	for _, e := range entries {
		name, spec := e.Key.String(), specOf(e.Object)
		visible.WriteString(name + spec)
		found[name] = fingerprint(spec)
		if e.Err != nil {
			found[name] = unknownSpec
		}
	}
	settings := namespace
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if strings.Contains(visible.String(), vars[name]) {
			settings += "\x00" + name + "=" + vars[name]
		}
	}
	return found, fingerprint(settings)
}

// specOf returns an object's spec, without logins and the fields that only say when it runs.
func specOf(object objects.Object) string {
	var fields struct {
		Spec map[string]json.RawMessage `json:"spec"`
	}
	whole, _ := json.Marshal(object)   // API types always encode
	_ = json.Unmarshal(whole, &fields) // and decode
	for _, timing := range []string{"interval", "timeout", "suspend"} {
		delete(fields.Spec, timing)
	}
	var spec strings.Builder
	for _, name := range slices.Sorted(maps.Keys(fields.Spec)) {
		spec.WriteString(name + "=" + transport.Redact(string(fields.Spec[name])) + "\n")
	}
	return spec.String()
}

func fingerprint(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// likeness is what two places' contents have in common.
type likeness struct {
	// identical counts the objects with the same name and spec.
	identical int
	// clashing names the objects whose upstreams differ.
	clashing []string
	// nested is set if one place has every name that the other has.
	nested bool
	// larger is the number of objects of the place that has more.
	larger int
}

func (c contents) compare(other contents) likeness {
	l := likeness{larger: max(len(c), len(other))}
	namesakes := 0
	for name, ours := range c {
		theirs, shared := other[name]
		if !shared {
			continue
		}
		namesakes++
		kind, _, _ := strings.Cut(name, " ")
		switch {
		case ours == unknownSpec || theirs == unknownSpec:
		case ours == theirs:
			l.identical++
		case followsUpstream(objects.Kind(kind)):
			l.clashing = append(l.clashing, name)
		}
	}
	l.nested = namesakes == min(len(c), len(other))
	return l
}

func (l likeness) clashes() bool { return len(l.clashing) > 0 }

// isRevision reports whether one place could be the other with objects added, or
// with objects removed.
func (l likeness) isRevision() bool { return !l.clashes() && l.identical > 0 && l.nested }

// canShare reports whether the two places are enough alike to use one instance.
func (l likeness) canShare() bool { return l.isRevision() || !l.clashes() && 2*l.identical > l.larger }
