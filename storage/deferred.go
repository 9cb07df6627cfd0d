package storage

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// deferred is a backend whose instance is chosen at its first use. Choosing
// reads the store, which may be down when a process starts.
type deferred struct {
	// choose is called until it succeeds. Callers share a call, and its failure.
	choose  func() (backend, error)
	flights singleflight.Group
	chosen  atomic.Pointer[backend]
	// choosing is held during a call of choose, which cancel ends.
	choosing sync.Mutex
	cancel   context.CancelFunc
}

func newDeferred(ctx context.Context, location string, o Options) *deferred {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return &deferred{cancel: cancel, choose: func() (backend, error) {
		instance, err := o.ChooseInstance(ctx)
		if err != nil {
			return nil, err
		}
		return openBackend(ctx, location, instance, o)
	}}
}

func (d *deferred) get(ctx context.Context) (backend, error) {
	if chosen := d.chosen.Load(); chosen != nil {
		return *chosen, nil
	}
	select {
	case result := <-d.flights.DoChan("", func() (any, error) { return nil, d.chooseOnce() }):
		if result.Err != nil {
			return nil, result.Err
		}
		return *d.chosen.Load(), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (d *deferred) chooseOnce() error {
	d.choosing.Lock()
	defer d.choosing.Unlock()
	if d.chosen.Load() != nil {
		return nil
	}
	chosen, err := d.choose()
	if err == nil {
		d.chosen.Store(&chosen)
	}
	return err
}

func (d *deferred) close() error {
	d.cancel()
	d.choosing.Lock()
	defer d.choosing.Unlock()
	if chosen := d.chosen.Load(); chosen != nil {
		return (*chosen).close()
	}
	return nil
}

func (d *deferred) read(ctx context.Context, name string) ([]byte, string, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, "", err
	}
	return chosen.read(ctx, name)
}

func (d *deferred) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return "", err
	}
	return chosen.swap(ctx, name, data, version)
}

func (d *deferred) remove(ctx context.Context, name, version string) error {
	chosen, err := d.get(ctx)
	if err != nil {
		return err
	}
	return chosen.remove(ctx, name, version)
}

func (d *deferred) stat(ctx context.Context, name string) (fileInfo, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return fileInfo{}, err
	}
	return chosen.stat(ctx, name)
}

func (d *deferred) list(ctx context.Context, folder string) ([]fileInfo, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.list(ctx, folder)
}

func (d *deferred) neighbours(ctx context.Context) ([]string, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.neighbours(ctx)
}

func (d *deferred) spool(ctx context.Context) (*os.File, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.spool(ctx)
}

func (d *deferred) publish(ctx context.Context, spooled *os.File, b Blob) error {
	chosen, err := d.get(ctx)
	if err != nil {
		return err
	}
	return chosen.publish(ctx, spooled, b)
}

func (d *deferred) open(ctx context.Context, b Blob) (*os.File, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.open(ctx, b)
}

func (d *deferred) check(ctx context.Context, b Blob, afresh bool) error {
	chosen, err := d.get(ctx)
	if err != nil {
		return err
	}
	return chosen.check(ctx, b, afresh)
}

func (d *deferred) leftovers(ctx context.Context, before time.Time) ([]leftover, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.leftovers(ctx, before)
}

func (d *deferred) acquire(ctx context.Context, holder string, waiting func(string)) (*Lease, error) {
	chosen, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.acquire(ctx, holder, waiting)
}
