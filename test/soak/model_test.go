package soak

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/Masterminds/semver/v3"
)

// A stream is one repository of the registry, followed within 1.x.
type stream struct {
	name string
	// An artifact is served; an image is written to the file of its name.
	artifact bool
	// gated demands a signature by the trusted key.
	gated bool
}

var streams = []stream{
	{name: "api"}, {name: "worker"}, {name: "web", gated: true}, {name: "pay", gated: true},
	{name: "assets", artifact: true}, {name: "config", artifact: true, gated: true},
}

func (s stream) file() string { return "apps/" + s.name + ".yaml" }

// The events of a history. One goroutine acts and observes, and it observes just
// before it signs, so their order is one in which they could have happened.
type (
	event interface{ apply(*model) }

	// released is a new tag. Payload is the hash of an artifact's one file.
	released struct{ Stream, Tag, Digest, Payload string }
	// signed is a signature by the trusted key.
	signed struct{ Stream, Tag string }
	// pushed is a person's commit that the server accepted.
	pushed struct{ Hash string }
	// committed is the next commit seen on the branch, with all its files.
	committed struct {
		Hash, Parent string
		ByTagtide    bool
		Files        map[string]string
	}
	// served is a download from the URL in a status, which gave Status.
	served struct {
		Stream, Tag, Digest, Payload string
		Status                       int
	}
	// offered is a tag that the OCI endpoint lists.
	offered struct{ Stream, Tag string }
	// settled says that tagtide has had time, with no faults, to catch up.
	settled struct{}
)

type release struct {
	released
	signed bool
}

// A model replays a history, and knows nothing of tagtide but its promises.
type model struct {
	releases map[string]map[string]*release // by stream and tag
	head     committed
	unseen   map[string]bool   // people's commits that have yet to appear on the branch
	manual   map[string]string // by stream, the last value that a person wrote
	takenOut map[string]string // by stream, the highest tag that a person has lowered, while that holds
	serving  map[string]string // by stream, a tag

	violations []string
}

func newModel() *model {
	m := &model{
		releases: map[string]map[string]*release{}, unseen: map[string]bool{},
		manual: map[string]string{}, takenOut: map[string]string{}, serving: map[string]string{},
	}
	for _, s := range streams {
		m.releases[s.name] = map[string]*release{}
	}
	return m
}

func (m *model) violated(format string, args ...any) {
	m.violations = append(m.violations, fmt.Sprintf(format, args...))
}

func (e released) apply(m *model) { m.releases[e.Stream][e.Tag] = &release{released: e} }
func (e signed) apply(m *model)   { m.releases[e.Stream][e.Tag].signed = true }
func (e pushed) apply(m *model)   { m.unseen[e.Hash] = true }

// marked finds a marked value's "tag" or "tag@digest".
var marked = regexp.MustCompile(`:(\d+\.\d+\.\d+[^@ ]*)(?:@(\S+))? #`)

func valueIn(file string) (tag, digest string) {
	if match := marked.FindStringSubmatch(file); match != nil {
		return match[1], match[2]
	}
	return "0.0.0", ""
}

func above(a, b string) bool { return semver.MustParse(a).GreaterThan(semver.MustParse(b)) }

func inRange(tag string) bool {
	v := semver.MustParse(tag)
	return v.Major() == 1 && v.Prerelease() == ""
}

