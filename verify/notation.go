package verify

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/notaryproject/notation-core-go/revocation"
	"github.com/notaryproject/notation-core-go/revocation/crl"
	"github.com/notaryproject/notation-core-go/revocation/purpose"
	"github.com/notaryproject/notation-core-go/revocation/result"
	"github.com/notaryproject/notation-core-go/signature/cose"
	"github.com/notaryproject/notation-core-go/signature/jws"
	"github.com/notaryproject/notation-go"
	"github.com/notaryproject/notation-go/verifier"
	"github.com/notaryproject/notation-go/verifier/trustpolicy"
	"github.com/notaryproject/notation-go/verifier/truststore"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

const notationType = "application/vnd.cncf.notary.signature"

// NotationOptions says whose Notation signatures to trust.
type NotationOptions struct {
	// Policy is a trustpolicy.json. An untrusted signer is refused at every
	// level: "audit" acts as "permissive", and "skip" passes nothing.
	Policy []byte
	// Certificates are PEM files, by name. Every trust store that the policy
	// names holds them all.
	Certificates map[string][]byte
	// Transport asks whether a trusted certificate is revoked. Nil selects a default.
	Transport http.RoundTripper
}

// Notation returns a verifier of Notary Project signatures, in JWS or COSE.
func Notation(o NotationOptions) (*Verifier, error) {
	policy, err := parseTrustPolicy(o.Policy)
	if err != nil {
		return nil, fmt.Errorf("the trust policy is invalid: %w", err)
	}
	n := notationScheme{policy: policy}
	for _, name := range slices.Sorted(maps.Keys(o.Certificates)) {
		certs, err := cryptoutils.UnmarshalCertificatesFromPEM(o.Certificates[name])
		if err != nil {
			return nil, fmt.Errorf("%s is not a PEM certificate: %w", name, err)
		}
		n.store = append(n.store, certs...)
	}
	if len(n.store) == 0 {
		return nil, errors.New("no certificate is given; add that of the signer's root")
	}
	client := sideClient(o.Transport)
	lists, err := crl.NewHTTPFetcher(client)
	if err != nil {
		return nil, err
	}
	n.revocation = revocation.Options{OCSPHTTPClient: client, CRLFetcher: lists}
	return &Verifier{
		provider: ProviderNotation,
		id:       fingerprint(ProviderNotation, o.Policy, o.Certificates),
		scheme:   n,
	}, nil
}

// parseTrustPolicy makes every statement enforce who signed. Otherwise the
// library passes anyone, and first calls the revocation addresses in their certificate.
func parseTrustPolicy(data []byte) (*trustpolicy.Document, error) {
	var policy trustpolicy.Document
	if err := json.Unmarshal(data, &policy); err != nil {
		return nil, err
	}
	for i := range policy.TrustPolicies {
		statement := &policy.TrustPolicies[i]
		check := &statement.SignatureVerification
		delete(check.Override, trustpolicy.TypeAuthenticity)
		switch check.VerificationLevel {
		case trustpolicy.LevelAudit.Name:
			check.VerificationLevel = trustpolicy.LevelPermissive.Name
		case trustpolicy.LevelSkip.Name:
			statement.TrustStores, statement.TrustedIdentities = nil, nil // Flux tolerates them there
		}
		for j, scope := range statement.RegistryScopes {
			if repository, err := registry.ParseRepository(scope); scope != "*" && err == nil {
				statement.RegistryScopes[j] = repository.String()
			}
		}
	}
	return &policy, policy.Validate()
}

type notationScheme struct {
	policy     *trustpolicy.Document
	store      trustStore
	revocation revocation.Options
	reference  string // of the subject; set on the copy that one check uses
}

func (n notationScheme) verify(ctx context.Context, from *registry.Remote, subject digest.Digest) (Evidence, error) {
	n.reference = from.Repository().String() + "@" + subject.String()
	statement, err := n.policy.GetApplicableTrustPolicy(n.reference)
	if err != nil {
		return Evidence{}, refuse(reason.SignatureUntrusted, "add it to a statement's registryScopes",
			"the trust policy does not cover %s", from.Repository())
	}
	if statement.SignatureVerification.VerificationLevel == trustpolicy.LevelSkip.Name {
		return Evidence{}, refuse(reason.SignatureUntrusted, "raise its level, or ask for no verification",
			"statement %q of the trust policy skips the check of %s, so it trusts no one",
			statement.Name, from.Repository())
	}
	s := search{from: from, subject: subject, format: n}
	s.referrers(ctx)
	return s.result(ProviderNotation)
}

