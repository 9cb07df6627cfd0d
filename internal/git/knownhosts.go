package git

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

const byteOrderMark = "\ufeff"

// hostKeyKinds lists the kinds of key in OpenSSH's order of preference, with the
// algorithms by which a server can prove that it has one, bare or in a certificate.
var hostKeyKinds = []struct {
	bareType, certifiedType string
	bare, certified         []string
}{
	{ssh.KeyAlgoED25519, ssh.CertAlgoED25519v01, []string{ssh.KeyAlgoED25519}, []string{ssh.CertAlgoED25519v01}},
	{ssh.KeyAlgoECDSA256, ssh.CertAlgoECDSA256v01, []string{ssh.KeyAlgoECDSA256}, []string{ssh.CertAlgoECDSA256v01}},
	{ssh.KeyAlgoECDSA384, ssh.CertAlgoECDSA384v01, []string{ssh.KeyAlgoECDSA384}, []string{ssh.CertAlgoECDSA384v01}},
	{ssh.KeyAlgoECDSA521, ssh.CertAlgoECDSA521v01, []string{ssh.KeyAlgoECDSA521}, []string{ssh.CertAlgoECDSA521v01}},
	{
		ssh.KeyAlgoRSA, ssh.CertAlgoRSAv01,
		[]string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA},
		[]string{ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01, ssh.CertAlgoRSAv01},
	},
}

// algorithmsFor returns the algorithms that go with a type of key.
func algorithmsFor(keyType string) []string {
	for _, kind := range hostKeyKinds {
		switch keyType {
		case kind.bareType:
			return kind.bare
		case kind.certifiedType:
			return kind.certified
		}
	}
	return []string{keyType}
}

// hostKeys is what known_hosts files say of one server. They are read as ssh
// reads them. x/crypto's reader refuses lines that ssh takes, minds the case of
// names, and takes an authority's key for the server's own.
type hostKeys struct {
	// name is the host, with its port if that is not the usual one.
	host, name string
	// A server whose name has no keys may use those of its host, as in ssh.
	ofName, ofHost       []ssh.PublicKey
	authorities, revoked []ssh.PublicKey
}

func newHostKeys(host, port string) *hostKeys {
	host = strings.ToLower(host)
	return &hostKeys{host: host, name: knownhosts.Normalize(net.JoinHostPort(host, port))}
}

// read adds a file. It passes over the lines that do not parse, and fails only if that is all of them.
func (k *hostKeys) read(file []byte) error {
	var firstProblem error
	anyValid := false
	for i, line := range strings.Split(strings.TrimPrefix(string(file), byteOrderMark), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0][0] == '#' {
			continue
		}
		err := k.readLine(fields)
		if err == nil {
			anyValid = true
		} else if firstProblem == nil {
			firstProblem = fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if anyValid {
		return nil
	}
	return firstProblem
}

func (k *hostKeys) readLine(fields []string) error {
	marker := ""
	if fields[0][0] == '@' {
		marker = fields[0]
		fields = fields[1:]
	}
	if len(fields) < 3 {
		return errors.New("it is not a host, a type and a key")
	}
	key, err := parseHostKey(fields[1], fields[2])
	if err != nil {
		return err
	}
	hasName, hasHost := listsHost(fields[0], k.name), listsHost(fields[0], k.host)
	switch marker {
	case "":
		if hasName {
			k.ofName = append(k.ofName, key)
		} else if hasHost {
			k.ofHost = append(k.ofHost, key)
		}
	case "@cert-authority":
		if hasName || hasHost {
			k.authorities = append(k.authorities, key)
		}
	case "@revoked": // a key that has leaked is no safer on another host
		k.revoked = append(k.revoked, plainKey(key))
	default:
		return errors.New("its marker is neither @cert-authority nor @revoked")
	}
	return nil
}

func parseHostKey(keyType, encoded string) (ssh.PublicKey, error) {
	wire, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, errors.New("its key is not in base64")
	}
	key, err := ssh.ParsePublicKey(wire)
	if err != nil {
		return nil, errors.New("it holds no public key") // the library's error may quote a pasted secret
	}
	if !slices.Contains(algorithmsFor(key.Type()), keyType) {
		return nil, fmt.Errorf("its key has the type %s", key.Type())
	}
	return key, nil
}

