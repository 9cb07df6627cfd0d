package artifacts

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/tagtide/tagtide/artifacts/internal/ignore"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const parallelObjects = 16

// Bucket names objects on a server that speaks S3.
type Bucket struct {
	// Endpoint is host[:port].
	Endpoint, Name, Region string
	// Prefix keeps the keys that start with it. Files keep their whole key as path.
	Prefix string
	// Ignore holds gitignore rules, applied after those in the object
	// .sourceignore. A bucket has no built-in rules.
	Ignore    string
	PlainHTTP bool
	// Transport may be nil.
	Transport http.RoundTripper
	// Keys is asked for each request, so keys may be short-lived. Nil is anonymous.
	Keys   func(context.Context) (accessKey, secretKey, sessionToken string, err error)
	Limits Limits
}

// BucketListing is what a bucket held at one time.
type BucketListing struct {
	bucket  Bucket
	client  minio.Core
	keys    *bucketKeys
	objects []bucketObject // by key
	bytes   int64
	// ignoreFile is nil if there is none. As in Flux, it goes into the tree but not into the revision.
	ignoreFile []byte
}

// List lists the objects that the prefix and the ignore rules keep. It refuses a
// bucket that is past a limit before anything else is downloaded.
func (b Bucket) List(ctx context.Context) (*BucketListing, error) {
	l, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := l.readIgnoreFile(ctx)
	if err != nil {
		return nil, err
	}
	rules := &filter{builtIn: stored, last: ignore.Parse(b.Ignore)}
	options := minio.ListObjectsOptions{Prefix: b.Prefix, Recursive: true}
	for object := range l.client.ListObjectsIter(ctx, b.Name, options) {
		if object.Err != nil {
			return nil, b.unreadable(object.Err)
		}
		if strings.HasSuffix(object.Key, "/") || object.Key == sourceignore.IgnoreFile {
			continue
		}
		verdict, err := rules.judge(ctx, place{elements: elements(object.Key)}, false)
		if err == nil && !verdict.Ignored {
			err = l.add(bucketObject{key: object.Key, etag: object.ETag, size: object.Size})
		}
		if err != nil {
			return nil, err
		}
	}
	// The iterator just stops when its context ends, which would pass for a shorter list.
	if ctx.Err() != nil {
		return nil, b.unreadable(context.Cause(ctx))
	}
	slices.SortFunc(l.objects, func(a, b bucketObject) int { return strings.Compare(a.key, b.key) })
	return l, nil
}

// connect returns an empty listing, with its client.
func (b Bucket) connect(ctx context.Context) (*BucketListing, error) {
	options := &minio.Options{
		Secure: !b.PlainHTTP, Region: b.Region, Transport: b.Transport,
		MaxRetries: 1, // the transport retries
	}
	if b.Transport == nil {
		options.Transport = transport.Default()
	}
	keys := &bucketKeys{ctx, b.Keys}
	if b.Keys != nil {
		options.Creds = credentials.New(keys)
	}
	client, err := minio.New(b.Endpoint, options)
	if err != nil {
		return nil, reason.New(reason.BucketUnreadable, "endpoint %q: %v", transport.Redact(b.Endpoint), err).
			WithFix("write it as host[:port]").Err(err)
	}
	return &BucketListing{bucket: b, client: minio.Core{Client: client}, keys: keys}, nil
}

// add refuses an object that could not go into the artifact.
func (l *BucketListing) add(object bucketObject) error {
	name, err := localPath(pathOfKey(object.key))
	if err != nil {
		return err
	}
	l.objects = append(l.objects, object)
	subject, limits := fmt.Sprintf("bucket '%s'", l.bucket.Name), l.bucket.Limits
	return errors.Join(
		checkUnpackable(name),
		limits.checkFiles(len(l.objects), subject),
		limits.download().spend(&l.bytes, object.size, subject),
	)
}

// Len returns the number of objects.
func (l *BucketListing) Len() int { return len(l.objects) }

// Revision is Flux's: the SHA-256 of one line "<key> <etag>" for each object.
func (l *BucketListing) Revision() string {
	sum := digest.SHA256.Digester()
	for _, object := range l.objects {
		fmt.Fprintf(sum.Hash(), "%s %s\n", object.key, object.etag)
	}
	return sum.Digest().String()
}

// Download fetches the objects. Where one has changed or gone since it was
// listed, the listing follows, so that its revision describes the tree.
func (l *BucketListing) Download(ctx context.Context) (*Tree, error) {
	tree := NewTree(l.bucket.Limits)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelObjects)
	l.keys.ctx = ctx
	for i := range l.objects {
		group.Go(func() error {
			object, err := l.download(ctx, tree, l.objects[i])
			l.objects[i] = object
			return err
		})
	}
	err := group.Wait()
	if err == nil && l.ignoreFile != nil {
		file := &node{kind: regularFile, open: openBytes(l.ignoreFile), size: int64(len(l.ignoreFile))}
		err = tree.add(sourceignore.IgnoreFile, file)
	}
	if err != nil {
		tree.Close()
		return nil, err
	}
	l.objects = slices.DeleteFunc(l.objects, func(object bucketObject) bool { return object.key == "" })
	return tree, nil
}

func (b Bucket) unreadableObject(key string, err error) error {
	return b.unreadable(fmt.Errorf("object %q: %w", key, err))
}

func (b Bucket) unreadable(err error) error {
	cause := strings.TrimSuffix(transport.Redact(err.Error()), ".")
	why := reason.New(reason.BucketUnreadable, "bucket '%s' at %s: %s", b.Name, b.Endpoint, cause)
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		switch {
		case answer.Code == minio.NoSuchBucket:
			why = reason.New(reason.BucketUnreadable, "bucket '%s' not found at %s", b.Name, b.Endpoint).
				WithFix("check its name and region")
		case answer.StatusCode == http.StatusForbidden:
			why = why.WithFix("check the keys, and that they may list and read the bucket")
		}
	}
	return why.Err(err)
}

// bucketKeys is a minio credentials.Provider that caches nothing.
type bucketKeys struct {
	ctx context.Context // of the step under way; minio passes none
	get func(context.Context) (accessKey, secretKey, sessionToken string, err error)
}

func (k *bucketKeys) IsExpired() bool { return true }

func (k *bucketKeys) Retrieve() (v credentials.Value, err error) {
	v.SignerType = credentials.SignatureV4
	v.AccessKeyID, v.SecretAccessKey, v.SessionToken, err = k.get(k.ctx)
	return v, err
}

func (k *bucketKeys) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return k.Retrieve()
}
