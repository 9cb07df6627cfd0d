package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/internal/support/sleep"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	// maxHandshakes is how many logins to one server the process has under way.
	// By default, OpenSSH starts to drop them at ten.
	maxHandshakes = 6

	// After a server has hung up, the next try waits between these two times.
	firstRedialPause = 50 * time.Millisecond
	maxRedialPause   = time.Second
)

var (
	errHungUp = errors.New("the server hangs up before the login")

	// keyExchanges adds to the library's sound methods the one weak method that it offers by default.
	keyExchanges = append(ssh.SupportedAlgorithms().KeyExchanges, ssh.InsecureKeyExchangeDH14SHA1)
)

// sshLogin is all that it takes to open a connection.
type sshLogin struct {
	host, port, user string
	keys             sshKeys
	hostKeys         *hostKeys
	// keysFrom and hostsFrom tell the user where to look.
	keysFrom, hostsFrom string
}

func (l *sshLogin) address() string { return net.JoinHostPort(l.host, l.port) }

// ParseSSHKey reads a private key in PEM or OpenSSH form. The passphrase is
// used only if the key needs one.
func ParseSSHKey(key []byte, passphrase string) (ssh.Signer, error) {
	key = bytes.TrimPrefix(key, []byte(byteOrderMark))
	signer, err := ssh.ParsePrivateKey(key)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked && passphrase != "" {
		return ssh.ParsePrivateKeyWithPassphrase(key, []byte(passphrase))
	}
	return signer, err
}

func (r *Repo) sshLogin(ctx context.Context) (*sshLogin, error) {
	key := r.remote.SSH
	if key == nil && r.remote.HostLogins {
		return hostSSHLogin(ctx, r.url, r.remote.Proxy != nil)
	}
	if key == nil {
		return nil, reason.New(reason.GitInvalidKey, "%s needs an SSH key", r).WithFix(nameSSHSecret).Err(nil)
	}
	signer, err := ParseSSHKey(key.PrivateKey, key.Passphrase)
	if err != nil {
		return nil, reason.New(reason.GitInvalidKey, "the SSH key for %s cannot be read: %v", r, err).
			WithFix("put a private key in the Secret's identity, and its passphrase in password").Err(err)
	}
	login := &sshLogin{
		host:      r.url.Hostname(),
		port:      cmp.Or(r.url.Port(), defaultSSHPort),
		user:      cmp.Or(r.url.User.Username(), defaultSSHUser),
		keys:      sshKeys{files: []ssh.Signer{signer}},
		keysFrom:  "the Secret's identity",
		hostsFrom: "the Secret's known_hosts",
	}
	login.hostKeys = newHostKeys(login.host, login.port)
	if err := login.hostKeys.read(key.KnownHosts); err != nil {
		return nil, reason.New(reason.GitInvalidKey, "%s cannot be read: %v", login.hostsFrom, err).
			WithFix("fill it with the output of %s", login.keyscan()).Err(err)
	}
	return login, nil
}

// dialSSH logs in. A server has a key of each kind but shows only one. If that
// one is not as listed, the server may still prove itself with another.
func dialSSH(ctx context.Context, r *Repo) (*ssh.Client, error) {
	login, err := r.sshLogin(ctx)
	if err != nil {
		return nil, err
	}
	defer login.keys.close()
	defer context.AfterFunc(ctx, login.keys.close)()

	var firstRefusal error
	for algorithms := login.hostKeys.algorithms(); ; {
		client, err := r.dialPatiently(ctx, login, algorithms)
		if err == nil {
			return client, nil
		}
		if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok && mismatch.What == "host key" {
			return nil, cmp.Or(firstRefusal, login.noKeyOfListedKind(err))
		}
		untrusted, ok := errors.AsType[*untrustedKeyError](err)
		if !ok {
			return nil, err
		}
		if untrusted.revoked {
			return nil, login.explainUntrusted(untrusted)
		}
		firstRefusal = cmp.Or(firstRefusal, login.explainUntrusted(untrusted))
		tried := algorithmsFor(untrusted.key.Type())
		before := len(algorithms)
		algorithms = slices.DeleteFunc(algorithms, func(name string) bool { return slices.Contains(tried, name) })
		if len(algorithms) == 0 || len(algorithms) == before {
			return nil, firstRefusal
		}
	}
}

