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
	u, err := url.Parse(address)
	switch {
	case current == "" || s.claimed[version]:
	case hasVariable(current):
		s.leave(version, variable(current))
	case !exactVersion.MatchString(current):
		s.leave(version, isRange(cmp.Or(name, "the chart"), current))
	case err != nil || hasVariable(address+name) || name == "" || u.Host == "" || !slices.Contains([]string{"http", "https", "oci"}, u.Scheme):
		s.leave(version, reason.New(reason.SourceUnknown, "the files give no single HTTP or OCI address for the chart %s", cmp.Or(name, "at "+current)).
			WithFix("write a HelmRepository, a ChartPolicy and a marker for it"))
	default:
		address := url.URL{Scheme: u.Scheme, Host: u.Host, Path: strings.TrimSuffix(u.Path, "/")} // without a login
		s.add(finding{kind: marker.Chart, name: name, repository: address.String(), tag: current, values: []value{s.valueOf(version, marker.Whole)}})
		return s.findings[s.file][len(s.findings[s.file])-1]
	}
	return nil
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
	sources := s.named[[2]string{"HelmRepository", get("sourceRef", "name")}]
	namespace := cmp.Or(get("sourceRef", "namespace"), yamltext.String(doc, "metadata", "namespace"))
	near := slices.DeleteFunc(slices.Clone(sources), func(n *yaml.Node) bool { return yamltext.String(n, "metadata", "namespace") != namespace })
	if len(near) > 0 {
		sources = near
	}
	var addresses []string
	insecure := false
	for _, source := range sources {
		addresses = append(addresses, strings.TrimSuffix(yamltext.String(source, "spec", "url"), "/"))
		insecure = insecure || yamltext.String(source, "spec", "insecure") == "true"
	}
	if found := s.chart(only(addresses), get("chart"), yamltext.Get(yamltext.Get(doc, keys...), "version")); found != nil {
		found.insecure = insecure
	}
}

func (s scope) dependencies(chartYAML *yaml.Node) {
	for _, dep := range yamltext.Items(chartYAML, "dependencies") {
		if address := yamltext.String(dep, "repository"); !isLocalRepository(address) {
			s.chart(address, yamltext.String(dep, "name"), yamltext.Get(dep, "version"))
		}
	}
}

func (s scope) helmfile(doc *yaml.Node) {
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

var (
	tagIsAppVersion = regexp.MustCompile(`(?i)(image|tag)\b.*\.Chart\.AppVersion|\.Chart\.AppVersion.*(image|tag)\b`)
	// prefixedAppVersion matches a template that puts a "v" before the version.
	prefixedAppVersion = regexp.MustCompile(`(v\{\{|v%s)[^}]*\.Chart\.AppVersion`)
)

// appVersion finds a chart's appVersion where it is the default tag of the
// chart's image.
func (s scope) appVersion(chartYAML *yaml.Node) {
	version, dir := yamltext.Get(chartYAML, "appVersion"), path.Dir(s.file.path)
	image := yamltext.Get(s.valuesIn(dir), "image")
	s.inherited, s.apps = firstOf(), nil // Image Updater never writes appVersion
	name := s.imageName(image, []string{"image"})
	if yamltext.String(version) == "" || name == "" || yamltext.String(image, "tag") != "" {
		return
	}
	switch templates := s.templates(dir); {
	case prefixedAppVersion.Match(templates) || yamltext.String(image, "digest") != "":
		s.leave(version, reason.New(reason.SourceUnknown, "appVersion alone does not decide the version of %s", name).
			WithFix("set image.tag in values.yaml and run init again"))
	case len(templates) == 0 || tagIsAppVersion.Match(templates):
		s.splitImage(name, version, nil)
	}
}
