package updates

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

// A scope is the policies that one run of an automation selects.
type scope struct {
	route
	// policies is sorted.
	policies []objects.Key
}

func (c *Controller) scopeOf(run *engine.Run, a *autov1.ImageUpdateAutomation) (scope, error) {
	r, err := newRoute(a, c.opts.CrossNamespaceMarkers)
	if err != nil {
		return scope{}, status.Stall(autov1.InvalidPolicySelectorReason, err)
	}
	s, namespace := scope{route: r}, a.Namespace
	if r.crossNamespace {
		namespace = ""
	}
	for _, kind := range []objects.Kind{objects.ChartPolicy, objects.ImagePolicy} {
		for _, entry := range run.List(kind, namespace) {
			if r.selects(entry.Object) {
				s.policies = append(s.policies, entry.Key)
			}
		}
	}
	return s, nil
}

func (s scope) has(policy objects.Key) bool {
	_, ok := slices.BinarySearchFunc(s.policies, policy, objects.Key.Compare)
	return ok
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
