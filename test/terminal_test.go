package test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

func TestCompletions(t *testing.T) {
	t.Parallel()
	s, door, user := newShop(t), harness.NewFiles(t), harness.NewUser(t)
	door.Apply(t, "shop", s.objects)
	user.Dir = door.Dir
	user.Env = []string{"TAGTIDE_SERVER=" + user.Serve(t, door).URL()}
	// The last line is cobra's: 0 offers files, 4 no files, 16 directories.
	for line, want := range map[string]string{
		"run --controllers": "images sources :4",
		"store gc -o":       "text json :4",
		"run -f":            ":0",
		"run --timeout":     ":4",
		"run --store":       ":16",
		"update":            ":16",
		"explain -f .":      "apps/web :4",
		"reconcile gitrepo": "apps/fleet :4",
	} {
		out := user.Expect(t, 0, append(strings.Fields("__complete "+line), "")...)
		if got := strings.Join(strings.Fields(out.Stdout), " "); got != want {
			t.Errorf("%s is completed with %q, want %q", line, got, want)
		}
	}
	harness.Contains(t, user.Expect(t, 0, "reconcile", "imagerepository", "web").Stdout, "apps/web")
}

func TestSlipsAreAnsweredWithTheWayOut(t *testing.T) {
	t.Parallel()
	user, idle := harness.NewUser(t), testpeer.FreeAddr(t)
	harness.WriteFiles(t, user.Home, map[string]string{"a.yaml": ""})
	for line, want := range map[string]string{
		"reconcile":            "usage: tagtide reconcile KIND",
		"run .":                "one argument too many\n  usage: tagtide run -f PATH",
		"check a.yaml":         "name the one that holds it",
		"init a.yaml":          "name the one that holds it",
		"check --store s":      "unknown flag",
		"get --server " + idle: "error: cannot reach " + idle + ": connection refused; start tagtide serve, or pass --server",
	} {
		harness.Contains(t, user.Expect(t, 2, strings.Fields(line)...).Stderr, want)
	}
}

func TestATerminalGetsColourAndOneQuestion(t *testing.T) {
	t.Parallel()
	s, door, user := newShop(t), harness.NewFiles(t), harness.NewUser(t)
	door.Apply(t, "shop", s.objects)
	if runtime.GOOS != "linux" {
		t.Skip("the flags are those of util-linux's script")
	}
	run := func(typed string) string {
		t.Helper()
		cmd := user.Command(testpeer.Need(t, "script"), "-qc", `"$BINARY" run -f "$OBJECTS"`, "/dev/null")
		cmd.Env, cmd.Stdin = append(cmd.Env, "BINARY="+user.Tagtide().Path, "OBJECTS="+door.Dir), strings.NewReader(typed)
		return testpeer.Run(t, cmd)
	}
	const question, escape = "Push this to branch main", "\x1b["
	harness.Contains(t, run("n\n"), question, escape+"32m+web:", "nothing was pushed")
	s.expect(t, "main", "1.0.0")
	harness.Contains(t, run("y\n"), question, "1 updated")
	s.expect(t, "main", "1.1.0")

	s.registry.Seed(t, "team/web", "1.2.0")
	user.Env = []string{"NO_COLOR=1"}
	if out := run(""); strings.Contains(out, question) || strings.Contains(out, escape+"0m") {
		t.Errorf("a later push with NO_COLOR printed %q", out)
	}
	s.expect(t, "main", "1.2.0")
}
