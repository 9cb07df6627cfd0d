package commits

import (
	"slices"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

var policyKinds = []objects.Kind{objects.ImagePolicy, objects.ChartPolicy}

// A scope is the policies that one run of an automation selects. It lists them
// only when asked to, since a webhook's bump has no need of that before its push.
type scope struct {
	route
	view engine.View
	// namespace is empty for all.
	namespace string
	// answers keeps a policy that is relabelled during the run from being half written.
	answers map[objects.Key]bool
}

func (c *Controller) scopeOf(run *engine.Run, a *autov1.ImageUpdateAutomation) (scope, error) {
	r, err := newRoute(a, c.opts.CrossNamespaceMarkers)
	if err != nil {
		return scope{}, status.Stall(autov1.InvalidPolicySelectorReason, err)
	}
	s := scope{route: r, view: run.Peek(), answers: map[objects.Key]bool{}}
	if !r.crossNamespace {
		s.namespace = a.Namespace
	}
	for _, kind := range policyKinds {
		run.Follow(kind, s.namespace)
	}
	return s, nil
}

func (s scope) has(policy objects.Key) bool {
	if _, known := s.answers[policy]; !known {
		entry, ok := s.view.Get(policy)
		s.answers[policy] = ok && s.selects(entry.Object)
	}
	return s.answers[policy]
}

func (s scope) policies() (keys []objects.Key) {
	for _, kind := range policyKinds {
		for _, entry := range s.view.List(kind, s.namespace) {
			if s.selects(entry.Object) {
				keys = append(keys, entry.Key)
			}
		}
	}
	return keys
}

// notMine leaves a group to [Controller.outcomes], which finds out whose it is.
var notMine = marker.Decision{State: marker.Dead, Reason: reason.Reason{Code: reason.OutsideSelector}}

// outcomes uses up a result's outcomes. A marker that this
// automation does not serve is left out if another does, and otherwise says why it is dead.
func (c *Controller) outcomes(run *engine.Run, result automation.Result) []marker.Outcome {
	var routes *Routes
	kept := result.Outcomes[:0]
	for _, o := range result.Outcomes {
		if o.Code == reason.OutsideSelector || o.Code == reason.OutsideUpdatePath {
			if routes == nil {
				routes = c.routesBeside(run)
			}
			why, dead := routes.Dead(o.File, PolicyOf(o.Kind, o.Namespace, o.Policy))
			if !dead {
				continue
			}
			o.State, o.Reason = marker.Dead, why
		}
		kept = append(kept, o)
	}
	return kept
}

// routesBeside returns the routes of the automations that write to the same repository as this run's.
func (c *Controller) routesBeside(run *engine.Run) *Routes {
	view := run.Peek()
	locate := func(automation objects.Entry) string {
		if source, ok := sourceOf(view, automation); ok {
			return git.Locate(source.Spec.URL)
		}
		return ""
	}
	here := locate(run.Entry)
	entries := slices.DeleteFunc(view.List(objects.ImageUpdateAutomation, ""), func(e objects.Entry) bool { return locate(e) != here })
	for _, kind := range policyKinds {
		entries = append(entries, view.List(kind, "")...)
	}
	routes := NewRoutes(entries, c.opts.CrossNamespaceMarkers)
	if c.opts.NoCrossNamespaceRefs && !c.opts.CrossNamespaceMarkers {
		routes.tenant = run.Key.Namespace // its status and events are the tenant's to read
	}
	return routes
}
