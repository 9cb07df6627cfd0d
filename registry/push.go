package registry

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"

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

// writer returns the repository with the right to push. It knows the registry's
// scheme only after a first request, so take a new one for each step.
func (r *Remote) writer() *remote.Repository {
	pusher := &Remote{client: r.client, name: r.name, repo: r.repo, actions: "pull,push"}
	return r.oras(func(req *http.Request) (*http.Response, error) {
		resp, err := pusher.do(req)
		if err != nil {
			return nil, err
		}
		isProbe := req.Method == http.MethodGet || req.Method == http.MethodHead
		isAbsent := isProbe && resp.StatusCode == http.StatusNotFound
		if resp.StatusCode >= http.StatusBadRequest && !isAbsent {
			return nil, pusher.refusal(resp, "")
		}
		return resp, nil
	})
}
