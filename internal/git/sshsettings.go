package git

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// A name that passes these is no option to ssh, and means nothing to the shell of a "Match exec".
var (
	plainHost = regexp.MustCompile(`^[\w:][\w.:-]*$`)
	plainUser = regexp.MustCompile(`^\w[\w.@+-]*$`)
)

// sshTarget is a server as a URL names it, and the user who asks for it.
type sshTarget struct {
	// user and port may be empty.
	host, user, port string
	// home is $HOME. ssh takes accountHome instead, from the passwd entry.
	home, accountHome string
	// account is the user's name on this machine. It is empty if they have no passwd entry.
	account string
}

func newSSHTarget(remote *url.URL) (sshTarget, error) {
	t := sshTarget{host: remote.Hostname(), user: remote.User.Username(), port: remote.Port()}
	if !plainHost.MatchString(t.host) {
		return t, reason.New(reason.GitInvalidURL, "%q is not the name of a host", t.host).
			WithFix("correct the URL").Err(nil)
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return t, reason.New(reason.GitInvalidKey, "~/.ssh cannot be found: %v", err).
			WithFix("set it, or " + nameSSHSecret).Err(err)
	}
	t.home = filepath.Clean(home)
	if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		t.account = account.Username
		t.accountHome = filepath.Clean(account.HomeDir)
	}
	return t, nil
}

func (t sshTarget) configFile() string { return filepath.Join(t.home, ".ssh", "config") }

// sshOptions holds the values of each keyword of ssh_config, which is in lower case.
type sshOptions map[string][]string

func (o sshOptions) first(keyword string) string {
	if len(o[keyword]) == 0 {
		return ""
	}
	return o[keyword][0]
}

// sshSettings is what the user's configuration says of one server, with paths in full.
type sshSettings struct {
	hostName, port, user string
	hostKeyAlias         string
	// proxyKeyword is ProxyJump or ProxyCommand, if one is set.
	proxyKeyword string

	identityFiles, certificateFiles []string
	identitiesOnly                  bool
	agentSocket                     string

	knownHostsFiles []string
	revokedHostKeys string
}

// settings asks ssh where that is installed, and else reads ~/.ssh/config itself.
func (t sshTarget) settings(ctx context.Context) (sshSettings, error) {
	text, err := os.ReadFile(t.configFile())
	if errors.Is(err, fs.ErrNotExist) {
		return t.interpret(sshOptions{}), nil
	}
	if err != nil {
		return sshSettings{}, err
	}
	options, err := t.askSSH(ctx)
	// ssh serves no user who lacks a passwd entry, and reads no file that has a byte order mark.
	cannotAnswer := errors.Is(err, exec.ErrNotFound) || t.account == "" || bytes.HasPrefix(text, []byte(byteOrderMark))
	if err != nil && cannotAnswer {
		options, err = t.readConfig()
	}
	if err != nil {
		return sshSettings{}, err
	}
	return t.interpret(options), nil
}

// askSSH runs "ssh -G", which prints the options for a server and does not connect to it.
func (t sshTarget) askSSH(ctx context.Context) (sshOptions, error) {
	args := []string{"-G", "-T", "-o", "BatchMode=yes", "-F", t.configFile()}
	if t.port != "" {
		args = append(args, "-p", t.port)
	}
	if plainUser.MatchString(t.user) {
		args = append(args, "-l", t.user)
	}
	cmd := silentCommand(ctx, "ssh", append(args, "--", t.host)...)
	var complaint messages
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		said := strings.Join(strings.FieldsFunc(complaint.String(), isBlank), " ")
		return nil, fmt.Errorf("ssh -G: %w: %s", err, said)
	}

	options := sshOptions{}
	for line := range strings.Lines(string(out)) {
		keyword, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		options[keyword] = append(options[keyword], value)
	}
	for _, keyword := range []string{"userknownhostsfile", "globalknownhostsfile"} {
		options[keyword] = splitPaths(options.first(keyword))
	}
	for _, keyword := range []string{"userknownhostsfile", "identityagent"} {
		for i, path := range options[keyword] {
			options[keyword][i] = t.rehome(path)
		}
	}
	if t.user == "" && t.isLocalDefault(options.first("user")) {
		delete(options, "user")
	}
	return options, nil
}

// splitPaths undoes how ssh prints a list of paths: between spaces, though a path may hold some.
func splitPaths(list string) (paths []string) {
	for _, word := range strings.Fields(list) {
		startsPath := len(paths) == 0 || filepath.IsAbs(word) || word[0] == '~'
		if startsPath {
			paths = append(paths, word)
		} else {
			paths[len(paths)-1] += " " + word
		}
	}
	return paths
}

