package artifacts

import (
	"context"
	"io"
	"slices"

	"github.com/tagtide/tagtide/artifacts/internal/ignore"
	"github.com/tagtide/tagtide/registry"
)

// PullOptions select what [Pull] unpacks.
type PullOptions struct {
	// MediaType selects among the layers, as in [InspectOCI].
	MediaType string
	Limits    Limits
	// Progress, if set, is told how many of the layers' bytes have been transferred.
	Progress func(done, total int64)
	// LeftOut, if set, is told of each layer and symbolic link that is not written.
	LeftOut func(Omission)
}

// Pull unpacks an artifact into dir, which is made if need be. Files of the same
// names are replaced and others stay. Symbolic links become copies. Nothing is
// written before every layer has passed its digest and the limits. It returns the
// manifest's descriptor.
func Pull(
	ctx context.Context, remote *registry.Remote, tagOrDigest, dir string, o PullOptions,
) (registry.Descriptor, error) {
	manifest, err := remote.Manifest(ctx, tagOrDigest)
	if err != nil {
		return registry.Descriptor{}, err
	}
	artifact, err := InspectOCI(ctx, remote, manifest, o.MediaType, o.Limits)
	if err != nil {
		return registry.Descriptor{}, err
	}
	transfer := progress{report: o.Progress}
	for _, layer := range artifact.Layers {
		transfer.total += layer.Size
	}
	tree, err := artifact.Unpack(ctx, o.Limits, func(layer registry.Descriptor, read func(io.Reader) error) error {
		content, err := remote.Blob(ctx, layer)
		if err != nil {
			return err
		}
		defer content.Close()
		return read(transfer.watch(content))
	})
	if err != nil {
		return registry.Descriptor{}, err
	}
	defer tree.Close()
	keepAll := &filter{builtIn: ignore.Parse(""), last: ignore.Parse("")}
	omissions, err := keepAll.apply(ctx, tree, newLinkResolver(tree))
	if err != nil {
		return registry.Descriptor{}, err
	}
	if o.LeftOut != nil {
		for _, omission := range slices.Concat(artifact.LeftOut, omissions) {
			o.LeftOut(omission)
		}
	}
	return manifest.Descriptor, tree.writeDisk(ctx, dir)
}
