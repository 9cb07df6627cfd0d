package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// maxPages allows for registries that give 100 tags a page.
const maxPages = maxTags / 100

// tagList ends the path of a list of tags.
const tagList = "/tags/list"

// eachPage passes the body of resp, and of every page after it, to read, which
// reports whether it understood.
//
// A registry may end a full page without a Link, and leave it to the client to
// ask for more. So read may guess the next page's address. The guess is used only
// where no page has had a Link, and the list ends if it is refused or comes up again.
func (r *Remote) eachPage(resp *http.Response, what string, limit int64, read func([]byte) (guess string, ok bool)) error {
	bad := func(problem string) error {
		return reason.New(reason.InvalidAnswer, "%s %s", what, problem).
			WithFix("check the registry, and any proxy in front of it").Err(nil)
	}
	seen := map[[sha256.Size]byte]bool{}
	for total, linked := int64(0), false; ; {
		body, err := readBody(resp, what, limit)
		if err != nil {
			return err
		}
		if total += int64(len(body)); total > limit {
			return tooLarge(what, limit)
		}
		guess, ok := read(body)
		if !ok {
			return bad("is cut short, or is not the JSON that a registry sends")
		}
		next, err := nextPage(resp)
		if linked = linked || next != ""; !linked {
			next = guess
		}
		sum := sha256.Sum256([]byte(next)) // a Link may be megabytes long
		switch {
		case err != nil:
			return bad("has a Link header that cannot be read")
		case next == "", seen[sum] && !linked:
			return nil
		case seen[sum]:
			return bad("never ends: its pages lead in a circle")
		case len(seen)+1 == maxPages:
			return bad(fmt.Sprintf("never ends: it has passed the limit of %d pages", maxPages))
		}
		seen[sum] = true
		if resp, err = r.get(resp.Request.Context(), http.MethodGet, next, resp.Request.Header.Get("Accept")); err != nil {
			return err
		}
		switch code := resp.StatusCode; {
		case !linked && (code == http.StatusBadRequest || code == http.StatusMethodNotAllowed):
			resp.Body.Close() // ECR takes only a token of its own for "last"
			return nil
		case code == http.StatusNotFound:
			resp.Body.Close()
			return bad("is cut short: a later page is missing")
		case code != http.StatusOK:
			return r.refusal(resp, "")
		}
	}
}

var (
	link    = regexp.MustCompile(`<([^>]*)>([^<]*)`)
	linkRel = regexp.MustCompile(`(?i)\brel\s*=\s*(?:"([^"]*)"|(\w+))`)
)

// nextPage returns the address in the Link header, or "" on the last page.
func nextPage(resp *http.Response) (string, error) {
	for _, header := range resp.Header.Values("Link") {
		links := link.FindAllStringSubmatch(header, -1)
		if links == nil && header != "" {
			return "", errors.New("no address in angle brackets")
		}
		for _, m := range links {
			rel := linkRel.FindStringSubmatch(m[2])
			if rel != nil && !slices.Contains(strings.Fields(strings.ToLower(rel[1]+rel[2])), "next") {
				continue
			}
			next, err := resp.Request.URL.Parse(m[1])
			if err != nil {
				return "", err
			}
			// Artifactory can drop its repository's key from the path, and Nexus can add one.
			if asked := resp.Request.URL; next.Host == asked.Host && strings.HasSuffix(next.Path, tagList) && strings.HasSuffix(asked.Path, tagList) {
				next.Path, next.RawPath = asked.Path, asked.RawPath
			}
			return next.String(), nil
		}
	}
	return "", nil
}
