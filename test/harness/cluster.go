package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// FluxNamespace is where tagtide is installed, and so where the Leases are.
const FluxNamespace = "flux-system"

// Cluster is the door of a real API server. tagtide logs in to it with only the
// rights that its chart grants.
type Cluster struct {
	*testpeer.Kube
	reader
	// Config and Client are the administrator's.
	Config *rest.Config
	Client client.Client

	account string
	groups  map[string][]*unstructured.Unstructured
}

// CRDs returns the definitions of some kinds, or of all that tagtide reads from a cluster.
func CRDs(t testing.TB, kinds ...objects.Kind) [][]byte {
	t.Helper()
	if len(kinds) == 0 {
		kinds = objects.Kinds(objects.HasStatus)
	}
	var crds [][]byte
	for _, kind := range kinds {
		crd, err := objects.CRD(kind)
		must(t, err)
		crds = append(crds, crd)
	}
	return crds
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// StartCluster returns a cluster of the test's own, with only these CRDs.
func StartCluster(t testing.TB, crds ...[]byte) *Cluster {
	t.Helper()
	c := &Cluster{Kube: testpeer.StartKube(t, crds...), groups: map[string][]*unstructured.Unstructured{}}
	c.reader = c.Object
	var err error
	c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	must(t, err)
	c.Config.QPS, c.Config.WarningHandler = -1, rest.NoWarnings{}
	log.SetLogger(logr.Discard()) // or else the client prints a stack trace
	c.Client, err = client.New(c.Config, client.Options{})
	must(t, err)
	c.Create(t, NamespaceObject(Namespace, "")+NamespaceObject(FluxNamespace, ""))
	c.account = c.Install(t, "tagtide", FluxNamespace).account
	return c
}

// shared is the cluster that tests take turns with.
var shared struct {
	sync.Mutex
	cluster *Cluster
	owner   lasting
}

// NewCluster returns a cluster with every CRD and no objects, which is the
// test's alone until it ends.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	shared.Lock()
	t.Cleanup(shared.Unlock)
	if shared.cluster == nil {
		shared.owner.TB = t
		shared.cluster = StartCluster(&shared.owner, CRDs(t)...)
	}
	t.Cleanup(func() { shared.cluster.empty(t) })
	return shared.cluster
}

// lasting is a test whose files and processes stay until [Main] ends.
type lasting struct {
	testing.TB
	cleanups []func()
}

func (l *lasting) Cleanup(f func()) { l.cleanups = append(l.cleanups, f) }
func (l *lasting) Failed() bool     { return false }

func (l *lasting) TempDir() string {
	dir, err := os.MkdirTemp("", "tagtide-cluster")
	must(l, err)
	l.Cleanup(func() { _ = os.RemoveAll(dir) }) // only temporary files are left
	return dir
}

func (l *lasting) end() {
	for _, f := range slices.Backward(l.cleanups) {
		f()
	}
}

// empty removes what a test and its servers have left.
func (c *Cluster) empty(t testing.TB) {
	clear(c.groups)
	kinds := [][2]string{{"v1", "Secret"}, {"v1", "Event"}, {"coordination.k8s.io/v1", "Lease"}}
	for _, kind := range objects.Kinds(objects.HasStatus) {
		kinds = append(kinds, [2]string{objects.GVK(kind).GroupVersion().String(), string(kind)})
	}
	for _, kind := range kinds {
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": kind[0], "kind": kind[1] + "List"}}
		must(t, c.Client.List(context.Background(), list))
		for _, obj := range list.Items {
			if obj.GetNamespace() == metav1.NamespaceSystem {
				continue
			}
			if len(obj.GetFinalizers()) > 0 {
				must(t, c.Client.Patch(context.Background(), &obj, mergePatch(`{"metadata":{"finalizers":null}}`)))
			}
			must(t, client.IgnoreNotFound(c.Client.Delete(context.Background(), &obj)))
		}
	}
}

