package dashboard

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tagtide/tagtide/internal/objects"
)

// The views. All but the last are tabs.
const (
	overview      = "overview"
	problemsView  = "problems"
	artifactsView = "artifacts"
	bumpsView     = "bumps"
	policyView    = "policy"
)

const (
	pageSize = 50
	// problemGlance and sideGlance are how many rows of the other views the overview shows.
	problemGlance, sideGlance = 4, 5
)

// A page is all that the templates show.
type page struct {
	Version string
	DryRun  bool
	View    string
	// Search is the text searched for, and State the one that policies are narrowed to.
	Search string
	State  state
	// Notes say what the page cannot know.
	Notes []string

	// Counts has the number of policies in each state, and AllPolicies their sum.
	Counts      []stateCount
	AllPolicies int
	Policies    list[*policyRow]
	Problems    list[problem]
	Artifacts   list[artifact]
	Bumps       list[bump]
	Policy      *policyDetail

	query url.Values
}

type stateCount struct {
	State state
	Count int
}

// A list is one page of the rows that match a search.
type list[T any] struct {
	Rows []T
	// First and Last count from 1, of Total.
	First, Last, Total int
	// Previous and Next are links, where there are such pages.
	Previous, Next string
}

func glanceAt[T any](rows []T, most int) list[T] {
	return list[T]{Rows: rows[:min(most, len(rows))], Total: len(rows)}
}

// More is how many rows are left out.
func (l list[T]) More() int { return l.Total - len(l.Rows) }

func newPage(o Options, r reader, query url.Values) *page {
	p := &page{Version: o.Version, DryRun: o.DryRun, View: overview, Search: query.Get("q"), State: state(query.Get("state")), Notes: notes(r), query: query}
	if view := query.Get("view"); slices.Contains([]string{problemsView, artifactsView, bumpsView}, view) {
		p.View = view
	}
	git, words := readGit(r), strings.Fields(strings.ToLower(p.Search))
	if query.Has("policy") {
		p.View, p.Policy = policyView, detailOf(r, git, parsePolicy(query.Get("policy")), words)
		words = nil // they were for its tags
	}
	p.Problems = paged(p, problemsView, problemGlance, matching(problemsOf(r, git), words))
	p.Artifacts = paged(p, artifactsView, sideGlance, matching(artifactsOf(r), words))
	p.Bumps = paged(p, bumpsView, sideGlance, matching(git.bumps, words))
	if p.View == overview {
		p.showPolicies(matching(policiesOf(r, git), words))
	}
	return p
}

func (p *page) showPolicies(rows []*policyRow) {
	counts := map[state]int{}
	for _, row := range rows {
		counts[row.State]++
	}
	for _, s := range states {
		if counts[s] > 0 || s == p.State {
			p.Counts = append(p.Counts, stateCount{s, counts[s]})
		}
	}
	p.AllPolicies = len(rows)
	p.Policies = paged(p, overview, 0, slices.DeleteFunc(rows, func(row *policyRow) bool { return p.State != "" && row.State != p.State }))
}

func notes(r reader) []string {
	var notes, others []string
	if r.incomplete() {
		notes = append(notes, "Some objects did not load, so what is shown may be incomplete or out of date. The log says why.")
	}
	if !r.runs(objects.ImagePolicy) && len(r.list(objects.Kinds(objects.IsPolicy)...)) > 0 {
		others = append(others, "policies")
	}
	if !r.runs(objects.GitRepository) && len(r.list(objects.Kinds(objects.ServesArtifact)...)) > 0 {
		others = append(others, "sources")
	}
	if len(others) > 0 {
		notes = append(notes, "This process does not run the "+strings.Join(others, " or the ")+" now. They are shown as their statuses describe them.")
	}
	return notes
}

// Link returns this page's address with one parameter changed, at its first page.
func (p *page) Link(name, value string) string {
	query := maps.Clone(p.query)
	query.Del("page")
	if query.Set(name, value); value == "" {
		query.Del(name)
	}
	return "?" + query.Encode()
}

// Kept returns the parameters that a new search keeps.
func (p *page) Kept() map[string]string {
	kept := map[string]string{}
	for _, name := range []string{"view", "state", "policy"} {
		if p.query.Has(name) {
			kept[name] = p.query.Get(name)
		}
	}
	return kept
}

// Tab returns the address of a view. A search goes along, unless it was for tags.
func (p *page) Tab(view string) string {
	query := url.Values{"view": {view}}
	if p.Search != "" && p.View != policyView {
		query.Set("q", p.Search)
	}
	return "?" + query.Encode()
}

// paged returns the page that was asked for, if view is the one shown, and otherwise a glance.
func paged[T any](p *page, view string, glance int, rows []T) list[T] {
	if p.View != view {
		return glanceAt(rows, glance)
	}
	pages := max(1, (len(rows)+pageSize-1)/pageSize)
	number, _ := strconv.Atoi(p.query.Get("page"))
	number = min(max(number, 1), pages)
	l := list[T]{First: (number-1)*pageSize + 1, Last: min(number*pageSize, len(rows)), Total: len(rows)}
	l.Rows = rows[l.First-1 : l.Last]
	if number > 1 {
		l.Previous = p.Link("page", strconv.Itoa(number-1))
	}
	if number < pages {
		l.Next = p.Link("page", strconv.Itoa(number+1))
	}
	return l
}

// matching keeps the rows whose text holds every word.
func matching[T interface{ text() []string }](rows []T, words []string) []T {
	if len(words) == 0 {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), func(row T) bool { return !holdsAll(strings.Join(row.text(), " "), words) })
}

func holdsAll(text string, words []string) bool {
	text = strings.ToLower(text)
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
