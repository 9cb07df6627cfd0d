package model

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

const (
	// unlimited is the limit of a policy that is not narrowed.
	unlimited version = 9999
	maxStages int     = 4
)

// A world is the peers, a person's clone, and the model of them.
type world struct {
	t      *testing.T
	random *rand.Rand

	registry *testpeer.Registry
	repo     *testpeer.GitRepo
	clone    *testpeer.GitWork
	// user has the store and the caches.
	user *harness.User

	// mu guards the images' tags against the registry's handler.
	mu      sync.Mutex
	images  []*image
	digests map[string]string
	places  []*place
	// files holds each stage's, which has a marker for every image.
	files map[string]string
	// revertible is the last commit that changed values, unless a file has been renamed since.
	revertible string

	story  []string
	counts map[string]int
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), user: harness.NewUser(t),
		digests: map[string]string{}, files: map[string]string{}, counts: map[string]int{},
	}
	w.registry = testpeer.MemoryRegistry(t, w.withStaleLists)
	w.repo = testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "fleet")
	w.repo.Commit(t, "main", "Start", map[string]string{"README.md": "fleet\n"})
	w.clone = w.repo.Work(t, "main")
	for _, name := range []string{"web", "api"} {
		// Version 0 is never deleted, omitted or blocked, so that each policy has a choice.
		i := &image{name: name, limit: unlimited, published: map[version]bool{}}
		w.images = append(w.images, i)
		w.push(i, 0)
	}
	w.addStage(func(*image) version { return 0 })
	w.addStage(func(*image) version { return 0 })
	return w
}

func pick[T any](w *world, all []T) T { return all[w.random.IntN(len(all))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// recent returns one of an image's last versions, or the next, but never the first.
func (w *world) recent(i *image) version { return max(1, i.newest+1-version(w.random.IntN(6))) }

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(w.story, "\n"))
}

func (w *world) git(args ...string) string { return w.clone.Git(w.t, args...) }

func (w *world) withStaleLists(registry http.Handler) http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, i := range w.images {
			if r.URL.Path != "/v2/team/"+i.name+"/tags/list" || len(i.omitted) == 0 {
				continue
			}
			var tags []string
			for v := range i.published {
				if !i.omitted[v] {
					tags = append(tags, v.String())
				}
			}
			slices.Sort(tags)
			if err := json.NewEncoder(rw).Encode(map[string][]string{"tags": tags}); err != nil {
				w.t.Error(err)
			}
			return
		}
		registry.ServeHTTP(rw, r)
	})
}

func (w *world) push(i *image, v version) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.digests[i.name+v.String()] = w.registry.Seed(w.t, "team/"+i.name, v.String())
	i.published[v], i.newest = true, v
}

func (w *world) addStage(valueOf func(*image) version) {
	stage := fmt.Sprint("stage", len(w.files))
	w.files[stage] = stage + "/app.yaml"
	for _, i := range w.images {
		p := &place{image: i, stage: stage, value: valueOf(i), overruled: none, loweredFrom: map[version]bool{}}
		w.places = append(w.places, p)
	}
	w.save(stage)
	w.commit("Add " + stage)
	w.git("push", "-q", "origin", "main")
}

