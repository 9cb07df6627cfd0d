package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ggcr "github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	// tokenLife is the protocol's default for a token that states none.
	tokenLife = time.Minute
	// loginLife is how long a password is sent before Options.Login is asked again.
	loginLife = 5 * time.Minute
)

// challenge is a WWW-Authenticate header.
type challenge struct {
	scheme, realm, service, scope string
}

var challengeParameter = regexp.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))`)

// parseChallenge returns the bearer challenge if there is one, else the basic one.
func parseChallenge(h http.Header) challenge {
	var c challenge
	for _, value := range h.Values("Www-Authenticate") {
		scheme, parameters, _ := strings.Cut(strings.TrimSpace(value), " ")
		switch strings.ToLower(scheme) {
		case "basic":
			c.scheme = "basic"
		case "bearer":
			values := map[string]string{}
			for _, m := range challengeParameter.FindAllStringSubmatch(parameters, -1) {
				key := strings.ToLower(m[1])
				values[key] = cmp.Or(values[key], m[2], m[3])
			}
			return challenge{scheme: "bearer", realm: values["realm"], service: values["service"], scope: values["scope"]}
		}
	}
	return c
}

type grantKey struct {
	repo    Repository
	actions string
}

// grant is the Authorization header for one repository and kind of access.
type grant struct {
	// lock is held, by sending, to use the fields and while renewing them.
	lock    chan struct{}
	header  string
	renewAt time.Time
	// scope is what the registry asked for, which a proxy may name differently.
	scope     string
	anonymous bool
}

// lockGrant returns the repository's grant. Unless it fails, the caller must unlock.
func (r *Remote) lockGrant(ctx context.Context) (*grant, error) {
	c, key := r.client, grantKey{r.repo, r.actions}
	c.mu.Lock()
	g := c.grants[key]
	if g == nil {
		g = &grant{lock: make(chan struct{}, 1), anonymous: true}
		c.grants[key] = g
	}
	c.mu.Unlock()
	select {
	case g.lock <- struct{}{}:
		return g, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (g *grant) unlock() { <-g.lock }

// authorization returns the header to send, or "" for none. It renews one that is
// about to run out, or that equals refused.
func (r *Remote) authorization(ctx context.Context, refused string) (string, error) {
	e := r.client.endpoint(r.repo.host)
	if e.challenge.scheme == "" {
		return "", nil
	}
	g, err := r.lockGrant(ctx)
	if err != nil {
		return "", err
	}
	defer g.unlock()
	if g.header == refused || !time.Now().Before(g.renewAt) {
		g.renewAt = time.Time{}
		if err := r.renew(ctx, g, e); err != nil {
			return "", err
		}
	}
	return g.header, nil
}

// answer takes note of a challenge, and returns the header to try in place of refused.
func (r *Remote) answer(ctx context.Context, asked challenge, refused string) (string, error) {
	if asked.scheme != "" {
		r.client.learn(r.repo.host, func(e *endpoint) { e.challenge = asked })
		g, err := r.lockGrant(ctx)
		if err != nil {
			return "", err
		}
		g.scope = asked.scope
		g.unlock()
	}
	return r.authorization(ctx, refused)
}

func (r *Remote) renew(ctx context.Context, g *grant, e endpoint) error {
	var login Login
	if get := r.client.opts.Login; get != nil {
		var err error
		if login, err = get(ctx, r.repo); err != nil {
			return fmt.Errorf("getting a login for %s: %w", r.repo.host, err)
		}
	}
	start, life := time.Now(), loginLife
	g.anonymous = login == Login{}
	switch {
	case login.RegistryToken != "":
		g.header = "Bearer " + login.RegistryToken
	case e.challenge.scheme == "bearer":
		scopes := []string{"repository:" + r.repo.path + ":" + r.actions}
		if g.scope != "" && g.scope != scopes[0] {
			scopes = append(strings.Fields(g.scope), scopes...)
		}
		token, err := r.token(ctx, r.repo.host, e, login, scopes)
		if err != nil {
			return err
		}
		g.header = "Bearer " + cmp.Or(token.AccessToken, token.Token)
		life = cmp.Or(time.Duration(token.ExpiresIn)*time.Second, tokenLife)
	case g.anonymous:
		g.header = ""
	default:
		g.header = "Basic " + base64.StdEncoding.EncodeToString([]byte(login.Username+":"+login.Password))
	}
	g.renewAt = start.Add(life - min(life/10, 30*time.Second))
	return nil
}

// token asks the token server that host names in its challenge.
func (r *Remote) token(ctx context.Context, host string, e endpoint, login Login, scopes []string) (*ggcr.Token, error) {
	// The library refuses a token server on a private address unless it is the
	// registry. A private registry may well have one on another port or machine.
	trusted := host
	if realm, err := url.Parse(e.challenge.realm); err == nil && isLocal(host) && isLocal(realm.Host) {
		trusted = realm.Host
	}
	registry, err := name.NewRegistry(trusted)
	if err != nil {
		return nil, err
	}
	auth := authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken})
	token, err := ggcr.Exchange(ctx, registry, auth, r.client.opts.Transport, scopes, &ggcr.Challenge{
		Scheme:     "bearer",
		Parameters: map[string]string{"realm": e.challenge.realm, "service": e.challenge.service},
		Insecure:   e.scheme == "http" || r.client.opts.PlainHTTP,
	})
	if err == nil {
		return token, nil
	}
	return nil, r.tokenError(err, login == Login{})
}

// tokenError leaves out the token server's answer, which may hold a secret.
func (r *Remote) tokenError(err error, anonymous bool) error {
	if unsent, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("getting a token for %s: %w", r.repo, unsent.Err)
	}
	problem, _, _ := strings.Cut(err.Error(), ":\n")
	if refusal, ok := errors.AsType[*ggcr.Error](err); ok {
		status := refusal.StatusCode
		switch failing := transport.StatusError(&http.Response{StatusCode: status, Request: refusal.Request}); {
		case failing != nil:
			return failing
		case status == http.StatusNotFound:
			return r.noRepository()
		case status == http.StatusUnauthorized || status == http.StatusForbidden:
			return r.denied(statusText(status), anonymous)
		}
		problem = "it answers " + statusText(status)
	}
	return reason.New(reason.InvalidAnswer, "the token server gives no token for %s: %s", r.repo, problem).
		WithFix("check the realm that the registry is configured with").Err(nil)
}

// followChallenge answers, anonymously, the challenge of a host that the registry
// redirected to. Gateways in front of public registries work that way.
func (r *Remote) followChallenge(resp *http.Response, asked challenge) (*http.Response, error) {
	req := resp.Request
	if asked.scheme != "bearer" || req.Body != nil {
		return resp, nil
	}
	transport.Discard(resp)
	e := endpoint{scheme: req.URL.Scheme, challenge: asked}
	token, err := r.token(req.Context(), req.URL.Host, e, Login{}, strings.Fields(asked.scope))
	if err != nil {
		return nil, err
	}
	return r.client.sendAs(req, req.URL.Scheme, "Bearer "+cmp.Or(token.AccessToken, token.Token))
}

// isAnonymous reports whether the repository was last asked without a login.
func (r *Remote) isAnonymous(ctx context.Context) bool {
	g, err := r.lockGrant(ctx)
	if err != nil {
		return false
	}
	defer g.unlock()
	return g.anonymous
}
