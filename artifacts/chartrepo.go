package artifacts

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

const ociScheme = "oci://"

// FetchIndex is [registry.HelmRepository.FetchIndex] within the limit on index size.
func FetchIndex(
	ctx context.Context, repo *registry.HelmRepository, known registry.IndexStamp, limits Limits,
) (io.ReadCloser, registry.IndexStamp, error) {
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
	// ListTags, if set, is asked for a chart's tags in place of Registry.
	ListTags func(context.Context, registry.Repository) ([]string, error)
}

// Versions returns the index's entries for a chart, less those with no URL that
// [ChartRepository.Download] could use. Index must be set.
func (r ChartRepository) Versions(name string) []registry.ChartVersion {
	return slices.DeleteFunc(slices.Clone(r.Index.Versions(name)), func(c registry.ChartVersion) bool {
		scheme, _, isAbsolute := strings.Cut(c.URL, "://")
		return c.URL == "" || isAbsolute && !slices.Contains([]string{"http", "https", "oci"}, strings.ToLower(scheme))
	})
}

// List returns the versions of a chart that can be asked for: those of
// [ChartRepository.Versions], or in a registry the tags that are versions.
func (r ChartRepository) List(ctx context.Context, name string) ([]registry.ChartVersion, error) {
	if r.Index != nil {
		return r.Versions(name), nil
	}
	repository, err := r.repositoryOf(name)
	if err != nil {
		return nil, err
	}
	tags, err := r.tags(ctx, repository)
	if err != nil {
		return nil, err
	}
	var versions []registry.ChartVersion
	for _, tag := range tags {
		// "helm push" tags a chart with its version, which may start with a "v".
		tag = strings.ReplaceAll(tag, "_", "+")
		if _, err := semver.StrictNewVersion(strings.TrimPrefix(tag, "v")); err == nil {
			versions = append(versions, r.tagged(name, tag))
		}
	}
	return versions, nil
}

// Find returns the chart whose version is exactly version, or else the highest
// in that range; "" is "*". In a registry, a full version costs no request.
func (r ChartRepository) Find(ctx context.Context, name, version string) (registry.ChartVersion, error) {
	if r.Index == nil && fullVersion(version) != nil {
		_, err := r.repositoryOf(name)
		return r.tagged(name, version), err
	}
	versions, err := r.List(ctx, name)
	if err != nil {
		return registry.ChartVersion{}, err
	}
	best, err := bestChart(versions, name, version)
	if err != nil && r.Index != nil {
		return bestChart(r.Index.Versions(name), name, version) // its download says what is wrong with it
	}
	return best, err
}

func (r ChartRepository) location(name string) string {
	return strings.TrimRight(r.URL, "/") + "/" + name
}

func (r ChartRepository) tagged(name, version string) registry.ChartVersion {
	return registry.ChartVersion{Name: name, Version: version, URL: r.location(name) + ":" + version}
}

func (r ChartRepository) repositoryOf(name string) (registry.Repository, error) {
	repository, err := registry.ParseRepository(strings.TrimPrefix(r.location(name), ociScheme))
	if err != nil {
		return repository, reason.New(reason.NoSuchChart, "invalid chart name '%s': %v", name, err).Err(err)
	}
	return repository, nil
}

func (r ChartRepository) tags(ctx context.Context, repository registry.Repository) ([]string, error) {
	if r.ListTags != nil {
		return r.ListTags(ctx, repository)
	}
	return r.Registry.Repository(repository).Tags(ctx)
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
		return best, reason.New(reason.NoSuchChart, "the repository has no chart named '%s'", name).
			WithFix("check the name").Err(nil)
	}
	if i := slices.IndexFunc(versions, func(c registry.ChartVersion) bool { return c.Version == wanted }); i >= 0 {
		return versions[i], nil
	}
	wanted = cmp.Or(wanted, "*")
	rule, err := policy.New(policy.Rule{Range: wanted, Chart: true})
	if err != nil {
		cause := errors.Unwrap(err) // the policy's own advice is about images
		return best, reason.New(reason.NoSuchChart,
			"version '%s' of chart '%s' is not a semver range: %v", wanted, name, cause).Err(cause)
	}
	// An index can list a version twice.
	latest := make(map[string]registry.ChartVersion, len(versions))
	for _, c := range versions {
		if other, listed := latest[c.Version]; !listed || c.Created.After(other.Created) {
			latest[c.Version] = c
		}
	}
	highest, err := rule.ByDate(ChartDates(versions)).Best(slices.Collect(maps.Keys(latest)))
	if err != nil {
		return best, reason.New(reason.NoSuchChart, "no '%s' chart with version matching '%s' found", name, wanted).
			WithFix("the repository has %d others, such as %s", len(versions), versions[0].Version).Err(nil)
	}
	return latest[highest], nil
}
