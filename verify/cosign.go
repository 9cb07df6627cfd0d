package verify

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strings"

	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	intoto "github.com/in-toto/attestation/go/v1"
	"github.com/opencontainers/go-digest"
	"github.com/sigstore/cosign/v3/pkg/cosign"
	"github.com/sigstore/cosign/v3/pkg/oci"
	legacy "github.com/sigstore/cosign/v3/pkg/oci/signature"
	"github.com/sigstore/cosign/v3/pkg/types"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	sigstore "github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

const (
	bundleTypePrefix    = "application/vnd.dev.sigstore.bundle"
	legacyReferrerType  = "application/vnd.dev.cosign.artifact.sig.v1+json"
	predicateAnnotation = "dev.sigstore.bundle.predicateType"
)

// CosignOptions says whose cosign signatures to trust: set Keys or Identities.
type CosignOptions struct {
	// Keys are PEM public keys, by the name that [Evidence] gives them. A
	// signature by a key needs no transparency-log entry.
	Keys map[string][]byte
	// Identities are the keyless signers; any one may match. Their signatures
	// must carry their own proofs: no log is ever asked.
	Identities []Identity
	// SourceRepository, if set, admits only the identities whose certificate says
	// that a pipeline of this repository signed, such as "https://github.com/acme/shop".
	SourceRepository string
	// TrustedRoot is the trusted_root.json of a private Sigstore. Without it the
	// public one's is fetched, when the first keyless signature needs it.
	TrustedRoot []byte
	// Transport fetches the public root. Nil selects a default.
	Transport http.RoundTripper
}

// Cosign returns a verifier of cosign's signatures, in the legacy form (the
// ".sig" tag) and as bundles. Attestations do not count as signatures.
func Cosign(o CosignOptions) (*Verifier, error) {
	var trust cosignTrust
	var err error
	isKeyless := len(o.Identities) > 0 || len(o.TrustedRoot) > 0 || o.SourceRepository != ""
	switch {
	case len(o.Keys) > 0 && isKeyless:
		err = errors.New("public keys exclude keyless identities and a trusted root; remove the one or the other")
	case len(o.Keys) > 0:
		trust, err = parseCosignKeys(o.Keys)
	case len(o.Identities) > 0:
		trust, err = newKeyless(o)
	default:
		err = errors.New("neither a public key nor a keyless identity is given, so anyone's signature would pass; " +
			"name whom to trust")
	}
	if err != nil {
		return nil, err
	}
	id := fingerprint(ProviderCosign, o.Keys, o.Identities, o.TrustedRoot)
	if o.SourceRepository != "" {
		id = fingerprint(ProviderCosign, id, o.SourceRepository)
	}
	return &Verifier{provider: ProviderCosign, id: id, scheme: cosignScheme{trust}}, nil
}

// cosignTrust judges the signer of a signature that is about the right digest.
type cosignTrust interface {
	legacy(ctx context.Context, sig oci.Signature, subject ggcr.Hash) (Evidence, error)
	bundle(ctx context.Context, b *bundle.Bundle, subject sigstore.ArtifactPolicyOption) (Evidence, error)
}

type cosignScheme struct{ trust cosignTrust }

// verify tries both forms, so that an unrelated bundle never hides a good ".sig".
func (c cosignScheme) verify(ctx context.Context, from *registry.Remote, subject digest.Digest) (Evidence, error) {
	s := search{from: from, subject: subject, format: c}
	s.manifest(ctx, Signature{Tag: subject.Algorithm().String() + "-" + subject.Encoded() + ".sig"})
	s.referrers(ctx)
	return s.result(ProviderCosign)
}

func (cosignScheme) rank(s *search, referrer registry.Descriptor) int {
	switch predicate := referrer.Annotations[predicateAnnotation]; {
	case predicate == types.CosignSignPredicateType, referrer.ArtifactType == legacyReferrerType:
		return 0
	case predicate != "":
		s.note(attestation(predicate))
		return -1
	case strings.HasPrefix(referrer.ArtifactType, bundleTypePrefix), untyped(referrer):
		return 1
	}
	return -1
}

func (cosignScheme) holds(layer registry.Descriptor) bool {
	return layer.MediaType == types.SimpleSigningMediaType || strings.HasPrefix(layer.MediaType, bundleTypePrefix)
}

func (c cosignScheme) check(ctx context.Context, sig candidate) (Evidence, error) {
	if sig.layer.MediaType == types.SimpleSigningMediaType {
		return c.checkLegacy(ctx, sig)
	}
	return c.checkBundle(ctx, sig)
}

func (c cosignScheme) checkLegacy(ctx context.Context, sig candidate) (Evidence, error) {
	subject := ggcr.Hash{Algorithm: sig.subject.Algorithm().String(), Hex: sig.subject.Encoded()}
	payload := static.NewLayer(sig.data, types.SimpleSigningMediaType)
	signature := legacy.New(payload, ggcr.Descriptor{Annotations: sig.layer.Annotations})
	// cosign's library compares the payload with the digest only when asked to.
	if cosign.SimpleClaimVerifier(signature, subject, nil) != nil {
		return Evidence{}, forOtherDigest(sig.subject)
	}
	return c.trust.legacy(ctx, signature, subject)
}

func (c cosignScheme) checkBundle(ctx context.Context, sig candidate) (Evidence, error) {
	var b bundle.Bundle
	if err := b.UnmarshalJSON(sig.data); err != nil {
		return Evidence{}, malformed(err)
	}
	envelope, err := b.Envelope()
	if err != nil {
		return Evidence{}, malformed(err)
	}
	statement, err := envelope.Statement()
	if err != nil {
		return Evidence{}, malformed(err)
	}
	// Sigstore's library takes any statement, an SBOM too, for a signature.
	if statement.GetPredicateType() != types.CosignSignPredicateType {
		return Evidence{}, attestation(statement.GetPredicateType())
	}
	algorithm := sig.subject.Algorithm().String()
	if !slices.ContainsFunc(statement.GetSubject(), func(s *intoto.ResourceDescriptor) bool {
		return s.GetDigest()[algorithm] == sig.subject.Encoded()
	}) {
		return Evidence{}, forOtherDigest(sig.subject)
	}
	sum, err := hex.DecodeString(sig.subject.Encoded())
	if err != nil {
		return Evidence{}, err
	}
	return c.trust.bundle(ctx, &b, sigstore.WithArtifactDigest(algorithm, sum))
}

func attestation(predicate string) error {
	return refuse(reason.NotASignature, "sign it with cosign sign", "there is an attestation (%s), but no signature",
		predicate)
}
