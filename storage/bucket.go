package storage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tagtide/tagtide/internal/support/sleep"
)

// bucket keeps a store on S3, with a cache of blobs on a local disk.
type bucket struct {
	client        *minio.Client
	transport     *http.Transport
	name, prefix  string
	leaseDuration time.Duration
	cache         *cache
	// etags holds the ETag that each blob had when its bytes were last hashed.
	etags *lru.Cache[Blob, string]

	// spareTerm is that of a lease which this process no longer holds or asks for.
	spareTerm atomic.Pointer[string]

	probing keyLocks
	probed  *conditions // guarded by probing
}

func openBucket(ctx context.Context, location, instance string, o Options) (*bucket, error) {
	name, prefix, _ := strings.Cut(location, "/")
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return nil, err
	}
	client, transport, err := newS3Client(ctx)
	if err != nil {
		return nil, err
	}
	if o.ReadOnly {
		o.CacheDir = ""
	}
	return &bucket{
		client:        client,
		transport:     transport,
		name:          name,
		prefix:        path.Join("/", prefix, instance)[1:] + "/",
		leaseDuration: cmp.Or(o.leaseDuration, 15*time.Second),
		cache:         newCache(o.CacheDir, cmp.Or(o.CacheBytes, 2<<30)),
		etags:         newMemo[string](),
	}, nil
}

func (s *bucket) close() error {
	s.transport.CloseIdleConnections()
	return s.cache.close()
}

func ifVersion(version string) minio.PutObjectOptions {
	var o minio.PutObjectOptions
	if version == "" {
		o.SetMatchETagExcept("*")
	} else {
		o.SetMatchETag(version)
	}
	return o
}

func (s *bucket) put(ctx context.Context, name string, data []byte, o minio.PutObjectOptions) (string, error) {
	o.DisableMultipart = true // a multipart upload would lose the condition
	etag, err := s.upload(ctx, name, bytes.NewReader(data), int64(len(data)), o)
	if errors.Is(err, ErrNotFound) {
		err = ErrConflict
	}
	return etag, err
}

// upload outwaits Cloudflare R2, which takes one write of a key each second. The
// client's own retries come too soon for that.
func (s *bucket) upload(ctx context.Context, name string, content io.ReaderAt, size int64, o minio.PutObjectOptions) (string, error) {
	const tries = 3
	for try := 1; ; try++ {
		var info minio.UploadInfo
		err := call(ctx, func(ctx context.Context, dog watchdog) (err error) {
			// The server is silent while it joins the parts of a large upload.
			dog.patience += time.Duration(size>>24) * time.Second
			o.Progress = dog
			info, err = s.client.PutObject(ctx, s.name, s.prefix+name, io.NewSectionReader(content, 0, size), size, o)
			return err
		})
		if answer, _ := errors.AsType[minio.ErrorResponse](err); answer.StatusCode != http.StatusTooManyRequests || try == tries {
			return info.ETag, err
		}
		if err := sleep.Err(ctx, time.Second); err != nil {
			return "", err
		}
	}
}

// download hands an object's body to consume, and returns its ETag.
func (s *bucket) download(ctx context.Context, name string, consume func(io.Reader) error) (etag string, err error) {
	err = call(ctx, func(ctx context.Context, dog watchdog) error {
		body, info, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.name, s.prefix+name, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		etag = info.ETag
		return consume(io.TeeReader(body, dog))
	})
	return etag, err
}

func (s *bucket) read(ctx context.Context, name string) (data []byte, version string, err error) {
	version, err = s.download(ctx, name, func(r io.Reader) (err error) {
		data, err = io.ReadAll(r)
		return err
	})
	return data, version, err
}

func (s *bucket) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	server, err := s.conditions(ctx)
	if err != nil {
		return "", err
	}
	if !server.honoured || !server.exact && version != "" {
		if err := s.isAt(ctx, name, version); err != nil {
			return "", err
		}
	}
	if !server.honoured {
		return s.put(ctx, name, data, minio.PutObjectOptions{})
	}
	etag, err := s.put(ctx, name, data, ifVersion(version))
	if errors.Is(err, ErrConflict) {
		// A request that is repeated after a lost answer conflicts with itself.
		if stored, etag, err := s.read(ctx, name); err == nil && bytes.Equal(stored, data) {
			return etag, nil
		}
	}
	return etag, err
}

// isAt fails with ErrConflict unless the object has the given version.
func (s *bucket) isAt(ctx context.Context, name, version string) error {
	e, err := s.stat(ctx, name)
	if err = ignore(err, ErrNotFound); err == nil && e.etag != version {
		return ErrConflict
	}
	return err
}

