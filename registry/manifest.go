package registry

import (
	"cmp"
	"context"
	_ "crypto/sha256" // go-digest uses the algorithms that are linked in
	_ "crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry/remote"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	maxManifestBytes = 4 << 20
	digestHeader     = "Docker-Content-Digest"
)

// Descriptor points at a manifest or a blob.
type Descriptor struct {
	MediaType    string            `json:"mediaType"`
	Digest       string            `json:"digest"`
	Size         int64             `json:"size"`
	ArtifactType string            `json:"artifactType,omitempty"`
	Annotations  map[string]string `json:"annotations,omitempty"`
	Platform     *Platform         `json:"platform,omitempty"`
}

// Describe returns the descriptor of data.
func Describe(mediaType string, data []byte) Descriptor {
	return Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data).String(), Size: int64(len(data))}
}

// Platform is what an image runs on.
type Platform struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Variant      string `json:"variant,omitempty"`
}

// Manifest is an image's or an artifact's manifest, or an index of several.
type Manifest struct {
	// Descriptor describes the manifest itself, with its own annotations.
	Descriptor
	// Raw is the bytes that have the digest.
	Raw    []byte
	Config Descriptor
	Layers []Descriptor
	// Manifests are the entries of an index.
	Manifests []Descriptor
	// Subject is what a signature or another referrer is about.
	Subject *Descriptor
}

// parseManifest reads a manifest or an index, and computes its SHA-256 digest.
func parseManifest(raw []byte) (Manifest, error) {
	var doc struct {
		SchemaVersion           int
		MediaType, ArtifactType string
		Annotations             map[string]string
		Config                  Descriptor
		Layers, Manifests       []Descriptor
		Subject                 *Descriptor
	}
	if err := json.Unmarshal(raw, &doc); err != nil {
		return Manifest{}, fmt.Errorf("not a manifest: %w", err)
	}
	if doc.SchemaVersion == 0 && doc.MediaType == "" {
		return Manifest{}, errors.New("not a manifest: it has no schemaVersion")
	}
	implied := oci.MediaTypeImageManifest
	if doc.Manifests != nil {
		implied = oci.MediaTypeImageIndex
	}
	self := Describe(cmp.Or(doc.MediaType, implied), raw)
	self.ArtifactType = doc.ArtifactType
	self.Annotations = doc.Annotations
	return Manifest{
		Descriptor: self,
		Raw:        raw,
		Config:     doc.Config,
		Layers:     doc.Layers,
		Manifests:  doc.Manifests,
		Subject:    doc.Subject,
	}, nil
}

// errNeedsBody ends a HEAD: only a body can be hashed, or say what is missing.
var errNeedsBody = errors.New("the headers do not tell")

// Resolve returns the digest, type and size of the manifest at a tag or digest.
// It costs one HEAD, which registries do not count as a pull.
func (r *Remote) Resolve(ctx context.Context, tagOrDigest string) (Descriptor, error) {
	repo, reference, err := r.orasFor(tagOrDigest, func(resp *http.Response) error {
		if resp.StatusCode == http.StatusUnauthorized || transport.StatusError(resp) != nil {
			return r.refusal(resp, "")
		}
		said := resp.Header.Get(digestHeader)
		plausible := said == tagOrDigest || isTag(tagOrDigest)
		if resp.StatusCode != http.StatusOK || !isDigest(said) || !plausible {
			resp.Body.Close()
			return errNeedsBody
		}
		return nil
	})
	if err != nil {
		return Descriptor{}, err
	}
	found, err := repo.Resolve(ctx, reference)
	if errors.Is(err, errNeedsBody) {
		m, err := r.Manifest(ctx, tagOrDigest)
		return m.Descriptor, err
	}
	return fromOCI(found), err
}

// Manifest downloads the manifest at a tag or digest, of up to 4 MiB. Its digest
// is computed from its bytes, and checked if one was asked for.
func (r *Remote) Manifest(ctx context.Context, tagOrDigest string) (Manifest, error) {
	what := "manifest " + tagOrDigest + " of " + r.repo.String()
	var raw []byte
	repo, reference, err := r.orasFor(tagOrDigest, func(resp *http.Response) (err error) {
		if resp.StatusCode != http.StatusOK {
			return r.refusal(resp, "manifest "+tagOrDigest)
		}
		// The bytes answer to the digest that was asked for, or else to a valid header.
		if isDigest(tagOrDigest) {
			resp.Header.Set(digestHeader, tagOrDigest)
		} else if !isDigest(resp.Header.Get(digestHeader)) {
			resp.Header.Del(digestHeader)
		}
		raw, err = buffer(resp, what, maxManifestBytes)
		return err
	})
	if err != nil {
		return Manifest{}, err
	}
	found, body, err := repo.FetchReference(ctx, reference)
	if err != nil {
		return Manifest{}, err
	}
	body.Close()

	m, err := parseManifest(raw)
	if err != nil {
		return Manifest{}, reason.New(reason.InvalidAnswer, "%s is %v", what, err).Err(err)
	}
	want := found.Digest
	if want.String() != m.Digest && want.Algorithm().FromBytes(raw) != want {
		return Manifest{}, corrupt(what, want.String())
	}
	m.Digest = want.String()
	return m, nil
}

// orasFor returns the repository and the reference by which oras reads one
// manifest. accept sees the answer first, and closes one that it rejects.
func (r *Remote) orasFor(tagOrDigest string, accept func(*http.Response) error) (*remote.Repository, string, error) {
	if !isTag(tagOrDigest) && !isDigest(tagOrDigest) {
		return nil, "", fmt.Errorf("%q is neither a tag (up to 128 of A-Z, a-z, 0-9 and _.-) "+
			"nor a digest (sha256:<64 hex digits>)", tagOrDigest)
	}
	// oras refuses a tag with "+", which a lax registry may hold. It is put back below.
	reference := strings.ReplaceAll(tagOrDigest, "+", "_")
	repo := r.oras(func(req *http.Request) (*http.Response, error) {
		req.URL.Path = strings.TrimSuffix(req.URL.Path, reference) + tagOrDigest
		resp, err := r.do(req)
		if err != nil {
			return nil, err
		}
		if err := accept(resp); err != nil {
			return nil, err
		}
		// Without a length oras would send another request, and without a type it fails.
		resp.ContentLength = max(resp.ContentLength, 0)
		if _, _, err := mime.ParseMediaType(resp.Header.Get("Content-Type")); err != nil {
			resp.Header.Set("Content-Type", "application/octet-stream")
		}
		return resp, nil
	})
	return repo, reference, nil
}

func isDigest(s string) bool { return digest.Digest(s).Validate() == nil }
