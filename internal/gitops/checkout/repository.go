package checkout

import (
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/storage/filesystem"
)

// Repository reads a checkout's references and objects. It never writes, and is
// not safe for concurrent use. What it cannot find out is zero.
type Repository struct {
	Root string
	// HeadFile is rewritten when another branch is checked out.
	HeadFile string
	// Head is the commit that was checked out when the repository was opened.
	Head plumbing.Hash
	// Branches holds the branch that is checked out, and the one that it pulls from.
	// It is empty if the head is detached.
	Branches []string
	// Remotes are sorted by name, but origin is first.
	Remotes []Remote

	storage *filesystem.Storage
}

// Remote is a repository that a checkout fetches from.
type Remote struct{ Name, URL string }

// Open reads where the work tree at root stands.
func Open(root string) *Repository {
	own, shared := gitDirs(root)
	options := filesystem.Options{AlternatesFS: osfs.New("/")}
	r := &Repository{
		Root:     root,
		HeadFile: filepath.Join(own, "HEAD"),
		Head:     plumbing.NewHash(after("", own, "HEAD")),
		storage:  filesystem.NewStorageWithOptions(osfs.New(shared), cache.NewObjectLRU(16*cache.MiByte), options),
	}
	settings, err := config.ReadConfig(strings.NewReader(after("", shared, "config")))
	if err != nil {
		settings = config.NewConfig()
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Remotes)) {
		for _, url := range settings.Remotes[name].URLs {
			at := len(r.Remotes)
			if name == "origin" {
				at = 0
			}
			r.Remotes = slices.Insert(r.Remotes, at, Remote{name, url})
		}
	}
	branch := after("ref: refs/heads/", own, "HEAD")
	if branch == "" || branch == reftablePlaceholder {
		return r
	}
	r.Head = r.commitOf(plumbing.NewBranchReferenceName(branch))
	r.Branches = []string{branch}
	if tracked := settings.Branches[branch]; tracked != nil && tracked.Merge.IsBranch() {
		r.Branches = append(r.Branches, tracked.Merge.Short())
	}
	return r
}

func (r *Repository) commitOf(name plumbing.ReferenceName) plumbing.Hash {
	ref, err := r.storage.Reference(name)
	if err != nil {
		return plumbing.ZeroHash
	}
	return ref.Hash()
}

// Fetched returns where the checkout last saw a remote's branch.
func (r *Repository) Fetched(remote, branch string) plumbing.Hash {
	return r.commitOf(plumbing.NewRemoteReferenceName(remote, branch))
}

// FetchedAtHead returns the branches of a remote that were last seen at the head.
func (r *Repository) FetchedAtHead(remote string) (branches []string) {
	refs, err := r.storage.IterReferences()
	if err != nil {
		return nil
	}
	_ = refs.ForEach(func(ref *plumbing.Reference) error { // They are in memory.
		branch, isOfRemote := strings.CutPrefix(ref.Name().String(), "refs/remotes/"+remote+"/")
		if isOfRemote && ref.Type() == plumbing.HashReference && ref.Hash() == r.Head {
			branches = append(branches, branch)
		}
		return nil
	})
	return branches
}

// MergeBase returns the newest commit that the head shares with another. Unlike
// go-git's, it stops there, and takes the end of a shallow history for no fault.
func (r *Repository) MergeBase(other plumbing.Hash) plumbing.Hash {
	if other == r.Head || other.IsZero() {
		return other
	}
	const fromHead, fromOther = 1, 2
	reached := map[plumbing.Hash]int{}
	var newestFirst []*object.Commit
	reach := func(hash plumbing.Hash, from int) {
		if reached[hash]&from == from {
			return
		}
		reached[hash] |= from
		commit, err := object.GetCommit(r.storage, hash)
		if err != nil {
			return
		}
		isOlder := func(c *object.Commit) bool { return c.Committer.When.Before(commit.Committer.When) }
		at := slices.IndexFunc(newestFirst, isOlder)
		if at < 0 {
			at = len(newestFirst)
		}
		newestFirst = slices.Insert(newestFirst, at, commit)
	}
	reach(other, fromOther)
	if len(newestFirst) == 0 {
		return plumbing.ZeroHash
	}
	reach(r.Head, fromHead)
	for len(newestFirst) > 0 {
		commit := newestFirst[0]
		newestFirst = newestFirst[1:]
		if reached[commit.Hash] == fromHead|fromOther {
			return commit.Hash
		}
		for _, parent := range commit.ParentHashes {
			reach(parent, reached[commit.Hash])
		}
	}
	return plumbing.ZeroHash
}

// File is a file, a link or a submodule of a commit.
type File struct {
	Mode filemode.FileMode
	Hash plumbing.Hash
}

// Files returns a commit's files by their paths.
func (r *Repository) Files(commit plumbing.Hash) (map[string]File, error) {
	c, err := object.GetCommit(r.storage, commit)
	if err != nil {
		return nil, fmt.Errorf("commit %.7s of %s: %w", commit, r.Root, err)
	}
	files := map[string]File{}
	return files, r.addFiles(files, "", c.TreeHash)
}

func (r *Repository) addFiles(files map[string]File, prefix string, hash plumbing.Hash) error {
	tree, err := object.GetTree(r.storage, hash)
	if err != nil {
		return fmt.Errorf("tree %.7s of %s: %w", hash, r.Root, err)
	}
	for _, entry := range tree.Entries {
		if entry.Mode != filemode.Dir {
			files[prefix+entry.Name] = File{entry.Mode, entry.Hash}
		} else if err := r.addFiles(files, prefix+entry.Name+"/", entry.Hash); err != nil {
			return err
		}
	}
	return nil
}

// Blob opens a file's content. A partial clone may lack it.
func (r *Repository) Blob(hash plumbing.Hash) (content io.ReadCloser, size int64, err error) {
	blob, err := object.GetBlob(r.storage, hash)
	if err != nil {
		return nil, 0, err
	}
	content, err = blob.Reader()
	return content, blob.Size, err
}
