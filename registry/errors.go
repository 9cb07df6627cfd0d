package registry

import (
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

// isNoRepository reports whether the registry lacks the whole repository.
func (e apiError) isNoRepository() bool {
	// Harbor has one code for a repository and its content.
	return e.Code == "NAME_UNKNOWN" || e.Code == "NOT_FOUND" && strings.HasPrefix(e.Message, "repository ")
}

// noContentCodes say that a manifest or blob is missing.
var noContentCodes = []string{"MANIFEST_UNKNOWN", "BLOB_UNKNOWN", "NOT_FOUND", "TAG_EXPIRED"}

// refusal closes resp and explains it. what is the manifest or blob that was
// asked for, or "" if the request was about the whole repository.
func (r *Remote) refusal(resp *http.Response, what string) error {
	said := readAPIError(resp)
	if err := transport.StatusError(resp); err != nil {
		return err
	}
	answer := statusText(resp.StatusCode)
	notFound := resp.StatusCode == http.StatusNotFound
	switch {
	case isDenial(resp.StatusCode):
		if resp.StatusCode == http.StatusForbidden && said.Message != "" { // the clouds name the missing permission
			answer += fmt.Sprintf(": %.300q", transport.Redact(said.Message))
		}
		at := resp.Request.URL
		return r.grantAt(at, isAt(at, r.repo.host)).denied(answer)
	case said.isNoRepository(), notFound && what == "":
		return noRepository(r.repo)
	case notFound && slices.Contains(noContentCodes, said.Code):
		return reason.New(reason.NoSuchContent, "%s has no %s", r.repo, what).Err(ErrNotFound)
	case said.Code != "":
		explanation := said.Code + ": " + said.Message
		return reason.New(reason.InvalidAnswer, "%s answers %s: %.200q", r.repo, answer, explanation).Err(nil)
	case notFound:
		return reason.New(reason.InvalidAnswer, "%s answers 404 for %s, but not as a registry does", r.repo, what).
			WithFix("check the name, and any proxy in front of the registry").Err(errBare404)
	default:
		return reason.New(reason.InvalidAnswer, "%s answers %s", r.repo, answer).
			WithFix("check that %s is a registry", r.repo.host).Err(nil)
	}
}

// errBare404 is a 404 that anything between us and the registry may have sent.
var errBare404 = errors.New("404 without an error code")

func noRepository(repo Repository) error {
	return reason.New(reason.NoSuchRepository, "repository %s not found", repo).
		WithFix("check the name; some registries also hide a repository from a login that may not read it").Err(nil)
}

func unencrypted(repo Repository, to origin) error {
	return reason.New(reason.TLSFailed, "the login for %s is not sent unencrypted to %s", repo, to).
		WithFix("turn on TLS there, or allow plain HTTP with insecure: true (for push and pull, --plain-http)").Err(nil)
}

const inSecret = "in the Secret that secretRef names"

// denied explains a 401 or 403 for what the grant sent.
func (g *grant) denied(answer string) error {
	if !g.usesLogin {
		return reason.New(reason.LoginRefused, "%s leads to %s, which denies access (%s)", g.repo, g.origin, answer).
			WithFix("a login goes to no other host: if that is the registry, name it in place of %s", g.repo.host).
			Err(ErrDenied)
	}
	how := inSecret + " or, outside a cluster, with docker login " + g.repo.host
	return denied(g.repo.String(), answer, !g.hasLogin.Load(), how)
}

// denied explains a 401 or 403. how is the way to give a login.
func denied(subject, answer string, anonymous bool, how string) error {
	if anonymous {
		return reason.New(reason.LoginRefused, "%s needs authentication, or does not exist (%s)", subject, answer).
			WithFix("check the name, or give a login for this host %s", how).Err(ErrDenied)
	}
	return reason.New(reason.LoginRefused, "authentication failed for %s (%s)", subject, answer).
		WithFix("check the user name and the password or token, and that they give access to this repository").
		Err(ErrDenied)
}

func statusText(status int) string { return fmt.Sprintf("%d %s", status, http.StatusText(status)) }

func tooLarge(what string, limit int64) error {
	return reason.New(reason.DownloadTooLarge, "%s is larger than the limit of %d bytes", what, limit).Err(ErrTooLarge)
}

func corrupt(what, want string) error {
	return reason.New(reason.DownloadCorrupt, "%s does not match its digest %s", what, want).
		WithFix("publish it again, and check any cache in front of the server").Err(ErrDigestMismatch)
}
