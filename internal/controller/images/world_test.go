package images

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/plan"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/internal/upstream"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/storage"
)

var (
	webPolicy     = key(objects.ImagePolicy, "web")
	webRepository = key(objects.ImageRepository, "web")
)

func key(kind objects.Kind, name string) objects.Key {
	namespace, name, ok := strings.Cut(name, "/")
	if !ok {
		namespace, name = "apps", namespace
	}
	return objects.Key{Kind: kind, Namespace: namespace, Name: name}
}

// world is a registry, a door and a store, and the process that runs on them.
type world struct {
	t        *testing.T
	registry *testpeer.Registry
	door     enginetest.Door
	storeDir string
	options  Options
	// clock is added to a fixed time to give the time of ages and verdicts.
	clock atomic.Int64

	*Controller
	engine *engine.Engine
	stop   func()

	mu       sync.Mutex
	requests []string
	fault    func(http.ResponseWriter, *http.Request) bool
	events   []status.Event
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, storeDir: t.TempDir(), stop: func() {}}
	w.options.Now = func() time.Time {
		return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(w.clock.Load()))
	}
	w.registry = testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			w.mu.Lock()
			w.requests = append(w.requests, r.Method+" "+r.URL.Path)
			fault := w.fault
			w.mu.Unlock()
			if fault == nil || !fault(rw, r) {
				next.ServeHTTP(rw, r)
			}
		})
	})
	return w
}

// boot replaces the process with a new one, whose engine is not yet running.
func (w *world) boot() {
	w.t.Helper()
	w.stop()
	quiet := slog.New(slog.DiscardHandler)
	store, err := storage.Open(w.t.Context(), w.storeDir, storage.Options{ReadOnly: w.options.DryRun})
	if err != nil {
		w.t.Fatal(err)
	}
	o := w.options
	o.State, o.Lookup = state.New(store, state.Options{Log: quiet}), &w.door
	o.Credentials = credentials.New(credentials.Options{Pool: transport.NewPool(transport.Options{})})
	handlers := map[objects.Kind]engine.Handler{}
	w.engine = engine.New(engine.Options{Door: &w.door, Handlers: handlers, MinRetry: time.Hour, MaxRetry: time.Hour, Events: func(e status.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, e)
	}})
	o.Engine = w.engine
	o.Ledger = ledger.New(o.State)
	o.Upstreams = upstream.New(upstream.Options{Waker: controller.Waker{Engine: w.engine}, OneShot: o.OneShot})
	w.Controller = New(o)
	maps.Copy(handlers, w.Handlers())
	enginetest.Start(w.t, w.engine)
	w.stop = sync.OnceFunc(func() {
		_ = o.State.Flush(context.Background()) // some tests break the store
		o.State.Close()
		if err := store.Close(); err != nil {
			w.t.Error(err)
		}
	})
	w.t.Cleanup(w.stop)
}

// serve starts a process that keeps running, and waits for its first choices.
func (w *world) serve() {
	w.t.Helper()
	w.options.OneShot = false
	w.boot()
	closeStore, stopEngine := w.stop, enginetest.Run(w.t, w.engine)
	w.stop = func() { stopEngine(); closeStore() }
	for _, e := range append(w.engine.List(objects.ImagePolicy, ""), w.engine.List(objects.ChartPolicy, "")...) {
		testpeer.Eventually(w.t, "a first choice", func() bool { return w.outcome(e.Key) != nil })
		w.settle(e.Key)
	}
}

// pass runs a one-shot process.
func (w *world) pass() {
	w.t.Helper()
	w.options.OneShot = true
	w.boot()
	w.engine.Once(w.t.Context())
}

// settle waits for a run of an object that has no cause of its own.
func (w *world) settle(k objects.Key) {
	w.t.Helper()
	if _, err := w.engine.Sync(w.t.Context(), k, engine.Timer); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) refresh(k objects.Key) {
	w.t.Helper()
	if err := w.Refresh(w.t.Context(), k); err != nil {
		w.t.Fatal(err)
	}
}

// object decodes the fields of an object, in which REG stands for the registry's host.
func (w *world) object(k objects.Key, fields string) objects.Object {
	w.t.Helper()
	obj := objects.New(k.Kind)
	if err := yaml.UnmarshalStrict([]byte(w.expand("{"+fields+"}")), obj); err != nil {
		w.t.Fatal(err)
	}
	obj.SetNamespace(k.Namespace)
	obj.SetName(k.Name)
	return obj
}

func (w *world) expand(text string) string { return strings.ReplaceAll(text, "REG", w.registry.Host) }

func (w *world) put(k objects.Key, spec string) {
	w.t.Helper()
	w.door.Put(w.object(k, "spec: {"+spec+"}"))
}

func (w *world) secret(name string, data map[string][]byte) {
	w.door.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: name}, Data: data})
}

// web adds the repository team/web and a policy, by default for any release.
func (w *world) web(policySpec string) {
	w.put(webRepository, `image: "REG/team/web", interval: 1h`)
	w.policy(policySpec)
}

func (w *world) policy(spec string) {
	w.put(webPolicy, "imageRepositoryRef: {name: web}, "+cmp.Or(spec, `policy: {semver: {range: "*"}}`))
}

func (w *world) push(tags ...string) string { return w.registry.Seed(w.t, "team/web", tags...) }

// intercept lets f answer the requests whose path holds part.
func (w *world) intercept(part string, f http.HandlerFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = func(rw http.ResponseWriter, r *http.Request) bool {
		if f == nil || !strings.Contains(r.URL.Path, part) {
			return false
		}
		f(rw, r)
		return true
	}
}

