package git

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/reason"
)

const (
	// maxWants keeps a request under the 1 MB that proxies often allow.
	maxWants = 16_000

	// cheapBytes is what [Repo.NeedIfCheap] may download, and maxCheapFiles among how many files.
	cheapBytes    = 2 << 20
	maxCheapFiles = 512
)

// errFilesRefused says that a server does not send the files that it left out. The cache
// is of no use then, which is why this counts as damage.
var errFilesRefused = fmt.Errorf("%w: the server does not send the files that it left out", errDamaged)

// MayLackFiles reports whether any fetch into the cache has left files out.
func (r *Repo) MayLackFiles() bool { return r.store.state.Partial }

// Need makes sure that the cache holds these files of commits that it has. It fetches
// those that it lacks together, under the limits of one fetch.
func (r *Repo) Need(ctx context.Context, blobs []Hash) error {
	var missing []Hash
	seen := map[Hash]bool{}
	for _, h := range blobs {
		if !seen[h] && !r.Has(h) {
			seen[h] = true
			missing = append(missing, h)
		}
	}
	if len(missing) > 0 && !r.store.state.Partial {
		return fmt.Errorf("%w: object %s is missing", errDamaged, missing[0])
	}
	limits := r.Limits
	before := r.store.total().Bytes
	for batch := range slices.Chunk(missing, maxWants) {
		limits.downloaded = r.store.total().Bytes - before
		if err := r.fetchFiles(ctx, batch, limits); err != nil {
			return err
		}
	}
	return nil
}

func (r *Repo) fetchFiles(ctx context.Context, blobs []Hash, limits Limits) error {
	asked := false
	fetch := func(s *session) error {
		asked = true
		return r.receive(s, fetchRequest{wants: blobs}, limits, true)
	}
	err := r.talk(ctx, fetch)
	if refusedRequest(err) {
		// One failure is not worth the cache. The advertisement shows whether the server is up.
		r.store.remember(uploadPack, nil)
		asked = false
		err = r.talk(ctx, fetch)
	}
	why, _ := reason.Of(err)
	switch {
	case asked && (why.Code == reason.GitFailed || why.Code == reason.GitLoginRefused):
		return fmt.Errorf("%w: %w", errFilesRefused, err)
	case err == nil && slices.ContainsFunc(blobs, func(h Hash) bool { return !r.Has(h) }):
		return errFilesRefused
	}
	return err
}

// NeedIfCheap fetches those of a commit's files, by path, that cost next to nothing: see [Repo.Has].
//
// A server tells no sizes, and filters only what it finds in a directory. So this asks for
// the root, less all that does not lie beside one of the files, with an equal share of
// cheapBytes as the limit for each file that can come.
func (r *Repo) NeedIfCheap(ctx context.Context, commit Hash, paths []string) error {
	if len(paths) == 0 || len(paths) > maxCheapFiles || r.store.state.Unfiltered {
		return nil
	}
	root, err := r.Root(commit)
	if err != nil {
		return err
	}
	cached, lacking, err := r.surroundings(commit, paths)
	if err != nil || lacking == 0 || lacking > maxCheapFiles || len(cached) > maxCheapFiles*4 {
		return err
	}
	request := fetchRequest{wants: []Hash{root}, haves: cached, filter: fmt.Sprint("blob:limit=", cheapBytes/lacking)}
	limits := r.Limits
	if limits.Download == 0 || limits.Download > 2*cheapBytes {
		limits.Download = 2 * cheapBytes // for a server that takes no notice of what we have
	}
	err = r.talk(ctx, func(s *session) error {
		if !s.canFilter() {
			return nil
		}
		return r.receive(s, request, limits, true)
	})
	why, _ := reason.Of(err)
	if why.Code == reason.GitFailed || why.Code == reason.GitLoginRefused || errors.Is(err, ErrTooLarge) {
		return nil
	}
	return err
}

// surroundings looks at the directories that lead to some paths. It returns the other directories
// and the cached files in them, and how many of their files are not cached.
func (r *Repo) surroundings(commit Hash, paths []string) (cached []string, lacking int, err error) {
	onTheWay := map[string]bool{}
	for _, p := range paths {
		for dir := path.Dir(p); dir != "."; dir = path.Dir(dir) {
			onTheWay[dir] = true
		}
	}
	err = r.Walk(commit, func(e TreeEntry) error {
		switch {
		case e.Mode == filemode.Submodule || onTheWay[e.Path]:
			return nil
		case r.Has(e.Hash):
			cached = append(cached, e.Hash.String())
			return fs.SkipDir
		}
		lacking++
		return nil
	})
	return cached, lacking, err
}
