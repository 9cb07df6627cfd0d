// Package commits runs ImageUpdateAutomations: it ties the policies' choices to
// the markers in Git, and reports what became of each marker.
package commits

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/internal/controller/images"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
)

// Options configures a [Controller].
type Options struct {
	Images      *images.Controller
	Updater     *automation.Updater
	Credentials *credentials.Resolver
	State       *state.Keeper

	// Timeout caps each network step; 0 leaves it to the GitRepository.
	Timeout time.Duration
	DryRun  bool
	// AllFileTypes edits the kinds of file that Flux ignores, too.
	AllFileTypes          bool
	CrossNamespaceMarkers bool
	NoCrossNamespaceRefs  bool

	// Confirm, if set, is asked before each push. Its error ends the run.
	Confirm func(context.Context, Report) error
	// CheckPush, if set, has the last word before each push.
	CheckPush func(context.Context) error
	// Pushed, if set, is told of each push.
	Pushed func(Report)
}

// Engine is what a controller needs of the engine, outside its runs.
type Engine interface {
	engine.View
	Wake(objects.Key, engine.Cause)
	Hint(objects.Key)
}

// Controller runs ImageUpdateAutomations and their PullRequestTemplates.
type Controller struct {
	opts     Options
	engine   Engine
	journals *state.Table[journalRecord]

	mu      sync.Mutex
	reports map[objects.Key]Report
	// failures holds the error of each automation's last run, for its template's status.
	failures map[objects.Key]error
	forges   map[objects.Key]*forgeState
	memories map[objects.Key]memory
}

// New returns a controller. Call [Controller.Bind] before the engine runs.
func New(opts Options) *Controller {
	return &Controller{
		opts: opts, journals: newJournalTable(opts.State),
		reports: map[objects.Key]Report{}, failures: map[objects.Key]error{}, forges: map[objects.Key]*forgeState{},
		memories: map[objects.Key]memory{},
	}
}

// Bind gives the controller its engine.
func (c *Controller) Bind(e Engine) { c.engine = e }

// Handlers returns the handler of each kind that the controller runs.
func (c *Controller) Handlers() map[objects.Kind]engine.Handler {
	return map[objects.Kind]engine.Handler{objects.ImageUpdateAutomation: c, objects.PullRequestTemplate: templateHandler{c}}
}

// Lane gives each automation a queue of its own, so that a remote that hangs
// delays no other. Those on one branch take turns in the updater.
func (c *Controller) Lane(_ engine.View, e objects.Entry) engine.Lane {
	return engine.Lane{Name: e.Key.String()}
}

// Forget implements [engine.Handler].
func (c *Controller) Forget(key objects.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.reports, key)
	delete(c.failures, key)
	delete(c.forges, key)
	delete(c.memories, key)
}

// Reports returns the latest report of each automation that has reached its repository.
func (c *Controller) Reports() []Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.reports), func(a, b Report) int { return a.Automation.Compare(b.Automation) })
}

func (c *Controller) remember(report Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reports[report.Automation] = report
}

// GitPushed wakes the automations that read or write a full reference of a
// repository, given by any of its URLs, and returns how many there are. The push
// may have brought new markers, or merged a pull request.
func (c *Controller) GitPushed(urls []string, ref string) int {
	woken := 0
	for _, entry := range c.engine.List(objects.ImageUpdateAutomation, "") {
		a := entry.Object.(*autov1.ImageUpdateAutomation)
		source, ok := sourceOf(c.engine, entry)
		if !ok || a.Spec.Suspend {
			continue
		}
		place := git.Locate(c.opts.Credentials.GitURL(source.Spec.URL))
		if !slices.ContainsFunc(urls, func(url string) bool { return git.Locate(url) == place }) {
			continue
		}
		if job, err := Job(a, source); err == nil && (git.Follows(job.Checkout, ref) || ref == git.Heads+job.PushBranch) {
			c.engine.Hint(entry.Key)
			woken++
		}
	}
	return woken
}

func sourceKey(a *autov1.ImageUpdateAutomation) objects.Key {
	key := objects.Key{Kind: objects.GitRepository, Namespace: a.Spec.SourceRef.Namespace, Name: a.Spec.SourceRef.Name}
	if key.Namespace == "" {
		key.Namespace = a.Namespace
	}
	return key
}

func sourceOf(view engine.View, automation objects.Entry) (*sourcev1.GitRepository, bool) {
	entry, _ := view.Get(sourceKey(automation.Object.(*autov1.ImageUpdateAutomation)))
	source, ok := entry.Object.(*sourcev1.GitRepository)
	return source, ok
}
