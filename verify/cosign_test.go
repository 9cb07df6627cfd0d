package verify_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/signers"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/verify"
)

func trusting(public []byte) *verify.Verifier {
	return must(verify.Cosign(verify.CosignOptions{Keys: map[string][]byte{"team.pub": public}}))
}

func signLocally(t testing.TB, key *localsign.Key, i image) {
	t.Helper()
	if err := key.Sign(t.Context(), i.ref); err != nil {
		t.Fatal(err)
	}
}

func TestSignaturesOfTheCosignProgram(t *testing.T) {
	t.Parallel()
	key, stranger := testpeer.NewCosignKey(t), must(localsign.NewKey())
	team, other := trusting(key.Public), trusting(stranger.PublicPEM())
	both := must(verify.Cosign(verify.CosignOptions{Keys: map[string][]byte{"a.pub": stranger.PublicPEM(), "b.pub": key.Public}}))

	for name, reg := range map[string]*testpeer.Registry{
		"fallback tag":  testpeer.StartRegistry(t, testpeer.RegistryOptions{}),
		"referrers API": testpeer.MemoryRegistry(t, nil),
	} {
		t.Run(name, func(t *testing.T) {
			refused(t, reason.Unsigned)(newImage(t, reg).verify(team))

			legacy := newImage(t, reg)
			key.SignLegacy(t, legacy.ref)
			got := signedBy(t, "team.pub")(legacy.verify(team))
			want := verify.Signature{Tag: legacy.SigTag(), Digest: must(legacy.Resolve(t.Context(), legacy.SigTag())).Digest}
			if got.Digest != legacy.Digest || got.Provider != verify.ProviderCosign || !slices.Equal(got.Signatures, []verify.Signature{want}) {
				t.Errorf("legacy evidence = %+v", got)
			}

			bundled := newImage(t, reg)
			key.SignBundle(t, bundled.ref)
			got = signedBy(t, "team.pub")(bundled.verify(team))
			if !slices.Equal(got.Signatures, []verify.Signature{{Digest: bundled.referrer().Digest}}) {
				t.Errorf("bundle evidence = %+v", got)
			}

			for _, signed := range []image{legacy, bundled} {
				refused(t, reason.SignatureUntrusted)(signed.verify(other))
				signedBy(t, "b.pub")(signed.verify(both))
			}

			copied := newImage(t, reg)
			copied.PutLegacy(legacy.legacyLayers()...)
			refused(t, reason.SignatureMismatch)(copied.verify(team))
			copied = newImage(t, reg)
			copied.Attach(signers.BundleType, bundled.referrer().Annotations, bundled.referrer().Layers...)
			refused(t, reason.SignatureMismatch)(copied.verify(team))

			attested := newImage(t, reg)
			key.AttestSBOM(t, attested.ref)
			refused(t, reason.NotASignature)(attested.verify(team))
			// The SBOM again, under a signature's unsigned labels.
			attested.Attach(signers.BundleType, bundled.referrer().Annotations, attested.referrer().Layers...)
			refused(t, reason.NotASignature)(attested.verify(team))
			// Bundles that are no good must not hide a good legacy signature.
			signLocally(t, stranger, attested)
			signedBy(t, "team.pub")(attested.verify(other))

			// A listing with the wrong type and no annotations, as cosign may write it.
			layers := bundled.referrer().Layers
			reg.Delete(t, "app", bundled.referrer().Digest)
			refused(t, reason.Unsigned)(bundled.verify(team))
			if reg.Process != nil { // it takes no index that lists a deleted manifest
				reg.Delete(t, "app", strings.TrimSuffix(bundled.SigTag(), ".sig"))
			}
			bundled.Attach(signers.EmptyType, nil, layers...)
			signedBy(t, "team.pub")(bundled.verify(team))
		})
	}
}

