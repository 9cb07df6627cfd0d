package automation_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

// noise returns text that does not compress.
func noise(seed, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return string(data)
}

// useCache stands for a new process on a cache folder.
func (f *fixture) useCache(o automation.Options) {
	f.must(f.updater.Close())
	u := automation.New(o)
	f.Cleanup(func() { f.must(u.Close()) })
	f.updater = u
}

// downloaded returns the size of the packs in a cache, which are kept as they came.
func downloaded(t testing.TB, dir string) (size int) {
	packs, _ := filepath.Glob(filepath.Join(dir, "*", "objects", "*.pack"))
	for _, pack := range packs {
		info, err := os.Stat(pack)
		if err != nil {
			t.Fatal(err)
		}
		size += int(info.Size())
	}
	return size
}

func (f *fixture) cost(work func()) (requests, bytes int64) {
	requests0, bytes0 := f.server.Traffic()
	work()
	requests, bytes = f.server.Traffic()
	return requests - requests0, bytes - bytes0
}

func speakVersion0(w http.ResponseWriter, r *http.Request, next http.Handler) {
	r.Header.Del("Git-Protocol")
	next.ServeHTTP(w, r)
}

// refuseFiles refuses a fetch that names no commit, which is one that has no depth and no haves.
func refuseFiles(w http.ResponseWriter, r *http.Request, next http.Handler) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	has := func(word string) bool { return bytes.Contains(body, []byte(word)) }
	if has("want ") && !has("deepen ") && !has("have ") {
		http.Error(w, "not our ref", http.StatusBadRequest)
		return
	}
	next.ServeHTTP(w, r)
}

func overHTTP(intercept testpeer.GitInterceptor, settings ...string) func(*testing.T) *fixture {
	return func(t *testing.T) *fixture {
		f := newFixture(t)
		f.server.Intercept(intercept)
		for setting := range slices.Chunk(settings, 2) {
			f.repo.Git(t, "config", setting[0], setting[1])
		}
		return f
	}
}

func overSSH(options ...string) func(*testing.T) *fixture {
	return func(t *testing.T) *fixture {
		server := testpeer.StartSSHD(t, options...)
		f := fixtureOn(t, server.Repo(t, "fleet"))
		f.job.Remote.SSH = &gitremote.SSHKey{PrivateKey: server.PrivateKey, KnownHosts: server.KnownHosts}
		return f
	}
}

func onGitea(t *testing.T) *fixture {
	server := testpeer.StartGitea(t)
	f := fixtureOn(t, server.Repo(t, "fleet"))
	f.job.Remote.Login = func(context.Context) (gitremote.Login, error) {
		return gitremote.Login{Username: server.User, Password: server.Token}, nil
	}
	return f
}

func deadFiles(r automation.Result) (files []string) {
	for _, o := range r.Outcomes {
		if o.Code == reason.OutsideUpdatePath {
			files = append(files, o.File)
		}
	}
	return files
}

