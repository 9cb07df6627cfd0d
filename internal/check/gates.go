package check

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/controller/images"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// gateIndex is what a set's gates select.
type gateIndex struct {
	// selecting holds the gates that select a policy, and pinned the policies that a gate gives a digest.
	selecting, pinned map[objects.Key]bool
}

// label is one of a policy's labels. With only a namespace, it stands for every policy there.
type label struct{ namespace, key, value string }

func indexGates(entries []objects.Entry) gateIndex {
	policies := map[label][]objects.Entry{}
	for _, e := range entries {
		if !e.Key.Kind.Has(objects.IsPolicy) {
			continue
		}
		every := label{namespace: e.Key.Namespace}
		policies[every] = append(policies[every], e)
		for key, value := range e.Object.GetLabels() {
			own := label{e.Key.Namespace, key, value}
			policies[own] = append(policies[own], e)
		}
	}
	index := gateIndex{selecting: map[objects.Key]bool{}, pinned: map[objects.Key]bool{}}
	for _, e := range entries {
		gate, ok := e.Object.(*v1alpha1.ImageGate)
		if !ok {
			continue
		}
		pins := gate.Spec.Verify != nil || gate.Spec.RequireDigest
		for _, candidate := range candidatesOf(gate, policies) {
			isKnown := index.selecting[e.Key] && index.pinned[candidate.Key]
			if isKnown || !images.Selects(gate, candidate.Object) {
				continue
			}
			index.selecting[e.Key] = true
			if !pins {
				break
			}
			index.pinned[candidate.Key] = true
		}
	}
	return index
}

// candidatesOf returns the policies that have the rarest of the labels which a gate asks for.
func candidatesOf(gate *v1alpha1.ImageGate, policies map[label][]objects.Entry) []objects.Entry {
	fewest := policies[label{namespace: gate.Namespace}]
	selector, err := metav1.LabelSelectorAsSelector(gate.Spec.PolicySelector)
	if err != nil {
		return fewest
	}
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if operator := requirement.Operator(); operator != selection.Equals && operator != selection.In {
			continue
		}
		var having []objects.Entry
		values := requirement.ValuesUnsorted()
		for i, value := range values {
			if labelled := policies[label{gate.Namespace, requirement.Key(), value}]; i == 0 {
				having = slices.Clip(labelled)
			} else {
				having = append(having, labelled...)
			}
		}
		if len(having) < len(fewest) {
			fewest = having
		}
	}
	return fewest
}

func (c *checker) checkGate(gate *v1alpha1.ImageGate) {
	_, err := metav1.LabelSelectorAsSelector(gate.Spec.PolicySelector)
	c.fail("spec.policySelector", err)
	if gate.Spec.Verify != nil {
		c.fail("spec", credentials.GateTrust(gate.Spec.Verify).Check())
	}
	if !c.gates.selecting[c.entry.Key] {
		c.report(Warning, reason.New(reason.GateSelectsNothing, "the gate selects no policy in its namespace").
			WithFix("check spec.policySelector against the policies' labels"))
	}
}
