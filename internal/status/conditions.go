// Package status turns the result of a run into conditions and events, in
// Flux's vocabulary, once for all kinds.
package status

import (
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/objects"
)

// maxMessage is the longest message that an API server accepts in a condition.
const maxMessage = 32768

// Set adds or updates a condition. Its transition time moves only when its value does.
func Set(obj objects.Object, conditionType string, value bool, reason, message string) {
	state := metav1.ConditionFalse
	if value {
		state = metav1.ConditionTrue
	}
	set(obj, conditionType, state, reason, message)
}

func set(obj objects.Object, conditionType string, state metav1.ConditionStatus, reason, message string) {
	apimeta.SetStatusCondition(objects.Common(obj).Conditions, metav1.Condition{
		Type:               conditionType,
		Status:             state,
		Reason:             reason,
		Message:            clip(message),
		ObservedGeneration: obj.GetGeneration(),
	})
}

// Remove drops a condition, if the object has it.
func Remove(obj objects.Object, conditionType string) {
	apimeta.RemoveStatusCondition(objects.Common(obj).Conditions, conditionType)
}

// Get returns a condition, or nil.
func Get(obj objects.Object, conditionType string) *metav1.Condition {
	conditions := objects.Common(obj).Conditions
	if conditions == nil {
		return nil
	}
	return apimeta.FindStatusCondition(*conditions, conditionType)
}

// IsReady reports whether the object's Ready condition is True.
func IsReady(obj objects.Object) bool {
	ready := Get(obj, meta.ReadyCondition)
	return ready != nil && ready.Status == metav1.ConditionTrue
}

// IsStatic reports whether an object is only configuration, and so has no status.
func IsStatic(obj objects.Object) bool {
	helm, ok := obj.(*sourcev1.HelmRepository)
	return ok && helm.Spec.Type == sourcev1.HelmRepositoryTypeOCI
}

// Readiness returns the Ready condition, or what its absence means.
func Readiness(obj objects.Object) metav1.Condition {
	if ready := Get(obj, meta.ReadyCondition); ready != nil {
		return *ready
	}
	if IsStatic(obj) {
		return metav1.Condition{Status: metav1.ConditionTrue, Message: "an OCI Helm repository has no status"}
	}
	return metav1.Condition{Status: metav1.ConditionUnknown, Message: "not run yet"}
}

func clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-3], "") + "..."
}
