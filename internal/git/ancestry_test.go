package git

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// eachServer runs a test against both versions of the protocol, with and without filters.
func eachServer(t *testing.T, test func(*testing.T, *testpeer.GitHTTP, *testpeer.GitRepo)) {
	for _, version := range []int{0, 2} {
		for _, filters := range []bool{true, false} {
			t.Run(fmt.Sprintf("version %d, filters %t", version, filters), func(t *testing.T) {
				server := testpeer.StartGitHTTP(t, localgit.Options{})
				server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
					if version == 0 {
						r.Header.Del("Git-Protocol")
					}
					next.ServeHTTP(w, r)
				})
				repo := server.Repo(t, "history")
				repo.Git(t, "config", "uploadpack.allowFilter", fmt.Sprint(filters))
				repo.Git(t, "config", "uploadpack.allowAnySHA1InWant", fmt.Sprint(filters))
				test(t, server, repo)
			})
		}
	}
}

func fastImport(t *testing.T, repo *testpeer.GitRepo, script *bytes.Buffer) {
	cmd := localgit.Command(repo.Dir, "fast-import", "--quiet")
	cmd.Stdin = script
	testpeer.Run(t, cmd)
}

// line gives main a history of so many commits, beside one large file that never changes.
func line(t *testing.T, repo *testpeer.GitRepo, commits int) {
	var script bytes.Buffer
	for i := range commits {
		fmt.Fprintf(&script, "commit refs/heads/main\ncommitter A <a@example.com> %d +0000\ndata 1\nc\n", 1000+i)
		fmt.Fprintf(&script, "M 100644 inline n\ndata 4\n%04d\n", i)
		if i == 0 {
			fmt.Fprintf(&script, "M 100644 inline large\ndata %d\n%s\n", 500_000, noise(1, 500_000))
		}
	}
	fastImport(t, repo, &script)
}

// withAncestry lends the history of some branches to f.
func withAncestry(
	t *testing.T, c *Cache, repo *testpeer.GitRepo, branches []string, f func(*Ancestry, []Hash) error,
) error {
	return c.Use(t.Context(), gitremote.Remote{URL: repo.URL}, func(r *Repo) error {
		a := r.Ancestry()
		var tips []Hash
		for _, branch := range branches {
			v, err := r.Fetch(t.Context(), gitremote.Ref{Branch: branch})
			if err != nil {
				return err
			}
			a.Add(v)
			tips = append(tips, v.Commit)
		}
		return f(a, tips)
	})
}

// countBack follows first parents for at most limit commits, and reads each one's tree.
func countBack(t *testing.T, a *Ancestry, h Hash, limit int) (count int, _ error) {
	for count < limit {
		c, found, err := a.Commit(t.Context(), h)
		if !found {
			return count, err
		}
		if _, err := a.Repo.Tree(c.Tree); err != nil {
			return count, err
		}
		count++
		if len(c.Parents) == 0 {
			break
		}
		h = c.Parents[0]
	}
	return count, nil
}

func TestDeepeningDownloadsNothingTwice(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testpeer.GitHTTP, repo *testpeer.GitRepo) {
		const commits = 700
		line(t, repo, commits)
		dir := t.TempDir()
		for _, limit := range []int{1, 10, 300, commits, commits} {
			cache, objects := NewCache(dir), 0
			err := withAncestry(t, cache, repo, []string{"main"}, func(a *Ancestry, tips []Hash) error {
				count, err := countBack(t, a, tips[0], limit)
				if count != limit {
					t.Errorf("%d of %d commits were read", count, limit)
				}
				objects = a.Repo.store.total().Objects
				return err
			})
			if err := errors.Join(err, cache.Close()); err != nil {
				t.Fatal(err)
			}
			const thinBases = 10
			if objects > 3*commits+thinBases || limit == 10 && objects > 3*firstDepth+thinBases {
				t.Errorf("after %d commits the cache has %d objects", limit, objects)
			}
		}
		if _, bytes := server.Traffic(); bytes > 800_000 {
			t.Errorf("%d bytes were moved", bytes)
		}
	})
}

