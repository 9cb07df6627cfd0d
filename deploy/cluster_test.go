package deploy

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tagtide/tagtide/internal/testpeer"
)

func TestInACluster(t *testing.T) {
	t.Parallel()
	testpeer.Need(t, "helm")
	k := cluster{testpeer.StartKube(t)}
	for _, namespace := range []string{"flux-system", "team"} {
		k.Kubectl(t, "create", "namespace", namespace)
		k.Kubectl(t, "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted")
	}
	t.Run("the restricted profile admits it", k.testAdmission)
	t.Run("rights follow the values", k.testRights)
	t.Run("an uninstall keeps the objects and the store", k.testUninstall)
}

type cluster struct{ *testpeer.Kube }

func (k cluster) helm(t *testing.T, args ...string) {
	t.Helper()
	testpeer.Run(t, helm(t, append(args, "--kubeconfig", k.Kubeconfig)...))
}

func (k cluster) testAdmission(t *testing.T) {
	home := t.TempDir()
	admit := func(yaml string) (string, error) {
		cmd := exec.Command("kubectl", "apply", "--server-side", "--dry-run=server", "--warnings-as-errors", "-f", "-")
		cmd.Env, cmd.Stdin = []string{"HOME=" + home, "KUBECONFIG=" + k.Kubeconfig}, strings.NewReader(yaml)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	// The profile only warns about a Deployment, and refuses its pods.
	pod := func(template corev1.PodTemplateSpec) string {
		template.Name, template.Namespace = "tagtide", "flux-system"
		text, err := json.Marshal(corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: template.ObjectMeta, Spec: template.Spec})
		must(t, err)
		return string(text)
	}
	for _, values := range valueFiles(t) {
		rendered := testpeer.Run(t, template(t, "tagtide", "-f", values))
		if out, err := admit(rendered + "\n---\n" + pod(podOf(t, parse(t, rendered)))); err != nil || !strings.Contains(out, "pod/tagtide") {
			t.Errorf("%s: %v\n%s", values, err, out)
		}
	}
	root := podOf(t, render(t, "--set", "podSecurityContext.runAsNonRoot=false"))
	if out, _ := admit(pod(root)); !strings.Contains(out, `forbidden: violates PodSecurity "restricted`) {
		t.Errorf("the namespace does not enforce the profile: %s", out)
	}
}

// testRights installs releases side by side, so their names must not clash either.
func (k cluster) testRights(t *testing.T) {
	config, err := clientcmd.BuildConfigFromFlags("", k.Kubeconfig)
	must(t, err)
	config.QPS = -1
	reviews := authorization.NewForConfigOrDie(config).SubjectAccessReviews()

	type action = authorizationv1.ResourceAttributes
	core := func(verb, resource, namespace string) action {
		resource, subresource, _ := strings.Cut(resource, "/")
		return action{Verb: verb, Resource: resource, Subresource: subresource, Namespace: namespace}
	}
	policies := func(verb string) action {
		return action{Verb: verb, Group: "image.toolkit.fluxcd.io", Resource: "imagepolicies"}
	}
	buckets := func(verb, namespace string) action {
		return action{Verb: verb, Group: "source.toolkit.fluxcd.io", Resource: "buckets", Namespace: namespace}
	}
	lease := func(controller string) action {
		return action{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: "flux-system", Name: controller + "-controller-leader-election"}
	}
	for _, r := range []struct {
		name, namespace, values string
		may, mayNot             []action
	}{
		{"tagtide-images", "flux-system", "controllers={images},crds.fluxImages=true",
			[]action{policies("patch"), buckets("watch", ""), lease("image-reflector")},
			[]action{policies("delete"), buckets("patch", "apps"), lease("source"), core("create", "serviceaccounts/token", "apps"), core("patch", "secrets", "apps")}},
		{"tagtide-sources", "flux-system", "controllers={sources},crds.fluxSources=true,objectWorkloadIdentity=true",
			[]action{buckets("patch", ""), lease("source"), core("create", "serviceaccounts/token", "apps")},
			[]action{policies("patch"), lease("kustomize")}},
		{"tagtide-trial", "flux-system", "dryRun=true,crds.tagtide=false",
			[]action{policies("list")},
			[]action{policies("patch"), buckets("patch", "apps"), lease("source"), core("create", "events", "apps")}},
		{"tagtide", "team", "watch.allNamespaces=false,crds.tagtide=false",
			[]action{core("get", "secrets", "team"), buckets("patch", "team")},
			[]action{core("get", "secrets", "apps"), core("list", "namespaces", ""), lease("source")}},
	} {
		k.helm(t, "install", r.name, "chart", "--namespace", r.namespace, "--set", r.values)
		allowed := func(a action) bool {
			spec := authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + r.namespace + ":" + r.name, ResourceAttributes: &a}
			review, err := reviews.Create(t.Context(), &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
			must(t, err)
			return review.Status.Allowed
		}
		for _, a := range r.may {
			// The authorizer learns of a binding a moment after it is made.
			testpeer.Eventually(t, fmt.Sprint(r.name, " may ", a), func() bool { return allowed(a) })
		}
		for _, a := range r.mayNot {
			if allowed(a) {
				t.Errorf("%s may %v", r.name, a)
			}
		}
	}
}

func (k cluster) testUninstall(t *testing.T) {
	k.helm(t, "upgrade", "--install", "tagtide-sources", "chart", "-n", "flux-system", "--set", "controllers={sources},crds.fluxSources=true")
	k.helm(t, "upgrade", "--install", "tagtide-images", "chart", "-n", "flux-system", "--set", "controllers={images},crds.fluxImages=true")
	k.Kubectl(t, "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")
	k.Kubectl(t, "create", "namespace", "apps")
	k.KubectlWith(t, []byte(read(t, "../examples/gate/automation.yaml")+"---\n"+read(t, "../examples/gate/gates.yaml")), "apply", "-f", "-")
	state := func() string {
		return k.Kubectl(t, "get", "crd,gitrepositories,imageupdateautomations,imagegates,pvc", "-A", "-o", "custom-columns=:metadata.uid,:metadata.deletionTimestamp")
	}
	before := state()

	k.helm(t, "upgrade", "tagtide-sources", "chart", "-n", "flux-system", "--set", "controllers={sources},crds.fluxSources=false")
	k.helm(t, "uninstall", "tagtide-sources", "tagtide-images", "-n", "flux-system")
	if after := state(); after != before || strings.Count(before, "<none>") < 17 {
		t.Errorf("before:\n%safter:\n%s", before, after)
	}

	// A new release of the same name takes the claim over.
	k.helm(t, "install", "tagtide-sources", "chart", "-n", "flux-system", "--set", "controllers={sources}")
	if after := state(); after != before {
		t.Errorf("before:\n%safter another install:\n%s", before, after)
	}
}
