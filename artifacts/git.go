package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// GitClient fetches commits into bare caches, so a later fetch costs only what
// is new. It is safe for concurrent use.
type GitClient struct{ cache *git.Cache }

// NewGitClient keeps its caches in dir, or in a temporary directory if that is empty.
// Within a process, all who are given one directory share what is fetched.
func NewGitClient(dir string) *GitClient { return &GitClient{git.SharedCache(dir)} }

// Close releases the caches.
func (c *GitClient) Close() error { return c.cache.Close() }

// GitCommit is what a reference points to.
type GitCommit struct {
	// Revision is Flux's, such as "main@sha1:…".
	Revision string
	// Name is the branch, tag or full reference, if one was asked for.
	Name string
	// Commit is a hash. So is Tag, for an annotated tag; otherwise it is empty.
	Commit, Tag string
	// RawCommit and RawTag are the objects as "git cat-file" prints them, once they are fetched.
	RawCommit, RawTag []byte
}

// GitOptions select what of a commit goes into the tree.
type GitOptions struct {
	// Sparse lists the directories to keep; none keeps everything. As in Flux, each
	// is a prefix: "apps/web" keeps apps/website too, and "apps/web/" does not.
	Sparse []string
	// Submodules are fetched too. The login goes only to those on the same host.
	Submodules bool
	// Check may refuse the commit before any of its files is read.
	Check  func(GitCommit) error
	Limits Limits
}

// Resolve asks the remote what ref points to, without fetching it where that can be avoided.
func (c *GitClient) Resolve(
	ctx context.Context, remote gitremote.Remote, ref gitremote.Ref, limits Limits,
) (GitCommit, error) {
	var revision git.Revision
	err := c.use(ctx, remote, limits, func(repo *git.Repo) (err error) {
		revision, err = repo.Resolve(ctx, ref)
		return err
	})
	return commitOf(revision), err
}

// Fetch returns the files of the commit that ref points to now. Symbolic links
// and ignore rules are left to [Tree.Filter].
func (c *GitClient) Fetch(
	ctx context.Context, remote gitremote.Remote, ref gitremote.Ref, o GitOptions,
) (*Tree, GitCommit, error) {
	w := &checkout{client: c, tree: NewTree(o.Limits), options: o}
	for _, dir := range o.Sparse {
		w.sparse = append(w.sparse, strings.TrimLeft(strings.TrimPrefix(dir, "./"), "/"))
	}
	commit, err := w.fetch(ctx, remote, ref, root, 0)
	if err == nil {
		err = w.checkSparse()
	}
	if err != nil {
		w.tree.Close()
		return nil, GitCommit{}, err
	}
	return w.tree, commit, nil
}

func (c *GitClient) use(ctx context.Context, remote gitremote.Remote, limits Limits, f func(*git.Repo) error) error {
	err := c.cache.Use(ctx, remote, func(repo *git.Repo) error {
		repo.Limits = git.Limits{Download: limits.download().max, Unpacked: limits.unpacked().max, Files: limits.Files}
		return f(repo)
	})
	if why, ok := reason.Of(err); ok && errors.Is(err, git.ErrTooLarge) {
		why.Code = reason.ArtifactTooLarge
		return why.Err(err)
	}
	return err
}

func commitOf(r git.Revision) GitCommit {
	revision := GitCommit{Revision: r.String(), Name: r.Name, Commit: r.Commit.String()}
	if !r.Tag.IsZero() {
		revision.Tag = r.Tag.String()
	}
	return revision
}

var errCheckoutTimeout = errors.New("timed out while reading the commit's files; allow more time")

// checkout fills one tree from a repository and its submodules.
type checkout struct {
	client  *GitClient
	tree    *Tree
	options GitOptions
	sparse  []string
}

// fetch adds a commit's files below dir. depth counts the repositories above it.
func (w *checkout) fetch(
	ctx context.Context, remote gitremote.Remote, ref gitremote.Ref, dir string, depth int,
) (GitCommit, error) {
	var (
		commit     GitCommit
		submodules []submodule
	)
	count, size := w.tree.count, w.tree.bytes
	err := w.client.use(ctx, remote, w.options.Limits, func(repo *git.Repo) error {
		w.tree.count, w.tree.bytes = count, size // a damaged cache starts this function again
		if len(w.sparse) == 0 {
			repo.Files = git.AllFiles
		}
		revision, err := repo.Fetch(ctx, ref)
		if err != nil {
			return err
		}
		commit, err = readCommit(repo, revision)
		if err != nil {
			return err
		}
		if depth == 0 && w.options.Check != nil {
			if err := w.options.Check(commit); err != nil {
				return err
			}
		}
		if err := w.fetchFiles(ctx, repo, revision.Commit, dir); err != nil {
			return err
		}
		step, cancel := context.WithTimeoutCause(ctx, cmp.Or(remote.Timeout, time.Minute), errCheckoutTimeout)
		defer cancel()
		submodules, err = w.copyFiles(step, repo, revision.Commit, dir)
		return err
	})
	if err != nil {
		return GitCommit{}, err
	}
	for _, s := range submodules {
		w.tree.find(s.path).why = ""
		child, err := s.remote(remote, depth)
		if err == nil {
			_, err = w.fetch(ctx, child, gitremote.Ref{Commit: s.commit}, s.path, depth+1)
		}
		if err != nil {
			return GitCommit{}, fmt.Errorf("submodule %q: %w", s.path, err)
		}
	}
	return commit, nil
}

