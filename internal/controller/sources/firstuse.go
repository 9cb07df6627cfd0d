package sources

// A source whose keyless verify names no identity trusts its first signer, and
// after that no other, until its URL changes.

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/verify"
)

const firstUseNote = ", trusted on first use"

// firstUse returns the object's trust and where it fetches from, if it trusts on first use.
func (j *job) firstUse() (trust credentials.Trust, location string, ok bool) {
	switch obj := j.run.Object.(type) {
	case *sourcev1.OCIRepository:
		repository, err := ociRepositoryOf(obj.Spec.URL)
		if obj.Spec.Verify == nil || err != nil {
			return trust, "", false
		}
		trust, location = credentials.OCITrust(obj.Spec.Verify), repository.String()
	case *sourcev1.HelmChart:
		repo := helmRepositoryOf(j.run, obj)
		if obj.Spec.Verify == nil || repo == nil {
			return trust, "", false
		}
		trust = credentials.ChartTrust(obj.Spec.Verify)
		location = strings.TrimRight(transport.Redact(repo.Spec.URL), "/") + "/" + obj.Spec.Chart
	default:
		return trust, "", false
	}
	return trust, location, trust.NamesNoSigner()
}

// keylessEvidence reads what [verify.Evidence.String] writes.
var keylessEvidence = regexp.MustCompile(`^signed by (\S+) of (\S+) \(cosign\)`)

// firstSigner returns who is trusted at a location, or nil before the first use.
// In a record that names no one, the signer of what is being served is the first.
func (j *job) firstSigner(location string) *catalog.Signer {
	if first := j.record.FirstSigner; first != nil && first.Location == location {
		return first
	}
	current := j.record.Current()
	if current == nil || current.Admission != j.record.Admission {
		return nil
	}
	match := keylessEvidence.FindStringSubmatch(current.Verified)
	if match == nil {
		return nil
	}
	return &catalog.Signer{Location: location, Subject: match[1], Issuer: match[2]}
}

// checkSignature verifies a manifest with the verifier of the object's spec.verify.
func (j *job) checkSignature(
	ctx context.Context, verifier *verify.Verifier, from *registry.Remote, digest string,
) (verify.Evidence, error) {
	trust, location, ok := j.firstUse()
	if !ok || verifier.Provider() != verify.ProviderCosign {
		return verifier.Verify(ctx, from, digest)
	}
	first := j.firstSigner(location)
	if first == nil {
		evidence, err := verifier.Verify(ctx, from, digest)
		if err == nil {
			j.record.FirstSigner = signerOf(location, evidence)
		}
		return evidence, err
	}

	// Every signature is searched for the first signer's, so a stranger's cannot hide it.
	identity := identityOf(first)
	if first.Repository != "" {
		// The subject may be a shared workflow, which any repository can call.
		identity.Subject, trust.SourceRepository = ".*", first.Repository
	}
	trust.Identities = []sourcev1.OIDCIdentityMatch{identity}
	narrowed, err := j.opts.Credentials.Verifier(ctx, j.run, j.run.Key.Namespace, trust)
	if err != nil {
		return verify.Evidence{}, err
	}
	evidence, err := narrowed.Verify(ctx, from, digest)
	if err == nil {
		j.record.FirstSigner = first
	}
	if why, _ := reason.Of(err); why.Code != reason.SignatureUntrusted {
		return evidence, err
	}
	// Only a signer whose claim is proven is suggested.
	other, err := verifier.Verify(ctx, from, digest)
	if err != nil {
		return verify.Evidence{}, err
	}
	return verify.Evidence{}, anotherSigner(first, signerOf(location, other))
}

// noteFirstUse makes a version say that its signer is trusted on first use.
func (j *job) noteFirstUse(v *storedVersion) {
	_, location, ok := j.firstUse()
	if !ok || v.Signature == "" {
		return
	}
	j.record.FirstSigner = j.firstSigner(location)
	if !strings.HasSuffix(v.Signature, firstUseNote) {
		v.Signature += firstUseNote
	}
}

func signerOf(location string, e verify.Evidence) *catalog.Signer {
	return &catalog.Signer{Location: location, Issuer: e.Issuer, Subject: e.Signer, Repository: e.SourceRepository}
}

// subjectRepository finds the repository at the start of a pipeline's subject, which
// goes on with a file and a ref. The forms are GitHub's, GitLab's, and any other's.
var subjectRepository = regexp.MustCompile(`^https://[^/]+/[^@]+?(/\.github/workflows/|//|@refs/)`)

// identityOf admits the signer's repository, or else the very same subject.
func identityOf(s *catalog.Signer) sourcev1.OIDCIdentityMatch {
	subject := "^" + regexp.QuoteMeta(s.Subject) + "$"
	if repository := subjectRepository.FindString(s.Subject); repository != "" {
		subject = "^" + regexp.QuoteMeta(repository)
	}
	return sourcev1.OIDCIdentityMatch{Issuer: "^" + regexp.QuoteMeta(s.Issuer) + "$", Subject: subject}
}

func anotherSigner(first, other *catalog.Signer) error {
	describe := func(s *catalog.Signer) string {
		if s.Repository != "" && !strings.HasPrefix(s.Subject, s.Repository+"/") {
			return fmt.Sprintf("%s of %s, run in %s", s.Subject, s.Issuer, s.Repository)
		}
		return s.Subject + " of " + s.Issuer
	}
	inYAML := func(s *catalog.Signer) string {
		identity, quote := identityOf(s), strings.NewReplacer("'", "''").Replace
		return fmt.Sprintf("{issuer: '%s', subject: '%s'}", quote(identity.Issuer), quote(identity.Subject))
	}
	const message = "it is signed by %s, but the signer trusted on first use is %s"
	return reason.New(reason.SignatureUntrusted, message, describe(other), describe(first)).
		WithFix("if both are yours, add to spec.verify matchOIDCIdentity: [%s, %s]", inYAML(first), inYAML(other)).
		Err(verify.ErrRefused)
}
