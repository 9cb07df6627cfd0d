package registry

import (
	"cmp"
	"context"
	_ "crypto/sha256" // go-digest uses the algorithms that are linked in
	_ "crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	maxManifestBytes = 4 << 20

	manifestTypes = oci.MediaTypeImageManifest + "," + oci.MediaTypeImageIndex +
		",application/vnd.docker.distribution.manifest.v2+json,application/vnd.docker.distribution.manifest.list.v2+json"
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
	self.ArtifactType, self.Annotations = doc.ArtifactType, doc.Annotations
	return Manifest{Descriptor: self, Raw: raw, Config: doc.Config, Layers: doc.Layers, Manifests: doc.Manifests, Subject: doc.Subject}, nil
}

// Resolve returns the digest, type and size of the manifest at a tag or digest.
// It costs one HEAD, which registries do not count as a pull.
func (r *Remote) Resolve(ctx context.Context, tagOrDigest string) (Descriptor, error) {
	resp, err := r.getManifest(ctx, http.MethodHead, tagOrDigest)
	if err != nil {
		return Descriptor{}, err
	}
	if resp.StatusCode == http.StatusUnauthorized || transport.StatusError(resp) != nil {
		return Descriptor{}, r.refusal(resp, "")
	}
	resp.Body.Close()
	said := resp.Header.Get("Docker-Content-Digest")
	if resp.StatusCode == http.StatusOK && isDigest(said) && (said == tagOrDigest || isTag(tagOrDigest)) {
		mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")) // the type is only a hint
		return Descriptor{MediaType: mediaType, Digest: said, Size: max(resp.ContentLength, 0)}, nil
	}
	// Only a body can be hashed, or say what it is that is missing.
	m, err := r.Manifest(ctx, tagOrDigest)
	return m.Descriptor, err
}

// Manifest downloads the manifest at a tag or digest, of up to 4 MiB. Its digest
// is computed from its bytes, and checked if one was asked for.
func (r *Remote) Manifest(ctx context.Context, tagOrDigest string) (Manifest, error) {
	resp, err := r.getManifest(ctx, http.MethodGet, tagOrDigest) //nolint:bodyclose // refusal or readBody closes it
	if err != nil {
		return Manifest{}, err
	}
	if resp.StatusCode != http.StatusOK {
		return Manifest{}, r.refusal(resp, "manifest "+tagOrDigest)
	}
	what := "manifest " + tagOrDigest + " of " + r.repo.String()
	raw, err := readBody(resp, what, maxManifestBytes)
	if err != nil {
		return Manifest{}, err
	}
	m, err := parseManifest(raw)
	if err != nil {
		return Manifest{}, reason.New(reason.InvalidAnswer, "%s is %v", what, err).Err(err)
	}
	want := tagOrDigest
	if isTag(want) {
		want = resp.Header.Get("Docker-Content-Digest")
	}
	if isDigest(want) && want != m.Digest {
		if d := digest.Digest(want); d.Algorithm().FromBytes(raw) != d {
			return Manifest{}, corrupt(what, want)
		}
		m.Digest = want
	}
	return m, nil
}

func (r *Remote) getManifest(ctx context.Context, method, tagOrDigest string) (*http.Response, error) {
	if !isTag(tagOrDigest) && !isDigest(tagOrDigest) {
		return nil, fmt.Errorf("%q is neither a tag (up to 128 of A-Z, a-z, 0-9 and _.-) nor a digest (sha256:<64 hex digits>)", tagOrDigest)
	}
	return r.get(ctx, method, r.url("manifests/"+tagOrDigest), manifestTypes)
}

func isDigest(s string) bool { return digest.Digest(s).Validate() == nil }

// Platforms lists what the image or index at a digest runs on, such as
// "linux/arm/v7", sorted. Attestations in an index and artifacts have none.
func (r *Remote) Platforms(ctx context.Context, digest string) ([]string, error) {
	const maxManifests = 64
	var platforms []string
	add := func(p Platform) {
		if p.OS != "" && p.OS != "unknown" && p.Architecture != "" {
			platforms = append(platforms, path.Join(p.OS, p.Architecture, p.Variant))
		}
	}
	digests := []string{digest}
	for i := 0; i < len(digests); i++ {
		if len(digests) > maxManifests {
			return nil, fmt.Errorf("index %s of %s has more than %d entries without a platform", digest, r.repo, maxManifests)
		}
		m, err := r.Manifest(ctx, digests[i])
		if err != nil {
			return nil, err
		}
		for _, entry := range m.Manifests {
			if entry.Platform != nil {
				add(*entry.Platform)
			} else {
				digests = append(digests, entry.Digest)
			}
		}
		if m.Config.MediaType == oci.MediaTypeImageConfig || strings.HasPrefix(m.Config.MediaType, "application/vnd.docker.container.image.") {
			p, err := r.configPlatform(ctx, m.Config)
			if err != nil {
				return nil, err
			}
			add(p)
		}
	}
	slices.Sort(platforms)
	return slices.Compact(platforms), nil
}

func (r *Remote) configPlatform(ctx context.Context, config Descriptor) (Platform, error) {
	what := "image config " + config.Digest + " of " + r.repo.String()
	if config.Size > maxManifestBytes {
		return Platform{}, tooLarge(what, maxManifestBytes)
	}
	blob, err := r.Blob(ctx, config)
	if err != nil {
		return Platform{}, err
	}
	defer blob.Close()
	data, err := io.ReadAll(blob)
	if err != nil {
		return Platform{}, err
	}
	var p Platform
	if err := json.Unmarshal(data, &p); err != nil {
		return Platform{}, fmt.Errorf("%s: %w", what, err)
	}
	return p, nil
}
