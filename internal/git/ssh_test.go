package git

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

// logIn lists a remote's references over a new connection.
func logIn(t *testing.T, remote gitremote.Remote) error {
	return newCache(t, "").Use(t.Context(), remote, func(r *Repo) error {
		_, err := r.Refs(t.Context())
		return err
	})
}

func remoteAt(server *testpeer.SSHD, repo *testpeer.GitRepo) gitremote.Remote {
	key := &gitremote.SSHKey{PrivateKey: server.PrivateKey, KnownHosts: server.KnownHosts}
	return gitremote.Remote{URL: repo.URL, SSH: key}
}

func TestManyLoginsToOneServer(t *testing.T) {
	// The first is sshd's default. The second is lower than the limit on handshakes, so it takes retries.
	for maxStartups, logins := range map[string]int{"10:30:100": 40, "2": 8} {
		server := testpeer.StartSSHD(t, "MaxStartups "+maxStartups)
		remote := remoteAt(server, server.Repo(t, "busy"))
		remote.Timeout = 5 * time.Minute
		var group sync.WaitGroup
		for range logins {
			group.Go(func() {
				if err := logIn(t, remote); err != nil {
					t.Errorf("MaxStartups %s: %v", maxStartups, err)
				}
			})
		}
		group.Wait()
	}
}

func TestServerThatAlwaysHangsUp(t *testing.T) {
	key := &gitremote.SSHKey{PrivateKey: read(t, testpeer.SSHKeygen(t, "ed25519", ""))}
	remote := gitremote.Remote{URL: "ssh://" + listen(t, func(net.Conn) {}) + "/r", SSH: key, Timeout: 4 * time.Second}
	wantReason(t, logIn(t, remote), reason.HostUnreachable, "hangs up", "MaxStartups")
}

func TestKeyExchanges(t *testing.T) {
	for _, method := range []string{"diffie-hellman-group-exchange-sha256", "diffie-hellman-group16-sha512"} {
		server := testpeer.StartSSHD(t, "KexAlgorithms "+method)
		if err := logIn(t, remoteAt(server, server.Repo(t, "kex"))); err != nil {
			t.Errorf("%s: %v", method, err)
		}
	}
}

// certify writes a certificate beside a key.
func certify(t *testing.T, authority, key string, options ...string) string {
	args := append([]string{"-q", "-s", authority, "-I", "test"}, options...)
	testpeer.Run(t, exec.Command("ssh-keygen", append(args, key+".pub")...))
	return key + "-cert.pub"
}

func TestKnownHostsAreReadAsSSHReadsThem(t *testing.T) {
	ssh := testpeer.Need(t, "ssh")
	keys := map[string]string{}
	for name, kind := range map[string]string{
		"ED": "ed25519", "EC": "ecdsa", "RSA": "rsa",
		"OLD_ED": "ed25519", "OLD_RSA": "rsa", "CA": "ed25519", "LAPSED_CA": "ed25519",
	} {
		keys[name] = testpeer.SSHKeygen(t, kind, "")
	}
	lapsed := certify(t, keys["LAPSED_CA"], keys["RSA"], "-h", "-n", "127.0.0.1", "-V", "20200101:20200102")
	server := testpeer.StartSSHD(t, "HostKey "+keys["ED"], "HostKey "+keys["EC"], "HostKey "+keys["RSA"],
		"HostCertificate "+certify(t, keys["CA"], keys["ED"], "-h", "-n", "127.0.0.1"),
		"HostCertificate "+lapsed)
	repo, dir := server.Repo(t, "known"), t.TempDir()
	_, port, _ := net.SplitHostPort(server.Addr)
	name := knownhosts.Normalize(server.Addr)
	values := map[string]string{"NAME": name, "HASHED": knownhosts.HashHostname(name), "PORT": port}
	for name, file := range keys {
		values[name] = strings.TrimSpace(string(read(t, file+".pub")))
	}
	values["RSA_BYTES"] = strings.Fields(values["RSA"])[1]
	write(t, filepath.Join(dir, "key"), string(server.PrivateKey))

	const both, neither, onlyTagtide = "both", "neither", "only tagtide"
	for text, want := range map[string]string{
		"$NAME $OLD_RSA\n$NAME $ED\n":                   both,
		"$NAME $OLD_ED\n$NAME $ED\n":                    both,
		"$NAME rsa-sha2-512 $RSA_BYTES\n":               both,
		"$NAME ssh-ed25519 $RSA_BYTES\n":                neither,
		"$NAME $OLD_RSA\n$NAME $OLD_ED\n":               neither,
		"$HASHED $ED\n":                                 both,
		"$HASHED $OLD_RSA\n$HASHED $ED":                 both,
		"127.0.0.1 $ED\n":                               both,
		"127.0.0.1 $EC\n$NAME $OLD_ED\n":                neither,
		"[127.0.0.1]:1 $ED\n":                           neither,
		"other,[127.0.0.?]:* $ED a comment\n":           both,
		"[*]:*,![127.0.0.1]:* $ED\n":                    neither,
		"# keys\r\n\r\n \t$NAME\t$ED\r\n":               both,
		"junk\n@odd $NAME $OLD_ED\n|1|x y\n$NAME $ED\n": both,
		"@cert-authority * $CA\n":                       both,
		"@cert-authority 127.0.0.1 $CA\n":               both,
		"@cert-authority other $CA\n":                   neither,
		"@cert-authority * $ED\n":                       neither,
		"@cert-authority * $LAPSED_CA\n":                neither,
		"@cert-authority * $OLD_ED\n$NAME $ED\n":        both,
		"@cert-authority * $CA\n@revoked * $CA\n":       neither,
		"@cert-authority * $CA\n@revoked * $ED\n":       neither,
		"$NAME $ED\n@revoked * $ED\n$NAME $EC\n":        both,
		"$NAME $ED\n@revoked * $ED\n":                   neither,
		"@revoked * $OLD_ED\n$NAME $ED\n":               both,
		// In these the server proves that it has a listed key, but ssh does not ask for that one or read the line.
		"$NAME $OLD_ED\n$NAME $RSA\n":            onlyTagtide,
		"@cert-authority * $OLD_ED\n$NAME $EC\n": onlyTagtide,
		"\ufeff$NAME $ED\n":                      onlyTagtide,
		"127.0.0.1:$PORT $ED\n":                  onlyTagtide,
	} {
		remote := remoteAt(server, repo)
		remote.SSH.KnownHosts = []byte(os.Expand(text, func(name string) string { return values[name] }))
		if err := logIn(t, remote); (err == nil) != (want != neither) {
			t.Errorf("%q should let %s in: %v", text, want, err)
		}
		if want == onlyTagtide {
			continue
		}
		write(t, filepath.Join(dir, "hosts"), string(remote.SSH.KnownHosts))
		out, err := exec.Command(ssh, "-F", os.DevNull, "-p", port, "-i", filepath.Join(dir, "key"),
			"-o", "UserKnownHostsFile="+filepath.Join(dir, "hosts"), "-o", "GlobalKnownHostsFile="+os.DevNull,
			"-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes", "-o", "UpdateHostKeys=no",
			"-o", "IdentityAgent=none", "-o", "KexAlgorithms=curve25519-sha256", "127.0.0.1", "true").CombinedOutput()
		if (err == nil) != (want == both) {
			t.Errorf("%q should let %s in, but ssh says: %v %s", text, want, err, out)
		}
	}
}

