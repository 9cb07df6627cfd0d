package sources

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/utils/ptr"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/verify"
)

type ociSource struct {
	*job
	obj        *sourcev1.OCIRepository
	repository registry.Repository
	verifier   *verify.Verifier
}

func ociRepositoryOf(url string) (registry.Repository, error) {
	return registry.ParseRepository(strings.TrimPrefix(url, sourcev1.OCIRepositoryPrefix))
}

func (s *ociSource) admit(ctx context.Context) (admission string, err error) {
	if s.repository, err = ociRepositoryOf(s.obj.Spec.URL); err != nil {
		return "", fetchStalled(sourcev1.URLInvalidReason, fmt.Errorf("spec.url: %w", err))
	}
	if spec := s.obj.Spec.Verify; spec != nil {
		if s.verifier, err = s.opts.Credentials.Verifier(ctx, s.run, s.obj.Namespace, credentials.OCITrust(spec)); err != nil {
			return "", s.unverified(err)
		}
	}
	return fingerprint(s.repository.String(), verifierIDs(s.verifier)), nil
}

func (s *ociSource) unverified(err error) error {
	return verifyFailed(sourcev1.VerificationError, fmt.Errorf("failed to verify the signature using provider '%s': %w", s.obj.Spec.Verify.Provider, err))
}

func (s *ociSource) fetch(ctx context.Context) (*storedVersion, error) {
	login, err := s.opts.Credentials.OCIRepository(ctx, s.run, s.obj)
	if err != nil {
		return nil, loginFailed(err)
	}
	remote := login.Client.Repository(s.repository)
	s.upstream = remote
	inputs := fingerprint(s.obj.Spec.Ignore, s.obj.Spec.LayerSelector)

	// As in Flux, the timeout leaves out the download, which may be long. The
	// transport gives up on a registry that falls silent.
	step, cancel := s.step(ctx, duration(s.obj.Spec.Timeout))
	defer cancel()
	tag, err := s.selectTag(step, remote)
	if err != nil {
		return nil, fetchFailed(sourcev1.ReadOperationFailedReason, err)
	}
	reference := cmp.Or(tag, s.ref().Digest)
	if s.builtFrom(inputs) {
		if tag != "" {
			head, err := remote.Resolve(step, tag)
			if err != nil {
				return nil, fetchFailed(sourcev1.OCIPullFailedReason, err)
			}
			reference = head.Digest
		}
		if s.holds(ociRevision(tag, reference), inputs) {
			return s.held, nil
		}
	}
	// From here on everything goes by this manifest's digest, wherever the tag moves.
	manifest, err := remote.Manifest(step, reference)
	if err != nil {
		return nil, fetchFailed(sourcev1.OCIPullFailedReason, err)
	}
	v := s.newVersion(ociRevision(tag, manifest.Digest), manifest.Digest+".tar.gz", inputs)
	var evidence []verify.Evidence
	if s.verifier != nil {
		signed, err := s.checkSignature(step, s.verifier, remote, manifest.Digest)
		if err != nil {
			return nil, s.unverified(err)
		}
		evidence, v.Verified = append(evidence, signed), signed.String()
		v.Signature = fmt.Sprintf("verified signature of revision %s: %s", v.Revision, v.Verified)
	}
	artifact, err := artifacts.InspectOCI(step, remote, manifest, s.obj.GetLayerMediaType(), s.opts.Limits)
	if err != nil {
		return nil, pullFailed(err)
	}
	m := s.mirror(remote)
	layer, err := s.storeLayer(ctx, m, artifact.Layer, v)
	if err == nil {
		v.Manifests, err = m.copy(ctx, artifact, layer, tag, evidence)
	}
	if err == nil {
		v.Chart, err = s.chartIn(ctx, artifact, layer)
	}
	if err != nil {
		return nil, pullFailed(err)
	}
	s.describe(v, artifact.Annotations)
	return v, nil
}

func (s *ociSource) ref() sourcev1.OCIRepositoryRef { return ociRef(s.obj) }

