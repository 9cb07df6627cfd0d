package verify

import (
	"bytes"
	"context"
	"crypto"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/sigstore/cosign/v3/pkg/cosign"
	"github.com/sigstore/cosign/v3/pkg/oci"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	sigstore "github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"

	"github.com/tagtide/tagtide/reason"
)

type cosignKey struct {
	name      string
	signer    string
	verifiers []signature.Verifier
}

type cosignKeys []cosignKey

func parseCosignKeys(pems map[string][]byte) (cosignKeys, error) {
	var keys cosignKeys
	for _, name := range slices.Sorted(maps.Keys(pems)) {
		key, err := parseCosignKey(name, pems[name])
		if err != nil {
			return nil, fmt.Errorf("%s is not a PEM public key, as cosign public-key prints it: %w", name, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func parseCosignKey(name string, pem []byte) (cosignKey, error) {
	public, err := cryptoutils.UnmarshalPEMToPublicKey(pem)
	if err != nil {
		return cosignKey{}, err
	}
	der, err := cryptoutils.MarshalPublicKeyToDER(public)
	if err != nil {
		return cosignKey{}, err
	}
	key := cosignKey{name: name, signer: oneLine(fmt.Sprintf("key %s (sha256:%.8x)", name, sha256.Sum256(der)))}

	// cosign 2 hashes with SHA-256 whatever the key; cosign 3 fits the hash to the key.
	plain, err := signature.LoadVerifier(public, crypto.SHA256)
	if err != nil {
		return cosignKey{}, err
	}
	key.verifiers = append(key.verifiers, plain)
	// It knows only the usual sizes.
	if fitted, err := signature.LoadDefaultVerifier(public, options.WithED25519ph()); err == nil {
		key.verifiers = append(key.verifiers, fitted)
	}
	return key, nil
}

func (keys cosignKeys) legacy(_ context.Context, sig oci.Signature, _ ggcr.Hash) (Evidence, error) {
	payload, err := sig.Payload()
	if err != nil {
		return Evidence{}, malformed(err)
	}
	raw, err := sig.Signature()
	if err != nil {
		return Evidence{}, malformed(err)
	}
	return keys.find(func(key signature.Verifier) error {
		return key.VerifySignature(bytes.NewReader(raw), bytes.NewReader(payload))
	})
}

func (keys cosignKeys) bundle(
	ctx context.Context, b *bundle.Bundle, subject sigstore.ArtifactPolicyOption,
) (Evidence, error) {
	return keys.find(func(key signature.Verifier) error {
		opts := &cosign.CheckOpts{SigVerifier: key, IgnoreTlog: true, TrustedMaterial: &root.BaseTrustedMaterial{}}
		_, err := cosign.VerifyNewBundle(ctx, opts, subject, b)
		return err
	})
}

// find names the first key that passes check.
func (keys cosignKeys) find(check func(signature.Verifier) error) (Evidence, error) {
	var names []string
	for _, key := range keys {
		if slices.ContainsFunc(key.verifiers, func(v signature.Verifier) bool { return check(v) == nil }) {
			return Evidence{Signer: key.signer}, nil
		}
		names = append(names, key.name)
	}
	return Evidence{}, refuse(reason.SignatureUntrusted, "sign it with a trusted key, or add the signer's",
		"the signature was not made by a trusted key (%s)", strings.Join(names, ", "))
}
