package sources_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// reportAddedMemory runs work, and reports how far the memory that the Go
// runtime holds rose above its level before.
func reportAddedMemory(b *testing.B, work func()) {
	held := func() float64 {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		metrics.Read(samples)
		return float64(samples[0].Value.Uint64()-samples[1].Value.Uint64()) / (1 << 20)
	}
	debug.FreeOSMemory()
	before, peak, done := held(), 0.0, make(chan struct{})
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for {
			peak = max(peak, held())
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	work()
	close(done)
	sampling.Wait()
	b.ReportMetric(peak-before, "MiB-added")
}

func (r *rig) mustAllBeReady() {
	if failures := r.engine.Failures(); len(failures) > 0 {
		r.t.Fatal(failures[0].Entry.Key, failures[0].Err)
	}
}

// BenchmarkLargeArtifact takes 1 GiB that does not compress from a real
// registry, unpacks and repacks it into the store, and downloads it.
func BenchmarkLargeArtifact(b *testing.B) {
	const size = 1 << 30
	peer, file := testpeer.StartRegistry(b, testpeer.RegistryOptions{}), must(os.Create(filepath.Join(b.TempDir(), "large")))
	must(io.CopyN(file, rand.NewChaCha8([32]byte{}), size))
	must(0, file.Close())
	must(artifacts.Push(b.Context(), remoteAt(peer, "large"), "latest", file.Name(), artifacts.PushOptions{}))
	must(0, os.Remove(file.Name()))
	obj := ociRepository("large", peer, "large", sourcev1.OCIRepositoryRef{})

	b.SetBytes(size)
	for b.Loop() {
		r := newRig(b)
		reportAddedMemory(b, func() {
			r.pass(obj)
			r.mustAllBeReady()
			response, err := http.Get(r.artifact(obj).URL)
			must(0, err)
			defer response.Body.Close()
			if got := must(digest.FromReader(response.Body)); got.String() != r.artifact(obj).Digest {
				b.Fatalf("downloaded %s", got)
			}
		})
	}
}

// BenchmarkLargeIndex runs 200 HelmCharts on one index of 50 MiB: first cold,
// and then in a new process, which parses the stored index.
func BenchmarkLargeIndex(b *testing.B) {
	const charts = 200
	dir := b.TempDir()
	program(b, dir, "helm", "package", directoryOf(b, chartFiles("", "web", "1.0.0")))
	sum := digest.FromBytes(must(os.ReadFile(filepath.Join(dir, "web-1.0.0.tgz")))).Encoded()
	file := must(os.Create(filepath.Join(dir, "index.yaml")))
	index := bufio.NewWriter(file)
	fmt.Fprint(index, "apiVersion: v1\nentries:\n")
	var upstream faults
	server := httptest.NewServer(upstream.wrap(http.FileServer(http.Dir(dir))))
	defer server.Close()
	repo := helmRepository("charts", server.URL)
	objs := []objects.Object{repo}
	for chart := range charts {
		name := fmt.Sprint("chart-", chart)
		objs = append(objs, helmChart(name, repo, name, "1.x"))
		fmt.Fprintf(index, "  %s:\n", name)
		for version, written := 0, 0; written < 50<<20/charts; version++ {
			written += must(fmt.Fprintf(index, "  - apiVersion: v2\n    name: %s\n    version: 1.%d.0\n    created: \"2025-01-01T00:00:00Z\"\n    description: %s\n"+
				"    digest: %s\n    keywords: [web, proxy, cache]\n    maintainers:\n    - name: Shop\n      email: shop@example.com\n    urls:\n    - web-1.0.0.tgz\n",
				name, version, strings.Repeat("A chart. ", 50), sum))
		}
	}
	must(0, index.Flush())
	must(0, file.Close())

	run := func(b *testing.B, r *rig, objs ...objects.Object) {
		upstream.requests.Store(0)
		reportAddedMemory(b, func() { r.pass(objs...) })
		r.mustAllBeReady()
		b.ReportMetric(float64(upstream.requests.Load()), "requests")
	}
	b.Run("cold", func(b *testing.B) {
		for b.Loop() {
			run(b, newRig(b), objs...)
		}
	})
	b.Run("restart", func(b *testing.B) {
		r := newRig(b)
		r.pass(objs...)
		for b.Loop() {
			run(b, r.restart())
		}
	})
}

// BenchmarkColdOCIRepositories stores 1,000 artifacts of ten files.
func BenchmarkColdOCIRepositories(b *testing.B) {
	var (
		upstream faults
		objs     []objects.Object
	)
	peer := testpeer.MemoryRegistry(b, upstream.wrap)
	for i := range 1000 {
		name, files := fmt.Sprint("app-", i), map[string]string{}
		for f := range 10 {
			files[fmt.Sprint(f, ".yaml")] = strings.Repeat(fmt.Sprintln("name:", name, f), 100)
		}
		publish(b, peer, name, "latest", files)
		objs = append(objs, ociRepository(name, peer, name, sourcev1.OCIRepositoryRef{}))
	}
	for b.Loop() {
		upstream.requests.Store(0)
		r := newRig(b)
		r.pass(objs...)
		r.mustAllBeReady()
		b.ReportMetric(float64(upstream.requests.Load())/float64(len(objs)), "requests/object")
	}
}
