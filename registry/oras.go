package registry

import (
	"net/http"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	orasregistry "oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
)

// oras returns the repository as oras-go reaches it, through send. An error from
// send comes back from oras as it is, which is how refusals keep our wording.
func (r *Remote) oras(send sender) *remote.Repository {
	return &remote.Repository{
		Client:           send,
		Reference:        orasregistry.Reference{Registry: r.repo.host, Repository: r.repo.path},
		PlainHTTP:        r.client.habitsOf(r.repo.host).scheme == "http",
		MaxMetadataBytes: maxManifestBytes,
		SkipReferrersGC:  true, // many registries do not allow deleting
	}
}

// sender is a [remote.Client].
type sender func(*http.Request) (*http.Response, error)

func (send sender) Do(req *http.Request) (*http.Response, error) { return send(req) }

func (d Descriptor) oci() oci.Descriptor {
	return oci.Descriptor{MediaType: d.MediaType, Digest: digest.Digest(d.Digest), Size: d.Size}
}

func fromOCI(d oci.Descriptor) Descriptor {
	ours := Descriptor{
		MediaType:    d.MediaType,
		Digest:       d.Digest.String(),
		Size:         d.Size,
		ArtifactType: d.ArtifactType,
		Annotations:  d.Annotations,
	}
	if p := d.Platform; p != nil {
		ours.Platform = &Platform{OS: p.OS, Architecture: p.Architecture, Variant: p.Variant}
	}
	return ours
}