func (notationScheme) rank(_ *search, referrer registry.Descriptor) int {
	switch {
	case referrer.ArtifactType == notationType:
		return 0
	case untyped(referrer):
		return 1
	}
	return -1
}

func (notationScheme) holds(layer registry.Descriptor) bool {
	return layer.MediaType == jws.MediaTypeEnvelope || layer.MediaType == cose.MediaTypeEnvelope
}

func (n notationScheme) check(ctx context.Context, sig candidate) (Evidence, error) {
	named := sig.manifest.Subject
	if named == nil {
		return Evidence{}, malformed(errors.New("its manifest has no subject"))
	}
	signing := &revocationCheck{options: n.revocation, purpose: purpose.CodeSigning}
	stamping := &revocationCheck{options: n.revocation, purpose: purpose.Timestamping}
	library, err := verifier.NewWithOptions(n.policy, n.store, nil, verifier.VerifierOptions{
		RevocationCodeSigningValidator: signing, RevocationTimestampingValidator: stamping,
	})
	if err != nil {
		return Evidence{}, err
	}
	// The digest settles the type and size, so taking those two from the
	// signature's manifest is safe, and saves a request.
	subject := ocispec.Descriptor{Digest: sig.subject, MediaType: named.MediaType, Size: named.Size}
	outcome, err := library.Verify(ctx, subject, sig.data, notation.VerifierVerifyOptions{
		ArtifactReference: n.reference, SignatureMediaType: sig.layer.MediaType,
	})
	if err == nil {
		return Evidence{Signer: notationSigner(outcome)}, nil
	}
	for _, step := range outcome.VerificationResults {
		if step.Error == nil || step.Action != trustpolicy.ActionEnforce {
			continue
		}
		switch {
		case step.Type == trustpolicy.TypeIntegrity:
			return Evidence{}, malformed(err)
		case step.Type == trustpolicy.TypeAuthenticity:
			return Evidence{}, refuse(reason.SignatureUntrusted,
				"sign it with a trusted certificate, or add the signer's root and identity",
				"the signature claims to be by %s, who is not trusted: %v", notationSigner(outcome), err)
		case step.Type == trustpolicy.TypeRevocation && signing.unanswered,
			step.Type == trustpolicy.TypeAuthenticTimestamp && stamping.unanswered:
			return Evidence{}, err
		}
		return Evidence{}, refuse(reason.SignatureInvalid, "sign it again", "the signature fails its %s check: %v",
			step.Type, err)
	}
	if _, ok := errors.AsType[notation.VerificationInconclusiveError](err); ok {
		return Evidence{}, refuse(reason.SignatureInvalid, "sign it without a verification plugin",
			"the signature cannot be checked here: %v", err)
	}
	return Evidence{}, forOtherDigest(sig.subject)
}

func notationSigner(outcome *notation.VerificationOutcome) string {
	return oneLine(outcome.EnvelopeContent.SignerInfo.CertificateChain[0].Subject.String())
}

type trustStore []*x509.Certificate

func (s trustStore) GetCertificates(context.Context, truststore.Type, string) ([]*x509.Certificate, error) {
	return s, nil
}

// revocationCheck notes whether a responder failed to answer, which the library
// reports in the same way as a revoked certificate.
type revocationCheck struct {
	options    revocation.Options
	purpose    purpose.Purpose
	unanswered bool
}

func (c *revocationCheck) ValidateContext(
	ctx context.Context, chain revocation.ValidateContextOptions,
) ([]*result.CertRevocationResult, error) {
	c.options.CertChainPurpose = c.purpose
	validator, err := revocation.NewWithOptions(c.options)
	if err != nil {
		return nil, err
	}
	results, err := validator.ValidateContext(ctx, chain)
	some := func(want result.Result) bool {
		return slices.ContainsFunc(results, func(r *result.CertRevocationResult) bool { return r.Result == want })
	}
	c.unanswered = some(result.ResultUnknown) && !some(result.ResultRevoked)
	return results, err
}
