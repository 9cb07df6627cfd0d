package branch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"sync"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
)

// blobs reads the contents of files for the loads of one use of Git, one at a time.
type blobs struct {
	// ctx is that of the use.
	ctx  context.Context
	repo *git.Repo
	// local, if set, is asked first.
	local *checkout.Repository
	// remote holds the files that may have to be fetched, and named the folders that will be read whole.
	remote files
	named  []string

	mu sync.Mutex
	// failure is the first. A load that has met it is void.
	failure error
}

// open keeps others waiting until the content is closed.
func (b *blobs) open(name string, hash git.Hash) (io.ReadCloser, int64, error) {
	b.mu.Lock()
	content, size, err := b.find(name, hash)
	if err != nil {
		b.failure = cmp.Or(b.failure, err)
		b.mu.Unlock()
		return nil, 0, err
	}
	return openBlob{content, b}, size, nil
}

func (b *blobs) find(name string, hash git.Hash) (io.ReadCloser, int64, error) {
	if b.failure != nil {
		return nil, 0, b.failure
	}
	if b.local != nil {
		if content, size, err := b.local.Blob(hash); err == nil {
			return content, size, nil
		}
	}
	if !b.repo.Has(hash) {
		if err := b.repo.Need(b.ctx, append(b.manifestsNear(name), hash)); err != nil {
			return nil, 0, err
		}
	}
	return b.repo.Blob(hash)
}

// manifestsNear returns those that are likely to be read with a file, so that one request
// brings them all: those of its named folder, or else of its folder at the top.
func (b *blobs) manifestsNear(name string) (near []git.Hash) {
	folder, _, _ := strings.Cut(name, "/")
	for _, named := range b.named {
		if isUnder(name, named) {
			folder = named
		}
	}
	for other, file := range b.remote {
		if other != name && file.Mode.IsFile() && isUnder(other, folder) && gitops.MayHoldObjects(path.Base(other)) {
			near = append(near, file.Hash)
		}
	}
	return near
}

func isUnder(name, folder string) bool { return folder == "." || strings.HasPrefix(name, folder+"/") }

type openBlob struct {
	content io.ReadCloser
	*blobs
}

func (o openBlob) Read(p []byte) (int, error) {
	n, err := o.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		o.failure = cmp.Or(o.failure, err)
	}
	return n, err
}

func (o openBlob) Close() error {
	defer o.mu.Unlock()
	return o.content.Close()
}

// filesAt lists a commit of the remote.
func filesAt(ctx context.Context, repo *git.Repo, commit git.Hash) (files, error) {
	root, err := repo.Root(commit)
	if err != nil {
		return nil, err
	}
	all, err := repo.Diff(ctx, git.Hash{}, root)
	found := make(files, len(all))
	for _, d := range all {
		found[d.Path] = checkout.File{Mode: d.NewMode, Hash: d.New}
	}
	return found, err
}
