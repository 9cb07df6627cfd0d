package sources

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/registry"
)

// A chartQuery asks a repository for a chart's version, or for the best in a range.
type chartQuery struct {
	artifacts.ChartRepository
	subject, name, versions string
}

// foundChart is its answer.
type foundChart struct {
	pick
	// entry has no URL if the chart is gone, and there is no telling where it was.
	entry registry.ChartVersion
	// stays is as in [job.choose]. gone says that upstream has lost such a pick.
	stays, gone bool
}

func newChartQuery(r artifacts.ChartRepository, name, versions string) chartQuery {
	subject, _ := controller.ChartSubject(r.URL, name) // a bad name fails when it is looked for
	return chartQuery{ChartRepository: r, subject: subject, name: name, versions: versions}
}

func isFullVersion(text string) bool {
	_, err := semver.NewVersion(text)
	return err == nil && strings.Count(text, ".") >= 2
}

// namesOneVersion is false for a version that an index lacks, which is then a range of its builds.
func (q chartQuery) namesOneVersion() bool {
	if q.Index == nil {
		return isFullVersion(q.versions)
	}
	isNamed := func(c registry.ChartVersion) bool { return c.Version == q.versions }
	return slices.ContainsFunc(q.Index.Versions(q.name), isNamed)
}

// findChart answers a query, given what was picked before.
func (j *job) findChart(ctx context.Context, q chartQuery, before ...pick) (foundChart, error) {
	rule, err := policy.New(policy.Rule{Range: cmp.Or(q.versions, "*"), Chart: true})
	if err != nil || q.namesOneVersion() {
		return q.find(ctx)
	}
	entries, listErr := q.List(ctx, q.name)
	o := offer{subject: q.subject, rule: rule.ByDate(artifacts.ChartDates(entries)), listErr: listErr}
	latest := make(map[string]registry.ChartVersion, len(entries))
	for _, c := range entries {
		other, isRepeated := latest[c.Version]
		if !isRepeated {
			o.listed = append(o.listed, c.Version)
		}
		if !isRepeated || c.Created.After(other.Created) {
			latest[c.Version] = c
		}
	}
	o.digestOf = func(version string) (string, error) { return q.digestOf(ctx, latest[version]) }

	var found foundChart
	found.pick, found.stays, err = j.choose(o, before...)
	if errors.Is(err, policy.ErrNoMatch) {
		return q.find(ctx) // it says what the repository has
	}
	if err != nil {
		return found, err
	}
	entry, isListed := latest[found.Version]
	if !isListed {
		return q.findUnlisted(ctx, found)
	}
	found.entry = entry
	if q.Index != nil {
		found.URL = entry.URL
	}
	return found, nil
}

// find goes by the list alone.
func (q chartQuery) find(ctx context.Context) (foundChart, error) {
	entry, err := q.Find(ctx, q.name, q.versions)
	found := foundChart{pick: pick{Subject: q.subject, Version: entry.Version}, entry: entry}
	if q.Index != nil {
		found.URL = entry.URL
	}
	return found, err
}

// findUnlisted looks for a pick that stays. A list of tags may be stale, so a
// registry must also deny having it. An index is all that its repository says.
func (q chartQuery) findUnlisted(ctx context.Context, found foundChart) (foundChart, error) {
	found.entry = registry.ChartVersion{Name: q.name, Version: found.Version}
	if q.Index != nil {
		found.gone = true
		found.entry.URL, found.entry.Digest = found.URL, found.Digest
		return found, nil
	}
	location := sourcev1.OCIRepositoryPrefix + controller.ChartRepository(q.URL, q.name)
	found.entry.URL = location + ":" + found.Version
	_, err := q.digestOf(ctx, found.entry)
	if !errors.Is(err, registry.ErrNotFound) {
		return found, err
	}
	found.gone = true
	if found.Digest != "" {
		found.entry.URL = location + "@" + found.Digest
	}
	return found, nil
}

// digestOf returns what [pick.Digest] would be, at the least cost.
func (q chartQuery) digestOf(ctx context.Context, c registry.ChartVersion) (string, error) {
	if remote := remoteOf(q.ChartRepository, c); remote != nil && q.Index == nil {
		head, err := remote.Resolve(ctx, strings.ReplaceAll(c.Version, "+", "_"))
		return head.Digest, err
	}
	if c.Digest != "" && !strings.HasPrefix(c.URL, sourcev1.OCIRepositoryPrefix) {
		return c.Digest, nil
	}
	download, err := q.Download(ctx, c)
	return digestOfDownload(download), err
}

func digestOfDownload(d artifacts.ChartDownload) string {
	if d.Remote != nil {
		return d.OCI.Manifests[0].Digest
	}
	return digest.FromBytes(d.Archive).String()
}

// downloadChart fetches what was found, and gives it its digest. It notes a pick that
// stays and cannot be had as gone.
func (j *job) downloadChart(ctx context.Context, q chartQuery, found *foundChart) (artifacts.ChartDownload, error) {
	var download artifacts.ChartDownload
	err := registry.ErrNotFound
	if !found.gone || found.entry.URL != "" {
		download, err = q.Download(ctx, found.entry)
	}
	if found.stays && errors.Is(err, registry.ErrNotFound) {
		found.gone = true
		j.noteGone(q.name, found.Version)
		return download, j.goneError()
	}
	if err != nil {
		return download, err
	}
	found.Version, found.Digest = download.Entry.Version, digestOfDownload(download)
	return download, j.checkBlocks(found.pick)
}
