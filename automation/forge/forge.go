// Package forge opens, updates and closes pull requests on GitHub, GitLab and
// Gitea or Forgejo. It sees only those between two branches of one repository:
// a fork's branch of the same name is never taken for ours.
//
// Errors carry a [reason.Reason]. That of a rate limit says when it ends.
package forge

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tagtide/tagtide/reason"
)

// Provider is a kind of forge.
type Provider string

// The providers. Forgejo is Gitea.
const (
	GitHub Provider = "github"
	GitLab Provider = "gitlab"
	Gitea  Provider = "gitea"
)

// Options configure a [Client].
type Options struct {
	Provider Provider
	// GitURL is the repository's http, https or ssh URL.
	GitURL string
	// Address is the base URL of the API; "" derives it from GitURL.
	Address string
	// Transport carries the requests; nil selects one that honours Retry-After.
	Transport http.RoundTripper
	// Token is asked before each request, so tokens may be short-lived.
	Token func(context.Context) (string, error)
}

// Proposal is what a pull request should say.
type Proposal struct {
	// Head is the branch to merge into Base.
	Head, Base string
	// Title is made one line. Title and Body are cut to what the forge takes;
	// an HTML comment that ends the body is kept.
	Title, Body string
	// Labels that the repository lacks are created.
	Labels []string
}

// PullRequest is a pull request or, on GitLab, a merge request.
type PullRequest struct {
	Number int64
	// URL is its page.
	URL string
	Proposal
	HeadCommit string
	// HeadRef is the Git reference at which the forge keeps its last commit, also
	// once it is closed and its branch has moved on.
	HeadRef string
	Merged  bool
}

// api is what differs between forges.
type api interface {
	// page returns one page of pull requests from the repository's own branches,
	// and the number of the next page or 0. It may ignore q's branches.
	page(ctx context.Context, q query, number int) (found []PullRequest, next int, err error)
	isOpen(ctx context.Context, number int64) (bool, error)
	create(ctx context.Context, p Proposal) (PullRequest, error)
	edit(ctx context.Context, number int64, title, body string) error
	addLabels(ctx context.Context, number int64, labels []string) error
	comment(ctx context.Context, number int64, text string) error
	close(ctx context.Context, number int64) error
}

// query selects pull requests. Closed ones come with the latest change first.
type query struct {
	// head may be "" for any.
	head, base string
	closed     bool
}

// Client works on one repository. Keep it: it paces its writes and remembers a
// rate limit. It is safe for concurrent use.
type Client struct {
	api  api
	name string
	// maxBody is in bytes, and so safe for a limit in characters too.
	maxBody int
}

