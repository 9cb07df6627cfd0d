package automation_test

import (
	"bytes"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func TestRun(t *testing.T) {
	f := newFixture(t)
	base := f.commit("main", map[string]string{"apps-old/web.yaml": manifest("web", "0.1.0")})
	f.job.Path = "./apps/"

	f.job.DryRun = true
	r, err := f.try("web", "1.1.0")
	if diff := r.Diff(); err != nil || r.Commit != "" || !strings.HasPrefix(diff, "--- a/apps/web.yaml\n+++ b/apps/web.yaml\n") || !strings.Contains(diff, "\n+image: registry.example/team/web:1.1.0 #") {
		t.Fatalf("a dry run gave %v:\n%s", err, diff)
	}
	f.job.DryRun = false

	declined := errors.New("declined")
	f.job.BeforePush = func(context.Context, automation.Result) error { return declined }
	if _, err := f.try("web", "1.1.0"); !errors.Is(err, declined) {
		t.Fatalf("got %v", err)
	}
	f.job.BeforePush = nil
	f.wantCount("main", 2)

	r = f.bump("web", "1.1.0", "api", "1.0.0")
	f.wantTag("main", "web", "1.1.0")
	if head := f.repo.Head(t, "main"); r.Commit != head || r.Revision != "main@sha1:"+head {
		t.Errorf("got %+v", r)
	}
	if len(r.Outcomes) != 3 || len(r.Updated()) != 1 || r.Outcomes[0].Code != reason.OutsideUpdatePath {
		t.Errorf("got %+v", r.Outcomes)
	}
	if got := f.repo.Git(t, "show", "--name-only", "--format=%an %ae %cn %P"); got != "Bot bot@example.com Bot "+base+"\n\napps/web.yaml" {
		t.Errorf("the commit is %q", got)
	}
	f.idle("web", "1.1.0")

	// Only the remote's head shows that these are no longer idle, and that the path exists.
	f.commit("main", map[string]string{"apps/web.yaml": manifest("web", "1.0.0")})
	f.bump("web", "1.1.0")
	f.job.Path = "new"
	_, err = f.try("web", "1.1.0")
	f.wantReason(err, reason.NoSuchUpdatePath, `"new"`)
	f.commit("main", map[string]string{"new/web.yaml": manifest("web", "1.0.0")})
	f.bump("web", "1.1.0")
	f.repo.Git(t, "fsck", "--strict")
}

func TestModesLinksAndSubmodulesStay(t *testing.T) {
	f := newFixture(t)
	work := f.repo.Work(t, "main")
	// A link's content is its target, which here looks like a marked file.
	f.must(os.Symlink(manifest("web", "1.0.0"), filepath.Join(work.Dir, "apps/link.yaml")))
	f.must(os.Symlink("apps", filepath.Join(work.Dir, "linked")))
	f.must(os.Chmod(filepath.Join(work.Dir, "apps/web.yaml"), 0o755))
	work.Git(t, "add", ".")
	work.Git(t, "update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+",apps/sub.yaml")
	work.Git(t, "commit", "-m", "kinds")
	work.Git(t, "push")

	f.bump("web", "1.1.0")
	if got := strings.Fields(f.repo.Git(t, "diff-tree", "-r", "main~", "main")); len(got) != 6 || got[0]+got[1]+got[5] != ":100755100755apps/web.yaml" {
		t.Errorf("the commit changes %q", got)
	}
	f.job.Path = "linked"
	_, err := f.try("web", "1.2.0")
	f.wantReason(err, reason.NoSuchUpdatePath)
}

// One file becomes what another was, and two become the same: cases in which
// Git refuses a thin pack that is made naively.
func TestFilesThatTakeEachOthersContent(t *testing.T) {
	f := newFixture(t)
	f.repo.Git(t, "config", "receive.unpackLimit", "1")
	f.commit("main", map[string]string{"a/web.yaml": manifest("web", "2"), "b/web.yaml": manifest("web", "1"), "c/web.yaml": manifest("web", "1")})
	f.job.Decide = func(_ context.Context, _ string, g marker.Group) marker.Decision {
		return marker.Decision{To: marker.Ref{Name: g.Current.Name, Tag: strings.NewReplacer("1", "2", "2", "1").Replace(g.Current.Tag)}}
	}
	_, err := f.updater.Run(t.Context(), f.job)
	f.must(err)
	if f.repo.File(t, "main", "a/web.yaml") != manifest("web", "1") || f.repo.File(t, "main", "c/web.yaml") != manifest("web", "2") {
		t.Error("the files did not swap")
	}
	f.repo.Git(t, "fsck", "--strict")
}

func TestChartLockFollows(t *testing.T) {
	const chart = "name: shop\ndependencies:\n- name: db\n  repository: oci://r\n  version: 1.0.0 # {\"$chartpolicy\": \"apps:db\"}\n"
	const lock = "dependencies:\n- name: db\n  repository: oci://r\n  version: 1.0.0\ndigest: sha256:0\n"
	f := newFixture(t)
	f.commit("main", map[string]string{
		"good/Chart.yaml": chart, "good/Chart.lock": lock, "unlocked/Chart.yaml": chart,
		"stale/Chart.yaml": chart, "stale/Chart.lock": "dependencies: []\n",
	})
	r := f.bump("db", "1.1.0")
	if got := f.repo.Git(t, "show", "--name-only", "--format=%s"); got != "Update chart apps/db from 1.0.0 to 1.1.0\n\ngood/Chart.lock\ngood/Chart.yaml\nunlocked/Chart.yaml" {
		t.Errorf("the commit is %q", got)
	}
	if got := f.repo.File(t, "main", "good/Chart.lock"); !strings.Contains(got, "version: 1.1.0") || strings.Contains(got, "sha256:0\n") {
		t.Errorf("the lock is %q", got)
	}
	if stale := r.Outcomes[3]; stale.File != "stale/Chart.yaml" || stale.State != marker.Held || stale.Code != reason.ChartLockStale {
		t.Errorf("got %+v", stale)
	}
	f.commit("main", map[string]string{"stale/Chart.lock": lock})
	f.job.Memo = r.Memo
	f.bump("db", "1.1.0")
}

func TestMemo(t *testing.T) {
	f := newFixture(t)
	f.commit("main", map[string]string{"apps-old/db.yaml": manifest("db", "1.0.0"), "apps.yaml": manifest("db", "1.0.0")})
	memo := f.idle().Memo
	run := func(changed, wantAsked string, pairs ...string) (automation.Result, error) {
		t.Helper()
		job, asked := f.job, map[string]bool{}
		job.Memo = memo.Without(marker.Image, "apps", changed)
		job.Decide = func(ctx context.Context, file string, g marker.Group) marker.Decision {
			asked[file] = true
			return choose(pairs...)(ctx, file, g)
		}
		r, err := f.updater.Run(t.Context(), job)
		if got := strings.Join(slices.Sorted(maps.Keys(asked)), " "); got != wantAsked {
			t.Errorf("with %q changed, asked about %q, want %q", changed, got, wantAsked)
		}
		memo = r.Memo
		return r, err
	}

	if r, err := run("web", "apps/web.yaml", "web", "1.1.0"); err != nil || len(r.Outcomes) != 4 || len(r.Updated()) != 1 {
		t.Errorf("got %+v, %v", r.Outcomes, err)
	}
	if r, err := run("api", "apps/api.yaml", "web", "1.1.0", "api", "1.1.0"); err != nil || r.Outcomes[3].State != marker.Current || r.Outcomes[3].Old != r.Outcomes[3].New {
		t.Errorf("got %+v, %v", r.Outcomes, err)
	}

	// A value in a file that was passed over is not overwritten after a lost race.
	f.raceNextPush("main", map[string]string{"apps/api.yaml": manifest("api", "1.1.1")})
	if _, err := run("web", "apps/api.yaml apps/web.yaml", "web", "1.3.0", "api", "1.1.0"); !errors.Is(err, automation.ErrValueChanged) {
		t.Fatalf("got %v", err)
	}

	// The markers of a policy that shares a file with the changed one move together.
	f.commit("main", map[string]string{"both.yaml": manifest("web", "1.0.0") + "---\n" + manifest("api", "1.0.0")})
	memo = f.idle().Memo
	_, err := run("web", "apps/api.yaml apps/web.yaml both.yaml", "web", "1.4.0", "api", "1.4.0")
	f.must(err)
	f.wantTag("main", "api", "1.4.0")

	f.job.Path = "apps.yaml"
	_, err = run("", "apps.yaml")
	f.must(err)
}

func TestLostRaces(t *testing.T) {
	f := newFixture(t)
	f.bump("web", "1.1.0")

	f.commit("main", map[string]string{"before": "the push"})
	f.raceNextPush("main", map[string]string{"during": "the push"})
	f.bump("web", "1.2.0")
	f.wantCount("main", 5)

	f.raceNextPush("main", map[string]string{"apps/web.yaml": manifest("web", "1.3.0")})
	f.idle("web", "1.3.0")

	f.raceNextPush("main", map[string]string{"apps/web.yaml": manifest("web", "1.3.1")})
	if r, err := f.try("web", "1.4.0"); !errors.Is(err, automation.ErrValueChanged) || r.Commit != "" {
		t.Fatalf("got %v", err)
	}
	f.wantTag("main", "web", "1.3.1")
	f.bump("web", "1.4.0")

	// A branch that was forced back does not get our cached commits again.
	f.repo.Git(t, "update-ref", "refs/heads/main", "main~3")
	f.bump("api", "1.1.0")
	f.wantTag("main", "web", "1.2.0")
	f.wantCount("main", 6)
}

func TestRacingWriterLosesNothing(t *testing.T) {
	const theirs = 200
	f := newFixture(t)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := 0; n < theirs && t.Context().Err() == nil; {
			// The commit fails when one of ours gets in first.
			if _, err := (localgit.Repo{Dir: f.repo.Dir}).Commit("main", "theirs", map[string]string{fmt.Sprint("log/", n): "x"}); err == nil {
				n++
			}
		}
	}()
	t.Cleanup(func() { <-done })
	ours := 0
	for last := false; !last; {
		select {
		case <-done:
			last = true
		default:
		}
		r, err := f.try("web", fmt.Sprint("2.0.", ours))
		if r.Commit != "" {
			ours++
		} else {
			f.wantReason(err, reason.GitBranchMoved)
		}
	}
	f.wantTag("main", "web", fmt.Sprint("2.0.", ours-1))
	f.wantCount("main", 1+theirs+ours)
	if files := strings.Fields(f.repo.Git(t, "ls-tree", "--name-only", "main:log")); len(files) != theirs {
		t.Errorf("%d of their files are left", len(files))
	}
	f.repo.Git(t, "fsck", "--strict")
	t.Logf("%d bumps landed", ours)
}

func TestJobsOnOneBranchTakeTurns(t *testing.T) {
	f := newFixture(t)
	var pushes atomic.Int32
	f.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
			pushes.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	var jobs sync.WaitGroup
	for _, policy := range []string{"web", "api"} {
		job := f.job
		job.Remote.Identity, job.Decide = policy, choose(policy, "2.0.0")
		jobs.Go(func() {
			if _, err := f.updater.Run(t.Context(), job); err != nil {
				t.Error(err)
			}
		})
	}
	jobs.Wait()
	if f.wantCount("main", 3); pushes.Load() != 2 {
		t.Errorf("two commits took %d pushes", pushes.Load())
	}
}

func TestLostAnswerIsNotCommittedTwice(t *testing.T) {
	f := newFixture(t)
	for i, meanwhile := range []map[string]string{nil, {"apps/web.yaml": manifest("web", "0.9.0")}} {
		f.onNextPush(func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			if meanwhile != nil {
				f.commit("main", meanwhile)
			}
			panic(http.ErrAbortHandler)
		})
		if r := f.bump("web", fmt.Sprint("2.0.", i)); r.Commit != f.repo.Head(t, fmt.Sprint("main~", i)) {
			t.Errorf("reported commit %s", r.Commit)
		}
	}
	f.wantCount("main", 4)

	f.onNextPush(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	if r, err := f.try("web", "3.0.0"); err == nil || r.Commit != "" {
		t.Fatalf("a push that never arrived gave %+v", r)
	}
	f.bump("web", "3.0.0")
	f.wantCount("main", 5)
}

func TestAnotherWritersEqualCommitIsNotTakenForOurs(t *testing.T) {
	f := newFixture(t)
	f.onNextPush(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			t.Error(err)
		}
		for _, answer := range []http.ResponseWriter{httptest.NewRecorder(), w} {
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(answer, r)
		}
	})
	f.idle("web", "1.1.0")
	f.wantCount("main", 2)
}