func TestFilesOutsideThePathStayOnTheServer(t *testing.T) {
	const large = 3 << 20
	for name, server := range map[string]struct {
		start   func(*testing.T) *fixture
		filters bool
	}{
		"HTTP":                      {overHTTP(nil), true},
		"HTTP, version 0":           {overHTTP(speakVersion0, "uploadpack.allowAnySHA1InWant", "true"), true},
		"version 0, only tips":      {overHTTP(speakVersion0), false},
		"no filters":                {overHTTP(nil, "uploadpack.allowFilter", "false"), false},
		"refuses what it offers":    {overHTTP(nil, "uploadpackfilter.allow", "false"), false},
		"refuses wants of files":    {overHTTP(refuseFiles), false},
		"SSH":                       {overSSH(), true},
		"SSH, with no GIT_PROTOCOL": {overSSH(`ForceCommand unset GIT_PROTOCOL; eval "$SSH_ORIGINAL_COMMAND"`), false},
		"Gitea":                     {onGitea, true},
	} {
		t.Run(name, func(t *testing.T) {
			f, dir := server.start(t), t.TempDir()
			f.useCache(automation.Options{CacheDir: dir})
			f.job.Path = "apps"
			outside := map[string]string{
				"data/dump.yaml": noise(1, large),
				"data/old.yaml":  manifest("web", "0.1.0"),
				"top.yaml":       manifest("web", "0.1.0"),
			}
			f.commit("main", outside)

			r := f.bump("web", "1.1.0")
			if got := deadFiles(r); !slices.Equal(got, []string{"data/old.yaml", "top.yaml"}) {
				t.Errorf("the markers outside the path are in %v", got)
			}
			// A push on a stale head is refused by the server, and made again.
			f.commit("main", map[string]string{"apps/api.yaml": manifest("api", "1.0.1")})
			f.bump("web", "1.2.0")
			f.wantTag("main", "web", "1.2.0")
			f.wantTag("main", "api", "1.0.1")
			f.wantCount("main", 5)
			if size := downloaded(t, dir); server.filters && size > large/100 {
				t.Errorf("%d bytes were downloaded", size)
			}

			// The same cache gives a whole artifact, and nothing comes twice.
			client := artifacts.NewGitClient(dir)
			defer func() { _ = client.Close() }()
			for _, sparse := range [][]string{{"apps"}, nil, {"data"}} {
				options := artifacts.GitOptions{Sparse: sparse}
				tree, _, err := client.Fetch(t.Context(), f.job.Remote, f.job.Checkout, options)
				f.must(err)
				tree.Close()
				isSparing := server.filters && slices.Contains(sparse, "apps")
				if size := downloaded(t, dir); size > large+large/100 || isSparing != (size < large) {
					t.Errorf("after the artifact of %v, %d bytes were downloaded", sparse, size)
				}
			}
			f.repo.Git(t, "fsck", "--strict")
		})
	}
}

func TestManyFilesOutsideThePath(t *testing.T) {
	for _, count := range []int{300, 3000} {
		f, files := newFixture(t), map[string]string{}
		const total = 15 << 20
		for i := range count {
			files[fmt.Sprintf("data/%d/%d.yaml", i/100, i)] = noise(i, total/count)
		}
		f.commit("main", files)
		f.job.Path = "apps"
		if requests, bytes := f.cost(func() { f.bump("web", "1.1.0") }); requests > 7 || bytes > total/100 {
			t.Errorf("with %d files outside, a cold run took %d requests and %d bytes", count, requests, bytes)
		}
	}
}

// Jobs share an index, in which one has left the other's files unread.
func TestJobsWithDifferentPaths(t *testing.T) {
	f, files := newFixture(t), map[string]string{"other/db/db.yaml": manifest("db", "1.0.0")}
	for i := range 600 {
		files[fmt.Sprintf("other/%d.yaml", i)] = fmt.Sprint("n: ", i)
	}
	f.commit("main", files)
	for i, path := range []string{"apps", "other/db/db.yaml", "other", ""} {
		f.job.Path = path
		tag := fmt.Sprint("2.0.", i)
		r := f.bump("web", tag, "db", tag)
		if want := []int{1, 1, 1, 2}[i]; len(r.Updated()) != want {
			t.Errorf("with path %q, %d markers moved", path, len(r.Updated()))
		}
	}
}

func TestDownloadLimitCoversFilesThatComeLater(t *testing.T) {
	f := newFixture(t)
	f.commit("main", map[string]string{"apps/large.yaml": noise(1, 200<<10)})
	f.useCache(automation.Options{MaxDownloadBytes: 100 << 10})
	f.job.Path = "apps"
	_, err := f.try("web", "1.1.0")
	f.wantReason(err, reason.GitTooLarge, "102400 bytes downloaded")
}

func TestMarkersOfACommitAreBounded(t *testing.T) {
	f, files := newFixture(t), map[string]string{}
	for i := range 251 {
		files[fmt.Sprint(i, ".yaml")] = strings.Repeat(`# {"$imagepolicy": "apps:web"}`+"\n", 1000)
	}
	f.commit("main", files)
	f.useCache(automation.Options{MaxFiles: 1000})
	_, err := f.try()
	f.wantReason(err, reason.GitTooLarge, "250000 markers")
}

