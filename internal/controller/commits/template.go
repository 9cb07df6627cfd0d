package commits

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

// The states of a pull request.
const (
	pullOpen   = "open"
	pullMerged = "merged"
	pullClosed = "closed"
)

// closedDepth is how many of a branch's closed pull requests are searched for declined versions.
const closedDepth = 20

// forgeState is what an automation's runs know of its pull requests. Only they touch it.
type forgeState struct {
	// id changes with the forge and its login.
	id       string
	client   *forge.Client
	branches map[string]*branch
}

// A branch is one push branch, with its latest pull request.
type branch struct {
	v1alpha1.PullRequest
	// declined maps each declined version to the URL where that happened. It is nil until read.
	declined map[version]string
	// refused lists those of them that policies still choose.
	refused []refusal
	// left says why versions cannot be put on the branch.
	left map[version]reason.Reason
	// mergedRef is at the last commit of its latest merged pull request.
	mergedRef string
	// unfinished says that the last attempt to write its pull request failed, perhaps halfway.
	unfinished bool
	// synced describes what the branch was last brought in line with.
	synced [sha256.Size]byte
	// pushed says that the present run pushed to it.
	pushed bool
}

func (b *branch) set(pr forge.PullRequest, state string) {
	b.Number, b.URL, b.State = pr.Number, pr.URL, state
}

func (f *forgeState) list() []v1alpha1.PullRequest {
	var list []v1alpha1.PullRequest
	for _, b := range f.branches {
		if b.Number != 0 {
			list = append(list, b.PullRequest)
		}
	}
	slices.SortFunc(list, func(a, b v1alpha1.PullRequest) int { return cmp.Compare(a.Branch, b.Branch) })
	return list
}

// templateOf returns the template of an automation, or nil. One that is broken
// fails the automation: it must not push as if it had none.
func templateOf(run *engine.Run) (*v1alpha1.PullRequestTemplate, error) {
	var found *v1alpha1.PullRequestTemplate
	for _, entry := range run.ListSpecs(objects.PullRequestTemplate, run.Key.Namespace) {
		switch {
		case !mayName(entry, run.Key):
		case entry.Err != nil:
			return nil, status.Stall(PullRequestFailedReason, fmt.Errorf("%s is invalid: %w", entry.Key, entry.Err))
		case found != nil:
			return nil, status.Stall(PullRequestFailedReason, fmt.Errorf("both %s and %s name this automation; remove one", objects.KeyOf(found), entry.Key))
		default:
			found = entry.Object.(*v1alpha1.PullRequestTemplate)
		}
	}
	return found, nil
}

// mayName reports whether a template names an automation, or is too broken to name any.
func mayName(template objects.Entry, automation objects.Key) bool {
	name := template.Object.(*v1alpha1.PullRequestTemplate).Spec.AutomationRef.Name
	return name == automation.Name || name == ""
}

func (c *Controller) forgeOf(ctx context.Context, run *engine.Run, template *v1alpha1.PullRequestTemplate, source *sourcev1.GitRepository, gitURL string) (*forgeState, error) {
	login, err := c.opts.Credentials.Forge(ctx, run, template, source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", objects.KeyOf(template), err)
	}
	options := forge.Options{Provider: forge.Provider(template.Spec.Provider), GitURL: gitURL, Address: template.Spec.Address, Transport: login.Transport, Token: login.Token}
	id := fmt.Sprintln(options.Provider, options.GitURL, options.Address, login.ID)

	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.forges[run.Key]; known != nil && known.id == id {
		return known, nil
	}
	f := &forgeState{id: id, branches: map[string]*branch{}}
	if f.client, err = forge.New(options); err != nil {
		return nil, fmt.Errorf("%s: %w", objects.KeyOf(template), err)
	}
	for _, pr := range template.Status.PullRequests {
		f.branches[pr.Branch] = &branch{PullRequest: pr}
	}
	c.forges[run.Key] = f
	return f, nil
}

// templateHandler copies what an automation did into its template's status.
type templateHandler struct{ *Controller }

func (templateHandler) Forget(objects.Key) {}

func (h templateHandler) Reconcile(_ context.Context, run *engine.Run) (engine.Result, error) {
	template := run.Object.(*v1alpha1.PullRequestTemplate)
	key := objects.Key{Kind: objects.ImageUpdateAutomation, Namespace: template.Namespace, Name: template.Spec.AutomationRef.Name}
	if run.Cause&engine.Requested != 0 {
		h.engine.Wake(key, engine.Requested)
	}
	if !run.Await(key) {
		return engine.Result{}, engine.ErrWaiting
	}
	automation, ok := run.Get(key)
	if !ok {
		return engine.Result{}, status.Stall(meta.DependencyNotReadyReason, fmt.Errorf("%s %w; correct spec.automationRef", key, objects.ErrNotFound))
	}
	h.mu.Lock()
	report, reported := h.reports[key]
	failure := h.failures[key]
	h.mu.Unlock()

	if reported && !h.opts.DryRun {
		template.Status.PullRequests = report.PullRequests
	}
	if err := cmp.Or(automation.Err, failure); err != nil {
		return engine.Result{}, status.Pending(meta.DependencyNotReadyReason, fmt.Errorf("%s: %w", key, err))
	}
	open := 0
	for _, pr := range template.Status.PullRequests {
		if pr.State == pullOpen {
			open++
		}
	}
	return engine.Result{Message: fmt.Sprintf("open pull requests: %d", open)}, nil
}