func TestCancel(t *testing.T) {
	f := newFixture(t)
	f.job.Decide = choose("web", "2.0.0")

	ctx, cancel := context.WithCancel(t.Context())
	f.job.BeforePush = func(context.Context, automation.Result) error { cancel(); return nil }
	if _, err := f.updater.Run(ctx, f.job); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	f.wantCount("main", 1)

	f.job.BeforePush = nil
	ctx, cancel = context.WithCancel(t.Context())
	defer cancel()
	// The server has done its work before the cancellation, so no clock decides this test.
	f.onNextPush(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		cancel()
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		_, _ = answer.Body.WriteTo(w)
	})
	if r, err := f.updater.Run(ctx, f.job); err != nil || r.Commit != f.repo.Head(t, "main") {
		t.Fatalf("a push under way gave %+v, %v", r, err)
	}
}

func TestHangingServer(t *testing.T) {
	f, hung := newFixture(t), testpeer.StartGitHTTP(t, localgit.Options{})
	hung.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	job := f.job
	job.Decide = choose()
	// The shared transport has a patience of its own, which would hide the updater's.
	job.Remote = gitremote.Remote{URL: hung.URL + "/slow.git", Timeout: time.Hour, Transport: &http.Transport{}}

	ctx, cancel := context.WithCancel(t.Context())
	stuck := make(chan error)
	go func() {
		_, err := f.updater.Run(ctx, job)
		stuck <- err
	}()
	testpeer.Eventually(t, "the server hangs", func() bool { requests, _ := hung.Traffic(); return requests == 1 })
	f.bump("web", "2.0.0")
	cancel()
	if err := <-stuck; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}

	job.Remote.Timeout = 2 * time.Second
	for range 5 {
		go func() {
			_, err := f.updater.Run(t.Context(), job)
			stuck <- err
		}()
	}
	for range 5 {
		f.wantReason(<-stuck, reason.GitTimeout, "slow.git")
	}
	if requests, _ := hung.Traffic(); requests > 2 {
		t.Errorf("five queued jobs waited out %d timeouts", requests-1)
	}
}

