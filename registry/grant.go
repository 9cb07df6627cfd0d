package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// tokenLife is the protocol's default for a token that states none.
	tokenLife = time.Minute
	// loginLife is how long a password is sent before Options.Login is asked again.
	loginLife = 5 * time.Minute

	bearerPrefix = "Bearer "
)

// grantKey holds the scheme too: anyone on the way can write a challenge that
// comes over plain HTTP, so it must never say where a login goes under HTTPS.
type grantKey struct {
	origin  origin
	repo    Repository
	actions string
	// usesLogin is false for a host that the registry only points at.
	usesLogin bool
}

// grant is the Authorization header for one kind of access to one repository.
type grant struct {
	grantKey
	client *Client
	// hasLogin says whether the last header was made from a login.
	hasLogin atomic.Bool

	// lock guards the fields below, and is held while they are renewed.
	lock *semaphore.Weighted
	// challenge is zero if requests go without a header, to be told one.
	challenge challenge
	header    string
	renewAt   time.Time
	used      bool
}

// grantAt returns the repository's grant at the server that u names.
func (r *Remote) grantAt(u *url.URL, usesLogin bool) *grant {
	c := r.client
	key := grantKey{origin: originOf(u), repo: r.repo, actions: r.actions, usesLogin: usesLogin}
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.grants[key]
	if g == nil {
		g = &grant{grantKey: key, client: c, lock: semaphore.NewWeighted(1)}
		c.grants[key] = g
	}
	return g
}

// authorization returns the header to send, or "" for none. It renews one that is
// about to run out.
func (g *grant) authorization(ctx context.Context) (string, error) {
	if g.lock.Acquire(ctx, 1) != nil {
		return "", context.Cause(ctx)
	}
	defer g.lock.Release(1)
	if !g.used && g.usesLogin {
		g.challenge = g.client.likelyChallenge(g.origin) // saves each repository a 401
	}
	g.used = true
	return g.current(ctx)
}

// replace takes note of a challenge, which may be zero, and returns the header to
// try in place of refused. Of many requests refused together, only one renews it.
func (g *grant) replace(ctx context.Context, refused string, asked challenge) (string, error) {
	if g.lock.Acquire(ctx, 1) != nil {
		return "", context.Cause(ctx)
	}
	defer g.lock.Release(1)
	if asked.scheme != "" {
		g.challenge = asked
		if g.usesLogin {
			g.client.noteChallenge(g.origin, asked)
		}
	}
	if g.header == refused {
		g.renewAt = time.Time{}
	}
	return g.current(ctx)
}

// current returns a header that is good for a while. The caller holds the lock.
func (g *grant) current(ctx context.Context) (string, error) {
	start := time.Now()
	if g.challenge.scheme == "" || start.Before(g.renewAt) {
		return g.header, nil
	}
	header, life, err := g.issue(ctx)
	if err != nil {
		// The token server may have moved, and only the registry can say where.
		g.challenge = challenge{}
		g.header = ""
		return "", err
	}
	margin := min(life/10, 30*time.Second)
	g.header = header
	g.renewAt = start.Add(life - margin)
	return header, nil
}

// issue makes a header that answers the challenge, and says how long it lasts.
func (g *grant) issue(ctx context.Context) (string, time.Duration, error) {
	login, err := g.login(ctx)
	if err != nil {
		return "", 0, err
	}
	switch {
	case login.RegistryToken != "":
		return bearerPrefix + login.RegistryToken, loginLife, nil
	case g.challenge.scheme == bearerScheme:
		token, err := g.fetchToken(ctx, login)
		if err != nil {
			return "", 0, err
		}
		life := cmp.Or(time.Duration(token.ExpiresIn)*time.Second, tokenLife)
		return bearerPrefix + cmp.Or(token.AccessToken, token.Token), life, nil
	case login == Login{}:
		return "", loginLife, nil
	default:
		pair := login.Username + ":" + login.Password
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)), loginLife, nil
	}
}

// login returns the login to answer with, and refuses one that could be overheard.
func (g *grant) login(ctx context.Context) (Login, error) {
	lookUp := g.client.opts.Login
	if lookUp == nil || !g.usesLogin {
		return Login{}, nil
	}
	login, err := lookUp(ctx, g.repo)
	if err != nil {
		return Login{}, fmt.Errorf("getting a login for %s: %w", g.repo.host, err)
	}
	hasLogin := login != Login{}
	g.hasLogin.Store(hasLogin)
	if hasLogin && !g.client.mayCarryLogin(g.origin) {
		return Login{}, unencrypted(g.repo, g.origin)
	}
	return login, nil
}

// scopes returns what to ask a token for. The challenge's come first, since a
// proxy may know the repository by another name.
func (g *grant) scopes() []string {
	scopes := strings.Fields(g.challenge.scope)
	own := "repository:" + g.repo.path + ":" + g.actions
	if g.usesLogin && !slices.Contains(scopes, own) {
		scopes = append(scopes, own)
	}
	return scopes
}

func (c *Client) mayCarryLogin(to origin) bool {
	return to.isConfidential() || c.opts.PlainHTTP || c.opts.Mirrors.isPlain(to.host)
}

func (c *Client) likelyChallenge(at origin) challenge {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.challenges[at]
}

// noteChallenge keeps a challenge for the origin's other repositories. One that
// asks for a password does not get theirs sent to a registry that has tokens.
func (c *Client) noteChallenge(at origin, asked challenge) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if asked.scheme == basicScheme && c.challenges[at].scheme == bearerScheme {
		return
	}
	asked.scope = ""
	c.challenges[at] = asked
}
