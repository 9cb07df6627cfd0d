package verify_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/signers"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/verify"
)

const (
	ci     = "ci@example.com"
	issuer = "https://id.example.com"
)

type proofs = signers.Proofs

var logged = proofs{Log: true}

type sigstore struct{ signers.Sigstore }

func newSigstore() sigstore { return sigstore{signers.NewSigstore()} }

func (s sigstore) verifier(p proofs, identities ...verify.Identity) *verify.Verifier {
	return must(verify.Cosign(verify.CosignOptions{Identities: identities, TrustedRoot: s.TrustedRoot(p), Transport: &noNetwork{}}))
}

func (s sigstore) signLegacy(i image, subject string, p proofs) {
	s.SignLegacy(i.t, i.ref, subject, issuer, p)
}
func (s sigstore) signBundle(i image, subject string, p proofs) {
	s.SignBundle(i.t, i.ref, subject, issuer, p)
}

func TestKeyless(t *testing.T) {
	t.Parallel()
	reg, ours, theirs := testpeer.MemoryRegistry(t, nil), newSigstore(), newSigstore()
	identity := verify.Identity{Issuer: issuer, Subject: ci}

	for form, sign := range map[string]func(sigstore, image, string, proofs){"legacy": sigstore.signLegacy, "bundle": sigstore.signBundle} {
		t.Run(form+"/identities", func(t *testing.T) {
			i := newImage(t, reg)
			sign(ours, i, ci, logged)
			nobody := verify.Identity{Issuer: issuer, Subject: "nobody"}
			for _, identities := range [][]verify.Identity{
				{identity}, {nobody, identity}, {{Issuer: ".*", Subject: `.*@example\.com`}}, {{Issuer: "^https://id", Subject: `@example\.com$`}},
			} {
				if got := signedBy(t, ci)(i.verify(ours.verifier(logged, identities...))); got.Issuer != issuer {
					t.Errorf("issuer = %q", got.Issuer)
				}
			}
			for _, identities := range [][]verify.Identity{
				{nobody},
				{{Issuer: "https://other.example.com", Subject: ci}},
				{nobody, {Issuer: "other", Subject: ci}}, // each half matches in another entry
				{{Issuer: issuer, Subject: "ci@example"}},
				{{Issuer: issuer, Subject: "i@example.com"}},
				{{Issuer: issuer, Subject: "ci@|other"}},
				{{Issuer: "https://id.example", Subject: ci}},
			} {
				refused(t, reason.SignatureUntrusted)(i.verify(ours.verifier(logged, identities...)))
			}
			refused(t, reason.SignatureUntrusted)(i.verify(trusting(must(localsign.NewKey()).PublicPEM())))
		})

		for name, c := range map[string]struct {
			by            sigstore
			has, demanded proofs
			passes        bool
		}{
			"another Sigstore":              {by: theirs, has: logged, demanded: logged},
			"no log entry":                  {by: ours, demanded: logged},
			"a timestamp for the log entry": {by: ours, has: proofs{Timestamp: true}, demanded: proofs{Log: true, Timestamp: true}},
			"logged after expiry":           {by: ours, has: proofs{Log: true, LogTime: time.Now().Add(30 * time.Minute)}, demanded: logged},
			"no certificate log entry":      {by: ours, has: logged, demanded: proofs{Log: true, CertificateLog: true}},
			"no timestamp and no log":       {by: ours, demanded: proofs{Timestamp: true}},
			"a timestamp and no log":        {by: ours, has: proofs{Timestamp: true}, demanded: proofs{Timestamp: true}, passes: true},
			"a log that gives no time":      {by: ours, has: proofs{Log: true, NoPromise: true, Timestamp: true}, demanded: proofs{Log: true, Timestamp: true}, passes: true},
		} {
			t.Run(form+"/"+name, func(t *testing.T) {
				i := newImage(t, reg)
				sign(c.by, i, ci, c.has)
				if v := ours.verifier(c.demanded, identity); c.passes {
					signedBy(t, ci)(i.verify(v))
				} else {
					refused(t, reason.SignatureUntrusted)(i.verify(v))
				}
			})
		}
	}

	t.Run("a log entry whose body is not a string", func(t *testing.T) {
		i := newImage(t, reg)
		ours.signLegacy(i, ci, logged)
		layer := i.legacyLayers()[0]
		layer.Annotations["dev.sigstore.cosign/bundle"] = `{"Payload": {"body": 1}}`
		i.PutLegacy(layer)
		refused(t, reason.SignatureUntrusted)(i.verify(ours.verifier(logged, identity)))
	})
	t.Run("a subject that holds a line break", func(t *testing.T) {
		i := newImage(t, reg)
		ours.signBundle(i, "a@example.com\nSigned-off-by: b", logged)
		signedBy(t, "a@example.com Signed-off-by: b")(i.verify(ours.verifier(logged, verify.Identity{Issuer: issuer, Subject: "^a@"})))
	})
	t.Run("a root that proves no time", func(t *testing.T) {
		_, err := verify.Cosign(verify.CosignOptions{Identities: []verify.Identity{identity}, TrustedRoot: ours.TrustedRoot(proofs{})})
		if err == nil || !strings.Contains(err.Error(), "add a transparency log") {
			t.Errorf("error = %v", err)
		}
	})
}

func TestPublicRootIsWantedOnlyForAMatchingSigner(t *testing.T) {
	t.Parallel()
	reg, s, network := testpeer.MemoryRegistry(t, nil), newSigstore(), &noNetwork{}
	v := must(verify.Cosign(verify.CosignOptions{Identities: []verify.Identity{{Issuer: issuer, Subject: ci}}, Transport: network}))
	i := newImage(t, reg)
	refused(t, reason.Unsigned)(i.verify(v))
	signLocally(t, must(localsign.NewKey()), i)
	s.signBundle(i, "stranger@example.com", logged)
	refused(t, reason.SignatureUntrusted)(i.verify(v))
	if network.requests != 0 {
		t.Fatal("the public root was asked for")
	}
	s.signBundle(i, ci, logged)
	undecided(t)(i.verify(v))
	if network.requests == 0 {
		t.Error("the public root was not asked for through the given transport")
	}
}
