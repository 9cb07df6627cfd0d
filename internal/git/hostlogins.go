package git

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/tagtide/tagtide/reason"
)

const (
	defaultSSHPort = "22"
	defaultSSHUser = "git"

	nameSSHSecret = "name a Secret with identity and known_hosts in secretRef"
)

// hostSSHLogin gathers what ssh would use: ~/.ssh/config, the agent, the user's
// keys that have no passphrase, and the known hosts. proxied says that the remote
// has a proxy of its own, which replaces any that the user's settings name.
func hostSSHLogin(ctx context.Context, remote *url.URL, proxied bool) (*sshLogin, error) {
	target, err := newSSHTarget(remote)
	if err != nil {
		return nil, err
	}
	settings, err := target.settings(ctx)
	if err != nil {
		return nil, reason.New(reason.GitInvalidKey, "~/.ssh/config cannot be read: %v", err).
			WithFix("correct it, or " + nameSSHSecret).Err(err)
	}
	if settings.proxyKeyword != "" && !proxied {
		const message = "~/.ssh/config sets %s for %s, which is not supported"
		return nil, reason.New(reason.GitInvalidKey, message, settings.proxyKeyword, target.host).
			WithFix("use proxySecretRef, or an https:// URL").Err(nil)
	}
	hostKeys, err := readUsersHostKeys(settings)
	if err != nil {
		return nil, err
	}
	keys := readUsersKeys(ctx, settings)
	if keys.agent == nil && len(keys.files) == 0 {
		const message = "there is no SSH key for %s in ssh-agent, and none without a passphrase in ~/.ssh"
		return nil, reason.New(reason.GitInvalidKey, message, target.host).
			WithFix("run ssh-add, or " + nameSSHSecret).Err(nil)
	}
	return &sshLogin{
		host:      settings.hostName,
		port:      settings.port,
		user:      settings.user,
		keys:      keys,
		hostKeys:  hostKeys,
		keysFrom:  "ssh-agent or ~/.ssh",
		hostsFrom: strings.Replace(settings.knownHostsFiles[0], target.home+"/", "~/", 1),
	}, nil
}

func readUsersHostKeys(settings sshSettings) (*hostKeys, error) {
	keys := newHostKeys(settings.hostName, settings.port)
	if settings.hostKeyAlias != "" {
		keys = newHostKeys(settings.hostKeyAlias, defaultSSHPort)
	}
	for _, file := range settings.knownHostsFiles {
		// As in ssh, a file that is missing or holds no key knows no host.
		text, _ := os.ReadFile(file)
		_ = keys.read(text)
	}
	if settings.revokedHostKeys == "" {
		return keys, nil
	}
	text, err := os.ReadFile(settings.revokedHostKeys)
	if strings.HasPrefix(string(text), "SSHKRL") {
		err = errors.New(settings.revokedHostKeys + " is a binary revocation list")
	}
	if err != nil {
		return nil, reason.New(reason.GitInvalidKey, "RevokedHostKeys of ~/.ssh/config cannot be read: %v", err).
			WithFix("list the public keys there as text, or " + nameSSHSecret).Err(err)
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), byteOrderMark)) {
		if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil {
			keys.revoked = append(keys.revoked, plainKey(key))
		}
	}
	return keys, nil
}

// sshKeys are the keys that a login can offer.
type sshKeys struct {
	files []ssh.Signer
	agent net.Conn
	// named holds the public halves of the identity files. With namedOnly, the agent's other keys are not offered.
	named        []ssh.PublicKey
	namedOnly    bool
	certificates []*ssh.Certificate
}

// readUsersKeys leaves to the agent a key that is absent or has a passphrase.
func readUsersKeys(ctx context.Context, settings sshSettings) sshKeys {
	keys := sshKeys{namedOnly: settings.identitiesOnly}
	for _, file := range settings.certificateFiles {
		keys.readPublic(file)
	}
	for _, file := range settings.identityFiles {
		file = strings.TrimSuffix(file, ".pub")
		keys.readPrivate(file)
		for _, suffix := range []string{"", ".pub", "-cert.pub"} {
			keys.readPublic(file + suffix)
		}
	}
	if settings.agentSocket != "" {
		// Like ssh, go on without an agent that is gone.
		keys.agent, _ = new(net.Dialer).DialContext(ctx, "unix", settings.agentSocket)
	}
	return keys
}

func (k *sshKeys) readPrivate(file string) {
	text, _ := os.ReadFile(file)
	signer, err := ParseSSHKey(text, "")
	if err == nil {
		k.files = append(k.files, signer)
		k.named = append(k.named, signer.PublicKey())
	}
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok && locked.PublicKey != nil {
		k.named = append(k.named, locked.PublicKey)
	}
}

func (k *sshKeys) readPublic(file string) {
	text, _ := os.ReadFile(file)
	key, _, _, _, err := ssh.ParseAuthorizedKey(text)
	if err != nil {
		return
	}
	k.named = append(k.named, plainKey(key))
	if cert, ok := key.(*ssh.Certificate); ok {
		k.certificates = append(k.certificates, cert)
	}
}

func (k *sshKeys) close() {
	if k.agent != nil {
		k.agent.Close()
	}
}

// signers returns the keys in the order in which ssh offers them, which decides
// whose account a forge sees: the agent's, named ones first, then the files.
// Each is offered once, since a server counts the tries.
func (k *sshKeys) signers() []ssh.Signer {
	var named, others []ssh.Signer
	if k.agent != nil {
		held, _ := agent.NewClient(k.agent).Signers() // a locked agent offers none
		for _, signer := range held {
			// The agent's own type of key hides whether it is a certificate.
			key, err := ssh.ParsePublicKey(signer.PublicKey().Marshal())
			if err == nil && holdsKey(k.named, plainKey(key)) {
				named = append(named, signer)
			} else if !k.namedOnly {
				others = append(others, signer)
			}
		}
	}
	var offers []ssh.Signer
	var offered []ssh.PublicKey
	for _, signer := range slices.Concat(named, others, k.files) {
		for _, offer := range append([]ssh.Signer{signer}, k.certified(signer)...) {
			if !holdsKey(offered, offer.PublicKey()) {
				offers = append(offers, offer)
				offered = append(offered, offer.PublicKey())
			}
		}
	}
	return offers
}

// certified returns a key with each certificate that the user has for it.
func (k *sshKeys) certified(key ssh.Signer) (signers []ssh.Signer) {
	for _, cert := range k.certificates {
		if signer, err := ssh.NewCertSigner(cert, key); err == nil { // it fails for another key's
			signers = append(signers, signer)
		}
	}
	return signers
}
