package testpeer

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh/knownhosts"
)

// SSHD is OpenSSH's server on loopback. It admits the current user with one key.
type SSHD struct {
	Addr       string
	PrivateKey []byte
	// KnownHosts holds only the server's Ed25519 key. The server has an ECDSA
	// key too, which a client that states no preference is given.
	KnownHosts []byte

	root, user string
	process    *Process
}

// SSHKeygen makes a key of a kind such as ed25519, and returns its file. The
// public key is beside it, with .pub added.
func SSHKeygen(t testing.TB, kind, passphrase string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "id_"+kind)
	Run(t, exec.Command(Need(t, "ssh-keygen"), "-q", "-t", kind, "-a", "1", "-N", passphrase, "-C", "", "-f", path))
	return path
}

// StartSSHD starts a server with no repositories. Options are lines of
// sshd_config, which win over the usual ones.
func StartSSHD(t testing.TB, options ...string) *SSHD {
	t.Helper()
	sshd, git := Need(t, "/usr/sbin/sshd"), Need(t, "git")
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	if me.Uid == "0" {
		// Only a root sshd needs this directory, which its service unit would make.
		if err := os.MkdirAll("/run/sshd", 0o755); err != nil {
			t.Fatal(err)
		}
	}
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	client, host := SSHKeygen(t, "ed25519", ""), SSHKeygen(t, "ed25519", "")
	s := &SSHD{Addr: FreeAddr(t), PrivateKey: read(client), root: t.TempDir(), user: me.Username}
	s.KnownHosts = fmt.Appendf(nil, "%s %s", knownhosts.Normalize(s.Addr), read(host+".pub"))

	usual := []string{
		"HostKey " + SSHKeygen(t, "ecdsa", ""), "HostKey " + host,
		"ListenAddress " + s.Addr, "AuthorizedKeysFile " + client + ".pub", "PidFile none", "StrictModes no",
		"PasswordAuthentication no", "KbdInteractiveAuthentication no", "DisableForwarding yes", "PermitUserRC no",
		"AcceptEnv GIT_PROTOCOL", "SetEnv HOME=" + s.root + " PATH=" + filepath.Dir(git),
	}
	args := []string{"-D", "-e", "-f", os.DevNull}
	for _, option := range slices.Concat(options, usual) {
		args = append(args, "-o", option)
	}
	s.process = Start(t, exec.Command(sshd, args...))
	s.process.WaitReady(t, func() bool { return strings.Contains(s.process.Output(), "Server listening") })
	return s
}

// Logins returns how many connections have been admitted.
func (s *SSHD) Logins() int { return strings.Count(s.process.Output(), "Accepted publickey") }

// Repo creates an empty repository whose HEAD is main.
func (s *SSHD) Repo(t testing.TB, name string) *GitRepo {
	t.Helper()
	dir := filepath.Join(s.root, name+".git")
	return initGitRepo(t, "ssh://"+s.user+"@"+s.Addr+dir, dir)
}
