package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/slowhash"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/internal/upstream"
	"github.com/tagtide/tagtide/registry"
)

// indexSource is a HelmRepository that has an index.
type indexSource struct {
	*job
	obj *sourcev1.HelmRepository
}

func helmAdmission(repo *sourcev1.HelmRepository) string {
	return fingerprint(slowhash.URL(strings.TrimRight(repo.Spec.URL, "/")))
}

func (s *indexSource) admit(context.Context) (string, error) {
	if strings.HasPrefix(s.obj.Spec.URL, sourcev1.OCIRepositoryPrefix) {
		return "", fetchStalled(sourcev1.URLInvalidReason, fmt.Errorf("'oci' URL scheme cannot be used with 'default' HelmRepository type; set spec.type to oci"))
	}
	return helmAdmission(s.obj), nil
}

func (s *indexSource) fetch(ctx context.Context) (*storedVersion, error) {
	const inputs = "index"
	login, err := s.opts.Credentials.HelmRepository(ctx, s.run, s.obj)
	if err != nil {
		return nil, loginFailed(err)
	}
	var known registry.IndexStamp
	if s.builtFrom(inputs) {
		known = s.held.Index
	}
	step, cancel := s.step(ctx, s.obj.GetTimeout())
	defer cancel()
	content, stamp, err := artifacts.FetchIndex(step, login.HTTP, known, s.opts.Limits)
	if errors.Is(err, registry.ErrNotModified) {
		s.held.Index = stamp
		return s.held, nil
	}
	if err != nil {
		return nil, fetchFailed(meta.FailedReason, fmt.Errorf("failed to fetch Helm repository index: %w", err))
	}
	defer content.Close()

	v := s.newVersion(stamp.Digest, "index-"+strings.TrimPrefix(stamp.Digest, "sha256:")+".yaml", inputs)
	var index *registry.Index
	v.Blob, err = s.put(ctx, func(w io.Writer) (err error) {
		index, err = registry.ConvertIndex(w, content)
		return err
	})
	if err != nil {
		return nil, fetchFailed(sourcev1.IndexationFailedReason, fmt.Errorf("failed to load Helm repository from index YAML: %w", err))
	}
	shared, err := s.opts.Upstreams.Index(s.run.Key, stamp.Digest, func() (*registry.Index, error) { return index, nil })
	if err != nil {
		return nil, err
	}
	s.opts.Upstreams.OfferIndex(upstream.AddressOfIndex(login.HTTP, login.ID), shared, stamp)
	v.Index = stamp
	v.Message = fmt.Sprintf("stored artifact: revision '%s'", v.Revision)
	v.Event = fmt.Sprintf("stored fetched index of size %s from '%s'", humanize.Bytes(uint64(v.Blob.Size)), transport.Redact(s.obj.Spec.URL))
	return v, nil
}

func (s *indexSource) observe(*storedVersion) {}

// index returns the parsed form of a HelmRepository's artifact.
func (j *job) index(ctx context.Context, owner objects.Key, v *catalog.Version) (*registry.Index, error) {
	return j.opts.Upstreams.Index(owner, cmp.Or(decode(v).Index.Digest, v.Blob.Digest), func() (*registry.Index, error) {
		content, err := j.openSource(ctx, owner, v)
		if err != nil {
			return nil, err
		}
		defer content.Close()
		return registry.ParseIndex(content)
	})
}
