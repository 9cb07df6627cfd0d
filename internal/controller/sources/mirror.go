package sources

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/verify"
)

// maxInline is the size up to which an artifact's own manifest and config go into
// its record. As blobs they would cost two durable writes, and two checks each run.
const maxInline = 2 << 10

// mirror copies upstream artifacts into the store, unchanged, for the OCI endpoint.
type mirror struct {
	remote *registry.Remote
	store  *storage.Store
	limits artifacts.Limits

	mu sync.Mutex // a manifest's blobs are copied side by side
	// own holds the blobs that this object has fetched. No others are reused:
	// a manifest could otherwise obtain another tenant's bytes by naming them.
	own map[string]storage.Blob
	// inline holds the bytes that its record has, by digest.
	inline map[string][]byte
}

// newMirror returns a mirror that reuses what an object's earlier versions hold.
func newMirror(
	remote *registry.Remote, store *storage.Store, limits artifacts.Limits, earlier []catalog.Version,
) *mirror {
	m := &mirror{remote: remote, store: store, limits: limits}
	m.own, m.inline = map[string]storage.Blob{}, map[string][]byte{}
	for i := range earlier {
		for _, blob := range earlier[i].Blobs() {
			m.own[blob.Digest] = blob
		}
		for _, manifest := range earlier[i].Manifests {
			maps.Copy(m.inline, manifest.Inline)
		}
	}
	return m
}

func (j *job) mirror(remote *registry.Remote) *mirror {
	return newMirror(remote, j.opts.Store, j.opts.Limits, j.record.Versions)
}

// remember notes that the store holds what upstream names by digest.
func (m *mirror) remember(digest string, blob storage.Blob) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own[digest] = blob
}

// stored returns the blob of an upstream digest, or the zero value.
func (m *mirror) stored(digest string) storage.Blob {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.own[digest]
}

func (m *mirror) has(ctx context.Context, digest string, size int64) bool {
	blob := m.stored(digest)
	return blob.Digest != "" && blob.Size == size && m.store.CheckBlob(ctx, blob) == nil
}

// readLayer stores a layer, and hands read its bytes on the way. read must read
// them all; if it fails, nothing is stored.
func (m *mirror) readLayer(ctx context.Context, d registry.Descriptor, read func(io.Reader) error) error {
	if m.has(ctx, d.Digest, d.Size) {
		layer, err := m.store.OpenBlob(ctx, m.stored(d.Digest))
		if err != nil {
			return storeFailed(err)
		}
		defer layer.Close()
		return read(layer)
	}
	layer, err := m.remote.Blob(ctx, d)
	if err != nil {
		return err
	}
	defer layer.Close()
	blob, err := putBlob(ctx, m.store, func(w io.Writer) error { return read(io.TeeReader(layer, w)) })
	if err == nil {
		m.remember(d.Digest, blob)
	}
	return err
}

// copy stores an artifact and the signatures that were checked.
func (m *mirror) copy(
	ctx context.Context, a artifacts.OCIArtifact, tag string, evidence []verify.Evidence,
) ([]catalog.Manifest, error) {
	manifests, err := m.manifests(ctx, a.Manifests, tag, maxInline)
	if err != nil {
		return nil, err
	}
	for _, e := range evidence {
		for _, signature := range e.Signatures {
			manifest, err := m.remote.Manifest(ctx, signature.Digest)
			if err != nil {
				return nil, err
			}
			inspected, err := artifacts.InspectOCI(ctx, m.remote, manifest, "", m.limits)
			if err != nil {
				return nil, err
			}
			copied, err := m.manifests(ctx, inspected.Manifests, signature.Tag, 0)
			if err != nil {
				return nil, err
			}
			manifests = append(manifests, copied...)
		}
	}
	return manifests, nil
}

// manifests stores a manifest, those that it lists, and their blobs. tag, if any,
// names the first. That one and its config are kept in the record, if they have at
// most inline bytes.
func (m *mirror) manifests(
	ctx context.Context, manifests []registry.Manifest, tag string, inline int64,
) ([]catalog.Manifest, error) {
	g := &graph{mirror: m, manifests: map[string]registry.Manifest{}, small: map[string][]byte{}}
	for _, manifest := range manifests {
		g.manifests[manifest.Digest] = manifest
	}
	top := manifests[0]
	if top.Size <= inline {
		g.small[top.Digest] = top.Raw
	}
	if 0 < top.Config.Size && top.Config.Size <= inline {
		config, err := m.readSmall(ctx, top.Config)
		if err != nil {
			return nil, err
		}
		g.small[top.Config.Digest] = config
	}
	err := oras.CopyGraph(ctx, g, g, graphNode(top.Descriptor), oras.CopyGraphOptions{FindSuccessors: g.successors})
	if failed, ok := errors.AsType[*oras.CopyError](err); ok {
		err = failed.Err
	}
	if err != nil {
		return nil, err
	}
	var entries []catalog.Manifest
	for _, manifest := range manifests {
		entries = append(entries, g.entry(manifest))
	}
	if tag != "" {
		entries[0].Tags = []string{tag}
	}
	return entries, nil
}

