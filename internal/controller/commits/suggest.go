package commits

import (
	"slices"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/nearest"
	"github.com/tagtide/tagtide/reason"
)

// neighbours is how many names on each side of a misspelt one are compared with it, in
// the order of their starts and in that of their ends. A slip spoils only one of the two,
// and comparing all with all would cost the square of their number.
const neighbours = 12

var parts = []marker.Part{marker.Name, marker.Tag, marker.Digest, marker.TagDigest}

// suggester finds the policy that a marker was meant to name.
type suggester struct {
	byName map[string][]objects.Key
	// forwards holds each kind's policies as "namespace:name", sorted. backwards holds those texts reversed.
	forwards, backwards map[objects.Kind][]string
}

func newSuggester(policies []objects.Key) *suggester {
	s := &suggester{
		byName:   map[string][]objects.Key{},
		forwards: map[objects.Kind][]string{}, backwards: map[objects.Kind][]string{},
	}
	for _, key := range slices.SortedFunc(slices.Values(policies), objects.Key.Compare) {
		s.byName[key.Name] = append(s.byName[key.Name], key)
		s.forwards[key.Kind] = append(s.forwards[key.Kind], setterOf(key))
		s.backwards[key.Kind] = append(s.backwards[key.Kind], reversed(setterOf(key)))
	}
	for kind := range s.forwards {
		slices.Sort(s.forwards[kind])
		slices.Sort(s.backwards[kind])
	}
	return s
}

func setterOf(key objects.Key) string { return key.Namespace + ":" + key.Name }

func reversed(text string) string {
	bytes := []byte(text)
	slices.Reverse(bytes)
	return string(bytes)
}

func (s *suggester) noSuchPolicy(key objects.Key) reason.Reason {
	why := reason.New(reason.NoSuchPolicy, "there is no %s", key)
	// The same name in another namespace, or of the other kind, is the likeliest slip.
	for _, twin := range s.byName[key.Name] {
		if twin.Kind == key.Kind || twin.Namespace == key.Namespace {
			return why.WithFix("did you mean %q: %q?", "$"+strings.ToLower(string(twin.Kind)), setterOf(twin))
		}
	}
	// With its namespace left out, "web:tag" reads as the policy "tag" of the namespace "web".
	if slices.Contains(parts, marker.Part(key.Name)) {
		for _, twin := range s.byName[key.Namespace] {
			if twin.Kind == key.Kind {
				return why.WithFix("start with the namespace: %q", setterOf(twin)+":"+key.Name)
			}
		}
	}
	if near := s.nearest(key); near != "" {
		return why.WithFix("the nearest name is %q", near)
	}
	return why.WithFix("add the policy, or remove the marker")
}

func (s *suggester) nearest(key objects.Key) string {
	written := strings.ToLower(setterOf(key))
	candidates := slices.Clone(around(s.forwards[key.Kind], written))
	for _, name := range around(s.backwards[key.Kind], reversed(written)) {
		candidates = append(candidates, reversed(name))
	}
	return nearest.Name(written, slices.Values(candidates))
}

// around returns the stretch of a sorted list in which a text would stand.
func around(sorted []string, text string) []string {
	at, _ := slices.BinarySearch(sorted, text)
	from := max(0, min(at-neighbours, len(sorted)-2*neighbours))
	return sorted[from:min(len(sorted), from+2*neighbours)]
}
