package test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// A guide is a page of docs/guides that a test follows, heading by heading:
//
//	user.Dir = repo.Work(t, "main").Dir
//	g := openGuide(t, "roll-back.md", user, "ghcr.io", registry.Host)
//	g.follow(t, "Revert the commit")
//	harness.Contains(t, repo.File(t, "main", "web.yaml"), "web:1.0.0")
//
// The fenced blocks under a heading are its steps:
//
//   - "sh" is a script, which must succeed. If it ends in "tagtide serve … &",
//     that server runs until the test ends, and the step waits until it is ready.
//   - "console" is a session. Each "$ " command must succeed, or end in a comment
//     such as "# exit status 1". It must print the lines shown below it, in that
//     order; others may lie between them, and "…" stands for any text.
//   - "yaml" whose first line is "# path/name.yaml" is written to that file.
//   - Any other block is only an illustration.
//
// Exported variables and the working directory carry over from step to step.
// The test fails if it leaves a step out, or reaches for a host off loopback.
type guide struct {
	user *harness.User
	// listen and webhookListen stand in for the server's default addresses.
	listen, webhookListen string
	// server is the one that a step started last.
	server *testpeer.Process
	// steps holds those that have not run, by heading.
	steps map[string][]guideStep
	// shellState is a script that restores what the last step exported.
	shellState string
}

type guideStep struct{ language, text string }

var (
	headingOrBlock = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^( *)```(\\w*)\n(.*?)^ *```$")
	fileComment    = regexp.MustCompile(`^# (\S+\.yaml)\n`)
	backgroundJob  = regexp.MustCompile(`(?m)^(tagtide serve(?:.*\\\n)*.*) &\n\z`)
	sessionCommand = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n((?:[^$\n].*\n|\n)*)`)
	statusComment  = regexp.MustCompile(`# exit status (\d+)$`)
)

// openGuide reads a page for a user to follow. standIns are pairs: a text of
// the page, such as a host's name, and what the test puts in its place.
func openGuide(t *testing.T, name string, user *harness.User, standIns ...string) *guide {
	t.Helper()
	g := &guide{
		user:          user,
		listen:        testpeer.FreeAddr(t),
		webhookListen: testpeer.FreeAddr(t),
		steps:         map[string][]guideStep{},
		shellState:    filepath.Join(harness.WriteFiles(t, t.TempDir(), map[string]string{"state": ""}), "state"),
	}
	g.prepareShell(t)
	standIns = slices.Concat(standIns, []string{"127.0.0.1:9090", g.listen, "127.0.0.1:9292", g.webhookListen})
	local := strings.NewReplacer(standIns...)

	var title string
	for _, match := range headingOrBlock.FindAllStringSubmatch(readText(t, "../docs/guides/"+name), -1) {
		if match[1] != "" {
			title = match[1]
			continue
		}
		indent, language := match[2], match[3]
		text := local.Replace(strings.ReplaceAll("\n"+match[4], "\n"+indent, "\n")[1:])
		isFile := language == "yaml" && fileComment.MatchString(text)
		if isFile || language == "sh" || language == "console" {
			g.steps[title] = append(g.steps[title], guideStep{language, text})
		}
	}
	t.Cleanup(func() {
		if t.Failed() || t.Skipped() {
			return
		}
		for title := range g.steps {
			t.Errorf("%s: the test does not follow %q", name, title)
		}
	})
	return g
}

// prepareShell puts the binary on the user's PATH, and keeps their commands on loopback.
func (g *guide) prepareShell(t *testing.T) {
	bin := t.TempDir()
	if err := os.Symlink(g.user.Tagtide().Path, filepath.Join(bin, "tagtide")); err != nil {
		t.Fatal(err)
	}
	fence := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the guide reaches for %s, which has no stand-in", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(fence.Close)
	g.user.Env = append(g.user.Env,
		"PATH="+bin+":"+os.Getenv("PATH"),
		"HTTP_PROXY="+fence.URL, "HTTPS_PROXY="+fence.URL, "NO_PROXY=127.0.0.1,localhost",
		"TAGTIDE_LISTEN="+g.listen, "TAGTIDE_WEBHOOK_LISTEN="+g.webhookListen,
		// These are the servers of "tagtide get", and of a kubectl that has no kubeconfig.
		"TAGTIDE_SERVER=http://"+g.listen, "KUBERNETES_MASTER="+fence.URL,
		"GIT_AUTHOR_NAME=Ada", "GIT_AUTHOR_EMAIL=ada@example.com",
		"GIT_COMMITTER_NAME=Ada", "GIT_COMMITTER_EMAIL=ada@example.com",
	)
}

