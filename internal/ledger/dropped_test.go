package ledger

import (
	"fmt"
	"testing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// Without filters, a file of an old commit comes only with that commit.
func TestHistoryIsReadAgainFromANewCache(t *testing.T) {
	repo := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "fleet")
	repo.Git(t, "config", "uploadpack.allowFilter", "false")
	for i := range 3 {
		marked := fmt.Sprintf(`image: r.example/web:1.0.%d # {"$imagepolicy": "apps:web"}`, i)
		repo.Commit(t, "main", "c", map[string]string{"a.yaml": marked + "\n", "b.yaml": marked + "\n\n"})
	}
	l := New(nil)
	for _, file := range []string{"a.yaml", "b.yaml"} {
		cache := git.NewCache(t.TempDir())
		place := Place{File: file, Policy: PolicyOf("ImagePolicy", "apps", "web")}
		err := cache.Use(t.Context(), gitremote.Remote{URL: repo.URL}, func(r *git.Repo) error {
			tip, err := r.Fetch(t.Context(), gitremote.Ref{Branch: "main"})
			if err != nil {
				return err
			}
			pasts := NewPasts(tip.Commit)
			reader := l.Reader(Branch{URL: repo.URL, Name: "main"}, r.Ancestry(tip), Author{})
			if err := reader.Extend(t.Context(), pasts, map[Place]bool{place: true}); err != nil {
				return err
			}
			if changes := pasts.Of(place).Changes; len(changes) != 2 {
				t.Errorf("%s has the changes %v", file, changes)
			}
			return nil
		})
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
		if err := cache.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
