package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// Platforms lists what the image or index at a digest runs on, such as
// "linux/arm/v7", sorted. Attestations in an index and artifacts have none.
func (r *Remote) Platforms(ctx context.Context, digest string) ([]string, error) {
	const maxManifests = 64
	var platforms []string
	add := func(p Platform) {
		if p.OS != "" && p.OS != "unknown" && p.Architecture != "" {
			platforms = append(platforms, path.Join(p.OS, p.Architecture, p.Variant))
		}
	}
	digests := []string{digest}
	for i := 0; i < len(digests); i++ {
		if len(digests) > maxManifests {
			return nil, fmt.Errorf("index %s of %s has more than %d entries without a platform",
				digest, r.repo, maxManifests)
		}
		m, err := r.Manifest(ctx, digests[i])
		if err != nil {
			return nil, err
		}
		for _, child := range m.Manifests {
			if child.Platform != nil {
				add(*child.Platform)
			} else {
				digests = append(digests, child.Digest)
			}
		}
		if isImageConfig(m.Config.MediaType) {
			p, err := r.configPlatform(ctx, m.Config)
			if err != nil {
				return nil, err
			}
			add(p)
		}
	}
	slices.Sort(platforms)
	return slices.Compact(platforms), nil
}

func isImageConfig(mediaType string) bool {
	const dockerConfig = "application/vnd.docker.container.image."
	return mediaType == oci.MediaTypeImageConfig || strings.HasPrefix(mediaType, dockerConfig)
}

func (r *Remote) configPlatform(ctx context.Context, config Descriptor) (Platform, error) {
	what := "image config " + config.Digest + " of " + r.repo.String()
	if config.Size > maxManifestBytes {
		return Platform{}, tooLarge(what, maxManifestBytes)
	}
	blob, err := r.Blob(ctx, config)
	if err != nil {
		return Platform{}, err
	}
	defer blob.Close()
	data, err := io.ReadAll(blob)
	if err != nil {
		return Platform{}, err
	}
	var p Platform
	if err := json.Unmarshal(data, &p); err != nil {
		return Platform{}, fmt.Errorf("%s: %w", what, err)
	}
	return p, nil
}
