// Package verify checks who signed an image, artifact, chart, commit or tag:
// with cosign, Notation, Helm provenance, OpenPGP or SSH.
//
// A check has three outcomes. It passes, with [Evidence]; it is refused, with an
// error that matches [ErrRefused]; or it could not be made, with any other error.
// Verifiers are safe for concurrent use.
package verify

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// ErrRefused is a definite no: everything was looked at, and nothing passed.
// [reason.Of] says why.
var ErrRefused = errors.New("refused")

// Provider names a way of signing.
type Provider string

// The providers.
const (
	ProviderCosign   Provider = "cosign"
	ProviderNotation Provider = "notation"
	ProviderHelm     Provider = "helm"
	ProviderOpenPGP  Provider = "openpgp"
	ProviderSSH      Provider = "ssh"
)

// Evidence says who signed what. Its texts are single lines.
type Evidence struct {
	Provider Provider `json:"provider"`
	// Signer is a key's name and fingerprint, or a certificate's subject.
	Signer string `json:"signer"`
	// Issuer is the OIDC issuer that vouched for a keyless signer.
	Issuer string `json:"issuer,omitempty"`
	// SourceRepository is the repository whose pipeline signed, if a keyless certificate names one.
	SourceRepository string `json:"sourceRepository,omitempty"`
	// Digest is that of the signed manifest or chart archive. Git objects have none.
	Digest string `json:"digest,omitempty"`
	// Signatures are the manifests that a mirror needs for the check to pass there too.
	Signatures []Signature `json:"signatures,omitempty"`
}

// String names the signer and the provider.
func (e Evidence) String() string {
	if e.Issuer != "" {
		return fmt.Sprintf("signed by %s of %s (%s)", e.Signer, e.Issuer, e.Provider)
	}
	return fmt.Sprintf("signed by %s (%s)", e.Signer, e.Provider)
}

// Signature locates a manifest that holds a signature.
type Signature struct {
	Digest string `json:"digest"`
	// Tag is set for cosign's legacy form. The others are referrers.
	Tag string `json:"tag,omitempty"`
}

// Verifier checks what a registry or Helm repository holds against one set of
// trusted keys or identities. [Cosign], [Notation] and [Helm] make one.
type Verifier struct {
	provider Provider
	id       string
	scheme   interface {
		verify(ctx context.Context, from *registry.Remote, subject digest.Digest) (Evidence, error)
	}
}

// ID fingerprints the trust material. Verifiers with one ID accept the same signatures.
func (v *Verifier) ID() string { return v.id }

// Provider returns the way of signing that v checks.
func (v *Verifier) Provider() Provider { return v.provider }

// Verify checks that a trusted signer signed the manifest with this digest. One
// good signature suffices. Go on to use the digest, never a tag: a tag can move.
func (v *Verifier) Verify(ctx context.Context, from *registry.Remote, manifestDigest string) (Evidence, error) {
	subject, err := digest.Parse(manifestDigest)
	if err != nil {
		return Evidence{}, fmt.Errorf("cannot verify %q: %w", manifestDigest, err)
	}
	evidence, err := v.scheme.verify(ctx, from, subject)
	if errors.Is(err, ErrRefused) {
		return Evidence{}, err
	}
	if err != nil {
		return Evidence{}, fmt.Errorf("could not check the signature: %w", err)
	}
	evidence.Provider, evidence.Digest = v.provider, manifestDigest
	return evidence, nil
}

// fingerprint hashes strings, byte slices, and slices, maps and structs of them.
func fingerprint(provider Provider, material ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q", provider, material)))
}

func refuse(code reason.Code, fix, format string, args ...any) error {
	return reason.Reason{Code: code, Message: oneLine(fmt.Sprintf(format, args...)), Fix: fix}.Err(ErrRefused)
}

// oneLine makes text that a signer chose fit for a status or a commit trailer.
func oneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.500s", strings.Join(words, " "))
}
