package server_test

import (
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/server"
	"github.com/tagtide/tagtide/internal/testpeer"
)

func TestArtifactsWithConditionsAndRanges(t *testing.T) {
	g := newRig(t, t.TempDir())
	c := g.serve(server.Options{Access: g.access("TAGTIDE_READ_TOKEN=not-needed-here")})
	for _, content := range []string{"0123456789", strings.Repeat("0123456789", 50_000)} {
		b := g.blob(content)
		// The follower has not seen either record or version before it is asked.
		path := g.publish(g.object(objects.OCIRepository, "apps", "web"), catalog.Version{File: "sha256:a+b c.tar.gz", Blob: b})
		etag := `"` + b.Digest + `"`
		c.want(200, content, path)
		if a := c.want(200, "", "HEAD "+path); a.header.Get("ETag") != etag || a.header.Get("Content-Length") != strconv.Itoa(len(content)) {
			t.Errorf("HEAD gave %v", a.header)
		}
		if a := c.want(206, "", path, "Range: bytes=2-4"); a.body != "234" {
			t.Errorf("the range is %q", a.body)
		}
		c.want(304, "", path, "If-None-Match: "+etag)
		c.want(412, "", path, `If-Match: "other"`)
		c.want(200, content, path, "Range: bytes=2-4", `If-Range: "other"`)
		c.want(416, "", path, "Range: bytes=900000-")
		c.want(405, "", "PUT "+path)
	}
}

// The sizes lie around those of net/http's buffers, and share one connection.
func TestArtifactsOfEverySizeArriveWhole(t *testing.T) {
	g := newRig(t, t.TempDir())
	c, web := g.serve(server.Options{}), g.object(objects.HelmChart, "apps", "web")
	for _, size := range []int{0, 1, 2048, 3700, 4096, 6000, 7900, 8192, 50_000, 128 << 10, 128<<10 + 1} {
		content := make([]byte, size)
		_, _ = rand.Read(content) // it never fails
		path := g.publish(web, catalog.Version{File: "web.tgz", Blob: g.blob(string(content))})
		c.want(200, "", "HEAD "+path)
		if got := c.want(200, "", path).body; got != string(content) {
			t.Errorf("%d bytes arrived as %d others", size, len(got))
		}
	}
}

func TestArtifactURLsAreUnguessableAndDieWithTheirObject(t *testing.T) {
	g := newRig(t, t.TempDir())
	c := g.serve(server.Options{})
	web, other := g.object(objects.GitRepository, "apps", "web"), g.object(objects.GitRepository, "team", "web")
	v := catalog.Version{File: "a.tar.gz", Blob: g.blob("first")}
	first := g.publish(web, v)
	g.publish(other, v)
	second := g.publish(web, catalog.Version{File: "b.tar.gz", Blob: g.blob("second")})
	alias := "/" + g.update(web, func(*catalog.Record) {}).AliasPath("latest.tar.gz")
	c.want(200, "first", first)
	c.want(200, "second", second)
	c.want(200, "second", alias)

	token := strings.Split(first, "/")[4]
	for _, guess := range []string{
		strings.Replace(first, "/apps/", "/team/", 1), strings.Replace(first, "gitrepository", "bucket", 1),
		strings.Replace(first, token, v.Blob.Digest, 1), strings.Replace(first, token, token[:25], 1),
		strings.Replace(first, token+"/", "", 1), strings.Replace(first, "a.tar.gz", "b.tar.gz", 1),
		"/gitrepository/apps/web/", "/blobs/sha256/" + v.Blob.Digest[7:], "/gitrepository/apps/web/%2e%2e/%2e%2e",
	} {
		c.want(404, "", guess)
	}

	// No one has retired the record, as when the object goes while tagtide is down.
	g.door.Delete(web.Key)
	c.want(404, "", first)
	g.object(objects.GitRepository, "apps", "web")
	c.want(404, "", first)
	c.want(404, "", alias)
}

func TestDamagedBytesAreReportedAndNeverServed(t *testing.T) {
	g := newRig(t, t.TempDir())
	damaged := make(chan objects.Key, 10)
	c := g.serve(server.Options{Damaged: func(key objects.Key) { damaged <- key }})
	for name, content := range map[string]string{"small": "good", "large": strings.Repeat("good", 50_000)} {
		e, b := g.object(objects.Bucket, "apps", name), g.blob(content)
		path := g.publish(e, catalog.Version{File: "a.tar.gz", Blob: b})
		file := filepath.Join(g.location, "default/blobs/sha256", b.Digest[7:])
		g.ok(os.WriteFile(file, []byte(content[:len(content)-4]+"evil"), 0o600))
		c.want(503, "damaged", path)
		c.want(503, "damaged", path, "Range: bytes=0-1")
		if key := <-damaged; key != e.Key {
			t.Errorf("reported %s", key)
		}
		g.ok(os.Remove(file))
		c.want(503, "missing", path)
		g.blob(content)
		c.want(200, content, path)
		for len(damaged) > 0 {
			<-damaged
		}
	}
}

func TestCachedArtifactsOutlastAnS3Outage(t *testing.T) {
	s3 := testpeer.StartMinIO(t)
	s3.Setenv(t)
	g := newRig(t, s3.Location("outage"))
	e := g.object(objects.HelmChart, "apps", "web")
	unread := g.publish(e, g.chart("web", "1.0.0", "unread"))
	read := g.publish(e, g.chart("web", "2.0.0", strings.Repeat("read", 50_000)))
	c := g.serve(server.Options{})
	c.want(200, "read", read)

	s3.Stop()
	// A 404 would tell consumers that there is no such artifact.
	if a := c.want(503, "unavailable", unread); strings.Contains(a.body, "s3://") {
		t.Errorf("the store's location is shown to anyone: %s", a.body)
	}
	c.want(503, "unavailable", "/helmchart/apps/web/MAYBE-NEW/web-3.0.0.tgz")
	c.want(200, "read", read)
	c.want(200, "2.0.0", "/helm/apps/index.yaml")
	c.want(200, "ok", "/readyz")
	s3.Restart(t)
	c.want(200, "unread", unread)
}

// BenchmarkFetch has 16 clients, in this process, fetch a cached artifact of 50 kB.
func BenchmarkFetch(b *testing.B) {
	run := func(b *testing.B, location string) {
		g := newRig(b, location)
		path := g.publish(g.object(objects.OCIRepository, "apps", "web"), catalog.Version{File: "a.tar.gz", Blob: g.blob(strings.Repeat("x", 50_000))})
		c := g.serve(server.Options{})
		c.want(200, "x", path)
		b.ReportAllocs()
		b.ResetTimer()
		var sent atomic.Int64
		var clients sync.WaitGroup
		for range 16 {
			clients.Go(func() {
				body := make([]byte, 50_000)
				for sent.Add(1) <= int64(b.N) {
					resp, err := c.http.Get(c.base + path)
					if err == nil {
						_, err = io.ReadFull(resp.Body, body)
						resp.Body.Close()
					}
					if err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		clients.Wait()
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "fetches/s")
	}
	b.Run("directory", func(b *testing.B) { run(b, b.TempDir()) })
	b.Run("s3", func(b *testing.B) {
		s3 := testpeer.StartMinIO(b)
		s3.Setenv(b)
		run(b, s3.Location("bench"))
	})
}
