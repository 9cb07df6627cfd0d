package state

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tagtide/tagtide/internal/support/sleep"
	"github.com/tagtide/tagtide/storage"
)

// Flush writes everything that was saved before the call. If it fails, the
// saves stay queued.
func (k *Keeper) Flush(ctx context.Context) error { return k.flush(ctx, func() bool { return false }) }

// flush leaves all but a batch of the lazy saves for a later call, once busy says so.
func (k *Keeper) flush(ctx context.Context, busy func() bool) error {
	if k.store.ReadOnly() {
		return nil
	}
	prompt, lazy := k.queued()

	// One record that cannot be written must not hold back the others, but an
	// outage must not cost a timeout for each.
	var failures atomic.Int32
	first := k.writeBatch(ctx, prompt, &failures)
	for keys := range slices.Chunk(lazy, batch) {
		if failures.Load() >= maxFailures || ctx.Err() != nil {
			return cmp.Or(first, context.Cause(ctx))
		}
		if keys[0] != lazy[0] && busy() {
			k.wakeWriter()
			break
		}
		first = cmp.Or(first, k.writeBatch(ctx, keys, &failures))
	}
	return first
}

func (k *Keeper) writeBatch(ctx context.Context, keys []storage.Key, failures *atomic.Int32) error {
	if k.turn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer k.turn.Release(1)
	var group errgroup.Group
	group.SetLimit(writers)
	for _, key := range keys {
		group.Go(func() error {
			if failures.Load() >= maxFailures {
				return nil
			}
			err := k.write(ctx, key)
			if err != nil {
				failures.Add(1)
			}
			return err
		})
	}
	return group.Wait()
}

// persist returns nil once a record's last save is in the store, or else why it is not.
func (k *Keeper) persist(ctx context.Context, key storage.Key) error {
	k.mu.Lock()
	queued, failure := k.queue[key] != nil, k.known[key].failure
	k.mu.Unlock()
	if k.store.ReadOnly() {
		return nil
	}
	// The writer tries a failed save again by itself. To wait for that would cost each caller a timeout.
	if !queued || failure != nil {
		return failure
	}
	// Those who wait for the turn find their saves written with this one.
	prompt, _ := k.queued()
	if !slices.Contains(prompt, key) {
		prompt = append(prompt, key)
	}
	err := k.writeBatch(ctx, prompt, new(atomic.Int32))

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.queue[key] == nil {
		return k.known[key].failure // another record's failure is not this one's
	}
	return cmp.Or(k.known[key].failure, err)
}

// queued returns the records that wait to be written.
func (k *Keeper) queued() (prompt, lazy []storage.Key) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for key, s := range k.queue {
		if s.lazy {
			lazy = append(lazy, key)
		} else {
			prompt = append(prompt, key)
		}
	}
	return prompt, lazy
}

func (k *Keeper) writeBehind(ctx context.Context) {
	failing := false
	for {
		wait := retryAfter
		if !failing {
			wait = settle
			select {
			case <-k.wake:
			case <-ctx.Done():
			}
		}
		if !sleep.For(ctx, wait) {
			return
		}
		k.mu.Lock()
		busy := k.busy
		k.mu.Unlock()
		err := k.flush(ctx, busy)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			k.log.Warn("state cannot be saved; it is kept in memory and tried again", "error", err)
		case err == nil && failing:
			k.log.Info("state is being saved again", "store", k.store.String())
		}
		failing = err != nil
	}
}

func (k *Keeper) enqueue(key storage.Key, s *save) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.queue[key] = s
	k.wakeWriter()
}

func (k *Keeper) wakeWriter() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// write stores a queued save, and takes it off the queue unless the store fails.
func (k *Keeper) write(ctx context.Context, key storage.Key) (err error) {
	k.mu.Lock()
	s, last := k.queue[key], k.known[key]
	k.mu.Unlock()
	if s == nil {
		return nil // another flush has been quicker
	}

	ours := s.data()
	differs := last.unsure || sha256.Sum256(ours) != last.sum
	if ours != nil && differs {
		err = k.swap(ctx, key, ours, s.merge, &last)
		last.unsure = err != nil
	}
	last.failure = err
	if errors.Is(err, storage.ErrNewerFormat) {
		k.log.Error("state is not saved", "error", err)
		err = nil
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.known[key] = last
	if err == nil && k.queue[key] == s {
		delete(k.queue, key)
	}
	return err
}

// swap writes ours without undoing another process's write, and updates last.
func (k *Keeper) swap(ctx context.Context, key storage.Key, ours []byte, merge mergeFunc, last *known) error {
	put := func(data []byte, over string) error {
		last.sent = sha256.Sum256(data)
		version, err := k.store.Put(ctx, key, storage.Record{Data: data, Version: over})
		if err == nil {
			last.seen, last.version, last.sum = true, version, sha256.Sum256(ours)
		}
		return err
	}
	sentBefore := last.sent
	if !last.merged {
		if err := put(ours, last.version); !errors.Is(err, storage.ErrConflict) {
			return err
		}
	}
	for {
		stored, err := k.store.Get(ctx, key)
		data := ours
		switch {
		case err != nil && !errors.Is(err, storage.ErrNotFound) && !errors.Is(err, storage.ErrCorrupt):
			return err
		case err != nil && (stored.Data == nil || merge == nil): // there is nothing to keep
		case merge != nil:
			last.merged = true
			data, err = merge(stored.Data, ours)
			if err != nil {
				k.log.Warn("a stored record does not decode and is replaced", "record", key.String(), "error", err)
				data = ours
			}
		case last.seen && sha256.Sum256(stored.Data) != sentBefore:
			last.version, last.sum = stored.Version, sha256.Sum256(stored.Data)
			if last.sum != sha256.Sum256(ours) {
				k.log.Warn("another process has written this record; its value stays",
					"record", key.String(), "store", k.store.String())
			}
			return nil
		}
		if err := put(data, stored.Version); !errors.Is(err, storage.ErrConflict) {
			return err
		}
	}
}
