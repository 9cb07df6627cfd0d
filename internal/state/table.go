package state

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/storage"
)

// Table holds one value, as JSON, for each object.
type Table[T any] struct {
	// Merge joins the stored value with ours when ours was not derived from it:
	// another process wrote it, or its load failed or never happened. Set it,
	// before first use, for values that hold history.
	//
	// Without it, a record that was never loaded is replaced. If another process
	// has written since the load, its value stays, ours is dropped with a
	// warning, and our next save replaces it.
	Merge func(stored, ours T) T

	keeper *Keeper
	part   string
}

// NewTable returns the table of the records with a part name.
func NewTable[T any](k *Keeper, part string) *Table[T] {
	return &Table[T]{keeper: k, part: part}
}

// StoreKey names one of an object's records.
func StoreKey(object objects.Key, part string) storage.Key {
	return storage.Key{Kind: string(object.Kind), Namespace: object.Namespace, Name: object.Name, Part: part}
}

// ObjectKey names the object that a record belongs to.
func ObjectKey(record storage.Key) objects.Key {
	return objects.Key{Kind: objects.Kind(record.Kind), Namespace: record.Namespace, Name: record.Name}
}

// Load returns the value last saved, if there is one. Values are not cached,
// but a missing one costs no request. A damaged record is logged and counts as
// missing. An error means that the store is down, or the record too new.
func (t *Table[T]) Load(ctx context.Context, object objects.Key) (T, bool, error) {
	var value, none T
	key := StoreKey(object, t.part)
	data, err := t.keeper.load(ctx, key)
	if err != nil && t.Merge != nil {
		t.keeper.markUnread(key)
	}
	if data == nil {
		return none, false, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		t.keeper.log.Warn("a record that does not decode is passed over", "record", key.String(), "error", err)
		return none, false, nil
	}
	return value, true, nil
}

// News returns the values that have been written, by any process, since seen
// was last passed. It notes them in seen, even if it fails to read others.
func (t *Table[T]) News(ctx context.Context, seen map[objects.Key]string) (map[objects.Key]T, error) {
	stamps, err := t.keeper.store.Stamps(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(stamps, func(key storage.Key, stamp string) bool {
		return key.Part != t.part || seen[ObjectKey(key)] == stamp
	})
	var mu sync.Mutex
	news := map[objects.Key]T{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for key, stamp := range stamps {
		group.Go(func() error {
			stored, err := t.keeper.store.Get(ctx, key)
			if why, _ := reason.Of(err); why.Code == reason.StoreUnavailable || ctx.Err() != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			seen[ObjectKey(key)] = stamp
			var value T
			if err == nil && json.Unmarshal(stored.Data, &value) == nil { // its writer reports one that is damaged
				news[ObjectKey(key)] = value
			}
			return nil
		})
	}
	return news, group.Wait()
}

// Save queues a value for writing, unless it is what the store has. The caller
// may change the value afterwards.
func (t *Table[T]) Save(object objects.Key, value T) {
	data := t.encode(object, value)
	t.enqueue(object, &save{data: func() []byte { return data }})
}

// Persist returns nil once the value last saved for an object is in the store, and
// otherwise why it is not: the store is full, down or refuses writes. Call it
// where a value that a restart forgets would be a fault. It writes a queued save
// at once, and costs nothing if there is none or its write is already failing.
func (t *Table[T]) Persist(ctx context.Context, object objects.Key) error {
	return t.keeper.persist(ctx, StoreKey(object, t.part))
}

// SaveLazily is like Save, for a value that never changes and that a crash may
// lose at little cost. It yields to other work, and is encoded only when it is written.
func (t *Table[T]) SaveLazily(object objects.Key, value T) {
	t.enqueue(object, &save{lazy: true, data: func() []byte { return t.encode(object, value) }})
}

func (t *Table[T]) encode(object objects.Key, value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		t.keeper.log.Error("state is not saved", "record", StoreKey(object, t.part).String(), "error", err)
	}
	return data
}

func (t *Table[T]) enqueue(object objects.Key, s *save) {
	if t.Merge != nil {
		s.merge = t.mergeJSON
	}
	t.keeper.enqueue(StoreKey(object, t.part), s)
}

func (t *Table[T]) mergeJSON(storedJSON, oursJSON []byte) ([]byte, error) {
	var stored, ours T
	if err := errors.Join(json.Unmarshal(storedJSON, &stored), json.Unmarshal(oursJSON, &ours)); err != nil {
		return nil, err
	}
	return json.Marshal(t.Merge(stored, ours))
}
