package git

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// document is a file as a list of sections, which edits move about so that deltas copy out of order.
type document []string

func newSection(random *rand.Rand, lines int) string {
	var text strings.Builder
	for range lines {
		fmt.Fprintf(&text, "  key%d: value of a setting, %d\n", random.IntN(1000), random.IntN(1000))
	}
	return text.String()
}

func newDocument(random *rand.Rand, size int) (d document) {
	const sections, lineBytes = 40, 33
	for range sections {
		d = append(d, newSection(random, size/sections/lineBytes+1))
	}
	return d
}

func (d document) edited(random *rand.Rand) document {
	d = slices.Clone(d)
	for range 1 + random.IntN(3) {
		i, j := random.IntN(len(d)), random.IntN(len(d))
		switch random.IntN(3) {
		case 0:
			d[i], d[j] = d[j], d[i]
		case 1:
			d[i] = d[j] + newSection(random, 1)
		case 2:
			d[i] = newSection(random, 2) + d[i]
		}
	}
	return d
}

// grow adds commits to main: a few with large, similar files, and many with a
// small one. fast-import stores each file as a delta on the one before it.
func grow(t *testing.T, repo *testpeer.GitRepo, random *rand.Rand, large, small *document, smallEdits int) {
	var script bytes.Buffer
	if head := repo.Head(t, "main"); head != "" {
		fmt.Fprintf(&script, "reset refs/heads/main\nfrom %s\n", head)
	}
	commit := func(path string, d *document) {
		*d = d.edited(random)
		fmt.Fprint(&script, "commit refs/heads/main\ncommitter A <a@example.com> 1 +0000\ndata 1\nc\n")
		text := strings.Join(*d, "")
		fmt.Fprintf(&script, "M 100644 inline %s\ndata %d\n%s\n", path, len(text), text)
	}
	for _, environment := range random.Perm(3)[:2] {
		commit(fmt.Sprintf("rendered/%d.yaml", environment), large)
	}
	for range smallEdits {
		commit("values.yaml", small)
	}
	cmd := localgit.Command(repo.Dir, "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", "--depth=4095")
	cmd.Stdin = &script
	testpeer.Run(t, cmd)
}

// wantAsCatFile checks that every object that the revisions reach reads as git cat-file prints it.
func wantAsCatFile(t *testing.T, r *Repo, repo *testpeer.GitRepo, revisions ...string) error {
	list := localgit.Command(repo.Dir, "cat-file", "--batch")
	revList := append([]string{"rev-list", "--objects", "--no-object-names"}, revisions...)
	list.Stdin = strings.NewReader(repo.Git(t, revList...))
	for rest := testpeer.Run(t, list); rest != ""; {
		header, body, _ := strings.Cut(rest, "\n")
		var hash []byte
		var kind string
		var size int
		if _, err := fmt.Sscanf(header, "%x %s %d", &hash, &kind, &size); err != nil {
			return err
		}
		rest = body[size+1:]
		got, err := r.Raw(Hash(hash))
		if err != nil {
			return err
		}
		if string(got) != body[:size] {
			t.Errorf("%s reads otherwise", header)
		}
	}
	return nil
}

// rewriteCapabilities has the server hear other capabilities than those that were asked for.
func rewriteCapabilities(from, to string) testpeer.GitInterceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if len(body) > 4 {
			end, _ := strconv.ParseInt(string(body[:4]), 16, 32)
			body = append(appendLine(nil, strings.Replace(string(body[4:end]), from, to, 1)), body[end:]...)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.Header.Del("Git-Protocol") // version 0 has the capabilities in its first line
		next.ServeHTTP(w, r)
	}
}

func TestObjectsReadAsCatFilePrintsThem(t *testing.T) {
	for seed, capabilities := range []string{"ofs-delta", "ofs-delta thin-pack", "thin-pack"} {
		t.Run(capabilities, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 13))
			server := testpeer.StartGitHTTP(t, localgit.Options{})
			server.Intercept(rewriteCapabilities("ofs-delta", capabilities))
			repo, dir := server.Repo(t, "rendered"), t.TempDir()
			large, small := newDocument(random, 1_200_000+random.IntN(200_000)), newDocument(random, 3000)

			// Each use is of a cache that has just been opened, and must not have to start again.
			use := func(ref gitremote.Ref, revisions ...string) {
				t.Helper()
				cache := NewCache(dir)
				requests, _ := cost(server, func() {
					err := cache.Use(t.Context(), gitremote.Remote{URL: repo.URL}, func(r *Repo) error {
						_, err := r.Fetch(t.Context(), ref)
						if err == nil {
							err = wantAsCatFile(t, r, repo, revisions...)
						}
						if err != nil {
							t.Errorf("%+v: %v", ref, err)
						}
						return nil
					})
					if err != nil {
						t.Fatal(err)
					}
				})
				if ref == mainRef && requests != 2 {
					t.Errorf("a fetch took %d requests", requests)
				}
				if err := cache.Close(); err != nil {
					t.Fatal(err)
				}
			}
			grow(t, repo, random, &large, &small, 150)
			use(mainRef, "--max-count=1", "main")
			for round := range 2 {
				before := repo.Head(t, "main")
				grow(t, repo, random, &large, &small, 10)
				if round == 0 {
					repo.Git(t, "repack", "-adq", "--depth=4095")
				}
				use(mainRef, before+"..main")
			}
			first := repo.Git(t, "rev-list", "--max-parents=0", "main")
			use(gitremote.Ref{Commit: first, Branch: "main"}, "main")
		})
	}
}
