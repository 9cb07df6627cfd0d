package objects

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/reason"
)

// FuzzDecode holds that any document gives an entry that the engine can use, that
// a refusal has a reason, and that the order of a map decides nothing.
func FuzzDecode(f *testing.F) {
	for i, row := range table {
		if row.isCore() {
			continue
		}
		random := inventor{rand.New(rand.NewPCG(uint64(i), 1))}
		for range 8 {
			text, err := json.Marshal(random.document(row.kind))
			if err != nil {
				f.Fatal(err)
			}
			f.Add(text)
		}
	}
	f.Add([]byte(write("HelmChart/v1beta1", "spec: {chart: a, valuesFile: b, sourceRef: {kind: Bucket, name: c}, interval: 1m}")))
	f.Add([]byte(write("ImagePolicy/v1beta2", "spec: {imageRepositoryRef: {name: a}, policy: {}}\nstatus: {latestImage: 'a:1'}")))
	f.Add([]byte(write("Secret", "data: {a: YQ==}\nstringData: {b: c}\nsops: {}")))

	f.Fuzz(func(t *testing.T, text []byte) {
		var fields map[string]any
		data, err := yaml.YAMLToJSON(text)
		if err != nil || utiljson.Unmarshal(data, &fields) != nil {
			return
		}
		document := &unstructured.Unstructured{Object: fields}
		kind, _ := Recognize(document.GetAPIVersion(), document.GetKind())
		if kind == "" {
			return
		}
		if entry := FromCluster(document); entry.Key.Kind != kind {
			t.Fatalf("from a cluster, a %s became %s", kind, entry.Key)
		}

		entry := decodeFields(kind, fields)
		if entry.Key != KeyOf(entry.Object) || entry.Key.Kind != kind {
			t.Fatalf("a %s became %s, which holds %s", kind, entry.Key, KeyOf(entry.Object))
		}
		if entry.Err != nil {
			if _, ok := reason.Of(entry.Err); !ok && !errors.Is(entry.Err, ErrEncrypted) {
				t.Fatalf("the refusal has no reason: %v", entry.Err)
			}
			return
		}
		if entry.Key.Name == "" {
			t.Fatal("an object without a name was admitted")
		}
		if again := decodeFields(kind, mustParse(t, data)); !reflect.DeepEqual(again.Object, entry.Object) {
			t.Fatalf("one document gives %+v, and then %+v", entry.Object, again.Object)
		}
		if _, err := json.Marshal(Copy(entry.Object)); err != nil {
			t.Fatalf("an admitted object does not encode: %v", err)
		}
	})
}

func mustParse(t *testing.T, data []byte) (fields map[string]any) {
	if err := utiljson.Unmarshal(data, &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}
