package check

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	notifyv1 "github.com/fluxcd/notification-controller/api/v1beta3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/controller/images"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/nearest"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// checker checks the objects of one cluster, one at a time.
type checker struct {
	set      *gitops.Set
	markers  markers
	entries  map[objects.Key]objects.Entry
	byKind   map[objects.Kind][]objects.Entry
	findings []Finding
	// abroad holds the automations that write to other repositories, whose markers are not seen.
	abroad []*autov1.ImageUpdateAutomation
	// entry is the one being checked.
	entry objects.Entry
}

func checkSet(ctx context.Context, set *gitops.Set, m markers) []Finding {
	c := &checker{set: set, markers: m, entries: map[objects.Key]objects.Entry{}, byKind: map[objects.Kind][]objects.Entry{}}
	for _, p := range set.Problems {
		c.findings = append(c.findings, Finding{Severity: Error, Origin: p.Origin, Reason: p.Reason})
	}
	for _, p := range set.Notices {
		c.findings = append(c.findings, Finding{Severity: Notice, Origin: p.Origin, Reason: p.Reason})
	}
	if set.Block != nil {
		c.findings = append(c.findings, Finding{Severity: Error, Reason: *set.Block})
	}
	for _, entry := range set.Entries {
		c.entries[entry.Key] = entry
		c.byKind[entry.Key.Kind] = append(c.byKind[entry.Key.Kind], entry)
	}
	for key := range m.checkout.Elsewhere(set.Entries) {
		c.abroad = append(c.abroad, c.entries[key].Object.(*autov1.ImageUpdateAutomation))
	}
	for _, c.entry = range set.Entries {
		if c.entry.Err != nil {
			c.reportInvalid()
			continue
		}
		c.checkSpec(ctx)
		if fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(c.entry.Object); err == nil {
			c.checkSecrets(ctx, "spec", fields["spec"])
		}
	}
	return c.findings
}

func (c *checker) report(severity Severity, why reason.Reason) {
	c.findings = append(c.findings, Finding{Severity: severity, Origin: c.entry.Origin, Object: c.entry.Key, Reason: why})
}

// fail reports an error, if there is one, under a field's name.
func (c *checker) fail(field string, err error) {
	if err == nil {
		return
	}
	why, ok := reason.Of(err)
	if !ok {
		why = reason.New(reason.InvalidObject, "%v", err)
	}
	if !strings.HasPrefix(why.Message, field) {
		why.Message = field + ": " + why.Message
	}
	c.report(Error, why)
}

func (c *checker) reportInvalid() {
	faults, _ := errors.AsType[objects.Faults](c.entry.Err)
	for _, f := range faults {
		c.findings = append(c.findings, Finding{Severity: Error, Origin: f.Origin, Object: c.entry.Key, Reason: f.Reason})
	}
	if why, _ := reason.Of(c.entry.Err); why.Code == reason.SourceAssumed {
		c.report(Notice, why) // That is about this copy of the files, not about them.
	} else if faults == nil {
		c.fail("", c.entry.Err)
	}
}

