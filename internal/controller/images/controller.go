// Package images runs ImageRepository, ImagePolicy, ChartPolicy and ImageGate
// objects in the engine, and tells automations what each marker should become.
//
// Objects that name one repository with one login share a feed, which scans it.
// Each policy turns its feed's latest listing into an immutable outcome, and a
// [Decider] reads those outcomes.
package images

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
)

// laneWidth is how many objects of one kind work on one host at a time.
const laneWidth = 16

// Options configures a [Controller]. Credentials, State and Lookup are required.
type Options struct {
	Credentials *credentials.Resolver
	State       *state.Keeper
	// Lookup is the front door. A gate's keys are looked up again when a choice is used.
	Lookup objects.Lookup
	// OneShot scans each repository once, however recent the stored scan is.
	OneShot bool
	// Timeout, if set, caps each scan and each look-up.
	Timeout time.Duration
	// DryRun starts no clock.
	DryRun               bool
	NoCrossNamespaceRefs bool
	// RequireGate blocks every policy that no gate selects.
	RequireGate bool
	// Limits bound the indexes and charts of HTTP Helm repositories.
	Limits artifacts.Limits
	// Now is the clock of ages and verdicts. Nil means [time.Now].
	Now func() time.Time
	// Log takes the warning of a gate that selects nothing. Nil discards them.
	Log *slog.Logger
	// OnScan, if set, is called after each listing of a repository or an index.
	OnScan func(Scan)
}

// Scan describes one listing.
type Scan struct {
	Host     string
	Duration time.Duration
	Changed  bool
	Err      error
}

// Engine is what a controller needs of the engine that runs it.
type Engine interface {
	engine.View
	Wake(objects.Key, engine.Cause)
	WakeAfter(objects.Key, engine.Cause, time.Duration)
	Sync(context.Context, objects.Key, engine.Cause) (objects.Entry, error)
}

// Controller holds what the four handlers share. It is safe for concurrent use.
type Controller struct {
	options  Options
	engine   Engine
	feeds    *feeds
	tagSets  *state.Table[tagSet]
	memories *state.Table[choose.Memory]
	clocks   *sharedClocks
	verdicts *choose.Verdicts

	mu       sync.Mutex
	scans    map[objects.Key]*repositoryScan
	choosers map[objects.Key]*chooser
}

// New returns a controller. Call [Controller.Bind] before its engine runs.
func New(o Options) *Controller {
	if o.Now == nil {
		o.Now = time.Now
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	c := &Controller{
		options:  o,
		feeds:    newFeeds(o),
		tagSets:  state.NewTable[tagSet](o.State, "tags"),
		memories: state.NewTable[choose.Memory](o.State, "choice"),
		clocks:   &sharedClocks{keeper: o.State, seed: maphash.MakeSeed()},
		verdicts: choose.NewVerdicts(),
		scans:    map[objects.Key]*repositoryScan{},
		choosers: map[objects.Key]*chooser{},
	}
	c.memories.Merge = choose.Merge
	return c
}

// Bind names the engine that runs the handlers.
func (c *Controller) Bind(e Engine) { c.engine, c.feeds.engine = e, e }

// Handlers returns a handler for each of the four kinds. HelmRepository objects
// need no handler: a ChartPolicy reads the index itself.
func (c *Controller) Handlers() map[objects.Kind]engine.Handler {
	return map[objects.Kind]engine.Handler{
		objects.ImageRepository: repositoryHandler{c},
		objects.ImagePolicy:     imagePolicyHandler{c},
		objects.ChartPolicy:     chartPolicyHandler{c},
		objects.ImageGate:       gateHandler{c},
	}
}

// Standing says where a policy stood after its last run.
func (c *Controller) Standing(policy objects.Key) (choose.Standing, bool) {
	o := c.outcome(policy)
	if o == nil {
		return choose.Standing{}, false
	}
	return o.Standing, true
}

// Explain gives a reason for every tag that a policy saw in its last run, or says
// why the policy is not run. It is false for a policy that has yet to run.
func (c *Controller) Explain(policy objects.Key) (choose.Explanation, bool) {
	if e, ok := c.engine.Get(policy); ok {
		if why, idle := notRun(e); idle {
			if e.Err != nil {
				why.Message += ": " + e.Err.Error()
			}
			return choose.Explain("", nil, nil, choose.Standing{Reason: why}), true
		}
	}
	o := c.outcome(policy)
	if o == nil {
		return choose.Explanation{}, false
	}
	standing := o.Standing
	if o.scanErr != nil && !errors.Is(o.scanErr, errSuspended) {
		cause := reasonOf(o.scanErr)
		standing.Reason.Message, standing.Reason.Fix = o.name+": "+cause.Message, cause.Fix
	}
	return choose.Explain(o.name, o.Policy, o.tags.split(), standing), true
}

// Refresh scans the repositories of the policies, and returns when each policy
// has chosen from that scan or has failed. Objects that are not run here are passed over.
func (c *Controller) Refresh(ctx context.Context, policies ...objects.Key) error {
	byScanner := map[objects.Key][]objects.Key{}
	for _, key := range policies {
		if o := c.outcome(key); o != nil {
			byScanner[o.scanner] = append(byScanner[o.scanner], key)
		}
	}
	var running sync.WaitGroup
	for scanner, policies := range byScanner {
		running.Go(func() {
			_, _ = c.engine.Sync(ctx, scanner, engine.Requested|engine.Urgent)
			for _, key := range policies {
				_, _ = c.engine.Sync(ctx, key, engine.Dependency|engine.Urgent)
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

// limit caps an object's own timeout.
func (c *Controller) limit(timeout time.Duration) time.Duration {
	if c.options.Timeout > 0 {
		return min(timeout, c.options.Timeout)
	}
	return timeout
}

// version identifies one spec of one object.
type version struct {
	uid        types.UID
	generation int64
}

func versionOf(e objects.Entry) version {
	return version{e.Object.GetUID(), e.Object.GetGeneration()}
}

// sooner returns the shorter of two waits, of which zero means never.
func sooner(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// until returns the wait from now to t: never zero, unless t is.
func until(t, now time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(t.Sub(now), time.Millisecond)
}
