package scaffold

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// finding is one use of an image or a chart at some version.
type finding struct {
	kind marker.Kind
	// name is the image as the file spells it, or the chart's name.
	name string
	// repository is a chart's address.
	repository string
	insecure   bool
	tag        string
	pinned     bool
	// values are those that would be marked. The first holds the tag.
	values []value
	// apps names the Argo CD applications that the finding belongs to.
	apps []string
}

type value struct {
	start, end int
	part       marker.Part
}

// surveyor collects the findings of a repository.
type surveyor struct {
	*repository
	findings map[*file][]*finding
	notes    []Note

	claimed  map[*yaml.Node]bool
	named    map[[2]string][]*yaml.Node // documents by kind and name
	renamed  map[string]bool            // images to which a kustomization gives a newName
	apps     []application
	settings []*setting
}

// scope is where the surveyor stands.
type scope struct {
	*surveyor
	file *file
	apps []string
	// inherited returns a value that the document leaves to a file beneath it.
	inherited func(keys ...string) string
}

func survey(r *repository) *surveyor {
	s := &surveyor{repository: r, findings: map[*file][]*finding{}, claimed: map[*yaml.Node]bool{}, named: map[[2]string][]*yaml.Node{}, renamed: map[string]bool{}}
	r.freeze()
	s.eachDocument(func(f *file, doc *yaml.Node) {
		s.named[identity(doc)] = append(s.named[identity(doc)], doc)
		s.readApplication(f, doc)
		for _, image := range yamltext.Items(doc, "images") {
			if name, newName := yamltext.String(image, "name"), yamltext.String(image, "newName"); newName != "" && newName != name {
				s.renamed[name] = true
			}
		}
	})
	s.eachDocument(s.readImageUpdater)
	for _, f := range r.files {
		in := scope{surveyor: s, file: f, apps: s.appsOf(f.path)}
		_, inChart, _ := r.chartOf(f.path)
		switch {
		case isTemplate(inChart):
			in.template()
		case f.problem.Code != "":
			if f.data == nil || f.problem.Code == reason.FileNotUTF8 || mayHoldVersions.Match(f.data) {
				s.notes = append(s.notes, Note{f.origin(0), f.problem})
			}
		case f.text == nil:
			in.dockerfile()
		default:
			for _, doc := range f.docs() {
				in.document(doc)
			}
		}
	}
	return s
}

func (s *surveyor) eachDocument(visit func(*file, *yaml.Node)) {
	for _, f := range s.files {
		for _, doc := range f.docs() {
			visit(f, doc)
		}
	}
}

func identity(doc *yaml.Node) [2]string {
	return [2]string{yamltext.String(doc, "kind"), yamltext.String(doc, "metadata", "name")}
}

var (
	mayHoldVersions = regexp.MustCompile(`\b(image|chart|newTag|dependencies):`)
	// literalImage matches a line that names an image with its tag.
	literalImage = regexp.MustCompile(`(?m)^[ \t-]*image: *["']?[\w./:-]+:\w[\w.-]*(@[\w:]+)?["']?\s*$`)
	// embeddedVersion matches a version in YAML that is held in a string.
	embeddedVersion = regexp.MustCompile(`(?m)^[ \t-]*(image: *["']?[\w./:-]+:\w|tag: *["']?\w)`)
)

func (s scope) template() {
	for _, at := range literalImage.FindAllIndex(s.file.data, -1) {
		s.notes = append(s.notes, Note{s.file.origin(at[0]), inChartOutput})
	}
}

func (s scope) document(doc *yaml.Node) {
	s.inherited = s.inheritance(doc)
	spec := yamltext.Get(doc, "spec")
	switch kind, base := yamltext.String(doc, "kind"), path.Base(s.file.path); {
	case slices.Contains([]string{"CustomResourceDefinition", "ImageRepository", "ImagePolicy", "ImageUpdater", "Secret"}, kind):
		return
	case kind == "OCIRepository":
		s.ociRepository(spec)
		return
	case kind == "HelmRelease":
		s.fluxChart(doc, "spec", "chart", "spec")
	case kind == "HelmChart" && yamltext.Get(spec, "sourceRef") != nil:
		s.fluxChart(doc, "spec")
	case isApplication(doc):
		s.application(doc)
		return
	case overrideFile.MatchString(base):
		s.parameters(yamltext.Items(doc, "helm", "parameters"))
	case base == "Chart.yaml" || base == "requirements.yaml":
		s.dependencies(doc)
		s.appVersion(doc)
		return
	case kind == "" && yamltext.Items(doc, "releases") != nil:
		s.helmfile(doc)
	}
	for _, entry := range yamltext.Items(doc, "helmCharts") {
		s.chart(yamltext.String(entry, "repo"), yamltext.String(entry, "name"), yamltext.Get(entry, "version"))
	}
	s.images(doc, nil)
}

// inheritance returns where a document's missing values are looked up: for a
// patch, in the other objects of its name, if they agree; for a values file, in
// the values.yaml beside it or in its chart.
func (s scope) inheritance(doc *yaml.Node) func(keys ...string) string {
	if id := identity(doc); id[0] != "" {
		return func(keys ...string) string {
			var found []string
			for _, peer := range s.named[id] {
				found = append(found, yamltext.String(peer, keys...))
			}
			return only(found)
		}
	}
	chartDir, _, inChart := s.chartOf(s.file.path)
	layers := []*yaml.Node{s.valuesIn(path.Dir(s.file.path))}
	if inChart {
		layers = append(layers, s.valuesIn(chartDir))
	}
	return firstOf(layers...)
}

func (s *surveyor) valuesIn(dir string) *yaml.Node {
	return s.byPath[path.Join(dir, "values.yaml")].root()
}

func firstOf(layers ...*yaml.Node) func(keys ...string) string {
	return func(keys ...string) string {
		for _, layer := range layers {
			if found := yamltext.String(layer, keys...); found != "" {
				return found
			}
		}
		return ""
	}
}

// only returns the one value that is not empty, or "" if they disagree.
func only(values []string) string {
	values = slices.Compact(slices.DeleteFunc(values, func(v string) bool { return v == "" }))
	if len(values) != 1 {
		return ""
	}
	return values[0]
}

func (s scope) valueOf(n *yaml.Node, part marker.Part) value {
	s.claimed[n] = true
	start, end := s.file.text.Span(n)
	return value{start, end, part}
}

func (s scope) add(found finding) {
	found.apps = s.apps
	s.findings[s.file] = append(s.findings[s.file], &found)
}

// leave notes a value that stays as it is, unless it has a marker already.
func (s scope) leave(n *yaml.Node, why reason.Reason) {
	if s.claimed[n] {
		return
	}
	if v := s.valueOf(n, marker.Whole); !s.file.isMarked(v) {
		s.notes = append(s.notes, Note{s.file.origin(v.start), why})
	}
}

func hasVariable(text string) bool {
	return strings.Contains(text, "$") || strings.Contains(text, "{{")
}

func variable(text string) reason.Reason {
	return reason.New(reason.SourceUnknown, "%q is built from a variable", text).WithFix("put a marker where the variable is set")
}
