package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	defaultIndexBytes  = 50 << 20
	defaultChartBytes  = 10 << 20
	maxProvenanceBytes = 1 << 20
)

// ErrNotModified says that an index is the one that the caller already has.
var ErrNotModified = errors.New("not modified")

// HelmOptions configure a [HelmRepository].
type HelmOptions struct {
	// Transport is as in [Options].
	Transport http.RoundTripper
	// Username and Password replace a login in the repository's URL.
	Username, Password string
	// PassCredentials sends the login with charts that the index places on other
	// hosts. It never follows a redirect to one, nor gives up the repository's HTTPS.
	PassCredentials bool
	// Mirrors are asked in place of the index and the charts that they replace. One
	// on another host gets neither the login above nor the URL's query, but what
	// MirrorLogin returns for its own host and path. nil is anonymous.
	Mirrors     Mirrors
	MirrorLogin func(context.Context, Repository) (Login, error)
}

// HelmRepository is a Helm repository served over HTTP. It is safe for concurrent use.
type HelmRepository struct {
	base *url.URL
	opts HelmOptions
}

// NewHelmRepository returns the repository whose index.yaml lies under address.
func NewHelmRepository(address string, opts HelmOptions) (*HelmRepository, error) {
	base, err := url.Parse(address)
	if err != nil || !isHTTP(base) {
		return nil, fmt.Errorf("the Helm repository URL %q is not valid; "+
			"write http(s)://host/path, or set type: oci for an oci:// URL", transport.Redact(address))
	}
	if opts.Username == "" && opts.Password == "" {
		opts.Username = base.User.Username()
		opts.Password, _ = base.User.Password()
	}
	base.User = nil
	if opts.Transport == nil {
		opts.Transport = transport.Default()
	}
	opts.Transport = transport.Compressed(opts.Transport) // for the index; charts opt out
	return &HelmRepository{base: base, opts: opts}, nil
}

