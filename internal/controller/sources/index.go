package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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
	"github.com/tagtide/tagtide/storage"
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
		return "", fetchStalled(sourcev1.URLInvalidReason,
			errors.New("'oci' URL scheme cannot be used with 'default' HelmRepository type; set spec.type to oci"))
	}
	return helmAdmission(s.obj), nil
}

func (s *indexSource) fetch(ctx context.Context) (*storedVersion, error) {
	inputs := "index" + s.opts.Credentials.Mirrors().String() // one server's dates say nothing of another's index
	login, err := s.opts.Credentials.HelmRepository(ctx, s.run, s.obj)
	if err != nil {
		return nil, loginFailed(err)
	}
	from := upstream.IndexSource{Repository: login.HTTP, Limits: s.opts.Limits}
	if s.builtFrom(inputs) {
		from.Stored = s.held.Index
		from.OpenStored = func() (io.ReadCloser, error) { return s.openSource(ctx, s.run.Key, &s.held.Version) }
	}
	at := upstream.AddressOfIndex(login.HTTP, login.ID)
	listing := s.listing(ctx, at, s.opts.Upstreams.IndexReader(at, from), s.obj.GetTimeout())
	if listing.Err != nil {
		return nil, indexFailed(listing.Err)
	}
	content := listing.Content
	if content.Stamp.Digest == from.Stored.Digest {
		s.held.Index = content.Stamp
		return s.held, nil
	}

	blob, err := s.put(ctx, content.WriteIndex)
	if errors.Is(err, os.ErrClosed) {
		// The shared download was over before this object came to need it.
		step, cancel := s.step(ctx, s.obj.GetTimeout())
		defer cancel()
		blob, content.Stamp, err = s.download(step, login.HTTP)
	}
	if err != nil {
		return nil, indexFailed(err)
	}
	revision := content.Stamp.Digest
	v := s.newVersion(revision, "index-"+strings.TrimPrefix(revision, "sha256:")+".yaml", inputs)
	v.Blob, v.Index = blob, content.Stamp
	v.Message = fmt.Sprintf("stored artifact: revision '%s'", revision)
	v.Event = fmt.Sprintf("stored fetched index of size %s from '%s'",
		humanize.Bytes(uint64(blob.Size)), transport.Redact(s.obj.Spec.URL))
	return v, nil
}

// download stores the index as it is now, for this object alone.
func (s *indexSource) download(
	ctx context.Context, repository *registry.HelmRepository,
) (storage.Blob, registry.IndexStamp, error) {
	body, stamp, err := artifacts.FetchIndex(ctx, repository, registry.IndexStamp{}, s.opts.Limits)
	if err != nil {
		return storage.Blob{}, stamp, err
	}
	defer body.Close()
	blob, err := s.put(ctx, func(w io.Writer) error {
		_, err := registry.ConvertIndex(w, body)
		return err
	})
	return blob, stamp, err
}

func indexFailed(err error) error {
	if _, isUnreadable := errors.AsType[upstream.ParseError](err); isUnreadable {
		return fetchFailed(sourcev1.IndexationFailedReason,
			fmt.Errorf("failed to load Helm repository from index YAML: %w", err))
	}
	return fetchFailed(meta.FailedReason, fmt.Errorf("failed to fetch Helm repository index: %w", err))
}

func (s *indexSource) observe(*storedVersion) {}

// index returns the parsed form of a HelmRepository's artifact.
func (j *job) index(ctx context.Context, owner objects.Key, v *catalog.Version) (*registry.Index, error) {
	digest := cmp.Or(decode(v).Index.Digest, v.Blob.Digest)
	return j.opts.Upstreams.Index(owner, digest, func() (*registry.Index, error) {
		content, err := j.openSource(ctx, owner, v)
		if err != nil {
			return nil, err
		}
		defer content.Close()
		return registry.ParseIndex(content)
	})
}
