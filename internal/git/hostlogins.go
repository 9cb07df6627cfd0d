package git

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kevinburke/ssh_config"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/reason"
)

// CredentialFill asks Git's credential helpers for a login, without prompting.
// It returns none if git is missing or no helper knows the remote.
func CredentialFill(ctx context.Context, remote *url.URL) gitremote.Login {
	cmd := exec.CommandContext(ctx, "git", "-c", "credential.interactive=false", "credential", "fill")
	cmd.Env = append(os.Environ(), "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "GCM_INTERACTIVE=never")
	cmd.Stdin = strings.NewReader("url=" + remote.String() + "\n\n")
	cmd.WaitDelay = time.Second
	out, _ := cmd.Output()
	var login gitremote.Login
	for line := range strings.Lines(string(out)) {
		switch key, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "="); key {
		case "username":
			login.Username = value
		case "password":
			login.Password = value
		}
	}
	return login
}

// matchBlock finds the Match blocks of an ssh_config file, which its parser refuses.
var matchBlock = regexp.MustCompile(`(?ims)^[ \t]*Match\s.*?(^[ \t]*Host[\s=]|\z)`)

// hostSSHLogin gathers what ssh would use: ~/.ssh/config, the agent, the
// user's keys that have no passphrase, and the known hosts.
func hostSSHLogin(remote *url.URL) (*sshLogin, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(home, ".ssh", "config"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	config, err := ssh_config.DecodeBytes(matchBlock.ReplaceAll(text, []byte("$1")))
	if err != nil {
		return nil, reason.New(reason.GitInvalidKey, "~/.ssh/config cannot be read: %v", err).
			WithFix("correct it, or name a Secret with identity and known_hosts in secretRef").Err(err)
	}
	alias := remote.Hostname()
	expand := strings.NewReplacer("~/", home+"/", "%d", home, "%h", alias, `"`, "").Replace
	all := func(key string, defaults ...string) []string {
		values, _ := config.GetAll(alias, key) // it fails only for Match blocks
		if len(values) == 0 {
			values = defaults
		}
		for i, v := range values {
			values[i] = expand(v)
		}
		return values
	}
	first := func(key, otherwise string) string { return all(key, otherwise)[0] }
	for _, key := range []string{"ProxyJump", "ProxyCommand"} {
		if first(key, "none") != "none" {
			return nil, reason.New(reason.GitInvalidKey, "~/.ssh/config sets %s for %s, which is not supported", key, alias).
				WithFix("use proxySecretRef, or an https:// URL").Err(nil)
		}
	}

	login := &sshLogin{
		host:      first("HostName", alias),
		port:      cmp.Or(remote.Port(), first("Port", "")),
		user:      cmp.Or(remote.User.Username(), first("User", "")),
		keysFrom:  "ssh-agent or ~/.ssh",
		hostsFrom: "~/.ssh/known_hosts",
	}
	login.namedOnly = first("IdentitiesOnly", "no") == "yes"
	for _, file := range all("IdentityFile", "~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa") {
		// A key that is absent or has a passphrase is left to the agent.
		file = strings.TrimSuffix(file, ".pub")
		private, _ := os.ReadFile(file)
		if signer, err := ssh.ParsePrivateKey(private); err == nil {
			login.keys = append(login.keys, signer)
		}
		public, _ := os.ReadFile(file + ".pub")
		if key, _, _, _, err := ssh.ParseAuthorizedKey(public); err == nil {
			login.named = append(login.named, ssh.FingerprintSHA256(key))
		}
	}
	files := append(strings.Fields(strings.Join(all("UserKnownHostsFile"), " ")), expand("~/.ssh/known_hosts"), "/etc/ssh/ssh_known_hosts")
	login.knownHosts = slices.DeleteFunc(files, func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	})
	if socket := first("IdentityAgent", os.Getenv("SSH_AUTH_SOCK")); socket != "" && socket != "none" {
		login.agent, _ = net.Dial("unix", socket) // like ssh, go on without an agent that is gone
	}
	if login.agent == nil && login.keys == nil {
		return nil, reason.New(reason.GitInvalidKey, "there is no SSH key for %s in ssh-agent, and none without a passphrase in ~/.ssh", alias).
			WithFix("run ssh-add, or name a Secret with identity and known_hosts in secretRef").Err(nil)
	}
	return login, nil
}

// signers returns the keys in the order in which ssh offers them, which decides
// whose account a forge sees: the agent's, named ones first, then the files.
func (l *sshLogin) signers() []ssh.Signer {
	if l.agent == nil {
		return l.keys
	}
	held, _ := agent.NewClient(l.agent).Signers() // a locked agent offers none
	var named, others []ssh.Signer
	for _, key := range held {
		if slices.Contains(l.named, ssh.FingerprintSHA256(key.PublicKey())) {
			named = append(named, key)
		} else if !l.namedOnly {
			others = append(others, key)
		}
	}
	return slices.Concat(named, others, l.keys)
}
