package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"regexp"
	"syscall"
	"time"

	"github.com/tagtide/tagtide/reason"
)

// HostError says that a host is unreachable or keeps failing, whatever is asked
// of it. Err carries a [reason.Reason] that names the host.
type HostError struct {
	Host string
	Err  error
}

func (e *HostError) Error() string { return e.Err.Error() }
func (e *HostError) Unwrap() error { return e.Err }

// StatusError returns a [*HostError] if resp is a 429 or a server error, and
// otherwise nil.
func StatusError(resp *http.Response) error {
	host := resp.Request.URL.Host
	switch {
	case resp.StatusCode == http.StatusTooManyRequests:
		r := reason.New(reason.RateLimited, "%s is limiting requests (429 Too Many Requests)", host).
			WithFix("wait, log in for a higher quota, or lengthen the intervals")
		if d, ok := RetryAfter(resp.Header); ok {
			r.Until = time.Now().Add(min(d, longestPause))
		}
		return &HostError{Host: host, Err: r.Err(nil)}
	case isServerError(resp.StatusCode):
		r := reason.New(reason.HostFailing, "%s answers %d %s", host, resp.StatusCode, http.StatusText(resp.StatusCode))
		return &HostError{Host: host, Err: r.WithFix("check the server's health, then try again").Err(nil)}
	}
	return nil
}

func isServerError(status int) bool {
	return status == http.StatusRequestTimeout || status >= 500 && status != http.StatusNotImplemented
}

// networkError explains a request that got no answer. The text leaves out what
// changes from one attempt to the next, such as local ports.
func networkError(host, route string, err error) error {
	r := reason.New(reason.HostUnreachable, "cannot reach %s%s: ", host, route).
		WithFix("check the address, and that the server is up and reachable from here")
	op, _ := errors.AsType[*net.OpError](err)
	if op != nil && op.Op == "proxyconnect" {
		r = reason.New(reason.HostUnreachable, "cannot reach the proxy for %s: ", host).
			WithFix("check proxySecretRef, or HTTPS_PROXY and NO_PROXY")
	}
	dns, isDNS := errors.AsType[*net.DNSError](err)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case isTLS(err):
		r = tlsReason(host, err)
	case isDNS:
		r.Message += "looking up its name: " + dns.Err
	case isTimeout(err):
		r.Message += "timed out waiting for an answer"
		err = context.DeadlineExceeded // whichever timer it was
	case isErrno:
		r.Message += errno.Error()
	default:
		r.Message += Redact(err.Error())
	}
	return &HostError{Host: host, Err: r.Err(err)}
}

func tlsReason(host string, err error) reason.Reason {
	if IsPlainHTTP(err) {
		return reason.New(reason.TLSFailed, "%s does not speak HTTPS", host).
			WithFix("turn on TLS there, or allow plain HTTP (insecure: true, or an http:// URL)")
	}
	invalid, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return reason.New(reason.TLSFailed, "%s refused the TLS handshake: %v", host, err).
			WithFix("if it wants a client certificate, " +
				"give one that it accepts as tls.crt and tls.key in certSecretRef")
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return reason.New(reason.TLSFailed, "the certificate of %s is signed by an unknown authority", host).
			WithFix("give that authority as ca.crt in certSecretRef (for Git, in secretRef), " +
				"or add it to the system's roots")
	}
	return reason.New(reason.TLSFailed, "the certificate of %s is not valid: %v", host, invalid.Err).
		WithFix("renew the certificate, or use a name that it lists")
}

// IsPlainHTTP reports whether err is from a server that answered a TLS handshake
// with something else.
func IsPlainHTTP(err error) bool {
	_, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok
}

func isTLS(err error) bool {
	_, invalid := errors.AsType[*tls.CertificateVerificationError](err)
	op, ok := errors.AsType[*net.OpError](err)
	return invalid || IsPlainHTTP(err) || ok && op.Op == "remote error"
}

func isDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

var (
	// The second form is a password with a slash, told from a port by a non-digit.
	urlLogin = regexp.MustCompile(`(://)([^/\s"]*|[^/\s":\[]*:\d*[^/\s"\d][^\s"@]*)@`)
	urlQuery = regexp.MustCompile(`(://[^\s"'?]*)\?[^\s"']*`)
)

// Redact removes the login and the query, which may be a signature, from every
// URL in text.
func Redact(text string) string {
	return urlQuery.ReplaceAllString(urlLogin.ReplaceAllString(text, "$1"), "$1")
}
