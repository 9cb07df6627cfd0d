package app

import (
	"context"
	"slices"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/support/sleep"
)

// compareEvery is the time between two comparisons with the cluster.
const compareEvery = time.Second

// Aspect is what a [Difference] is about.
type Aspect string

// The aspects.
const (
	// Choice is a policy's tag and digest.
	Choice Aspect = "choice"
	// Revision is that of a source's artifact.
	Revision Aspect = "revision"
	// Edit is a change that tagtide would commit, and Flux has not.
	Edit Aspect = "edit"
	// Readiness is a failure that Flux does not have.
	Readiness Aspect = "readiness"
)

// Difference is one thing that a takeover would change.
type Difference struct {
	objects.Key
	Aspect Aspect `json:"aspect"`
	// Flux is what the cluster's status says. An edit has none.
	Flux string `json:"flux"`
	// Tagtide is a unified diff for an edit.
	Tagtide string `json:"tagtide"`
}

// compare reports the differences once every object has run, and again whenever they change.
func (a *App) compare(ctx context.Context, report func([]Difference) error) error {
	var reported, last []Difference
	for sleep.For(ctx, compareEvery) {
		if done, total := a.Engine.Progress(); done < total {
			continue
		}
		// A list must stand for two rounds, as Flux and we never finish at the same moment.
		found := a.differences()
		if last != nil && slices.Equal(found, last) && (reported == nil || !slices.Equal(found, reported)) {
			if err := report(found); err != nil {
				return err
			}
			reported = found
		}
		last = found
	}
	return nil
}

func (a *App) differences() []Difference {
	found := []Difference{}
	for _, kind := range a.config.kinds() {
		for _, entry := range a.Engine.List(kind, "") {
			theirs := a.cluster.InCluster(entry.Key)
			if entry.Passive || theirs == nil {
				continue
			}
			aspect, ours := resultOf(entry.Object)
			if _, flux := resultOf(theirs); flux != ours {
				found = append(found, Difference{entry.Key, aspect, flux, ours})
			}
			if ready := status.Get(entry.Object, meta.ReadyCondition); ready != nil && !status.IsReady(entry.Object) && status.IsReady(theirs) {
				found = append(found, Difference{entry.Key, Readiness, "ready", ready.Message})
			}
		}
	}
	for _, report := range a.Updates.Reports() {
		if report.Diff != "" {
			found = append(found, Difference{Key: report.Automation, Aspect: Edit, Tagtide: report.Diff})
		}
	}
	return found
}

// resultOf returns the part of a status that consumers act on, if it has one.
func resultOf(obj objects.Object) (Aspect, string) {
	switch o := obj.(type) {
	case *imagev1.ImagePolicy:
		if o.Status.LatestRef != nil {
			return Choice, o.Status.LatestRef.String()
		}
		return Choice, ""
	case sourcev1.Source:
		if artifact := o.GetArtifact(); artifact != nil {
			return Revision, artifact.Revision
		}
		return Revision, ""
	}
	return "", ""
}