func TestKindsOfCosignKey(t *testing.T) {
	t.Parallel()
	reg := testpeer.MemoryRegistry(t, nil)
	for name, private := range map[string]crypto.Signer{
		"P-384":   must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		"RSA":     must(rsa.GenerateKey(rand.Reader, 2048)),
		"Ed25519": ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
	} {
		t.Run(name, func(t *testing.T) {
			key := testpeer.ImportCosignKey(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}))
			legacy, bundled := newImage(t, reg), newImage(t, reg)
			key.SignLegacy(t, legacy.ref)
			signedBy(t, "team.pub")(legacy.verify(trusting(key.Public)))
			key.SignBundle(t, bundled.ref)
			signedBy(t, "team.pub")(bundled.verify(trusting(key.Public)))
		})
	}
}

func TestOnlyDigestsAreVerified(t *testing.T) {
	t.Parallel()
	key, reg := must(localsign.NewKey()), testpeer.MemoryRegistry(t, nil)
	v, signed := trusting(key.PublicPEM()), newImage(t, reg)
	signLocally(t, key, signed)
	undecided(t)(v.Verify(t.Context(), signed.Remote, "latest"))

	moved := newImage(t, reg) // takes over the tag
	refused(t, reason.Unsigned)(moved.verify(v))
	if got := signedBy(t, "team.pub")(signed.verify(v)); got.Digest != signed.Digest {
		t.Errorf("the evidence followed the tag to %s", got.Digest)
	}
}

func TestFailingRegistryIsNoRefusal(t *testing.T) {
	t.Parallel()
	type fault struct {
		path   string
		status int
	}
	var current atomic.Pointer[fault]
	reg := testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if f := current.Load(); f != nil && strings.HasSuffix(r.URL.Path, f.path) {
				w.WriteHeader(f.status)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	key := must(localsign.NewKey())
	v, i := trusting(key.PublicPEM()), newImage(t, reg)
	// A stranger's signature in both places gives a refusal to hide behind.
	signLocally(t, must(localsign.NewKey()), i)
	layer := i.PutBlob(signers.BundleType, []byte("{}"), nil)
	referrer := i.Attach(signers.BundleType, nil, layer)
	refused(t, reason.SignatureUntrusted)(i.verify(v))

	for step, path := range map[string]string{
		".sig tag": i.SigTag(), ".sig payload": i.legacyLayers()[0].Digest,
		"referrers API": "/referrers/" + i.Digest, "fallback tag": strings.TrimSuffix(i.SigTag(), ".sig"),
		"referrer": referrer, "bundle": layer.Digest,
	} {
		for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusForbidden} {
			t.Run(fmt.Sprint(step, " ", status), func(t *testing.T) {
				current.Store(&fault{path, status})
				undecided(t)(i.verify(v))
			})
		}
	}

	current.Store(&fault{"/referrers/" + i.Digest, http.StatusInternalServerError})
	signLocally(t, key, i)
	signedBy(t, "team.pub")(i.verify(v))
}

func TestRequestsAreFewAndBounded(t *testing.T) {
	t.Parallel()
	key, reg := must(localsign.NewKey()), testpeer.MemoryRegistry(t, nil)
	v := trusting(key.PublicPEM())
	costs := func(t *testing.T, i image, code reason.Code, requests int) {
		t.Helper()
		must(i.Resolve(t.Context(), i.Digest)) // settles the scheme, which a scan has done before
		before := reg.Requests()
		refused(t, code)(i.verify(v))
		if got := reg.Requests() - before; got != requests {
			t.Errorf("%d requests, want %d", got, requests)
		}
	}
	const lookUp = 3 // the ".sig" tag, the referrers API, the fallback tag

	t.Run("unsigned", func(t *testing.T) { costs(t, newImage(t, reg), reason.Unsigned, lookUp) })
	t.Run("other referrers are not fetched", func(t *testing.T) {
		i := newImage(t, reg)
		config := i.PutBlob("application/spdx+json", []byte("{}"), nil)
		i.Push("", map[string]any{"config": config, "subject": must(i.Resolve(t.Context(), i.Digest))}, config)
		costs(t, i, reason.Unsigned, lookUp)
	})
	t.Run("a large signature is not fetched", func(t *testing.T) {
		i := newImage(t, reg)
		i.Attach(signers.BundleType, nil, i.PutBlob(signers.BundleType, make([]byte, 1<<20+1), nil))
		costs(t, i, reason.SignatureLimit, lookUp+1)
	})
	t.Run("many referrers", func(t *testing.T) {
		i := newImage(t, reg)
		for n := range 60 {
			i.Attach(signers.BundleType, nil, i.PutBlob(signers.BundleType, fmt.Append(nil, n), nil))
		}
		costs(t, i, reason.SignatureLimit, lookUp+2*50)
	})
	t.Run("many legacy signatures", func(t *testing.T) {
		i := newImage(t, reg)
		signLocally(t, must(localsign.NewKey()), i)
		i.PutLegacy(slices.Repeat(i.legacyLayers(), 500)...)
		costs(t, i, reason.SignatureLimit, 2)
		signLocally(t, key, i)
		signedBy(t, "team.pub")(i.verify(v))
	})
}

