// Package hosted stands for the pull-request APIs of GitHub and GitLab, as their
// documentation describes them, with the one repository org/fleet.
package hosted

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tagtide/tagtide/automation/forge"
)

// Token is the one that a forge admits. On GitLab it is an OAuth token, which
// is no Private-Token.
const Token = "token"

// Forge is one of the two. It holds its lock while it answers.
type Forge struct {
	sync.Mutex
	Provider forge.Provider
	// API answers without faults and without asking for the token.
	API   *http.ServeMux
	Pulls []*Pull
	// Fault, if it returns true, has answered in the forge's place.
	Fault func(http.ResponseWriter, *http.Request) bool
	// Writes are the times of the requests that are not GET.
	Writes []time.Time

	head func(branch string) string
}

// Pull is a pull request.
type Pull struct {
	forge.Proposal
	Number int
	State  string // open, closed or merged
	Fork   bool
	// LastCommit is set once it has ended, and stops following its branch.
	LastCommit string
}

type object = map[string]any

// input has the fields of both forges' requests.
type input struct {
	Head, Base, Title, Body, State, Description, Labels string

	SourceBranch string `json:"source_branch"`
	TargetBranch string `json:"target_branch"`
	StateEvent   string `json:"state_event"`
	AddLabels    string `json:"add_labels"`
}

// New returns GitHub or GitLab. head gives the commit of a branch.
func New(provider forge.Provider, head func(branch string) string) *Forge {
	f := &Forge{Provider: provider, head: head, API: http.NewServeMux()}
	pulls, edit := "/api/v4/projects/org%2Ffleet/merge_requests", "PUT "
	comments := pulls + "/{n}/notes"
	if provider == forge.GitHub {
		const repo = "/api/v3/repos/org/fleet"
		pulls, edit, comments = repo+"/pulls", "PATCH ", repo+"/issues/{n}/comments"
		f.API.HandleFunc("POST "+repo+"/issues/{n}/labels", func(w http.ResponseWriter, r *http.Request) {
			var labels []string
			_ = json.NewDecoder(r.Body).Decode(&labels)
			f.pull(r).Labels = append(f.pull(r).Labels, labels...)
			answer(w, 200, []object{})
		})
	}
	f.API.HandleFunc("GET "+pulls, f.list)
	f.API.HandleFunc("POST "+pulls, f.create)
	f.API.HandleFunc("GET "+pulls+"/{n}", func(w http.ResponseWriter, r *http.Request) { answer(w, 200, f.show(f.pull(r))) })
	f.API.HandleFunc(edit+pulls+"/{n}", f.edit)
	f.API.HandleFunc("POST "+comments, func(w http.ResponseWriter, _ *http.Request) { answer(w, 201, object{"id": 1}) })
	return f
}

// ServeHTTP answers a request to the API.
func (f *Forge) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	f.Lock()
	defer f.Unlock()
	if req.Method != http.MethodGet {
		f.Writes = append(f.Writes, time.Now())
	}
	switch {
	case f.Fault != nil && f.Fault(w, req):
	case req.Header.Get("Authorization") != "Bearer "+Token, req.Header.Get("Private-Token") != "":
		answer(w, 401, object{"message": "Bad credentials"})
	default:
		f.API.ServeHTTP(w, req)
	}
}

func answer(w http.ResponseWriter, status int, body any) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func read(r *http.Request) (in input) {
	_ = json.NewDecoder(r.Body).Decode(&in)
	return in
}

func (f *Forge) pull(r *http.Request) *Pull { return f.Pulls[number(r.PathValue("n"))-1] }

// Add adds a pull request, by default into main.
func (f *Forge) Add(p Pull) *Pull {
	p.Number, p.Base = len(f.Pulls)+1, cmp.Or(p.Base, "main")
	f.Pulls = append(f.Pulls, &p)
	return &p
}

func (f *Forge) state(p *Pull) string {
	if f.Provider == forge.GitHub {
		return strings.Replace(p.State, "merged", "closed", 1)
	}
	return strings.Replace(p.State, "open", "opened", 1)
}

