package credentials

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/transport"
)

// GitURL returns the replacement that Options.GitURLs has for a repository, or
// address itself. Scheme, login, case and ".git" play no part in the match.
func (r *Resolver) GitURL(address string) string {
	for _, old := range slices.Sorted(maps.Keys(r.opts.GitURLs)) {
		if git.SameRepository(old, address) {
			return fromSCP(r.opts.GitURLs[old])
		}
	}
	return address
}

// CheckGitURLs fails if an entry of Options.GitURLs replaces none of addresses:
// a misspelt one would send a trial's commits to the real repository.
func (r *Resolver) CheckGitURLs(addresses []string) error {
	for _, old := range slices.Sorted(maps.Keys(r.opts.GitURLs)) {
		if !slices.ContainsFunc(addresses, func(a string) bool { return git.SameRepository(a, old) }) {
			return fmt.Errorf("--git-url %s matches no GitRepository; their URLs are: %s",
				transport.Redact(old), transport.Redact(strings.Join(addresses, ", ")))
		}
	}
	return nil
}

var scpForm = regexp.MustCompile(`^([\w.-]+@[\w.-]+):/?(.*)$`)

// fromSCP turns git@host:path, which forges offer for copying, into a URL.
func fromSCP(address string) string { return scpForm.ReplaceAllString(address, "ssh://$1/$2") }
