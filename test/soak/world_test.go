package soak

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// payloadBytes is large enough that artifacts which are never collected show on disk.
const payloadBytes = 64 << 10

// A world is the peers, the people and one tagtide. Only tagtide goes through the proxies.
type world struct {
	t      *testing.T
	random *rand.Rand
	began  time.Time

	registry        *testpeer.Registry
	bucket          *testpeer.MinIO
	repo            *testpeer.GitRepo
	proxies         struct{ registry, git, s3 *proxy }
	writes          chan struct{}
	trusted, forger *localsign.Key

	user   *harness.User
	door   harness.Files
	server *harness.Server

	minor    map[string]int // by stream, that of the last release
	unsigned []released     // those whose signature comes late
	seen     map[event]bool
	model    *model
	history  io.Writer
	counts   map[string]int
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), writes: make(chan struct{}),
		user: harness.NewUser(t), door: harness.NewFiles(t), server: harness.NewServer(t), bucket: testpeer.StartMinIO(t),
		minor: map[string]int{}, seen: map[event]bool{}, model: newModel(), counts: map[string]int{},
	}
	w.history = w.keep("history.jsonl")
	w.trusted, w.forger = w.newKey(), w.newKey()
	w.registry = testpeer.StartRegistry(t, testpeer.RegistryOptions{NotifyURL: startRelay(t, w.server.HookAddr) + "/hook/registry", NotifyToken: harness.HookToken})
	git := testpeer.StartGitHTTP(t, localgit.Options{})
	w.repo = git.Repo(t, "fleet")
	w.proxies.registry = startProxy(t, w.registry.URL, rand.New(rand.NewPCG(seed, 1)), w.writes)
	w.proxies.git = startProxy(t, git.URL, rand.New(rand.NewPCG(seed, 2)), w.writes)
	w.proxies.s3 = startProxy(t, w.bucket.Endpoint, rand.New(rand.NewPCG(seed, 3)), w.writes)
	// Frequent collections keep garbage and pooled buffers out of the memory gauges.
	w.user.Env = append(w.bucket.Env(), "GOGC=25", "AWS_ENDPOINT_URL="+w.proxies.s3.URL, "TMPDIR="+w.user.Home)

	files := map[string]string{}
	for _, s := range streams {
		w.sign(w.publish(s, "1.0.0"))
		if !s.artifact {
			files[s.file()] = "replicas: 1\n" + harness.Marked(w.proxies.registry.Host, s.name, "1.0.0")
		}
	}
	w.push(files)
	w.door.Apply(t, "all", w.objects())
	return w
}

func (w *world) objects() string {
	const verify = "verify: {provider: cosign, secretRef: {name: keys}}"
	host := w.proxies.registry.Host
	yaml := harness.Secret("keys", "cosign.pub", string(w.trusted.PublicPEM())) +
		harness.Object(objects.ImageGate, "signed", "policySelector: {matchLabels: {gated: 'true'}}, "+verify) +
		harness.Automation("fleet", w.proxies.git.URL+"/fleet.git", "")
	for _, s := range streams {
		if !s.artifact {
			yaml += strings.ReplaceAll(harness.Image(host, s.name, "1.x"), "metadata: {", fmt.Sprintf("metadata: {labels: {gated: '%t'}, ", s.gated))
			continue
		}
		spec := fmt.Sprintf("url: 'oci://%s/team/%s', insecure: true, interval: 1h, ref: {semver: 1.x}", host, s.name)
		if s.gated {
			spec += ", " + verify
		}
		yaml += harness.Object(objects.OCIRepository, s.name, "%s", spec)
	}
	return strings.ReplaceAll(yaml, "interval: 1h", "interval: 10s")
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) newKey() *localsign.Key {
	key, err := localsign.NewKey()
	w.must(err)
	return key
}

// keep opens a file that outlives the run under go test -artifacts.
func (w *world) keep(name string) io.Writer {
	file, err := os.Create(filepath.Join(w.t.ArtifactDir(), name))
	w.must(err)
	w.t.Cleanup(func() { w.must(file.Close()) })
	return file
}

// note adds a line to the history.
func (w *world) note(what string, detail any) {
	w.counts[what]++
	w.must(json.NewEncoder(w.history).Encode(map[string]any{"at": time.Now(), what: detail}))
}

