package kube

import (
	"context"
	"time"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kuberecord "k8s.io/client-go/tools/record"
	recordutil "k8s.io/client-go/tools/record/util"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

const (
	// maxEvents is how many Events may wait. More are dropped.
	maxEvents = 10000
	// eventPatience is how long an Event yields to urgent work and to statuses.
	eventPatience = 10 * time.Second
	// eventFlush is how long Events may delay the exit.
	eventFlush = 2 * time.Second
)

type events struct {
	pending chan *corev1.Event
	// correlator counts repeats in one Event, and drops a flood about one object.
	correlator *kuberecord.EventCorrelator
}

func newEvents() events {
	return events{
		pending:    make(chan *corev1.Event, maxEvents),
		correlator: kuberecord.NewEventCorrelatorWithOptions(kuberecord.CorrelatorOptions{}),
	}
}

// Record queues a Kubernetes Event. It does not block. A poll that found nothing
// gets none: those would use up the object's share, and crowd out its news.
func (d *Door) Record(e status.Event) {
	if d.opts.DryRun || e.Reason == sourcev1.ArtifactUpToDateReason {
		return
	}
	key, when := objects.KeyOf(e.Object), metav1.NewTime(e.Time)
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   key.Namespace,
			Name:        recordutil.GenerateEventName(key.Name, time.Now().UnixNano()),
			Annotations: e.Metadata,
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: d.APIVersion(key.Kind), Kind: string(key.Kind), Namespace: key.Namespace, Name: key.Name,
			UID: e.Object.GetUID(), ResourceVersion: e.Object.GetResourceVersion(),
		},
		Type: corev1.EventTypeNormal, Reason: e.Reason, Message: e.Message,
		FirstTimestamp: when, LastTimestamp: when, Count: 1,
		Source: corev1.EventSource{Component: "tagtide"}, ReportingController: "tagtide",
	}
	if e.Severity == status.Error {
		event.Type = corev1.EventTypeWarning
	}
	select {
	case d.events.pending <- event:
	default:
	}
}

// APIVersion returns the group and version at which the cluster serves a kind.
func (d *Door) APIVersion(kind objects.Kind) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.kinds[kind].resource.GroupVersion().String()
}

func (d *Door) writeEvents(ctx context.Context) {
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(eventFlush, cancel) })
	isDone := func() bool { return ctx.Err() != nil && len(d.events.pending) == 0 }
	failing := false
	for sending.Err() == nil && !isDone() {
		select {
		case <-ctx.Done():
		case event := <-d.events.pending:
			d.yield(ctx, event.LastTimestamp.Add(eventPatience))
			err := d.writeEvent(sending, event)
			if err != nil && !failing && ctx.Err() == nil {
				d.opts.Log.Warn("cannot record an Event", "error", err)
			}
			failing = err != nil
		}
	}
}

func (d *Door) writeEvent(ctx context.Context, event *corev1.Event) error {
	next, err := d.events.correlator.EventCorrelate(event)
	if err != nil || next.Skip {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	client, repeat := d.core.Events(event.Namespace), next.Event.Count > 1
	if repeat {
		name := next.Event.Name
		event, err = client.Patch(ctx, name, types.StrategicMergePatchType, next.Patch, metav1.PatchOptions{})
	}
	if !repeat || apierrors.IsNotFound(err) {
		next.Event.ResourceVersion = ""
		event, err = client.Create(ctx, next.Event, metav1.CreateOptions{})
	}
	if err == nil {
		d.events.correlator.UpdateState(event)
	}
	return err
}
