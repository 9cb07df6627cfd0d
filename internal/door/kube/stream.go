package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tagtide/tagtide/internal/support/sleep"
)

// errListAgain ends a watch that cannot go on from where it is.
var errListAgain = errors.New("the watch must start from a new list")

func isLost(err error) bool {
	return errors.Is(err, errListAgain) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
		apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

// A stream is the changes to one kind.
type stream struct {
	open   func(context.Context, metav1.ListOptions) (watch.Interface, error)
	handle changeHandler
	// trouble is told of each failure, and with nil that changes flow.
	trouble func(error)
	// relist, if set, asks for a new list.
	relist <-chan struct{}
}

// follow hands over each change since a version, and returns when the kind must be
// listed again: the server lacks that history, or a failure is over. After a
// failure, only a list tells when all that was missed has been read.
func (s stream) follow(ctx context.Context, version string) {
	notBefore := time.Now().Add(retryPause)
	err := s.untilFailure(ctx, version)
	for err != nil && !isLost(err) && ctx.Err() == nil {
		s.trouble(err)
		sleep.For(ctx, retryPause)
		err = s.probe(ctx, version)
	}
	sleep.For(ctx, time.Until(notBefore))
}

func (s stream) probe(ctx context.Context, version string) error {
	w, err := s.open(ctx, metav1.ListOptions{ResourceVersion: version})
	if err == nil {
		w.Stop()
	}
	return err
}

// untilFailure runs a Reflector, which carries a watch across closed connections.
// It is stopped at the first failure, which by itself it would retry in silence.
func (s stream) untilFailure(ctx context.Context, version string) error {
	ctx, stop := context.WithCancelCause(ctx)
	var waiter sync.WaitGroup
	waiter.Go(func() {
		select {
		case <-s.relist:
			stop(errListAgain)
		case <-ctx.Done():
		}
	})
	source := &cache.ListWatch{
		// The caller has made the list.
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: version}}, nil
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := s.open(ctx, options)
			if err != nil {
				stop(err)
				return nil, err
			}
			s.trouble(nil)
			return withoutErrors(w, stop), nil
		},
	}
	reflector := cache.NewReflectorWithOptions(listedFirst{source}, nil, s.handle, cache.ReflectorOptions{})
	stop(errors.Join(reflector.ListAndWatchWithContext(ctx), errListAgain))
	waiter.Wait()
	return context.Cause(ctx)
}

// listedFirst keeps a Reflector from asking the watch for every object.
type listedFirst struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is how client-go asks.
func (listedFirst) IsWatchListSemanticsUnSupported() bool { return true }

// withoutErrors passes a watch's error events to fail instead.
func withoutErrors(w watch.Interface, fail func(error)) watch.Interface {
	return drained{watch.Filter(w, func(event watch.Event) (watch.Event, bool) {
		if event.Type == watch.Error {
			fail(apierrors.FromObject(event.Object))
		}
		return event, event.Type != watch.Error
	})}
}

// drained frees a filter's goroutine, which may hold one more event.
type drained struct{ watch.Interface }

func (w drained) Stop() {
	w.Interface.Stop()
	for range w.ResultChan() {
	}
}

// changeHandler is a [cache.ReflectorStore] that keeps nothing.
type changeHandler func(watch.EventType, metav1.Object)

func (h changeHandler) Add(obj any) error         { return h.pass(watch.Added, obj) }
func (h changeHandler) Update(obj any) error      { return h.pass(watch.Modified, obj) }
func (h changeHandler) Delete(obj any) error      { return h.pass(watch.Deleted, obj) }
func (changeHandler) Replace([]any, string) error { return nil }
func (changeHandler) Resync() error               { return nil }

func (h changeHandler) pass(change watch.EventType, obj any) error {
	h(change, obj.(metav1.Object))
	return nil
}
