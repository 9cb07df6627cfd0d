package sources_test

import (
	"bytes"
	"net/http"
	"testing"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/signers"
)

func TestReferrersAreMirroredThoughAbsentTagsAreForbidden(t *testing.T) {
	var upstream faults
	r, peer, key := newRig(t), testpeer.MemoryRegistry(t, upstream.wrap), must(localsign.NewKey())
	digest := publish(t, peer, "config", "v1", map[string]string{"a": "1"})
	image := signers.At(t, peer.Host+"/config@"+digest)
	must(0, key.Sign(t.Context(), peer.Host+"/config@"+digest))
	image.Attach("", nil, must(image.Manifest(t.Context(), image.SigTag())).Layers...)
	// The check passes without this one, so only the search for signatures can copy it.
	other := image.Attach(signers.BundleType, nil, image.PutBlob(signers.BundleType, []byte("{}"), nil))
	upstream.refuse(http.StatusForbidden, "/manifests/sha256-")

	obj := verified(ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{Tag: "v1"}))
	r.pass(obj, keys(key.PublicPEM()))
	r.ready(obj, "v1@"+digest)
	_, referrers := get(r.server.URL() + "/v2/apps/ocirepository/config/referrers/" + digest)
	if !bytes.Contains(referrers, []byte(other)) {
		t.Errorf("%s is not among %s", other, referrers)
	}
}
