package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

func failure(t *testing.T, remote gitremote.Remote) error {
	_, _, err := checkout(t, newCache(t, ""), remote, mainRef)
	return err
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// ownHome gives the test a home directory, and none of the user's logins.
func ownHome(t *testing.T) string {
	home := t.TempDir()
	for name, value := range map[string]string{
		"HOME": home, "XDG_CONFIG_HOME": home, "SSH_AUTH_SOCK": "",
		"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0", "GIT_CONFIG_GLOBAL": filepath.Join(home, ".gitconfig"),
	} {
		t.Setenv(name, value)
	}
	t.Chdir(home)
	return home
}

func TestHTTPLogins(t *testing.T) {
	server := testpeer.StartGitHTTP(t, localgit.Options{Username: "bot", Password: "s3cret"})
	repo := server.Repo(t, "private")
	repo.Commit(t, "main", "c", map[string]string{"a": "1"})
	with := func(address string, l gitremote.Login) gitremote.Remote {
		return gitremote.Remote{URL: address, Login: func(context.Context) (gitremote.Login, error) { return l, nil }}
	}
	good := gitremote.Login{Username: "bot", Password: "s3cret"}
	inURL := func(login string) string { return strings.Replace(repo.URL, "://", "://"+login+"@", 1) }

	wantHead(t, newCache(t, ""), with(inURL("bot:ignored"), good), repo)
	wantHead(t, newCache(t, ""), gitremote.Remote{URL: inURL("bot:s3cret") + "/"}, repo)
	wantReason(t, failure(t, gitremote.Remote{URL: repo.URL}), reason.GitLoginRefused, "needs a login")
	wantReason(t, failure(t, with(server.URL+"/absent.git", good)), reason.GitNoSuchRepository, "absent.git")
	wantReason(t, failure(t, gitremote.Remote{URL: "git@localhost:team/repo.git"}), reason.GitInvalidURL, "ssh://")

	t.Run("errors hold no secret", func(t *testing.T) {
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			_, password, _ := r.BasicAuth()
			http.Error(w, "\x1b[31mbad\npassword "+password, http.StatusUnauthorized)
		})
		defer server.Intercept(nil)
		err := failure(t, gitremote.Remote{URL: inURL("bot:hunter2")})
		wantReason(t, err, reason.GitLoginRefused, "refused the login", "bad password ***")
		for _, err := range []error{err, failure(t, gitremote.Remote{URL: inURL("bot:hunter2%")})} {
			if strings.Contains(err.Error(), "hunter2") || strings.ContainsAny(err.Error(), "\x1b\n") {
				t.Errorf("got %q", err)
			}
		}
	})

	t.Run("a token over the remote's own transport", func(t *testing.T) {
		backend, _ := url.Parse(server.URL)
		front := httptest.NewTLSServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(backend); r.In.Header.Get("Authorization") == "Bearer token" {
				r.Out.SetBasicAuth("bot", "s3cret")
			}
		}})
		defer front.Close()
		remote := with(front.URL+"/private.git", gitremote.Login{Username: "x", Password: "y", BearerToken: "token"})
		remote.Transport = front.Client().Transport
		wantHead(t, newCache(t, ""), remote, repo)
	})

	t.Run("redirects", func(t *testing.T) {
		server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Path == "/old.git/info/refs" {
				http.Redirect(w, r, "/private.git/info/refs?"+r.URL.RawQuery, http.StatusMovedPermanently)
				return
			}
			next.ServeHTTP(w, r)
		})
		defer server.Intercept(nil)
		wantHead(t, newCache(t, ""), with(server.URL+"/old.git", good), repo)

		elsewhere := httptest.NewServer(http.RedirectHandler(repo.URL+"/info/refs?service="+uploadPack, http.StatusFound))
		defer elsewhere.Close()
		wantReason(t, failure(t, with(elsewhere.URL, good)), reason.GitLoginRefused, "not passed to another host")
	})

	t.Run("a sign-in page", func(t *testing.T) {
		server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(w, "<html>Sign in") })
		defer server.Intercept(nil)
		wantReason(t, failure(t, with(repo.URL, good)), reason.GitNoSuchRepository, "sign-in page")
	})

	t.Run("credential helpers", func(t *testing.T) {
		home := ownHome(t)
		write(t, filepath.Join(home, "askpass"), "#!/bin/sh\ntouch "+home+"/prompted\n")
		t.Setenv("GIT_ASKPASS", filepath.Join(home, "askpass"))
		remote := gitremote.Remote{URL: repo.URL, HostLogins: true}
		wantReason(t, failure(t, remote), reason.GitLoginRefused, "needs a login", "credential helper")
		if _, err := os.Stat(filepath.Join(home, "prompted")); err == nil {
			t.Error("git prompted")
		}
		write(t, filepath.Join(home, ".gitconfig"), "[credential]\nhelper = store\n")
		write(t, filepath.Join(home, ".git-credentials"), strings.Replace(server.URL, "://", "://bot:s3cret@", 1)+"\n")
		wantHead(t, newCache(t, ""), remote, repo)
		wantReason(t, failure(t, gitremote.Remote{URL: repo.URL}), reason.GitLoginRefused, "needs a login")
	})
}