func TestTheUsersSSHConfig(t *testing.T) {
	testpeer.Need(t, "ssh")
	authority, certified := testpeer.SSHKeygen(t, "ed25519", ""), testpeer.SSHKeygen(t, "ed25519", "")
	server := testpeer.StartSSHD(t, "TrustedUserCAKeys "+authority+".pub")
	address, _ := url.Parse(server.Repo(t, "own").URL)
	certify(t, authority, certified, "-n", address.User.Username())
	_, hostKey, _ := strings.Cut(string(server.KnownHosts), " ")

	home := ownHome(t)
	reach := fmt.Sprintf("HostName 127.0.0.1\nPort %s\nUser %s\n", address.Port(), address.User)
	for name, text := range map[string]string{
		"known_hosts":     string(server.KnownHosts),
		"my hosts":        "pinned " + hostKey,
		"revoked":         hostKey,
		"keys/127.0.0.1":  string(server.PrivateKey),
		"work.conf":       "Match originalhost localhost\n" + reach + "IdentityFile ~/.ssh/keys/%h\n",
		"conf.d/any.conf": "Include work.conf\n",
	} {
		write(t, filepath.Join(home, ".ssh", name), text)
	}
	socket := filepath.Join(home, "agent")
	t.Setenv("SSH_AUTH_SOCK", socket)
	testpeer.Start(t, exec.Command(testpeer.Need(t, "ssh-agent"), "-D", "-a", "agent")).WaitReady(t, func() bool {
		return exec.Command("ssh-add", filepath.Join(home, ".ssh/keys/127.0.0.1")).Run() == nil
	})
	t.Setenv("OTHER_AGENT", socket)

	remote := gitremote.Remote{URL: "ssh://localhost" + address.Path, HostLogins: true}
	for _, path := range []string{os.Getenv("PATH"), home} { // with ssh, and without
		t.Setenv("PATH", path)
		for config, want := range map[string]reason.Code{
			"IdentityAgent none\nInclude ~/.ssh/work.conf\n":                             "",
			"\ufeffIdentityAgent none\r\nHost localhost\r\n Include conf.d/*":            "",
			reach + "IdentityAgent SSH_AUTH_SOCK\n":                                      "",
			reach + "IdentityAgent $OTHER_AGENT\n":                                       "",
			reach + "IdentityAgent ~/agent\n":                                            "",
			reach + "IdentityAgent none\nIdentityFile " + certified + "\n":               "",
			reach + "HostKeyAlias pinned\nUserKnownHostsFile ~/no \"~/.ssh/my hosts\"\n": "",
			reach + "HostKeyAlias pinned\n":                                              reason.GitHostKeyUntrusted,
			reach + "RevokedHostKeys " + filepath.Join(home, ".ssh/revoked") + "\n":      reason.GitHostKeyUntrusted,
			reach + "IdentityAgent none\n":                                               reason.GitInvalidKey,
			reach + "ProxyJump bastion.invalid\n":                                        reason.GitInvalidKey,
			reach + "IdentityFile \"unclosed\n":                                          reason.GitInvalidKey,
		} {
			write(t, filepath.Join(home, ".ssh", "config"), config)
			err := logIn(t, remote)
			if why, _ := reason.Of(err); why.Code != want || (err == nil) != (want == "") {
				t.Errorf("with PATH %s, %q gave %v; want %q", path, config, err, want)
			}
		}
	}
}
