package metrics

import (
	"fmt"
	"io"
	"net/http/httptest"
	"testing"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/storage"
)

// policies is a source of ImagePolicies that all have one choice.
type policies struct {
	engine.View
	names    []string
	choice   choose.Choice
	follower bool
}

func keyOf(name string) objects.Key {
	return objects.Key{Kind: objects.ImagePolicy, Namespace: "apps", Name: name}
}

func (p *policies) Runs(kind objects.Kind) bool { return !p.follower && kind == objects.ImagePolicy }

func (*policies) Reports() []commits.Report { return nil }
func (*policies) Incomplete() bool          { return false }

func (p *policies) Standing(objects.Key) (choose.Standing, bool) {
	return choose.Standing{Choice: &p.choice}, true
}

func (p *policies) List(objects.Kind, string) []objects.Entry {
	entries, obj := make([]objects.Entry, len(p.names)), &imagev1.ImagePolicy{}
	for i, name := range p.names {
		entries[i] = objects.Entry{Key: keyOf(name), Object: obj}
	}
	return entries
}

func measure(p *policies) *Metrics {
	return New(Options{Source: p, Controllers: map[string][]objects.Kind{"images": {objects.ImagePolicy}}, Store: func() storage.Stats { return storage.Stats{} }})
}

func scrape(t *testing.T, m *Metrics) map[string]*dto.MetricFamily {
	t.Helper()
	answer, parser := httptest.NewRecorder(), expfmt.NewTextParser(model.LegacyValidation)
	m.Handler().ServeHTTP(answer, httptest.NewRequest("GET", "/metrics", nil))
	families, err := parser.TextToMetricFamilies(answer.Body)
	if err != nil {
		t.Fatal(err)
	}
	return families
}

func TestAnObjectsHistogramEqualsTheClientLibrarys(t *testing.T) {
	const name, durationName = "a \"bad\\\nname", "gotk_reconcile_duration_seconds"
	source := &policies{names: []string{name}}
	m, reference := measure(source), prometheus.NewHistogram(prometheus.HistogramOpts{Buckets: fluxBounds})
	for _, took := range []time.Duration{0, 10 * time.Millisecond, 11 * time.Millisecond, time.Second, time.Second, time.Hour} {
		m.Finished(keyOf(name), took, nil)
		reference.Observe(took.Seconds())
	}
	var want dto.Metric
	if err := reference.Write(&want); err != nil {
		t.Fatal(err)
	}
	got := scrape(t, m)[durationName].Metric[0]
	summary := func(h *dto.Histogram) string {
		return fmt.Sprint(h.GetSampleCount(), h.GetSampleSum(), h.Bucket[:fluxBuckets])
	}
	if summary(got.Histogram) != summary(want.Histogram) || got.Label[1].GetValue() != name {
		t.Errorf("got %v, want %v for %q", got, &want, name)
	}

	source.follower = true
	if families := scrape(t, m); families[durationName] != nil || families["tagtide_objects"] != nil || families["tagtide_leader"].Metric[0].Gauge.GetValue() != 0 {
		t.Error("a follower speaks for the objects")
	}
	source.follower = false
	if m.Forget(keyOf(name)); scrape(t, m)[durationName] != nil {
		t.Error("a new object has the runs of the deleted one of its name")
	}
}

func TestAPartOfAControllerDoesNotLead(t *testing.T) {
	m := measure(&policies{})
	leads := func() bool { return scrape(t, m)["tagtide_leader"].Metric[0].Gauge.GetValue() == 1 }
	whole := leads()
	if m.opts.Controllers["images"] = []objects.Kind{objects.ImagePolicy, objects.ImageUpdateAutomation}; !whole || leads() {
		t.Errorf("leads with every kind: %t, and without the automations: %t", whole, leads())
	}
}

func TestAChoiceIsTimedOnce(t *testing.T) {
	start := time.Now()
	source := &policies{}
	m := measure(source)
	push := func(tag string, noticed, pushed time.Duration) {
		source.choice = choose.Choice{Tag: tag, Noticed: start.Add(noticed)}
		o := marker.Outcome{Kind: marker.Image, Namespace: "apps", Policy: "web", To: marker.Ref{Tag: tag}}
		m.Pushed(ledger.Push{Time: start.Add(pushed), Updated: []marker.Outcome{o, o}})
	}
	push("1", 0, 2*time.Second)
	push("1", 0, time.Hour) // after a person's revert
	push("2", 2*time.Hour, 2*time.Hour+time.Second)
	if h := scrape(t, m)["tagtide_tag_to_commit_seconds"].Metric[0].Histogram; h.GetSampleCount() != 2 || h.GetSampleSum() != 3 {
		t.Errorf("%d bumps took %g s, want 2 and 3 s", h.GetSampleCount(), h.GetSampleSum())
	}
}

func BenchmarkSeriesOf40000Objects(b *testing.B) {
	source := &policies{}
	m := measure(source)
	for i := range 40000 {
		source.names = append(source.names, fmt.Sprint("web", i))
		m.Finished(keyOf(source.names[i]), time.Second, nil)
	}
	b.ReportAllocs()
	for b.Loop() {
		m.writeFlux(io.Discard)
	}
}
