package artifacts

import (
	"context"

	"github.com/tagtide/tagtide/registry"
)

// PullOptions select what [Pull] unpacks.
type PullOptions struct {
	// MediaType selects the first layer of that type; "" is the very first.
	MediaType string
	Limits    Limits
	// Progress, if set, is told how many of the layer's bytes have been transferred.
	Progress func(done, total int64)
}

// Pull unpacks an artifact's layer into dir, which is made if need be. Files of
// the same names are replaced and others stay. Nothing is written before the
// whole layer has passed its digest and the limits. It returns the manifest's
// descriptor.
func Pull(ctx context.Context, remote *registry.Remote, tagOrDigest, dir string, o PullOptions) (registry.Descriptor, error) {
	manifest, err := remote.Manifest(ctx, tagOrDigest)
	if err != nil {
		return registry.Descriptor{}, err
	}
	artifact, err := InspectOCI(ctx, remote, manifest, o.MediaType, o.Limits)
	if err != nil {
		return registry.Descriptor{}, err
	}
	content, err := remote.Blob(ctx, artifact.Layer)
	if err != nil {
		return registry.Descriptor{}, err
	}
	defer content.Close()
	tree, err := UnpackLayer(&watched{Reader: content, total: artifact.Layer.Size, report: o.Progress}, artifact.Layer, o.Limits)
	if err != nil {
		return registry.Descriptor{}, err
	}
	defer tree.Close()
	return manifest.Descriptor, tree.writeDisk(dir)
}
