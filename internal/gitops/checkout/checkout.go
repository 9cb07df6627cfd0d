// Package checkout reads where a local Git checkout came from, and what it has committed.
package checkout

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/config"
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

// Root returns the work tree that holds an absolute path, or "".
func Root(path string) string {
	for ; ; path = filepath.Dir(path) {
		if _, err := os.Lstat(filepath.Join(path, ".git")); err == nil {
			return path
		}
		if path == filepath.Dir(path) {
			return ""
		}
	}
}

// Read looks for a checkout at dir and above it. It reads Git's files itself:
// the git program may be absent, and go-git refuses a repository with any
// extension, such as the one that a sparse checkout leaves behind.
func Read(dir string) (info Info) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	root := Root(dir)
	if err != nil || root == "" {
		return info
	}
	info.Prefix = strings.TrimPrefix(filepath.ToSlash(strings.TrimPrefix(dir, root)), "/")

	own, shared := gitDirs(root)
	settings, err := config.ReadConfig(strings.NewReader(after("", shared, "config")))
	if err == nil && settings.Remotes["origin"] != nil && len(settings.Remotes["origin"].URLs) > 0 {
		info.URL = PublicURL(settings.Remotes["origin"].URLs[0])
	}
	info.DefaultBranch = after("ref: refs/remotes/origin/", shared, "refs/remotes/origin/HEAD")
	if branch := after("ref: refs/heads/", own, "HEAD"); branch != reftablePlaceholder {
		info.Branch = cmp.Or(branch, info.DefaultBranch)
	}
	return info
}

// reftablePlaceholder is the branch that HEAD names where references are kept in a reftable.
const reftablePlaceholder = ".invalid"

// gitDirs follows a submodule and a linked work tree to their Git directory, and the latter's to the shared one.
func gitDirs(root string) (own, shared string) {
	own = follow(root, ".git", "gitdir: ", filepath.Join(root, ".git"))
	return own, follow(own, "commondir", "", own)
}

// after returns what follows prefix in a file, or "".
func after(prefix, dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	if rest, ok := strings.CutPrefix(string(data), prefix); ok {
		return strings.TrimSpace(rest)
	}
	return ""
}

// follow returns the directory that a file in dir names, or else otherwise.
func follow(dir, name, prefix, otherwise string) string {
	target := after(prefix, dir, name)
	if target == "" || filepath.IsAbs(target) {
		return cmp.Or(target, otherwise)
	}
	return filepath.Join(dir, target)
}

// PublicURL returns a remote's address as a GitRepository takes it, without a
// login. An SSH user such as "git" is part of the address, and stays.
func PublicURL(remote string) string {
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
