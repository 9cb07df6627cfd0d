package credentials

import (
	"context"
	"errors"
	"fmt"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/internal/objects"
)

// Signer returns what signs an automation's commits, or nil if key is nil. It
// never falls back on the host's keys.
func Signer(
	ctx context.Context, lookup objects.Lookup, namespace string, key *autov1.SigningKey,
) (automation.Signer, error) {
	if key == nil {
		return nil, nil
	}
	s, err := scope{lookup: lookup, namespace: namespace}.secret(ctx, key.SecretRef.Name)
	if err != nil {
		return nil, err
	}
	if !s.found() {
		return nil, errors.New("git.commit.signingKey names no Secret; set its secretRef")
	}
	kind, parse, keyField, passphraseField := "gpg", automation.OpenPGPSigner, "git.asc", "passphrase"
	if key.Type == "ssh" {
		kind, parse, keyField, passphraseField = "ssh", automation.SSHSigner, "identity", "password"
	}
	if s.bytes(keyField) == nil {
		return nil, fmt.Errorf("%s has no %q, which a signing key of type %s needs; add it, "+
			"or correct signingKey.type", s.name, keyField, kind)
	}
	signer, err := parse(s.bytes(keyField), s.line(passphraseField))
	if err != nil {
		return nil, fmt.Errorf("%s cannot sign: %w; put one private key in %q, and its passphrase in %q",
			s.name, err, keyField, passphraseField)
	}
	return signer, nil
}
