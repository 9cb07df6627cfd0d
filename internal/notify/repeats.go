package notify

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/internal/status"
)

// How long an event that was delivered is not sent again. A failure recurs with
// each retry, and so comes back only as a reminder.
const (
	infoQuiet  = 5 * time.Minute
	errorQuiet = time.Hour
)

// A repeatFilter knows which events each object has sent.
type repeatFilter struct {
	table *state.Table[sentRecord] // nil without a store

	mu        sync.Mutex // also guards every history
	histories *simplelru.LRU[objects.Key, *history]
}

type sentRecord struct {
	Ready bool `json:"ready"`
	// Quiet holds, by an event's hash, when it may be sent again.
	Quiet map[string]time.Time `json:"quiet"`
}

// A history lasts while its object stays ready, or stays not ready: a failure
// after a recovery is news, even in the same words.
type history struct {
	filter *repeatFilter
	key    objects.Key
	record sentRecord
	queued map[string]bool
}

func newRepeatFilter(keeper *state.Keeper) *repeatFilter {
	f := &repeatFilter{}
	f.histories, _ = simplelru.NewLRU[objects.Key, *history](inboxSize, nil) // fails only for a size below 1
	if keeper != nil {
		f.table = state.NewTable[sentRecord](keeper, "notified")
	}
	return f
}

// open returns an object's present history. Only the router calls it.
func (f *repeatFilter) open(ctx context.Context, obj objects.Object) *history {
	key, ready := objects.KeyOf(obj), status.IsReady(obj)
	f.mu.Lock()
	h, known := f.histories.Get(key)
	f.mu.Unlock()
	if !known {
		h = &history{filter: f, key: key, queued: map[string]bool{}}
		if f.table != nil {
			h.record, _, _ = f.table.Load(ctx, key) // with the store down, a repeat is better than silence
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if h.record.Ready != ready || h.record.Quiet == nil {
		stale := len(h.record.Quiet) > 0
		h = &history{filter: f, key: key, queued: map[string]bool{}, record: sentRecord{ready, map[string]time.Time{}}}
		if stale {
			h.save()
		}
	}
	f.histories.Add(key, h)
	return h
}

// claim reports whether an event is news to a recipient. If so, settle must be
// told whether it was delivered; one that was not stays news.
func (h *history) claim(recipient string, event *status.Event) (settle func(delivered bool), fresh bool) {
	text := fmt.Appendf(nil, "%q %q %q %q", recipient, event.Reason, event.Message, event.Metadata)
	id := fmt.Sprintf("%.12x", sha256.Sum256(text))
	quiet := infoQuiet
	if event.Severity == status.Error {
		quiet = errorQuiet
	}
	f := h.filter
	f.mu.Lock()
	defer f.mu.Unlock()
	if h.queued[id] || time.Now().Before(h.record.Quiet[id]) {
		return nil, false
	}
	h.queued[id] = true
	return func(delivered bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(h.queued, id)
		if present, _ := f.histories.Peek(h.key); delivered && present == h {
			maps.DeleteFunc(h.record.Quiet, func(_ string, until time.Time) bool { return until.Before(time.Now()) })
			h.record.Quiet[id] = time.Now().Add(quiet)
			h.save()
		}
	}, true
}

func (h *history) save() {
	if h.filter.table != nil {
		h.filter.table.Save(h.key, h.record)
	}
}
