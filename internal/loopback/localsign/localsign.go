// Package localsign signs artifacts in cosign's legacy form with a throwaway
// key, for the demo and for tests that cannot count on the cosign program.
package localsign

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/sigstore/cosign/v3/pkg/oci/mutate"
	ociremote "github.com/sigstore/cosign/v3/pkg/oci/remote"
	"github.com/sigstore/cosign/v3/pkg/oci/static"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature/payload"
)

// Key is a key pair that lives only in memory.
type Key struct {
	private *ecdsa.PrivateKey
	public  []byte
}

// NewKey makes a key of the kind that cosign generate-key-pair does.
func NewKey() (*Key, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	public, err := cryptoutils.MarshalPublicKeyToPEM(private.Public())
	if err != nil {
		return nil, err
	}
	return &Key{private: private, public: public}, nil
}

// PublicPEM returns what a cosign.pub file holds.
func (k *Key) PublicPEM() []byte { return k.public }

// Sign adds a signature to those of ref, which is "host/repository@digest".
func (k *Key) Sign(ctx context.Context, ref string, opts ...remote.Option) error {
	image, err := name.NewDigest(ref)
	if err != nil {
		return err
	}
	claim, err := payload.Cosign{Image: image}.MarshalJSON()
	if err != nil {
		return err
	}
	sum := sha256.Sum256(claim)
	raw, err := k.private.Sign(rand.Reader, sum[:], crypto.SHA256)
	if err != nil {
		return err
	}
	signature, err := static.NewSignature(claim, base64.StdEncoding.EncodeToString(raw))
	if err != nil {
		return err
	}
	access := ociremote.WithRemoteOptions(append([]remote.Option{remote.WithContext(ctx)}, opts...)...)
	signed, err := mutate.AttachSignatureToEntity(ociremote.SignedUnknown(image, access), signature)
	if err != nil {
		return err
	}
	return ociremote.WriteSignatures(image.Repository, signed, access)
}
