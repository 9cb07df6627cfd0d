package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tagtide/tagtide/internal/transport"
)

// Referrers lists the manifests that are about a digest, such as signatures. It
// asks the referrers API and reads the fallback tag too, since some signers write
// only the tag even where there is an API. An entry's ArtifactType may be wrong:
// judge by the manifest. A look-up that fails is an error, never an empty list.
func (r *Remote) Referrers(ctx context.Context, digest string) ([]Descriptor, error) {
	if !isDigest(digest) {
		return nil, fmt.Errorf("%.100q is not a digest", digest)
	}
	found, err := r.referrersByAPI(ctx, digest)
	if err != nil {
		return nil, err
	}
	algorithm, hex, _ := strings.Cut(digest, ":")
	index, err := r.Manifest(ctx, algorithm+"-"+hex[:64])
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, errBare404) {
		return nil, err
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(found, index.Manifests...), func(d Descriptor) bool {
		repeated := seen[d.Digest]
		seen[d.Digest] = true
		return repeated
	}), nil
}

func (r *Remote) referrersByAPI(ctx context.Context, digest string) ([]Descriptor, error) {
	resp, err := r.get(ctx, http.MethodGet, r.url("referrers/"+digest), oci.MediaTypeImageIndex)
	if err != nil {
		return nil, err
	}
	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound, http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusNotImplemented:
		transport.Discard(resp) // the ways in which registries say that they lack the API
		return nil, nil
	default:
		return nil, r.refusal(resp, "")
	}
	var found []Descriptor
	err = r.eachPage(resp, "the list of referrers of "+r.repo.String()+"@"+digest, 4*maxManifestBytes, func(body []byte) (string, bool) {
		page, err := parseManifest(body)
		found = append(found, page.Manifests...)
		return "", err == nil
	})
	return found, err
}
