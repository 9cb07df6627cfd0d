package marker

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// Plan holds the edits that were decided for a file.
type Plan struct {
	// Outcomes has an entry for every marker, dead ones too, in line order.
	Outcomes []Outcome

	file  File
	moves []move
}

// move is a group of which a value changes, with the new value of each marker.
type move struct {
	markers []Marker
	values  []string
}

// Plan asks decide about each group, and works out what would change. It asks
// about held and refused groups too, and about each name and tag of a group in
// which they differ: that group moves only if all of them may.
func (f File) Plan(decide func(Group) Decision) Plan {
	decisions, values := make([]Decision, len(f.Groups)), make([][]string, len(f.Groups))
	for i := range f.Groups {
		g := &f.Groups[i]
		if decisions[i] = g.ask(decide); decisions[i].State == "" {
			var refusal reason.Reason
			if values[i], refusal = g.valuesFor(decisions[i].To); refusal.Code != "" {
				decisions[i] = Decision{State: Held, Reason: refusal}
			}
		}
	}
	p := Plan{file: f, Outcomes: slices.Clone(f.Dead)}
	for i := range f.Groups {
		g, d := &f.Groups[i], decisions[i]
		if at := slices.IndexFunc(g.tags, func(tag int) bool { return decisions[tag].State != "" }); at >= 0 && d.State == "" {
			d = Decision{State: Held, Reason: decisions[g.tags[at]].Reason}
			d.Reason.Message = fmt.Sprintf("the digest does not move without the tag on line %d: %s", f.Groups[g.tags[at]].Markers[0].Line, cmp.Or(d.Reason.Message, "that is held"))
		}
		p.add(g, d, values[i])
	}
	slices.SortStableFunc(p.Outcomes, func(a, b Outcome) int { return a.Line - b.Line })
	return p
}

func (g *Group) ask(decide func(Group) Decision) Decision {
	d := decide(*g)
	for _, ref := range g.otherReadings() {
		if d.State == "" {
			other := *g
			other.Current = ref
			next := decide(other)
			next.Reason = cmp.Or(next.Reason, d.Reason)
			d = next
		}
	}
	if d.State == Dead {
		return d
	}
	if i := slices.IndexFunc(g.Markers, func(m Marker) bool { return m.hold }); i >= 0 {
		return Decision{State: Held, Reason: reason.New(reason.MarkerHold, `the marker on line %d says "hold": "true"`, g.Markers[i].Line).
			WithFix("remove the hold to follow the policy again")}
	}
	return d
}

// otherReadings returns what else the markers may say, apart from g.Current:
// each of their tags with each of their names.
func (g *Group) otherReadings() (refs []Ref) {
	if len(g.Markers) == 1 {
		return nil
	}
	names, tags := []string{g.Current.Name}, []string{g.Current.Tag}
	for i := range g.Markers {
		if name := g.Markers[i].ref.Name; name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
		if tag := g.Markers[i].ref.Tag; tag != "" && !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	for _, name := range names {
		for _, tag := range tags {
			refs = append(refs, Ref{name, tag, g.Current.Digest})
		}
	}
	return refs[1:]
}

func (p *Plan) add(g *Group, d Decision, values []string) {
	changes := false
	for i := range g.Markers {
		o := p.file.outcome(&g.Markers[i], cmp.Or(d.State, Current), d.Reason)
		if o.State == Current {
			o.To = d.To
		}
		if d.State == "" && !g.Markers[i].says(values[i]) {
			o.State, o.New, changes = Updated, values[i], true
		}
		p.Outcomes = append(p.Outcomes, o)
	}
	if changes {
		p.moves = append(p.moves, move{g.Markers, values})
	}
}

// valuesFor returns the new value of each marker, or why the group must stay.
func (g *Group) valuesFor(to Ref) ([]string, reason.Reason) {
	values := make([]string, len(g.Markers))
	for i := range g.Markers {
		value, refusal := g.Markers[i].valueFor(to)
		if refusal.Code != "" || g.Refusal.Code != "" && !g.Markers[i].says(value) {
			return nil, cmp.Or(g.Refusal, refusal)
		}
		values[i] = value
	}
	return values, reason.Reason{}
}

// says reports whether m has this value already. A YAML null is not the tag "null".
func (m *Marker) says(value string) bool { return m.value == value && !m.site.null }

func (f File) outcome(m *Marker, state State, why reason.Reason) Outcome {
	return Outcome{
		File: f.Path, Line: m.Line, Object: m.object,
		Kind: m.kind, Namespace: m.namespace, Policy: m.policy, Part: m.Part, Setter: m.setter,
		Old: m.value, New: m.value, State: state, Reason: why,
	}
}

// Changes reports whether the plan edits the file.
func (p Plan) Changes() bool { return len(p.moves) > 0 }

// Apply returns the edited file and the final outcomes; data, the bytes that
// were scanned, is not changed. It parses the result, and holds each group for
// which that shows any difference beyond the values that were meant.
func (p Plan) Apply(data []byte) ([]byte, []Outcome) {
	if !p.Changes() {
		return data, p.Outcomes
	}
	if edited, ok := p.file.edit(data, p.moves); ok {
		return edited, p.Outcomes
	}
	result, outcomes := data, slices.Clone(p.Outcomes)
	var proven []move
	for _, mv := range p.moves {
		if edited, ok := p.file.edit(data, append(proven, mv)); ok {
			result, proven = edited, append(proven, mv)
			continue
		}
		for _, m := range mv.markers {
			i := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Line == m.Line && o.Setter == m.setter })
			outcomes[i] = p.file.outcome(&m, Held, reason.New(reason.EditUnproven, "after the edit, the file differed in more than the marked value").
				WithFix("write the value as a quoted string on one line"))
		}
	}
	return result, outcomes
}

// edit makes the moves and reports whether the result is proven.
func (f File) edit(data []byte, moves []move) ([]byte, bool) {
	want := slices.Clone(f.values)
	var edits []yamltext.Edit
	for _, mv := range moves {
		for i, m := range mv.markers {
			if m.site.end > len(data) || string(data[m.site.start:m.site.end]) != m.site.raw {
				return nil, false
			}
			if !m.says(mv.values[i]) {
				edits = append(edits, yamltext.Edit{Start: m.site.start, End: m.site.end, Text: m.site.spell(mv.values[i])})
				at, _ := slices.BinarySearchFunc(want, m.site.start, func(v placedValue, start int) int { return v.start - start })
				want[at].value = mv.values[i]
			}
		}
	}
	edited := yamltext.Splice(data, edits)
	after := Scan(f.Path, edited)
	return edited, after.rest == f.rest && slices.EqualFunc(after.values, want, func(a, b placedValue) bool { return a.value == b.value })
}

type placedValue struct {
	start int
	value string
}
