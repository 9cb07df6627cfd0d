package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// gitAt runs git as Ada, at a time.
func gitAt(t *testing.T, work *testpeer.GitWork, when string, args ...string) {
	cmd := localgit.Command(work.Dir, append([]string{"-c", "user.name=Ada", "-c", "user.email=ada@example.com"}, args...)...)
	cmd.Env = append(cmd.Environ(), "GIT_COMMITTER_DATE="+when)
	testpeer.Run(t, cmd)
}

func commitAt(t *testing.T, work *testpeer.GitWork, when string, files map[string]string, args ...string) {
	harness.WriteFiles(t, work.Dir, files)
	work.Git(t, "add", "--all")
	gitAt(t, work, when, append([]string{"commit", "-m", "Edit"}, args...)...)
}

func historyOf(t *testing.T, in *incident, args ...string) []commits.HistoryEntry {
	t.Helper()
	return harness.Decode[[]commits.HistoryEntry](t, in.do(t, 0, append([]string{"history", "-o", "json"}, args...)...).Stdout)
}

// startInMarch gives the branch 1.0.0 on 1 March, and has Ada merge tagtide's 1.1.0 on 2 March.
func startInMarch(t *testing.T, in *incident, files map[string]string) *testpeer.GitWork {
	in.repo.Commit(t, "main", "Start", files)
	work := in.repo.Work(t, "main")
	gitAt(t, work, "2026-03-01T12:00:00Z", "commit", "--amend", "--no-edit")
	work.Git(t, "push", "--force")
	in.run(t)
	work.Git(t, "fetch")
	gitAt(t, work, "2026-03-02T12:00:00Z", "merge", "--no-ff", "-m", "Merge pull request #1", "origin/main")
	work.Git(t, "push")
	return work
}

func TestHistory(t *testing.T) {
	in := newIncident(t, "1.0.0", "1.1.0")
	api := func(tag string) string { return harness.Marked(in.registry.Host, "api", tag) }
	work := startInMarch(t, in, map[string]string{"old/web.yaml": in.line("1.0.0"), "apps/prod/api.yaml": api("2.0.0")})

	work.Git(t, "mv", "old/web.yaml", prodFile)
	commitAt(t, work, "2026-03-04T12:00:00Z", map[string]string{stagingFile: "# new\n" + in.line("1.3.0")})
	work.Git(t, "switch", "-c", "fix")
	commitAt(t, work, "2026-03-04T13:00:00Z", map[string]string{prodFile: in.line("1.1.1")}, "--author", "Bob <bob@example.com>")
	commitAt(t, work, "2026-03-04T14:00:00Z", map[string]string{"README.md": "fleet"})
	work.Git(t, "switch", "main")
	gitAt(t, work, "2026-03-06T12:00:00Z", "merge", "--no-ff", "-m", "Merge pull request #2", "fix")
	work.Git(t, "rm", "apps/prod/api.yaml")
	commitAt(t, work, "2026-03-07T12:00:00Z", nil)
	work.Git(t, "push")

	// A squash keeps tagtide's trailers, under the name of whoever merged.
	in.publish(t, "1.2.0")
	in.run(t)
	work.Git(t, "fetch")
	work.Git(t, "merge", "--squash", "origin/main")
	gitAt(t, work, "2026-03-08T12:00:00Z", "commit", "-m", "Update web (#3)", "-m", in.repo.Git(t, "log", "-1", "--format=%B", "main"))
	work.Git(t, "push", "--force")
	in.registryDown.Store(true)

	const (
		squashed = "8 apps/prod/web.yaml apps/web 1.1.1>1.2.0 tagtide/Ada"
		removed  = "7 apps/prod/api.yaml apps/api 2.0.0> Ada/"
		fixed    = "6 apps/prod/web.yaml apps/web 1.1.0>1.1.1 Bob/Ada"
		staged   = "4 apps/staging/web.yaml apps/web >1.3.0 Ada/"
		merged   = "2 old/web.yaml apps/web 1.0.0>1.1.0 tagtide/Ada"
		firstAPI = "1 apps/prod/api.yaml apps/api >2.0.0 A/Ada"
		firstWeb = "1 old/web.yaml apps/web >1.0.0 A/Ada"
	)
	for args, want := range map[string][]string{
		"apps/web":                           {squashed, fixed, staged, merged, firstWeb},
		"api":                                {removed, firstAPI},
		"--path apps/prod":                   {squashed, removed, fixed, merged, firstAPI, firstWeb},
		"--path apps/prod --at 2026-03-03":   {merged, firstAPI},
		"--at 2026-03-02T12:59:59+01:00":     {firstAPI, firstWeb},
		"apps/web --at 2026-03-05T00:00":     {staged, strings.Replace(merged, "old/", "apps/prod/", 1)},
		"--path apps/prod --at 2026-03-08":   {squashed},
		"--at 2020-01-01":                    {},
		"--path apps/*/web.yaml --at 2020-1": nil,
	} {
		if want == nil {
			harness.Contains(t, in.do(t, 2, append([]string{"history"}, strings.Fields(args)...)...).Stderr, "--at is")
			continue
		}
		var got []string
		for _, e := range historyOf(t, in, strings.Fields(args)...) {
			by, _, _ := strings.Cut(e.By, " ")
			mergedBy, _, _ := strings.Cut(e.MergedBy, " ")
			got = append(got, fmt.Sprintf("%d %s %s %s>%s %s/%s", e.Time.Day(), e.File, e.Policy, e.From, e.To, by, mergedBy))
		}
		if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
			t.Errorf("history %s:\n%s\nwant:\n%s", args, got, want)
		}
	}
	harness.Contains(t, in.do(t, 2, "history", "apps/wbe").Stderr, "the nearest is apps/web")
}

func TestGuideHistory(t *testing.T) {
	in, user := newIncident(t, "1.0.0", "1.1.0"), harness.NewUser(t)
	user.Dir = startInMarch(t, in, map[string]string{prodFile: in.line("1.0.0"), ".tagtide/objects.yaml": in.objects}).Dir
	in.publish(t, "1.2.0")
	in.run(t)
	g := openGuide(t, "history.md", user)
	g.follow(t, "List the changes")
	g.follow(t, "See what stood at a time")
}
