package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/storage"
)

// artifact serves status.artifact.url. The token in the path is the only
// credential, and every kind of miss looks the same.
func (s *Server) artifact(kind objects.Kind) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key := objects.Key{Kind: kind, Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
		entry, exists := s.opts.Objects.Get(key)
		if !exists {
			http.NotFound(w, r)
			return
		}
		var version *catalog.Version
		found, err := s.search(func(read catalog.Reader) (bool, error) {
			record, err := read(r.Context(), key)
			if err == nil && record.BelongsTo(entry.Object) {
				version = record.Find(r.PathValue("token"), r.PathValue("file"))
			}
			return version != nil, err
		})
		switch {
		case err != nil:
			s.storeFailed(w, r, err)
		case !found:
			http.NotFound(w, r)
		case strings.HasSuffix(version.File, ".yaml"):
			s.serveBlob(w, r, key, version.Blob, "application/yaml")
		default:
			s.serveBlob(w, r, key, version.Blob, "application/gzip")
		}
	}
}

// search looks in the records at hand and then in the store, where the writer
// may have just put what a follower is asked for.
func (s *Server) search(look func(catalog.Reader) (bool, error)) (bool, error) {
	if found, err := look(s.opts.Catalog.Lookup); found || err != nil {
		return found, err
	}
	return look(s.opts.Catalog.Refresh)
}

// serveBlob answers GET and HEAD, with conditions and ranges, for a blob that
// one of the owner's records names.
func (s *Server) serveBlob(
	w http.ResponseWriter, r *http.Request, owner objects.Key, b storage.Blob, contentType string,
) {
	data, large, err := s.blobs.open(r.Context(), b)
	if errors.Is(err, storage.ErrCorrupt) || errors.Is(err, storage.ErrNotFound) {
		s.reportDamage(owner, err)
		fail(w, r, http.StatusServiceUnavailable, "the stored copy is damaged or missing")
		return
	} else if err != nil {
		s.storeFailed(w, r, err)
		return
	}
	describe(w, b, contentType)
	if large == nil {
		serveBytes(w, r, data)
		return
	}
	defer large.Close()
	http.ServeContent(w, r, "", time.Time{}, large)
}

func describe(w http.ResponseWriter, b storage.Blob, contentType string) {
	h := w.Header()
	h["Content-Type"] = []string{contentType}
	h["Etag"] = []string{`"` + b.Digest + `"`}
	h["Docker-Content-Digest"] = []string{b.Digest}
	h["Accept-Ranges"] = []string{"bytes"}
	// The bytes and the type come from upstream: no browser may run them.
	h["X-Content-Type-Options"] = []string{"nosniff"}
	h["Content-Security-Policy"] = []string{"sandbox"}
}

func serveBytes(w http.ResponseWriter, r *http.Request, data []byte) {
	if r.Header["Range"] != nil || r.Header["If-None-Match"] != nil || r.Header["If-Match"] != nil {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		return
	}
	// ServeContent would copy the bytes through a buffer.
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(data))}
	writeAtOnce(w, r, data)
}

func (s *Server) reportDamage(owner objects.Key, err error) {
	if !s.notices.due(owner.String(), 5*time.Second) {
		return
	}
	s.log.Error("a damaged artifact is not served", owner.Attr(), "error", err)
	if s.opts.Damaged != nil {
		s.opts.Damaged(owner)
	}
}

// Blobs up to smallBlob are served from memory, which holds at most 32 MiB.
const (
	smallBlob  = 128 << 10
	smallBlobs = 256
	// smallAge is when one may go although there is room, so that replaced versions do not pile up.
	smallAge = time.Minute
)

// blobs reads checked bytes from the store.
type blobs struct {
	store *storage.Store
	small *lru.Cache[storage.Blob, heldBlob]
}

type heldBlob struct {
	data  []byte
	since time.Time
}

func newBlobs(store *storage.Store) *blobs {
	small, _ := lru.New[storage.Blob, heldBlob](smallBlobs) // it fails only for a size below one
	return &blobs{store, small}
}

// open returns a small blob's bytes, or a reader for a large one.
func (c *blobs) open(ctx context.Context, b storage.Blob) ([]byte, io.ReadSeekCloser, error) {
	if held, ok := c.small.Get(b); ok {
		return held.data, nil, nil
	}
	content, err := c.store.OpenBlob(ctx, b)
	if err != nil || b.Size > smallBlob {
		return nil, content, err
	}
	defer content.Close()
	data := make([]byte, b.Size)
	if _, err := io.ReadFull(content, data); err != nil {
		return nil, nil, err
	}
	for {
		key, held, ok := c.small.GetOldest()
		if !ok || time.Since(held.since) <= smallAge {
			break
		}
		c.small.Remove(key)
	}
	c.small.Add(b, heldBlob{data, time.Now()})
	return data, nil, nil
}
