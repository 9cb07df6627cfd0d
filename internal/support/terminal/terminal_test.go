package terminal

import (
	"log/slog"
	"strings"
	"testing"
)

func TestOutsideTextCannotSteerTheTerminal(t *testing.T) {
	var out strings.Builder
	slog.New(LogHandler{Out: &out}).With("host", "a\x1b[2J").Warn("refused\rok\nerror: forged", "n", 1)
	if want := "warning: refused ok\n  error: forged (host=a [2J, n=1)\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestDiffIsColouredOnlyOnRequest(t *testing.T) {
	const diff = "--- a/x\n-old\r\n+new\r\n"
	if got := (Style{}).Diff(diff); got != diff {
		t.Errorf("plain diff = %q", got)
	}
	if got := (Style{screen: true, colour: true}).Diff(diff); !strings.Contains(got, "\x1b[32m+new \x1b[0m") {
		t.Errorf("coloured diff = %q", got)
	}
}