func readCommit(repo *git.Repo, revision git.Revision) (commit GitCommit, err error) {
	commit = commitOf(revision)
	commit.RawCommit, err = repo.Raw(revision.Commit)
	if err == nil && commit.Tag != "" {
		commit.RawTag, err = repo.Raw(revision.Tag)
	}
	return commit, err
}

// fetchFiles brings, all at once, the wanted files that the cache lacks.
func (w *checkout) fetchFiles(ctx context.Context, repo *git.Repo, commit git.Hash, dir string) error {
	if !repo.MayLackFiles() {
		return nil
	}
	var blobs []git.Hash
	count := 0
	err := repo.Walk(commit, func(e git.TreeEntry) error {
		if !w.wants(path.Join(dir, e.Path)) {
			return fs.SkipDir
		}
		count++
		if e.Mode != filemode.Dir && e.Mode != filemode.Submodule {
			blobs = append(blobs, e.Hash)
		}
		return w.options.Limits.checkFiles(count, "the artifact")
	})
	if err != nil {
		return err
	}
	return repo.Need(ctx, blobs)
}

// copyFiles returns the submodules that remain to be fetched.
func (w *checkout) copyFiles(ctx context.Context, repo *git.Repo, commit git.Hash, dir string) ([]submodule, error) {
	var (
		links      []git.TreeEntry
		gitmodules git.Hash
	)
	err := repo.Walk(commit, func(e git.TreeEntry) error {
		if e.Path == ".gitmodules" {
			gitmodules = e.Hash
		}
		if _, err := localPath(e.Path); err != nil {
			return err
		}
		name := path.Join(dir, e.Path)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !w.wants(name) && e.Mode == filemode.Dir:
			return fs.SkipDir
		case !w.wants(name):
			return nil
		case e.Mode == filemode.Submodule:
			links = append(links, e)
		}
		return w.copyEntry(ctx, repo, name, e)
	})
	if err != nil || !w.options.Submodules || len(links) == 0 || gitmodules.IsZero() {
		return nil, err
	}
	text, err := repo.Raw(gitmodules)
	if err != nil {
		return nil, err
	}
	return parseSubmodules(text, links, dir)
}

func (w *checkout) copyEntry(ctx context.Context, repo *git.Repo, name string, e git.TreeEntry) error {
	switch e.Mode {
	case filemode.Dir:
		return w.tree.add(name, newDirectory())
	case filemode.Submodule:
		return w.tree.add(name, w.unfetchedSubmodule())
	}
	content, size, err := repo.Blob(e.Hash)
	if err != nil {
		return err
	}
	defer content.Close()
	if e.Mode != filemode.Symlink {
		return w.tree.addFile(ctx, name, node{size: size, executable: e.Mode == filemode.Executable}, content)
	}
	target, err := io.ReadAll(io.LimitReader(content, maxLinkBytes+1))
	if err != nil {
		return err
	}
	return w.tree.add(name, newLink(string(target)))
}

// unfetchedSubmodule returns the empty directory that Git leaves, with the reason why it may stay so.
func (w *checkout) unfetchedSubmodule() *node {
	dir := newDirectory()
	dir.why = "a submodule, which is fetched only with recurseSubmodules"
	if w.options.Submodules {
		dir.why = "a submodule that .gitmodules does not list, or lists with update = none"
	}
	return dir
}

func (w *checkout) checkSparse() error {
	for _, dir := range w.sparse {
		name := confined(dir)
		if w.tree.find(name) == nil || w.tree.find(path.Dir(name)).isMissing() {
			return reason.New(reason.NoSuchPath, "sparse checkout dir '%s' does not exist in repository", dir).Err(nil)
		}
	}
	return nil
}

// wants reports whether name lies in a sparse directory, or on the way to one.
func (w *checkout) wants(name string) bool {
	return len(w.sparse) == 0 || slices.ContainsFunc(w.sparse, func(dir string) bool {
		return dir == root || strings.HasPrefix(name, dir) || strings.HasPrefix(dir, name+"/")
	})
}
