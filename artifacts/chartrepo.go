package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// ChartLayerType is the media type of the layer that holds a Helm chart.
const ChartLayerType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"

const (
	ociScheme           = "oci://"
	oldChartLayerType   = "application/tar+gzip"
	provenanceLayerType = "application/vnd.cncf.helm.chart.provenance.v1.prov"
)

// FetchIndex is [registry.HelmRepository.FetchIndex] within the limit on index size.
func FetchIndex(ctx context.Context, repo *registry.HelmRepository, known registry.IndexStamp, limits Limits) (io.ReadCloser, registry.IndexStamp, error) {
	index, stamp, err := repo.FetchIndex(ctx, known, limits.index().max)
	if errors.Is(err, registry.ErrTooLarge) {
		err = limits.index().refuse("the index of " + repo.URL())
	}
	return index, stamp, err
}

// ChartRepository finds and downloads charts: through HTTP and Index if they
// are set, else below an oci:// URL.
type ChartRepository struct {
	URL   string
	HTTP  *registry.HelmRepository
	Index *registry.Index
	// Registry reaches oci:// URLs, those in an index too.
	Registry *registry.Client
	Limits   Limits
}

// Find returns the chart whose version is exactly version, or else the highest
// in that range; "" is "*". In a registry, a full version costs no request.
func (r ChartRepository) Find(ctx context.Context, name, version string) (registry.ChartVersion, error) {
	if r.Index != nil {
		return bestChart(r.Index.Versions(name), name, version)
	}
	location := strings.TrimRight(r.URL, "/") + "/" + name
	at := func(version string) registry.ChartVersion {
		return registry.ChartVersion{Name: name, Version: version, URL: location + ":" + version}
	}
	repository, err := registry.ParseRepository(strings.TrimPrefix(location, ociScheme))
	if err != nil {
		return registry.ChartVersion{}, reason.New(reason.NoSuchChart, "invalid chart name '%s': %v", name, err).Err(err)
	}
	if fullVersion(version) != nil {
		return at(version), nil
	}
	tags, err := r.Registry.Repository(repository).Tags(ctx)
	if err != nil {
		return registry.ChartVersion{}, err
	}
	var versions []registry.ChartVersion
	for _, tag := range tags {
		// Helm sees only the tags that are strict versions.
		tag = strings.ReplaceAll(tag, "_", "+")
		if _, err := semver.StrictNewVersion(tag); err == nil {
			versions = append(versions, at(tag))
		}
	}
	return bestChart(versions, name, version)
}

// fullVersion parses a version of three parts, or returns nil.
func fullVersion(text string) *semver.Version {
	if strings.Count(text, ".") < 2 {
		return nil
	}
	v, _ := semver.NewVersion(text)
	return v
}

func bestChart(versions []registry.ChartVersion, name, wanted string) (best registry.ChartVersion, err error) {
	if len(versions) == 0 {
		return best, reason.New(reason.NoSuchChart, "the repository has no chart named '%s'", name).WithFix("check the name").Err(nil)
	}
	if i := slices.IndexFunc(versions, func(c registry.ChartVersion) bool { return c.Version == wanted }); i >= 0 {
		return versions[i], nil
	}
	wanted = cmp.Or(wanted, "*")
	constraint, err := semver.NewConstraint(wanted)
	if err != nil {
		return best, reason.New(reason.NoSuchChart, "version '%s' of chart '%s' is not a semver range: %v", wanted, name, err).Err(err)
	}
	var highest *semver.Version
	for _, c := range versions {
		v := fullVersion(c.Version)
		if v == nil || !constraint.Check(v) {
			continue
		}
		if highest == nil || cmp.Or(v.Compare(highest), c.Created.Compare(best.Created)) > 0 {
			highest, best = v, c
		}
	}
	if highest == nil {
		return best, reason.New(reason.NoSuchChart, "no '%s' chart with version matching '%s' found", name, wanted).
			WithFix("the repository has %d others, such as %s", len(versions), versions[0].Version).Err(nil)
	}
	return best, nil
}

// ChartDownload is a chart's package, checked against every digest that names it.
type ChartDownload struct {
	Archive []byte
	// The rest is set for a chart from a registry. Provenance is zero if it has no such layer.
	Remote     *registry.Remote
	OCI        OCIArtifact
	Provenance registry.Descriptor
}

// RemoteOf returns the registry repository that holds a chart, or nil if there is none.
func (r ChartRepository) RemoteOf(c registry.ChartVersion) *registry.Remote {
	repository, _, err := ParseReference(c.URL)
	if err != nil || !strings.HasPrefix(c.URL, ociScheme) {
		return nil
	}
	return r.Registry.Repository(repository)
}

// Download fetches a chart that [ChartRepository.Find] returned.
func (r ChartRepository) Download(ctx context.Context, c registry.ChartVersion) (ChartDownload, error) {
	subject := fmt.Sprintf("chart '%s' version '%s'", c.Name, c.Version)
	if location, ok := strings.CutPrefix(c.URL, ociScheme); ok {
		return r.pull(ctx, location, c, subject)
	}
	archive, err := r.HTTP.Chart(ctx, c, r.Limits.chart().max)
	if errors.Is(err, registry.ErrTooLarge) {
		err = r.Limits.chart().refuse(subject)
	}
	return ChartDownload{Archive: archive}, err
}

func (r ChartRepository) pull(ctx context.Context, location string, c registry.ChartVersion, subject string) (d ChartDownload, err error) {
	repository, reference, err := ParseReference(strings.ReplaceAll(location, "+", "_"))
	if err != nil {
		return d, err
	}
	d.Remote = r.Registry.Repository(repository)
	manifest, err := d.Remote.Manifest(ctx, cmp.Or(reference, strings.ReplaceAll(c.Version, "+", "_")))
	if err != nil {
		return d, err
	}
	layers := map[string]registry.Descriptor{}
	for _, layer := range manifest.Layers {
		layers[layer.MediaType] = layer
	}
	d.Provenance = layers[provenanceLayerType]
	mediaType := cmp.Or(layers[ChartLayerType].MediaType, layers[oldChartLayerType].MediaType, ChartLayerType)
	if d.OCI, err = InspectOCI(ctx, d.Remote, manifest, mediaType, r.Limits); err != nil {
		return d, err
	}
	if c.Digest != "" && c.Digest != d.OCI.Layer.Digest && c.Digest != manifest.Digest {
		return d, reason.New(reason.ChartAltered, "%s is %s in the registry, but %s in the index", subject, d.OCI.Layer.Digest, c.Digest).
			WithFix("rebuild the index").Err(registry.ErrDigestMismatch)
	}
	if err := r.Limits.chart().spend(new(int64), d.OCI.Layer.Size, subject); err != nil {
		return d, err
	}
	content, err := d.Remote.Blob(ctx, d.OCI.Layer)
	if err != nil {
		return d, err
	}
	defer content.Close()
	d.Archive, err = io.ReadAll(content)
	return d, err
}
