package marker

import (
	"cmp"
	"fmt"
	"slices"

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
	decisions := make([]Decision, len(f.Groups))
	values := make([][]string, len(f.Groups))
	count := len(f.Dead)
	for i := range f.Groups {
		decisions[i], values[i] = f.Groups[i].settle(decide)
		count += len(f.Groups[i].Markers)
	}
	f.holdDigests(decisions)

	p := Plan{file: f, Outcomes: slices.Grow(slices.Clone(f.Dead), count-len(f.Dead))}
	for i := range f.Groups {
		p.add(&f.Groups[i], decisions[i], values[i])
	}
	slices.SortStableFunc(p.Outcomes, func(a, b Outcome) int { return a.Line - b.Line })
	return p
}

// settle returns what becomes of g and, if it is written, the new value of each marker.
func (g *Group) settle(decide func(Group) Decision) (Decision, []string) {
	d := g.ask(decide)
	if d.State != "" {
		return d, nil
	}
	values, refusal := g.valuesFor(d.To)
	if refusal.Code != "" {
		return Decision{State: Held, Reason: refusal}, nil
	}
	return d, values
}

// holdDigests holds each digest of which a tag in another document stays.
func (f File) holdDigests(decisions []Decision) {
	stays := func(group int) bool { return decisions[group].State != "" }
	firstToStay := map[*[]int]int{}
	for i := range f.Groups {
		tags := f.Groups[i].tags
		if tags == nil || stays(i) {
			continue
		}
		at, isKnown := firstToStay[tags]
		if !isKnown {
			at = slices.IndexFunc(*tags, stays)
			firstToStay[tags] = at
		}
		if at < 0 {
			continue
		}
		tag := (*tags)[at]
		why := decisions[tag].Reason
		why.Message = fmt.Sprintf("the digest does not move without the tag on line %d: %s",
			f.Groups[tag].Markers[0].Line, cmp.Or(why.Message, "that is held"))
		decisions[i] = Decision{State: Held, Reason: why}
	}
}

func (g *Group) ask(decide func(Group) Decision) Decision {
	d := decide(*g)
	for _, ref := range g.otherReadings() {
		if d.State != "" {
			break
		}
		other := *g
		other.Current = ref
		next := decide(other)
		next.Reason = cmp.Or(next.Reason, d.Reason)
		d = next
	}
	holder := slices.IndexFunc(g.Markers, func(m Marker) bool { return m.hold })
	if d.State == Dead || holder < 0 {
		return d
	}
	why := reason.New(reason.MarkerHold, `the marker on line %d says "hold": "true"`, g.Markers[holder].Line).
		WithFix("remove the hold to follow the policy again")
	return Decision{State: Held, Reason: why}
}

// otherReadings returns what else the markers may say, apart from g.Current:
// each of their tags with each of their names.
func (g *Group) otherReadings() (refs []Ref) {
	if len(g.Markers) == 1 {
		return nil
	}
	names, tags := g.names(), g.tagTexts()
	if len(names) == 0 || len(names) > maxNames {
		names = []string{g.Current.Name}
	}
	if len(tags) == 0 {
		tags = []string{g.Current.Tag}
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
			o.State, o.New = Updated, values[i]
			changes = true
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
		isRefusedChange := g.Refusal.Code != "" && !g.Markers[i].says(value)
		if refusal.Code != "" || isRefusedChange {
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