func (c *checker) checkSpec(ctx context.Context) {
	switch obj := c.entry.Object.(type) {
	case *imagev1.ImageRepository:
		_, err := registry.ParseRepository(obj.Spec.Image)
		c.fail("spec.image", err)
		for _, pattern := range obj.Spec.ExclusionList {
			_, err := regexp.Compile(pattern)
			c.fail("spec.exclusionList", err)
		}
	case *imagev1.ImagePolicy:
		c.checkPolicy(ctx, "spec.imageRepositoryRef", images.Rule(obj.Spec.Policy, obj.Spec.FilterTags))
		c.checkDigest(obj)
	case *v1alpha1.ChartPolicy:
		rule := images.Rule(obj.Spec.Policy, obj.Spec.FilterTags)
		rule.Chart = true
		c.checkPolicy(ctx, "spec.sourceRef", rule)
	case *autov1.ImageUpdateAutomation:
		c.checkAutomation(obj)
	case *v1alpha1.ImageGate:
		c.checkGate(obj)
	case *v1alpha1.PullRequestTemplate:
		c.need("spec.automationRef", objects.ImageUpdateAutomation, "", obj.Spec.AutomationRef.Name)
	case *sourcev1.HelmChart:
		c.need("spec.sourceRef", objects.Kind(obj.Spec.SourceRef.Kind), "", obj.Spec.SourceRef.Name)
	case *sourcev1.GitRepository:
		for _, include := range obj.Spec.Include {
			c.need("spec.include", objects.GitRepository, "", include.GitRepositoryRef.Name)
		}
	case *sourcev1.OCIRepository:
		_, err := registry.ParseRepository(strings.TrimPrefix(obj.Spec.URL, "oci://"))
		c.fail("spec.url", err)
		if ref := obj.Spec.Reference; ref != nil && ref.SemVer != "" {
			_, err := policy.New(policy.Rule{Range: ref.SemVer, Pattern: ref.SemverFilter})
			c.fail("spec.ref", err)
		}
	case *notifyv1.Alert:
		c.need("spec.providerRef", objects.Provider, "", obj.Spec.ProviderRef.Name)
	}
}

// need returns the object that a field names, and reports it if there is none.
func (c *checker) need(field string, kind objects.Kind, namespace, name string) (objects.Entry, bool) {
	key := objects.Key{Kind: kind, Namespace: cmp.Or(namespace, c.entry.Key.Namespace), Name: name}
	if entry, ok := c.entries[key]; ok {
		return entry, entry.Err == nil
	}
	why := reason.New(reason.BrokenReference, "%s names %s, which is not in the files", field, key).WithFix("add it, or correct the name")
	var names []string
	for _, other := range c.byKind[kind] {
		names = append(names, other.Key.Name)
	}
	meant, isClose := nearest.Close(name, names...)
	if isClose {
		other := c.byKind[kind][slices.Index(names, meant)].Key
		why = why.WithFix("did you mean %s/%s?", other.Namespace, other.Name)
	}
	severity := Error
	if !isClose && c.mayBeElsewhere() {
		severity = Warning
	}
	c.report(severity, why)
	return objects.Entry{}, false
}

// mayBeElsewhere reports whether the entry is a HelmRelease's chart in files that
// are not a whole cluster. Its source is then often another team's.
func (c *checker) mayBeElsewhere() bool {
	return c.entry.Object.GetLabels()[gitops.ReleaseLabel] != "" && (len(c.set.Clusters) == 0 ||
		slices.ContainsFunc(c.set.Notices, func(p gitops.Problem) bool { return p.Code == reason.NotFollowed }))
}

func (c *checker) checkPolicy(ctx context.Context, refField string, rule policy.Rule) {
	_, err := policy.New(rule)
	c.fail("spec.policy", err)
	key := images.Origin(c.entry.Object)
	if repository, ok := c.need(refField, key.Kind, key.Namespace, key.Name); ok {
		if err := images.CheckAccess(ctx, c.set, c.entry.Key.Namespace, key, images.AccessFrom(repository.Object)); err != nil {
			c.report(Error, reason.New(reason.BrokenReference, "%s: %v", refField, err))
		}
	}
	if !c.markers.named[c.entry.Key] && (c.markers.checkout.Prefix == "" || len(c.set.Clusters) == 0) && !slices.ContainsFunc(c.abroad, c.isSelectedBy) {
		c.report(Warning, reason.New(reason.UnusedPolicy, "no marker names this policy").
			WithFix(`mark a value with # {"$%s": "%s:%s"}, or remove it`, strings.ToLower(string(c.entry.Key.Kind)), c.entry.Key.Namespace, c.entry.Key.Name))
	}
	if name, ok := c.entry.Object.GetAnnotations()[v1alpha1.RequireGateAnnotation]; ok {
		gate, ok := c.need(v1alpha1.RequireGateAnnotation, objects.ImageGate, "", name)
		if ok && !images.Selects(gate.Object.(*v1alpha1.ImageGate), c.entry.Object) {
			c.report(Error, reason.New(reason.GateRequired, "it requires %s, which does not select it", gate.Key).
				WithFix("label the policy, or widen the gate's policySelector"))
		}
	}
}

