package sources

import (
	"cmp"
	"context"
	"io"
	"maps"

	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/verify"
)

// maxInline is the size up to which an artifact's own manifest and config go into
// its record. As blobs they would cost two durable writes, and two checks each run.
const maxInline = 2 << 10

// mirror copies an upstream artifact into the store, unchanged, for the OCI endpoint.
type mirror struct {
	*job
	remote *registry.Remote
	// own holds the blobs that this object has fetched. No others are reused:
	// a manifest could otherwise obtain another tenant's bytes by naming them.
	own map[string]storage.Blob
	// inline holds the bytes that its record has, by digest.
	inline map[string][]byte
}

func (j *job) mirror(remote *registry.Remote) *mirror {
	m := &mirror{job: j, remote: remote, own: map[string]storage.Blob{}, inline: map[string][]byte{}}
	for i := range j.record.Versions {
		for _, blob := range j.record.Versions[i].Blobs() {
			m.own[blob.Digest] = blob
		}
		for _, manifest := range j.record.Versions[i].Manifests {
			maps.Copy(m.inline, manifest.Inline)
		}
	}
	return m
}

// blob stores a config or layer. read, if set, is handed its bytes on the way,
// and must read them all; if it fails, nothing is stored.
func (m *mirror) blob(ctx context.Context, d registry.Descriptor, read func(io.Reader) error) (storage.Blob, error) {
	if blob, ok := m.own[d.Digest]; ok && blob.Size == d.Size && m.opts.Store.CheckBlob(ctx, blob) == nil {
		if read == nil {
			return blob, nil
		}
		content, err := m.opts.Store.OpenBlob(ctx, blob)
		if err != nil {
			return blob, storeFailed(err)
		}
		defer content.Close()
		return blob, read(content)
	}
	content, err := m.remote.Blob(ctx, d)
	if err != nil {
		return storage.Blob{}, err
	}
	defer content.Close()
	blob, err := m.put(ctx, func(w io.Writer) error {
		if read != nil {
			return read(io.TeeReader(content, w))
		}
		_, err := io.Copy(w, content)
		return err
	})
	if err == nil {
		m.own[d.Digest] = blob
	}
	return blob, err
}

// copy stores an artifact and the signatures that were checked. stored holds
// the blob of the artifact's selected layer, which the caller has dealt with.
func (m *mirror) copy(ctx context.Context, a artifacts.OCIArtifact, stored storage.Blob, tag string, evidence []verify.Evidence) ([]catalog.Manifest, error) {
	m.own[a.Layer.Digest] = stored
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
			inspected, err := artifacts.InspectOCI(ctx, m.remote, manifest, "", m.opts.Limits)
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

// manifests stores manifests and their blobs. tag, if any, names the first. That
// one and its config are kept in the record, if they have at most inline bytes.
func (m *mirror) manifests(ctx context.Context, manifests []registry.Manifest, tag string, inline int64) ([]catalog.Manifest, error) {
	var stored []catalog.Manifest
	for _, manifest := range manifests {
		entry, err := m.manifest(ctx, manifest, inline)
		if err != nil {
			return nil, err
		}
		stored, inline = append(stored, entry), 0
	}
	if tag != "" {
		stored[0].Tags = []string{tag}
	}
	return stored, nil
}

func (m *mirror) manifest(ctx context.Context, manifest registry.Manifest, inline int64) (entry catalog.Manifest, err error) {
	entry = catalog.Manifest{MediaType: manifest.MediaType, Inline: map[string][]byte{}}
	if manifest.Subject != nil {
		entry.Subject, entry.Annotations = manifest.Subject.Digest, manifest.Annotations
		entry.ArtifactType = cmp.Or(manifest.ArtifactType, manifest.Config.MediaType)
	}
	keep := func(data []byte) storage.Blob {
		blob := storage.Blob{Digest: digest.FromBytes(data).String(), Size: int64(len(data))}
		entry.Inline[blob.Digest] = data
		return blob
	}

	parts := manifest.Layers
	switch config := manifest.Config; {
	case config.Digest == "": // an index has none
	case 0 < config.Size && config.Size <= inline:
		data, err := m.read(ctx, config)
		if err != nil {
			return entry, err
		}
		entry.Blobs = []storage.Blob{keep(data)}
	default:
		parts = append([]registry.Descriptor{config}, parts...)
	}
	for _, d := range parts {
		blob, err := m.blob(ctx, d, nil)
		if err != nil {
			return entry, err
		}
		entry.Blobs = append(entry.Blobs, blob)
	}
	if int64(len(manifest.Raw)) <= inline {
		entry.Blob = keep(manifest.Raw)
	} else {
		entry.Blob, err = m.putBytes(ctx, manifest.Raw)
	}
	return entry, err
}

// read returns the bytes of a small blob.
func (m *mirror) read(ctx context.Context, d registry.Descriptor) ([]byte, error) {
	if data := m.inline[d.Digest]; int64(len(data)) == d.Size {
		return data, nil
	}
	content, err := m.remote.Blob(ctx, d)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}