// save writes a stage's file into the clone, as the model has it. Every second stage has CRLF.
func (w *world) save(stage string) {
	text := ""
	for _, p := range w.places {
		if p.stage == stage {
			text += harness.Marked(w.registry.Host, p.name, p.value.String())
		}
	}
	if strings.ContainsAny(stage, "13") {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	harness.WriteFiles(w.t, w.clone.Dir, map[string]string{w.files[stage]: text})
}

func (w *world) commit(message string) {
	w.git("add", "--all")
	w.git("commit", "-q", "--allow-empty", "-m", message)
}

var markedValue = regexp.MustCompile(`/team/(\w+):1\.(\d+)\.0 #`)

// read returns the value that a place has in the clone.
func (w *world) read(p *place) version {
	text, err := os.ReadFile(filepath.Join(w.clone.Dir, w.files[p.stage]))
	for _, match := range markedValue.FindAllStringSubmatch(string(text), -1) {
		if n, err := strconv.Atoi(match[2]); err == nil && match[1] == p.name {
			return version(n)
		}
	}
	w.fail("%s has no value for %s: %q, %v", p.stage, p.name, text, err)
	return none
}

// takeIn tells the model of the values in the clone's last commit.
func (w *world) takeIn(byPerson bool) {
	for _, p := range w.places {
		if v := w.read(p); v != p.value {
			w.tell("    %s %s: %s -> %s", p.stage, p.name, p.value, v)
			p.write(v, byPerson)
		}
	}
	w.revertible = w.git("rev-parse", "HEAD")
}

// blocks returns the Blocks that stand in the branch, or the others.
func (w *world) blocks(inBranch bool) string {
	text := ""
	for _, i := range w.images {
		for n, b := range i.blocks {
			if b.inBranch != inBranch {
				continue
			}
			spec := fmt.Sprintf("tag: %s", b.version)
			if b.byDigest {
				spec = fmt.Sprintf("digest: %q", w.digests[i.name+b.version.String()])
			}
			if b.stage != "" {
				spec += fmt.Sprintf(", paths: [%s]", b.stage)
			}
			name := w.registry.Host + "/team/" + i.name
			text += harness.Object(objects.Block, fmt.Sprint(i.name, n), "image: %q, %s", name, spec)
		}
	}
	return text
}

// summary is what a run prints, as far as the model looks at it.
type summary struct {
	Automations []struct {
		Commit string
		Gone   []struct{ File, Tag string }
	}
}

// run runs tagtide, checks what it leaves on the branch, and reports whether it pushed.
// The clone is then at that commit.
func (w *world) run(branch string) (pushed bool) {
	w.tell("tagtide runs, and pushes to %s", branch)
	w.counts["runs"]++
	yaml := harness.Automation("fleet", w.repo.URL, "") + w.blocks(false)
	yaml = strings.Replace(yaml, "git: {", "git: {push: {branch: "+branch+"}, ", 1)
	for _, i := range w.images {
		yaml += harness.Image(w.registry.Host, i.name, "<="+i.limit.String())
	}
	dir := harness.WriteFiles(w.t, filepath.Join(w.user.Home, "objects"), map[string]string{"all.yaml": yaml})
	out := w.user.Try(w.t, "run", "-f", dir, "--controllers", "images", "-o", "json")
	if out.Status != 0 {
		w.fail("%v", out)
	}
	report := harness.Decode[summary](w.t, out.Stdout).Automations[0]
	if report.Commit != "" {
		w.git("pull", "-q", "--ff-only", "origin", branch)
	} else if tip := w.repo.Head(w.t, "main"); tip != w.git("rev-parse", "HEAD") {
		w.fail("main has moved to %s, and the run does not say so: %v", tip, out)
	}

	var wantGone, gotGone []string
	for _, p := range w.places {
		got, allowed := w.read(p), p.allowed()
		if !slices.Contains(allowed, got) {
			w.fail("tagtide %s: %s %s went from %s to %s, want %s\n%v",
				p.fault(got), p.stage, p.name, p.value, got, allowed[0], out)
		}
		w.count(p, got)
		if !p.published[got] {
			wantGone = append(wantGone, w.files[p.stage]+" "+got.String())
		}
	}
	for _, gone := range report.Gone {
		gotGone = append(gotGone, gone.File+" "+gone.Tag)
	}
	slices.Sort(wantGone)
	slices.Sort(gotGone)
	if !slices.Equal(gotGone, wantGone) {
		w.fail("tagtide says that %v are gone upstream, want %v\n%v", gotGone, wantGone, out)
	}
	return report.Commit != ""
}

// count notes which rule a run has put to the test at a place.
func (w *world) count(p *place, got version) {
	best := p.best(func(version) bool { return true })
	switch {
	case got != p.value && p.isBlocked(p.value):
		w.counts["off a Block"]++
	case got > p.value:
		w.counts["up"]++
	case got < p.value:
		w.counts["narrowed"]++
	case best > got:
		w.counts["held below"]++
	case best < got:
		w.counts["kept above"]++
	}
}