// isSelectedBy reports whether an automation uses the policy that is being checked.
func (c *checker) isSelectedBy(a *autov1.ImageUpdateAutomation) bool {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(a.Spec.PolicySelector, &metav1.LabelSelector{}))
	return err == nil && a.Namespace == c.entry.Key.Namespace && selector.Matches(labels.Set(c.entry.Object.GetLabels()))
}

// checkDigest warns of a :digest marker that would always be held.
func (c *checker) checkDigest(p *imagev1.ImagePolicy) {
	at, isNeeded := c.markers.digestOf[c.entry.Key]
	if isNeeded && p.GetDigestReflectionPolicy() == imagev1.ReflectNever && !slices.ContainsFunc(c.byKind[objects.ImageGate], func(e objects.Entry) bool {
		gate := e.Object.(*v1alpha1.ImageGate)
		return images.Selects(gate, p) && (gate.Spec.Verify != nil || gate.Spec.RequireDigest)
	}) {
		c.report(Warning, reason.New(reason.NoDigest, "it reflects no digest, so the :digest marker at %s and its tag are never updated", at).
			WithFix("set digestReflectionPolicy to IfNotPresent"))
	}
}

func (c *checker) checkAutomation(a *autov1.ImageUpdateAutomation) {
	_, err := metav1.LabelSelectorAsSelector(a.Spec.PolicySelector)
	c.fail("spec.policySelector", err)
	if source, ok := c.need("spec.sourceRef", objects.GitRepository, a.Spec.SourceRef.Namespace, a.Spec.SourceRef.Name); ok {
		_, err := commits.Job(a, source.Object.(*sourcev1.GitRepository))
		c.fail("spec", err)
	}
}

func (c *checker) checkGate(gate *v1alpha1.ImageGate) {
	_, err := metav1.LabelSelectorAsSelector(gate.Spec.PolicySelector)
	c.fail("spec.policySelector", err)
	if gate.Spec.Verify != nil {
		c.fail("spec", credentials.GateTrust(gate.Spec.Verify).Check())
	}
	var policies []objects.Entry
	for _, kind := range objects.Kinds(objects.IsPolicy) {
		policies = append(policies, c.byKind[kind]...)
	}
	if !slices.ContainsFunc(policies, func(p objects.Entry) bool { return images.Selects(gate, p.Object) }) {
		c.report(Warning, reason.New(reason.GateSelectsNothing, "the gate selects no policy in its namespace").
			WithFix("check spec.policySelector against the policies' labels"))
	}
}

// checkSecrets looks at the Secrets that the fields below a path name. Most are
// never in Git, so their absence counts only where nothing can stand in: for keys.
func (c *checker) checkSecrets(ctx context.Context, path string, value any) {
	fields, _ := value.(map[string]any)
	for key, child := range fields {
		c.checkSecrets(ctx, path+"."+key, child)
	}
	name, _ := fields["name"].(string)
	if name == "" || !strings.HasSuffix(strings.ToLower(path), "secretref") {
		return
	}
	_, err := c.set.Secret(ctx, c.entry.Key.Namespace, name)
	why := reason.New(reason.BrokenReference, "%s: %v", path, err)
	switch {
	case err == nil:
	case !errors.Is(err, objects.ErrNotFound) && !errors.Is(err, objects.ErrEncrypted):
		c.report(Error, why)
	case strings.Contains(path, ".verify.") || strings.Contains(path, ".signingKey."):
		c.report(Warning, why.WithFix("outside a cluster, pass it with -f"))
	}
}
