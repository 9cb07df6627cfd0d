package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// userAgent starts as Git's does, because some servers speak the pack protocol to no other.
const userAgent = "git/2.0 (tagtide)"

// httpLink speaks Git's smart HTTP protocol.
type httpLink struct {
	// helped is what Git's credential helpers gave, kept until the server refuses it.
	helped gitremote.Login
	login  gitremote.Login
}

func (l *httpLink) secret() string { return cmp.Or(l.login.BearerToken, l.login.Password) }
func (l *httpLink) close()         {}

func (l *httpLink) open(ctx context.Context, r *Repo, service string) (stream, error) {
	l.login = gitremote.Login{}
	if r.remote.Login != nil {
		var err error
		if l.login, err = r.remote.Login(ctx); err != nil {
			return nil, fmt.Errorf("getting a login: %w", err)
		}
	} else if r.url.User != nil {
		l.login.Username = r.url.User.Username()
		l.login.Password, _ = r.url.User.Password()
	}
	askHelpers := r.remote.HostLogins && l.secret() == ""
	if askHelpers {
		l.login = cmp.Or(l.helped, l.login)
	}

	s := &httpStream{ctx: ctx, repo: r, link: l, service: service}
	address := strings.TrimRight(r.String(), "/") + "/info/refs?service=" + service
	resp, err := s.do(http.MethodGet, address, nil)
	if err == nil && resp.StatusCode == http.StatusUnauthorized && askHelpers {
		if l.helped = CredentialFill(ctx, r.url); l.helped != (gitremote.Login{}) && l.helped != l.login {
			resp.Body.Close()
			l.login = l.helped
			resp, err = s.do(http.MethodGet, address, nil) //nolint:bodyclose // accept takes the body over
		}
	}
	if err != nil {
		return nil, err
	}
	// A moved repository redirects its first request, and the second goes straight there.
	s.endpoint = resp.Request.URL.ResolveReference(&url.URL{Path: "../" + service})
	return s, s.accept(resp, "advertisement")
}

type httpStream struct {
	io.ReadCloser
	ctx      context.Context
	repo     *Repo
	link     *httpLink
	service  string
	endpoint *url.URL
	sent     bool
}

func (s *httpStream) send(request []byte) error {
	_ = s.Close() // the advertisement has been read
	s.sent = true
	resp, err := s.do(http.MethodPost, s.endpoint.String(), request)
	if err != nil {
		return err
	}
	return s.accept(resp, "result")
}

// Close reads an advertisement to its end, without which the connection would
// not be used again. A pack that is given up is not worth that.
func (s *httpStream) Close() error {
	if !s.sent {
		_, _ = io.CopyN(io.Discard, s.ReadCloser, 512)
	}
	return s.ReadCloser.Close()
}

func (s *httpStream) do(method, address string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(s.ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", userAgent)
	if method == http.MethodPost {
		req.Header.Set("Content-Type", "application/x-"+s.service+"-request")
		req.Header.Set("Accept", "application/x-"+s.service+"-result")
	}
	s.authorize(req)
	client := http.Client{Transport: s.repo.remote.Transport, CheckRedirect: s.redirect}
	if client.Transport == nil {
		client.Transport = transport.Default()
	}
	client.Transport = transport.Compressed(client.Transport)
	return client.Do(req)
}

// authorize gives the login to the remote's own host and port, and to no other.
func (s *httpStream) authorize(req *http.Request) {
	req.Header.Del("Authorization")
	switch login := s.link.login; {
	case req.URL.Host != s.repo.url.Host:
	case login.BearerToken != "":
		req.Header.Set("Authorization", "Bearer "+login.BearerToken)
	case login != gitremote.Login{}:
		req.SetBasicAuth(login.Username, login.Password)
	}
}

func (s *httpStream) redirect(req *http.Request, via []*http.Request) error {
	switch {
	case s.sent:
		return http.ErrUseLastResponse
	case len(via) >= 10:
		return errors.New("the server redirects in a loop")
	case via[len(via)-1].URL.Scheme == "https" && req.URL.Scheme != "https":
		return errors.New("the server redirects from HTTPS to plain HTTP")
	}
	s.authorize(req)
	return nil
}

// accept makes the response the stream's content, or closes it and explains it.
func (s *httpStream) accept(resp *http.Response, kind string) error {
	contentType := resp.Header.Get("Content-Type")
	if resp.StatusCode == http.StatusOK && strings.HasPrefix(contentType, "application/x-"+s.service+"-"+kind) {
		s.ReadCloser = resp.Body
		return nil
	}
	defer resp.Body.Close()
	r, answer := s.repo, resp.Status
	if strings.HasPrefix(contentType, "text/plain") && resp.StatusCode != http.StatusOK {
		said, _ := io.ReadAll(io.LimitReader(resp.Body, 8*maxWords)) // the status says enough without it
		answer += " " + string(said)
	}
	answer = r.words(answer)
	switch code := resp.StatusCode; {
	case code == http.StatusUnauthorized && resp.Request.URL.Host != r.url.Host:
		return reason.New(reason.GitLoginRefused, "%s redirects to %s, which wants a login", r, resp.Request.URL.Host).
			WithFix("logins are not passed to another host: use the new URL").Err(nil)
	case code == http.StatusUnauthorized && s.link.secret() == "" && r.remote.HostLogins:
		return reason.New(reason.GitLoginRefused, "%s needs a login (%s)", r, answer).
			WithFix("store one in a Git credential helper, or name a Secret with username and password in secretRef").Err(nil)
	case code == http.StatusUnauthorized && s.link.secret() == "":
		return reason.New(reason.GitLoginRefused, "%s needs a login (%s)", r, answer).
			WithFix("name a Secret with username and password in secretRef").Err(nil)
	case code == http.StatusUnauthorized:
		return reason.New(reason.GitLoginRefused, "%s refused the login (%s)", r, answer).
			WithFix("check the user name and the password or token").Err(nil)
	case code == http.StatusForbidden:
		return reason.New(reason.GitLoginRefused, "%s denied access (%s)", r, answer).
			WithFix("give the login access to the repository, with the right to push for an automation").Err(nil)
	case code == http.StatusNotFound:
		return reason.New(reason.GitNoSuchRepository, "there is no repository at %s (%s)", r, answer).
			WithFix("check the URL, and that the login may see the repository").Err(nil)
	case code < http.StatusMultipleChoices:
		return reason.New(reason.GitNoSuchRepository, "%s answered with %q, not with Git's smart HTTP protocol", r, r.words(contentType)).
			WithFix("use the repository's clone URL, and check the login: this may be a sign-in page").Err(nil)
	}
	// A failed fetch may be the fault of the request, which another can get round.
	if err := transport.StatusError(resp); err != nil && (!s.sent || resp.StatusCode == http.StatusTooManyRequests) {
		return err
	}
	return fmt.Errorf("the server answered %s", answer)
}
