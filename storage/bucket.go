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
	"slices"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"golang.org/x/sync/semaphore"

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

	// versioned is set once the server has given a write a version ID, and
	// historyRefused while it does not let old versions be removed.
	versioned, historyRefused atomic.Bool

	probing *semaphore.Weighted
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
		probing:       semaphore.NewWeighted(1),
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

// upload writes an object, and returns its ETag.
func (s *bucket) upload(
	ctx context.Context, name string, content io.ReaderAt, size int64, o minio.PutObjectOptions,
) (string, error) {
	var info minio.UploadInfo
	send := func(ctx context.Context, dog watchdog) (err error) {
		// The server is silent while it joins the parts of a large upload.
		dog.patience += time.Duration(size>>24) * time.Second
		o.Progress = dog
		info, err = s.client.PutObject(ctx, s.name, s.prefix+name, io.NewSectionReader(content, 0, size), size, o)
		return err
	}
	if err := s.withRoom(ctx, name, func() error { return callPatiently(ctx, send) }); err != nil {
		return "", err
	}
	s.noteVersion(info.VersionID)
	s.tidy(ctx, name)
	return info.ETag, nil
}

// callPatiently outwaits Cloudflare R2, which takes one write of a key each
// second. The client's own retries come too soon for that.
func callPatiently(ctx context.Context, requests func(context.Context, watchdog) error) error {
	const tries = 3
	for try := 1; ; try++ {
		err := call(ctx, requests)
		if answerIn(err).StatusCode != http.StatusTooManyRequests || try == tries {
			return err
		}
		if err := sleep.Err(ctx, time.Second); err != nil {
			return err
		}
	}
}

// download hands an object's body to consume, and returns its ETag.
func (s *bucket) download(ctx context.Context, name string, consume func(io.Reader) error) (etag string, err error) {
	err = call(ctx, func(ctx context.Context, dog watchdog) error {
		core := minio.Core{Client: s.client}
		body, info, _, err := core.GetObject(ctx, s.name, s.prefix+name, minio.GetObjectOptions{})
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
	mayReviveMissing := !server.exact && version != ""
	if !server.honoured || mayReviveMissing {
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
	err = ignore(err, ErrNotFound)
	if err == nil && e.etag != version {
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
	send := func(ctx context.Context, _ watchdog) error {
		return s.client.RemoveObject(ctx, s.name, s.prefix+name, minio.RemoveObjectOptions{})
	}
	if err := s.withRoom(ctx, name, func() error { return call(ctx, send) }); err != nil {
		return ignore(err, ErrNotFound)
	}
	s.tidy(ctx, name)
	return nil
}

func (s *bucket) stat(ctx context.Context, name string) (fileInfo, error) {
	var info minio.ObjectInfo
	err := call(ctx, func(ctx context.Context, _ watchdog) (err error) {
		info, err = s.client.StatObject(ctx, s.name, s.prefix+name, minio.StatObjectOptions{})
		return err
	})
	return describe(name, info), err
}

func describe(name string, info minio.ObjectInfo) fileInfo {
	return fileInfo{name: name, size: info.Size, modified: info.LastModified, etag: info.ETag}
}

func (s *bucket) list(ctx context.Context, folder string) ([]fileInfo, error) {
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
func (s *bucket) entries(ctx context.Context, o minio.ListObjectsOptions, base string) ([]fileInfo, error) {
	var entries []fileInfo
	err := call(ctx, func(ctx context.Context, dog watchdog) error {
		for info := range s.client.ListObjectsIter(ctx, s.name, o) {
			if info.Err != nil {
				return info.Err
			}
			dog.timer.Reset(patience)
			name := strings.TrimPrefix(info.Key, base)
			entries = append(entries, describe(name, info))
		}
		return ctx.Err() // the iterator ends without an error when it is cancelled
	})
	return entries, err
}

func (s *bucket) spool(context.Context) (*os.File, error) { return s.cache.spool() }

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
	temporaries, err := oldTemporaries(ctx, s, before)
	if err != nil {
		return nil, err
	}
	uploads, err := s.oldUploads(ctx, before)
	if ignore(err, errors.ErrUnsupported) != nil {
		return nil, fmt.Errorf("list unfinished uploads: %w", err)
	}
	histories, err := s.oldHistories(ctx)
	return slices.Concat(temporaries, uploads, histories), err
}

// oldUploads reads one page: the next sweep takes the next.
func (s *bucket) oldUploads(ctx context.Context, before time.Time) ([]leftover, error) {
	core := minio.Core{Client: s.client}
	var page minio.ListMultipartUploadsResult
	err := call(ctx, func(ctx context.Context, _ watchdog) (err error) {
		page, err = core.ListMultipartUploads(ctx, s.name, s.prefix+blobFolder+"/", "", "", "", 1000)
		return err
	})
	var found []leftover
	for _, upload := range page.Uploads {
		if !upload.Initiated.Before(before) {
			continue
		}
		abort := func(ctx context.Context, _ watchdog) error {
			return core.AbortMultipartUpload(ctx, s.name, upload.Key, upload.UploadID)
		}
		name := strings.TrimPrefix(upload.Key, s.prefix) + " (unfinished upload)"
		found = append(found, leftover{name, func() error { return call(ctx, abort) }})
	}
	return found, err
}
