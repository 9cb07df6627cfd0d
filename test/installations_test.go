package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/test/harness"
)

// sharedStore is a store that several installations use, with a registry for their sources.
type sharedStore struct {
	*harness.User
	location string
	registry *testpeer.Registry
}

func newSharedStore(t *testing.T) sharedStore {
	return sharedStore{harness.NewUser(t), t.TempDir(), testpeer.MemoryRegistry(t, nil)}
}

// source pushes an artifact to a repository, and returns an object for it.
func (s sharedStore) source(t *testing.T, name, repository string) string {
	publisher{s.User, s.registry.Host}.folder(t, repository, "1.0.0", "of: "+repository+"\n")
	const spec = "url: 'oci://%s/%s', ref: {tag: 1.0.0}, insecure: true, interval: 1h"
	return harness.Object(objects.OCIRepository, name, spec, s.registry.Host, repository)
}

// sweep runs often enough to drop the records and then the blobs that it takes for garbage.
func (s sharedStore) sweep(t *testing.T, path string, args ...string) {
	for range 4 {
		s.Expect(t, 0, append([]string{"run", "--store", s.location, "-f", path, "--gc-grace", "1ms"}, args...)...)
	}
}

func (s sharedStore) blobs(t *testing.T) int {
	return harness.Decode[storage.Report](t, s.Expect(t, 0, "store", "verify", "--store", s.location, "-o", "json").Stdout).Blobs
}

func TestInstallationsShareAStore(t *testing.T) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) { shareAStore(t, newSharedStore(t)) })
	t.Run("s3", func(t *testing.T) {
		s, bucket := newSharedStore(t), testpeer.StartMinIO(t)
		s.Env, s.location = bucket.Env(), bucket.Location("shared")
		shareAStore(t, s)
	})
}

func shareAStore(t *testing.T, s sharedStore) {
	staging, production := harness.NewFiles(t), harness.NewFiles(t)
	staging.Apply(t, "config", s.source(t, "config", "staging"))
	staging.Apply(t, "extra", s.source(t, "extra", "extra"))
	production.Apply(t, "config", s.source(t, "config", "production"))
	s.sweep(t, staging.Dir, "--keep-versions", "1")
	each := s.blobs(t) / 2
	s.sweep(t, production.Dir, "--keep-versions", "1")
	s.sweep(t, filepath.Join(staging.Dir, "config.yaml")) // a wrong -f
	if got := s.blobs(t); got != 3*each {
		t.Fatalf("%d blobs are left of %d", got, 3*each)
	}

	// Neither waits for the other's lease, and each serves its own bytes.
	var digests []string
	var servers []*harness.Server
	for _, door := range []harness.Files{staging, production} {
		server := s.Serve(t, door, "--store", s.location)
		artifact := harness.ArtifactOf(server.AwaitReady(t, objects.OCIRepository, "config", ""))
		// The status may still be that of a run, whose URLs are not this server's.
		harness.Fetch(t, &meta.Artifact{URL: server.URL() + "/" + artifact.Path, Digest: artifact.Digest})
		digests, servers = append(digests, artifact.Digest), append(servers, server)
	}
	for _, server := range servers {
		server.Stop(t)
		if strings.Contains(server.Output(), "another process holds") || digests[0] == digests[1] {
			t.Errorf("served %v:\n%s", digests, server.Output())
		}
	}

	check(t, os.Remove(filepath.Join(staging.Dir, "extra.yaml")))
	s.sweep(t, staging.Dir)
	if got := s.blobs(t); got != 2*each {
		t.Errorf("%d blobs are left after an object has vanished, want %d", got, 2*each)
	}
	gc := s.Expect(t, 0, "store", "gc", "--store", s.location, "-f", production.Dir, "-o", "json")
	if kept := harness.Decode[storage.Collection](t, gc.Stdout).Kept; kept != each {
		t.Errorf("store gc -f has swept an instance with %d blobs", kept)
	}
}

func TestACopyIsAnotherInstallation(t *testing.T) {
	t.Parallel()
	s := newSharedStore(t)
	production, staging := harness.NewFiles(t), harness.NewFiles(t)
	text := s.source(t, "config", "production")
	production.Apply(t, "config", text)
	staging.Apply(t, "config", text)
	s.sweep(t, production.Dir)
	each := s.blobs(t)
	s.sweep(t, staging.Dir)
	if got := s.blobs(t); got != 2*each {
		t.Errorf("the two have %d blobs, want %d", got, 2*each)
	}
}

