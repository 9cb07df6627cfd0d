package sources

import (
	"context"
	"strings"
	"time"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/upstream"
	"github.com/tagtide/tagtide/registry"
)

// Interest says which pushes can change a source.
func (c *Controller) Interest(view engine.View, e objects.Entry) (upstream.Interest, bool) {
	interest := upstream.Interest{Object: e.Key}
	switch obj := e.Object.(type) {
	case *sourcev1.OCIRepository:
		ref := ociRef(obj)
		interest.Repository = strings.TrimPrefix(obj.Spec.URL, sourcev1.OCIRepositoryPrefix)
		interest.Follows = func(tag string) bool { return ref.Digest == "" && (ref.SemVer != "" || ref.Tag == tag) }
	case *sourcev1.GitRepository:
		interest.GitURL = c.opts.Credentials.GitURL(obj.Spec.URL)
		interest.Follows = func(ref string) bool { return git.Follows(gitRef(obj), ref) }
	case *sourcev1.HelmChart:
		repo := helmRepositoryOf(view, obj)
		if !isOCI(repo) {
			return interest, false
		}
		interest.Repository = controller.ChartRepository(repo.Spec.URL, obj.Spec.Chart)
	default:
		return interest, false
	}
	return interest, true
}

// listing returns the listing that all of an upstream's readers share, and has the object run again with them.
func (j *job) listing(
	ctx context.Context, at upstream.Address, reader upstream.Reader, timeout time.Duration,
) *upstream.Listing {
	listing, next := j.opts.Upstreams.Listing(ctx, upstream.Request{
		Member:    j.run.Key,
		Address:   at,
		Reader:    reader,
		Interval:  j.interval(),
		Timeout:   j.timeout(timeout),
		Freshness: controller.Freshness(j.run),
	})
	j.isMember = true
	j.result.Next = next
	j.result.Exact = true
	return listing
}

func (j *job) listTags(
	ctx context.Context, login credentials.Registry, repository registry.Repository, timeout time.Duration,
) ([]string, error) {
	reader := upstream.TagReader(login.Client.Repository(repository))
	listing := j.listing(ctx, upstream.AddressOf(repository, login.ID), reader, timeout)
	if listing.Err != nil {
		return nil, listing.Err
	}
	return listing.Tags.All(), nil
}
