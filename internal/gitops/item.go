package gitops

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/google/uuid"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// item is a document as it comes out of a build, or as it is written.
type item struct {
	*document
	// built is the JSON that a build made of it, or nil.
	built []byte
	by    *build
}

// fields returns a copy of the item's fields. The node may be nil.
func (it item) fields(node *yaml.Node) (fields map[string]any, why *reason.Reason) {
	if it.built != nil {
		_ = json.Unmarshal(it.built, &fields) // A build wrote it.
		return fields, nil
	}
	if node == nil {
		node = it.node()
	}
	return fieldsOf(node)
}

// locate finds a field in the item's file, or in the patch that set it.
func (it item) locate(path []string) objects.Origin {
	if len(path) == 0 || it.text == nil {
		return it.Origin
	}
	line, isWhole := lineOf(it.node(), path)
	origin := objects.Origin{File: it.File, Line: line}
	if it.by == nil || path[0] == "metadata" && isWhole {
		return origin
	}
	for _, patch := range it.by.patches {
		if patch.kind == it.kind && (patch.name == it.name || !isWhole) {
			if line, ok := lineOf(patch.node(), path); ok {
				return objects.Origin{File: patch.File, Line: line}
			}
		}
	}
	return origin
}

// decode makes an entry of an item of one of the kinds that objects declares.
func (it item) decode(node *yaml.Node, vars variables, namespace string) objects.Entry {
	fields, why := it.fields(node)
	d := objects.Document{Kind: it.kind, Fields: fields, Namespace: namespace, Locate: it.locate}
	if why != nil {
		return decode(d, []gap{{Reason: *why}})
	}
	return decode(d, vars.expand(fields))
}

// decode fails an object for the gaps in the fields that are read. They come
// before the faults that they cause.
func decode(d objects.Document, gaps []gap) objects.Entry {
	var faults objects.Faults
	for _, g := range gaps {
		if isRead(g.path) {
			faults = append(faults, d.Fault(g.path, g.Reason))
		}
	}
	entry := objects.Decode(d)
	switch {
	case d.Kind == objects.Secret && (errors.Is(entry.Err, objects.ErrEncrypted) || slices.ContainsFunc(gaps, func(g gap) bool { return g.isEncrypted })):
		entry.Err = objects.ErrEncrypted
	case len(faults) > 0:
		entry.Err = faults.Err()
	}
	identify(entry)
	return entry
}

func isRead(path []string) bool {
	if len(path) == 3 && path[1] == "annotations" {
		return strings.HasPrefix(path[2], ownGroup)
	}
	return len(path) == 0 || path[0] != "status"
}

// identify gives an object a UID that is the same in every process.
func identify(entry objects.Entry) {
	entry.Object.SetUID(types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(ownGroup+"/"+entry.Key.String())).String()))
	entry.Object.SetGeneration(1)
}

// ReleaseLabel, on a HelmChart, names the HelmRelease that implies it.
const ReleaseLabel = "helm.toolkit.fluxcd.io/name"

// impliedChart returns the HelmChart that helm-controller makes for a HelmRelease.
// One with a chartRef implies none.
func (it item) impliedChart(release map[string]any, gaps []gap, namespace string) (objects.Entry, bool) {
	spec := mapping(release, "spec", "chart", "spec")
	if spec == nil {
		return objects.Entry{}, false
	}
	namespace = cmp.Or(text(release, "metadata", "namespace"), namespace)
	metadata := map[string]any{
		"name":        namespace + "-" + text(release, "metadata", "name"),
		"namespace":   cmp.Or(text(spec, "sourceRef", "namespace"), namespace),
		"labels":      mapping(release, "spec", "chart", "metadata")["labels"],
		"annotations": mapping(release, "spec", "chart", "metadata")["annotations"],
	}
	delete(mapping(spec, "sourceRef"), "namespace")
	if spec["interval"] == nil {
		spec["interval"] = mapping(release, "spec")["interval"]
	}
	version := objects.GVK(objects.HelmChart).GroupVersion()
	if strings.Contains(text(release, "apiVersion"), "beta") {
		version.Version = "v1beta2"
	}

	var chartGaps []gap
	for _, g := range gaps {
		switch field := strings.Join(g.path, "."); {
		case strings.HasPrefix(field, "spec.chart.spec."):
			g.path = g.path[2:]
			chartGaps = append(chartGaps, g)
		case field == "metadata.name", field == "metadata.namespace":
			chartGaps = append(chartGaps, g)
		}
	}
	chart := decode(objects.Document{
		Kind:   objects.HelmChart,
		Fields: map[string]any{"apiVersion": version.String(), "metadata": metadata, "spec": spec},
		Locate: func(path []string) objects.Origin {
			if len(path) > 0 && path[0] == "spec" {
				path = slices.Concat([]string{"spec", "chart"}, path)
			}
			return it.locate(path)
		},
	}, chartGaps)
	chart.Object.SetLabels(merged(chart.Object.GetLabels(), map[string]string{ReleaseLabel: text(release, "metadata", "name")}))
	return chart, true
}
