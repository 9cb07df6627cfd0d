// Package catalog keeps each source object's record of artifacts. The elected
// process writes it, and every replica serves from it.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/storage"
)

const (
	part = "artifacts"
	// freshFor is how long a record is served without asking the store again.
	freshFor = 2 * time.Second
	// staleAfter is how long a request waits for the store when there is an
	// older copy to answer from.
	staleAfter = time.Second
)

// Options configure a [Catalog].
type Options struct {
	// Keep is how many versions of an object stay. The default is 10.
	Keep int
	// Log defaults to slog.Default().
	Log *slog.Logger
}

// Catalog reads and writes records. It is safe for concurrent use.
type Catalog struct {
	store *storage.Store
	keep  int
	log   *slog.Logger
	reads singleflight.Group

	mu        sync.RWMutex
	copies    map[objects.Key]snapshot
	announced map[objects.Key]announcements
}

// announcements are the tokens of the last two versions that an object's status has named.
type announcements struct {
	present, former string
	// changed is when the status was first seen to name the present one.
	changed time.Time
}

// snapshot is a record that is shared, and never changed.
type snapshot struct {
	record *Record
	// asOf is a time at which, or after which, the store held it.
	asOf time.Time
	// freshUntil is when the store is next asked.
	freshUntil time.Time
}

// New returns the catalog of a store.
func New(store *storage.Store, o Options) *Catalog {
	return &Catalog{
		store:     store,
		keep:      max(1, cmp.Or(o.Keep, 10)),
		log:       cmp.Or(o.Log, slog.Default()),
		copies:    map[objects.Key]snapshot{},
		announced: map[objects.Key]announcements{},
	}
}

// Get returns a private copy of an object's record, which is empty if there is
// none. Call it before fetching from upstream: [Catalog.Put] then refuses what
// was fetched if another writer got there first.
func (c *Catalog) Get(ctx context.Context, e objects.Entry) (*Record, error) {
	r, err := c.read(ctx, e.Key)
	if err != nil {
		return nil, err
	}
	if !r.BelongsTo(e.Object) {
		r = &Record{Key: e.Key, UID: string(e.Object.GetUID()), stored: r.stored, damaged: r.damaged}
	}
	if origin := originOf(e.Object); r.Origin != origin {
		r.Origin, r.Admission = origin, ""
	}
	r.noteStatus(e.Object)
	return r, nil
}

// Put gives new versions their tokens, drops the oldest, and writes the record
// if it has changed. It fails with [storage.ErrConflict] if another writer has
// changed it since Get. The blobs that it names must be in the store.
func (c *Catalog) Put(ctx context.Context, r *Record) error {
	r.trim(c.keep, c.latelyAnnounced(r))
	for i := range r.Versions {
		if r.Versions[i].Token == "" {
			r.Versions[i].Token = rand.Text()
		}
	}
	if r.Token == "" {
		r.Token = rand.Text()
	}
	if len(r.Versions) == 0 && r.stored.Version == "" {
		return nil // there is nothing to serve or to withdraw
	}
	return c.write(ctx, r)
}

// latelyAnnounced returns the token that r's status names and, for the time of a
// handover, the one that it named before.
func (c *Catalog) latelyAnnounced(r *Record) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.announced[r.Key]
	if a.present != r.announced {
		a = announcements{present: r.announced, former: a.present, changed: time.Now()}
		c.announced[r.Key] = a
	}
	if time.Since(a.changed) >= handover {
		return []string{a.present}
	}
	return []string{a.present, a.former}
}

// Retire ends every URL of an object that has been deleted. Its bytes stay until
// collection drops the record, in case the object comes back.
func (c *Catalog) Retire(ctx context.Context, key objects.Key) error {
	r, err := c.read(ctx, key)
	if err != nil {
		return err
	}
	r.Token, r.Admission = "", ""
	for i := range r.Versions {
		r.Versions[i].Token = ""
	}
	if r.stored.Version != "" {
		if err := c.write(ctx, r); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.copies, key)
	delete(c.announced, key)
	return nil
}

