// Package gitremote describes a Git remote and how to log in to it. Packages
// artifacts and automation both take these values.
package gitremote

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Remote is a repository on a Git server.
type Remote struct {
	// URL starts with http://, https:// or ssh://.
	URL string
	// Identity tells logins apart. Remotes share a cache or a connection only
	// if their URL and Identity are equal. It must not hold a secret.
	Identity string
	// Timeout bounds each network step; 0 selects one minute.
	Timeout time.Duration

	// Transport carries HTTP(S), with its CA, client certificate and proxy;
	// nil selects the system's roots and the environment's proxy.
	Transport http.RoundTripper
	// Login is asked before each HTTP(S) exchange, so tokens may be short-lived.
	// When it is nil, a login in the URL is used.
	Login func(context.Context) (Login, error)

	// SSH is the key for an ssh:// URL.
	SSH *SSHKey
	// Proxy carries SSH connections.
	Proxy *url.URL

	// HostLogins lets a remote that has no login of its own use the user's:
	// ssh-agent, ~/.ssh and Git's credential helpers.
	HostLogins bool
}

// Login authenticates over HTTP(S). BearerToken wins over the other two.
type Login struct {
	Username, Password, BearerToken string
}

// SSHKey authenticates both ends of an SSH connection.
type SSHKey struct {
	// PrivateKey is in PEM or OpenSSH form.
	PrivateKey []byte
	Passphrase string
	// KnownHosts is in the form of OpenSSH's known_hosts file.
	KnownHosts []byte
}

// Ref selects a commit. The first field that is set decides, except that
// Commit with Branch looks only in that branch, and Commit with Name keeps that
// name in the revision. The zero Ref is branch master.
type Ref struct {
	Commit string
	// Name is a full reference, such as refs/pull/1/head.
	Name string
	Tag  string
	// SemVer is a range over tags.
	SemVer string
	Branch string
}
