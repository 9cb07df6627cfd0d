package verify

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/theupdateframework/go-tuf/v2/metadata/fetcher"
	"golang.org/x/sync/singleflight"

	"github.com/tagtide/tagtide/internal/transport"
)

const (
	publicRootLife = 24 * time.Hour
	sideTimeout    = 15 * time.Second // of one request to anything but the registry
)

// publicRoot is shared by all verifiers: whichever transport brought it, TUF
// checked it against the key that is built into Sigstore's library.
var publicRoot rootCache

type rootCache struct {
	loading singleflight.Group
	current atomic.Pointer[datedRoot]
}

type datedRoot struct {
	root    *root.TrustedRoot
	fetched time.Time
}

func (c *rootCache) get(ctx context.Context, via http.RoundTripper) (root.TrustedMaterial, error) {
	if kept := c.current.Load(); kept != nil && time.Since(kept.fetched) < publicRootLife {
		return kept.root, nil
	}
	// The TUF client takes no context, so the caller leaves it behind instead.
	loaded := c.loading.DoChan("", func() (any, error) {
		download := fetcher.NewDefaultFetcher()
		download.SetHTTPClient(sideClient(via))
		options := tuf.DefaultOptions().WithDisableLocalCache().WithFetcher(download)
		fresh, err := root.FetchTrustedRootWithOptions(options)
		if err == nil {
			c.current.Store(&datedRoot{fresh, time.Now()})
		}
		return nil, err
	})
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case result := <-loaded:
		if result.Err != nil {
			return nil, fmt.Errorf("fetch Sigstore's public trusted root (to work offline, "+
				"supply a copy as the trusted root): %w", result.Err)
		}
		return c.current.Load().root, nil
	}
}

func sideClient(via http.RoundTripper) *http.Client {
	if via == nil {
		via = transport.Default()
	}
	return &http.Client{Transport: via, Timeout: sideTimeout}
}
