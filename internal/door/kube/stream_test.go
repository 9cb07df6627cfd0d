package kube

import (
	"context"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func changedAt(version string) watch.Event {
	obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
	return watch.Event{Type: watch.Modified, Object: obj}
}

func failedWith(err *apierrors.StatusError) watch.Event {
	return watch.Event{Type: watch.Error, Object: &err.ErrStatus}
}

// A connection is refused, or gives its events and closes.
type connection struct {
	refusal error
	events  []watch.Event
}

// A real server cannot be made to fail in these ways. The cluster tests have the rest.
func TestAStreamResumesOnlyWhatHasNotFailed(t *testing.T) {
	bookmark := changedAt("7")
	bookmark.Type = watch.Bookmark
	busy, expired := apierrors.NewTooManyRequests("busy", 1), apierrors.NewResourceExpired("too old")
	for name, c := range map[string]struct {
		connections []connection
		want        []string
	}{
		"closed, then expired": {
			[]connection{{events: []watch.Event{changedAt("2"), bookmark}}, {events: []watch.Event{failedWith(expired)}}},
			[]string{"open 1", "flows", "change 2", "open 7", "flows"},
		},
		"refused twice": {
			[]connection{{refusal: syscall.ECONNREFUSED}, {refusal: busy}, {}},
			[]string{"open 1", "trouble", "open 1", "trouble", "open 1"},
		},
		"busy in the stream": {
			[]connection{{events: []watch.Event{failedWith(busy)}}, {}},
			[]string{"open 1", "flows", "trouble", "open 1"},
		},
		"another version is served": {[]connection{{refusal: errListAgain}}, []string{"open 1"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var got []string
			s := stream{
				open: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
					got = append(got, "open "+options.ResourceVersion)
					next := c.connections[0]
					c.connections = c.connections[1:]
					events := make(chan watch.Event, len(next.events))
					for _, event := range next.events {
						events <- event
					}
					close(events)
					return watch.NewProxyWatcher(events), next.refusal
				},
				handle: func(_ watch.EventType, obj metav1.Object) { got = append(got, "change "+obj.GetResourceVersion()) },
				trouble: func(err error) {
					got = append(got, map[bool]string{true: "flows", false: "trouble"}[err == nil])
				},
			}
			began := time.Now()
			s.follow(t.Context(), "1")
			if !slices.Equal(got, c.want) || time.Since(began) < retryPause {
				t.Errorf("%s: got %q after %s, want %q", name, got, time.Since(began), c.want)
			}
		})
	}
}

func TestAStreamEndsWhenAListIsAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relist, silent := make(chan struct{}, 1), watch.NewFake()
		time.AfterFunc(time.Minute, func() { relist <- struct{}{} })
		stream{
			open:   func(context.Context, metav1.ListOptions) (watch.Interface, error) { return silent, nil },
			relist: relist,
			trouble: func(err error) {
				if err != nil {
					t.Error(err)
				}
			},
		}.follow(t.Context(), "1")
		if !silent.IsStopped() {
			t.Error("the watch goes on")
		}
	})
}
