package artifacts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/filemode"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// GitClient fetches commits into bare caches, so a later fetch costs only what
// is new. It is safe for concurrent use.
type GitClient struct{ cache *git.Cache }

// NewGitClient keeps its caches in dir, or in a temporary directory if that is empty.
func NewGitClient(dir string) *GitClient { return &GitClient{git.NewCache(dir)} }

// Close releases the caches.
func (c *GitClient) Close() error { return c.cache.Close() }

// GitRevision is what a reference points to.
type GitRevision struct {
	// Revision is Flux's, such as "main@sha1:…".
	Revision string
	// Name is the branch, tag or full reference, if one was asked for.
	Name string
	// Commit is a hash. So is Tag, for an annotated tag; otherwise it is empty.
	Commit, Tag string
}

// GitCommit is a fetched revision.
type GitCommit struct {
	GitRevision
	// RawCommit and RawTag are the objects as "git cat-file" prints them.
	RawCommit, RawTag []byte
}

// Subject returns the first line of the commit's message.
func (c GitCommit) Subject() string {
	_, message, _ := bytes.Cut(c.RawCommit, []byte("\n\n"))
	subject, _, _ := bytes.Cut(message, []byte("\n"))
	return string(subject)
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
func (c *GitClient) Resolve(ctx context.Context, remote gitremote.Remote, ref gitremote.Ref, limits Limits) (GitRevision, error) {
	var revision git.Revision
	err := c.use(ctx, remote, limits, func(repo *git.Repo) (err error) {
		revision, err = repo.Resolve(ctx, ref)
		return err
	})
	return revisionOf(revision), err
}

// Fetch returns the files of the commit that ref points to now. Symbolic links
// are dropped. Ignore rules are left to [Tree.Ignore].
func (c *GitClient) Fetch(ctx context.Context, remote gitremote.Remote, ref gitremote.Ref, o GitOptions) (*Tree, GitCommit, error) {
	w := &checkout{client: c, tree: newTree(o.Limits), options: o}
	for _, dir := range o.Sparse {
		w.sparse = append(w.sparse, strings.TrimLeft(strings.TrimPrefix(dir, "./"), "/"))
	}
	commit, err := w.fetch(ctx, remote, ref, root, 0)
	for _, dir := range w.sparse {
		if _, found := w.tree.entries[confined(dir)]; !found && err == nil {
			err = reason.New(reason.NoSuchPath, "sparse checkout dir '%s' does not exist in repository", dir).Err(nil)
		}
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

func revisionOf(r git.Revision) GitRevision {
	revision := GitRevision{Revision: r.String(), Name: r.Name, Commit: r.Commit.String()}
	if !r.Tag.IsZero() {
		revision.Tag = r.Tag.String()
	}
	return revision
}

// checkout fills one tree from a repository and its submodules.
type checkout struct {
	client  *GitClient
	tree    *Tree
	options GitOptions
	sparse  []string
}

// fetch adds a commit's files below dir. depth counts the repositories above it.
func (w *checkout) fetch(ctx context.Context, remote gitremote.Remote, ref gitremote.Ref, dir string, depth int) (GitCommit, error) {
	var (
		commit     GitCommit
		submodules []submodule
	)
	count, size := w.tree.count, w.tree.bytes
	err := w.client.use(ctx, remote, w.options.Limits, func(repo *git.Repo) error {
		w.tree.count, w.tree.bytes = count, size // a damaged cache starts this function again
		revision, err := repo.Fetch(ctx, ref)
		if err != nil {
			return err
		}
		if commit, err = readCommit(repo, revision); err != nil {
			return err
		}
		if depth == 0 && w.options.Check != nil {
			if err := w.options.Check(commit); err != nil {
				return err
			}
		}
		submodules, err = w.copyFiles(ctx, repo, revision.Commit, dir)
		return err
	})
	if err != nil {
		return GitCommit{}, err
	}
	for _, s := range submodules {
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
	commit.GitRevision = revisionOf(revision)
	if commit.RawCommit, err = repo.Raw(revision.Commit); err == nil && commit.Tag != "" {
		commit.RawTag, err = repo.Raw(revision.Tag)
	}
	return commit, err
}

// copyFiles returns the submodules that remain to be fetched.
func (w *checkout) copyFiles(ctx context.Context, repo *git.Repo, commit git.Hash, dir string) ([]submodule, error) {
	var (
		links      []git.Entry
		gitmodules git.Hash
	)
	err := repo.Walk(commit, func(e git.Entry) error {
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
		case e.Mode == filemode.Symlink:
			return w.tree.spend(name, 0)
		case e.Mode == filemode.Submodule:
			links = append(links, e)
			fallthrough
		case e.Mode == filemode.Dir:
			return w.tree.add(name, entry{})
		}
		content, size, err := repo.Blob(e.Hash)
		if err != nil {
			return err
		}
		defer content.Close()
		return w.tree.addFile(name, e.Mode == filemode.Executable, size, content)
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

// wants reports whether name lies in a sparse directory, or on the way to one.
func (w *checkout) wants(name string) bool {
	return len(w.sparse) == 0 || slices.ContainsFunc(w.sparse, func(dir string) bool {
		return dir == root || strings.HasPrefix(name, dir) || strings.HasPrefix(dir, name+"/")
	})
}
