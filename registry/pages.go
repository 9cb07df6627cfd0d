package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// maxPages allows for registries that give 100 tags a page.
const maxPages = maxTags / 100

// pager bounds the pages of one list together, and words what is wrong with them.
type pager struct {
	remote *Remote
	// what names the list.
	what     string
	maxBytes int64

	bytes int64
	// visited holds the addresses after the first, hashed: a Link may be megabytes long.
	visited map[[sha256.Size]byte]bool
}

func (r *Remote) newPager(what string, maxBytes int64) *pager {
	return &pager{remote: r, what: what, maxBytes: maxBytes, visited: map[[sha256.Size]byte]bool{}}
}

func (p *pager) isAtFirstPage() bool { return len(p.visited) == 0 }

// read returns the page in resp, and the address in its Link, or nil on the last.
// resp needs no closing afterwards.
func (p *pager) read(resp *http.Response) (body []byte, next *url.URL, err error) {
	if resp.StatusCode == http.StatusNotFound && !p.isAtFirstPage() {
		resp.Body.Close()
		return nil, nil, p.invalid("is cut short: a later page is missing")
	}
	if resp.StatusCode != http.StatusOK {
		return nil, nil, p.remote.refusal(resp, "")
	}
	body, err = buffer(resp, p.what, p.maxBytes)
	if err != nil {
		return nil, nil, err
	}
	p.bytes += int64(len(body))
	if p.bytes > p.maxBytes {
		return nil, nil, tooLarge(p.what, p.maxBytes)
	}
	next, err = nextLink(resp)
	if err != nil {
		return nil, nil, p.invalid("has a Link header that cannot be read")
	}
	return body, next, nil
}

func (p *pager) hasVisited(page *url.URL) bool {
	return p.visited[sha256.Sum256([]byte(page.String()))]
}

// visit takes note of the next page, unless the list is one that never ends.
func (p *pager) visit(page *url.URL) error {
	if p.hasVisited(page) {
		return p.invalid("never ends: its pages lead in a circle")
	}
	if len(p.visited)+1 == maxPages {
		return p.invalid(fmt.Sprintf("never ends: it has passed the limit of %d pages", maxPages))
	}
	p.visited[sha256.Sum256([]byte(page.String()))] = true
	return nil
}

func (p *pager) unreadable() error {
	return p.invalid("is cut short, or is not the JSON that a registry sends")
}

func (p *pager) invalid(problem string) error {
	return reason.New(reason.InvalidAnswer, "%s %s", p.what, problem).
		WithFix("check the registry, and any proxy in front of it").Err(nil)
}

var (
	linkPattern = regexp.MustCompile(`<([^>]*)>([^<]*)`)
	relPattern  = regexp.MustCompile(`(?i)\brel\s*=\s*(?:"([^"]*)"|(\w+))`)
)

// nextLink returns the address of the next page in the Link header, or nil.
func nextLink(resp *http.Response) (*url.URL, error) {
	for _, header := range resp.Header.Values("Link") {
		links := linkPattern.FindAllStringSubmatch(header, -1)
		if links == nil && header != "" {
			return nil, errors.New("no address in angle brackets")
		}
		for _, link := range links {
			address, parameters := link[1], link[2]
			if leadsOn(parameters) {
				return resp.Request.URL.Parse(address)
			}
		}
	}
	return nil, nil
}

// leadsOn reports whether a link has the relation "next", or none.
func leadsOn(parameters string) bool {
	rel := relPattern.FindStringSubmatch(parameters)
	if rel == nil {
		return true
	}
	quoted, bare := rel[1], rel[2]
	return slices.Contains(strings.Fields(strings.ToLower(quoted+bare)), "next")
}
