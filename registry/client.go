package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// Login authenticates to a registry. The zero Login is anonymous.
type Login struct {
	Username, Password string
	// IdentityToken is an OAuth refresh token, exchanged at the token server.
	IdentityToken string
	// RegistryToken is sent to the registry as it is.
	RegistryToken string
}

// Options configure a [Client].
type Options struct {
	// Transport carries the requests; nil selects one that limits requests per
	// host, honours Retry-After and retries.
	Transport http.RoundTripper
	// Login is asked only once a registry wants one, and again whenever that has
	// run out. nil is anonymous.
	Login func(context.Context, Repository) (Login, error)
	// PlainHTTP permits registries that do not speak HTTPS. Those on loopback and
	// private addresses need no permission. HTTPS is always tried first.
	PlainHTTP bool
}

// Client talks to registries under one set of logins. It remembers how each
// registry authenticates, and its tokens, so keep it. It is safe for concurrent use.
type Client struct {
	opts Options
	http *http.Client

	mu        sync.Mutex
	endpoints map[string]endpoint
	grants    map[grantKey]*grant
}

// endpoint is what a registry's earlier answers showed.
type endpoint struct {
	scheme    string
	challenge challenge
}

// New returns a client.
func New(opts Options) *Client {
	if opts.Transport == nil {
		opts.Transport = transport.Default()
	}
	return &Client{
		opts:      opts,
		http:      &http.Client{Transport: opts.Transport, CheckRedirect: checkRedirect},
		endpoints: map[string]endpoint{},
		grants:    map[grantKey]*grant{},
	}
}

// Repository returns the repository as this client reaches it. It sends nothing.
func (c *Client) Repository(repo Repository) *Remote {
	return &Remote{client: c, repo: repo, actions: "pull"}
}

func (c *Client) endpoint(host string) endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.endpoints[host]
}

func (c *Client) learn(host string, change func(*endpoint)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.endpoints[host]
	change(&e)
	c.endpoints[host] = e
}

// Remote is one repository in a registry.
type Remote struct {
	client *Client
	repo   Repository
	// actions is the access that tokens are asked for.
	actions string
}

// Repository returns the repository's name.
func (r *Remote) Repository() Repository { return r.repo }

// url returns the address of a resource of the repository. Its scheme is settled
// when it is sent.
func (r *Remote) url(resource string) string {
	return "https://" + r.repo.host + "/v2/" + r.repo.path + "/" + resource
}

// get sends a request without a body. The answer may have any status.
func (r *Remote) get(ctx context.Context, method, address, accept string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	if accept != "" {
		req.Header.Set("Accept", accept)
	}
	return r.do(req)
}

// do sends req with the repository's login, and once more if the registry
// answers with a challenge. It never pings: the request itself finds out.
func (r *Remote) do(req *http.Request) (*http.Response, error) {
	if !sameHost(req.URL, r.repo.host) {
		return send(r.client.http, req)
	}
	ctx := req.Context()
	sent, err := r.authorization(ctx, "")
	if err != nil {
		return nil, err
	}
	resp, err := r.sendOwn(req, sent)
	if err != nil || resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	asked := parseChallenge(resp.Header)
	if !sameHost(resp.Request.URL, r.repo.host) {
		return r.followChallenge(resp, asked)
	}
	// ECR answers an expired login with a bare 403.
	if asked.scheme == "" && sent == "" || req.Body != nil && req.GetBody == nil {
		return resp, nil
	}
	fresh, err := r.answer(ctx, asked, sent)
	if err == nil && fresh == sent {
		return resp, nil
	}
	transport.Discard(resp)
	if err != nil {
		return nil, err
	}
	return r.sendOwn(req, fresh)
}

// sendOwn sends req to the registry itself, by the scheme that it speaks.
func (r *Remote) sendOwn(req *http.Request, authorization string) (*http.Response, error) {
	c, host := r.client, r.repo.host
	known := c.endpoint(host).scheme
	scheme := "https"
	if known != "" {
		scheme = known
	}
	resp, err := c.sendAs(req, scheme, authorization)
	if known == "" && c.mayFallBack(host, err) && req.Context().Err() == nil {
		scheme = "http"
		resp, err = c.sendAs(req, scheme, authorization)
	}
	switch {
	case scheme == "http" && (err != nil || resp.StatusCode == http.StatusBadRequest):
		scheme = "" // it may have been given a certificate since
	case err != nil:
		scheme = known
	}
	if scheme != known {
		c.learn(host, func(e *endpoint) { e.scheme = scheme })
	}
	return resp, err
}

// mayFallBack reports whether a failure of HTTPS leaves plain HTTP to try. A bad
// certificate never does.
func (c *Client) mayFallBack(host string, err error) bool {
	if err == nil || !c.opts.PlainHTTP && !isLocal(host) {
		return false
	}
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, context.DeadlineExceeded) {
		return hostname(host) == host // only without a port is there another listener to try
	}
	// A server or proxy that cannot make sense of TLS may just hang up.
	why, _ := reason.Of(err)
	return errors.Is(err, http.ErrSchemeMismatch) || transport.IsPlainHTTP(err) || why.Code == reason.HostUnreachable
}

func (c *Client) sendAs(original *http.Request, scheme, authorization string) (*http.Response, error) {
	req := original.Clone(original.Context())
	req.URL.Scheme = scheme
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	if req.GetBody != nil {
		var err error
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	return send(c.http, req)
}

// send keeps the request's URL, which may be signed, out of the error.
func send(client *http.Client, req *http.Request) (*http.Response, error) {
	resp, err := client.Do(req)
	return resp, withoutURL(err)
}

func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// checkRedirect keeps a login from following a redirect to another host or port,
// or from HTTPS to HTTP. The standard rule would send it to subdomains.
func checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return fmt.Errorf("%s redirects in a loop", via[0].URL.Host)
	}
	req.Header.Del("Referer") // its query may be a signature
	if !mayShareLogin(via[0].URL, req.URL) {
		req.Header.Del("Authorization")
	}
	return nil
}

func mayShareLogin(from, to *url.URL) bool {
	return sameHost(to, from.Host) && (to.Scheme == from.Scheme || to.Scheme == "https")
}

// sameHost reports whether u is at host, where a default port may be left out.
func sameHost(u *url.URL, host string) bool {
	port := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return strings.EqualFold(strings.TrimSuffix(u.Host, port), strings.TrimSuffix(host, port))
}