func (c *Catalog) write(ctx context.Context, r *Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("record of %s: %w", r.Key, err)
	}
	if bytes.Equal(data, r.stored.Data) && !r.damaged {
		return nil
	}
	next := storage.Record{Data: data, Version: r.stored.Version}
	for i := range r.Versions {
		next.Blobs = append(next.Blobs, r.Versions[i].Blobs()...)
	}
	next.Blobs = distinct(next.Blobs)
	next.Version, err = c.store.Put(ctx, state.StoreKey(r.Key, part), next)
	if err != nil {
		c.Withdraw(r.Key, r.Admission)
		return err
	}
	r.stored, r.damaged = next, false
	return c.remember(r.Key, next, time.Now())
}

// Withdraw applies a change of admission in this process although the store
// has not taken it, so that an outage does not keep a removed key alive.
func (c *Catalog) Withdraw(key objects.Key, admission string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s, ok := c.copies[key]; ok && s.record.Admission != admission {
		withdrawn := *s.record
		withdrawn.Admission = ""
		s.record = &withdrawn
		c.copies[key] = s
	}
}

// read returns a private copy from the store. A record whose data is damaged
// counts as empty, so that its object is fetched again.
func (c *Catalog) read(ctx context.Context, key objects.Key) (*Record, error) {
	began := time.Now()
	stored, err := c.store.Get(ctx, state.StoreKey(key, part))
	damaged := errors.Is(err, storage.ErrCorrupt)
	if damaged {
		c.log.Warn("a damaged record will be replaced at its object's next run", "error", err)
	} else if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return nil, err
	}
	if err := c.remember(key, stored, began); err != nil {
		return nil, err
	}
	r, err := decode(key, stored)
	if err != nil {
		return nil, err
	}
	r.damaged = damaged
	return r, nil
}

func decode(key objects.Key, stored storage.Record) (*Record, error) {
	r := &Record{Key: key, stored: stored}
	if stored.Data != nil {
		if err := json.Unmarshal(stored.Data, r); err != nil {
			return nil, fmt.Errorf("record of %s: %w", key, err)
		}
	}
	return r, nil
}

// remember keeps a copy for serving, unless there is a newer one.
func (c *Catalog) remember(key objects.Key, stored storage.Record, asOf time.Time) error {
	r, err := decode(key, stored)
	if err != nil {
		return err
	}
	r.stored = storage.Record{}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !asOf.Before(c.copies[key].asOf) {
		c.copies[key] = snapshot{record: r, asOf: asOf, freshUntil: asOf.Add(freshFor)}
	}
	return nil
}

// Lookup returns an object's record for serving: it is shared, and up to two
// seconds old. While the store is down, it is the last one seen.
func (c *Catalog) Lookup(ctx context.Context, key objects.Key) (*Record, error) {
	s, ok := c.copyOf(key)
	switch {
	case !ok:
		return c.Refresh(ctx, key)
	case time.Now().Before(s.freshUntil):
		return s.record, nil
	}
	wait, cancel := context.WithTimeout(ctx, staleAfter)
	defer cancel()
	if r, err := c.Refresh(wait, key); err == nil || ctx.Err() != nil {
		return r, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s, ok = c.copies[key]
	if !ok {
		return &Record{Key: key}, nil // it has been retired meanwhile
	}
	s.freshUntil = time.Now().Add(freshFor)
	c.copies[key] = s
	return s.record, nil
}

// Refresh is like Lookup, but sees every write that ended before the call.
// However many ask, one object has one read under way.
func (c *Catalog) Refresh(ctx context.Context, key objects.Key) (*Record, error) {
	for asked := time.Now(); ; {
		flight := c.reads.DoChan(key.String(), func() (any, error) {
			return c.read(context.WithoutCancel(ctx), key)
		})
		select {
		case result := <-flight:
			if result.Err != nil {
				return nil, result.Err
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if s, ok := c.copyOf(key); ok && !s.asOf.Before(asked) {
			return s.record, nil
		}
	}
}

func (c *Catalog) copyOf(key objects.Key) (snapshot, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s, ok := c.copies[key]
	return s, ok
}
