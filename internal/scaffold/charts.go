package scaffold

import (
	"cmp"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// exactVersion matches what Helm takes as one version. To Helm, 1.2 is a range.
var exactVersion = regexp.MustCompile(`^v?[0-9]+\.[0-9]+\.[0-9]+([-+_][\w.+-]+)?$`)

func isRange(what, version string) reason.Reason {
	return reason.New(reason.ValueIsRange, "%s is at the range %q, which is left alone", what, version).
		WithFix("to have each version committed, write an exact one and run init again")
}

func isLocalRepository(address string) bool {
	return address == "" || strings.HasPrefix(address, "file://")
}

// chart finds the version of a chart in an HTTP or OCI repository.
func (s scope) chart(address, name string, version *yaml.Node) *finding {
	current := yamltext.String(version)
	cleaned, isAddress := chartAddress(address)
	switch {
	case current == "" || s.claimed[version]:
	case hasVariable(current):
		s.leave(version, variable(current))
	case !exactVersion.MatchString(current):
		s.leave(version, isRange(cmp.Or(name, "the chart"), current))
	case !isAddress || name == "" || hasVariable(name):
		s.leave(version, reason.New(reason.SourceUnknown,
			"the files give no single HTTP or OCI address for the chart %s", cmp.Or(name, "at "+current)).
			WithFix("write a HelmRepository, a ChartPolicy and a marker for it"))
	default:
		values := []value{s.valueOf(version, marker.Whole)}
		return s.add(finding{kind: marker.Chart, name: name, repository: cleaned, tag: current, values: values})
	}
	return nil
}

// chartAddress returns an HTTP or OCI address without its login.
func chartAddress(address string) (cleaned string, ok bool) {
	u, err := url.Parse(address)
	if err != nil || hasVariable(address) {
		return "", false
	}
	bare := url.URL{Scheme: u.Scheme, Host: u.Host, Path: strings.TrimSuffix(u.Path, "/")}
	return bare.String(), u.Host != "" && slices.Contains([]string{"http", "https", "oci"}, u.Scheme)
}

// sourceName names a HelmRepository, in one namespace or in any.
type sourceName struct {
	name, namespace string
	inAnyNamespace  bool
}

// helmRepository is what the documents of one name say.
type helmRepository struct {
	address   string
	disagrees bool
	insecure  bool
}

func (s *surveyor) readHelmRepository(doc *yaml.Node) {
	id := identityOf(doc)
	if id.kind != "HelmRepository" {
		return
	}
	address := strings.TrimSuffix(yamltext.String(doc, "spec", "url"), "/")
	namespace := yamltext.String(doc, "metadata", "namespace")
	for _, name := range []sourceName{{name: id.name, namespace: namespace}, {name: id.name, inAnyNamespace: true}} {
		source := cmp.Or(s.helmRepositories[name], &helmRepository{})
		source.address = cmp.Or(source.address, address)
		source.disagrees = source.disagrees || address != "" && address != source.address
		source.insecure = source.insecure || yamltext.String(doc, "spec", "insecure") == "true"
		s.helmRepositories[name] = source
	}
}

// fluxChart finds the chart of a HelmRelease or a HelmChart, whose spec is under keys.
func (s scope) fluxChart(doc *yaml.Node, keys ...string) {
	get := func(more ...string) string {
		at := slices.Concat(keys, more)
		return cmp.Or(yamltext.String(doc, at...), s.inherited(at...))
	}
	if kind := get("sourceRef", "kind"); kind == "GitRepository" || kind == "Bucket" {
		return
	}
	name := get("sourceRef", "name")
	namespace := cmp.Or(get("sourceRef", "namespace"), yamltext.String(doc, "metadata", "namespace"))
	source := cmp.Or(
		s.helmRepositories[sourceName{name: name, namespace: namespace}],
		s.helmRepositories[sourceName{name: name, inAnyNamespace: true}],
		&helmRepository{},
	)
	address := source.address
	if source.disagrees {
		address = ""
	}
	found := s.chart(address, get("chart"), yamltext.Get(yamltext.Get(doc, keys...), "version"))
	if found != nil {
		found.insecure = source.insecure
	}
}

func (s scope) dependencies(chartYAML *yaml.Node) {
	for _, dep := range yamltext.Items(chartYAML, "dependencies") {
		if address := yamltext.String(dep, "repository"); !isLocalRepository(address) {
			s.chart(address, yamltext.String(dep, "name"), yamltext.Get(dep, "version"))
		}
	}
}

// helmfileRepositories returns the address of each repository that any document of a Helmfile names.
func (s scope) helmfileRepositories() map[string]string {
	if known := s.helmfileAddresses[s.file]; known != nil {
		return known
	}
	addresses := map[string]string{}
	for _, part := range s.file.docs() {
		for _, repository := range yamltext.Items(part, "repositories") {
			address := yamltext.String(repository, "url")
			if yamltext.String(repository, "oci") == "true" && !strings.HasPrefix(address, "oci://") {
				address = "oci://" + address
			}
			addresses[yamltext.String(repository, "name")] = strings.TrimSuffix(address, "/")
		}
	}
	s.helmfileAddresses[s.file] = addresses
	return addresses
}

func (s scope) helmfile(doc *yaml.Node) {
	addresses := s.helmfileRepositories()
	for _, release := range yamltext.Items(doc, "releases") {
		chart := yamltext.String(release, "chart")
		if chart == "" || strings.HasPrefix(chart, ".") {
			continue
		}
		if alias, rest, _ := strings.Cut(chart, "/"); addresses[alias] != "" {
			chart = addresses[alias] + "/" + rest
		}
		address, name := path.Split(chart)
		s.chart(address, name, yamltext.Get(release, "version"))
	}
}

// appVersion finds a chart's appVersion where it is the default tag of the
// chart's image.
func (s scope) appVersion(chartYAML *yaml.Node) {
	version, dir := yamltext.Get(chartYAML, "appVersion"), path.Dir(s.file.path)
	image := yamltext.Get(s.valuesIn(dir), "image")
	s.inherited = s.keys.firstOf()
	s.appNames = nil // Image Updater never writes appVersion
	name := s.imageName(image, []string{"image"})
	if yamltext.String(version) == "" || name == "" || yamltext.String(image, "tag") != "" {
		return
	}
	templates := s.templates(dir)
	switch {
	case templates.prefixAppVersion || yamltext.String(image, "digest") != "":
		s.leave(version, reason.New(reason.SourceUnknown, "appVersion alone does not decide the version of %s", name).
			WithFix("set image.tag in values.yaml and run init again"))
	case templates.areAbsent || templates.tagIsAppVersion:
		s.splitImage(name, version, nil)
	}
}