func TestInvalidJobs(t *testing.T) {
	for words, spoil := range map[string]func(*automation.Job){
		"no branch to push to":   func(j *automation.Job) { j.Checkout = gitremote.Ref{} },
		"set git.push.branch":    func(j *automation.Job) { j.Checkout = gitremote.Ref{Tag: "v1"} },
		"is no branch to push":   func(j *automation.Job) { j.Checkout = gitremote.Ref{Name: "refs/tags/v1"} },
		"not a valid branch":     func(j *automation.Job) { j.PushBranch = "a b" },
		"needs a branch other":   func(j *automation.Job) { j.Rebuild = true },
		`other than "main"`:      func(j *automation.Job) { j.Rebuild, j.Checkout = true, gitremote.Ref{Commit: "abc", Branch: "main"} },
		"cannot be written":      func(j *automation.Job) { j.AuthorName = "x>\nparent 0" },
		"is not one line":        func(j *automation.Job) { j.PushOptions = map[string]string{"a": "b\nc"} },
		`refspec ":refs/heads/x`: func(j *automation.Job) { j.Refspec = ":refs/heads/x" },
		`refspec "main:refs/*`:   func(j *automation.Job) { j.Refspec = "main:refs/*" },
		`refspec "main"`:         func(j *automation.Job) { j.Refspec = "main" },
	} {
		job := automation.Job{Checkout: gitremote.Ref{Name: "refs/heads/main"}, AuthorEmail: "a@example.com"}
		if err := job.Validate(); err != nil {
			t.Fatal(err)
		}
		spoil(&job)
		(&fixture{TB: t}).wantReason(job.Validate(), reason.InvalidAutomation, words)
	}
}

