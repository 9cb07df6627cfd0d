package registry

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	oras "oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
)

// PushBlob uploads content, which d describes, unless the repository has it already.
func (r *Remote) PushBlob(ctx context.Context, d Descriptor, content io.Reader) error {
	exists, err := r.writer().Blobs().Exists(ctx, d.oci())
	if err == nil && !exists {
		// The HTTP client would close content, which is the caller's.
		err = r.writer().Blobs().Push(ctx, d.oci(), struct{ io.Reader }{content})
	}
	if err != nil {
		return fmt.Errorf("pushing blob %s: %w", d.Digest, err)
	}
	return nil
}

// PushManifest uploads a manifest whose blobs are there, under a tag unless that
// is "". One with a subject is added to the fallback tag where the registry lacks
// the referrers API.
func (r *Remote) PushManifest(ctx context.Context, tag string, raw []byte) (Descriptor, error) {
	m, err := parseManifest(raw)
	if err != nil {
		return Descriptor{}, err
	}
	reference := cmp.Or(tag, m.Digest)
	if err := r.writer().PushReference(ctx, m.oci(), bytes.NewReader(raw), reference); err != nil {
		return Descriptor{}, fmt.Errorf("pushing manifest %s: %w", reference, err)
	}
	return m.Descriptor, nil
}

func (d Descriptor) oci() oci.Descriptor {
	return oci.Descriptor{MediaType: d.MediaType, Digest: digest.Digest(d.Digest), Size: d.Size}
}

func (r *Remote) writer() *remote.Repository {
	return &remote.Repository{
		Client:          pusher{&Remote{client: r.client, repo: r.repo, actions: "pull,push"}},
		Reference:       oras.Reference{Registry: r.repo.host, Repository: r.repo.path},
		PlainHTTP:       r.client.endpoint(r.repo.host).scheme == "http",
		SkipReferrersGC: true, // many registries do not allow deleting
	}
}

// pusher sends oras's requests with our login, and explains refusals as reads do.
type pusher struct{ remote *Remote }

func (p pusher) Do(req *http.Request) (*http.Response, error) {
	resp, err := p.remote.do(req)
	if err != nil {
		return nil, err
	}
	isProbe := req.Method == http.MethodGet || req.Method == http.MethodHead
	if resp.StatusCode >= http.StatusBadRequest && (!isProbe || resp.StatusCode != http.StatusNotFound) {
		return nil, p.remote.refusal(resp, "")
	}
	return resp, nil
}
