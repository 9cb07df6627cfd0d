package verify_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"

	memory "github.com/google/go-containerregistry/pkg/registry"

	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/verify"
)

func Example() {
	ctx := context.Background()
	server := httptest.NewServer(memory.New(memory.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	app := registry.New(registry.Options{}).Repository(must(registry.ParseRepository(server.Listener.Addr().String() + "/app")))
	release := must(app.PushManifest(ctx, "1.0.0", []byte(`{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": []}`)))
	key := must(localsign.NewKey()) // stands for cosign generate-key-pair

	verifier := must(verify.Cosign(verify.CosignOptions{Keys: map[string][]byte{"cosign.pub": key.PublicPEM()}}))
	check := func() {
		switch evidence, err := verifier.Verify(ctx, app, release.Digest); {
		case errors.Is(err, verify.ErrRefused):
			why, _ := reason.Of(err)
			fmt.Println("refused:", why.Code)
		case err != nil:
			fmt.Println("try again later:", err)
		default:
			fmt.Println("verified with", evidence.Provider)
		}
	}

	check()
	if err := key.Sign(ctx, app.Repository().String()+"@"+release.Digest); err != nil {
		log.Fatal(err)
	}
	check()
	// Output:
	// refused: Unsigned
	// verified with cosign
}
