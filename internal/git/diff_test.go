package git

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func TestDiffAgreesWithGit(t *testing.T) {
	repo := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "diff")
	random := rand.New(rand.NewPCG(3, 4))
	// Git sorts the directory "a" between the files "a.b" and "a0", and a file "a" before both.
	names := []string{"a", "a.b", "a0", "a-"}
	var script bytes.Buffer
	for range 40 {
		script.WriteString("commit refs/heads/main\ncommitter A <a@example.com> 1 +0000\ndata 1\nc\n")
		for range 4 {
			path := names[random.IntN(4)]
			for random.IntN(2) == 0 {
				path += "/" + names[random.IntN(4)]
			}
			switch mode := []string{"", "100644", "100755", "120000", "160000"}[random.IntN(5)]; mode {
			case "":
				fmt.Fprintf(&script, "D %s\n", path)
			case "160000":
				fmt.Fprintf(&script, "M %s %s %s\n", mode, strings.Repeat("1", 40), path)
			default:
				fmt.Fprintf(&script, "M %s inline %s\ndata 1\n%d\n", mode, path, random.IntN(2))
			}
		}
	}
	fastImport(t, repo, &script)
	repo.Commit(t, "main", "c", map[string]string{"x": "1", "y": "1", "z": "1"})

	err := withAncestry(t, newCache(t, ""), repo, []string{"main"}, func(a *Ancestry, tips []Hash) error {
		for h := tips[0]; !h.IsZero(); {
			c, _, err := a.Commit(t.Context(), h)
			var parent Commit
			if err == nil && len(c.Parents) > 0 {
				parent, _, err = a.Commit(t.Context(), c.Parents[0])
			}
			if err != nil {
				return err
			}
			differences, err := a.Repo.Diff(t.Context(), parent.Tree, c.Tree)
			if err != nil {
				return err
			}
			var got, want []string
			for _, d := range differences {
				modes := fmt.Sprintf(":%06o %06o", uint32(d.OldMode), uint32(d.NewMode))
				got = append(got, fmt.Sprintf("%s %s %s %s", modes, d.Old, d.New, d.Path))
			}
			for raw := range strings.Lines(repo.Git(t, "diff-tree", "-r", "--root", "--no-commit-id", h.String())) {
				want = append(want, strings.Join(slices.Delete(strings.Fields(raw), 4, 5), " "))
			}
			if !slices.Equal(got, want) {
				t.Errorf("commit %s changes\n%q, want\n%q", h, got, want)
			}
			h = parent.Hash
		}

		root, err := a.Repo.Root(tips[0])
		a.Repo.Limits.Files = 1
		_, tooMany := a.Repo.Diff(t.Context(), Hash{}, root)
		wantReason(t, tooMany, reason.GitTooLarge, "1 files")
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
