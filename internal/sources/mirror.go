package sources

import (
	"cmp"
	"context"
	"io"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/fetch"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/verify"
)

// mirror copies an upstream artifact into the store, unchanged, for the OCI endpoint.
type mirror struct {
	*job
	remote *registry.Remote
	// own holds the blobs that this object has fetched. No others are reused:
	// a manifest could otherwise obtain another tenant's bytes by naming them.
	own map[string]storage.Blob
}

func (j *job) mirror(remote *registry.Remote) *mirror {
	m := &mirror{job: j, remote: remote, own: map[string]storage.Blob{}}
	for i := range j.record.Versions {
		for _, blob := range j.record.Versions[i].Blobs() {
			m.own[blob.Digest] = blob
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
func (m *mirror) copy(ctx context.Context, a fetch.OCIArtifact, stored storage.Blob, tag string, evidence []verify.Evidence) ([]catalog.Manifest, error) {
	m.own[a.Layer.Digest] = stored
	manifests, err := m.manifests(ctx, a.Manifests, tag)
	if err != nil {
		return nil, err
	}
	for _, e := range evidence {
		for _, signature := range e.Signatures {
			manifest, err := m.remote.Manifest(ctx, signature.Digest)
			if err != nil {
				return nil, err
			}
			inspected, err := fetch.InspectOCI(ctx, m.remote, manifest, "", m.opts.Limits)
			if err != nil {
				return nil, err
			}
			copied, err := m.manifests(ctx, inspected.Manifests, signature.Tag)
			if err != nil {
				return nil, err
			}
			manifests = append(manifests, copied...)
		}
	}
	return manifests, nil
}

// manifests stores manifests and their blobs. tag, if any, names the first.
func (m *mirror) manifests(ctx context.Context, manifests []registry.Manifest, tag string) (stored []catalog.Manifest, err error) {
	for _, manifest := range manifests {
		entry := catalog.Manifest{MediaType: manifest.MediaType}
		if manifest.Subject != nil {
			entry.Subject, entry.Annotations = manifest.Subject.Digest, manifest.Annotations
			entry.ArtifactType = cmp.Or(manifest.ArtifactType, manifest.Config.MediaType)
		}
		for _, d := range append([]registry.Descriptor{manifest.Config}, manifest.Layers...) {
			if d.Digest == "" { // an index has no config
				continue
			}
			blob, err := m.blob(ctx, d, nil)
			if err != nil {
				return nil, err
			}
			entry.Blobs = append(entry.Blobs, blob)
		}
		if entry.Blob, err = m.putBytes(ctx, manifest.Raw); err != nil {
			return nil, err
		}
		stored = append(stored, entry)
	}
	if tag != "" {
		stored[0].Tags = []string{tag}
	}
	return stored, nil
}
