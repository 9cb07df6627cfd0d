package sources

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/verify"
)

// openRepository returns the way to a HelmRepository's charts. Its index comes
// from artifact, or from upstream if that is nil.
func (j *job) openRepository(
	ctx context.Context, repo *sourcev1.HelmRepository, artifact *catalog.Version,
) (artifacts.ChartRepository, error) {
	r := artifacts.ChartRepository{URL: repo.Spec.URL, Limits: j.opts.Limits}
	if isOCI(repo) && !strings.HasPrefix(r.URL, sourcev1.OCIRepositoryPrefix) {
		return r, fetchStalled(sourcev1.URLInvalidReason,
			fmt.Errorf("invalid OCI registry URL: %s; start it with oci://", transport.Redact(r.URL)))
	}
	login, err := j.opts.Credentials.HelmRepository(ctx, j.run, repo)
	if err != nil {
		return r, loginFailed(err)
	}
	r.HTTP, r.Registry = login.HTTP, login.Client
	if isOCI(repo) {
		return r, nil
	}
	if artifact != nil {
		r.Index, err = j.index(ctx, objects.KeyOf(repo), artifact)
		return r, err
	}
	content, _, err := artifacts.FetchIndex(ctx, r.HTTP, registry.IndexStamp{}, r.Limits)
	if err != nil {
		return r, err
	}
	defer content.Close()
	r.Index, err = registry.ParseIndex(content)
	return r, err
}

func (s *chartSource) fromRepository(ctx context.Context, repo *sourcev1.HelmRepository) (*storedVersion, error) {
	r, err := s.openRepository(ctx, repo, s.artifact)
	if err != nil {
		return nil, err
	}
	login, err := s.opts.Credentials.HelmRepository(ctx, s.run, repo)
	if err != nil {
		return nil, loginFailed(err)
	}
	r.ListTags = func(_ context.Context, repository registry.Repository) ([]string, error) {
		return s.listTags(ctx, login.Registry, repository, repo.GetTimeout())
	}
	step, cancel := s.step(ctx, repo.GetTimeout())
	defer cancel()
	found, err := r.Find(step, s.obj.Spec.Chart, s.obj.Spec.Version)
	if err != nil {
		return nil, err
	}
	s.remote = remoteOf(r, found)
	options, revision, err := s.options(found.Version)
	if err != nil {
		return nil, err
	}
	if s.holds(revision, s.inputs(found.Name)) {
		return s.held, nil
	}

	download, err := r.Download(step, found)
	if err != nil {
		return nil, err
	}
	evidence, provenance, err := s.verify(step, r, download)
	if err != nil {
		return nil, chartUnverified(err)
	}
	s.remote = download.Remote
	chart, err := artifacts.BuildChart(download.Archive, options)
	if err != nil {
		return nil, err
	}
	v, err := s.keep(ctx, found.Name, revision, chart)
	if err != nil {
		return nil, err
	}
	var signers []string
	for _, e := range evidence {
		signers = append(signers, e.String())
	}
	v.Verified = strings.Join(signers, "; ")
	if v.Verified != "" {
		v.Signature = fmt.Sprintf("verified signature of version %s: %s", revision, v.Verified)
	}
	if provenance != nil && !chart.Repackaged {
		v.Chart.Provenance, err = s.putBytes(ctx, provenance)
	}
	if download.Remote != nil {
		err = s.mirrorChart(ctx, v, download, evidence)
	}
	return v, err
}

// remoteOf returns the registry repository that holds a chart, or nil if there is none.
func remoteOf(r artifacts.ChartRepository, c registry.ChartVersion) *registry.Remote {
	repository, _, err := artifacts.ParseReference(c.URL)
	if err != nil || !strings.HasPrefix(c.URL, sourcev1.OCIRepositoryPrefix) {
		return nil
	}
	return r.Registry.Repository(repository)
}

// verify checks the bytes that were downloaded, never a tag. It also returns the
// provenance file that it fetched, if any.
func (s *chartSource) verify(
	ctx context.Context, r artifacts.ChartRepository, d artifacts.ChartDownload,
) (evidence []verify.Evidence, provenance []byte, err error) {
	for _, verifier := range []*verify.Verifier{s.signature, s.provenance} {
		var e verify.Evidence
		switch {
		case verifier == nil:
			continue
		case d.Remote != nil:
			e, err = s.checkSignature(ctx, verifier, d.Remote, d.OCI.Manifests[0].Digest)
		case verifier == s.signature:
			err = errors.New("spec.verify needs a chart in an OCI registry; " +
				"for an HTTP repository, use the annotation tagtide.io/provenance-secret")
		default:
			c := d.Entry
			provenance, err = r.HTTP.Provenance(ctx, c)
			if err == nil || errors.Is(err, registry.ErrNotFound) {
				e, err = verifier.VerifyChart(c.Name, c.Version, digest.FromBytes(d.Archive).String(), provenance)
			}
		}
		if err != nil {
			return nil, nil, err
		}
		evidence = append(evidence, e)
	}
	return evidence, provenance, nil
}

// mirrorChart keeps the upstream form of an OCI chart, even where v is repackaged.
func (s *chartSource) mirrorChart(
	ctx context.Context, v *storedVersion, d artifacts.ChartDownload, evidence []verify.Evidence,
) (err error) {
	layer, upstream := v.Blob, d.OCI.Layers[0].Digest
	repackaged := layer.Digest != upstream
	if repackaged {
		layer, err = s.putBytes(ctx, d.Archive)
		if err != nil {
			return err
		}
	}
	m := s.mirror(d.Remote)
	m.remember(upstream, layer)
	v.Manifests, err = m.copy(ctx, d.OCI, strings.ReplaceAll(d.Entry.Version, "+", "_"), evidence)
	if err == nil && !repackaged {
		v.Chart.Provenance = m.stored(d.Provenance.Digest)
	}
	return err
}