func ociRef(obj *sourcev1.OCIRepository) sourcev1.OCIRepositoryRef {
	ref := ptr.Deref(obj.Spec.Reference, sourcev1.OCIRepositoryRef{})
	ref.Tag = cmp.Or(ref.Tag, "latest")
	return ref
}

func ociRevision(tag, digest string) string {
	if tag == "" {
		return digest
	}
	return tag + "@" + digest
}

// selectTag returns "" for an object that is pinned by digest.
func (s *ociSource) selectTag(ctx context.Context, remote *registry.Remote) (string, error) {
	ref := s.ref()
	switch {
	case ref.Digest != "":
		return "", nil
	case ref.SemVer == "":
		return ref.Tag, nil
	}
	rule, err := policy.New(policy.Rule{Range: ref.SemVer, Pattern: ref.SemverFilter, Chart: s.obj.GetLayerMediaType() == artifacts.ChartLayerType})
	if err != nil {
		return "", fmt.Errorf("spec.ref: %w", err)
	}
	tags, err := remote.Tags(ctx)
	if err != nil {
		return "", err
	}
	tag, err := rule.Best(tags)
	if err != nil {
		return "", fmt.Errorf("no match found for semver: %s: %w", ref.SemVer, err)
	}
	s.expectHinted(rule, tag)
	return tag, nil
}

// storeLayer stores the selected layer, and the artifact that is made of it.
func (s *ociSource) storeLayer(ctx context.Context, m *mirror, d registry.Descriptor, v *storedVersion) (layer storage.Blob, err error) {
	if s.obj.GetLayerOperation() == sourcev1.OCILayerCopy {
		v.Blob, err = m.blob(ctx, d, nil)
		return v.Blob, err
	}
	var tree *artifacts.Tree
	layer, err = m.blob(ctx, d, func(content io.Reader) (err error) {
		tree, err = artifacts.UnpackLayer(content, d, s.opts.Limits)
		return err
	})
	if tree != nil {
		defer tree.Close()
	}
	if err == nil {
		err = tree.Ignore(ptr.Deref(s.obj.Spec.Ignore, ""))
	}
	if err == nil {
		v.Blob, err = s.put(ctx, tree.Pack)
	}
	return layer, err
}

// chartIn lists a layer that is a Helm chart in the namespace's Helm repository.
func (s *ociSource) chartIn(ctx context.Context, a artifacts.OCIArtifact, layer storage.Blob) (*catalog.Chart, error) {
	if a.Layer.MediaType != artifacts.ChartLayerType || layer.Size > s.opts.Limits.WithDefaults().ChartBytes {
		return nil, nil
	}
	archive, err := s.readBlob(ctx, layer)
	if err != nil {
		return nil, err
	}
	if chart, err := artifacts.BuildChart(archive, artifacts.ChartOptions{}); err == nil {
		return &catalog.Chart{Name: chart.Name, Version: chart.Version, Metadata: chart.Metadata, Archive: layer}, nil
	}
	return nil, nil // it is a good artifact all the same
}

func pullFailed(err error) error {
	switch why, _ := reason.Of(err); why.Code {
	case reason.NoSuchLayer, reason.InvalidArchive, reason.UnsafePath, reason.ArtifactTooLarge:
		return fetchFailed(sourcev1.OCILayerOperationFailedReason, err)
	}
	return fetchFailed(sourcev1.OCIPullFailedReason, err)
}

func (s *ociSource) describe(v *storedVersion, annotations map[string]string) {
	v.Metadata = annotations
	v.Message = fmt.Sprintf("stored artifact for digest '%s'", v.Revision)
	v.Event = fmt.Sprintf("stored artifact with revision '%s' from '%s'", v.Revision, s.obj.Spec.URL)
	if source, revision := annotations[ocispec.AnnotationSource], annotations[ocispec.AnnotationRevision]; source != "" && revision != "" {
		v.Event += fmt.Sprintf(", origin source '%s', origin revision '%s'", source, revision)
	}
}

func (s *ociSource) observe(*storedVersion) {
	s.obj.Status.ObservedIgnore, s.obj.Status.ObservedLayerSelector = s.obj.Spec.Ignore, s.obj.Spec.LayerSelector
}
