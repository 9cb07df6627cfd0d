package images

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

// Selects reports whether a gate guards a policy. A gate whose selector is
// invalid guards its whole namespace, so that a mistake closes it.
func Selects(gate *v1alpha1.ImageGate, policy metav1.Object) bool {
	selector, _ := selectorOf(gate)
	return gate.Namespace == policy.GetNamespace() && selector.Matches(labels.Set(policy.GetLabels()))
}

// selectorOf returns a selector even with an error.
func selectorOf(gate *v1alpha1.ImageGate) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(gate.Spec.PolicySelector)
	if err != nil || gate.Spec.PolicySelector == nil {
		selector = labels.Everything()
	}
	return selector, err
}

// compileGate makes no request but for its Secrets.
func (c *Controller) compileGate(ctx context.Context, lookup objects.Lookup, e objects.Entry) (choose.Gate, error) {
	if e.Err != nil {
		return choose.Gate{}, e.Err
	}
	obj := e.Object.(*v1alpha1.ImageGate)
	if _, err := selectorOf(obj); err != nil {
		return choose.Gate{}, fmt.Errorf("spec.policySelector is invalid: %w", err)
	}
	if err := obj.Spec.Validate(); err != nil {
		return choose.Gate{}, err
	}
	gate := choose.Gate{Name: obj.Name, Platforms: obj.Spec.Platforms, RequireDigest: obj.Spec.RequireDigest}
	if obj.Spec.MinimumAge != nil {
		gate.MinimumAge = obj.Spec.MinimumAge.Duration
	}
	var err error
	if obj.Spec.Verify != nil {
		gate.Verifier, err = c.options.Credentials.Verifier(ctx, lookup, obj.Namespace, credentials.GateTrust(obj.Spec.Verify))
	}
	return gate, err
}

// gatesOf returns those of a namespace's gates that guard a policy, by name. An
// error means that the policy must choose nothing.
func (c *Controller) gatesOf(ctx context.Context, lookup objects.Lookup, all []objects.Entry, policy objects.Entry) ([]choose.Gate, error) {
	var gates []choose.Gate
	for _, e := range slices.SortedFunc(slices.Values(all), func(a, b objects.Entry) int { return a.Key.Compare(b.Key) }) {
		if !Selects(e.Object.(*v1alpha1.ImageGate), policy.Object) {
			continue
		}
		gate, err := c.compileGate(ctx, lookup, e)
		if err != nil {
			return nil, reason.New(reason.GateUnusable, "%s blocks its policies until it is mended: %v", e.Key, err).Err(err)
		}
		if policy.Key.Kind == objects.ChartPolicy {
			gate.Platforms = nil
		}
		gates = append(gates, gate)
	}

	required, demands := policy.Object.GetAnnotations()[v1alpha1.RequireGateAnnotation]
	if demands && !slices.ContainsFunc(gates, func(g choose.Gate) bool { return g.Name == required }) {
		return nil, reason.New(reason.GateRequired, "the policy requires ImageGate %q, and no gate of that name selects it", required).
			WithFix("create the gate in the namespace %s, or correct its policySelector", policy.Key.Namespace).Err(nil)
	}
	if c.options.RequireGate && len(gates) == 0 {
		return nil, reason.New(reason.GateRequired, "--require-gate is set, and no ImageGate selects the policy").
			WithFix("create one in the namespace %s", policy.Key.Namespace).Err(nil)
	}
	return gates, nil
}

// gateSpecs differs whenever gatesOf might, Secrets aside. It makes no request.
func gateSpecs(all []objects.Entry, policy objects.Entry) string {
	specs := policy.Object.GetAnnotations()[v1alpha1.RequireGateAnnotation]
	for _, e := range all {
		if Selects(e.Object.(*v1alpha1.ImageGate), policy.Object) {
			specs += fmt.Sprintln(e.Key.Name, specOf(e), e.Err)
		}
	}
	return specs
}

// recountDelay lets a gate take a burst of changes to policies in one run.
const recountDelay = 250 * time.Millisecond

// gateHandler only reports. Policies read gates for themselves, so a gate guards
// them even where it is not run.
type gateHandler struct{ *Controller }

func (gateHandler) Lane(engine.View, objects.Entry) engine.Lane {
	return engine.Lane{Name: "gates", Delay: recountDelay}
}

func (h gateHandler) Forget(key objects.Key) {
	h.options.Log.Warn("a gate has been removed, and guards its policies no longer", "object", key.String())
}

func (h gateHandler) Reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	obj := run.Object.(*v1alpha1.ImageGate)
	selector, _ := selectorOf(obj)
	wasIdle := !run.Cause.IsFirst() && len(obj.Status.SelectedPolicies) == 0
	obj.Status.SelectedPolicies = nil
	for _, kind := range objects.Kinds(objects.IsPolicy) {
		run.Watch(engine.SpecOf(objects.Key{Kind: kind, Namespace: obj.Namespace}))
		for _, e := range h.engine.List(kind, obj.Namespace) {
			if selector.Matches(labels.Set(e.Object.GetLabels())) {
				obj.Status.SelectedPolicies = append(obj.Status.SelectedPolicies, string(kind)+"/"+e.Key.Name)
			}
		}
	}
	slices.Sort(obj.Status.SelectedPolicies)
	if _, err := h.compileGate(ctx, run, run.Entry); err != nil {
		return engine.Result{}, status.Fail(string(reason.GateUnusable), fmt.Errorf("the gate blocks its policies until it is mended: %w", err))
	}

	switch n := len(obj.Status.SelectedPolicies); n {
	case 0:
		warning := reason.New(reason.GateSelectsNothing, "the gate selects no policy in the namespace %s", obj.Namespace).
			WithFix("check spec.policySelector against the policies' labels")
		if !wasIdle {
			h.options.Log.Warn(warning.String(), run.Key.Attr())
		}
		return engine.Result{Reason: string(warning.Code), Message: warning.String()}, nil
	case 1:
		return engine.Result{Message: "guards 1 policy"}, nil
	default:
		return engine.Result{Message: fmt.Sprintf("guards %d policies", n)}, nil
	}
}
