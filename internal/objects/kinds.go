package objects

import (
	"cmp"
	"fmt"
	"strings"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	notifyv1 "github.com/fluxcd/notification-controller/api/v1beta3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tagtide/tagtide/api/v1alpha1"
)

type kindInfo struct {
	version schema.GroupVersion
	// plural names the kind's CRD. Kubernetes's own kinds have none.
	plural string
	// older lists the earlier versions that are converted.
	older []string
	empty func() Object
}

func empty[T any, P interface {
	*T
	Object
}]() Object {
	return P(new(T))
}

var betas = []string{"v1beta2", "v1beta1"}

var kinds = map[Kind]kindInfo{
	ImageRepository:       {imagev1.GroupVersion, "imagerepositories", betas, empty[imagev1.ImageRepository]},
	ImagePolicy:           {imagev1.GroupVersion, "imagepolicies", betas, empty[imagev1.ImagePolicy]},
	ImageUpdateAutomation: {autov1.GroupVersion, "imageupdateautomations", betas, empty[autov1.ImageUpdateAutomation]},
	GitRepository:         {sourcev1.GroupVersion, "gitrepositories", betas, empty[sourcev1.GitRepository]},
	OCIRepository:         {sourcev1.GroupVersion, "ocirepositories", betas[:1], empty[sourcev1.OCIRepository]},
	HelmRepository:        {sourcev1.GroupVersion, "helmrepositories", betas, empty[sourcev1.HelmRepository]},
	HelmChart:             {sourcev1.GroupVersion, "helmcharts", betas, empty[sourcev1.HelmChart]},
	Bucket:                {sourcev1.GroupVersion, "buckets", betas, empty[sourcev1.Bucket]},
	ImageGate:             {v1alpha1.GroupVersion, "imagegates", nil, empty[v1alpha1.ImageGate]},
	ChartPolicy:           {v1alpha1.GroupVersion, "chartpolicies", nil, empty[v1alpha1.ChartPolicy]},
	PullRequestTemplate:   {v1alpha1.GroupVersion, "pullrequesttemplates", nil, empty[v1alpha1.PullRequestTemplate]},
	Alert:                 {notifyv1.GroupVersion, "alerts", betas, empty[notifyv1.Alert]},
	Provider:              {notifyv1.GroupVersion, "providers", betas, empty[notifyv1.Provider]},
	Secret:                {corev1.SchemeGroupVersion, "", nil, empty[corev1.Secret]},
	ServiceAccount:        {corev1.SchemeGroupVersion, "", nil, empty[corev1.ServiceAccount]},
	Namespace:             {corev1.SchemeGroupVersion, "", nil, empty[corev1.Namespace]},
}

// New returns an empty object of one of the declared kinds, with apiVersion and kind set.
func New(kind Kind) Object {
	obj := kinds[kind].empty()
	obj.GetObjectKind().SetGroupVersionKind(GVK(kind))
	return obj
}

// GVK returns a kind's group and newest version.
func GVK(kind Kind) schema.GroupVersionKind {
	return kinds[kind].version.WithKind(string(kind))
}

// KeyOf returns an object's key. It goes by the Go type, so TypeMeta may be empty.
func KeyOf(obj Object) Key {
	kind, _ := inspect(obj)
	return Key{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Fields reaches what most kinds have in common. The pointers lead into the
// object, and are nil for a kind without a status.
type Fields struct {
	Conditions             *[]metav1.Condition
	ObservedGeneration     *int64
	LastHandledReconcileAt *string
	// Status points to the whole status struct, for comparing and encoding.
	Status  any
	Suspend bool
}

// Common returns an object's common fields.
func Common(obj Object) Fields {
	_, fields := inspect(obj)
	return fields
}

// Copy returns a deep copy. An automation's status.observedPolicies, which has
// an entry for each policy, is shared: replace that map, and never write into it.
func Copy(obj Object) Object {
	a, ok := obj.(*autov1.ImageUpdateAutomation)
	if !ok {
		return obj.DeepCopyObject().(Object)
	}
	light := *a
	light.Status.ObservedPolicies = nil
	copied := light.DeepCopy()
	copied.Status.ObservedPolicies = a.Status.ObservedPolicies
	return copied
}

func inspect(obj Object) (Kind, Fields) {
	switch o := obj.(type) {
	case *imagev1.ImageRepository:
		s := &o.Status
		return ImageRepository, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *imagev1.ImagePolicy:
		s := &o.Status
		return ImagePolicy, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *autov1.ImageUpdateAutomation:
		s := &o.Status
		return ImageUpdateAutomation, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *sourcev1.GitRepository:
		s := &o.Status
		return GitRepository, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *sourcev1.OCIRepository:
		s := &o.Status
		return OCIRepository, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *sourcev1.HelmRepository:
		s := &o.Status
		return HelmRepository, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *sourcev1.HelmChart:
		s := &o.Status
		return HelmChart, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *sourcev1.Bucket:
		s := &o.Status
		return Bucket, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *v1alpha1.ImageGate:
		s := &o.Status
		return ImageGate, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, false}
	case *v1alpha1.ChartPolicy:
		s := &o.Status
		return ChartPolicy, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *v1alpha1.PullRequestTemplate:
		s := &o.Status
		return PullRequestTemplate, Fields{&s.Conditions, &s.ObservedGeneration, &s.LastHandledReconcileAt, s, o.Spec.Suspend}
	case *notifyv1.Alert:
		return Alert, Fields{Suspend: o.Spec.Suspend}
	case *notifyv1.Provider:
		return Provider, Fields{Suspend: o.Spec.Suspend}
	case *corev1.Secret:
		return Secret, Fields{}
	case *corev1.ServiceAccount:
		return ServiceAccount, Fields{}
	case *corev1.Namespace:
		return Namespace, Fields{}
	}
	panic(fmt.Sprintf("objects: %T is not a kind that tagtide reads", obj))
}

// Resource returns the name of a kind in an API server's paths, at its newest version.
func Resource(kind Kind) schema.GroupVersionResource {
	info := kinds[kind]
	return info.version.WithResource(cmp.Or(info.plural, strings.ToLower(string(kind))+"s"))
}
