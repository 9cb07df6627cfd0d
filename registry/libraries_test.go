package registry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ggcr "github.com/google/go-containerregistry/pkg/v1/remote"
	oras "oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/tagtide/tagtide/registry"
)

// This file holds the figures in the package comment: why tags and tokens are ours.

// A lister lists the tags of a repository on reg.test, and keeps its tokens.
type lister func(ctx context.Context, path string) ([]string, error)

var listers = map[string]func(http.RoundTripper) lister{
	"ours": func(via http.RoundTripper) lister {
		login := fixed(registry.Login{Username: "me", Password: "right"})
		client := registry.New(registry.Options{Transport: via, Login: login})
		return func(ctx context.Context, path string) ([]string, error) {
			return client.Repository(repository("reg.test", path)).Tags(ctx)
		}
	},
	"go-containerregistry": func(via http.RoundTripper) lister {
		login := &authn.Basic{Username: "me", Password: "right"}
		puller := must(ggcr.NewPuller(ggcr.WithTransport(via), ggcr.WithAuth(login)))
		return func(ctx context.Context, path string) ([]string, error) {
			return puller.List(ctx, must(name.NewRepository("reg.test/"+path)))
		}
	},
	"oras-go": func(via http.RoundTripper) lister {
		client := &auth.Client{
			Client:     &http.Client{Transport: via},
			Cache:      auth.NewCache(),
			Credential: auth.StaticCredential("reg.test", auth.Credential{Username: "me", Password: "right"}),
		}
		return func(ctx context.Context, path string) (tags []string, err error) {
			repo := must(oras.NewRepository("reg.test/" + path))
			repo.Client = client
			repo.MaxMetadataBytes = 64 << 20
			err = repo.Tags(ctx, "", func(page []string) error {
				tags = append(tags, page...)
				return nil
			})
			return tags, err
		}
	},
}

// If a library catches up here and in the test below, it can take over.
func TestRequestsBesideTheLibraries(t *testing.T) {
	const repositories = 100
	for library, want := range map[string]int{"ours": 201, "go-containerregistry": 300, "oras-go": 300} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path == "/token":
				fmt.Fprintf(w, `{"token":%q}`, r.FormValue("scope"))
			case r.URL.Path == "/v2/", r.Header.Get("Authorization") == "":
				demand(w, `Bearer realm="https://reg.test/token"`)
			default:
				fmt.Fprint(w, `{"tags":["1"]}`)
			}
		}}
		list := listers[library](w)
		for i := range repositories {
			must(list(t.Context(), fmt.Sprint("app", i)))
		}
		if len(w.log) != want {
			t.Errorf("%s: %d requests for %d repositories, want %d", library, len(w.log), repositories, want)
		}
	}
}

func TestListsThatTheLibrariesCutShort(t *testing.T) {
	fullPage := must(json.Marshal(map[string][]string{"tags": numberedTags(1000)}))
	for problem, pages := range map[string]struct{ first, link, second string }{
		"a full page with no Link": {string(fullPage), "", `{"tags":["last"]}`},
		"a proxy's answer":         {`{"tags":["a"]}`, "<?last=a>", `{"status":"ok"}`},
		"Artifactory's Link":       {`{"tags":["a"]}`, "</v2/other/tags/list?last=a>", `{"tags":["last"]}`},
	} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !strings.HasPrefix(r.URL.Path, "/v2/app/"):
				fmt.Fprint(w, `{"tags":[]}`)
			case r.URL.Query().Has("last"):
				fmt.Fprint(w, pages.second)
			default:
				w.Header().Set("Link", pages.link)
				fmt.Fprint(w, pages.first)
			}
		}}
		for library, newLister := range listers {
			tags, err := newLister(w)(t.Context(), "app")
			cutShort := err == nil && !slices.Contains(tags, "last")
			if cutShort != (library != "ours") {
				t.Errorf("%s, %s: %d tags, %v", problem, library, len(tags), err)
			}
		}
	}
}

func numberedTags(n int) []string {
	tags := make([]string, n)
	for i := range tags {
		tags[i] = fmt.Sprintf("1.%d.%d", i/100, i%100)
	}
	slices.Sort(tags)
	return tags
}

// BenchmarkListers reports what one page of tags allocates. Ours alone also sorts and packs them.
func BenchmarkListers(b *testing.B) {
	for _, n := range []int{500, 100_000} {
		body := must(json.Marshal(map[string][]string{"tags": numberedTags(n)}))
		for library, newLister := range listers {
			b.Run(fmt.Sprint(n, "/", library), func(b *testing.B) {
				list := newLister(fixedAnswer(body))
				b.ReportAllocs()
				for b.Loop() {
					must(list(b.Context(), "app"))
				}
			})
		}
	}
}

// fixedAnswer answers every request, and allocates next to nothing.
type fixedAnswer []byte

func (body fixedAnswer) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode:    http.StatusOK,
		Request:       req,
		Header:        http.Header{},
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(bytes.NewReader(body)),
	}, nil
}