func (f *Forge) show(p *Pull) object {
	source := map[bool]int{false: 1, true: 2}[p.Fork]
	commit := p.LastCommit
	if commit == "" {
		commit = f.head(p.Head)
	}
	if f.Provider == forge.GitLab {
		return object{
			"id": 9000 + p.Number, "iid": p.Number, "web_url": fmt.Sprint("https://forge.test/org/fleet/merge_requests/", p.Number), "state": f.state(p), "title": p.Title, "description": p.Body,
			"source_branch": p.Head, "target_branch": p.Base, "source_project_id": source, "target_project_id": 1, "sha": commit,
			"labels": append([]string{}, p.Labels...),
		}
	}
	var labels []object
	for _, name := range p.Labels {
		labels = append(labels, object{"name": name})
	}
	shown := object{
		"id": 9000 + p.Number, "number": p.Number, "html_url": fmt.Sprint("https://forge.test/org/fleet/pull/", p.Number), "state": f.state(p), "title": p.Title, "body": p.Body, "labels": labels,
		"head": object{"ref": p.Head, "sha": commit, "repo": object{"id": source}}, "base": object{"ref": p.Base, "repo": object{"id": 1}},
	}
	if p.State == "merged" {
		shown["merged_at"] = time.Now()
	}
	return shown
}

// list gives the newest first.
func (f *Forge) list(w http.ResponseWriter, r *http.Request) {
	q := r.URL.Query()
	_, head, _ := strings.Cut(q.Get("head"), ":")
	head = cmp.Or(head, q.Get("source_branch"))
	matches := []object{}
	for _, p := range slices.Backward(f.Pulls) {
		if (q.Get("state") == "all" || q.Get("state") == f.state(p)) && (head == "" || head == p.Head) && p.Base == cmp.Or(q.Get("base"), q.Get("target_branch")) {
			matches = append(matches, f.show(p))
		}
	}
	page, size := number(q.Get("page")), min(number(q.Get("per_page")), 100)
	if matches = matches[(page-1)*size:]; len(matches) > size {
		matches = matches[:size]
		q.Set("page", strconv.Itoa(page+1))
		w.Header().Set("Link", fmt.Sprintf(`<https://forge.test%s?%s>; rel="next"`, r.URL.EscapedPath(), q.Encode()))
		if f.Provider == forge.GitLab {
			w.Header().Set("X-Next-Page", q.Get("page"))
		}
	}
	answer(w, 200, matches)
}

func (f *Forge) create(w http.ResponseWriter, r *http.Request) {
	in := read(r)
	p := forge.Proposal{
		Head: in.Head + in.SourceBranch, Base: in.Base + in.TargetBranch, Title: in.Title, Body: in.Body + in.Description, Labels: splitLabels(in.Labels),
	}
	invalid := func(message string) {
		answer(w, 422, object{"message": "Validation Failed", "errors": []object{{"resource": "PullRequest", "code": "custom", "message": message}}})
	}
	duplicate := slices.ContainsFunc(f.Pulls, func(o *Pull) bool { return o.State == "open" && !o.Fork && o.Head == p.Head && o.Base == p.Base })
	switch gitHub := f.Provider == forge.GitHub; {
	case duplicate && gitHub:
		invalid("A pull request already exists for org:" + p.Head + ".")
	case duplicate:
		answer(w, 409, object{"message": []string{"Another open merge request already exists for this source branch: !1"}})
	case gitHub && p.Head == "unchanged":
		invalid("No commits between main and unchanged")
	case gitHub && len([]rune(p.Body)) > 65536:
		invalid("body is too long (maximum is 65536 characters)")
	case len([]rune(p.Title)) > 255 || len(p.Body) > 1<<20:
		answer(w, 400, object{"message": object{"title": []string{"is too long"}}})
	default:
		answer(w, 201, f.show(f.Add(Pull{Proposal: p, State: "open"})))
	}
}

func (f *Forge) edit(w http.ResponseWriter, r *http.Request) {
	in, p := read(r), f.pull(r)
	p.Title, p.Body = cmp.Or(in.Title, p.Title), cmp.Or(in.Body, in.Description, p.Body)
	p.Labels = append(p.Labels, splitLabels(in.AddLabels)...)
	if in.State == "closed" || in.StateEvent == "close" {
		p.State = "closed"
	}
	answer(w, 200, f.show(p))
}

func splitLabels(list string) []string {
	return strings.FieldsFunc(list, func(c rune) bool { return c == ',' })
}

// number reads a page or a pull request's number, which starts at 1.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return max(n, 1)
}
