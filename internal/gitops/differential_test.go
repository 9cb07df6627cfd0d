package gitops

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

var seeds = flag.Int("seeds", 40, "how many generated repositories to hold against kustomize")

// A feature uses one field of a kustomization. In its texts, # stands for the number of its layer.
type feature struct {
	field, value string
	// files lie beside the kustomization.
	files repo
}

func deployment(rest string) string {
	return "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n" + rest + "\n"
}

func builtin(kind, rest string) string {
	return "apiVersion: builtin\nkind: " + kind + "\nmetadata: {name: plugin}\n" + rest
}

func jsonPatch(target, op, path, value string) string {
	return fmt.Sprintf(`{target: {%s}, patch: '[{"op": %q, "path": %q, "value": %s}]'}`, target, op, path, value)
}

func replacement(source, target, fieldPath string) string {
	return fmt.Sprintf("{source: {%s}, targets: [{select: {%s}, fieldPaths: [%s], options: {create: true}}]}", source, target, fieldPath)
}

const (
	policyB    = "group: image.toolkit.fluxcd.io, version: v1, kind: ImagePolicy, name: b"
	rangePath  = "/spec/policy/semver/range"
	rangeField = "spec.policy.semver.range"
)

var baseObjects = policy("a", "1.x") + policy("b", "1.x") +
	object(objects.ImageRepository, "name: web, annotations: {host: $(HOST)}",
		"spec: {image: web, interval: 1m, secretRef: {name: login}, exclusionList: [a]}") +
	gate("minimumAge: 1h, policySelector: {matchLabels: {a: b}}") +
	object(objects.Secret, "name: login", "stringData: {user: me}") +
	strings.Replace(policy("local", "1.x"), "spec:", "  annotations: {config.kubernetes.io/local-config: 'true'}\nspec:", 1) +
	deployment("spec: {replicas: 1, template: {spec: {containers: [{name: web, image: 'web:1.0.0'}]}}}") +
	"---\napiVersion: v1\nkind: Service\nmetadata: {name: web}\n" +
	"---\napiVersion: example/v1\nkind: Settings\nmetadata: {name: settings}\nrange: 1.10\nnext: &next 7.x\nagain: *next\n"

