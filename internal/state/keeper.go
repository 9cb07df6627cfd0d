// Package state keeps small typed records in the store, and writes them behind
// the hot path: a save never waits for the store, and outlasts its outages.
package state

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/storage"
)

const (
	// settle is how long saves gather before they are written. It keeps the
	// writes out of the way of the bump that caused them.
	settle = 250 * time.Millisecond
	// retryAfter is how long the store is left alone after it has failed.
	retryAfter = 2 * time.Second
	// writers is how many records are written at once. Their syncs overlap.
	writers = 32
	// maxFailures ends a flush.
	maxFailures = writers / 2
	// batch is how many lazy saves are written between two pauses while there is
	// other work. A start leaves thousands, whose syncs would hold up its commit.
	batch = 64
)

// Options configure a [Keeper].
type Options struct {
	// Log defaults to slog.Default().
	Log *slog.Logger
}

// Keeper reads and writes the records of any number of [Table]s.
type Keeper struct {
	store *storage.Store
	log   *slog.Logger
	wake  chan struct{}
	// turn is held while queued saves are written.
	turn *semaphore.Weighted
	stop func()

	listing sync.Mutex

	mu sync.Mutex
	// known holds every record that the store had when it was listed, and those
	// used since. One that is absent can be reported missing without a request.
	known  map[storage.Key]known
	listed bool
	// resets counts the calls of Reset.
	resets int
	queue  map[storage.Key]*save
	busy   func() bool
	// outage is the store's last failure. Loads repeat it until retryAt.
	outage  error
	retryAt time.Time
}

type sum = [sha256.Size]byte

// known is what this process last saw of a record.
type known struct {
	// seen is set once the record has been loaded or written. Version is then
	// the stored one, or empty if there was none.
	seen    bool
	version string
	sum     sum
	// sent is the last write, which may have arrived although it failed. Unsure
	// says that it did fail, or that the stored record is damaged.
	sent   sum
	unsure bool
	// merged is set while the stored value holds things that its owner here lacks.
	merged bool
	// failure is why the last write failed, if it did.
	failure error
}

type save struct {
	// data returns nil for a value that does not encode.
	data  func() []byte
	merge mergeFunc // may be nil
	lazy  bool
}

type mergeFunc func(stored, ours []byte) ([]byte, error)

// New starts a keeper. On a read-only store, saves stay in memory.
func New(store *storage.Store, o Options) *Keeper {
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	k := &Keeper{
		store: store,
		log:   cmp.Or(o.Log, slog.Default()),
		wake:  make(chan struct{}, 1),
		turn:  semaphore.NewWeighted(1),
		stop:  func() { cancel(); writer.Wait() },
		known: map[storage.Key]known{},
		queue: map[storage.Key]*save{},
		busy:  func() bool { return false },
	}
	writer.Go(func() { k.writeBehind(ctx) })
	return k
}

// YieldTo has lazy saves written slowly for as long as busy says so.
func (k *Keeper) YieldTo(busy func() bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.busy = busy
}

// Close stops the writer, and abandons the saves that were not flushed.
func (k *Keeper) Close() { k.stop() }

// Reset forgets what is known of the store. Call it when another process has
// been the writer until now.
func (k *Keeper) Reset() {
	k.listing.Lock()
	defer k.listing.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.listed = false
	k.resets++
	clear(k.known)
}

// load returns a record's newest bytes, or nil if it has none.
func (k *Keeper) load(ctx context.Context, key storage.Key) ([]byte, error) {
	k.mu.Lock()
	queued, resets := k.queue[key], k.resets
	k.mu.Unlock()
	if queued != nil {
		return queued.data(), nil
	}
	if err := k.list(ctx); err != nil {
		return nil, err
	}

	k.mu.Lock()
	before, exists := k.known[key]
	k.mu.Unlock()
	var stored storage.Record
	damaged := false
	knownMissing := before.seen && before.version == ""
	if exists && !knownMissing {
		err := k.ask(ctx, func() (err error) {
			stored, err = k.store.Get(ctx, key)
			return err
		})
		damaged = errors.Is(err, storage.ErrCorrupt)
		if damaged {
			k.log.Warn("a damaged record will be replaced", "error", err)
		} else if err != nil && !errors.Is(err, storage.ErrNotFound) {
			return nil, err
		}
	}

	k.mu.Lock()
	forgotten := k.resets != resets
	// A save made meanwhile does not come from what was just read.
	if !forgotten && k.queue[key] == nil && k.known[key] == before {
		k.known[key] = known{seen: true, version: stored.Version, sum: sha256.Sum256(stored.Data), unsure: damaged}
		if damaged && stored.Data != nil {
			// Only its first line is damaged. Its owner has no cause to save it again.
			k.queue[key] = &save{data: func() []byte { return stored.Data }}
			k.wakeWriter()
		}
	}
	k.mu.Unlock()
	if forgotten { // the record may only have seemed to be missing
		return k.load(ctx, key)
	}
	return stored.Data, nil
}

// markUnread notes that a record's next save will not come from its stored value.
func (k *Keeper) markUnread(key storage.Key) {
	k.mu.Lock()
	defer k.mu.Unlock()
	last := k.known[key]
	last.merged = true
	k.known[key] = last
}

// list finds out, once, which records exist.
func (k *Keeper) list(ctx context.Context) error {
	k.listing.Lock()
	defer k.listing.Unlock()
	if k.listed {
		return nil
	}
	return k.ask(ctx, func() error {
		keys, err := k.store.List(ctx, "", "")
		k.mu.Lock()
		defer k.mu.Unlock()
		for _, key := range keys {
			if _, ok := k.known[key]; !ok {
				k.known[key] = known{}
			}
		}
		k.listed = err == nil
		return err
	})
}

// ask runs a read, unless the store has just failed. The slower the failure,
// the longer it is repeated, so that a store that hangs holds up few loads.
func (k *Keeper) ask(ctx context.Context, read func() error) error {
	k.mu.Lock()
	outage, retryAt := k.outage, k.retryAt
	k.mu.Unlock()
	began := time.Now()
	if began.Before(retryAt) {
		return outage
	}
	err := read()
	if r, ok := reason.Of(err); ok && r.Code == reason.StoreUnavailable && ctx.Err() == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.outage = err
		k.retryAt = time.Now().Add(max(retryAfter, 3*time.Since(began)))
	}
	return err
}