// rehome moves to $HOME a path in which ssh has put the account's home for "~".
// A file that only the account's home has may have been named in full, and stays.
func (t sshTarget) rehome(path string) string {
	below, inAccountHome := strings.CutPrefix(path, t.accountHome+"/")
	if t.accountHome == "" || !inAccountHome {
		return path
	}
	moved := filepath.Join(t.home, below)
	isDefault := below == ".ssh/known_hosts" || below == ".ssh/known_hosts2"
	if _, err := os.Stat(moved); err == nil || isDefault {
		return moved
	}
	return path
}

// isLocalDefault reports whether ssh gave a user's name only because no line sets one.
func (t sshTarget) isLocalDefault(name string) bool {
	if t.account != "" && name != t.account {
		return false
	}
	set, err := t.maySet("user")
	return err == nil && !set
}

// interpret fills in ssh's defaults, and expands paths as ssh does.
func (t sshTarget) interpret(options sshOptions) sshSettings {
	s := sshSettings{
		hostName:       cmp.Or(options.first("hostname"), strings.ToLower(t.host)),
		port:           cmp.Or(t.port, options.first("port"), defaultSSHPort),
		user:           cmp.Or(t.user, options.first("user"), defaultSSHUser),
		hostKeyAlias:   strings.ToLower(options.first("hostkeyalias")),
		identitiesOnly: slices.Contains([]string{"yes", "true"}, strings.ToLower(options.first("identitiesonly"))),
	}
	for _, keyword := range []string{"ProxyJump", "ProxyCommand"} {
		if value := options.first(strings.ToLower(keyword)); value != "" && value != "none" {
			s.proxyKeyword = keyword
		}
	}
	expand := t.expander(s)
	paths := func(keyword string, defaults ...string) (expanded []string) {
		if len(options[keyword]) > 0 {
			defaults = options[keyword]
		}
		for _, path := range defaults {
			if path != "none" && path != os.DevNull {
				expanded = append(expanded, expand(path))
			}
		}
		return expanded
	}

	s.identityFiles = paths("identityfile",
		"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ecdsa_sk", "~/.ssh/id_ed25519", "~/.ssh/id_ed25519_sk")
	s.certificateFiles = paths("certificatefile")
	if revoked := paths("revokedhostkeys"); len(revoked) > 0 {
		s.revokedHostKeys = revoked[0]
	}
	// Users name no file so that ssh checks no key. Keys are always checked here, so the usual files stand in.
	s.knownHostsFiles = paths("userknownhostsfile")
	if len(s.knownHostsFiles) == 0 {
		s.knownHostsFiles = []string{expand("~/.ssh/known_hosts"), expand("~/.ssh/known_hosts2")}
	}
	global := paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
	s.knownHostsFiles = append(s.knownHostsFiles, global...)

	switch socket := options.first("identityagent"); {
	case socket == "none":
	case socket == "" || socket == "SSH_AUTH_SOCK":
		s.agentSocket = os.Getenv("SSH_AUTH_SOCK")
	case socket[0] == '$' && !strings.HasPrefix(socket, "${"):
		s.agentSocket = os.Getenv(socket[1:])
	default:
		s.agentSocket = expand(socket)
	}
	return s
}

// pathToken matches what ssh replaces in a path.
var pathToken = regexp.MustCompile(`^~/|%.|\$\{\w+\}`)

// expander returns a function that replaces the tokens in a path, for the server that s names.
func (t sshTarget) expander(s sshSettings) func(path string) string {
	machine, _ := os.Hostname()
	shortMachine, _, _ := strings.Cut(machine, ".")
	values := map[string]string{
		"~/": t.home + "/",
		"%%": "%",
		"%C": fmt.Sprintf("%x", sha1.Sum([]byte(machine+s.hostName+s.port+s.user))),
		"%d": t.home,
		"%h": s.hostName,
		"%i": strconv.Itoa(os.Getuid()),
		"%k": cmp.Or(s.hostKeyAlias, t.host),
		"%L": shortMachine,
		"%l": machine,
		"%n": t.host,
		"%p": s.port,
		"%r": s.user,
		"%u": t.account,
	}
	return func(path string) string {
		return pathToken.ReplaceAllStringFunc(path, func(token string) string {
			if token[0] == '$' {
				return os.Getenv(strings.Trim(token, "${}"))
			}
			return cmp.Or(values[token], token)
		})
	}
}