func TestLegacyPayloadIsWhatWasSigned(t *testing.T) {
	t.Parallel()
	key, reg := must(localsign.NewKey()), testpeer.MemoryRegistry(t, nil)
	signed, forged := newImage(t, reg), newImage(t, reg)
	signLocally(t, key, signed)
	layer := signed.legacyLayers()[0]
	payload := strings.ReplaceAll(string(signed.read(layer)), signed.Digest, forged.Digest)
	forged.PutLegacy(forged.PutBlob(signers.LegacyType, []byte(payload), layer.Annotations))
	refused(t, reason.SignatureUntrusted)(forged.verify(trusting(key.PublicPEM())))
}

func TestReferrerInTheFallbackTagBesideTheAPI(t *testing.T) {
	t.Parallel()
	key, i := must(localsign.NewKey()), newImage(t, testpeer.MemoryRegistry(t, nil))
	signLocally(t, key, i)
	// With no subject, only the tag's index leads to it.
	listed := must(i.Resolve(t.Context(), i.Push("", map[string]any{}, i.legacyLayers()...)))
	i.PutLegacy()
	refused(t, reason.Unsigned)(i.verify(trusting(key.PublicPEM())))

	index := map[string]any{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": []registry.Descriptor{listed}}
	must(i.PushManifest(t.Context(), strings.TrimSuffix(i.SigTag(), ".sig"), must(json.Marshal(index))))
	signedBy(t, "team.pub")(i.verify(trusting(key.PublicPEM())))
}

func TestCosignOptions(t *testing.T) {
	t.Parallel()
	a, b := must(localsign.NewKey()).PublicPEM(), must(localsign.NewKey()).PublicPEM()
	anyone := []verify.Identity{{Issuer: ".*", Subject: ".*"}}
	for want, o := range map[string]verify.CosignOptions{
		"anyone's signature would pass": {},
		"remove the one or the other":   {Keys: map[string][]byte{"a.pub": a}, Identities: anyone},
		"bad.pub is not a PEM":          {Keys: map[string][]byte{"a.pub": a, "bad.pub": []byte("x")}},
		"issuer of identity 1: it is e": {Identities: []verify.Identity{{Subject: "a"}}},
		"subject of identity 1":         {Identities: []verify.Identity{{Issuer: "a", Subject: "a)|(b"}}},
		"the trusted root is not":       {Identities: anyone, TrustedRoot: []byte("{}")},
	} {
		if _, err := verify.Cosign(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}

	ids := map[string]bool{}
	for _, o := range []verify.CosignOptions{
		{Keys: map[string][]byte{"a.pub": a}},
		{Keys: map[string][]byte{"a.pub": b}},
		{Keys: map[string][]byte{"a.pub": a, "b.pub": b}},
		{Identities: []verify.Identity{{Issuer: "a", Subject: "b c"}}},
		{Identities: []verify.Identity{{Issuer: "a b", Subject: "c"}}},
	} {
		id := must(verify.Cosign(o)).ID()
		if ids[id] || id != must(verify.Cosign(o)).ID() {
			t.Errorf("the ID of %q is shared or unstable", o)
		}
		ids[id] = true
	}
}
