package sources

import (
	"context"
	"errors"
	"slices"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/objects"
)

// fromTree builds a chart out of a GitRepository's or a Bucket's artifact.
func (s *chartSource) fromTree(ctx context.Context) (*storedVersion, error) {
	if s.signature != nil || s.provenance != nil {
		return nil, chartUnverified(errors.New(
			"only a chart from a HelmRepository has a signature or provenance; verify its source instead"))
	}
	isBlocked := func(p pick) bool { return s.checkBlocks(p) != nil }
	if s.held != nil && slices.ContainsFunc(s.held.Dependencies, isBlocked) {
		s.held = nil
	}
	source := fingerprint(s.artifact.Revision, s.artifact.Blob, s.obj.Spec.ReconcileStrategy)
	if s.held != nil && s.held.Source == source && s.builtFrom(s.inputs(s.held.ChartName)) {
		return s.held, nil
	}
	content, err := s.openSource(ctx, s.source.Key, s.artifact)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	work := startWork(ctx, s.opts.Timeout)
	defer work.stop()
	tree, from := artifacts.NewTree(s.opts.Limits), decode(s.artifact)
	defer tree.Close()
	if err := tree.AddArchive(work, content, artifacts.ArchiveOptions{LeftOut: from.LeftOut}); err != nil {
		return nil, err
	}
	name, chartVersion, err := tree.ChartVersion(work, s.obj.Spec.Chart)
	if work.Err() != nil {
		return nil, context.Cause(work)
	}
	if err != nil {
		return nil, fetchStalled("InvalidChartReference", err)
	}
	options, revision, err := s.options(chartVersion)
	if err != nil {
		return nil, err
	}
	v := s.held
	if !s.holds(revision, s.inputs(name)) {
		chart, err := s.build(ctx, tree, options, revision)
		if err != nil {
			return nil, err
		}
		v, err = s.keep(ctx, name, revision, chart)
		if err != nil {
			return nil, err
		}
		v.Dependencies = s.downloaded
		if !s.keepsAdopted(revision) {
			v.Packing = from.Packing // it lacks whatever its source lacks
		}
	}
	v.Source = source
	return v, nil
}

// keepsAdopted reports whether an adopted chart's version is still right. The source
// may have changed since under that version, which its first controller did not ship either.
func (s *chartSource) keepsAdopted(revision string) bool {
	return s.held != nil && s.held.isAdoptedFor(s.obj) && s.held.Revision == revision
}

func (s *chartSource) build(
	ctx context.Context, tree *artifacts.Tree, o artifacts.ChartOptions, revision string,
) (*artifacts.Chart, error) {
	if held := s.held; s.keepsAdopted(revision) {
		archive, err := s.readBlob(ctx, held.Blob)
		if err != nil {
			return nil, err
		}
		if chart, err := artifacts.BuildChart(archive, artifacts.ChartOptions{}); err == nil {
			chart.Repackaged, chart.ValuesFiles = held.Reason != sourcev1.ChartPullSucceededReason, held.ValuesFiles
			if !o.IgnoreMissing {
				chart.ValuesFiles = o.ValuesFiles
			}
			return chart, nil
		}
	}
	work, download := startWork(ctx, s.opts.Timeout), s.dependencies(ctx)
	defer work.stop()
	o.Download = func(url, name, version string) ([]byte, error) {
		work.pause()
		defer work.resume()
		return download(url, name, version)
	}
	return tree.BuildChart(work, s.obj.Spec.Chart, o)
}

// dependencies downloads with the login of the namespace's HelmRepository of the
// same URL, and without one if there is none.
func (s *chartSource) dependencies(ctx context.Context) func(url, name, version string) ([]byte, error) {
	opened := map[string]artifacts.ChartRepository{}
	var before []pick
	if current := decode(s.record.Current()); current != nil {
		before = current.Dependencies
	}
	return func(url, name, version string) ([]byte, error) {
		url = strings.TrimRight(url, "/")
		repo, artifact, err := s.repositoryAt(ctx, url)
		if err != nil {
			return nil, err
		}
		step, cancel := s.step(ctx, repo.GetTimeout())
		defer cancel()
		r, ok := opened[url]
		if !ok {
			r, _, err = s.openRepository(step, repo, artifact)
			if err != nil {
				return nil, err
			}
			opened[url] = r
		}
		q := newChartQuery(r, name, version)
		found, err := s.findChart(step, q, before...)
		if err != nil {
			return nil, err
		}
		download, err := s.downloadChart(step, q, &found)
		s.downloaded = append(s.downloaded, found.pick)
		return download.Archive, err
	}
}

// repositoryAt returns the HelmRepository for url, which is made up if need be,
// and its index if that is stored.
func (s *chartSource) repositoryAt(
	ctx context.Context, url string,
) (*sourcev1.HelmRepository, *catalog.Version, error) {
	for _, entry := range s.run.List(objects.HelmRepository, s.obj.Namespace) {
		repo := entry.Object.(*sourcev1.HelmRepository)
		if entry.Err == nil && strings.TrimRight(repo.Spec.URL, "/") == url {
			_, artifact, err := s.sourceRecord(ctx, entry)
			if artifact != nil && artifact.Admission != helmAdmission(repo) {
				artifact = nil
			}
			return repo, artifact, err
		}
	}
	repo := &sourcev1.HelmRepository{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.obj.Namespace},
		Spec:       sourcev1.HelmRepositorySpec{URL: url},
	}
	if strings.HasPrefix(url, sourcev1.OCIRepositoryPrefix) {
		repo.Spec.Type = sourcev1.HelmRepositoryTypeOCI
	}
	return repo, nil, nil
}
