package registry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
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
	// PlainHTTP permits registries that do not speak HTTPS. Those on loopback need
	// no permission, nor do those on private addresses as long as they are sent no
	// login. HTTPS is always tried first.
	PlainHTTP bool
	// Mirrors are asked in place of the registries that they replace. Login is
	// then asked for the mirror's repository, and never for the one that it replaces.
	Mirrors Mirrors
}

// Client talks to registries under one set of logins. It remembers how each
// registry authenticates, and its tokens, so keep it. It is safe for concurrent use.
type Client struct {
	opts Options

	mu     sync.Mutex
	habits map[string]habits
	// challenges holds what a new grant of each origin starts from.
	challenges map[origin]challenge
	grants     map[grantKey]*grant
}

// habits are what a registry's earlier answers showed.
type habits struct {
	// scheme is "" until the registry has answered.
	scheme          string
	refusesPageSize bool
}

// New returns a client.
func New(opts Options) *Client {
	if opts.Transport == nil {
		opts.Transport = transport.Default()
	}
	opts.Transport = transport.Compressed(opts.Transport) // blobs opt out
	return &Client{
		opts:       opts,
		habits:     map[string]habits{},
		challenges: map[origin]challenge{},
		grants:     map[grantKey]*grant{},
	}
}

// Repository returns the repository as this client reaches it. It sends nothing.
func (c *Client) Repository(repo Repository) *Remote {
	return &Remote{client: c, name: repo, repo: c.opts.Mirrors.Repository(repo), actions: "pull"}
}

func (c *Client) habitsOf(host string) habits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.habits[host]
}

func (c *Client) learn(host string, change func(*habits)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.habits[host]
	change(&known)
	c.habits[host] = known
}

// Remote is one repository in a registry.
type Remote struct {
	client *Client
	// name is what the repository is called, and repo what is asked: that, or its mirror.
	name, repo Repository
	// actions is the access that tokens are asked for.
	actions string
}

// Repository returns the repository's name, also where a mirror is asked for it.
func (r *Remote) Repository() Repository { return r.name }

// do sends req and follows its redirects. The answer may have any status. A
// request to the registry itself goes by the scheme that it speaks, whatever its
// URL says. There is no ping: the request itself finds out.
func (r *Remote) do(req *http.Request) (*http.Response, error) {
	c, host := r.client, r.repo.host
	if !isAt(req.URL, host) {
		return r.send(req, req.URL.Scheme)
	}
	mirror, _ := c.opts.Mirrors.at(host)
	if scheme := cmp.Or(mirror.scheme, c.habitsOf(host).scheme); scheme != "" {
		return r.send(req, scheme)
	}
	resp, err := r.send(req, "https")
	// What fails after an answer is a token server or the target of a redirect.
	speaksHTTPS := c.habitsOf(host).scheme == "https"
	if err == nil || speaksHTTPS || req.Context().Err() != nil {
		return resp, err
	}
	if !mayFallBack(host, c.opts.PlainHTTP, err) {
		return nil, err
	}
	return r.send(req, "http")
}

// mayFallBack reports whether a failure of HTTPS leaves plain HTTP to try. A bad
// certificate never does.
func mayFallBack(host string, permitted bool, err error) bool {
	if !permitted && !isLocal(host) {
		return false
	}
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, context.DeadlineExceeded) {
		return !hasPort(host) // only then is there another listener to try
	}
	// A server or proxy that cannot make sense of TLS may just hang up.
	why, _ := reason.Of(err)
	return errors.Is(err, http.ErrSchemeMismatch) || transport.IsPlainHTTP(err) || why.Code == reason.HostUnreachable
}

func (r *Remote) send(original *http.Request, scheme string) (*http.Response, error) {
	req, err := replay(original)
	if err != nil {
		return nil, err
	}
	req.URL.Scheme = scheme
	resp, err := follow(authenticator{remote: r, first: req.URL}, req)

	suspect := err != nil || resp.StatusCode == http.StatusBadRequest
	if suspect && scheme == "http" && isAt(req.URL, r.repo.host) {
		r.client.learn(r.repo.host, func(h *habits) { h.scheme = "" }) // it may have been given a certificate since
	}
	return resp, err
}

// replay returns a copy of req whose body is at its start, if it can be rewound.
func replay(req *http.Request) (*http.Request, error) {
	again := req.Clone(req.Context())
	if req.GetBody == nil {
		return again, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	again.Body = body
	return again, nil
}

// follow sends req and follows its redirects. It keeps their URLs, which may be
// signed, out of the error.
func follow(via http.RoundTripper, req *http.Request) (*http.Response, error) {
	client := http.Client{Transport: via, CheckRedirect: checkRedirect}
	resp, err := client.Do(req)
	return resp, withoutURL(err)
}

func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}
