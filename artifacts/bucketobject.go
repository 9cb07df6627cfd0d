package artifacts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/klauspost/compress/gzip"
	"github.com/minio/minio-go/v7"

	"github.com/tagtide/tagtide/artifacts/internal/ignore"
)

// bucketObject is an object as the listing describes it. Unlike the headers of a
// download, that is safe from proxies.
type bucketObject struct {
	key, etag string
	size      int64
}

func isNoSuchKey(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchKey }

// get asks for an object's bytes as they are stored. Left to itself, the client
// would unzip an object that is stored with "Content-Encoding: gzip".
func (l *BucketListing) get(ctx context.Context, key string) (io.ReadCloser, minio.ObjectInfo, http.Header, error) {
	var options minio.GetObjectOptions
	options.Set("Accept-Encoding", "identity")
	body, info, header, err := l.client.GetObject(ctx, l.bucket.Name, key, options)
	if err != nil || header.Get("X-Goog-Stored-Content-Encoding") != "gzip" || isZipped(header) {
		return body, info, header, err
	}
	// Google Cloud Storage unzips such an object for a client that does not ask for gzip.
	body.Close()
	options.Set("Accept-Encoding", "gzip")
	return l.client.GetObject(ctx, l.bucket.Name, key, options)
}

func isZipped(header http.Header) bool { return header.Get("Content-Encoding") == "gzip" }

// download adds an object to the tree and returns what it was, or the zero value if it has gone.
func (l *BucketListing) download(ctx context.Context, tree *Tree, listed bucketObject) (bucketObject, error) {
	body, info, _, err := l.get(ctx, listed.key)
	if isNoSuchKey(err) {
		return bucketObject{}, nil
	}
	if err != nil {
		return listed, l.bucket.unreadableObject(listed.key, err)
	}
	defer body.Close()
	object, err := l.identify(ctx, listed, info)
	if err != nil {
		return listed, l.bucket.unreadableObject(listed.key, err)
	}
	file := node{size: object.size, origin: fmt.Sprintf("object %q", object.key)}
	if err := tree.addFile(ctx, pathOfKey(object.key), file, body); err != nil {
		return listed, err
	}
	if extra, _ := io.CopyN(io.Discard, body, 1); extra > 0 {
		return listed, l.bucket.unreadableObject(listed.key, errAltered)
	}
	return object, nil
}

var errAltered = errors.New("it does not arrive with its listed size; check that no proxy compresses or unzips it")

// identify returns the listing's entry for the bytes that an answer carries.
func (l *BucketListing) identify(
	ctx context.Context, listed bucketObject, answer minio.ObjectInfo,
) (bucketObject, error) {
	object, etag := listed, strings.TrimPrefix(answer.ETag, `W/"`) // minio-go strips only a plain quote
	if etag != listed.etag {
		// Either the object has changed, or a proxy has put in an ETag of its own.
		var err error
		object, err = l.listAgain(ctx, listed.key)
		if err != nil {
			return listed, err
		}
		if object != listed && object.etag != etag {
			return listed, errors.New("it is changing while it is read")
		}
	}
	if answer.Size >= 0 && answer.Size != object.size {
		return listed, errAltered
	}
	return object, nil
}

// listAgain returns the zero value for an object that has gone.
func (l *BucketListing) listAgain(ctx context.Context, key string) (bucketObject, error) {
	var found minio.ObjectInfo
	options := minio.ListObjectsOptions{Prefix: key, Recursive: true, MaxKeys: 1}
	for found = range l.client.ListObjectsIter(ctx, l.bucket.Name, options) {
		break // a key comes before all that start with it
	}
	if found.Err != nil || found.Key != key {
		return bucketObject{}, found.Err
	}
	return bucketObject{key: key, etag: found.ETag, size: found.Size}, nil
}

func pathOfKey(key string) string { return strings.TrimLeft(key, "/") }

// readIgnoreFile keeps the object .sourceignore, if there is one, and returns its rules.
func (l *BucketListing) readIgnoreFile(ctx context.Context) (*ignore.Rules, error) {
	body, _, header, err := l.get(ctx, sourceignore.IgnoreFile)
	if isNoSuchKey(err) {
		return ignore.Parse(""), nil
	}
	if err != nil {
		return nil, l.bucket.unreadableObject(sourceignore.IgnoreFile, err)
	}
	defer body.Close()
	l.ignoreFile, err = l.readRules(body)
	if err != nil || !isZipped(header) {
		return ignore.Parse(string(l.ignoreFile)), err
	}
	plain, err := gzip.NewReader(bytes.NewReader(l.ignoreFile))
	if err != nil {
		return nil, l.bucket.unreadableObject(sourceignore.IgnoreFile, err)
	}
	text, err := l.readRules(plain)
	return ignore.Parse(string(text)), err
}

func (l *BucketListing) readRules(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxIgnoreFile+1))
	if err != nil {
		return nil, l.bucket.unreadableObject(sourceignore.IgnoreFile, err)
	}
	if len(text) > maxIgnoreFile {
		return nil, fileTooLarge(sourceignore.IgnoreFile, maxIgnoreFile)
	}
	return text, nil
}