// fleet adds files of 1.5 kB, 50 to a folder. Some of them have a marker.
func (f *fixture) fleet(size, marked int) {
	files := map[string]string{}
	for i := range size {
		name := fmt.Sprint("app", i)
		text := manifest(name, "1.0.0")
		if i >= marked {
			text, _, _ = strings.Cut(text, "#")
		}
		for line := range 30 {
			text += fmt.Sprintf("\nsetting%d: %x", line, sha1.Sum(fmt.Append(nil, i, line)))
		}
		files[fmt.Sprintf("fleet/%d/%s.yaml", i/50, name)] = text
	}
	f.commit("main", files)
	f.idle()
}

func TestTrafficOfABump(t *testing.T) {
	for _, size := range []int{200, 5000} {
		f := newFixture(t)
		f.fleet(size, 100)
		f.bump("app1", "1.0.1") // The first push learns the server's capabilities.
		for i, tag := range []string{"1.1.0", "1.2.0", "1.3.0"} {
			wantRequests := 1
			if i == 2 {
				wantRequests++ // The checkout must be looked at too.
				f.job.PushBranch = "auto"
				f.bump("app1", tag)
			}
			requests0, bytes0 := f.server.Traffic()
			f.bump("app0", tag)
			requests, bytes := f.server.Traffic()
			if requests, bytes = requests-requests0, bytes-bytes0; int(requests) != wantRequests || bytes > 3000 {
				t.Errorf("with %d files, a bump took %d requests and %d bytes", size, requests, bytes)
			}
			t.Logf("%d files: %d bytes", size, bytes)
		}
		f.repo.Git(t, "fsck", "--strict")
	}
}

