package artifacts

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// Every manifest and layer costs a request, whatever its size.
const (
	maxManifests = 64
	maxLayers    = 1000
)

// ParseReference splits "[oci://]host/path[:tag][@digest]". The reference is the
// digest if there is one, else the tag, else empty.
func ParseReference(location string) (repository registry.Repository, reference string, err error) {
	name, digest := strings.TrimPrefix(location, ociScheme), ""
	if at := strings.LastIndexByte(name, '@'); at > strings.LastIndexByte(name, '/') {
		name, digest = name[:at], name[at+1:]
	}
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		name, reference = name[:colon], name[colon+1:]
	}
	repository, err = registry.ParseRepository(name)
	return repository, cmp.Or(digest, reference), err
}

// OCIArtifact is an artifact's manifests, and the layers that hold its content.
type OCIArtifact struct {
	// Manifests starts with the artifact's own. An index is followed by those it lists.
	Manifests []registry.Manifest
	// Layers has at least one layer, and Annotations are those of its manifest.
	Layers      []registry.Descriptor
	Annotations map[string]string
	// LeftOut lists the other layers of the media type that was asked for, and
	// the other manifests of an index that are for no platform.
	LeftOut []Omission
}

// InspectOCI selects among the layers of mediaType, or among all if that is empty.
// It takes the first, as Flux does, and all that have a title, as "oras push"
// gives each file.
//
// Of an index it looks in the first manifest for linux/amd64 or for no platform,
// or else in the first image. It downloads no blob, and refuses an artifact whose
// blobs would together pass the download limit.
func InspectOCI(
	ctx context.Context, remote *registry.Remote, top registry.Manifest, mediaType string, limits Limits,
) (OCIArtifact, error) {
	subject := fmt.Sprintf("artifact %s@%s", remote.Repository(), top.Digest)
	a := OCIArtifact{Manifests: []registry.Manifest{top}}
	chosen, total := top, int64(0)
	for i := 0; i < len(a.Manifests); i++ {
		m := a.Manifests[i]
		for _, blob := range append([]registry.Descriptor{m.Config}, m.Layers...) {
			if err := limits.download().spend(&total, blob.Size, subject); err != nil {
				return OCIArtifact{}, err
			}
		}
		if len(a.Manifests)+len(m.Manifests) > maxManifests || len(m.Layers) > maxLayers {
			return OCIArtifact{}, reason.New(reason.ArtifactTooLarge,
				"%s has more than %d manifests, or more than %d layers in one", subject, maxManifests, maxLayers).
				WithFix("push its files as one archive").Err(nil)
		}
		isRead, preferred := chosen.Digest == m.Digest, preferredManifest(m.Manifests)
		for j, listed := range m.Manifests {
			child, err := remote.Manifest(ctx, listed.Digest)
			if err != nil {
				return OCIArtifact{}, err
			}
			a.Manifests = append(a.Manifests, child)
			switch {
			case isRead && j == preferred:
				chosen = child
			case isRead && listed.Platform == nil && child.Subject == nil:
				a.LeftOut = append(a.LeftOut, Omission{Name: listed.Digest, Why: "another manifest of the index"})
			}
		}
	}
	layers, others := selectLayers(chosen.Layers, mediaType)
	a.Layers, a.Annotations, a.LeftOut = layers, chosen.Annotations, append(a.LeftOut, others...)
	if len(a.Layers) == 0 {
		return OCIArtifact{}, noLayer(subject, mediaType, chosen.Layers)
	}
	return a, nil
}

// preferredManifest returns which entry of an index to read, or -1.
func preferredManifest(listed []registry.Descriptor) int {
	usual := slices.IndexFunc(listed, func(d registry.Descriptor) bool {
		return d.Platform == nil || d.Platform.OS == "linux" && d.Platform.Architecture == "amd64"
	})
	if usual >= 0 {
		return usual
	}
	// BuildKit lists attestations under the platform unknown/unknown.
	return slices.IndexFunc(listed, func(d registry.Descriptor) bool { return d.Platform.OS != "unknown" })
}

func selectLayers(layers []registry.Descriptor, mediaType string) (selected []registry.Descriptor, others []Omission) {
	for _, layer := range layers {
		switch {
		case mediaType != "" && layer.MediaType != mediaType:
		case len(selected) == 0, titleOf(layer) != "":
			selected = append(selected, layer)
		case layer.MediaType != provenanceLayerType:
			others = append(others, Omission{Name: layerName(layer), Why: "a layer after the first"})
		}
	}
	return selected, others
}

func noLayer(subject, mediaType string, layers []registry.Descriptor) error {
	if len(layers) == 0 {
		return reason.New(reason.NoSuchLayer, "no layers found in %s", subject).Err(nil)
	}
	var types []string
	for _, l := range layers {
		types = append(types, l.MediaType)
	}
	return reason.New(reason.NoSuchLayer, "failed to find layer with media type '%s' in %s", mediaType, subject).
		WithFix("it has %q", slices.Compact(types)).Err(nil)
}
