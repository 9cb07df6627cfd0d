package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ggcr "github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// fetchToken asks the token server that the grant's challenge names.
func (g *grant) fetchToken(ctx context.Context, login Login) (*ggcr.Token, error) {
	realm, err := url.Parse(g.challenge.realm)
	if err != nil {
		return nil, noToken(g.repo, "its address is not a URL")
	}
	// The library refuses a token server on a private address unless it is the
	// registry. A private registry may well have one on another port or machine.
	trusted := g.origin.host
	if isLocal(g.origin.host) && isLocal(realm.Host) {
		trusted = realm.Host
	}
	registry, err := name.NewRegistry(trusted)
	if err != nil {
		return nil, err
	}
	auth := authn.FromConfig(authn.AuthConfig{
		Username:      login.Username,
		Password:      login.Password,
		IdentityToken: login.IdentityToken,
	})
	token, err := ggcr.Exchange(ctx, registry, auth, realmGuard{g, realm}, g.scopes(), &ggcr.Challenge{
		Scheme:     string(bearerScheme),
		Parameters: map[string]string{"realm": g.challenge.realm, "service": g.challenge.service},
		Insecure:   g.origin.scheme == "http" || g.client.opts.PlainHTTP,
	})
	if err != nil {
		return nil, g.tokenError(err)
	}
	return token, nil
}

// realmGuard keeps a login at its token server and off plain HTTP. It is a
// transport because the library follows redirects by itself.
type realmGuard struct {
	grant *grant
	realm *url.URL
}

func (t realmGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	client, repo, to := t.grant.client, t.grant.repo, originOf(req.URL)
	carriesLogin := req.Header.Get("Authorization") != "" || req.Body != nil // a refresh token is posted
	switch {
	case carriesLogin && !client.mayCarryLogin(to):
		return nil, unencrypted(repo, to)
	case carriesLogin && !mayShareLogin(t.realm, req.URL):
		return nil, noToken(repo, "it redirects the login to "+to.String())
	default:
		return client.opts.Transport.RoundTrip(req)
	}
}

// tokenError leaves out the token server's answer, which may hold a secret.
func (g *grant) tokenError(err error) error {
	if unsent, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("getting a token for %s: %w", g.repo, unsent.Err)
	}
	refusal, ok := errors.AsType[*ggcr.Error](err)
	if !ok {
		problem, _, _ := strings.Cut(err.Error(), ":\n")
		return noToken(g.repo, problem)
	}
	status := refusal.StatusCode
	if err := transport.StatusError(&http.Response{StatusCode: status, Request: refusal.Request}); err != nil {
		return err
	}
	switch {
	case status == http.StatusNotFound:
		return noRepository(g.repo)
	case isDenial(status):
		return g.denied(statusText(status))
	default:
		return noToken(g.repo, "it answers "+statusText(status))
	}
}

func noToken(repo Repository, problem string) error {
	return reason.New(reason.InvalidAnswer, "the token server gives no token for %s: %s", repo, problem).
		WithFix("check the realm that the registry is configured with").Err(nil)
}
