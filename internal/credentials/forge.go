package credentials

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
)

// Forge is the way into the API of GitHub, GitLab or Gitea.
type Forge struct {
	// ID is equal for equal logins, certificates and proxies, within this process.
	ID        string
	Transport http.RoundTripper
	// Token caches and renews an App's token, so call it for each request.
	Token func(context.Context) (string, error)
}

const useGitHelpers = "asking Git's credential helpers for a token for pull requests instead"

// Forge returns the login for a template's pull requests on repo. With no Secret
// named it borrows the repository's own login, but never from another namespace:
// whoever names the forge's address gets to see the token.
func (r *Resolver) Forge(
	ctx context.Context, lookup objects.Lookup, template *v1alpha1.PullRequestTemplate, repo *sourcev1.GitRepository,
) (Forge, error) {
	namespace, secretName := template.Namespace, nameOf(template.Spec.SecretRef)
	var spec sourcev1.GitRepositorySpec
	if repo.Namespace == namespace {
		spec = repo.Spec
	}
	s := r.in(lookup, namespace)
	login, err := s.optionalSecret(ctx, cmp.Or(secretName, nameOf(spec.SecretRef)), useGitHelpers)
	if err != nil {
		return Forge{}, err
	}
	certs := login
	if login.bytes("ca.crt", "caFile", "tls.crt") == nil {
		if certs, err = s.optionalSecret(ctx, nameOf(spec.SecretRef), useGit); err != nil {
			return Forge{}, err
		}
	}
	via, err := s.route(ctx, certs, spec.ProxySecretRef, false)
	if err != nil {
		return Forge{}, err
	}
	if secretName == "" && login.bytes(appID) != nil && hostOf(r.GitURL(spec.URL)) != hostOf(spec.URL) {
		login = secret{} // the App's token is for the original host alone
	}
	if login.bytes(appID) != nil {
		issue, err := r.appToken(login, via)
		return Forge{ID: fingerprint("forge", login.id(), via.id), Transport: via.transport, Token: issue}, err
	}
	token := login.line("token", "bearerToken")
	if login.bytes("identity") == nil { // else the password is a key's passphrase
		token = cmp.Or(token, login.line("password"))
	}
	if u, err := url.Parse(r.GitURL(spec.URL)); err == nil && !login.found() {
		token, _ = u.User.Password()
	}
	switch {
	case token == "" && secretName != "" && login.found():
		return Forge{}, fmt.Errorf(`%s has no "token"; it needs that key, or a GitHub App's keys`, login.name)
	case token == "" && r.opts.HostLogins:
		return r.helpedForge(r.GitURL(repo.Spec.URL), template.Spec.Address, via)
	case token == "":
		return Forge{}, errNoForgeToken
	}
	return Forge{
		ID: fingerprint("forge", processKey, token, via.id), Transport: via.transport,
		Token: func(context.Context) (string, error) { return token, nil },
	}, nil
}

func hostOf(gitURL string) string {
	host, _, _ := strings.Cut(git.Locate(gitURL), "/")
	return host
}

var errNoForgeToken = errors.New("there is no token for pull requests; " +
	`set secretRef to a Secret with the key "token", or with a GitHub App's keys`)

// helpedForge takes the token from Git's credential helpers. It asks them only
// about the site that will see it.
func (r *Resolver) helpedForge(gitURL, address string, via route) (Forge, error) {
	site, err := url.Parse(gitURL)
	if err != nil {
		return Forge{}, errNoForgeToken
	}
	if site.Scheme == "ssh" {
		site = &url.URL{Scheme: "https", Host: git.WebHost(site.Hostname()), Path: site.Path}
	}
	if api, err := url.Parse(address); err == nil && address != "" {
		isSitesOwn := api.Scheme == site.Scheme && (api.Host == site.Host || api.Host == "api."+site.Host)
		if !isSitesOwn {
			site = api
		}
	}
	if !r.lendsHostLogins(via.plain(site.Scheme == "http")) {
		return Forge{}, errNoForgeToken
	}
	r.notice(useGitHelpers, "no Secret has a token for %s: %s", site.Host, useGitHelpers)
	helped := &token[string]{timeout: time.Minute, fetch: func(ctx context.Context) (string, time.Duration, error) {
		if password := git.CredentialFill(ctx, site).Password; password != "" {
			return password, 5 * time.Minute, nil
		}
		return "", 0, errNoForgeToken
	}}
	return Forge{
		ID:        fingerprint("helped", processKey, site.String(), via.id),
		Transport: via.transport,
		Token:     helped.get,
	}, nil
}
