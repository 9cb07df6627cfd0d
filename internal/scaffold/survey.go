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

	claimed map[*yaml.Node]bool
	keys    keyIndex
	named   map[identity][]*yaml.Node
	// peers looks up what the documents of one identity agree on.
	peers map[identity]lookup
	// renamed holds the images to which a kustomization gives a newName.
	renamed map[string]bool

	helmRepositories map[sourceName]*helmRepository
	// helmfileAddresses has, for a Helmfile, the address of each repository that it names.
	helmfileAddresses map[*file]map[string]string
	apps              applications
	settings          settings
}

// scope is where the surveyor stands.
type scope struct {
	*surveyor
	file *file
	// appNames names the Argo CD applications that deploy what stands here.
	appNames []string
	// inherited returns a value that the document leaves to a file beneath it.
	inherited lookup
}

func survey(r *repository) *surveyor {
	s := &surveyor{
		repository:        r,
		findings:          map[*file][]*finding{},
		claimed:           map[*yaml.Node]bool{},
		keys:              keyIndex{},
		named:             map[identity][]*yaml.Node{},
		peers:             map[identity]lookup{},
		renamed:           map[string]bool{},
		helmRepositories:  map[sourceName]*helmRepository{},
		helmfileAddresses: map[*file]map[string]string{},
		apps:              newApplications(),
		settings:          settings{byApp: map[string][]*setting{}},
	}
	r.freeze()
	s.eachDocument(s.index)
	s.eachDocument(s.readImageUpdater)
	for _, f := range r.files {
		scope{surveyor: s, file: f, appNames: s.appsOf(f.path)}.search()
	}
	return s
}

// index notes what other documents may need to know of this one.
func (s *surveyor) index(f *file, doc *yaml.Node) {
	id := identityOf(doc)
	s.named[id] = append(s.named[id], doc)
	s.readApplication(f, doc)
	s.readHelmRepository(doc)
	for _, image := range yamltext.Items(doc, "images") {
		name, newName := yamltext.String(image, "name"), yamltext.String(image, "newName")
		if newName != "" && newName != name {
			s.renamed[name] = true
		}
	}
}

func (s *surveyor) eachDocument(visit func(*file, *yaml.Node)) {
	for _, f := range s.files {
		for _, doc := range f.docs() {
			visit(f, doc)
		}
	}
}

// identity is what a patch shares with the object that it patches.
type identity struct{ kind, name string }

func identityOf(doc *yaml.Node) identity {
	return identity{yamltext.String(doc, "kind"), yamltext.String(doc, "metadata", "name")}
}

var (
	mayHoldVersions = regexp.MustCompile(`\b(image|chart|newTag|dependencies):|(?im:^\x{feff}?\s*FROM\s)`)
	// literalImage matches a line that names an image with its tag.
	literalImage = regexp.MustCompile(`(?m)^[ \t-]*image: *["']?[\w./:-]+:\w[\w.-]*(@[\w:]+)?["']?\s*$`)
	// embeddedVersion matches a version in YAML that is held in a string.
	embeddedVersion = regexp.MustCompile(`(?m)^[ \t-]*(image: *["']?[\w./:-]+:\w|tag: *["']?\w)`)

	// kindsWithoutVersions may have an "image" or a "tag" that is none to bump.
	kindsWithoutVersions = []string{
		"CustomResourceDefinition", "ImageRepository", "ImagePolicy", "ImageUpdater", "Secret",
	}
)

// search finds the versions in the scope's file.
func (s scope) search() {
	f := s.file
	_, inChart, _ := s.chartOf(f.path)
	switch {
	case isTemplate(inChart):
		for _, at := range literalImage.FindAllIndex(f.data, -1) {
			s.note(at[0], inChartOutput)
		}
	case f.problem.Code != "":
		if f.data == nil || mayHoldVersions.Match(f.data) {
			s.note(0, f.problem)
		}
	case f.dockerfile != nil:
		s.dockerfile()
	default:
		for _, doc := range f.docs() {
			s.document(doc)
		}
	}
}

func (s scope) document(doc *yaml.Node) {
	s.inherited = s.inheritance(doc)
	spec := yamltext.Get(doc, "spec")
	kind, base := yamltext.String(doc, "kind"), path.Base(s.file.path)
	switch {
	case slices.Contains(kindsWithoutVersions, kind):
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
	case listsDependencies(base):
		s.dependencies(doc)
		s.appVersion(doc)
		return
	case kind == "" && yamltext.Items(doc, "releases") != nil:
		s.helmfile(doc)
	}
	for _, chart := range yamltext.Items(doc, "helmCharts") {
		s.chart(yamltext.String(chart, "repo"), yamltext.String(chart, "name"), yamltext.Get(chart, "version"))
	}
	s.images(doc, nil)
}

// inheritance returns where a document's missing values are looked up: for a
// patch, in the other objects of its name, if they agree; for a values file, in
// the values.yaml beside it or in its chart.
func (s scope) inheritance(doc *yaml.Node) lookup {
	if id := identityOf(doc); id.kind != "" {
		if s.peers[id] == nil {
			s.peers[id] = s.keys.agreed(s.named[id])
		}
		return s.peers[id]
	}
	chartDir, _, inChart := s.chartOf(s.file.path)
	layers := []*yaml.Node{s.valuesIn(path.Dir(s.file.path))}
	if inChart {
		layers = append(layers, s.valuesIn(chartDir))
	}
	return s.keys.firstOf(layers...)
}

func (s *surveyor) valuesIn(dir string) *yaml.Node {
	return s.byPath[path.Join(dir, "values.yaml")].root()
}

func (s scope) valueOf(n *yaml.Node, part marker.Part) value {
	s.claimed[n] = true
	start, end := s.file.text.Span(n)
	return value{start, end, part}
}

func (s scope) add(found finding) *finding {
	found.apps = s.appNames
	s.findings[s.file] = append(s.findings[s.file], &found)
	return &found
}

func (s scope) note(offset int, why reason.Reason) {
	s.notes = append(s.notes, Note{s.file.origin(offset), why})
}

// leave notes a value that stays as it is, unless it has a marker already.
func (s scope) leave(n *yaml.Node, why reason.Reason) {
	if s.claimed[n] {
		return
	}
	v := s.valueOf(n, marker.Whole)
	if !s.file.isMarked(v) {
		s.note(v.start, why)
	}
}

func hasVariable(text string) bool {
	return strings.Contains(text, "$") || strings.Contains(text, "{{")
}

func variable(text string) reason.Reason {
	return reason.New(reason.SourceUnknown, "%q is built from a variable", text).
		WithFix("put a marker where the variable is set; in a .env file, on the line above")
}
