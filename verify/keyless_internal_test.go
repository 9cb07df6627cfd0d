package verify

import (
	"errors"
	"testing"

	"github.com/sigstore/sigstore-go/pkg/testing/data"
	sigstore "github.com/sigstore/sigstore-go/pkg/verify"
)

// The test CA issues no certificate-log proofs. The bundle that sigstore-go ships
// has one, but is an attestation, so it goes in below the check of its predicate.
func TestRootWithACertificateLog(t *testing.T) {
	const workflow = "https://github.com/sigstore/sigstore-js/.github/workflows/release.yml@refs/heads/main"
	for root, trusted := range map[string]bool{"public-good.json": true, "scaffolding.json": false} {
		encoded, err := data.TrustedRoot(t, root).MarshalJSON()
		if err != nil {
			t.Fatal(err)
		}
		k, err := newKeyless(CosignOptions{TrustedRoot: encoded, Identities: []Identity{{"https://token.actions.githubusercontent.com", workflow}}})
		if err != nil {
			t.Fatal(err)
		}
		evidence, err := k.bundle(t.Context(), data.Bundle(t, "sigstore.js@2.0.0-provenance.sigstore.json"), sigstore.WithoutArtifactUnsafe())
		if (evidence.Signer == workflow) != trusted || errors.Is(err, ErrRefused) == trusted {
			t.Errorf("%s: got %+v, %v", root, evidence, err)
		}
	}
}

func TestSourceRepository(t *testing.T) {
	const own = "https://github.com/sigstore/sigstore-js"
	encoded, err := data.TrustedRoot(t, "public-good.json").MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	signed := data.Bundle(t, "sigstore.js@2.0.0-provenance.sigstore.json")
	for repository, trusted := range map[string]bool{"": true, own: true, "https://github.com/sigstore/sigstore": false} {
		k, err := newKeyless(CosignOptions{TrustedRoot: encoded, Identities: []Identity{{".*", ".*"}}, SourceRepository: repository})
		if err != nil {
			t.Fatal(err)
		}
		evidence, err := k.bundle(t.Context(), signed, sigstore.WithoutArtifactUnsafe())
		if (evidence.SourceRepository == own) != trusted || errors.Is(err, ErrRefused) == trusted {
			t.Errorf("%q: got %+v, %v", repository, evidence, err)
		}
	}
}
