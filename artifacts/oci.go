package artifacts

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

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

// OCIArtifact is an artifact's manifests, and the one layer that is used.
type OCIArtifact struct {
	// Manifests starts with the artifact's own. An index is followed by those it lists.
	Manifests []registry.Manifest
	// Layer is the selected layer, and Annotations are those of its manifest.
	Layer       registry.Descriptor
	Annotations map[string]string
}

// InspectOCI selects the first layer of mediaType, or the very first if that is
// empty. Of an index it looks in the first manifest for linux/amd64 or for no
// platform. It downloads no blob, and refuses an artifact whose blobs would
// together pass the download limit.
func InspectOCI(ctx context.Context, remote *registry.Remote, top registry.Manifest, mediaType string, limits Limits) (OCIArtifact, error) {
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
			return OCIArtifact{}, reason.New(reason.ArtifactTooLarge, "%s has more than %d manifests, or more than %d layers in one", subject, maxManifests, maxLayers).
				WithFix("push its files as one archive").Err(nil)
		}
		for _, listed := range m.Manifests {
			child, err := remote.Manifest(ctx, listed.Digest)
			if err != nil {
				return OCIArtifact{}, err
			}
			a.Manifests = append(a.Manifests, child)
			if p := listed.Platform; chosen.Digest == m.Digest && (p == nil || p.OS == "linux" && p.Architecture == "amd64") {
				chosen = child
			}
		}
	}
	i := slices.IndexFunc(chosen.Layers, func(l registry.Descriptor) bool { return mediaType == "" || l.MediaType == mediaType })
	if i < 0 {
		return OCIArtifact{}, noLayer(subject, mediaType, chosen.Layers)
	}
	a.Layer, a.Annotations = chosen.Layers[i], chosen.Annotations
	return a, nil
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

// UnpackLayer reads a layer by what its bytes are, whatever its media type: an
// archive as for [Unpack], or else one file that is named by the layer's title,
// as "oras push" makes it. It reads content to its end.
func UnpackLayer(content io.Reader, layer registry.Descriptor, limits Limits) (*Tree, error) {
	r := bufio.NewReaderSize(content, 32<<10)
	head, err := r.Peek(tarBlock)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	title := layer.Annotations[ocispec.AnnotationTitle]
	if isArchive(head) || title == "" {
		return Unpack(r, limits)
	}
	t := newTree(limits)
	if err = t.addFile(title, false, layer.Size, r); err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}
