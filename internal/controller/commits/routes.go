package commits

import (
	"fmt"
	"path"
	"slices"
	"strings"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/nearest"
	"github.com/tagtide/tagtide/reason"
)

// PolicyOf returns the key of the policy that a marker names.
func PolicyOf(kind marker.Kind, namespace, name string) objects.Key {
	return objects.Key{Kind: objects.Kind(kind), Namespace: namespace, Name: name}
}

// A route is what one automation takes on: some policies' markers, under one folder.
type route struct {
	key      objects.Key
	selector labels.Selector
	// folder is update.path, cleaned; "." is the whole repository.
	folder         string
	crossNamespace bool
}

func newRoute(a *autov1.ImageUpdateAutomation, crossNamespace bool) (route, error) {
	r := route{key: objects.KeyOf(a), selector: labels.Everything(), folder: folderOf(a), crossNamespace: crossNamespace}
	if a.Spec.PolicySelector != nil {
		var err error
		if r.selector, err = metav1.LabelSelectorAsSelector(a.Spec.PolicySelector); err != nil {
			return r, fmt.Errorf("spec.policySelector: %w", err)
		}
	}
	return r, nil
}

// folderOf cleans update.path as package automation does, so that it cannot leave the repository.
func folderOf(a *autov1.ImageUpdateAutomation) string {
	if a.Spec.Update == nil {
		return "."
	}
	return path.Clean("." + path.Clean("/"+a.Spec.Update.Path))
}

func (r route) sees(namespace string) bool { return r.crossNamespace || namespace == r.key.Namespace }

func (r route) selects(policy objects.Object) bool {
	return r.sees(policy.GetNamespace()) && r.selector.Matches(labels.Set(policy.GetLabels()))
}

func (r route) covers(file string) bool {
	return r.folder == "." || file == r.folder || strings.HasPrefix(file, r.folder+"/")
}

// Routes knows which automation serves which marker. It does no I/O.
type Routes struct {
	policies    map[objects.Key]objects.Object
	automations []route
	// tenant, if set, is the only namespace whose policies are suggested.
	tenant string
}

// NewRoutes takes the policies and automations among entries. All the
// automations are taken to write to one repository.
func NewRoutes(entries []objects.Entry, crossNamespace bool) *Routes {
	routes := &Routes{policies: map[objects.Key]objects.Object{}}
	for _, entry := range entries {
		switch entry.Key.Kind {
		case objects.ImagePolicy, objects.ChartPolicy:
			routes.policies[entry.Key] = entry.Object
		case objects.ImageUpdateAutomation:
			// A bad selector is that automation's own failure, not its markers'.
			if r, err := newRoute(entry.Object.(*autov1.ImageUpdateAutomation), crossNamespace); err == nil {
				routes.automations = append(routes.automations, r)
			}
		}
	}
	return routes
}

// Dead says why no automation serves a marker for a policy in a file, given by
// its path from the repository's root. With no automation, only the policy must exist.
func (r *Routes) Dead(file string, key objects.Key) (reason.Reason, bool) {
	policy, ok := r.policies[key]
	if !ok {
		return r.noSuchPolicy(key), true
	}
	// Of several automations, the one that comes closest to serving it is named.
	var why reason.Reason
	closest := 0
	for _, a := range r.automations {
		switch {
		case a.selects(policy) && a.covers(file):
			return reason.Reason{}, false
		case a.selects(policy) && closest < 3:
			closest, why = 3, reason.New(reason.OutsideUpdatePath, "the file is outside update.path %q of %s", a.folder, a.key).
				WithFix("widen update.path, or move the file")
		case a.sees(key.Namespace) && closest < 2:
			closest, why = 2, reason.New(reason.OutsideSelector, "the policySelector of %s (%s) leaves out %s", a.key, a.selector, key).
				WithFix("label the policy, or widen the selector")
		case closest < 1:
			closest, why = 1, reason.New(reason.OtherNamespace, "%s is in another namespace than %s", key, a.key).
				WithFix("put both in one namespace, or pass --allow-cross-namespace-markers")
		}
	}
	return why, closest > 0
}

var parts = []marker.Part{marker.Name, marker.Tag, marker.Digest, marker.TagDigest}

// suggestions yields the policies that a fix may name.
func (r *Routes) suggestions(yield func(objects.Key) bool) {
	for key := range r.policies {
		if (r.tenant == "" || key.Namespace == r.tenant) && !yield(key) {
			return
		}
	}
}

func (r *Routes) noSuchPolicy(key objects.Key) reason.Reason {
	why := reason.New(reason.NoSuchPolicy, "there is no %s", key)
	// The same name in another namespace, or of the other kind, is the likeliest slip.
	var twin objects.Key
	for other := range r.suggestions {
		if other.Name == key.Name && (other.Kind == key.Kind || other.Namespace == key.Namespace) && (twin.Name == "" || other.Compare(twin) < 0) {
			twin = other
		}
	}
	if twin.Name != "" {
		return why.WithFix("did you mean %q: %q?", "$"+strings.ToLower(string(twin.Kind)), twin.Namespace+":"+twin.Name)
	}
	// With its namespace left out, "web:tag" reads as the policy "tag" of the namespace "web".
	for other := range r.suggestions {
		if other.Kind == key.Kind && other.Name == key.Namespace && slices.Contains(parts, marker.Part(key.Name)) && (twin.Name == "" || other.Compare(twin) < 0) {
			twin = other
		}
	}
	if twin.Name != "" {
		return why.WithFix("start with the namespace: %q", twin.Namespace+":"+twin.Name+":"+key.Name)
	}
	near := nearest.Name(key.Namespace+":"+key.Name, func(yield func(string) bool) {
		for other := range r.suggestions {
			if other.Kind == key.Kind && !yield(other.Namespace+":"+other.Name) {
				return
			}
		}
	})
	if near == "" {
		return why.WithFix("add the policy, or remove the marker")
	}
	return why.WithFix("the nearest name is %q", near)
}
