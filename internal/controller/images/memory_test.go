package images

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/storage"
)

// oldChoice is a policy's record in store format 1, with its host and two digests left out.
const oldChoice = `{"repository":"%s/team/web","chosen":["1.1.0"],"seen":{` +
	`"1.1.0":{"digest":%q,"since":"2025-12-31T12:00:00Z",` +
	`"pass":{"scope":"` + oldScope + `","expires":"2026-01-01T00:30:00Z"}},` +
	`"1.2.0":{"digest":%q,"since":"2025-12-31T23:00:00Z","after":"2025-12-30T00:00:00Z"}}}`

const oldScope = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"

func (w *world) withStore(use func(*storage.Store) error) {
	w.t.Helper()
	w.stop()
	store, err := storage.Open(w.t.Context(), w.storeDir, storage.Options{})
	if err != nil {
		w.t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	if err := use(store); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) storedChoice() (text string) {
	w.t.Helper()
	w.withStore(func(store *storage.Store) error {
		record, err := store.Get(w.t.Context(), state.StoreKey(webPolicy, "choice"))
		text = string(record.Data)
		return err
	})
	return text
}

func TestOldClocksMoveIntoTheLedger(t *testing.T) {
	for name, first := range map[string]func(*world){
		"under the gate": func(w *world) { w.put(prodGate, "minimumAge: 2h") },
		"with no gate":   func(*world) {},
		"while the registry is down": func(w *world) {
			w.intercept("/tags/list", answer(http.StatusForbidden))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.web("")
			old := fmt.Appendf(nil, oldChoice, w.registry.Host, w.push("1.1.0"), w.push("1.2.0"))
			w.withStore(func(store *storage.Store) error {
				_, err := store.Put(t.Context(), state.StoreKey(webPolicy, "choice"), storage.Record{Data: old})
				return err
			})
			first(w)
			w.pass()
			if stored := w.storedChoice(); strings.Contains(stored, oldScope) {
				t.Errorf("a hash of the old login stays: %s", stored)
			}

			w.intercept("", nil)
			w.put(prodGate, "minimumAge: 2h")
			w.pass()
			if stored := w.storedChoice(); strings.Contains(stored, "since") {
				t.Errorf("a second copy of the clocks stays: %s", stored)
			}

			w.pass()
			w.wantChoice(webPolicy, "1.1.0")
			if seen := w.standing(webPolicy).Choice.FirstSeen.Format(time.RFC3339); seen != "2025-12-31T12:00:00Z" {
				t.Errorf("1.1.0 was first seen at %s", seen)
			}
			w.clock.Add(int64(time.Hour))
			w.pass()
			w.wantChoice(webPolicy, "1.2.0")
		})
	}
}
