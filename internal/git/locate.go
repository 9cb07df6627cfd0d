package git

import (
	"net/url"
	"slices"
	"strings"
)

// IsRemote reports whether a URL names a host, and a protocol that this package speaks.
func IsRemote(u *url.URL) bool {
	return u.Hostname() != "" && slices.Contains([]string{"http", "https", "ssh"}, u.Scheme)
}

// Locate reduces a clone URL, also one in scp's form, to "host/path" in lower
// case, without login, port or ".git". A repository's HTTP and SSH URLs give the
// same text on the usual forges. It is for matching hints, not for access control.
func Locate(rawURL string) string {
	if !strings.Contains(rawURL, "://") {
		rawURL = "ssh://" + strings.Replace(rawURL, ":", "/", 1)
	}
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return strings.ToLower(WebHost(u.Hostname()) + "/" + strings.TrimSuffix(strings.Trim(u.Path, "/"), ".git"))
}

// WebHost returns the site whose SSH a host serves on port 443, and any other host as it is.
func WebHost(host string) string {
	switch host = strings.ToLower(host); host {
	case "ssh.github.com":
		return "github.com"
	case "altssh.gitlab.com":
		return "gitlab.com"
	}
	return host
}
