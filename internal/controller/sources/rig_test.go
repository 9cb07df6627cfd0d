package sources_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/internal/controller/sources"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/server"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/internal/upstream"
	"github.com/tagtide/tagtide/storage"
)

const namespace = "apps"

var hourly = metav1.Duration{Duration: time.Hour}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

func secret(name string, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: named(name), Data: data}
}

// rig is one process: the real engine, store and server around the controller.
type rig struct {
	*sources.Controller
	t         testing.TB
	door      *enginetest.Door
	location  string
	engine    *engine.Engine
	server    *server.Server
	upstreams *upstream.Set

	mu     sync.Mutex
	events []status.Event
}

type setting func(*rig, *sources.Options)

func newRig(t testing.TB, settings ...setting) *rig {
	t.Helper()
	r, options := &rig{t: t, door: &enginetest.Door{}, location: t.TempDir()}, sources.Options{Log: slog.New(slog.DiscardHandler)}
	for _, set := range settings {
		set(r, &options)
	}
	handlers := map[objects.Kind]engine.Handler{}
	r.engine = engine.New(engine.Options{
		Door: r.door, Handlers: handlers,
		Suspended: func(ctx context.Context, run *engine.Run) (engine.Result, error) { return r.Repair(ctx, run) },
		Events: func(e status.Event) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, e)
		},
	})
	options.Store = must(storage.Open(t.Context(), r.location, storage.Options{}))
	options.Catalog = catalog.New(options.Store, catalog.Options{Log: options.Log})
	r.server = must(server.Listen(server.Options{
		Listen: "127.0.0.1:0", Store: options.Store, Catalog: options.Catalog, Objects: r.engine, Synced: r.engine.Synced(), Log: options.Log,
	}))
	options.Engine, options.AdvertiseURL = r.engine, r.server.URL()
	options.Credentials = credentials.New(credentials.Options{Pool: transport.NewPool(transport.Options{Patience: 20 * time.Second})})
	r.upstreams = upstream.New(upstream.Options{Waker: controller.Waker{Engine: r.engine}, GitDir: t.TempDir()})
	t.Cleanup(func() { _ = r.upstreams.Close() })
	options.Upstreams = r.upstreams
	r.Controller = must(sources.New(options))
	maps.Copy(handlers, r.Handlers())

	var serving sync.WaitGroup
	serving.Go(func() { must(0, r.server.Serve(t.Context())) })
	t.Cleanup(func() {
		serving.Wait()
		must(0, errors.Join(r.Close(), options.Store.Close()))
	})
	enginetest.Start(t, r.engine)
	return r
}

// restart returns a new process on the same store and objects.
func (r *rig) restart() *rig {
	return newRig(r.t, func(next *rig, _ *sources.Options) { next.door, next.location = r.door, r.location })
}

// pass applies objects, runs everything once, and keeps only that pass's events.
func (r *rig) pass(objs ...objects.Object) {
	for _, obj := range objs {
		// Like an API server, keep the status of an object whose spec is applied.
		if present, ok := r.engine.Get(objects.KeyOf(obj)); ok {
			obj = status.With(obj, present.Object)
		}
		r.door.Put(obj)
	}
	r.events = nil
	r.engine.Once(r.t.Context())
}

// now returns obj with its present status.
func now[T objects.Object](r *rig, obj T) T {
	entry, _ := r.engine.Get(objects.KeyOf(obj))
	return entry.Object.(T)
}

func (r *rig) artifact(obj objects.Object) *meta.Artifact {
	return now(r, obj).(sourcev1.Source).GetArtifact()
}

// want checks a condition, given as "Type=Status/Reason", and a part of its message.
func (r *rig) want(obj objects.Object, condition, message string) {
	r.t.Helper()
	kind, _, _ := strings.Cut(condition, "=")
	got := cmp.Or(status.Get(now(r, obj), kind), &metav1.Condition{Type: kind, Status: "absent"})
	if summary := strings.TrimSuffix(kind+"="+string(got.Status)+"/"+got.Reason, "/"); summary != condition || !strings.Contains(got.Message, message) {
		r.t.Errorf("%s: %s %q\nwant %s with %q", obj.GetName(), summary, got.Message, condition, message)
	}
}

// ready checks that obj is Ready at revision, and returns the bytes at its artifact's URL.
func (r *rig) ready(obj objects.Object, revision string) []byte {
	r.t.Helper()
	if artifact := r.artifact(obj); !status.IsReady(now(r, obj)) || artifact.Revision != revision {
		r.t.Fatalf("%s: want Ready at %s, have %+v and %+v", obj.GetName(), revision, artifact, status.Get(now(r, obj), meta.ReadyCondition))
	}
	return r.download(obj)
}

func (r *rig) download(obj objects.Object) []byte {
	r.t.Helper()
	artifact := r.artifact(obj)
	if artifact == nil {
		r.t.Errorf("%s has no artifact", obj.GetName())
		return nil
	}
	code, body := get(artifact.URL)
	if code != http.StatusOK || digest.FromBytes(body).String() != artifact.Digest || int64(len(body)) != *artifact.Size {
		r.t.Fatalf("%s: GET %s = %d with %d bytes, which is not %+v", obj.GetName(), artifact.URL, code, len(body), artifact)
	}
	return body
}

// wantEvents checks the reasons of the last pass's events about obj, trace events aside.
func (r *rig) wantEvents(obj objects.Object, reasons ...string) (events []status.Event) {
	r.t.Helper()
	var got []string
	for _, e := range r.events {
		if objects.KeyOf(e.Object) == objects.KeyOf(obj) && e.Severity != status.Trace {
			got, events = append(got, e.Reason), append(events, e)
		}
	}
	if !slices.Equal(got, reasons) {
		r.t.Fatalf("%s: events %q, want %q", obj.GetName(), got, reasons)
	}
	return events
}

// blobFiles returns the paths of the store's blobs, by digest.
func (r *rig) blobFiles() map[string]string {
	files := map[string]string{}
	must(0, filepath.WalkDir(r.location, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && filepath.Base(filepath.Dir(path)) == "sha256" {
			files["sha256:"+d.Name()] = path
		}
		return err
	}))
	return files
}

// wantNothingStored checks that a refused object left no trace.
func (r *rig) wantNothingStored(obj objects.Object) {
	r.t.Helper()
	if blobs := r.blobFiles(); len(blobs) > 0 || r.artifact(obj) != nil {
		r.t.Errorf("%s: stored %q, with status %+v", obj.GetName(), blobs, r.artifact(obj))
	}
}

func get(url string) (int, []byte) {
	response, err := http.Get(url)
	must(0, err)
	defer response.Body.Close()
	return response.StatusCode, must(io.ReadAll(response.Body))
}

func filesOf(archive []byte) map[string]string {
	files := map[string]string{}
	r := tar.NewReader(must(gzip.NewReader(bytes.NewReader(archive))))
	for header, err := r.Next(); !errors.Is(err, io.EOF); header, err = r.Next() {
		if must(header, err).Typeflag == tar.TypeReg {
			files[header.Name] = string(must(io.ReadAll(r)))
		}
	}
	return files
}

func wantFiles(t testing.TB, archive []byte, want string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(filesOf(archive))), " "); got != want {
		t.Errorf("files = %s\n   want %s", got, want)
	}
}

func directoryOf(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

// program runs a peer in dir, which is also its home.
func program(t testing.TB, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(testpeer.Need(t, name), args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	return testpeer.Run(t, cmd)
}