func mergePatch(patch string) client.Patch {
	return client.RawPatch(client.Merge.Type(), []byte(patch))
}

// NamespaceObject returns a Namespace. Its labels are the inside of a flow mapping.
func NamespaceObject(name, labels string) string {
	return "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: " + name + ", labels: {" + labels + "}}\n"
}

// Install applies the account and rights of a release of the chart, with some
// values, and returns the door as that release sees it.
func (c *Cluster) Install(t testing.TB, release, namespace string, values ...string) *Cluster {
	t.Helper()
	args := []string{"template", release, ChartDir(t), "-n", namespace, "-s", "templates/serviceaccount.yaml", "-s", "templates/rbac.yaml"}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	rendered := c.Create(t, testpeer.Run(t, NewUser(t).Command(testpeer.Need(t, "helm"), args...)))
	account := rendered[slices.IndexFunc(rendered, func(u *unstructured.Unstructured) bool { return u.GetKind() == "ServiceAccount" })]
	token := c.Kubectl(t, "create", "token", account.GetName(), "-n", namespace, "--duration=24h")
	installed := *c
	installed.account = c.KubeconfigFor(t, strings.TrimSpace(token), namespace)
	return &installed
}

// ChartDir returns the folder of tagtide's own chart.
func ChartDir(t testing.TB) string {
	t.Helper()
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	must(t, err)
	return filepath.Join(filepath.Dir(strings.TrimSpace(string(goMod))), "deploy", "chart")
}

// Create applies YAML documents, and returns their objects.
func (c *Cluster) Create(t testing.TB, text string) []*unstructured.Unstructured {
	t.Helper()
	var all []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return all
		} else if must(t, err); len(raw) == 0 || bytes.Equal(raw, []byte("null")) {
			continue
		}
		obj := &unstructured.Unstructured{}
		must(t, obj.UnmarshalJSON(raw))
		must(t, c.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("test"), client.ForceOwnership))
		all = append(all, obj)
	}
}

// Apply implements [Door]. It does not wait for finalizers.
func (c *Cluster) Apply(t testing.TB, group, text string) {
	t.Helper()
	applied := c.Create(t, text)
	for _, old := range c.groups[group] {
		if !slices.ContainsFunc(applied, func(u *unstructured.Unstructured) bool {
			return u.GetKind() == old.GetKind() && client.ObjectKeyFromObject(u) == client.ObjectKeyFromObject(old)
		}) {
			must(t, client.IgnoreNotFound(c.Client.Delete(t.Context(), old)))
		}
	}
	c.groups[group] = applied
}

// Flags implements [Door].
func (c *Cluster) Flags(u *User) []string {
	u.Env = append(u.Env, "KUBECONFIG="+c.account)
	return []string{"--kube", "--leader-election-retry-period=200ms"}
}

// Object returns an object of [Namespace], or of the one in "namespace/name", as
// the API server has it. One that is absent is empty.
func (c *Cluster) Object(t testing.TB, kind objects.Kind, name string) objects.Object {
	t.Helper()
	key := client.ObjectKey{Namespace: Namespace, Name: name}
	if namespace, rest, ok := strings.Cut(name, "/"); ok {
		key = client.ObjectKey{Namespace: namespace, Name: rest}
	}
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(objects.GVK(kind))
	err := c.Client.Get(t.Context(), key, u)
	if apierrors.IsNotFound(err) {
		return objects.New(kind)
	}
	must(t, err)
	return objects.FromCluster(u).Object
}

// Patch merges JSON into an object of [Namespace], or into its subresource.
func (c *Cluster) Patch(t testing.TB, kind objects.Kind, name, patch string, subresource ...string) {
	t.Helper()
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(objects.GVK(kind))
	u.SetNamespace(Namespace)
	u.SetName(name)
	if len(subresource) > 0 {
		must(t, c.Client.SubResource(subresource[0]).Patch(t.Context(), u, mergePatch(patch)))
	} else {
		must(t, c.Client.Patch(t.Context(), u, mergePatch(patch)))
	}
}
