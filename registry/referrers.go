package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	godigest "github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tagtide/tagtide/internal/transport"
)

// maxReferrerBytes bounds all the pages of a list together.
const maxReferrerBytes = 16 << 20

// Referrers lists the manifests that are about a digest, such as signatures. It
// asks the referrers API and reads the fallback tag too, since some signers write
// only the tag even where there is an API. An entry's ArtifactType may be wrong:
// judge by the manifest.
//
// A look-up that fails is an error, never an empty list. What the other one found
// comes with that error: it can prove that a referrer is there, but not that none is.
func (r *Remote) Referrers(ctx context.Context, digest string) ([]Descriptor, error) {
	subject, err := godigest.Parse(digest)
	if err != nil {
		return nil, fmt.Errorf("%.100q is not a digest", digest)
	}
	listed, apiErr := r.referrersByAPI(ctx, subject)
	tagged, tagErr := r.referrersByTag(ctx, subject)

	var found []Descriptor
	seen := map[string]bool{}
	for _, referrer := range slices.Concat(listed, tagged) {
		if !seen[referrer.Digest] {
			seen[referrer.Digest] = true
			found = append(found, referrer)
		}
	}
	return found, cmp.Or(apiErr, tagErr)
}

func (r *Remote) referrersByTag(ctx context.Context, subject godigest.Digest) ([]Descriptor, error) {
	index, err := r.Manifest(ctx, subject.Algorithm().String()+"-"+subject.Encoded()[:64])
	if errors.Is(err, ErrNotFound) || errors.Is(err, errBare404) {
		return nil, nil
	}
	return index.Manifests, err
}

var errNoReferrersAPI = errors.New("the registry lacks the referrers API")

// noReferrersAPI holds the statuses by which registries say that they lack it.
var noReferrersAPI = []int{
	http.StatusNotFound, http.StatusBadRequest, http.StatusMethodNotAllowed,
	http.StatusNotAcceptable, http.StatusNotImplemented,
}

func (r *Remote) referrersByAPI(ctx context.Context, subject godigest.Digest) ([]Descriptor, error) {
	pages := r.newPager("the list of referrers of "+r.repo.String()+"@"+subject.String(), maxReferrerBytes)
	repo := r.oras(pages.referrerPage)
	repo.MaxMetadataBytes = maxReferrerBytes
	// Otherwise oras would read the tag in the API's place, and we read it anyway.
	if err := repo.SetReferrersCapability(true); err != nil {
		return nil, err
	}
	var found []Descriptor
	err := repo.Referrers(ctx, oci.Descriptor{Digest: subject}, "", func(page []oci.Descriptor) error {
		for _, referrer := range page {
			found = append(found, fromOCI(referrer))
		}
		return nil
	})
	if errors.Is(err, errNoReferrersAPI) {
		return nil, nil
	}
	return found, err
}

// referrerPage fetches a page, and hands it on in the one form that oras takes.
func (p *pager) referrerPage(req *http.Request) (*http.Response, error) {
	req.Header.Set("Accept", oci.MediaTypeImageIndex)
	resp, err := p.remote.do(req)
	if err != nil {
		return nil, err
	}
	if p.isAtFirstPage() && slices.Contains(noReferrersAPI, resp.StatusCode) {
		transport.Discard(resp)
		return nil, errNoReferrersAPI
	}
	body, next, err := p.read(resp)
	if err != nil {
		return nil, err
	}
	if _, err := parseManifest(body); err != nil {
		if p.isAtFirstPage() { // some answer an unknown path with their home page
			return nil, errNoReferrersAPI
		}
		return nil, p.unreadable()
	}

	resp.Header = http.Header{"Content-Type": {oci.MediaTypeImageIndex}}
	if next == nil {
		return resp, nil
	}
	if err := p.visit(next); err != nil {
		return nil, err
	}
	// oras follows no link to another origin, for fear of the login. Ours stays home.
	resp.Request.URL = next
	resp.Header.Set("Link", "<"+next.String()+">")
	return resp, nil
}