func answer(code int) http.HandlerFunc {
	return func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Retry-After", "0")
		rw.WriteHeader(code)
	}
}

// list makes the registry list these tags, whatever it holds.
func (w *world) list(tags ...string) {
	w.intercept("/tags/list", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(rw, `{"name": "team/web", "tags": ["%s"]}`, strings.Join(tags, `", "`))
	})
}

// takeRequests returns the requests since the last call.
func (w *world) takeRequests() requests {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.requests
	w.requests = nil
	return taken
}

type requests []string

func (r requests) count(part string) int {
	return len(slices.DeleteFunc(slices.Clone(r), func(s string) bool { return !strings.Contains(s, part) }))
}

func (w *world) standing(k objects.Key) choose.Standing {
	s, _ := w.Standing(k)
	return s
}

func (w *world) chosen(k objects.Key) string {
	if c := w.standing(k).Choice; c != nil {
		return c.Tag
	}
	return ""
}

func (w *world) wantChoice(k objects.Key, tag string) {
	w.t.Helper()
	if got := w.chosen(k); got != tag {
		w.t.Fatalf("%s chose %q; want %q (%+v)", k, got, tag, w.standing(k))
	}
}

func (w *world) awaitChoice(k objects.Key, tag string) {
	w.t.Helper()
	testpeer.Eventually(w.t, "the choice "+tag, func() bool { return w.chosen(k) == tag })
}

func (w *world) get(k objects.Key) objects.Object {
	e, _ := w.engine.Get(k)
	return e.Object
}

func (w *world) wantReady(k objects.Key, ready bool, why, message string) {
	w.t.Helper()
	got := status.Get(w.get(k), meta.ReadyCondition)
	if got == nil || status.IsReady(w.get(k)) != ready || got.Reason != why || !strings.Contains(got.Message, w.expand(message)) {
		w.t.Errorf("%s: Ready = %+v; want %t, %s, %q", k, got, ready, why, message)
	}
}

// Markers, to follow a value.
const (
	whole    = ` # {"$imagepolicy": "apps:web"}` + "\n"
	tagPart  = ` # {"$imagepolicy": "apps:web:tag"}` + "\n"
	namePart = ` # {"$imagepolicy": "apps:web:name"}` + "\n"
	sumPart  = ` # {"$imagepolicy": "apps:web:digest"}` + "\n"
)

// Pushed delivers a webhook, and returns how many objects it concerns.
func (w *world) Pushed(host, repository, tag string) int {
	var interests []upstream.Interest
	for _, e := range append(w.engine.List(objects.ImageRepository, ""), w.engine.List(objects.ChartPolicy, "")...) {
		if interest, has := Interest(w.engine, e); has {
			interests = append(interests, interest)
		}
	}
	concerned := upstream.NewInterests(slices.Values(interests)).Match(upstream.RegistryPush(host, repository, tag))
	for _, k := range concerned {
		if !w.Controller.options.Upstreams.Announce(k, tag) {
			w.engine.Hint(k)
		}
	}
	return len(concerned)
}

// A decider makes the plans for one commit.
type decider struct {
	choices *Choices
	input   plan.Input
	latest  *plan.Plan
}

func (w *world) Decider() *decider {
	choices := w.Choices()
	blocks := controller.Blocks(w.engine.List(objects.Block, ""))
	skipNone := func(ledger.Place) (marker.Decision, bool) { return marker.Decision{}, false }
	input := plan.Input{Policy: choices.Policy, Blocks: blocks, Answers: plan.Answers{}, Skip: skipNone}
	return &decider{choices: choices, input: input}
}

func (d *decider) plan(ctx context.Context) {
	for d.latest = plan.Make(d.input); !d.latest.Complete(); d.latest = plan.Make(d.input) {
		for q := range d.latest.Questions {
			d.input.Answers[q] = d.choices.Answer(ctx, q)
		}
	}
}

// Recheck says why the latest plan's moves may not be pushed after all.
func (d *decider) Recheck(ctx context.Context) error {
	for q := range d.input.Answers {
		if q.Asks != plan.StillPasses {
			continue
		}
		if answer := d.choices.Answer(ctx, q); answer.Refusal.Code != "" {
			return answer.Refusal.Err(nil)
		}
	}
	for _, move := range d.latest.Moves {
		if err := d.choices.Unchanged(move.Policy.Key); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) edit(d *decider, text string) (string, []marker.Outcome) {
	data := []byte(w.expand(text))
	file := marker.Scan("app.yaml", data)
	d.input.Files = []*marker.File{&file}
	d.plan(w.t.Context())
	data, outcomes := file.Plan(func(g marker.Group) marker.Decision {
		return d.latest.Decide(w.t.Context(), file.Path, g)
	}).Apply(data)
	return string(data), outcomes
}

// wantEdit checks what becomes of a file, and the reason given for its last marker.
func (w *world) wantEdit(text, want string, code reason.Code) {
	w.t.Helper()
	got, outcomes := w.edit(w.Decider(), text)
	if last := outcomes[len(outcomes)-1]; got != w.expand(want) || last.Code != code {
		w.t.Errorf("got:\n%s%s: %+v\nwant:\n%s%s", got, last.State, last.Reason, w.expand(want), code)
	}
}

func (w *world) wantHeld(text string, code reason.Code) {
	w.t.Helper()
	w.wantEdit(text, text, code)
}
