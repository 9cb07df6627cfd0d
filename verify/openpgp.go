package verify

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"

	"github.com/tagtide/tagtide/reason"
)

type keyring openpgp.EntityList

func parseKeyrings(files map[string][]byte) (keyring, error) {
	var ring keyring
	for _, name := range slices.Sorted(maps.Keys(files)) {
		keys, err := parseKeyring(files[name])
		if err == nil && len(keys) == 0 {
			err = errors.New("it holds no key")
		}
		if err != nil {
			return nil, fmt.Errorf("%s is not an OpenPGP keyring, as gpg --export writes it: %w", name, err)
		}
		ring = append(ring, keys...)
	}
	return ring, nil
}

// parseKeyring reads a binary keyring, or any number of armoured ones.
func parseKeyring(data []byte) (openpgp.EntityList, error) {
	const armour = "-----BEGIN PGP "
	blocks := bytes.Split(data, []byte(armour))[1:]
	if len(blocks) == 0 {
		return openpgp.ReadKeyRing(bytes.NewReader(data))
	}
	var ring openpgp.EntityList
	for _, block := range blocks {
		keys, err := openpgp.ReadArmoredKeyRing(bytes.NewReader(append([]byte(armour), block...)))
		if err != nil {
			return nil, err
		}
		ring = append(ring, keys...)
	}
	return ring, nil
}

// check names the key that made a detached, binary signature. what is the signed thing.
func (ring keyring) check(what string, signed []byte, signature io.Reader) (string, error) {
	key, err := openpgp.CheckDetachedSignature(openpgp.EntityList(ring), bytes.NewReader(signed), signature, nil)
	if _, changed := errors.AsType[pgperrors.SignatureError](err); changed {
		return "", changedSinceSigned(what)
	}
	if errors.Is(err, pgperrors.ErrUnknownIssuer) {
		return "", refuse(reason.SignatureUntrusted, "sign it with a trusted key, or add the signer's",
			"%s is signed by an OpenPGP key that is not trusted", what)
	}
	if err != nil {
		return "", refuse(reason.SignatureInvalid,
			"sign it with a valid key, or export the key anew if it was extended",
			"the signature of %s is not valid: %v", what, err)
	}
	signer := fmt.Sprintf("key %X", key.PrimaryKey.Fingerprint)
	if identity := key.PrimaryIdentity(); identity != nil {
		signer = oneLine(identity.Name + " (" + signer + ")")
	}
	return signer, nil
}

func changedSinceSigned(what string) error {
	return refuse(reason.SignatureMismatch, "find out who changed it", "%s is not what was signed", what)
}
