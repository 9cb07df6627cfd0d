package credentials

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/transport"
)

// GitURL returns the replacement that Options.GitURLs has for a repository, or
// address itself. Scheme, login, case and ".git" play no part in the match.
func (r *Resolver) GitURL(address string) string {
	for _, old := range slices.Sorted(maps.Keys(r.opts.GitURLs)) {
		if gitName(old) == gitName(address) {
			return fromSCP(r.opts.GitURLs[old])
		}
	}
	return address
}

// CheckGitURLs fails if an entry of Options.GitURLs replaces none of addresses:
// a misspelt one would send a trial's commits to the real repository.
func (r *Resolver) CheckGitURLs(addresses []string) error {
	for _, old := range slices.Sorted(maps.Keys(r.opts.GitURLs)) {
		if !slices.ContainsFunc(addresses, func(a string) bool { return gitName(a) == gitName(old) }) {
			return fmt.Errorf("--git-url %s matches no GitRepository; their URLs are: %s",
				transport.Redact(old), transport.Redact(strings.Join(addresses, ", ")))
		}
	}
	return nil
}

var scpForm = regexp.MustCompile(`^([\w.-]+@[\w.-]+):/?(.*)$`)

// fromSCP turns git@host:path, which forges offer for copying, into a URL.
func fromSCP(address string) string { return scpForm.ReplaceAllString(address, "ssh://$1/$2") }

func gitName(address string) string {
	u, err := url.Parse(fromSCP(address))
	if err != nil {
		return address
	}
	host := strings.TrimSuffix(strings.TrimSuffix(u.Host, ":22"), ":443")
	return strings.ToLower(host + strings.TrimSuffix(strings.TrimRight(u.Path, "/"), ".git"))
}
