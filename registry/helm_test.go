package registry_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

func TestRepositoryMadeByHelm(t *testing.T) {
	t.Parallel()
	helm, dir := testpeer.Need(t, "helm"), t.TempDir()
	for _, args := range [][]string{{"create", "web"}, {"package", "web", "--version", "1.2.3+build.4", "-d", "charts"}, {"repo", "index", "charts"}} {
		cmd := exec.Command(helm, args...)
		cmd.Dir = dir
		testpeer.Run(t, cmd)
	}
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer server.Close()
	ctx, repo := t.Context(), must(registry.NewHelmRepository(server.URL+"/charts", registry.HelmOptions{}))

	body, stamp, err := repo.FetchIndex(ctx, registry.IndexStamp{}, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	if want := registry.Describe("", must(os.ReadFile(filepath.Join(dir, "charts/index.yaml")))); stamp.Digest != want.Digest || stamp.Size != want.Size {
		t.Errorf("stamp %+v, want %+v", stamp, want)
	}
	version := must(registry.ParseIndex(body)).Versions("web")[0]
	archive := filepath.Join(dir, "charts", filepath.Base(version.URL))
	if !bytes.Equal(must(repo.Chart(ctx, version, 0)), must(os.ReadFile(archive))) || version.Version != "1.2.3+build.4" {
		t.Errorf("wrong chart for %+v", version)
	}
	if _, err := repo.Provenance(ctx, version); !errors.Is(err, registry.ErrNotFound) {
		t.Errorf("no provenance: %v", err)
	}
	if _, err := repo.Chart(ctx, version, 100); !errors.Is(err, registry.ErrTooLarge) {
		t.Errorf("past the limit: %v", err)
	}
	if err := errors.Join(os.WriteFile(archive+".prov", []byte("signed"), 0o600), os.WriteFile(archive, []byte("changed"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if prov, err := repo.Provenance(ctx, version); string(prov) != "signed" {
		t.Errorf("provenance %q, %v", prov, err)
	}
	if _, err := repo.Chart(ctx, version, 0); !errors.Is(err, registry.ErrDigestMismatch) {
		t.Errorf("changed chart: %v", err)
	}
	_, _, err = must(registry.NewHelmRepository(server.URL, registry.HelmOptions{})).FetchIndex(ctx, stamp, 0)
	wantError(t, err, reason.NoSuchRepository, "there is no index.yaml")
}

func TestIndexIsFetchedConditionally(t *testing.T) {
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for name, tc := range map[string]struct {
		etag     bool
		modified time.Time
		second   string
	}{
		"ETag":                       {etag: true, second: "304"},
		"Last-Modified":              {modified: noon.Add(-time.Hour), second: "304"},
		"modified within the second": {modified: noon, second: "200"},
		"neither":                    {second: "200"},
	} {
		t.Run(name, func(t *testing.T) {
			content := "one"
			w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Date", noon.Format(http.TimeFormat))
				if tc.etag {
					w.Header().Set("Etag", `"`+content+`"`)
				}
				http.ServeContent(w, r, "", tc.modified, strings.NewReader(content))
			}}
			repo := must(registry.NewHelmRepository("https://charts.test", registry.HelmOptions{Transport: w}))
			var stamp registry.IndexStamp
			fetch := func() string {
				body, next, err := repo.FetchIndex(t.Context(), stamp, 0)
				if stamp = next; err != nil {
					return err.Error()
				}
				defer body.Close()
				return string(must(io.ReadAll(body)))
			}
			got := fetch() + ", " + fetch()
			if content = "two"; tc.modified.Before(noon) && !tc.modified.IsZero() {
				tc.modified = noon.Add(-time.Minute)
			}
			if got += ", " + fetch(); got != "one, not modified, two" {
				t.Errorf("got %s", got)
			}
			w.expect(t, "charts.test 200", "charts.test "+tc.second, "charts.test 200")
		})
	}
}

func TestEndlessIndexIsRefused(t *testing.T) {
	host := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 4096))
		}
	})
	_, _, err := must(registry.NewHelmRepository("http://"+host, registry.HelmOptions{})).FetchIndex(t.Context(), registry.IndexStamp{}, 1<<20)
	wantError(t, err, reason.DownloadTooLarge, "limit of 1048576 bytes")
}

func TestWhereAChartsLoginGoes(t *testing.T) {
	for _, tc := range []struct {
		url  string
		pass bool
		want string
	}{
		{"a.tgz", false, "https://charts.test/stable/a.tgz?sig=1 true"},
		{"../a%2Bb.tgz", false, "https://charts.test/a%2Bb.tgz?sig=1 true"},
		{"https://charts.test:443/a.tgz", false, "https://charts.test:443/a.tgz true"},
		{"http://charts.test/a.tgz", false, "http://charts.test/a.tgz false"},
		{"https://cdn.charts.test/a.tgz", false, "https://cdn.charts.test/a.tgz false"},
		{"//cdn.test/a.tgz", false, "https://cdn.test/a.tgz false"},
		{"https://cdn.test/a.tgz", true, "https://cdn.test/a.tgz true"},
		{"http://cdn.test/a.tgz", true, "http://cdn.test/a.tgz false"},
		{"http://127.0.0.1:1/a.tgz", true, "http://127.0.0.1:1/a.tgz true"},
		{"redirect", true, "https://cdn.charts.test/a.tgz false"},
	} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "redirect") {
				http.Redirect(w, r, "https://cdn.charts.test/a.tgz", http.StatusFound)
				return
			}
			_, password, _ := r.BasicAuth()
			fmt.Fprint(w, r.URL, password == "hunter2" || strings.Contains(r.Referer(), "sig="))
		}}
		repo := must(registry.NewHelmRepository("https://me:hunter2@charts.test/stable?sig=1", registry.HelmOptions{Transport: w, PassCredentials: tc.pass}))
		if got, err := repo.Chart(t.Context(), registry.ChartVersion{URL: tc.url}, 0); string(got) != tc.want || repo.URL() != "https://charts.test/stable" {
			t.Errorf("%s of %s: got %q, %v; want %q", tc.url, repo.URL(), got, err, tc.want)
		}
	}
}