// follow runs the steps under a heading, and returns what they printed.
func (g *guide) follow(t *testing.T, title string) string {
	t.Helper()
	steps, found := g.steps[title]
	if !found {
		t.Fatalf("the guide has no steps left under %q", title)
	}
	delete(g.steps, title)

	var printed strings.Builder
	for _, step := range steps {
		switch {
		case step.language == "yaml":
			g.writeFile(t, step.text)
		case step.language == "console":
			printed.WriteString(g.runSession(t, step.text))
		case backgroundJob.MatchString(step.text):
			g.startServer(t, step.text)
		default:
			printed.WriteString(g.runScript(t, step.text, 0))
		}
	}
	return printed.String()
}

func (g *guide) shell(script string) *exec.Cmd {
	const restore = `. "$0"; cd "$PWD"; trap 'export -p >"$0"' EXIT` + "\n"
	return g.user.Command("sh", "-ec", restore+script, g.shellState)
}

func (g *guide) runScript(t *testing.T, script string, wantStatus int) string {
	t.Helper()
	cmd := g.shell(script)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != wantStatus {
		t.Fatalf("%s\nwant exit status %d, got %v:\n%s", script, wantStatus, err, out)
	}
	return string(out)
}

func (g *guide) writeFile(t *testing.T, text string) {
	t.Helper()
	dir := strings.TrimSpace(g.runScript(t, "pwd", 0))
	comment := fileComment.FindStringSubmatch(text)
	harness.WriteFiles(t, dir, map[string]string{comment[1]: strings.TrimPrefix(text, comment[0])})
}

func (g *guide) startServer(t *testing.T, script string) {
	t.Helper()
	// With exec, the process that the test ends is the server and not its shell.
	g.server = testpeer.Start(t, g.shell(backgroundJob.ReplaceAllString(script, `export -p >"$$0"; exec $1`)))
	g.server.WaitReady(t, func() bool {
		answer, err := http.Get("http://" + g.listen + "/readyz")
		return err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK
	})
}

func (g *guide) runSession(t *testing.T, session string) string {
	t.Helper()
	var printed strings.Builder
	for _, match := range sessionCommand.FindAllStringSubmatch(session, -1) {
		command, shown := match[1], match[2]
		status := 0
		if comment := statusComment.FindStringSubmatch(command); comment != nil {
			status, _ = strconv.Atoi(comment[1]) // only digits match
		}
		out := g.runScript(t, command, status)
		if !printsAsShown(out, shown) {
			t.Errorf("$ %s\nthe guide shows:\n%s\nbut it prints:\n%s", command, shown, out)
		}
		printed.WriteString(out)
	}
	return printed.String()
}

// printsAsShown reports whether out has the shown lines in their order. The
// width of a gap between words does not count, since stand-ins widen columns.
func printsAsShown(out, shown string) bool {
	squeeze := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	rest := strings.Split(out, "\n")
	for line := range strings.Lines(shown) {
		if squeeze(line) == "" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(squeeze(line)), "…", ".*") + "$")
		at := slices.IndexFunc(rest, func(got string) bool { return pattern.MatchString(squeeze(got)) })
		if at < 0 {
			return false
		}
		rest = rest[at+1:]
	}
	return true
}

func TestShownOutputIsCompared(t *testing.T) {
	const out = "one   1\ntwo 2\nthree 3\n"
	for shown, want := range map[string]bool{
		"one 1\nthree …\n": true,
		"three 3\none 1\n": false,
		"one\n":            false,
		"two 2\ntwo 2\n":   false,
	} {
		if printsAsShown(out, shown) != want {
			t.Errorf("%q: want %v", shown, want)
		}
	}
}
