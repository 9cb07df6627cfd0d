package registry_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

func TestARegistryThatRefusesThePageSize(t *testing.T) {
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case strings.Contains(r.URL.Path, "/invalid/"):
			http.Error(w, `{"errors":[{"code":"NAME_INVALID"}]}`, http.StatusBadRequest)
		case query.Get("n") == "1000":
			http.Error(w, `{"errors":[{"code":"PAGINATION_NUMBER_INVALID"}]}`, http.StatusBadRequest)
		case query.Has("last"):
			fmt.Fprint(w, `{"tags":["b"]}`)
		default:
			w.Header().Set("Link", `<?last=a&n=100>; rel="next"`)
			fmt.Fprint(w, `{"tags":["a"]}`)
		}
	}}
	client := registry.New(registry.Options{Transport: w})
	_, err := client.Repository(repository("reg.test", "invalid")).Tags(t.Context())
	wantError(t, err, reason.InvalidAnswer, "NAME_INVALID")
	w.log = nil
	for _, path := range []string{"one", "two"} {
		tags, err := client.Repository(repository("reg.test", path)).Tags(t.Context())
		if !slices.Equal(tags, []string{"b", "a"}) {
			t.Errorf("got %q, %v", tags, err)
		}
	}
	w.expect(t, "reg.test 400", "reg.test 200", "reg.test 200", "reg.test 200", "reg.test 200")
}

func TestEitherListOfReferrersWillDo(t *testing.T) {
	type answer struct {
		status int
		body   string
	}
	listing := answer{200, `{"schemaVersion":2,"manifests":[{"digest":"a"}]}`}
	for name, tc := range map[string]struct {
		api, tag answer
		want     error
	}{
		"the tag is forbidden":    {listing, answer{403, ""}, registry.ErrDenied},
		"the API is forbidden":    {answer{403, ""}, listing, registry.ErrDenied},
		"the API is a web page":   {answer{200, "<html>"}, listing, nil},
		"the API is empty":        {answer{200, ""}, listing, nil},
		"the API is other JSON":   {answer{200, `{}`}, listing, nil},
		"the API is a manifest":   {answer{200, `{"schemaVersion":2,"layers":[]}`}, listing, nil},
		"the API lists null":      {answer{200, `{"schemaVersion":2,"manifests":null}`}, listing, nil},
		"the API is not accepted": {answer{406, ""}, listing, nil},
	} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			given := tc.tag
			if strings.Contains(r.URL.Path, "/referrers/") {
				given = tc.api
			}
			http.Error(w, given.body, given.status)
		}}
		remote := registry.New(registry.Options{Transport: w}).Repository(repository("reg.test", "a"))
		found, err := remote.Referrers(t.Context(), registry.Describe("", nil).Digest)
		if len(found) != 1 || !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, %v", name, found, err)
		}
		if len(w.log) != 2 {
			t.Errorf("%s: requests %q", name, w.log)
		}
	}
}

func TestAListOfReferrersCutShortIsAnError(t *testing.T) {
	for problem, second := range map[string]http.HandlerFunc{
		"a later page is missing": http.NotFound,
		"not the JSON":            func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"lead in a circle": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "<?page=2>")
			fmt.Fprint(w, emptyIndex)
		},
	} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("page") {
				second(w, r)
				return
			}
			w.Header().Set("Link", `<?first>; rel="prev", <?page=2>; rel="next"`)
			fmt.Fprint(w, emptyIndex)
		}}
		remote := registry.New(registry.Options{Transport: w}).Repository(repository("reg.test", "a"))
		_, err := remote.Referrers(t.Context(), registry.Describe("", nil).Digest)
		wantError(t, err, reason.InvalidAnswer, problem)
	}
}

// The world's answers have no Content-Length, as behind a proxy that compresses.
func TestAManifestCostsOneRequestWhateverItsHeaders(t *testing.T) {
	want := registry.Describe("", []byte(emptyIndex))
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/manifests/1.0.0+build") {
			http.NotFound(w, r)
			return
		}
		w.Header()["Content-Type"] = nil
		w.Header().Set("Docker-Content-Digest", want.Digest)
		fmt.Fprint(w, emptyIndex)
	}}
	remote := registry.New(registry.Options{Transport: w}).Repository(repository("reg.test", "a"))
	if d, err := remote.Resolve(t.Context(), "1.0.0+build"); d.Digest != want.Digest {
		t.Errorf("got %+v, %v", d, err)
	}
	if m, err := remote.Manifest(t.Context(), "1.0.0+build"); m.Digest != want.Digest {
		t.Errorf("got %+v, %v", m, err)
	}
	w.expect(t, "reg.test 200", "reg.test 200")
}

func gzipped(text string) []byte {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	must(io.WriteString(w, text))
	must(0, w.Close())
	return zipped.Bytes()
}

// A bucket sends the Content-Encoding that an object was stored with. For an
// archive that describes the file; for a document, only the way that it is sent.
func TestContentEncoding(t *testing.T) {
	const index = "apiVersion: v1\n"
	archive := gzipped(strings.Repeat("a tar file ", 100))
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body := archive
		switch path := r.URL.Path; {
		case strings.Contains(path, "/blobs/"):
			http.Redirect(w, r, "/bucket/layer", http.StatusTemporaryRedirect)
			return
		case strings.Contains(path, "/manifests/"):
			body = gzipped(emptyIndex)
		case strings.HasSuffix(path, "/tags/list"):
			body = gzipped(`{"tags":["1"]}`)
		case path == "/index.yaml":
			body = gzipped(index)
		}
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(body)
	})
	for name, via := range map[string]http.RoundTripper{"ours": transport.Default(), "Go's": http.DefaultTransport} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			remote := registry.New(registry.Options{Transport: via}).Repository(repository(host, "a"))
			blob := must(remote.Blob(ctx, registry.Describe("", archive)))
			defer blob.Close()
			if got, err := io.ReadAll(blob); !bytes.Equal(got, archive) {
				t.Errorf("blob %q, %v", got, err)
			}
			if m, err := remote.Manifest(ctx, "1"); string(m.Raw) != emptyIndex {
				t.Errorf("manifest %q, %v", m.Raw, err)
			}
			if tags, err := remote.Tags(ctx); len(tags) != 1 {
				t.Errorf("tags %q, %v", tags, err)
			}

			charts := must(registry.NewHelmRepository("http://"+host, registry.HelmOptions{Transport: via}))
			if got, err := charts.Chart(ctx, registry.ChartVersion{URL: "a.tgz"}, 0); !bytes.Equal(got, archive) {
				t.Errorf("chart %q, %v", got, err)
			}
			if got, err := charts.Provenance(ctx, registry.ChartVersion{URL: "a.tgz"}); !bytes.Equal(got, archive) {
				t.Errorf("provenance %q, %v", got, err)
			}
			body, stamp, err := charts.FetchIndex(ctx, registry.IndexStamp{}, 0)
			if err != nil {
				t.Fatal(err)
			}
			defer body.Close()
			if stamp.Digest != registry.Describe("", []byte(index)).Digest {
				t.Errorf("index %q", must(io.ReadAll(body)))
			}
		})
	}
}
