package registry

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// asked returns address itself, or else its mirror's URL.
func (h *HelmRepository) asked(address *url.URL) *url.URL {
	mirror := h.opts.Mirrors.url(address)
	if mirror == address {
		return address
	}
	given, _ := h.opts.Mirrors.at(mirror.Host)
	if given.scheme == "" && isAt(address, mirror.Host) {
		mirror.Scheme = address.Scheme
	}
	if h.isMirror(mirror) && mirror.RawQuery == h.base.RawQuery {
		mirror.RawQuery = "" // it may be the repository's signature
	}
	return mirror
}

// isMirror is false on the repository's own host, whose login is the repository's.
func (h *HelmRepository) isMirror(address *url.URL) bool {
	return h.opts.Mirrors.Has(address.Host) && !isAt(address, h.base.Host)
}

// sendToMirror treats a mirror that was given with no scheme as a registry is
// treated: it tries HTTPS first.
func (h *HelmRepository) sendToMirror(req *http.Request) (*http.Response, error) {
	resp, err := h.sendWithMirrorLogin(req.Clone(req.Context()))
	given, _ := h.opts.Mirrors.at(req.URL.Host)
	schemeIsOpen := given.scheme == "" && req.URL.Scheme == "https"
	if err == nil || !schemeIsOpen || !mayFallBack(req.URL.Host, h.base.Scheme == "http", err) {
		return resp, err
	}
	plain := req.Clone(req.Context())
	plain.URL.Scheme = "http"
	return h.sendWithMirrorLogin(plain)
}

func (h *HelmRepository) sendWithMirrorLogin(req *http.Request) (*http.Response, error) {
	host := req.URL.Host
	mayCarryLogin := originOf(req.URL).isConfidential() || h.opts.Mirrors.isPlain(host)
	if h.opts.MirrorLogin == nil || !mayCarryLogin {
		return follow(h.opts.Transport, req)
	}
	login, err := h.opts.MirrorLogin(req.Context(), Repository{host: host, path: strings.Trim(req.URL.Path, "/")})
	if err != nil {
		return nil, fmt.Errorf("getting a login for %s: %w", host, err)
	}
	if login.Username != "" || login.Password != "" {
		req.SetBasicAuth(login.Username, login.Password)
	}
	return follow(h.opts.Transport, req)
}