func (e committed) apply(m *model) {
	if e.Parent != m.head.Hash {
		m.violated("history was rewritten: %s does not follow %s", e.Hash, m.head.Hash)
	}
	unmarked := func(a, b string) bool { return marked.ReplaceAllString(a, "") == marked.ReplaceAllString(b, "") }
	if e.ByTagtide && !maps.EqualFunc(m.head.Files, e.Files, unmarked) {
		m.violated("%s changes more than marked values", e.Hash)
	}
	if e.ByTagtide && maps.Equal(m.head.Files, e.Files) {
		m.violated("%s changes nothing", e.Hash)
	}
	for _, s := range streams {
		old, oldDigest := valueIn(m.head.Files[s.file()])
		tag, digest := valueIn(e.Files[s.file()])
		switch {
		case tag == old && digest == oldDigest:
		case !e.ByTagtide:
			m.noteEdit(s.name, old, tag)
		case above(old, tag):
			m.violated("%s takes %s backwards, from %s to %s", e.Hash, s.name, old, tag)
		case m.isHeld(s.name, tag):
			m.violated("%s undoes a person, who took %s:%s out", e.Hash, s.name, m.takenOut[s.name])
		default:
			if r := m.admit(s.name, tag, "committed"); r != nil && s.gated && digest != r.Digest {
				m.violated("%s pins %s:%s to %q, not to the signed digest", e.Hash, s.name, tag, digest)
			}
		}
	}
	delete(m.unseen, e.Hash)
	m.head = e
}

// noteEdit takes in a value that a person wrote.
func (m *model) noteEdit(name, old, tag string) {
	m.manual[name] = tag
	if taken := m.takenOut[name]; taken != "" && !above(taken, tag) {
		delete(m.takenOut, name)
	}
	if above(old, tag) && !m.isHeld(name, old) {
		m.takenOut[name] = old
	}
}

// isHeld reports whether a tag is no higher than one that a person has taken out.
func (m *model) isHeld(name, tag string) bool {
	return m.takenOut[name] != "" && !above(tag, m.takenOut[name])
}

// admit returns the release of a tag that tagtide used, unless it should not have.
func (m *model) admit(name, tag, use string) *release {
	gated := slices.ContainsFunc(streams, func(s stream) bool { return s.name == name && s.gated })
	switch r := m.releases[name][tag]; {
	case r == nil:
		m.violated("%s:%s was %s but never released", name, tag, use)
	case !inRange(tag):
		m.violated("%s:%s was %s but is out of range", name, tag, use)
	case gated && !r.signed:
		m.violated("%s:%s was %s unverified", name, tag, use)
	default:
		return r
	}
	return nil
}

func (e offered) apply(m *model) { m.admit(e.Stream, e.Tag, "offered") }

func (e served) apply(m *model) {
	if e.Status != 200 {
		m.violated("the status of %s names a missing artifact, %s: %d", e.Stream, e.Tag, e.Status)
		return
	}
	if r := m.admit(e.Stream, e.Tag, "served"); r != nil && (e.Digest != r.Digest || e.Payload != r.Payload) {
		m.violated("%s:%s was served with other bytes than were released", e.Stream, e.Tag)
	}
	m.serving[e.Stream] = e.Tag
}

func (settled) apply(m *model) { m.violations = append(m.violations, m.outstanding()...) }

// outstanding lists what must still happen before all is as it should be.
func (m *model) outstanding() (wrong []string) {
	for hash := range m.unseen {
		wrong = append(wrong, "a person's commit is lost: "+hash)
	}
	for _, s := range streams {
		newest, best := "0.0.0", "0.0.0"
		for tag, r := range m.releases[s.name] {
			if inRange(tag) && above(tag, newest) {
				newest = tag
			}
			if inRange(tag) && above(tag, best) && (r.signed || !s.gated) {
				best = tag
			}
		}
		if s.artifact {
			// A source tries only the newest tag, and keeps what it has if that is refused.
			if got := m.serving[s.name]; best == newest && got != best {
				wrong = append(wrong, fmt.Sprintf("%s serves %q, want %s", s.name, got, best))
			}
			continue
		}
		if above(m.manual[s.name], best) || m.isHeld(s.name, best) {
			best = m.manual[s.name]
		}
		if got, _ := valueIn(m.head.Files[s.file()]); got != best {
			wrong = append(wrong, fmt.Sprintf("Git holds %s:%s, want %s", s.name, got, best))
		}
	}
	return wrong
}
