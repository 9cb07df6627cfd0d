package credentials

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tagtide/tagtide/internal/support/slowhash"
	"github.com/tagtide/tagtide/storage"
)

// fingerprint hashes parts so that no two lists give one result. It is fast, so a
// secret goes in only as [secret.id] or [secret.lastingID].
func fingerprint(parts ...string) string {
	var data []byte
	for _, part := range parts {
		data = append(binary.AppendUvarint(data, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// processKey never leaves memory.
var processKey = rand.Text()

// id names the content within this process, and tells nothing of it to another.
// The Secret's name plays no part, so that equal logins share a client.
func (s secret) id() string { return fingerprint(processKey, s.content()) }

// lastingID names the content across restarts, and is slow to guess from.
func (s secret) lastingID(salt string) string {
	// With a private key in it, there is nothing to guess.
	if len(s.data) == 0 || s.bytes("identity", appKey) != nil {
		return s.content()
	}
	return slowhash.Sum(salt, s.content())
}

func (s secret) content() string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(s.data)) {
		parts = append(parts, key, string(s.data[key]))
	}
	return fingerprint(parts...)
}

// saltRecord belongs to no object, and so is never collected.
var saltRecord = storage.Key{Kind: "Store", Namespace: "tagtide", Name: "logins", Part: "salt"}

// saltLimit bounds the wait for a store, which scans can do without.
const saltLimit = 2 * time.Second

// StoredSalt returns a store's salt, for [Options.Salt], and gives one to a store
// that has none. If the store cannot be asked, the salt is this process's own,
// which costs no more than the reuse of stored scans and verdicts.
func StoredSalt(store *storage.Store) string {
	ctx, cancel := context.WithTimeout(context.Background(), saltLimit)
	defer cancel()
	fresh := rand.Text()
	stored, err := store.Get(ctx, saltRecord)
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrCorrupt) {
		_, err = store.Put(ctx, saltRecord, storage.Record{Data: []byte(`"` + fresh + `"`), Version: stored.Version})
		if err == nil || errors.Is(err, storage.ErrConflict) { // another replica may have been first
			stored, err = store.Get(ctx, saltRecord)
		}
	}
	if err != nil {
		return fresh
	}
	return string(stored.Data)
}
