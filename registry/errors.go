package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// Errors that callers tell apart with [errors.Is]. [reason.Of] tells the others.
var (
	// ErrNotFound is a definite "no such manifest, blob or file". A missing
	// repository, a refused login and a proxy's error page are not.
	ErrNotFound = errors.New("not found")
	// ErrDenied says that a login is needed, or that the one given will not do.
	ErrDenied = errors.New("access denied")
	// ErrTooLarge says that a download is past its limit.
	ErrTooLarge = errors.New("too large")
	// ErrDigestMismatch says that bytes do not have their digest or size.
	ErrDigestMismatch = errors.New("digest mismatch")
)

// apiError is the first error in the body of a registry's refusal.
type apiError struct {
	Code, Message string
}

// readAPIError closes resp. Its result is zero if the body is not a registry's.
func readAPIError(resp *http.Response) apiError {
	defer transport.Discard(resp)
	var body struct{ Errors []apiError }
	if json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&body) != nil || len(body.Errors) == 0 {
		return apiError{}
	}
	return body.Errors[0]
}

// refusal closes resp and explains it. what is the manifest or blob that was
// asked for, or "" if the request was about the whole repository.
func (r *Remote) refusal(resp *http.Response, what string) error {
	said := readAPIError(resp)
	if err := transport.StatusError(resp); err != nil {
		return err
	}
	switch status := resp.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		answer := statusText(status)
		if status == http.StatusForbidden && said.Message != "" { // the clouds name the missing permission
			answer += fmt.Sprintf(": %.300q", transport.Redact(said.Message))
		}
		return r.denied(answer, r.isAnonymous(resp.Request.Context()))
	case said.Code == "NAME_UNKNOWN" || status == http.StatusNotFound && what == "",
		said.Code == "NOT_FOUND" && strings.HasPrefix(said.Message, "repository "): // Harbor has one code for both
		return r.noRepository()
	case status == http.StatusNotFound && slices.Contains([]string{"MANIFEST_UNKNOWN", "BLOB_UNKNOWN", "NOT_FOUND", "TAG_EXPIRED"}, said.Code):
		return reason.New(reason.NoSuchContent, "%s has no %s", r.repo, what).Err(ErrNotFound)
	case said.Code != "":
		return reason.New(reason.InvalidAnswer, "%s answers %s: %.200q", r.repo, statusText(status), said.Code+": "+said.Message).Err(nil)
	case status == http.StatusNotFound:
		return reason.New(reason.InvalidAnswer, "%s answers 404 for %s, but not as a registry does", r.repo, what).
			WithFix("check the name, and any proxy in front of the registry").Err(errBare404)
	default:
		return reason.New(reason.InvalidAnswer, "%s answers %s", r.repo, statusText(status)).
			WithFix("check that %s is a registry", r.repo.host).Err(nil)
	}
}

// errBare404 is a 404 that anything between us and the registry may have sent.
var errBare404 = errors.New("404 without an error code")

func (r *Remote) noRepository() error {
	return reason.New(reason.NoSuchRepository, "repository %s not found", r.repo).
		WithFix("check the name; some registries also hide a repository from a login that may not read it").Err(nil)
}

const inSecret = "in the Secret that secretRef names"

func (r *Remote) denied(answer string, anonymous bool) error {
	return denied(r.repo.String(), answer, anonymous, inSecret+" or, outside a cluster, with docker login "+r.repo.host)
}

// denied explains a 401 or 403. how is the way to give a login.
func denied(subject, answer string, anonymous bool, how string) error {
	if anonymous {
		return reason.New(reason.LoginRefused, "%s needs authentication, or does not exist (%s)", subject, answer).
			WithFix("check the name, or give a login for this host %s", how).Err(ErrDenied)
	}
	return reason.New(reason.LoginRefused, "authentication failed for %s (%s)", subject, answer).
		WithFix("check the user name and the password or token, and that they give access to this repository").Err(ErrDenied)
}

func statusText(status int) string { return fmt.Sprintf("%d %s", status, http.StatusText(status)) }

func tooLarge(what string, limit int64) error {
	return reason.New(reason.DownloadTooLarge, "%s is larger than the limit of %d bytes", what, limit).Err(ErrTooLarge)
}

func corrupt(what, want string) error {
	return reason.New(reason.DownloadCorrupt, "%s does not match its digest %s", what, want).
		WithFix("publish it again, and check any cache in front of the server").Err(ErrDigestMismatch)
}

// copyBody copies and closes the body of resp, which may hold up to limit bytes.
func copyBody(w io.Writer, resp *http.Response, what string, limit int64) (int64, error) {
	defer resp.Body.Close()
	if resp.ContentLength > limit {
		return 0, tooLarge(what, limit)
	}
	n, err := io.Copy(w, io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return n, fmt.Errorf("downloading %s: %w", what, err)
	}
	if n > limit {
		return n, tooLarge(what, limit)
	}
	return n, nil
}

func readBody(resp *http.Response, what string, limit int64) ([]byte, error) {
	var buf bytes.Buffer
	if 0 < resp.ContentLength && resp.ContentLength <= limit {
		buf.Grow(int(resp.ContentLength) + bytes.MinRead)
	}
	_, err := copyBody(&buf, resp, what, limit)
	return buf.Bytes(), err
}