// listsHost reports whether the hosts of a line, hashed or as patterns, include name.
func listsHost(hosts, name string) bool {
	if hashed, ok := strings.CutPrefix(hosts, "|1|"); ok {
		encodedSalt, sum, _ := strings.Cut(hashed, "|")
		salt, err := base64.StdEncoding.DecodeString(encodedSalt)
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(name))
		return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
	}
	patterns := strings.Split(strings.ToLower(hosts), ",")
	for i, pattern := range patterns {
		// Flux also takes host:port and [host]:22.
		address := strings.TrimPrefix(pattern, "!")
		if _, _, err := net.SplitHostPort(address); err == nil {
			patterns[i] = strings.TrimSuffix(pattern, address) + knownhosts.Normalize(address)
		}
	}
	return matchesPatterns(patterns, name)
}

// matchesPatterns reports whether text matches one of ssh's patterns, and none of those that start with "!".
func matchesPatterns(patterns []string, text string) bool {
	matched := false
	for _, pattern := range patterns {
		pattern, excludes := strings.CutPrefix(pattern, "!")
		if !matchesWildcards(pattern, text) {
			continue
		}
		if excludes {
			return false
		}
		matched = true
	}
	return matched
}

// matchesWildcards gives a meaning to "*" and "?", and to no other character.
func matchesWildcards(pattern, text string) bool {
	literal := strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(pattern)
	matched, _ := path.Match(literal, text) // with those escaped, every pattern is valid
	return matched
}

func (k *hostKeys) listed() []ssh.PublicKey {
	if len(k.ofName) > 0 {
		return k.ofName
	}
	return k.ofHost
}

// algorithms returns those by which the server can prove itself, best first. It is nil for an unknown server.
func (k *hostKeys) algorithms() []string {
	isRevoked := func(key ssh.PublicKey) bool { return holdsKey(k.revoked, key) }
	usable := slices.DeleteFunc(slices.Clone(k.listed()), isRevoked)
	if len(usable) == 0 {
		usable = k.listed() // so that the error is about the revoked key
	}
	var certified, bare []string
	for _, kind := range hostKeyKinds {
		if len(k.authorities) > 0 {
			certified = append(certified, kind.certified...)
		}
		if slices.ContainsFunc(usable, func(key ssh.PublicKey) bool { return key.Type() == kind.bareType }) {
			bare = append(bare, kind.bare...)
		}
	}
	return append(certified, bare...)
}

// untrustedKeyError is about the key that a server showed. Its text goes between the key and the file.
type untrustedKeyError struct {
	key     ssh.PublicKey
	problem string
	revoked bool
}

func (e *untrustedKeyError) Error() string { return e.problem }

// check returns an [*untrustedKeyError] unless the key is listed, or has a valid certificate of a listed authority.
func (k *hostKeys) check(shown ssh.PublicKey) error {
	cert, certified := shown.(*ssh.Certificate)
	signerRevoked := certified && holdsKey(k.revoked, cert.SignatureKey)
	switch {
	case signerRevoked || holdsKey(k.revoked, plainKey(shown)):
		return &untrustedKeyError{key: shown, problem: "is revoked in", revoked: true}
	case holdsKey(k.listed(), plainKey(shown)):
		return nil
	case certified && holdsKey(k.authorities, cert.SignatureKey):
		if err := k.checkCertificate(cert); err != nil {
			problem := fmt.Sprintf("has a certificate that is not valid (%v), and is not itself in", err)
			return &untrustedKeyError{key: shown, problem: problem}
		}
		return nil
	case len(k.listed()) > 0:
		return &untrustedKeyError{key: shown, problem: "differs from the one in"}
	}
	return &untrustedKeyError{key: shown, problem: "is unknown to"}
}

func (k *hostKeys) checkCertificate(cert *ssh.Certificate) error {
	if cert.CertType != ssh.HostCert {
		return errors.New("it is a user's")
	}
	principal := k.host
	for _, pattern := range cert.ValidPrincipals {
		if matchesWildcards(pattern, k.host) {
			principal = pattern // the library knows no wildcards
		}
	}
	return new(ssh.CertChecker).CheckCert(principal, cert)
}

// plainKey returns a key without its certificate.
func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if cert, ok := key.(*ssh.Certificate); ok {
		return cert.Key
	}
	return key
}

func holdsKey(keys []ssh.PublicKey, key ssh.PublicKey) bool {
	wire := key.Marshal()
	return slices.ContainsFunc(keys, func(other ssh.PublicKey) bool { return bytes.Equal(other.Marshal(), wire) })
}
