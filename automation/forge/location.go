package forge

import (
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/transport"
)

// location is a repository at a forge.
type location struct {
	// base is the API's address for GitHub, and the site's for the others.
	base *url.URL
	// path is "owner/name"; on GitLab the owner may have several parts.
	path string
}

func (l location) owner() string { return path.Dir(l.path) }
func (l location) name() string  { return path.Base(l.path) }

func locate(opts Options) (location, error) {
	if opts.Provider != GitHub && opts.Provider != GitLab && opts.Provider != Gitea {
		return location{}, fmt.Errorf("unknown provider %q; use github, gitlab or gitea", opts.Provider)
	}
	remote, err := url.Parse(opts.GitURL)
	if err != nil || remote.Host == "" || !strings.Contains(strings.Trim(remote.Path, "/"), "/") {
		return location{}, fmt.Errorf("the Git URL %q does not name a host, an owner and a repository", transport.Redact(opts.GitURL))
	}
	at := location{base: site(remote), path: strings.TrimSuffix(strings.Trim(remote.Path, "/"), ".git")}
	if opts.Provider != GitLab { // what comes before the owner is where the site is mounted
		parts := strings.Split(at.path, "/")
		at.base.Path, at.path = path.Join("/", path.Join(parts[:len(parts)-2]...)), path.Join(parts[len(parts)-2:]...)
	}
	if opts.Address != "" {
		at.base, err = url.Parse(strings.TrimRight(opts.Address, "/"))
		if err != nil || at.base.Host == "" || at.base.Scheme != "https" && at.base.Scheme != "http" {
			return location{}, fmt.Errorf("the address %q is not an http:// or https:// URL", transport.Redact(opts.Address))
		}
		at.base.User = nil
	}
	switch host := at.base.Host; {
	case opts.Provider == Gitea:
		at.base.Path = strings.TrimSuffix(at.base.Path, "/api/v1")
	case opts.Provider == GitLab:
		at.base.Path = strings.TrimSuffix(at.base.Path, "/api/v4")
		if remote.Scheme != "ssh" {
			at.path = strings.TrimPrefix(at.path, strings.TrimPrefix(at.base.Path, "/")+"/")
		}
	case host == "github.com" || strings.HasSuffix(host, ".ghe.com") && !strings.HasPrefix(host, "api."):
		at.base = &url.URL{Scheme: "https", Host: "api." + host}
	case opts.Address == "":
		at.base = at.base.JoinPath("api/v3")
	}
	at.base.Path = strings.TrimSuffix(at.base.Path, "/")
	return at, nil
}

// site returns the web address that goes with a Git URL.
func site(remote *url.URL) *url.URL {
	if remote.Scheme != "ssh" {
		return &url.URL{Scheme: remote.Scheme, Host: strings.ToLower(remote.Host)}
	}
	return &url.URL{Scheme: "https", Host: git.WebHost(strings.TrimSuffix(remote.Host, ":"+remote.Port()))}
}
