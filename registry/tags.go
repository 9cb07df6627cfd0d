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

	"github.com/tagtide/tagtide/reason"
)

const (
	// pageSize is the most that ECR accepts.
	pageSize = 1000
	// These bound all the pages of a list together.
	maxListBytes = 64 << 20
	maxTags      = 2_000_000
)

// Tags returns every tag once, in descending byte order. A list that was cut
// short is an error. The strings share one allocation: clone one to keep it alone.
func (r *Remote) Tags(ctx context.Context) ([]string, error) {
	var tags []string
	what, first := "the tag list of "+r.repo.String(), r.url("tags/list?n="+strconv.Itoa(pageSize))
	resp, err := r.get(ctx, http.MethodGet, first, "")
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, r.refusal(resp, "")
	}
	var tooMany bool
	err = r.eachPage(resp, what, maxListBytes, func(body []byte) (guess string, ok bool) {
		// A short tag takes more memory decoded than sent, so the count comes first.
		if tooMany = len(tags)+bytes.Count(body, []byte(",")) > maxTags; tooMany {
			return "", false
		}
		page, ok := decodeTags(body)
		if len(page) == pageSize {
			guess = first + "&last=" + url.QueryEscape(page[pageSize-1])
		}
		tags = append(tags, slices.DeleteFunc(page, func(tag string) bool { return !isTag(tag) })...)
		return guess, ok
	})
	if tooMany {
		return nil, reason.New(reason.DownloadTooLarge, "%s is longer than the limit of %d tags", what, maxTags).
			WithFix("delete old tags").Err(ErrTooLarge)
	}
	if err != nil {
		return nil, err
	}
	slices.Sort(tags)
	tags = slices.Compact(tags)
	slices.Reverse(tags)
	return pack(tags), nil
}

// decodeTags reports false if body is not a tag list. An empty one may say
// "tags": null or only give its name, but any other JSON must not pass for one.
func decodeTags(body []byte) ([]string, bool) {
	var page struct {
		Name   string
		Tags   []string
		Errors []apiError
	}
	page.Tags = make([]string, 0, min(bytes.Count(body, []byte(`",`))+1, 1<<20))
	if json.Unmarshal(body, &page) != nil || len(page.Errors) > 0 || page.Name == "" && !bytes.Contains(body, []byte(`"tags"`)) {
		return nil, false
	}
	return page.Tags, true
}

// isTag reports whether a registry can hold s as a tag. Nothing else may pass for
// one: tags end up in URLs, files and commit messages.
func isTag(s string) bool {
	for i, c := range []byte(s) {
		word := c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !word && (i == 0 || c != '.' && c != '-' && c != '+') {
			return false
		}
	}
	return s != "" && len(s) <= 128
}

// pack copies tags into one allocation, with no spare capacity.
func pack(tags []string) []string {
	all, packed := strings.Join(tags, ""), make([]string, len(tags))
	for i, tag := range tags {
		packed[i], all = all[:len(tag)], all[len(tag):]
	}
	return packed
}