func TestSSH(t *testing.T) {
	server := testpeer.StartSSHD(t)
	repo := server.Repo(t, "it's")
	repo.Commit(t, "main", "c", map[string]string{"a": "1"})
	with := func(key, hosts []byte) gitremote.Remote {
		return gitremote.Remote{URL: repo.URL, SSH: &gitremote.SSHKey{PrivateKey: key, KnownHosts: hosts}}
	}
	remote := with(server.PrivateKey, server.KnownHosts)
	host, _, _ := strings.Cut(string(server.KnownHosts), " ")

	t.Run("one connection serves fetches and pushes", func(t *testing.T) {
		cache := newCache(t, "")
		wantHead(t, cache, remote, repo)
		for i := range 12 { // more than sshd's limit on open sessions
			err := cache.Use(t.Context(), remote, func(r *Repo) error {
				v, err := r.Fetch(t.Context(), mainRef)
				if err != nil {
					return err
				}
				d, err := r.Draft(Change{Parent: v.Commit, Files: map[string][]byte{"a": fmt.Append(nil, "n", i)}, Name: "n", Email: "e", When: time.Now(), Message: "m\n"})
				if err != nil {
					return err
				}
				return r.Push(t.Context(), Update{Ref: Heads + "main", Old: v.Commit, New: d.Hash, Draft: d})
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		repo.Commit(t, "main", "c", map[string]string{"b": "2"})
		if files := wantHead(t, cache, remote, repo); files["a"] != "n11" || server.Logins() != 1 {
			t.Errorf("got %v after %d logins", files, server.Logins())
		}
		repo.Git(t, "fsck", "--strict")
		for _, r := range cache.repos {
			r.link.(*sshLink).client.Close() //nolint:errcheck // it stands for a connection that broke
		}
		wantHead(t, cache, remote, repo)
	})

	t.Run("mistakes", func(t *testing.T) {
		other := testpeer.SSHKeygen(t, "ed25519", "open sesame")
		hostsOf := func(key string) []byte { return fmt.Appendf(nil, "%s %s", host, read(t, key+".pub")) }
		wantReason(t, failure(t, with(server.PrivateKey, nil)), reason.GitHostKeyUntrusted, "is unknown", "SHA256:", "ssh-keyscan -p")
		wantReason(t, failure(t, with(server.PrivateKey, hostsOf(other))), reason.GitHostKeyUntrusted, "differs")
		wantReason(t, failure(t, with(server.PrivateKey, hostsOf(testpeer.SSHKeygen(t, "rsa", "")))), reason.GitHostKeyUntrusted, "of a kind")
		wantReason(t, failure(t, with(server.PrivateKey, []byte("not a host key"))), reason.GitInvalidKey, "known_hosts")
		stranger := with(read(t, other), server.KnownHosts)
		wantReason(t, failure(t, stranger), reason.GitInvalidKey, "passphrase")
		stranger.SSH.Passphrase = "open sesame"
		wantReason(t, failure(t, stranger), reason.GitLoginRefused, "refused the SSH key")
		wantReason(t, failure(t, gitremote.Remote{URL: repo.URL}), reason.GitInvalidKey, "needs an SSH key")
		wantReason(t, failure(t, gitremote.Remote{URL: repo.URL + "x", SSH: remote.SSH}), reason.GitNoSuchRepository, "does not appear to be a git repository")
		err := failure(t, gitremote.Remote{URL: "ssh://" + testpeer.FreeAddr(t) + "/x", SSH: remote.SSH})
		if _, ok := errors.AsType[*transport.HostError](err); !ok {
			t.Errorf("a closed port gave %v", err)
		}
	})

	t.Run("proxies", func(t *testing.T) {
		for scheme, greet := range map[string]func(net.Conn) bool{"http": greetCONNECT, "socks5": greetSOCKS} {
			var used atomic.Bool
			via := remote
			via.Proxy = &url.URL{Scheme: scheme, User: url.UserPassword("u", "p"), Host: listen(t, func(conn net.Conn) {
				up, err := net.Dial("tcp", server.Addr)
				if err != nil || !greet(conn) {
					return
				}
				defer up.Close()
				used.Store(true)
				go io.Copy(conn, up) //nolint:errcheck // it ends when either side closes
				_, _ = io.Copy(up, conn)
			})}
			if wantHead(t, newCache(t, ""), via, repo); !used.Load() {
				t.Errorf("the %s proxy was passed by", scheme)
			}
		}
	})

	t.Run("the user's own keys", func(t *testing.T) {
		home := ownHome(t)
		own := gitremote.Remote{URL: repo.URL, HostLogins: true}
		wantReason(t, failure(t, own), reason.GitInvalidKey, "ssh-add")
		key := filepath.Join(home, ".ssh", "id_ed25519")
		write(t, key, string(server.PrivateKey))
		wantReason(t, failure(t, own), reason.GitHostKeyUntrusted, "~/.ssh/known_hosts")
		write(t, filepath.Join(home, ".ssh", "known_hosts"), string(server.KnownHosts))
		testpeer.Run(t, exec.Command("ssh-keygen", "-H", "-f", filepath.Join(home, ".ssh", "known_hosts")))
		wantHead(t, newCache(t, ""), own, repo)

		if err := os.Rename(key, key+"_work"); err != nil {
			t.Fatal(err)
		}
		address, _ := url.Parse(repo.URL)
		write(t, filepath.Join(home, ".ssh", "config"), fmt.Sprintf(
			"Match exec false\n Port 1\nMatch all\n Compression no\nHost localhost\n HostName 127.0.0.1\n Port %s\n User %s\n IdentityFile ~/.ssh/id_ed25519_work\n", address.Port(), address.User))
		wantHead(t, newCache(t, ""), gitremote.Remote{URL: "ssh://localhost" + address.Path, HostLogins: true}, repo)

		t.Setenv("SSH_AUTH_SOCK", "agent")
		testpeer.Start(t, exec.Command(testpeer.Need(t, "ssh-agent"), "-D", "-a", "agent")).WaitReady(t, func() bool {
			return exec.Command("ssh-add", key+"_work").Run() == nil
		})
		wantHead(t, newCache(t, ""), own, repo)

		write(t, filepath.Join(home, ".ssh", "config"), "IdentitiesOnly yes\nIdentityFile ~/named.pub\n")
		wantReason(t, failure(t, own), reason.GitLoginRefused)
		write(t, filepath.Join(home, "named.pub"), testpeer.Run(t, exec.Command("ssh-add", "-L")))
		wantHead(t, newCache(t, ""), own, repo)
	})
}

func listen(t *testing.T, serve func(net.Conn)) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return l.Addr().String()
}

func greetCONNECT(conn net.Conn) bool {
	req, err := http.ReadRequest(bufio.NewReader(conn))
	fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
	return err == nil && req.Method == http.MethodConnect && req.Header.Get("Proxy-Authorization") == "Basic dTpw"
}

// greetSOCKS follows RFC 1928 and 1929, for user u with password p.
func greetSOCKS(conn net.Conn) bool {
	for _, step := range []struct {
		size         int
		starts, says string
	}{{4, "\x05", "\x05\x02"}, {5, "\x01\x01u\x01p", "\x01\x00"}, {10, "\x05\x01\x00\x01\x7f", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"}} {
		heard := make([]byte, step.size)
		if _, err := io.ReadFull(conn, heard); err != nil || !strings.HasPrefix(string(heard), step.starts) {
			return false
		}
		fmt.Fprint(conn, step.says)
	}
	return true
}

func TestSilentServersTimeOut(t *testing.T) {
	silent := listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	key := &gitremote.SSHKey{PrivateKey: read(t, testpeer.SSHKeygen(t, "ed25519", ""))}
	for _, scheme := range []string{"http", "ssh"} {
		err := failure(t, gitremote.Remote{URL: scheme + "://" + silent + "/r", SSH: key, Timeout: 50 * time.Millisecond})
		wantReason(t, err, reason.GitTimeout, "within 50ms")
	}
}
