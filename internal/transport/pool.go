// Package transport is where every library gets its HTTP transport. It reuses
// connections, queues requests for each host, honours Retry-After, retries what
// is safe to repeat, and turns network failures into errors that say what to do.
package transport

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Options configure a [Pool].
type Options struct {
	// PerHost is how many requests may await an answer from one host; 0 selects
	// 16. Reading an answer's body does not count. A quarter as many again may be
	// repeats of unanswered reads.
	PerHost int
	// Patience is how long a host may stay silent, and how long one request may
	// go on retrying; 0 selects one minute.
	Patience time.Duration
	// OneShot makes a host that has failed fail later requests at once, so that
	// a single pass pays for it only once.
	OneShot bool
	// UserAgent is sent unless a request has its own; "" selects "tagtide".
	UserAgent string
	// Observe is told of each attempt. It must not block.
	Observe func(Exchange)
}

// Exchange is one attempt at a request.
type Exchange struct {
	Host, Method string
	// Status is 0 if there was no answer.
	Status int
	// Queued is the wait for the host's queue, and Took the wait for its answer.
	Queued, Took time.Duration
	// Remaining is the quota that the host says is left, or -1.
	Remaining int
}

// Config says how to reach hosts. Its zero value uses the system's roots and the
// environment's proxy.
type Config struct {
	// CA is added to the system's roots. Cert and Key are a client certificate.
	// All are PEM.
	CA, Cert, Key      []byte
	Proxy              *url.URL
	InsecureSkipVerify bool
}

// Pool hands out transports that share one queue and one back-off for each host.
type Pool struct {
	opts       Options
	standard   *roundTripper
	transports *lru.Cache[[sha256.Size]byte, *roundTripper]

	mu    sync.Mutex
	hosts map[string]*host
}

// NewPool returns an empty pool.
func NewPool(opts Options) *Pool {
	opts.PerHost = cmp.Or(opts.PerHost, 16)
	opts.Patience = cmp.Or(opts.Patience, time.Minute)
	opts.UserAgent = cmp.Or(opts.UserAgent, "tagtide")
	p := &Pool{opts: opts, hosts: map[string]*host{}}
	p.transports, _ = lru.New[[sha256.Size]byte, *roundTripper](1024) // fails only for a size below 1
	p.standard = p.newRoundTripper(&tls.Config{}, nil)
	return p
}

var processPool = sync.OnceValue(func() *Pool { return NewPool(Options{}) })

// Default returns the transport for callers that were given none.
func Default() http.RoundTripper { return processPool().Default() }

// Default returns the transport of the zero [Config].
func (p *Pool) Default() http.RoundTripper { return p.standard }

// Transport returns the transport for c. Equal configurations share connections.
//
// The transport retries GET and HEAD requests after a network failure or a server
// error, and while they go unanswered, and any request after a 429. It returns
// the last answer as it came, and a network failure as a [*HostError]. A body is
// the bytes that the server sent, whatever its Content-Encoding: see [Compressed].
func (p *Pool) Transport(c Config) (http.RoundTripper, error) {
	if len(c.CA)+len(c.Cert)+len(c.Key) == 0 && c.Proxy == nil && !c.InsecureSkipVerify {
		return p.standard, nil
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%x %x %x %v %t", c.CA, c.Cert, c.Key, c.Proxy, c.InsecureSkipVerify))
	if t, ok := p.transports.Get(key); ok {
		return t, nil
	}
	tlsConfig, err := c.tls()
	if err != nil {
		return nil, err
	}
	t := p.newRoundTripper(tlsConfig, c.Proxy)
	if earlier, ok, _ := p.transports.PeekOrAdd(key, t); ok {
		return earlier, nil
	}
	return t, nil
}

func (c Config) tls() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: c.InsecureSkipVerify}
	if len(c.CA) > 0 {
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, fmt.Errorf("reading the system's certificates: %w", err)
		}
		if !roots.AppendCertsFromPEM(c.CA) {
			return nil, errors.New("the CA holds no PEM certificate")
		}
		config.RootCAs = roots
	}
	if len(c.Cert)+len(c.Key) > 0 {
		pair, err := tls.X509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, fmt.Errorf("the client certificate and key are not a PEM pair: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (p *Pool) newRoundTripper(tlsConfig *tls.Config, proxy *url.URL) *roundTripper {
	connect := min(p.opts.Patience, 15*time.Second)
	next := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: connect}).DialContext,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   connect,
		ResponseHeaderTimeout: p.opts.Patience,
		ExpectContinueTimeout: time.Second,
		ForceAttemptHTTP2:     true,
		DisableCompression:    true,
		// Without pings, every request would go on using a connection that a
		// firewall has silently dropped.
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		MaxIdleConnsPerHost: 2 * p.opts.PerHost,
		IdleConnTimeout:     90 * time.Second,
	}
	t := &roundTripper{pool: p, next: next}
	if proxy != nil {
		next.Proxy = http.ProxyURL(proxy)
		t.route = " through " + proxy.Redacted()
	}
	fresh := next.Clone()
	fresh.DisableKeepAlives = true
	t.fresh = fresh
	return t
}

// host returns the state of the server that u names. A server reached through
// a proxy has a state of its own, so a dead proxy does not condemn it.
func (p *Pool) host(u *url.URL, route string) *host {
	key := u.Scheme + "://" + u.Host + route
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.hosts[key]
	if h == nil {
		h = newHost(u.Host, &p.opts)
		p.hosts[key] = h
	}
	return h
}
