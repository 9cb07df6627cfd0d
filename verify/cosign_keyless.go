package verify

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/sigstore/cosign/v3/pkg/cosign"
	"github.com/sigstore/cosign/v3/pkg/oci"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore-go/pkg/root"
	sigstore "github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/tagtide/tagtide/reason"
)

// Identity names keyless signers by two regular expressions. One that neither
// starts with ^ nor ends with $ must match the whole value, so that
// "ci@example.com" does not admit "ci@example.com.evil.org".
type Identity struct {
	Issuer  string
	Subject string
}

type identityMatcher struct{ issuer, subject *regexp.Regexp }

func compilePattern(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, errors.New(`it is empty; write ".*" to accept anything`)
	}
	// Compiled as written first, or "a)|(b" would escape from the anchors.
	compiled, err := regexp.Compile(pattern)
	if err != nil || strings.HasPrefix(pattern, "^") || strings.HasSuffix(pattern, "$") {
		return compiled, err
	}
	return regexp.Compile("^(?:" + pattern + ")$")
}

type keyless struct {
	identities []identityMatcher
	repository string               // "" for any
	private    root.TrustedMaterial // nil for the public Sigstore
	transport  http.RoundTripper
}

func newKeyless(o CosignOptions) (*keyless, error) {
	k := &keyless{repository: o.SourceRepository, transport: o.Transport}
	for i, identity := range o.Identities {
		issuer, err := compilePattern(identity.Issuer)
		if err != nil {
			return nil, fmt.Errorf("issuer of identity %d: %w", i+1, err)
		}
		subject, err := compilePattern(identity.Subject)
		if err != nil {
			return nil, fmt.Errorf("subject of identity %d: %w", i+1, err)
		}
		k.identities = append(k.identities, identityMatcher{issuer, subject})
	}
	if len(o.TrustedRoot) == 0 {
		return k, nil
	}
	private, err := root.NewTrustedRootFromJSON(o.TrustedRoot)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the trusted root is not as cosign trusted-root create writes it: %w", err)
	case len(private.FulcioCertificateAuthorities()) == 0:
		return nil, errors.New("the trusted root has no certificate authority; add Fulcio's")
	case len(private.RekorLogs()) == 0 && len(private.TimestampingAuthorities()) == 0:
		return nil, errors.New("the trusted root cannot prove when a signature was made; " +
			"add a transparency log or a timestamp authority")
	}
	k.private = private
	return k, nil
}

func (k *keyless) material(ctx context.Context) (root.TrustedMaterial, error) {
	if k.private != nil {
		return k.private, nil
	}
	return publicRoot.get(ctx, k.transport)
}

// legacy demands a proof from each kind of log that the trusted root has.
func (k *keyless) legacy(ctx context.Context, sig oci.Signature, subject ggcr.Hash) (Evidence, error) {
	cert, err := sig.Cert()
	if err != nil {
		return Evidence{}, malformed(err)
	}
	evidence, err := k.signer(cert)
	if err != nil {
		return Evidence{}, err
	}
	material, err := k.material(ctx)
	if err != nil {
		return Evidence{}, err
	}
	noLog := len(material.RekorLogs()) == 0
	if stamp, _ := sig.RFC3161Timestamp(); noLog && stamp == nil {
		// cosign would go by the clock, and pass it until the certificate expires.
		return Evidence{}, unproven(evidence, errors.New("it has no signed timestamp"))
	}
	if _, err := cosign.VerifyImageSignature(ctx, sig, subject, &cosign.CheckOpts{
		TrustedMaterial:     material,
		Offline:             true,
		IgnoreSCT:           len(material.CTLogs()) == 0,
		IgnoreTlog:          noLog,
		UseSignedTimestamps: noLog,
	}); err != nil {
		return Evidence{}, unproven(evidence, err)
	}
	return evidence, nil
}

// bundle demands the same as legacy. The time of signing may come from the log
// or from a timestamp authority, because Rekor v2 records none.
func (k *keyless) bundle(
	ctx context.Context, b *bundle.Bundle, subject sigstore.ArtifactPolicyOption,
) (Evidence, error) {
	content, err := b.VerificationContent()
	if err != nil {
		return Evidence{}, malformed(err)
	}
	evidence, err := k.signer(content.Certificate())
	if err != nil {
		return Evidence{}, err
	}
	material, err := k.material(ctx)
	if err != nil {
		return Evidence{}, err
	}
	demands := []sigstore.VerifierOption{sigstore.WithObserverTimestamps(1)}
	if len(material.RekorLogs()) > 0 {
		demands = append(demands, sigstore.WithTransparencyLog(1))
	}
	if len(material.CTLogs()) > 0 {
		demands = append(demands, sigstore.WithSignedCertificateTimestamps(1))
	}
	verifier, err := sigstore.NewVerifier(material, demands...)
	if err != nil {
		return Evidence{}, err
	}
	// The identity was matched above, by the same rule for both forms.
	if _, err := verifier.Verify(b, sigstore.NewPolicy(subject, sigstore.WithoutIdentitiesUnsafe())); err != nil {
		return Evidence{}, unproven(evidence, err)
	}
	return evidence, nil
}

// signer matches what a certificate claims with the identities. It comes before
// the proof of that claim, so that a stranger's signature needs no trusted root.
func (k *keyless) signer(cert *x509.Certificate) (Evidence, error) {
	if cert == nil {
		return Evidence{}, refuse(reason.SignatureUntrusted, "trust its public key, or sign it keyless",
			"the signature was made with a key, and only keyless identities are trusted")
	}
	claim, err := certificate.SummarizeCertificate(cert)
	if err != nil {
		return Evidence{}, malformed(err)
	}
	if k.repository != "" && claim.SourceRepositoryURI != k.repository {
		return Evidence{}, refuse(reason.SignatureUntrusted, "sign it in a pipeline of "+k.repository,
			"the signature claims subject %q, run in the repository %q",
			claim.SubjectAlternativeName, claim.SourceRepositoryURI)
	}
	for _, identity := range k.identities {
		if identity.issuer.MatchString(claim.Issuer) && identity.subject.MatchString(claim.SubjectAlternativeName) {
			return Evidence{
				Signer:           oneLine(claim.SubjectAlternativeName),
				Issuer:           oneLine(claim.Issuer),
				SourceRepository: oneLine(claim.SourceRepositoryURI),
			}, nil
		}
	}
	return Evidence{}, refuse(reason.SignatureUntrusted,
		"if that signer is yours, add it (a pattern without ^ or $ must match the whole value)",
		"the signature claims subject %q of issuer %q, which matches no trusted identity",
		claim.SubjectAlternativeName, claim.Issuer)
}

func unproven(claim Evidence, cause error) error {
	return refuse(reason.SignatureUntrusted, "sign it through the trusted Sigstore, with its log entry attached",
		"the signature claims to be by %s, but the trusted root does not bear that out: %v", claim.Signer, cause)
}