var features = []feature{
	{field: "namespace", value: "ns-#"},
	{field: "namePrefix", value: "p#-"},
	{field: "nameSuffix", value: "-s#"},
	{field: "commonLabels", value: "{common: l#}"},
	{field: "commonAnnotations", value: "{note: 'layer #'}"},
	{field: "labels", value: "[{pairs: {common: x#}, includeTemplates: true}]"},
	{field: "labels", value: "[{pairs: {tier: t#}, fields: [{kind: ImageGate, path: spec/policySelector/matchLabels}]}]"},
	{field: "replicas", value: "[{name: web, count: 3}]"},
	{field: "images", value: "[{name: web, newName: mirror-#/web}]"},
	{field: "imageTags", value: "[{name: web, newName: old-#/web}]"},
	{field: "sortOptions", value: "{order: fifo}"},
	{field: "sortOptions", value: "{order: legacy, legacySortOptions: {orderFirst: [ImagePolicy], orderLast: []}}"},
	{field: "buildMetadata", value: "[originAnnotations, transformerAnnotations]"},
	{field: "metadata", value: "{name: layer-#}"},
	{field: "generatorOptions", value: "{disableNameSuffixHash: true, labels: {made: l#}}"},
	{"secretGenerator", "[{name: made-#, envs: [e.env]}]", repo{"e.env": "user=u#"}},
	{field: "secretGenerator", value: "[{name: login, behavior: merge, literals: [password=p#]}]"},
	{"configMapGenerator", "[{name: values-#, files: [values.yaml]}]", repo{"values.yaml": "tag: #"}},
	{"generators", "[generator.yaml]", repo{"generator.yaml": strings.Replace(builtin("SecretGenerator", "literals: [a=b]"), "plugin", "g#", 1)}},

	{"patches", "[{path: patch.yaml}]", repo{"patch.yaml": rangePatch("a", "range: 2.#.x") + deployment("spec: {replicas: 2}")}},
	{"patches", "[{path: list.yaml}]", repo{"list.yaml": "apiVersion: v1\nkind: List\nitems:\n- " +
		strings.Replace(fmt.Sprintf(policyJSON, "a"), "1.x", "8.#.x", 1)}},
	{"patches", "[{path: all.yaml, target: {kind: 'Image(Policy|Gate)|Service'}}]",
		repo{"all.yaml": "kind: Any\nmetadata: {name: any, labels: {patched: l#}}"}},
	{"patches", "[{path: gone.yaml, target: {kind: ImagePolicy, labelSelector: tier=none}}]",
		repo{"gone.yaml": "$patch: delete\nkind: ImagePolicy\nmetadata: {name: any}"}},
	{field: "patches", value: "[" + jsonPatch("kind: Deployment", "replace", "/spec/replicas", "4") + "]"},
	{field: "patches", value: "[" + jsonPatch("kind: ImageRepository", "add", "/spec/exclusionList/-", `"x#"`) + "]"},
	{field: "patches", value: "[" + jsonPatch("kind: Service", "replace", "/kind", `"ServiceAccount"`) + "]"},
	{"patches", "[{path: rename.yaml, target: {kind: ImageGate}, options: {allowNameChange: true}}]",
		repo{"rename.yaml": "kind: ImageGate\nmetadata: {name: renamed-#}"}},
	{"patchesStrategicMerge", "[merge.yaml]", repo{"merge.yaml": deployment("spec: {paused: true}") + rangePatch("b", "range: 3.#.x")}},
	{field: "patchesJson6902", value: "[" + jsonPatch(policyB, "replace", rangePath, `"4.#.x"`) + "]"},
	{field: "patchesJson6902", value: "[" + jsonPatch("group: apps, version: v1, kind: Deployment, name: web", "add", "/spec/a", "1") + "]"},

	{field: "replacements", value: "[" + replacement("kind: Settings, fieldPath: range", "name: b", rangeField) + "]"},
	{field: "replacements", value: "[" + replacement("name: b, fieldPath: "+rangeField, "kind: ImagePolicy", rangeField) + "]"},
	{field: "replacements", value: "[" + replacement("kind: Service", "kind: Deployment", "spec.serviceName") + "]"},
	{field: "replacements", value: "[" + replacement("kind: Settings, fieldPath: again", "kind: Deployment", "spec.range") + ", " +
		replacement("kind: Deployment, fieldPath: spec.range", "name: a", rangeField) + "]"},
	{"replacements", "[{path: copy.yaml}]",
		repo{"copy.yaml": replacement("kind: Deployment, fieldPath: spec.replicas", "kind: ImageRepository", "spec.exclusionList.0")}},
	{field: "vars", value: "[{name: HOST, objref: {apiVersion: v1, kind: Service, name: web}}]"},

	{"configurations", "[names.yaml]", repo{"names.yaml": `nameReference:
- {kind: Secret, fieldSpecs: [{kind: ImageRepository, path: spec/secretRef/name}]}
- {kind: ImageRepository, fieldSpecs: [{kind: ImagePolicy, path: spec/imageRepositoryRef/name}]}`}},
	{"configurations", "[service.yaml]",
		repo{"service.yaml": "nameReference: [{kind: Service, fieldSpecs: [{kind: ImageRepository, path: spec/image}]}]"}},
	{"configurations", "[images.yaml]", repo{"images.yaml": "images: [{kind: ImageRepository, path: spec/image}]"}},
	{"crds", "[crd.json]", repo{"crd.json": `{"example.ImageRepository": {"Schema": {"properties": {"apiVersion": {}, "kind": {},
		"metadata": {}, "status": {"x-kubernetes-object-ref-api-version": "v1", "x-kubernetes-object-ref-kind": "Secret"}}}}}`}},
	{"openapi", "{path: schema.json}", repo{"schema.json": `{"definitions": {"r": {"type": "object",
		"x-kubernetes-group-version-kind": [{"group": "image.toolkit.fluxcd.io", "version": "v1", "kind": "ImageRepository"}],
		"properties": {"spec": {"type": "object", "properties": {"exclusionList": {"type": "array", "items": {"type": "string"},
		"x-kubernetes-patch-strategy": "merge"}}}}}}}`}},
	{"patchesStrategicMerge", "[exclude.yaml]", repo{"exclude.yaml": object(objects.ImageRepository, "name: web", "spec: {exclusionList: [y#]}")}},

	{"transformers", "[t.yaml]", repo{"t.yaml": builtin("ReplicaCountTransformer", "replica: {name: web, count: 5}\n"+
		"fieldSpecs: [{kind: Deployment, path: spec/replicas}]")}},
	{"transformers", "[t]", repo{
		"t/kustomization.yaml":       "resources: [inner, second.yaml]",
		"t/inner/kustomization.yaml": "resources: [first.yaml]",
		"t/inner/first.yaml":         builtin("PrefixTransformer", "prefix: t-\nfieldSpecs: [{kind: ImageGate, path: metadata/name}]"),
		"t/second.yaml":              builtin("PrefixSuffixTransformer", "prefix: u-\nfieldSpecs: [{kind: ImageGate, path: metadata/name}]"),
	}},
	{"validators", "[v.yaml]", repo{"v.yaml": builtin("LabelTransformer", "labels: {}")}},
	{"components", "[part]", repo{
		"part/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [p.yaml]\n" +
			"replicas: [{name: web, count: 2}]\npatches: [" + jsonPatch(policyB, "replace", rangePath, `"5.#.x"`) + "]",
		"part/p.yaml": policy("part-#", "1.x"),
	}},
}