// New returns a client. It sends nothing.
func New(opts Options) (*Client, error) {
	if opts.Token == nil {
		return nil, errors.New("forge: Options.Token is required")
	}
	at, err := locate(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{name: at.path, maxBody: 1_000_000}
	web := newGateway(opts, at).client()
	switch opts.Provider {
	case GitHub:
		c.maxBody = 58_000
		c.api, err = newGitHub(at, web)
	case GitLab:
		c.api, err = newGitLab(at, web)
	default:
		c.api = &giteaAPI{location: at, web: web}
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// ListOpen returns every open pull request into base.
func (c *Client) ListOpen(ctx context.Context, base string) ([]PullRequest, error) {
	return c.list(ctx, query{base: base}, -1)
}

// ListClosed returns up to n closed or merged pull requests from head into base,
// the last changed first. Gitea cannot search by branch: there it looks through
// the repository's 1,000 last changed ones.
func (c *Client) ListClosed(ctx context.Context, head, base string, n int) ([]PullRequest, error) {
	return c.list(ctx, query{head: head, base: base, closed: true}, max(n, 1))
}

const maxClosedPages, maxOpenPages = 20, 1000

// list returns up to n pull requests, or all if n is negative.
func (c *Client) list(ctx context.Context, q query, n int) ([]PullRequest, error) {
	var all []PullRequest
	seen := map[int64]bool{} // pages shift while they are read
	for number := 1; number != 0 && (!q.closed || number <= maxClosedPages); {
		found, next, err := c.api.page(ctx, q, number)
		if err == nil && next != 0 && (next <= number || next > maxOpenPages) {
			err = errors.New("the list's pages never end")
		}
		if err != nil {
			return nil, c.fail("listing pull requests", err)
		}
		for _, pr := range found {
			if seen[pr.Number] || pr.Base != q.base || q.head != "" && pr.Head != q.head {
				continue
			}
			seen[pr.Number] = true
			if all = append(all, pr); len(all) == n {
				return all, nil
			}
		}
		number = next
	}
	return all, nil
}

// Create opens a pull request. If one from that branch is open already, perhaps
// because an answer was lost, it is updated instead. When only the labels fail,
// the pull request is returned with the error.
func (c *Client) Create(ctx context.Context, p Proposal) (PullRequest, error) {
	p = c.fit(p)
	pr, err := c.api.create(ctx, p)
	if err != nil && mayExist(err) {
		if existing, _ := c.list(ctx, query{head: p.Head, base: p.Base}, 1); len(existing) > 0 { // else the first error says more
			pr, err = existing[0], nil
		}
	}
	if err != nil {
		return PullRequest{}, c.fail("opening a pull request from "+p.Head, err)
	}
	return c.Update(ctx, pr, p)
}

// draftMark starts the title of what GitLab or Gitea will not merge.
var draftMark = regexp.MustCompile(`(?i)^(draft:|\[draft\]|\(draft\)|wip:|\[wip\])`)

// Update gives pr the title, body and labels of p, and sends nothing if it has
// them. Labels that people added stay, and so does a title's mark of a draft.
// On failure it returns pr as it then is.
func (c *Client) Update(ctx context.Context, pr PullRequest, p Proposal) (PullRequest, error) {
	if !draftMark.MatchString(strings.TrimSpace(p.Title)) {
		p.Title = draftMark.FindString(pr.Title) + " " + p.Title
	}
	p = c.fit(p)
	if pr.Title != p.Title || normalise(pr.Body) != p.Body {
		if err := c.api.edit(ctx, pr.Number, p.Title, p.Body); err != nil {
			return pr, c.fail(fmt.Sprintf("updating pull request %d", pr.Number), err)
		}
		pr.Title, pr.Body = p.Title, p.Body
	}
	missing := slices.DeleteFunc(slices.Clone(p.Labels), func(label string) bool {
		return slices.ContainsFunc(pr.Labels, func(has string) bool { return strings.EqualFold(has, label) })
	})
	if len(missing) > 0 {
		if err := c.api.addLabels(ctx, pr.Number, missing); err != nil {
			return pr, c.fail(fmt.Sprintf("labelling pull request %d", pr.Number), err)
		}
		pr.Labels = slices.Concat(pr.Labels, missing)
	}
	return pr, nil
}

// Close closes a pull request and then leaves a comment, unless that is "". One
// that is already closed or merged is left alone.
func (c *Client) Close(ctx context.Context, number int64, comment string) error {
	open, err := c.api.isOpen(ctx, number)
	if err == nil && open {
		err = c.api.close(ctx, number)
	}
	if err == nil && open && comment != "" {
		err = c.api.comment(ctx, number, cutBody(comment, c.maxBody))
	}
	if err != nil {
		return c.fail(fmt.Sprintf("closing pull request %d", number), err)
	}
	return nil
}

func (c *Client) fail(doing string, err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = reason.New(reason.DownloadTooLarge, "the answer is larger than the limit of %d MiB", maxAnswer>>20).
			WithFix("check that the address is that of the forge's API").Err(nil)
	}
	return fmt.Errorf("%s in %s: %w", doing, c.name, err)
}

// fit returns p as the forge would give it back, so that the two compare equal.
func (c *Client) fit(p Proposal) Proposal {
	const maxTitle = 250
	if p.Title = strings.Join(strings.Fields(p.Title), " "); len(p.Title) > maxTitle {
		p.Title = cut(p.Title, maxTitle-len("…")) + "…"
	}
	p.Body = cutBody(normalise(p.Body), c.maxBody)
	return p
}

func normalise(body string) string { return strings.TrimSpace(strings.ReplaceAll(body, "\r\n", "\n")) }

// cutBody cuts at the end of a line where it can.
func cutBody(body string, limit int) string {
	if len(body) <= limit {
		return body
	}
	tail := "\n\n… (cut short)"
	if i := strings.LastIndex(body, "<!--"); i >= 0 && strings.HasSuffix(body, "-->") && len(body)-i < limit-100 {
		body, tail = body[:i], tail+"\n\n"+body[i:]
	}
	body = cut(body, limit-len(tail))
	if i := strings.LastIndexByte(body, '\n'); i > 0 {
		body = body[:i]
	}
	return body + tail
}

// cut returns at most n bytes of s, in whole characters.
func cut(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}
