package checkout_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
)

func TestCheckoutsOfEveryKind(t *testing.T) {
	testpeer.Need(t, "git")
	t.Chdir(t.TempDir())
	for _, line := range []string{
		"init --initial-branch=work main",
		"-C main commit --allow-empty -m first",
		"-C main remote add origin git@git.example:a/b.git",
		"-C main symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/trunk",
		"-C main sparse-checkout set apps",
		"-C main worktree add -b try ../linked",
		"-C main worktree add --detach ../detached",
		"init --initial-branch=main --separate-git-dir=elsewhere apart",
	} {
		testpeer.Run(t, localgit.Command(".", strings.Fields(line)...))
	}
	if err := os.MkdirAll(filepath.Join("main", "apps", "web"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(filepath.Join("main", "apps"), "link"); err != nil {
		t.Fatal(err)
	}
	const url = "ssh://git@git.example/a/b.git"
	for dir, want := range map[string]checkout.Info{
		"main":     {URL: url, Branch: "work", DefaultBranch: "trunk"},
		"link/web": {URL: url, Branch: "work", DefaultBranch: "trunk", Prefix: "apps/web"},
		"linked":   {URL: url, Branch: "try", DefaultBranch: "trunk"},
		"detached": {URL: url, Branch: "trunk", DefaultBranch: "trunk"},
		"apart":    {Branch: "main"},
	} {
		if got := checkout.Read(dir); got != want {
			t.Errorf("%s: %+v, want %+v", dir, got, want)
		}
	}
}
