package registry

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/tagtide/tagtide/internal/transport"
)

// authenticator answers the challenges that one request meets. It lies beneath
// the following of redirects, so each host on the way has a grant of its own.
// The registry's is made from the login. Any other is anonymous, which is how
// gateways in front of public registries work.
type authenticator struct {
	remote *Remote
	// first is the request's URL before any redirect.
	first *url.URL
}

// RoundTrip sends req with its grant, and again if that is refused.
func (a authenticator) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	g := a.remote.grantAt(req.URL, a.isRegistry(req.URL))
	sent, err := g.authorization(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := a.send(req, sent)
	if err != nil || !isDenial(resp.StatusCode) {
		return resp, err
	}

	asked := parseChallenge(resp.Header)
	mayHelp := asked.scheme != "" || sent != "" // ECR answers an expired login with a bare 403
	canReplay := req.Body == nil || req.GetBody != nil
	if !mayHelp || !canReplay {
		return resp, nil
	}
	// Harbor offers tokens only to a request that has no Authorization.
	if asked.scheme == basicScheme && strings.HasPrefix(sent, bearerPrefix) {
		return a.startOver(req, resp, g, sent)
	}
	return a.answer(req, resp, g, asked, sent)
}

// startOver learns the challenge from a request with no Authorization, and answers that.
func (a authenticator) startOver(
	req *http.Request, denial *http.Response, g *grant, refused string,
) (*http.Response, error) {
	// An unread answer would hold on to its connection.
	if _, err := buffer(denial, "the answer of "+req.URL.Host, maxManifestBytes); err != nil {
		return nil, err
	}
	bare, err := a.send(req, "")
	if err != nil {
		return nil, err
	}
	transport.Discard(bare) // what a stranger may see says nothing of what the login may
	return a.answer(req, denial, g, parseChallenge(bare.Header), refused)
}

// answer sends req with a new Authorization. If there is none, the denial stands.
func (a authenticator) answer(
	req *http.Request, denial *http.Response, g *grant, asked challenge, refused string,
) (*http.Response, error) {
	fresh, err := g.replace(req.Context(), refused, asked)
	if err == nil && fresh == refused {
		return denial, nil
	}
	transport.Discard(denial)
	if err != nil {
		return nil, err
	}
	return a.send(req, fresh)
}

// isRegistry reports whether u is the registry that the login is for.
func (a authenticator) isRegistry(u *url.URL) bool {
	return isAt(a.first, a.remote.repo.host) && mayShareLogin(a.first, u)
}

func (a authenticator) send(original *http.Request, authorization string) (*http.Response, error) {
	req, err := replay(original)
	if err != nil {
		return nil, err
	}
	if a.isRegistry(req.URL) {
		req.Header.Del("Authorization") // oras copies that of the request before
	}
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	client := a.remote.client
	resp, err := client.opts.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	resp.Request = req
	isRedirected := req.Response != nil
	if !isRedirected && a.isRegistry(req.URL) {
		client.learn(a.remote.repo.host, func(h *habits) { h.scheme = req.URL.Scheme })
	}
	return resp, nil
}

func isDenial(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}
