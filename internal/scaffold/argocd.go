package scaffold

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

// overrideFile matches Argo CD's parameter overrides, and captures the application.
var overrideFile = regexp.MustCompile(`^\.argocd-source(?:-(?:[^_]*_)?(.+))?\.yaml$`)

// application is an Argo CD Application or ApplicationSet.
type application struct {
	name   string
	labels map[string]string
	// paths are the folders and values files that it deploys.
	paths []string
}

func isApplication(doc *yaml.Node) bool {
	kind := yamltext.String(doc, "kind")
	return (kind == "Application" || kind == "ApplicationSet") && strings.HasPrefix(yamltext.String(doc, "apiVersion"), "argoproj.io/")
}

// applicationIn returns an Application itself, or an ApplicationSet's template.
func applicationIn(doc *yaml.Node) *yaml.Node {
	if template := yamltext.Get(doc, "spec", "template"); template != nil {
		return template
	}
	return doc
}

func sourcesOf(doc *yaml.Node) []*yaml.Node {
	spec := yamltext.Get(applicationIn(doc), "spec")
	if source := yamltext.Get(spec, "source"); source != nil {
		return append([]*yaml.Node{source}, yamltext.Items(spec, "sources")...)
	}
	return yamltext.Items(spec, "sources")
}

func stringMap(n *yaml.Node) map[string]string {
	m := map[string]string{}
	for i := 0; n != nil && n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		m[n.Content[i].Value] = yamltext.String(n.Content[i+1])
	}
	return m
}

// placeholder matches what an ApplicationSet's generator fills in.
var placeholder = regexp.MustCompile(`\{\{.*?\}\}`)

func (s *surveyor) readApplication(f *file, doc *yaml.Node) {
	if !isApplication(doc) {
		return
	}
	metadata := yamltext.Get(applicationIn(doc), "metadata")
	app := application{name: identity(doc)[1], labels: stringMap(yamltext.Get(metadata, "labels"))}
	for _, source := range sourcesOf(doc) {
		dir := yamltext.String(source, "path")
		if dir != "" && yamltext.String(source, "chart") == "" {
			app.paths = append(app.paths, path.Clean(dir))
		}
		for _, values := range yamltext.Items(source, "helm", "valueFiles") {
			if ref, name, _ := strings.Cut(values.Value, "/"); strings.HasPrefix(ref, "$") {
				app.paths = append(app.paths, path.Clean(name))
			} else if dir != "" {
				app.paths = append(app.paths, path.Join(dir, values.Value))
			}
		}
	}
	s.apps = append(s.apps, app)
	s.readAnnotations(f, app.name, yamltext.Get(metadata, "annotations"))
}

// appsOf names the applications that deploy a file. An override file names its
// application even where that is generated and cannot be read.
func (s *surveyor) appsOf(name string) []string {
	if match := overrideFile.FindStringSubmatch(path.Base(name)); match != nil && match[1] != "" && s.named[[2]string{"Application", match[1]}] != nil {
		return match[1:]
	}
	var names []string
	for _, app := range s.apps {
		if slices.ContainsFunc(app.paths, func(p string) bool { return isUnder(name, placeholder.ReplaceAllString(p, "*")) }) {
			names = append(names, app.name)
		}
	}
	if match := overrideFile.FindStringSubmatch(path.Base(name)); match != nil && match[1] != "" {
		names = append(names, match[1])
	}
	return names
}

// isUnder reports whether a pattern matches name or a folder above it.
func isUnder(name, pattern string) bool {
	for ; name != "."; name = path.Dir(name) {
		if matches(pattern, name) {
			return true
		}
	}
	return pattern == "."
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name) // a malformed pattern matches nothing
	return ok
}

func (s scope) application(doc *yaml.Node) {
	s.apps = []string{identity(doc)[1]}
	for _, source := range sourcesOf(doc) {
		address, revision := yamltext.String(source, "repoURL"), yamltext.Get(source, "targetRevision")
		var chartValues *yaml.Node
		switch chart := yamltext.String(source, "chart"); {
		case chart != "" && !strings.Contains(address, "://"):
			s.chart("oci://"+address, chart, revision)
		case chart != "" && (!strings.HasPrefix(address, "oci://") || path.Base(address) != chart):
			s.chart(address, chart, revision)
		case !strings.HasPrefix(address, "oci://"):
			chartValues = s.valuesIn(yamltext.String(source, "path"))
		case strings.ContainsAny(yamltext.String(revision), "*^~<>| ") || strings.HasSuffix(yamltext.String(revision), ".x"):
			s.leave(revision, isRange(address, revision.Value))
		case yamltext.String(revision) != "":
			s.splitImage(strings.TrimPrefix(address, "oci://"), revision, nil)
		}

		values := yamltext.Get(source, "helm", "valuesObject")
		s.inherited = firstOf(values, chartValues)
		s.parameters(yamltext.Items(source, "helm", "parameters"))
		if values != nil {
			s.helmValues(values)
		}
		s.images(source, []string{"source"})
	}
}

// parameters searches Helm parameters as the tree of values that they set.
func (s scope) parameters(list []*yaml.Node) {
	tree := &yaml.Node{Kind: yaml.MappingNode}
	for _, parameter := range list {
		value := yamltext.Get(parameter, "value")
		if yamltext.String(value) == "" {
			continue
		}
		keys := strings.Split(yamltext.String(parameter, "name"), ".")
		parent := tree
		for i, key := range keys {
			child := yamltext.Get(parent, key)
			if i == len(keys)-1 {
				child = value
			} else if child != nil && child.Kind == yaml.MappingNode {
				parent = child
				continue
			} else {
				child = &yaml.Node{Kind: yaml.MappingNode}
			}
			parent.Content = append(parent.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, child)
			parent = child
		}
	}
	s.helmValues(tree)
}

func (s scope) helmValues(values *yaml.Node) {
	s.updaterTargets(values)
	s.images(values, nil)
}