func TestAncestryAgreesWithGit(t *testing.T) {
	eachServer(t, func(t *testing.T, _ *testpeer.GitHTTP, repo *testpeer.GitRepo) {
		random := rand.New(rand.NewPCG(1, 2))
		branches := []string{"main", "a", "b", "c", "unrelated"}
		var script bytes.Buffer
		last := map[string]int{}
		for mark := 1; mark <= 400; mark++ {
			branch, other := branches[random.IntN(5)], branches[random.IntN(4)]
			if mark == 1 {
				branch = "main"
			}
			fmt.Fprintf(&script, "commit refs/heads/%s\nmark :%d\n", branch, mark)
			fmt.Fprintf(&script, "committer A <a@example.com> %d +0000\ndata 1\nc\n", mark)
			switch {
			case branch == "unrelated" || mark == 1:
			case last[branch] == 0:
				fmt.Fprintf(&script, "from :%d\n", last["main"])
			case other != branch && last[other] > 0 && mark < 100 && random.IntN(4) == 0:
				fmt.Fprintf(&script, "merge :%d\n", last[other])
			}
			last[branch] = mark
		}
		fastImport(t, repo, &script)
		repo.Git(t, "branch", "merged", "main~66")

		for _, other := range append(branches, "merged") {
			// It fails if there is none.
			listed, _ := localgit.Repo{Dir: repo.Dir}.Git("merge-base", "--all", "main", other)
			bases := strings.Fields(listed)
			both := []string{"main", other}
			err := withAncestry(t, newCache(t, ""), repo, both, func(a *Ancestry, tips []Hash) error {
				base, errBase := a.MergeBase(t.Context(), tips[0], tips[1])
				if base.IsZero() != (len(bases) == 0) || !base.IsZero() && !slices.Contains(bases, base.String()) {
					t.Errorf("main and %s part at %s, want one of %v", other, base, bases)
				}
				contains, errContains := a.Contains(t.Context(), tips[0], tips[1])
				if contains != slices.Contains(bases, tips[1].String()) {
					t.Errorf("that main contains %s is not %t", other, contains)
				}
				return errors.Join(errBase, errContains)
			})
			if err != nil {
				t.Errorf("%s: %v", other, err)
			}
		}
	})
}

func TestHistoryOfARewrittenBranchIsNotTakenAsEnded(t *testing.T) {
	eachServer(t, func(t *testing.T, _ *testpeer.GitHTTP, repo *testpeer.GitRepo) {
		line(t, repo, 5)
		err := withAncestry(t, newCache(t, ""), repo, []string{"main"}, func(a *Ancestry, tips []Hash) error {
			repo.Git(t, "update-ref", "refs/heads/main", repo.Git(t, "commit-tree", "-m", "anew", "main^{tree}"))
			repo.Git(t, "gc", "--quiet", "--prune=now")
			_, err := countBack(t, a, tips[0], 5)
			return err
		})
		if !errors.Is(err, ErrMoved) {
			t.Errorf("got %v", err)
		}
	})
}

func TestHistoryEndsWhereAShallowServersDoes(t *testing.T) {
	eachServer(t, func(t *testing.T, _ *testpeer.GitHTTP, repo *testpeer.GitRepo) {
		line(t, repo, 10)
		cut := []byte(repo.Head(t, "main~3") + "\n")
		if err := os.WriteFile(filepath.Join(repo.Dir, "shallow"), cut, 0o600); err != nil {
			t.Fatal(err)
		}
		repo.Git(t, "gc", "--quiet", "--prune=now")
		err := withAncestry(t, newCache(t, ""), repo, []string{"main"}, func(a *Ancestry, tips []Hash) error {
			count, err := countBack(t, a, tips[0], 10)
			if count != 4 {
				t.Errorf("%d commits were read", count)
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestAReferenceThatWasNotAskedForIsNotAbsent(t *testing.T) {
	eachServer(t, func(t *testing.T, _ *testpeer.GitHTTP, repo *testpeer.GitRepo) {
		head := plumbing.NewHash(repo.Commit(t, "main", "c", map[string]string{"a": "1"}))
		for _, ref := range []string{"heads/auto-web", "heads/other", "pull/7/head"} {
			repo.Git(t, "update-ref", "refs/"+ref, "main")
		}
		err := withAncestry(t, newCache(t, ""), repo, []string{"main"}, func(a *Ancestry, _ []Hash) error {
			ctx, r := t.Context(), a.Repo
			other, errOther := r.Listed(ctx, Heads+"other")
			absent, errAbsent := r.Listed(ctx, Heads+"absent")
			branches, errBranches := r.ListedBranches(ctx, "auto")
			inReview, errReview := r.InReview(ctx, head)
			name, errName := r.DefaultBranch(ctx)
			if other.Commit != head || !absent.Commit.IsZero() {
				t.Errorf("got %v and %v", other, absent)
			}
			if !slices.Equal(branches, []string{"auto-web"}) || !inReview || name != "main" {
				t.Errorf("got %v, %v, %q", branches, inReview, name)
			}
			return errors.Join(errOther, errAbsent, errBranches, errReview, errName)
		})
		if err != nil {
			t.Error(err)
		}
	})
}