// record notes an event, and holds it against the model.
func (w *world) record(e event) {
	w.note(strings.TrimPrefix(fmt.Sprintf("%T", e), "soak."), e)
	known := len(w.model.violations)
	e.apply(w.model)
	for _, violation := range w.model.violations[known:] {
		w.t.Errorf("%s: %s", time.Now().Format(time.TimeOnly), violation)
	}
}

// act does one thing that a pipeline or a person might.
func (w *world) act() {
	s := streams[w.random.IntN(len(streams))]
	switch n := w.random.IntN(100); {
	case n < 55:
		w.minor[s.name]++
		w.ship(s, fmt.Sprintf("1.%d.0", w.minor[s.name]))
	case n < 65:
		// Tags that must not win: the next major, a pre-release and a backport.
		form := []string{"2.0.%d", "1.99999.0-rc.%d", "1.0.%d"}[w.random.IntN(3)]
		w.ship(s, fmt.Sprintf(form, w.counts["released"]))
	case n < 75 && len(w.unsigned) > 0:
		w.sign(w.unsigned[0])
		w.unsigned = w.unsigned[1:]
	case s.artifact:
		w.push(map[string]string{"notes/" + s.name + ".md": fmt.Sprintln("note", w.counts["pushed"])})
	default:
		w.edit(s)
	}
}

// ship releases a tag: signed, signed late, signed by a stranger, or never signed.
func (w *world) ship(s stream, tag string) {
	r := w.publish(s, tag)
	switch n := w.random.IntN(10); {
	case !s.gated:
	case n < 5:
		w.sign(r)
	case n < 7:
		w.unsigned = append(w.unsigned, r)
	case n < 8:
		w.must(w.forger.Sign(w.t.Context(), w.reference(r)))
	}
}

func (w *world) reference(r released) string {
	return w.registry.Host + "/team/" + r.Stream + "@" + r.Digest
}

func (w *world) sign(r released) {
	w.observe()
	w.must(w.trusted.Sign(w.t.Context(), w.reference(r)))
	w.record(signed{r.Stream, r.Tag})
}

func (w *world) publish(s stream, tag string) released {
	r := released{Stream: s.name, Tag: tag}
	if s.artifact {
		r.Digest, r.Payload = w.publishArtifact(w.registry.Host + "/team/" + s.name + ":" + tag)
	} else {
		r.Digest = w.registry.Seed(w.t, "team/"+s.name, tag)
	}
	w.record(r)
	return r
}

func (w *world) publishArtifact(ref string) (digest, payload string) {
	content := make([]byte, payloadBytes)
	_, err := rand.NewChaCha8(sha256.Sum256([]byte(ref))).Read(content)
	w.must(err)
	var layer bytes.Buffer
	zipped := gzip.NewWriter(&layer)
	archive := tar.NewWriter(zipped)
	w.must(archive.WriteHeader(&tar.Header{Name: "payload", Mode: 0o644, Size: payloadBytes}))
	_, err = archive.Write(content)
	w.must(errors.Join(err, archive.Close(), zipped.Close()))

	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerLayer))
	w.must(err)
	w.must(crane.Push(image, ref))
	sum, err := image.Digest()
	w.must(err)
	return sum.String(), fmt.Sprintf("%x", sha256.Sum256(content))
}

// edit changes a file that tagtide writes too: a hot fix that no registry has, a revert, or another line.
func (w *world) edit(s stream) {
	file := w.repo.File(w.t, "main", s.file())
	_, line, _ := strings.Cut(file, "\n")
	switch w.random.IntN(4) {
	case 0:
		line = marked.ReplaceAllString(line, fmt.Sprintf(":1.%d.%d #", w.minor[s.name]+1, w.counts["pushed"]))
		w.note("hot fix", s.name)
	case 1:
		line = marked.ReplaceAllString(line, ":1.0.0 #")
	}
	w.push(map[string]string{s.file(): fmt.Sprintln("replicas:", w.counts["pushed"]) + line})
}

// push commits as a person, who tries again if tagtide was first.
func (w *world) push(files map[string]string) {
	var hash string
	testpeer.Eventually(w.t, "a person's push is accepted", func() bool {
		var err error
		hash, err = localgit.Repo{Dir: w.repo.Dir}.Commit("main", "Edit by hand", files)
		return err == nil
	})
	w.record(pushed{hash})
}
