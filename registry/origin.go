package registry

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const maxRedirects = 10

// origin is a server, and the scheme by which it is reached.
type origin struct {
	scheme, host string
}

func originOf(u *url.URL) origin {
	return origin{scheme: u.Scheme, host: canonicalHost(u.Scheme, u.Host)}
}

func (o origin) String() string { return o.scheme + "://" + o.host }

// isConfidential reports whether nobody on the way to o can read a request.
func (o origin) isConfidential() bool {
	return o.scheme == "https" || isLoopback(o.host)
}

// canonicalHost leaves out the scheme's default port.
func canonicalHost(scheme, host string) string {
	defaultPort := ":443"
	if scheme == "http" {
		defaultPort = ":80"
	}
	return strings.ToLower(strings.TrimSuffix(host, defaultPort))
}

// isAt reports whether u is at host, where a default port may be left out.
func isAt(u *url.URL, host string) bool {
	return canonicalHost(u.Scheme, u.Host) == canonicalHost(u.Scheme, host)
}

// mayShareLogin reports whether a login for one URL may go to another: not to
// another host or port, nor from HTTPS to HTTP. Go's own rule admits subdomains.
func mayShareLogin(from, to *url.URL) bool {
	downgrades := from.Scheme == "https" && to.Scheme != "https"
	return isAt(to, from.Host) && !downgrades
}

func checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return fmt.Errorf("%s redirects in a loop", via[0].URL.Host)
	}
	req.Header.Del("Referer") // its query may be a signature
	if !mayShareLogin(via[0].URL, req.URL) {
		req.Header.Del("Authorization")
	}
	return nil
}

func hasPort(host string) bool {
	_, _, err := net.SplitHostPort(host)
	return err == nil
}

func hostname(host string) string { return (&url.URL{Host: host}).Hostname() }

// isLoopback leaves out "*.localhost", which DNS may resolve to any address.
func isLoopback(host string) bool {
	name := hostname(host)
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.IsLoopback()
	}
	return name == "localhost"
}

// isLocal reports whether a host is on loopback or on a private network.
func isLocal(host string) bool {
	name := hostname(host)
	if addr, err := netip.ParseAddr(name); err == nil && addr.IsPrivate() {
		return true
	}
	return isLoopback(host) || strings.HasSuffix(name, ".localhost")
}
