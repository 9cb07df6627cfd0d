package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// ChartLayerType is the media type of the layer that holds a Helm chart.
const ChartLayerType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"

const (
	oldChartLayerType   = "application/tar+gzip"
	provenanceLayerType = "application/vnd.cncf.helm.chart.provenance.v1.prov"

	// maxAlternatives bounds the other entries that are tried for one version.
	maxAlternatives = 8
)

// ChartDownload is a chart's package, checked against every digest that names it.
type ChartDownload struct {
	// Entry is the one that the package was found by.
	Entry   registry.ChartVersion
	Archive []byte
	// The rest is set for a chart from a registry. Provenance is zero if it has no such layer.
	Remote     *registry.Remote
	OCI        OCIArtifact
	Provenance registry.Descriptor
}

// Download fetches a version of a chart. If c's package is missing or has another
// digest, it tries the index's other entries for that version, or in a registry
// the tag with or without a leading "v". If none works, the error is c's.
func (r ChartRepository) Download(ctx context.Context, c registry.ChartVersion) (ChartDownload, error) {
	download, err := r.downloadEntry(ctx, c)
	if !isStale(err) {
		return download, err
	}
	for _, other := range r.alternatives(c) {
		download, otherErr := r.downloadEntry(ctx, other)
		if !isStale(otherErr) {
			return download, otherErr
		}
	}
	return ChartDownload{}, err
}

func isStale(err error) bool {
	return errors.Is(err, registry.ErrDigestMismatch) || errors.Is(err, registry.ErrNotFound)
}

func (r ChartRepository) alternatives(c registry.ChartVersion) (others []registry.ChartVersion) {
	if r.Index == nil {
		location, isTagged := strings.CutSuffix(c.URL, ":"+c.Version)
		if !isTagged || !strings.HasPrefix(location, ociScheme) {
			return nil
		}
		version, hadV := strings.CutPrefix(c.Version, "v")
		if !hadV {
			version = "v" + version
		}
		return []registry.ChartVersion{{Name: c.Name, Version: version, URL: location + ":" + version}}
	}
	for _, other := range r.Versions(c.Name) {
		differs := other.URL != c.URL || other.Digest != c.Digest
		// An entry with no digest would pass the very bytes that c's digest has refused.
		checked := other.Digest != "" || other.URL != c.URL
		if other.Version == c.Version && differs && checked {
			others = append(others, other)
		}
	}
	return others[:min(len(others), maxAlternatives)]
}

func (r ChartRepository) downloadEntry(ctx context.Context, c registry.ChartVersion) (ChartDownload, error) {
	subject := fmt.Sprintf("chart '%s' version '%s'", c.Name, c.Version)
	if strings.HasPrefix(c.URL, ociScheme) {
		return r.pull(ctx, c, subject)
	}
	archive, err := r.HTTP.Chart(ctx, c, r.Limits.chart().max)
	if errors.Is(err, registry.ErrTooLarge) {
		err = r.Limits.chart().refuse(subject)
	}
	return ChartDownload{Entry: c, Archive: archive}, err
}

func (r ChartRepository) pull(ctx context.Context, c registry.ChartVersion, subject string) (ChartDownload, error) {
	repository, reference, err := ParseReference(strings.ReplaceAll(c.URL, "+", "_"))
	if err != nil {
		return ChartDownload{}, err
	}
	remote := r.Registry.Repository(repository)
	manifest, err := remote.Manifest(ctx, cmp.Or(reference, strings.ReplaceAll(c.Version, "+", "_")))
	if err != nil {
		return ChartDownload{}, err
	}
	layers := map[string]registry.Descriptor{}
	for _, layer := range manifest.Layers {
		layers[layer.MediaType] = layer
	}
	mediaType := cmp.Or(layers[ChartLayerType].MediaType, layers[oldChartLayerType].MediaType, ChartLayerType)
	artifact, err := InspectOCI(ctx, remote, manifest, mediaType, r.Limits)
	if err != nil {
		return ChartDownload{}, err
	}
	layer := artifact.Layers[0]
	if c.Digest != "" && c.Digest != layer.Digest && c.Digest != manifest.Digest {
		return ChartDownload{}, reason.New(reason.ChartAltered,
			"%s is %s in the registry, but %s in the index", subject, layer.Digest, c.Digest).
			WithFix("rebuild the index").Err(registry.ErrDigestMismatch)
	}
	if err := r.Limits.chart().check(layer.Size, subject); err != nil {
		return ChartDownload{}, err
	}
	content, err := remote.Blob(ctx, layer)
	if err != nil {
		return ChartDownload{}, err
	}
	defer content.Close()
	archive, err := io.ReadAll(content)
	return ChartDownload{
		Entry: c, Archive: archive, Remote: remote, OCI: artifact, Provenance: layers[provenanceLayerType],
	}, err
}