// layered returns a base and overlays, each with its features, and the top one's folder. The top
// one also lists a folder that names objects of the base.
func layered(layers [][]feature) (repo, string) {
	files := repo{
		"0/all.yaml":                 baseObjects,
		"sibling/kustomization.yaml": "resources: [account.yaml]",
		"sibling/account.yaml":       object(objects.ServiceAccount, "name: puller", "imagePullSecrets: [{name: login}]"),
	}
	for i, used := range layers {
		dir := fmt.Sprint(i, "/")
		fields := map[string]string{"resources": fmt.Sprintf("[../%d]", i-1)}
		if i == 0 {
			fields["resources"] = "[all.yaml]"
		} else if i == len(layers)-1 {
			fields["resources"] = fmt.Sprintf("[../%d, ../sibling]", i-1)
		}
		numbered := strings.NewReplacer("#", fmt.Sprint(i))
		for _, f := range used {
			fields[f.field] = numbered.Replace(f.value)
			for path, content := range f.files {
				files[dir+path] = numbered.Replace(content)
			}
		}
		for _, field := range slices.Sorted(maps.Keys(fields)) {
			files[dir+"kustomization.yaml"] += field + ": " + fields[field] + "\n"
		}
	}
	return files, fmt.Sprint(len(layers) - 1)
}

// holdAgainstKustomize compares what is loaded with what the real program builds. It
// returns that program's complaint if it builds nothing.
func holdAgainstKustomize(t *testing.T, layers [][]feature, fillers int) error {
	files, top := layered(layers)
	for i := range fillers {
		files["0/all.yaml"] += policy(fmt.Sprint("filler-", i), "1.x")
	}
	files.enter(t)
	var complaint bytes.Buffer
	command := exec.Command("kustomize", "build", top)
	command.Stderr = &complaint
	built, err := command.Output()
	if err != nil {
		return fmt.Errorf("%w: %s", err, &complaint)
	}
	got := load(t, top+"/kustomization.yaml")
	piped := loadWith(t, Options{Paths: []string{"-"}, Stdin: bytes.NewReader(built)})
	if len(got.Problems) != len(piped.Problems) {
		t.Errorf("got the problems %v, want %v", got.Problems, piped.Problems)
	}
	ours, theirs := got.All(), piped.All()
	if len(ours) != len(theirs) {
		t.Errorf("got %v, want %v", slices.Collect(maps.Keys(ours)), slices.Collect(maps.Keys(theirs)))
	}
	for key, want := range theirs {
		// buildMetadata tells of kustomize's own run.
		annotations := want.Object.GetAnnotations()
		maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.Contains(key, "config.kubernetes.io/") })
		if entry, ok := ours[key]; !ok || !SameEntry(entry, want) {
			t.Errorf("%s:\n got %+v (%v)\nwant %+v (%v)", key, entry.Object, entry.Err, want.Object, want.Err)
		}
	}
	if t.Failed() {
		for i := range layers {
			t.Logf("layer %d:\n%s", i, files[fmt.Sprint(i, "/kustomization.yaml")])
		}
	}
	return nil
}

func TestEachFieldIsAsInKustomize(t *testing.T) {
	testpeer.Need(t, "kustomize")
	for _, f := range features {
		t.Run(f.field, func(t *testing.T) {
			if err := holdAgainstKustomize(t, [][]feature{nil, {f}}, 0); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestALargeBuildKeepsItsNameReferences(t *testing.T) {
	testpeer.Need(t, "kustomize")
	links := slices.IndexFunc(features, func(f feature) bool { return f.files["names.yaml"] != "" })
	layers := [][]feature{{{field: "namePrefix", value: "a-"}, features[links]}}
	if err := holdAgainstKustomize(t, layers, 400); err != nil {
		t.Error(err)
	}
}

func TestGeneratedOverlaysAreAsInKustomize(t *testing.T) {
	testpeer.Need(t, "kustomize")
	tried, compared := 0, 0
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			tried++
			random := rand.New(rand.NewPCG(seed, 0))
			layers := make([][]feature, 2+random.IntN(2))
			for i := range layers {
				for range random.IntN(7) {
					layers[i] = append(layers[i], features[random.IntN(len(features))])
				}
			}
			fillers := 0
			if seed%20 == 19 {
				fillers = 400 // Enough for a build in batches.
			}
			if holdAgainstKustomize(t, layers, fillers) == nil {
				compared++
			}
		})
	}
	t.Logf("kustomize built %d of %d", compared, tried)
	if compared < tried/2 {
		t.Error("too few of the generated overlays are valid")
	}
}
