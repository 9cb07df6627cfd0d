package artifacts

import (
	"bytes"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"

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

// parseSubmodules returns the links to fetch. It passes over one that .gitmodules
// does not list, as Flux does, and one with "update = none", as Git does.
func parseSubmodules(gitmodules []byte, links []git.TreeEntry, dir string) ([]submodule, error) {
	text := bytes.TrimPrefix(gitmodules, []byte("\ufeff"))
	parsed := config.New()
	if err := config.NewDecoder(bytes.NewReader(text)).Decode(parsed); err != nil {
		return nil, reason.New(reason.InvalidSubmodule, "%s does not parse: %v", path.Join(dir, ".gitmodules"), err).
			WithFix("correct it, or turn off recurseSubmodules").Err(err)
	}
	urls := map[string]string{}
	for _, module := range parsed.Section("submodule").Subsections {
		if module.Option("update") != "none" {
			urls[path.Clean(module.Option("path"))] = module.Option("url")
		}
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
		why := reason.New(reason.InvalidSubmodule, "submodules are nested more than %d deep", maxSubmoduleDepth)
		return parent, why.Err(nil)
	}
	base, err := url.Parse(parent.URL)
	if err != nil {
		return parent, err
	}
	target := base.JoinPath(s.url)
	if !strings.HasPrefix(s.url, "./") && !strings.HasPrefix(s.url, "../") {
		target, err = url.Parse(scpForm.ReplaceAllString(s.url, "ssh://$1/$2"))
	}
	if err != nil || !git.IsRemote(target) {
		why := reason.New(reason.InvalidSubmodule,
			"its URL %q is not relative, http, https or ssh", transport.Redact(s.url))
		return parent, why.WithFix("change it in .gitmodules").Err(nil)
	}
	child := parent
	if target.Scheme != base.Scheme || target.Host != base.Host {
		child.Login = nil
		child.Identity = parent.Identity + " without its login"
	} else if target.User == nil {
		target.User = base.User
	}
	child.URL = target.String()
	return child, nil
}
