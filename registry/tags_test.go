package registry_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestTagsFollowEveryKindOfLink(t *testing.T) {
	var host string
	host = serve(t, func(w http.ResponseWriter, r *http.Request) {
		page := map[string][2]string{
			"n=1000":        {`</v2/app/tags/list?last=a%2Cb>; rel="next"`, `{"tags":["b","a"]}`},
			"last=a%2Cb":    {`<?first>; rel="prev", <http://` + host + `/v2/app/tags/list?next_page=x,y>; rel=next`, `{"name":"app","tags":[]}`},
			"next_page=x,y": {`<list?third>; REL="next"`, `{"tags":null}`},
			"third":         {`<?first>; rel="first"`, `{"tags":["a","Z","c","x\ny","-rf","a b",""]}`},
		}[r.URL.RawQuery]
		w.Header().Set("Link", page[0])
		fmt.Fprint(w, page[1])
	})
	if tags, err := open(host, "app").Tags(t.Context()); err != nil || !slices.Equal(tags, []string{"c", "b", "a", "Z"}) {
		t.Errorf("got %q, %v", tags, err)
	}
}

func TestALinkCannotNameAnotherRepository(t *testing.T) {
	for name, link := range map[string]string{
		"Artifactory": "/v2/app/tags/list?last=a",
		"Nexus":       "http://HOST/repository/proxy/v2/docker/app/tags/list?last=a",
	} {
		host := serve(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path != "/v2/docker/app/tags/list":
				fmt.Fprint(w, `{"tags":["another"]}`)
			case r.URL.Query().Get("last") == "a":
				fmt.Fprint(w, `{"tags":["b"]}`)
			default:
				w.Header().Set("Link", "<"+strings.Replace(link, "HOST", r.Host, 1)+`>; rel="next"`)
				fmt.Fprint(w, `{"tags":["a"]}`)
			}
		})
		if tags, err := open(host, "docker/app").Tags(t.Context()); err != nil || !slices.Equal(tags, []string{"b", "a"}) {
			t.Errorf("%s: got %q, %v", name, tags, err)
		}
	}
}

func TestAFullPageWithoutALinkIsNotTheEnd(t *testing.T) {
	for _, c := range []struct{ tags, secondStatus, want int }{
		{999, 500, 999}, {1000, 0, 1000}, {1001, 0, 1001}, {2000, 0, 2000}, {2500, 0, 2500},
		{1000, 400, 1000}, {1000, 405, 1000}, {1001, 404, 0}, {1001, 403, 0},
	} {
		var all []string
		for i := range c.tags {
			all = append(all, fmt.Sprintf("v%05d", i))
		}
		// As go-containerregistry's server does, it starts over if nothing follows "last".
		host := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("last") && c.secondStatus != 0 {
				w.WriteHeader(c.secondStatus)
				return
			}
			page := all[(slices.Index(all, r.URL.Query().Get("last"))+1)%len(all):]
			fmt.Fprintf(w, `{"tags":["%s"]}`, strings.Join(page[:min(len(page), 1000)], `","`))
		})
		if tags, err := open(host, "app").Tags(t.Context()); len(tags) != c.want || (err != nil) != (c.want == 0) {
			t.Errorf("%+v: got %d tags, %v", c, len(tags), err)
		}
	}
}

func TestAListCutShortIsAnError(t *testing.T) {
	body := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
	}
	linked := func(link string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", link)
			fmt.Fprint(w, `{"tags":["2"]}`)
		}
	}
	for name, second := range map[string]http.HandlerFunc{
		"500":         func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
		"401":         func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(401) },
		"404":         http.NotFound,
		"half":        body(`{"tags":["2",`),
		"nothing":     body(""),
		"a web page":  body("<html>Sign in</html>"),
		"other JSON":  body(`{"status":"ok"}`),
		"null":        body(`null`),
		"an error":    body(`{"tags":[],"errors":[{"code":"UNKNOWN"}]}`),
		"circle":      linked(`<?last=1>; rel="next"`),
		"broken link": linked(`?last=2; rel="next"`),
		"connection lost": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, `{"tags":["2"]}`)
		},
	} {
		host := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("last") {
				second(w, r)
			} else {
				linked(`<?last=1>; rel="next"`)(w, r)
			}
		})
		if tags, err := open(host, "app").Tags(t.Context()); err == nil || tags != nil || !strings.Contains(err.Error(), host) {
			t.Errorf("%s: got %q, %v", name, tags, err)
		}
	}
}

// BenchmarkTags reports what a scan takes, and how much its result keeps alive.
func BenchmarkTags(b *testing.B) {
	for _, n := range []int{500, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			tags := numberedTags(n)
			body := must(json.Marshal(map[string]any{"name": "app", "tags": tags}))
			remote := open(serve(b, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }), "app")
			b.ReportAllocs()
			for b.Loop() {
				tags = must(remote.Tags(b.Context()))
			}
			with := liveHeap()
			runtime.KeepAlive(tags)
			b.ReportMetric(float64(with-liveHeap())/float64(n), "kept-B/tag")
		})
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only moves pooled buffers aside
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
