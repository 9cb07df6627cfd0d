package verify

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"github.com/tagtide/tagtide/reason"
)

const (
	pgpArmour  = "-----BEGIN PGP SIGNATURE-----"
	sshArmour  = "-----BEGIN SSH SIGNATURE-----"
	x509Armour = "-----BEGIN SIGNED MESSAGE-----"
)

// GitVerifier checks signed Git commits and tags. It needs no network, so each
// of its errors is a refusal.
type GitVerifier struct {
	id  string
	pgp keyring
	ssh map[string]string // the signer, by the key's wire form
}

// Git returns a verifier that trusts the given files of public keys, by name.
// A name that ends in ".sshpub" holds SSH keys in authorized_keys form, and any
// other an OpenPGP keyring.
func Git(keys map[string][]byte) (*GitVerifier, error) {
	if len(keys) == 0 {
		return nil, errors.New("no key is given; add an OpenPGP keyring, or SSH keys under a name that ends in .sshpub")
	}
	v := &GitVerifier{id: fingerprint("git", keys), ssh: map[string]string{}}
	keyrings := maps.Clone(keys)
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		if !strings.HasSuffix(name, ".sshpub") {
			continue
		}
		delete(keyrings, name)
		if err := v.addSSHKeys(name, keys[name]); err != nil {
			return nil, fmt.Errorf("%s is not in authorized_keys form: %w", name, err)
		}
	}
	var err error
	v.pgp, err = parseKeyrings(keyrings)
	if err != nil {
		return nil, err
	}
	return v, nil
}

// addSSHKeys goes line by line, because the parser skips lines that it cannot read.
func (v *GitVerifier) addSSHKeys(name string, file []byte) error {
	for i, line := range bytes.Split(file, []byte("\n")) {
		line = bytes.TrimSpace(line)
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		key, comment, _, _, err := ssh.ParseAuthorizedKey(line)
		if err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
		signer := fmt.Sprintf("%s (key %s)", cmp.Or(comment, name), ssh.FingerprintSHA256(key))
		v.ssh[string(key.Marshal())] = oneLine(signer)
	}
	return nil
}

// ID fingerprints the trusted keys.
func (v *GitVerifier) ID() string { return v.id }

// VerifyCommit checks a commit object, as git cat-file commit prints it.
func (v *GitVerifier) VerifyCommit(raw []byte) (Evidence, error) {
	if !bytes.HasPrefix(raw, []byte("tree ")) {
		return Evidence{}, malformed(errors.New("the object is not a commit"))
	}
	var signed, signature []byte
	var header string // the name of the header that a line belongs to
	inMessage := false
	for line := range bytes.Lines(raw) {
		inMessage = inMessage || line[0] == '\n'
		name, value, _ := bytes.Cut(line, []byte(" "))
		if len(name) > 0 {
			header = string(name)
		}
		switch {
		case inMessage || header != "gpgsig":
			signed = append(signed, line...)
		case len(name) > 0 && signature != nil:
			return Evidence{}, malformed(errors.New("the commit has two signatures"))
		default:
			signature = append(signature, value...)
		}
	}
	return v.check("the commit", signed, signature)
}

// VerifyTag checks a tag object, as git cat-file tag prints it; a lightweight
// tag has none. name is the tag's, without "refs/tags/": it must be the signed
// one, or an old release could pose as a new one.
func (v *GitVerifier) VerifyTag(raw []byte, name string) (Evidence, error) {
	start := -1
	for _, armour := range []string{pgpArmour, sshArmour, x509Armour} {
		start = max(start, bytes.LastIndex(raw, []byte("\n"+armour)))
	}
	if start < 0 {
		return v.check("tag "+name, raw, nil)
	}
	signed := raw[:start+1]
	evidence, err := v.check("tag "+name, signed, raw[start+1:])
	if err != nil {
		return Evidence{}, err
	}
	headers := strings.SplitN(string(signed), "\n", 4) // object, type, tag, the rest
	if len(headers) < 4 || !strings.HasPrefix(headers[0], "object ") {
		return Evidence{}, malformed(errors.New("the object is not a tag"))
	}
	if headers[2] != "tag "+name {
		return Evidence{}, refuse(reason.SignatureMismatch, "find out who made the ref",
			"tag %s was signed as %s", name, headers[2])
	}
	return evidence, nil
}

func (v *GitVerifier) check(what string, signed, signature []byte) (Evidence, error) {
	switch {
	case len(signature) == 0:
		return Evidence{}, refuse(reason.Unsigned, "sign it", "%s is not signed", what)
	case bytes.HasPrefix(signature, []byte(sshArmour)):
		return v.checkSSH(what, signed, signature)
	case !bytes.HasPrefix(signature, []byte(pgpArmour)):
		return Evidence{}, refuse(reason.SignatureInvalid, "sign it with one of those",
			"the signature of %s is neither OpenPGP nor SSH", what)
	}
	block, err := armor.Decode(bytes.NewReader(signature))
	if err != nil {
		return Evidence{}, malformed(err)
	}
	signer, err := v.pgp.check(what, signed, block.Body)
	if err != nil {
		return Evidence{}, err
	}
	return Evidence{Provider: ProviderOpenPGP, Signer: signer}, nil
}

func (v *GitVerifier) checkSSH(what string, signed, armoured []byte) (Evidence, error) {
	signature, err := sshsig.Unarmor(armoured)
	if err != nil {
		return Evidence{}, malformed(err)
	}
	signer, trusted := v.ssh[string(signature.PublicKey.Marshal())]
	if !trusted {
		return Evidence{}, refuse(reason.SignatureUntrusted, "sign it with a trusted key, or add the signer's",
			"%s is signed by SSH key %s, which is not trusted", what, ssh.FingerprintSHA256(signature.PublicKey))
	}
	if sshsig.Verify(bytes.NewReader(signed), signature, signature.PublicKey, signature.HashAlgorithm, "git") != nil {
		return Evidence{}, changedSinceSigned(what)
	}
	return Evidence{Provider: ProviderSSH, Signer: signer}, nil
}
