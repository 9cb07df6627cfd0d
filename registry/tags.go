package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	// pageSize is the most that ECR accepts.
	pageSize = 1000
	// These bound all the pages of a list together.
	maxListBytes = 64 << 20
	maxTags      = 2_000_000

	maxTagBytes = 128
	// tagListPath ends the path of a list of tags.
	tagListPath = "/tags/list"
)

// Tags returns every tag once, in descending byte order. A list that was cut
// short is an error. The strings share one allocation: clone one to keep it alone.
func (r *Remote) Tags(ctx context.Context) ([]string, error) {
	list := tagList{pager: r.newPager("the tag list of "+r.repo.String(), maxListBytes)}
	if err := list.readAll(ctx); err != nil {
		return nil, err
	}
	slices.Sort(list.tags)
	tags := slices.Compact(list.tags)
	slices.Reverse(tags)
	return pack(tags), nil
}

// tagList is a list of tags as it is being read.
//
// A registry may end a full page without a Link, and leave it to the client to
// ask for more. So until a page has had a Link, the next one's address is guessed,
// and the list ends if a guess is refused or comes up again.
type tagList struct {
	*pager
	tags    []string
	hadLink bool
}

func (l *tagList) readAll(ctx context.Context) error {
	resp, err := l.remote.firstTagPage(ctx) //nolint:bodyclose // add closes it
	if err != nil {
		return err
	}
	for {
		next, err := l.add(resp)
		if err != nil || next == nil {
			return err
		}
		if err := l.visit(next); err != nil {
			return err
		}
		resp, err = l.remote.get(ctx, next) //nolint:bodyclose // the next round reads and closes it
		if err != nil {
			return err
		}
		refused := resp.StatusCode == http.StatusBadRequest || resp.StatusCode == http.StatusMethodNotAllowed
		if refused && !l.hadLink { // ECR takes only a token of its own for "last"
			transport.Discard(resp)
			return nil
		}
	}
}

// add takes the tags of a page, and returns the address of the next, or nil.
func (l *tagList) add(resp *http.Response) (*url.URL, error) {
	body, link, err := l.read(resp)
	if err != nil {
		return nil, err
	}
	// A short tag takes more memory decoded than sent, so the count comes first.
	if len(l.tags)+bytes.Count(body, []byte(",")) > maxTags {
		return nil, reason.New(reason.DownloadTooLarge, "%s is longer than the limit of %d tags", l.what, maxTags).
			WithFix("delete old tags").Err(ErrTooLarge)
	}
	page, ok := decodeTags(body)
	if !ok {
		return nil, l.unreadable()
	}
	var next *url.URL
	switch {
	case link != nil:
		l.hadLink = true
		next = withPathOf(resp.Request.URL, link)
	case len(page) == pageSize && !l.hadLink:
		if guess := l.remote.tagPage(page[pageSize-1]); !l.hasVisited(guess) {
			next = guess
		}
	}
	page = slices.DeleteFunc(page, func(tag string) bool { return !isTag(tag) })
	if l.tags == nil {
		l.tags = page // most lists have one page, which may be long
	} else {
		l.tags = append(l.tags, page...)
	}
	return next, nil
}

// firstTagPage leaves the size of a page to a registry that refuses ours.
func (r *Remote) firstTagPage(ctx context.Context) (*http.Response, error) {
	address := r.tagPage("")
	resp, err := r.get(ctx, address)
	if err != nil {
		return nil, err
	}
	refused := resp.StatusCode == http.StatusBadRequest || resp.StatusCode == http.StatusUnprocessableEntity
	if !refused || address.RawQuery == "" {
		return resp, nil
	}
	transport.Discard(resp)

	address.RawQuery = ""
	resp, err = r.get(ctx, address)
	if err == nil && resp.StatusCode == http.StatusOK {
		r.client.learn(r.repo.host, func(h *habits) { h.refusesPageSize = true })
	}
	return resp, err
}

// tagPage returns the address of the tags after last, or of the first if that is "".
func (r *Remote) tagPage(last string) *url.URL {
	query := url.Values{}
	if !r.client.habitsOf(r.repo.host).refusesPageSize {
		query.Set("n", strconv.Itoa(pageSize))
	}
	if last != "" {
		query.Set("last", last)
	}
	path := "/v2/" + r.repo.path + tagListPath
	return &url.URL{Scheme: "https", Host: r.repo.host, Path: path, RawQuery: query.Encode()}
}

func (r *Remote) get(ctx context.Context, address *url.URL) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	return r.do(req)
}

// withPathOf keeps a link to a tag list at the path that was asked. Artifactory
// can drop its repository's key from the path, and Nexus can add one.
func withPathOf(asked, link *url.URL) *url.URL {
	areTagLists := strings.HasSuffix(asked.Path, tagListPath) && strings.HasSuffix(link.Path, tagListPath)
	if !areTagLists || link.Host != asked.Host {
		return link
	}
	mended := *link
	mended.Path = asked.Path
	mended.RawPath = asked.RawPath
	return &mended
}

// decodeTags reports false if body is not a tag list. An empty one may say
// "tags": null or only give its name, but any other JSON must not pass for one.
func decodeTags(body []byte) ([]string, bool) {
	var page struct {
		Name   string
		Tags   []string
		Errors []apiError
	}
	expected := bytes.Count(body, []byte(`",`)) + 1
	page.Tags = make([]string, 0, min(expected, 1<<20))
	if json.Unmarshal(body, &page) != nil {
		return nil, false
	}
	isList := page.Name != "" || bytes.Contains(body, []byte(`"tags"`))
	return page.Tags, isList && len(page.Errors) == 0
}

// isTag reports whether a registry can hold s as a tag. Nothing else may pass for
// one: tags end up in URLs, files and commit messages.
func isTag(s string) bool {
	if s == "" || len(s) > maxTagBytes || !isWordByte(s[0]) {
		return false
	}
	for _, c := range []byte(s) {
		isSeparator := c == '.' || c == '-' || c == '+'
		if !isSeparator && !isWordByte(c) {
			return false
		}
	}
	return true
}

func isWordByte(c byte) bool {
	isLower := 'a' <= c && c <= 'z'
	isUpper := 'A' <= c && c <= 'Z'
	isDigit := '0' <= c && c <= '9'
	return isLower || isUpper || isDigit || c == '_'
}

// pack copies tags into one allocation, with no spare capacity.
func pack(tags []string) []string {
	all := strings.Join(tags, "")
	packed := make([]string, len(tags))
	for i, tag := range tags {
		packed[i] = all[:len(tag)]
		all = all[len(tag):]
	}
	return packed
}