// dialPatiently tries again, for a quarter of the timeout, while the server
// hangs up at once. That is how sshd turns away logins when it has too many.
func (r *Repo) dialPatiently(ctx context.Context, login *sshLogin, hostKeyAlgorithms []string) (*ssh.Client, error) {
	patience := r.timeout() / 4
	for pause := firstRedialPause; ; pause = min(2*pause, maxRedialPause) {
		client, err := r.handshake(ctx, login, hostKeyAlgorithms)
		if !errors.Is(err, errHungUp) {
			return client, err
		}
		wait := pause/2 + rand.N(pause/2)
		patience -= wait
		if patience < 0 {
			why := reason.New(reason.HostUnreachable, "cannot reach %s: %v", r, errHungUp).
				WithFix("check the port, the server's MaxStartups, and that it has not banned this address")
			return nil, &transport.HostError{Host: r.url.Host, Err: why.Err(err)}
		}
		if err := sleep.Err(ctx, wait); err != nil {
			return nil, err
		}
	}
}

func (r *Repo) handshake(ctx context.Context, login *sshLogin, hostKeyAlgorithms []string) (*ssh.Client, error) {
	// The proxy counts, so that one that hangs holds up only those who chose it.
	leave, err := handshakes.enter(ctx, login.address()+" through "+r.remote.Proxy.Redacted())
	if err != nil {
		return nil, err
	}
	defer leave()
	conn, err := dialTCP(ctx, r.remote.Proxy, login.address())
	if errors.Is(err, syscall.ECONNRESET) {
		return nil, errHungUp
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	offeredKeys := false
	c, channels, requests, err := ssh.NewClientConn(conn, login.address(), &ssh.ClientConfig{
		Config: ssh.Config{KeyExchanges: keyExchanges},
		User:   login.user,
		Auth: []ssh.AuthMethod{ssh.PublicKeysCallback(func() ([]ssh.Signer, error) {
			offeredKeys = true
			return login.keys.signers(), nil
		})},
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error { return login.hostKeys.check(key) },
		// Without this the server may show a kind of key that known_hosts lacks.
		HostKeyAlgorithms: hostKeyAlgorithms,
	})
	switch {
	case err == nil:
		return ssh.NewClient(c, channels, requests), nil
	case offeredKeys:
		const message = "%s refused the SSH key from %s for user %s (%v)"
		return nil, reason.New(reason.GitLoginRefused, message, r, login.keysFrom, login.user, err).
			WithFix("add the public key to the repository's deploy keys or to the account").Err(err)
	case isHangUp(err):
		return nil, errHungUp
	}
	return nil, err
}

func isHangUp(err error) bool {
	closed := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	return closed || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func (l *sshLogin) keyscan() string { return "`ssh-keyscan -p " + l.port + " " + l.host + "`" }

func (l *sshLogin) noKeyOfListedKind(cause error) error {
	const message = "%s has no host key of a kind that %s lists for it"
	return reason.New(reason.GitHostKeyUntrusted, message, l.address(), l.hostsFrom).
		WithFix("check the server's keys, then add the output of %s", l.keyscan()).Err(cause)
}

func (l *sshLogin) explainUntrusted(e *untrustedKeyError) error {
	shown := e.key.Type() + " " + ssh.FingerprintSHA256(plainKey(e.key))
	return reason.New(reason.GitHostKeyUntrusted, "the host key of %s (%s) %s %s", l.address(), shown, e, l.hostsFrom).
		WithFix("check that fingerprint with the server's owner, then put the output of %s there", l.keyscan()).Err(e)
}

// handshakes is shared by all caches, as a server sees one client in them.
var handshakes = handshakeQueues{byServer: map[string]*handshakeQueue{}}

// handshakeQueues limit the logins that are under way, for each server apart.
type handshakeQueues struct {
	mu       sync.Mutex
	byServer map[string]*handshakeQueue
}

type handshakeQueue struct {
	places *semaphore.Weighted
	users  int // with a place, or waiting for one
}

// enter waits for a place, which leave gives back.
func (q *handshakeQueues) enter(ctx context.Context, server string) (leave func(), err error) {
	places := q.addUsers(server, 1)
	if err := places.Acquire(ctx, 1); err != nil {
		q.addUsers(server, -1)
		return nil, err
	}
	return func() {
		places.Release(1)
		q.addUsers(server, -1)
	}, nil
}

// addUsers keeps a server's queue for as long as it has users.
func (q *handshakeQueues) addUsers(server string, n int) *semaphore.Weighted {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.byServer[server]
	if queue == nil {
		queue = &handshakeQueue{places: semaphore.NewWeighted(maxHandshakes)}
		q.byServer[server] = queue
	}
	queue.users += n
	if queue.users == 0 {
		delete(q.byServer, server)
	}
	return queue.places
}