// readSmall returns the bytes of a blob that belongs in the record.
func (m *mirror) readSmall(ctx context.Context, d registry.Descriptor) ([]byte, error) {
	if data := m.inline[d.Digest]; int64(len(data)) == d.Size {
		return data, nil
	}
	blob, err := m.remote.Blob(ctx, d)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	return io.ReadAll(blob)
}

// graph is both ends of one copy by oras-go: it fetches from upstream and pushes to the store.
type graph struct {
	*mirror
	// manifests have been downloaded already. small is what goes into the record, by digest.
	manifests map[string]registry.Manifest
	small     map[string][]byte
}

// graphNode leaves out the media type, by which oras-go would pass over a layer
// that its registry need not hold. The endpoint serves whole artifacts only.
func graphNode(d registry.Descriptor) ocispec.Descriptor {
	return ocispec.Descriptor{Digest: digest.Digest(d.Digest), Size: d.Size}
}

// blobsOf returns a manifest's config and layers. An index has neither.
func blobsOf(manifest registry.Manifest) []registry.Descriptor {
	if manifest.Config.Digest == "" {
		return manifest.Layers
	}
	return append([]registry.Descriptor{manifest.Config}, manifest.Layers...)
}

// successors leaves out a referrer's subject, which is stored in its own right.
func (g *graph) successors(_ context.Context, _ content.Fetcher, d ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	manifest := g.manifests[d.Digest.String()]
	var nodes []ocispec.Descriptor
	for _, next := range append(blobsOf(manifest), manifest.Manifests...) {
		nodes = append(nodes, graphNode(next))
	}
	return nodes, nil
}

// Exists is false for a manifest, since oras-go would take its blobs for sound too.
func (g *graph) Exists(ctx context.Context, d ocispec.Descriptor) (bool, error) {
	if _, isManifest := g.manifests[d.Digest.String()]; isManifest {
		return false, nil
	}
	return g.small[d.Digest.String()] != nil || g.has(ctx, d.Digest.String(), d.Size), nil
}

func (g *graph) Fetch(ctx context.Context, d ocispec.Descriptor) (io.ReadCloser, error) {
	if manifest, ok := g.manifests[d.Digest.String()]; ok {
		return io.NopCloser(bytes.NewReader(manifest.Raw)), nil
	}
	return g.remote.Blob(ctx, registry.Descriptor{Digest: d.Digest.String(), Size: d.Size})
}

func (g *graph) Push(ctx context.Context, d ocispec.Descriptor, data io.Reader) error {
	if g.small[d.Digest.String()] != nil {
		return nil
	}
	blob, err := putBlob(ctx, g.store, func(w io.Writer) error {
		_, err := io.Copy(w, data)
		return err
	})
	if err == nil {
		g.remember(d.Digest.String(), blob)
	}
	return err
}

// entry describes a manifest that has been copied.
func (g *graph) entry(manifest registry.Manifest) catalog.Manifest {
	entry := catalog.Manifest{MediaType: manifest.MediaType, Inline: map[string][]byte{}}
	if manifest.Subject != nil {
		entry.Subject, entry.Annotations = manifest.Subject.Digest, manifest.Annotations
		entry.ArtifactType = cmp.Or(manifest.ArtifactType, manifest.Config.MediaType)
	}
	blobOf := func(d registry.Descriptor) storage.Blob {
		data := g.small[d.Digest]
		if data == nil {
			return g.stored(d.Digest)
		}
		blob := storage.Blob{Digest: digest.FromBytes(data).String(), Size: int64(len(data))}
		entry.Inline[blob.Digest] = data
		return blob
	}
	entry.Blob = blobOf(manifest.Descriptor)
	for _, d := range blobsOf(manifest) {
		entry.Blobs = append(entry.Blobs, blobOf(d))
	}
	return entry
}
