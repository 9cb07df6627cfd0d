// Package checkout reads where a local Git checkout came from.
package checkout

import (
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/transport"
)

// Info is what Git knows about a directory. What it does not know is empty.
type Info struct {
	// URL is origin's address on HTTP(S) or SSH, without a login.
	URL string
	// Branch is the one that is checked out, or else DefaultBranch, which is origin's.
	Branch, DefaultBranch string
	// Prefix is the directory's slash-separated path in the checkout.
	Prefix string
}

// Read looks for a checkout at dir and above it.
func Read(dir string) Info {
	var info Info
	repo, err := git.PlainOpenWithOptions(dir, &git.PlainOpenOptions{DetectDotGit: true, EnableDotGitCommonDir: true})
	if err != nil {
		return info
	}
	if tree, err := repo.Worktree(); err == nil {
		abs, _ := filepath.Abs(dir) // opening the checkout has done the same
		info.Prefix = strings.TrimPrefix(filepath.ToSlash(strings.TrimPrefix(abs, tree.Filesystem.Root())), "/")
	}
	if origin, err := repo.Remote(git.DefaultRemoteName); err == nil && len(origin.Config().URLs) > 0 {
		info.URL = publicURL(origin.Config().URLs[0])
	}
	if head, err := repo.Reference(plumbing.NewRemoteHEADReferenceName(git.DefaultRemoteName), false); err == nil {
		info.DefaultBranch = strings.TrimPrefix(head.Target().Short(), git.DefaultRemoteName+"/")
	}
	info.Branch = info.DefaultBranch
	if head, err := repo.Reference(plumbing.HEAD, false); err == nil && head.Target() != "" {
		info.Branch = head.Target().Short()
	}
	return info
}

// publicURL returns a remote's address as a GitRepository takes it, without a
// login. An SSH user such as "git" is part of the address, and stays.
func publicURL(remote string) string {
	e, err := transport.NewEndpoint(remote)
	if err != nil || e.Protocol != "http" && e.Protocol != "https" && e.Protocol != "ssh" {
		return ""
	}
	repoPath := e.Path
	if end := strings.IndexAny(repoPath, "?#"); end >= 0 {
		repoPath = repoPath[:end]
	}
	u := url.URL{Scheme: e.Protocol, Host: e.Host, Path: "/" + strings.TrimPrefix(repoPath, "/")}
	if e.Port != 0 && (e.Protocol != "ssh" || e.Port != 22) {
		u.Host = net.JoinHostPort(strings.Trim(e.Host, "[]"), strconv.Itoa(e.Port))
	}
	if e.Protocol == "ssh" && e.User != "" {
		u.User = url.User(e.User)
	}
	return u.String()
}