func TestAServerRefusesAnEditThatClashes(t *testing.T) {
	t.Parallel()
	s, door := newSharedStore(t), harness.NewFiles(t)
	text := s.source(t, "config", "production")
	door.Apply(t, "config", text)
	// A stream has no files to stand beside, so it shares as a replica on another machine does.
	piped := s.Tagtide("run", "--store", s.location, "-f", "-")
	piped.Stdin = strings.NewReader(text)
	check(t, piped.Run())
	each := s.blobs(t)

	server := s.Serve(t, door, "--store", s.location)
	before := harness.ArtifactOf(server.AwaitReady(t, objects.OCIRepository, "config", "")).Digest
	door.Apply(t, "config", s.source(t, "config", "staging"))
	server.AwaitLog(t, "start again, which gives them an instance of their own")
	server.Stop(t)
	if got := s.blobs(t); got != each {
		t.Errorf("the shared instance has %d blobs, want %d", got, each)
	}
	server = s.Serve(t, door, "--store", s.location)
	after := harness.ArtifactOf(server.AwaitReady(t, objects.OCIRepository, "config", "")).Digest
	if instances, err := storage.Instances(t.Context(), s.location); len(instances) != 2 || after == before {
		t.Errorf("after a restart it serves %s in %v, %v", after, instances, err)
	}
}

func TestAWrongFolderDropsNothingOfANamedInstance(t *testing.T) {
	t.Parallel()
	s := newSharedStore(t)
	s.sweep(t, objectsIn(t, s.source(t, "ours", "ours")), "--instance", "prod")
	each := s.blobs(t)
	s.sweep(t, objectsIn(t, s.source(t, "theirs", "theirs")), "--instance", "prod")
	if got := s.blobs(t); got != 2*each {
		t.Errorf("%d blobs are left of %d", got, 2*each)
	}
}

func TestACheckoutThatMovesKeepsItsRecords(t *testing.T) {
	t.Parallel()
	s := newSharedStore(t)
	s.registry.Seed(t, "team/web", "1.0.0")
	s.sweep(t, objectsIn(t, s.source(t, "first", "first")))
	text := harness.Image(s.registry.Host, "web", "1.x") + agedPolicy("aged") + s.source(t, "config", "config")
	instances := func() []string {
		names, err := storage.Instances(t.Context(), s.location)
		check(t, err)
		return names
	}
	firstSeen := func(text string) string {
		dir := objectsIn(t, text)
		out := s.Expect(t, 0, "run", "--store", s.location, "-f", dir, "-o", "json").Stdout
		check(t, os.RemoveAll(dir)) // a copy that stays would be another installation
		return regexp.MustCompile(`"until": "[^"]+"`).FindString(out)
	}

	want := firstSeen(text)
	before := instances()
	time.Sleep(time.Second) // clocks have whole seconds
	if got := firstSeen(text); got != want || want == "" || !slices.Equal(instances(), before) {
		t.Errorf("another path has %s in %v; want %s in %v", got, instances(), want, before)
	}
	// With another source of the same name, it may be another installation. The clocks are right for both.
	edited := harness.Image(s.registry.Host, "web", "1.x") + agedPolicy("aged") + s.source(t, "config", "edited")
	if got := firstSeen(edited); got != want {
		t.Errorf("after an edit, the gate holds %s; want %s", got, want)
	}
}

func TestAnAgeGateFailsIfItsClocksAreNotSaved(t *testing.T) {
	t.Parallel()
	s := newSharedStore(t)
	s.registry.Seed(t, "team/web", "1.0.0")
	ungated := harness.Image(s.registry.Host, "web", "1.x")
	dir := objectsIn(t, ungated+agedPolicy("aged"))

	t.Run("no write works", func(t *testing.T) {
		harness.WriteFiles(t, s.location, map[string]string{"default/tmp": ""})
		out := s.Expect(t, 1, "run", "--store", s.location, "-f", dir)
		harness.Contains(t, out.String(), "apps/aged", "first-seen times", "not a directory")
		s.Expect(t, 0, "run", "--store", s.location, "-f", objectsIn(t, ungated))
	})
	t.Run("the disk is full", func(t *testing.T) {
		u, disk := harness.NewUser(t), t.TempDir()
		const fill = `mount -t tmpfs -o size=4k tmpfs "$0" && echo full > "$0/filler" && exec "$@"`
		u.Wrap = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", fill, disk}
		if out, err := u.Tagtide("version").CombinedOutput(); err != nil {
			t.Skipf("this system does not allow a private mount: %v: %s", err, out)
		}
		out := u.Expect(t, 1, "run", "--store", disk+"/store", "-f", dir)
		harness.Contains(t, out.String(), "apps/aged", "no space left", "free some space")
	})
}