// remove compares first and deletes second: few servers have conditional deletes.
func (s *bucket) remove(ctx context.Context, name, version string) error {
	if version != "" {
		e, err := s.stat(ctx, name)
		if err != nil {
			return ignore(err, ErrNotFound)
		}
		if e.etag != version {
			return ErrConflict
		}
	}
	return ignore(call(ctx, func(ctx context.Context, _ watchdog) error {
		return s.client.RemoveObject(ctx, s.name, s.prefix+name, minio.RemoveObjectOptions{})
	}), ErrNotFound)
}

func (s *bucket) stat(ctx context.Context, name string) (entry, error) {
	var info minio.ObjectInfo
	err := call(ctx, func(ctx context.Context, _ watchdog) (err error) {
		info, err = s.client.StatObject(ctx, s.name, s.prefix+name, minio.StatObjectOptions{})
		return err
	})
	return entry{name: name, size: info.Size, modified: info.LastModified, etag: info.ETag}, err
}

func (s *bucket) list(ctx context.Context, folder string) ([]entry, error) {
	return s.entries(ctx, minio.ListObjectsOptions{Prefix: s.prefix + folder + "/", Recursive: true}, s.prefix)
}

func (s *bucket) neighbours(ctx context.Context) ([]string, error) {
	parent, _ := path.Split(strings.TrimSuffix(s.prefix, "/"))
	entries, err := s.entries(ctx, minio.ListObjectsOptions{Prefix: parent}, parent)
	var names []string
	for _, e := range entries {
		if name, isFolder := strings.CutSuffix(e.name, "/"); isFolder && name != "" {
			names = append(names, name)
		}
	}
	return names, err
}

// entries returns a listing, with names relative to base.
func (s *bucket) entries(ctx context.Context, o minio.ListObjectsOptions, base string) ([]entry, error) {
	var entries []entry
	err := call(ctx, func(ctx context.Context, dog watchdog) error {
		for info := range s.client.ListObjectsIter(ctx, s.name, o) {
			if info.Err != nil {
				return info.Err
			}
			dog.timer.Reset(patience)
			entries = append(entries, entry{name: strings.TrimPrefix(info.Key, base), size: info.Size, modified: info.LastModified, etag: info.ETag})
		}
		return ctx.Err() // the iterator ends without an error when it is cancelled
	})
	return entries, err
}

func (s *bucket) spool() (*os.File, error) { return s.cache.spool() }

func (s *bucket) publish(ctx context.Context, f *os.File, b Blob) error {
	etag, err := s.upload(ctx, b.name(), f, b.Size, minio.PutObjectOptions{})
	if err != nil {
		return err
	}
	s.etags.Add(b, etag)
	return s.cache.add(f, b)
}

func (s *bucket) open(ctx context.Context, b Blob) (*os.File, error) {
	return s.cache.open(ctx, b, func(w io.Writer) error { return s.copyBlob(ctx, w, b) })
}

func (s *bucket) check(ctx context.Context, b Blob, afresh bool) error {
	if etag, known := s.etags.Get(b); known && !afresh {
		if err := s.isAt(ctx, b.name(), etag); !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return s.copyBlob(ctx, io.Discard, b)
}

func (s *bucket) copyBlob(ctx context.Context, w io.Writer, b Blob) error {
	etag, err := s.download(ctx, b.name(), func(r io.Reader) error { return copyChecked(w, r, b) })
	if err != nil {
		s.etags.Remove(b)
		return err
	}
	s.etags.Add(b, etag)
	return nil
}

func (s *bucket) leftovers(ctx context.Context, before time.Time) ([]leftover, error) {
	found, err := oldTemporaries(ctx, s, before)
	if err != nil {
		return nil, err
	}
	err = call(ctx, func(listing context.Context, _ watchdog) error {
		// One page is enough: the next sweep takes the next.
		core := minio.Core{Client: s.client}
		page, err := core.ListMultipartUploads(listing, s.name, s.prefix+blobFolder+"/", "", "", "", 1000)
		for _, upload := range page.Uploads {
			if upload.Initiated.Before(before) {
				found = append(found, leftover{strings.TrimPrefix(upload.Key, s.prefix) + " (unfinished upload)", func() error {
					return call(ctx, func(ctx context.Context, _ watchdog) error {
						return core.AbortMultipartUpload(ctx, s.name, upload.Key, upload.UploadID)
					})
				}})
			}
		}
		return err
	})
	if err = ignore(err, errors.ErrUnsupported); err != nil {
		return nil, fmt.Errorf("list unfinished uploads: %w", err)
	}
	return found, nil
}
