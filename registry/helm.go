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
	"strings"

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
	// hosts. It never follows a redirect to one.
	PassCredentials bool
}

// HelmRepository is a Helm repository served over HTTP. It is safe for concurrent use.
type HelmRepository struct {
	base *url.URL
	opts HelmOptions
	http *http.Client
}

// NewHelmRepository returns the repository whose index.yaml lies under address.
func NewHelmRepository(address string, opts HelmOptions) (*HelmRepository, error) {
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("the Helm repository URL %q is not valid; write http(s)://host/path, or set type: oci for an oci:// URL", transport.Redact(address))
	}
	if opts.Username == "" && opts.Password == "" {
		opts.Username = base.User.Username()
		opts.Password, _ = base.User.Password()
	}
	base.User = nil
	if opts.Transport == nil {
		opts.Transport = transport.Default()
	}
	return &HelmRepository{base: base, opts: opts, http: &http.Client{Transport: opts.Transport, CheckRedirect: checkRedirect}}, nil
}

// URL returns the repository's address without a login or query.
func (h *HelmRepository) URL() string { return transport.Redact(h.base.String()) }

// IndexStamp identifies one download of an index.
type IndexStamp struct {
	// Digest and Size are of the bytes as they were served.
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	// ETag and LastModified make the next request conditional.
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"lastModified,omitempty"`
}

// FetchIndex downloads the index, of up to maxBytes (0 selects 50 MiB), into a
// temporary file that goes when it is closed. If it is the index that known
// describes, the error is [ErrNotModified] and the stamp is still valid.
func (h *HelmRepository) FetchIndex(ctx context.Context, known IndexStamp, maxBytes int64) (io.ReadCloser, IndexStamp, error) {
	address := h.base.JoinPath("index.yaml")
	header := http.Header{}
	// A date cannot tell two uploads in one second apart, so it is the last resort.
	if known.ETag != "" {
		header.Set("If-None-Match", known.ETag)
	} else if known.LastModified != "" {
		header.Set("If-Modified-Since", known.LastModified)
	}
	resp, err := h.get(ctx, address, header)
	if errors.Is(err, ErrNotFound) {
		err = reason.New(reason.NoSuchRepository, "there is no index.yaml at %s (404 Not Found)", h.URL()).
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
	size, err := copyBody(io.MultiWriter(file, hash.Hash()), resp, "the index of "+h.URL(), cmp.Or(maxBytes, defaultIndexBytes))
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, known, err
	}
	stamp := IndexStamp{Digest: hash.Digest().String(), Size: size, ETag: resp.Header.Get("Etag"), LastModified: settledDate(resp.Header)}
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

func (h *HelmRepository) download(ctx context.Context, v ChartVersion, suffix, what string, limit int64) ([]byte, error) {
	ref, err := url.Parse(v.URL)
	if err != nil || v.URL == "" || ref.IsAbs() && !strings.HasPrefix(ref.Scheme, "http") {
		return nil, fmt.Errorf("%s: the index gives no HTTP URL for it, but %q", what, transport.Redact(v.URL))
	}
	address := h.base.JoinPath("/").ResolveReference(ref)
	if !ref.IsAbs() && ref.Host == "" {
		address.RawQuery = cmp.Or(h.base.RawQuery, ref.RawQuery) // it may be the repository's signature
	}
	address.Path += suffix
	if address.RawPath != "" {
		address.RawPath += suffix
	}
	// Left to itself, the client would unzip a .tgz served as Content-Encoding: gzip.
	resp, err := h.get(ctx, address, http.Header{"Accept-Encoding": {"identity"}}) //nolint:bodyclose // readBody closes it
	if err != nil {
		return nil, err
	}
	return readBody(resp, what, limit)
}

// get returns an answer with status 200.
func (h *HelmRepository) get(ctx context.Context, address *url.URL, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	req.Header = header
	hasLogin := h.opts.Username != "" || h.opts.Password != ""
	withheld := hasLogin && !h.opts.PassCredentials && !mayShareLogin(h.base, address)
	if hasLogin && !withheld {
		req.SetBasicAuth(h.opts.Username, h.opts.Password)
	}
	resp, err := send(h.http, req)
	if err != nil || resp.StatusCode == http.StatusOK {
		return resp, err
	}
	transport.Discard(resp)
	shown := transport.Redact(address.String())
	switch status := resp.StatusCode; status {
	case http.StatusNotModified:
		return nil, ErrNotModified
	case http.StatusNotFound, http.StatusGone:
		return nil, reason.New(reason.NoSuchContent, "%s answers %s", shown, statusText(status)).Err(ErrNotFound)
	case http.StatusUnauthorized, http.StatusForbidden:
		if withheld {
			return nil, reason.New(reason.LoginRefused, "%s answers %s, and is not on the repository's host", shown, statusText(status)).
				WithFix("set passCredentials: true if that host may see the login").Err(ErrDenied)
		}
		return nil, denied(shown, statusText(status), !hasLogin, inSecret)
	default:
		return nil, cmp.Or(transport.StatusError(resp), reason.New(reason.InvalidAnswer, "%s answers %s", shown, statusText(status)).Err(nil))
	}
}
