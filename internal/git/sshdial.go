package git

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	"golang.org/x/net/proxy"

	"github.com/tagtide/tagtide/reason"
)

// sshLogin is all that it takes to open a connection.
type sshLogin struct {
	host, port, user string
	keys             []ssh.Signer
	knownHosts       []string // files
	// keysFrom and hostsFrom tell the user where to look.
	keysFrom, hostsFrom string

	agent net.Conn
	// named holds the fingerprints of ssh_config's identity files; namedOnly is its IdentitiesOnly.
	named     []string
	namedOnly bool
}

// ParseSSHKey reads a private key in PEM or OpenSSH form. The passphrase is
// used only if the key needs one.
func ParseSSHKey(key []byte, passphrase string) (ssh.Signer, error) {
	signer, err := ssh.ParsePrivateKey(key)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked && passphrase != "" {
		return ssh.ParsePrivateKeyWithPassphrase(key, []byte(passphrase))
	}
	return signer, err
}

func (r *Repo) sshLogin() (*sshLogin, error) {
	key := r.remote.SSH
	if key == nil && r.remote.HostLogins {
		return hostSSHLogin(r.url)
	}
	if key == nil {
		return nil, reason.New(reason.GitInvalidKey, "%s needs an SSH key", r).
			WithFix("name a Secret with identity and known_hosts in secretRef").Err(nil)
	}
	signer, err := ParseSSHKey(key.PrivateKey, key.Passphrase)
	if err != nil {
		return nil, reason.New(reason.GitInvalidKey, "the SSH key for %s cannot be read: %v", r, err).
			WithFix("put a private key in the Secret's identity, and its passphrase in password").Err(err)
	}
	// The library reads known hosts only from files.
	file := filepath.Join(filepath.Dir(r.store.dir), "known_hosts")
	return &sshLogin{
		host: r.url.Hostname(), port: r.url.Port(), user: r.url.User.Username(), keys: []ssh.Signer{signer},
		knownHosts: []string{file}, keysFrom: "the Secret's identity", hostsFrom: "the Secret's known_hosts",
	}, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, key.KnownHosts, 0o600))
}

func dialSSH(ctx context.Context, r *Repo) (*ssh.Client, error) {
	login, err := r.sshLogin()
	if err != nil {
		return nil, err
	}
	if login.agent != nil {
		defer login.agent.Close()
		defer context.AfterFunc(ctx, func() { login.agent.Close() })()
	}
	hosts, err := knownhosts.NewDB(login.knownHosts...)
	if err != nil {
		return nil, reason.New(reason.GitInvalidKey, "%s cannot be read: %v", login.hostsFrom, err).
			WithFix("fill it with the output of ssh-keyscan").Err(err)
	}
	address := net.JoinHostPort(login.host, cmp.Or(login.port, "22"))
	conn, err := dialTCP(ctx, r.remote.Proxy, address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	offered := false
	c, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: cmp.Or(login.user, "git"),
		Auth: []ssh.AuthMethod{ssh.PublicKeysCallback(func() ([]ssh.Signer, error) {
			offered = true
			return login.signers(), nil
		})},
		HostKeyCallback: func(host string, remote net.Addr, key ssh.PublicKey) error {
			return login.hostKeyError(hosts.HostKeyCallback()(host, remote, key), address, key)
		},
		// Without this the server may show a kind of key that known_hosts lacks.
		HostKeyAlgorithms: hosts.HostKeyAlgorithms(address),
	})
	if err == nil {
		return ssh.NewClient(c, channels, requests), nil
	}
	if why, ok := reason.Of(err); ok {
		return nil, why.Err(err)
	}
	if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok && mismatch.What == "host key" {
		return nil, reason.New(reason.GitHostKeyUntrusted, "%s has no host key of a kind that %s lists for it", address, login.hostsFrom).
			WithFix("check the server's keys, then add the output of %s", login.keyscan()).Err(err)
	}
	if offered {
		return nil, reason.New(reason.GitLoginRefused, "%s refused the SSH key from %s for user %s (%v)", r, login.keysFrom, cmp.Or(login.user, "git"), err).
			WithFix("add the public key to the repository's deploy keys or to the account").Err(err)
	}
	return nil, err
}

func (l *sshLogin) keyscan() string {
	return "`ssh-keyscan -p " + cmp.Or(l.port, "22") + " " + l.host + "`"
}

func (l *sshLogin) hostKeyError(err error, address string, key ssh.PublicKey) error {
	if err == nil {
		return nil
	}
	state := "is refused by"
	if knownhosts.IsHostUnknown(err) {
		state = "is unknown to"
	} else if knownhosts.IsHostKeyChanged(err) {
		state = "differs from the one in"
	}
	return reason.New(reason.GitHostKeyUntrusted, "the host key of %s (%s %s) %s %s", address, key.Type(), ssh.FingerprintSHA256(key), state, l.hostsFrom).
		WithFix("check that fingerprint with the server's owner, then put the output of %s there", l.keyscan()).Err(err)
}

// dialTCP connects to address, through a SOCKS5 or HTTP proxy if one is given,
// and else as ALL_PROXY and NO_PROXY say.
func dialTCP(ctx context.Context, via *url.URL, address string) (net.Conn, error) {
	if via == nil {
		return proxy.Dial(ctx, "tcp", address)
	}
	if via.Scheme == "http" || via.Scheme == "https" {
		return tunnel(ctx, via, address)
	}
	socks, err := proxy.FromURL(via, proxy.Direct)
	if err != nil {
		return nil, err
	}
	return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
}

func tunnel(ctx context.Context, via *url.URL, address string) (net.Conn, error) {
	dial := new(net.Dialer).DialContext
	if via.Scheme == "https" {
		dial = new(tls.Dialer).DialContext
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), via.Scheme)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if password, ok := via.User.Password(); ok {
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	in := bufio.NewReader(conn)
	var resp *http.Response
	if err = req.Write(conn); err == nil {
		resp, err = http.ReadResponse(in, req) //nolint:bodyclose // the body is the tunnel
	}
	if err == nil && resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("proxy %s: %w", via.Host, err)
	}
	return bufferedConn{conn, in}, nil
}

// bufferedConn keeps what the server sent along with the proxy's answer.
type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }
