// Package scaffold finds the images and charts in a repository and proposes
// policies and markers for them. It reads nothing but the repository's files.
package scaffold

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/replace"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// Proposal is what init would do to a directory.
type Proposal struct {
	Marked []Mark `json:"marked"`
	// Objects lists the new objects.
	Objects []objects.Key `json:"objects"`
	// Undecided lists what was found and left as it is.
	Undecided []Note `json:"undecided"`
	Warnings  []Note `json:"warnings"`
	// Changes has the objects' files first, so that a write that is interrupted
	// leaves no marker without its policy.
	Changes []replace.File `json:"-"`

	dir string
	// added has, for each file, the lines above which a line is added, in order.
	added map[string][]int
}

// Mark is a new marker.
type Mark struct {
	// Origin, here and in a note, is a line of the file as it is: [Proposal.Write] keeps it so.
	objects.Origin
	Kind   marker.Kind `json:"kind"`
	Setter string      `json:"setter"`
	// Source is the image or the chart, and Current its version now.
	Source  string `json:"source"`
	Current string `json:"current"`
	// Rule sums up the policy for people.
	Rule string `json:"rule"`

	isUnderRenovateComment bool
}

// Note is a reason and the place that it is about.
type Note struct {
	objects.Origin
	reason.Reason
}

// String returns the place, if there is one, and the reason.
func (n Note) String() string {
	if n.File == "" {
		return n.Reason.String()
	}
	return n.Origin.String() + ": " + n.Reason.String()
}

// Propose studies dir and writes nothing. Clusters holds the objects that each
// of the repository's clusters has already.
func Propose(dir string, clusters [][]objects.Entry) (*Proposal, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	repo, err := readRepository(root)
	if err != nil {
		return nil, err
	}
	s := survey(repo)
	w := newWriter(clusters, checkout.Read(dir))
	p := &Proposal{
		Marked: []Mark{}, Objects: []objects.Key{}, Undecided: []Note{}, Warnings: []Note{},
		dir: dir, added: map[string][]int{},
	}

	var marked []replace.File
	for _, f := range repo.files {
		if change, ok := p.markFile(f, s, w); ok {
			marked = append(marked, change)
		}
	}
	if w.automations == 0 && (len(p.Marked) > 0 || w.hasOwnPolicies) {
		if why := w.addAutomation(); why.Code != "" {
			p.Warnings = append(p.Warnings, Note{Reason: why})
		}
	}
	written, err := w.changes(root)
	if err != nil {
		return nil, err
	}
	p.Changes = append(written, marked...)
	p.Objects = append(p.Objects, w.keys()...)
	p.Undecided = append(p.Undecided, s.notes...)
	p.Undecided = append(p.Undecided, s.unusedSettings()...)
	slices.SortStableFunc(p.Undecided, func(a, b Note) int {
		return cmp.Or(strings.Compare(a.File, b.File), a.Line-b.Line)
	})
	p.Undecided = slices.Compact(p.Undecided)
	p.warn(s, w.checkout.Prefix)
	return p, nil
}

// warn adds the surveyor's warnings. Prefix is the directory's path in its repository.
func (p *Proposal) warn(s *surveyor, prefix string) {
	p.Warnings = append(p.Warnings, s.envWarnings()...)
	if len(p.Marked) == 0 {
		return
	}
	p.Warnings = append(p.Warnings, s.warnings(p.Marked)...)
	if prefix != "" {
		why := reason.New(reason.NotReached, "%s is not the repository's root, so objects outside it were not seen, "+
			"and its %s is loaded only with -f %[1]s", prefix, objectsFolder).
			WithFix("if the repository has Flux objects, run init on its root instead")
		p.Warnings = append(p.Warnings, Note{Reason: why})
	}
}

// markFile adds a marker to each value in f for which there is a policy.
func (p *Proposal) markFile(f *file, s *surveyor, w *writer) (replace.File, bool) {
	leave := func(found *finding, why reason.Reason) {
		p.Undecided = append(p.Undecided, Note{f.origin(found.values[0].start), why})
	}
	var ruled []*finding
	var rules []rule
	for _, found := range s.findings[f] {
		proposed, why := s.ruleFor(found)
		switch {
		case slices.ContainsFunc(found.values, f.isMarked):
		case why.Code != "":
			leave(found, why)
		default:
			ruled = append(ruled, found)
			rules = append(rules, proposed)
		}
	}
	var edits []yamltext.Edit
	home, reached := w.homeFor(f.path)
	for i, why := range f.obstacles(ruled) {
		found := ruled[i]
		if why.Code == "" && !reached {
			why = reason.New(reason.BeyondAutomation, "no automation would update %s here", found.name).
				WithFix("widen an automation's update.path or policySelector, and run init again")
		}
		if why.Code != "" {
			leave(found, why)
			continue
		}
		policy := w.policyFor(found, rules[i], home)
		for _, v := range found.values {
			setter := setterOf(home.namespace, policy, v)
			edits = append(edits, f.markerEdits(v, found.kind, setter)...)
			p.Marked = append(p.Marked, Mark{
				Origin: f.origin(v.start), Kind: found.kind, Setter: setter,
				Source: found.name, Current: found.tag, Rule: rules[i].summary,
				isUnderRenovateComment: f.isUnderRenovateComment(v),
			})
		}
	}
	for _, edit := range edits {
		if strings.HasSuffix(edit.Text, "\n") {
			p.added[f.path] = append(p.added[f.path], f.lineNumber(edit.Start))
		}
	}
	slices.Sort(p.added[f.path])
	if len(edits) == 0 {
		return replace.File{}, false
	}
	return replace.File{Path: f.path, Old: f.data, New: yamltext.Splice(f.data, edits)}, true
}

// Diff returns the changes as a unified diff.
func (p *Proposal) Diff() string {
	var out strings.Builder
	for _, c := range p.Changes {
		from := "a/" + c.Path
		if c.Old == nil {
			from = "/dev/null"
		}
		out.WriteString(udiff.Unified(from, "b/"+c.Path, string(c.Old), string(c.New)))
	}
	return out.String()
}

// Write makes the changes. Files keep their modes.
func (p *Proposal) Write() error {
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, c := range p.Changes {
		if err := root.MkdirAll(path.Dir(c.Path), 0o755); err != nil {
			return err
		}
	}
	if err := replace.Files(root, p.Changes); err != nil {
		return err
	}
	for i := range p.Marked {
		p.shift(&p.Marked[i].Origin)
	}
	for _, notes := range [][]Note{p.Undecided, p.Warnings} {
		for i := range notes {
			p.shift(&notes[i].Origin)
		}
	}
	return nil
}

// shift moves a place down by the lines that were added above it.
func (p *Proposal) shift(at *objects.Origin) {
	above, _ := slices.BinarySearch(p.added[at.File], at.Line+1)
	at.Line += above
}