func isHTTP(u *url.URL) bool {
	return u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// URL returns the repository's address without a login or query.
func (h *HelmRepository) URL() string { return transport.Redact(h.base.String()) }

// IndexStamp identifies one download of an index.
type IndexStamp struct {
	// Digest and Size are of the file, without any compression on its way.
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	// ETag and LastModified make the next request conditional.
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"lastModified,omitempty"`
}

// FetchIndex downloads the index, of up to maxBytes (0 selects 50 MiB), into a
// temporary file that goes when it is closed. If it is the index that known
// describes, the error is [ErrNotModified] and the stamp is still valid.
func (h *HelmRepository) FetchIndex(
	ctx context.Context, known IndexStamp, maxBytes int64,
) (io.ReadCloser, IndexStamp, error) {
	folder := h.asked(h.base)
	address := folder.JoinPath("index.yaml")
	header := http.Header{}
	// A date cannot tell two uploads in one second apart, so it is the last resort.
	if known.ETag != "" {
		header.Set("If-None-Match", known.ETag)
	} else if known.LastModified != "" {
		header.Set("If-Modified-Since", known.LastModified)
	}
	resp, err := h.get(ctx, address, header)
	if errors.Is(err, ErrNotFound) {
		err = reason.New(reason.NoSuchRepository, "there is no index.yaml at %s (404 Not Found)",
			transport.Redact(folder.String())).
			WithFix("check the URL: it names the folder that holds the index").Err(nil)
	}
	if err != nil {
		return nil, known, err
	}
	defer resp.Body.Close()
	file, err := os.CreateTemp("", "tagtide-index-")
	if err != nil {
		return nil, known, err
	}
	_ = os.Remove(file.Name()) // the open file lives on, and a crash leaves nothing
	hash := digest.Canonical.Digester()
	limit := cmp.Or(maxBytes, defaultIndexBytes)
	size, err := copyBody(io.MultiWriter(file, hash.Hash()), resp, "the index of "+h.URL(), limit)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, known, err
	}
	stamp := IndexStamp{
		Digest:       hash.Digest().String(),
		Size:         size,
		ETag:         resp.Header.Get("Etag"),
		LastModified: settledDate(resp.Header),
	}
	if stamp.Digest == known.Digest {
		file.Close()
		return nil, stamp, ErrNotModified
	}
	return file, stamp, nil
}

// settledDate returns Last-Modified once that second is over. Until then the file
// can change again and keep its date.
func settledDate(h http.Header) string {
	modified, err := http.ParseTime(h.Get("Last-Modified"))
	now, _ := http.ParseTime(h.Get("Date")) // the zero time is before any date
	if err != nil || !modified.Before(now) {
		return ""
	}
	return h.Get("Last-Modified")
}

// Chart downloads a chart of up to maxBytes (0 selects 10 MiB), and checks it
// against the digest in the index if that has one.
func (h *HelmRepository) Chart(ctx context.Context, v ChartVersion, maxBytes int64) ([]byte, error) {
	what := fmt.Sprintf("chart %s %s of %s", v.Name, v.Version, h.URL())
	data, err := h.download(ctx, v, "", what, cmp.Or(maxBytes, defaultChartBytes))
	if err != nil {
		return nil, err
	}
	if v.Digest != "" && digest.FromBytes(data).String() != v.Digest {
		return nil, corrupt(what, v.Digest)
	}
	return data, nil
}

// Provenance downloads the .prov file beside a chart. The error is [ErrNotFound]
// if there is none.
func (h *HelmRepository) Provenance(ctx context.Context, v ChartVersion) ([]byte, error) {
	what := fmt.Sprintf("the provenance of chart %s %s of %s", v.Name, v.Version, h.URL())
	return h.download(ctx, v, ".prov", what, maxProvenanceBytes)
}

// download fetches the chart's URL with a suffix.
func (h *HelmRepository) download(
	ctx context.Context, v ChartVersion, suffix, what string, limit int64,
) ([]byte, error) {
	address, ok := h.resolve(v.URL)
	if !ok {
		return nil, fmt.Errorf("%s: the index gives no HTTP URL for it, but %q", what, transport.Redact(v.URL))
	}
	address.Path += suffix
	if address.RawPath != "" {
		address.RawPath += suffix
	}
	header := http.Header{}
	askForStoredBytes(header)
	resp, err := h.get(ctx, address, header) //nolint:bodyclose // buffer closes it
	if err != nil {
		return nil, err
	}
	return buffer(resp, what, limit)
}

// resolve returns the address of a URL in the index, which may be relative.
func (h *HelmRepository) resolve(listed string) (*url.URL, bool) {
	ref, err := url.Parse(listed)
	if err != nil || listed == "" {
		return nil, false
	}
	folder := h.asked(h.base)
	address := folder.JoinPath("/").ResolveReference(ref)
	isRelative := !ref.IsAbs() && ref.Host == ""
	if isRelative {
		address.RawQuery = cmp.Or(folder.RawQuery, ref.RawQuery) // it may be the repository's signature
	}
	if !isHTTP(address) {
		return nil, false
	}
	if isRelative && folder != h.base {
		return address, true // it is the mirror's already
	}
	return h.asked(address), true
}

func (h *HelmRepository) hasLogin() bool { return h.opts.Username != "" || h.opts.Password != "" }

// wouldExposeLogin reports whether address gives up the privacy of the repository's own.
func (h *HelmRepository) wouldExposeLogin(address *url.URL) bool {
	return originOf(h.base).isConfidential() && !originOf(address).isConfidential()
}

func (h *HelmRepository) maySendLogin(address *url.URL) bool {
	if h.wouldExposeLogin(address) {
		return false
	}
	return h.opts.PassCredentials || mayShareLogin(h.base, address)
}

// get returns an answer with status 200.
func (h *HelmRepository) get(ctx context.Context, address *url.URL, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	req.Header = header
	resp, err := h.send(req)
	if err != nil || resp.StatusCode == http.StatusOK {
		return resp, err
	}
	transport.Discard(resp)
	if err := transport.StatusError(resp); err != nil {
		return nil, err
	}
	shown, answer := transport.Redact(address.String()), statusText(resp.StatusCode)
	switch resp.StatusCode {
	case http.StatusNotModified:
		return nil, ErrNotModified
	case http.StatusNotFound, http.StatusGone:
		return nil, reason.New(reason.NoSuchContent, "%s answers %s", shown, answer).Err(ErrNotFound)
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, h.denied(address, answer)
	default:
		return nil, reason.New(reason.InvalidAnswer, "%s answers %s", shown, answer).Err(nil)
	}
}

func (h *HelmRepository) send(req *http.Request) (*http.Response, error) {
	if h.isMirror(req.URL) {
		return h.sendToMirror(req)
	}
	if h.hasLogin() && h.maySendLogin(req.URL) {
		req.SetBasicAuth(h.opts.Username, h.opts.Password)
	}
	return follow(h.opts.Transport, req)
}

func (h *HelmRepository) denied(address *url.URL, answer string) error {
	shown := transport.Redact(address.String())
	switch {
	case h.isMirror(address):
		return reason.New(reason.LoginRefused, "the mirror %s answers %s", shown, answer).
			WithFix("give a login for %s in the Secret's .dockerconfigjson or, outside a cluster, with docker login",
				address.Host).Err(ErrDenied)
	case !h.hasLogin() || h.maySendLogin(address):
		return denied(shown, answer, !h.hasLogin(), inSecret)
	case h.wouldExposeLogin(address):
		return reason.New(reason.LoginRefused, "%s answers %s, and gets no login over plain HTTP", shown, answer).
			WithFix("make the index give https:// or relative URLs").Err(ErrDenied)
	default:
		return reason.New(reason.LoginRefused, "%s answers %s, and is not on the repository's host", shown, answer).
			WithFix("set passCredentials: true if that host may see the login").Err(ErrDenied)
	}
}
