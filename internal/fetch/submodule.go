package fetch

import (
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/go-git/go-git/v5/config"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const maxSubmoduleDepth = 10

// scpForm matches "user@host:path".
var scpForm = regexp.MustCompile(`^((?:[^/@:]+@)?[^/@:]+):/?([^/].*)$`)

// submodule is a commit of another repository, and its place in the tree.
type submodule struct{ path, url, commit string }

// parseSubmodules passes over a link that .gitmodules does not list, as Flux does.
func parseSubmodules(gitmodules []byte, links []git.Entry, dir string) ([]submodule, error) {
	modules := config.NewModules()
	if err := modules.Unmarshal(gitmodules); err != nil {
		return nil, reason.New(reason.InvalidSubmodule, "%s does not parse: %v", path.Join(dir, ".gitmodules"), err).Err(err)
	}
	urls := map[string]string{}
	for _, m := range modules.Submodules {
		urls[path.Clean(m.Path)] = m.URL
	}
	var submodules []submodule
	for _, link := range links {
		if location, ok := urls[link.Path]; ok {
			submodules = append(submodules, submodule{path.Join(dir, link.Path), location, link.Hash.String()})
		}
	}
	return submodules, nil
}

// remote derives the submodule's remote from its parent's. Whoever can commit
// chooses the URL, so a password or token never follows it to another server.
func (s submodule) remote(parent gitremote.Remote, depth int) (gitremote.Remote, error) {
	if depth >= maxSubmoduleDepth {
		return parent, reason.New(reason.InvalidSubmodule, "submodules are nested more than %d deep", maxSubmoduleDepth).Err(nil)
	}
	base, err := url.Parse(parent.URL)
	if err != nil {
		return parent, err
	}
	target := base.JoinPath(s.url)
	if !strings.HasPrefix(s.url, "./") && !strings.HasPrefix(s.url, "../") {
		target, err = url.Parse(scpForm.ReplaceAllString(s.url, "ssh://$1/$2"))
	}
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" && target.Scheme != "ssh" {
		return parent, reason.New(reason.InvalidSubmodule, "its URL %q is not relative, http, https or ssh", transport.Redact(s.url)).
			WithFix("change it in .gitmodules").Err(nil)
	}
	child := parent
	if target.Scheme != base.Scheme || target.Host != base.Host {
		child.Login, child.Identity = nil, parent.Identity+" without its login"
	} else if target.User == nil {
		target.User = base.User
	}
	child.URL = target.String()
	return child, nil
}
