package verify_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// Artifactory answers 403 for a tag that it lacks.
func TestAGoodReferrerPassesThoughAbsentTagsAreForbidden(t *testing.T) {
	t.Parallel()
	var forbidding atomic.Bool
	reg := testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if forbidding.Load() && strings.Contains(r.URL.Path, "/manifests/sha256-") {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	key, stranger := must(localsign.NewKey()), must(localsign.NewKey())
	signed, unsigned := newImage(t, reg), newImage(t, reg)
	signLocally(t, key, signed)
	subject := must(signed.Resolve(t.Context(), signed.Digest))
	signed.Push("", map[string]any{"subject": subject}, signed.legacyLayers()...)

	forbidding.Store(true)
	signedBy(t, "team.pub")(signed.verify(trusting(key.PublicPEM())))
	undecided(t)(signed.verify(trusting(stranger.PublicPEM())))
	undecided(t)(unsigned.verify(trusting(key.PublicPEM())))
}
