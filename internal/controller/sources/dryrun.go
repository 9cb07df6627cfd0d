package sources

import (
	"context"
	"io"

	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/storage"
)

// realStore is what a dry run reads, and never writes.
type realStore struct {
	store   *storage.Store
	catalog *catalog.Catalog
}

// copyRealVersion starts a dry run from the version that a real run would hold.
func (j *job) copyRealVersion(ctx context.Context) error {
	record, err := j.real.catalog.Get(ctx, j.run.Entry)
	if err != nil || record.Current() == nil {
		return err
	}
	for _, blob := range record.Current().Blobs() {
		err := j.copyRealBlob(ctx, blob)
		if isDamage(err) {
			return nil // a real run fetches it again too
		}
		if err != nil {
			return err
		}
	}
	j.record.Add(*record.Current())
	return nil
}

func (j *job) copyRealBlob(ctx context.Context, blob storage.Blob) error {
	content, err := j.real.store.OpenBlob(ctx, blob)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = j.opts.Store.PutBlob(ctx, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	return err
}