// BenchmarkBump reports the time of a bump, the part of it that is not spent in
// the server, and the part that comes before the commit. Two files in five have a marker.
func BenchmarkBump(b *testing.B) {
	for _, size := range []int{200, 5000, 50000} {
		b.Run(fmt.Sprint(size, " files"), func(b *testing.B) {
			f := newFixture(b)
			f.fleet(size, size*2/5)
			var served atomic.Int64
			f.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				start := time.Now()
				next.ServeHTTP(w, r)
				served.Add(int64(time.Since(start)))
			})
			bumps, decided := 0, time.Time{}
			f.job.BeforePush = func(context.Context, automation.Result) error { decided = time.Now(); return nil }
			f.job.Decide = func(_ context.Context, _ string, g marker.Group) marker.Decision {
				if g.Policy == "app0" {
					g.Current.Tag = fmt.Sprint("1.0.", bumps)
				}
				return marker.Decision{To: g.Current}
			}
			for _, name := range []string{"no memo", "memo"} {
				b.Run(name, func(b *testing.B) {
					_, before := f.server.Traffic()
					served.Store(0)
					var deciding time.Duration
					b.ReportAllocs()
					for b.Loop() {
						bumps++
						job, start := f.job, time.Now()
						if job.Memo = (automation.Memo{}); name == "memo" {
							job.Memo = f.job.Memo.Without(marker.Image, "apps", "app0")
						}
						r, err := f.updater.Run(b.Context(), job)
						if f.job.Memo = r.Memo; r.Commit == "" {
							b.Fatalf("nothing was pushed: %v", err)
						}
						deciding += decided.Sub(start)
					}
					_, after := f.server.Traffic()
					b.ReportMetric(float64(deciding)/float64(b.N), "decide-ns/op")
					b.ReportMetric(float64(after-before)/float64(b.N), "wire-B/op")
					b.ReportMetric(float64(int64(b.Elapsed())-served.Load())/float64(b.N), "own-ns/op")
				})
			}
		})
	}
}
