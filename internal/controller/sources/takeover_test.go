package sources_test

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/controller/sources"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

func (r *rig) adopt(obj objects.Object) error {
	entry, _ := r.engine.Get(objects.KeyOf(obj))
	return r.Adopt(r.t.Context(), entry, nil)
}

// The other controller is a tagtide with a store of its own.
func TestTakeover(t *testing.T) {
	other, repo := newRig(t), testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "shop")
	old := repo.Commit(t, "main", "chart", chartFiles("web/", "web", "1.0.0"))
	source, frozen := gitRepository("shop", repo, onMain), gitRepository("frozen", repo, onMain)
	chart := helmChart("web", source, "web", "*")
	chart.Spec.ValuesFiles = []string{"web/prod.yaml"}
	other.pass(source, frozen, chart)
	frozen.Spec.Suspend = true
	revision := "main@sha1:" + repo.Commit(t, "main", "not released", map[string]string{"web/templates/new.yaml": "x: y"})
	other.pass(frozen)
	released := other.ready(chart, "1.0.0+1")

	r := newRig(t, func(r *rig, _ *sources.Options) { r.door = other.door })
	for _, obj := range []objects.Object{source, frozen, chart, source} {
		must(0, r.adopt(obj))
	}
	r.pass()
	for _, obj := range []objects.Object{source, frozen, chart} {
		if r.wantEvents(obj); !strings.HasPrefix(r.artifact(obj).URL, r.server.URL()+"/") {
			t.Errorf("%s still points at %s", obj.GetName(), r.artifact(obj).URL)
		}
	}
	r.ready(source, revision)
	r.ready(frozen, "main@sha1:"+old)
	if !bytes.Equal(r.ready(chart, "1.0.0+1"), released) || !strings.Contains(r.servedIndex(), "1.0.0+1") {
		t.Errorf("the chart changed under its version, or is not served: %s", r.servedIndex())
	}

	must(0, os.Remove(r.blobFiles()[r.artifact(frozen).Digest]))
	if r.pass(); r.artifact(frozen) != nil {
		t.Error("a suspended source names a missing artifact")
	}
}

func TestAdoptChecksTheDigest(t *testing.T) {
	other, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	publish(t, peer, "config", "latest", map[string]string{"a": "1"})
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{})
	other.pass(obj)
	for text, change := range map[string]func(*meta.Artifact){
		"do not have the digest": func(a *meta.Artifact) { a.Digest = "sha256:" + strings.Repeat("0", 64) },
		"cannot be checked":      func(a *meta.Artifact) { a.Digest = "" },
		"404":                    func(a *meta.Artifact) { a.URL += "x" },
	} {
		r, foreign := newRig(t), now(other, obj).DeepCopy()
		change(foreign.Status.Artifact)
		r.door.Put(foreign)
		if err := r.adopt(obj); err == nil || !strings.Contains(err.Error(), text) || len(r.blobFiles()) > 0 {
			t.Errorf("error = %v, want %q and nothing stored", err, text)
		}
	}
}

func TestAnOlderRecordRollsNothingBack(t *testing.T) {
	var upstream faults
	r, peer := newRig(t), testpeer.MemoryRegistry(t, upstream.wrap)
	publish(t, peer, "config", "latest", map[string]string{"a": "1"})
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{})
	r.pass(obj)

	// Another controller has run the object since, and upstream is now down.
	obj.Status.Artifact = &meta.Artifact{Revision: "latest@sha256:newer", LastUpdateTime: metav1.NewTime(time.Now().Add(time.Hour))}
	upstream.refuse(403, "/")
	next := newRig(t, func(next *rig, _ *sources.Options) { next.location = r.location })
	if next.pass(obj); next.artifact(obj) != nil {
		t.Errorf("artifact = %+v", next.artifact(obj))
	}
}

func TestDryRunReportsRevisionsAndWritesNothing(t *testing.T) {
	r, m := newRig(t, func(_ *rig, o *sources.Options) { o.DryRun = true }), newMuseum(t, "1.0.0")
	repo := helmRepository("charts", m.url)
	chart := helmChart("web", repo, "web", "*")
	r.pass(repo, chart)
	r.want(chart, "Ready=True/ChartPullSucceeded", "dry run: would have pulled 'web' chart with version '1.0.0'")
	if a := r.artifact(chart); a.Revision != "1.0.0" || a.URL != "" || len(must(os.ReadDir(r.location))) > 0 {
		t.Errorf("artifact = %+v; store = %v", a, must(os.ReadDir(r.location)))
	}
}