func TestManyReferences(t *testing.T) {
	f, dir := newFixture(t), t.TempDir()
	var packed strings.Builder
	head := f.repo.Head(t, "main")
	for _, kind := range []string{"heads/topic", "pull", "tags"} {
		for i := range 1000 {
			fmt.Fprintf(&packed, "%s refs/%s/%04d\n", head, kind, i)
		}
	}
	f.must(os.WriteFile(filepath.Join(f.repo.Dir, "packed-refs"), []byte(packed.String()), 0o600))
	f.useCache(automation.Options{CacheDir: dir})
	f.bump("web", "1.1.0")

	step := func(what string, wantRequests int64, work func()) {
		t.Helper()
		if requests, bytes := f.cost(work); requests != wantRequests || bytes > 10_000 {
			t.Errorf("%s took %d requests and %d bytes", what, requests, bytes)
		}
	}
	f.useCache(automation.Options{CacheDir: dir})
	step("a bump after a restart", 1, func() { f.bump("web", "1.2.0") })
	step("nothing to change", 1, func() { f.idle("web", "1.2.0") })
	f.commit("main", map[string]string{"theirs": "x"})
	step("a bump after someone else's commit", 6, func() { f.bump("web", "1.3.0") })
	f.job.PushBranch = "auto"
	step("a new push branch", 2, func() { f.bump("web", "1.4.0") })
	step("a push branch", 2, func() { f.bump("web", "1.5.0") })
	f.wantCount("auto", 7)
}

func TestServerThatHasChanged(t *testing.T) {
	moved := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if rest, isOld := strings.CutPrefix(r.URL.RequestURI(), "/fleet.git"); isOld {
			http.Redirect(w, r, "/new.git"+rest, http.StatusMovedPermanently)
			return
		}
		r.URL.Path = strings.Replace(r.URL.Path, "/new.git", "/fleet.git", 1)
		next.ServeHTTP(w, r)
	}
	for name, change := range map[string]func(*fixture){
		"version 0":  func(f *fixture) { f.server.Intercept(speakVersion0) },
		"no filters": func(f *fixture) { f.repo.Git(f, "config", "uploadpack.allowFilter", "false") },
		"moved":      func(f *fixture) { f.server.Intercept(moved) },
		"rewritten": func(f *fixture) {
			f.repo.Git(f, "update-ref", "refs/heads/main", f.repo.Git(f, "commit-tree", "-m", "anew", "main^{tree}"))
			f.repo.Git(f, "gc", "--quiet", "--prune=now")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.job.Path = "apps"
			f.bump("web", "1.1.0")
			change(f)
			before := f.repo.Count(t, "main")
			f.bump("web", "1.2.0")
			f.commit("main", map[string]string{"apps/api.yaml": manifest("api", "1.0.1")})
			f.bump("web", "1.3.0")
			f.wantTag("main", "web", "1.3.0")
			f.wantTag("main", "api", "1.0.1")
			f.wantCount("main", before+3)
		})
	}

	f := newFixture(t)
	f.job.PushOptions = map[string]string{"ci": "skip"}
	f.bump("web", "1.1.0")
	f.repo.Git(t, "config", "receive.advertisePushOptions", "false")
	_, err := f.try("web", "1.2.0")
	f.wantReason(err, reason.GitPushRefused, "does not take push options")
	f.wantCount("main", 2)
}

// Without transactions, a server may move a reference whatever it was at.
func TestServerThatMayNotCompareIsAskedFirst(t *testing.T) {
	f := newFixture(t)
	f.repo.Git(t, "config", "receive.advertiseAtomic", "false")
	f.bump("web", "1.1.0")
	if requests, _ := f.cost(func() { f.bump("web", "1.2.0") }); requests != 2 {
		t.Errorf("a bump took %d requests", requests)
	}
}

func TestDeletedBranchIsNotPushedBack(t *testing.T) {
	f := newFixture(t)
	f.bump("web", "1.1.0")
	f.repo.Git(t, "branch", "--move", "main", "trunk")
	_, err := f.try("web", "1.2.0")
	f.wantReason(err, reason.GitNoSuchRef, `"trunk"`)
	if f.repo.Head(t, "main") != "" {
		t.Error("the branch is back")
	}
}
