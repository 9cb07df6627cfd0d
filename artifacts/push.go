package artifacts

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tagtide/tagtide/registry"
)

const (
	fluxConfigType  = "application/vnd.cncf.flux.config.v1+json"
	fluxContentType = "application/vnd.cncf.flux.content.v1.tar+gzip"
)

// PushOptions describe an artifact.
type PushOptions struct {
	// Source and Revision say where the files came from, such as a Git URL and "main@sha1:…".
	Source, Revision string
	// Annotations are added to the manifest.
	Annotations map[string]string
	// Created defaults to now. With a fixed time, equal files give an equal digest.
	Created time.Time
	// Ignore holds gitignore rules. Nil leaves out Git's own files, media and archives.
	// The directory .git is left out in any case, unless a "!" rule names it.
	Ignore []string
	Limits Limits
	// Progress, if set, is told how many of the layer's bytes have been transferred.
	Progress func(done, total int64)
}

// Push packs a directory, or one file, and uploads it under tag in the layout of
// "flux push artifact". A symbolic link is packed as a copy, and refused unless it
// leads to something else that is packed. It returns the manifest's descriptor.
func Push(
	ctx context.Context, remote *registry.Remote, tag, source string, o PushOptions,
) (registry.Descriptor, error) {
	tree, err := readDisk(ctx, source, o.Ignore, o.Limits)
	if err != nil {
		return registry.Descriptor{}, err
	}
	defer tree.Close()
	packed, err := tree.packLayer(ctx)
	if err != nil {
		return registry.Descriptor{}, err
	}
	defer packed.Close()
	layer := registry.Descriptor{MediaType: fluxContentType, Digest: packed.Digest.String(), Size: packed.Size}
	transfer := progress{total: layer.Size, report: o.Progress}
	if err := remote.PushBlob(ctx, layer, transfer.watch(packed)); err != nil {
		return registry.Descriptor{}, err
	}
	created := cmp.Or(o.Created, time.Now()).UTC().Truncate(time.Second)
	configJSON, err := json.Marshal(ocispec.Image{
		Created: &created,
		RootFS:  ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{packed.DiffID}},
	})
	if err != nil {
		return registry.Descriptor{}, err
	}
	config := registry.Describe(fluxConfigType, configJSON)
	if err := remote.PushBlob(ctx, config, bytes.NewReader(configJSON)); err != nil {
		return registry.Descriptor{}, err
	}
	annotations := map[string]string{
		ocispec.AnnotationCreated:  created.Format(time.RFC3339),
		ocispec.AnnotationSource:   o.Source,
		ocispec.AnnotationRevision: o.Revision,
	}
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })
	maps.Copy(annotations, o.Annotations)
	manifest, err := json.Marshal(struct {
		SchemaVersion int                   `json:"schemaVersion"`
		MediaType     string                `json:"mediaType"`
		Config        registry.Descriptor   `json:"config"`
		Layers        []registry.Descriptor `json:"layers"`
		Annotations   map[string]string     `json:"annotations"`
	}{2, ocispec.MediaTypeImageManifest, config, []registry.Descriptor{layer}, annotations})
	if err != nil {
		return registry.Descriptor{}, err
	}
	return remote.PushManifest(ctx, tag, manifest)
}
