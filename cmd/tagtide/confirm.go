package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/support/terminal"
)

// askBeforePush shows a commit's diff, and lets it go only on a yes.
func askBeforePush(g *globals) func(context.Context, commits.Report) error {
	answers := make(chan string)
	// A read of standard input cannot be cancelled, so it lasts as long as the process.
	listen := sync.OnceFunc(func() {
		go func() {
			defer close(answers)
			for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
				answers <- strings.ToLower(strings.TrimSpace(lines.Text()))
			}
		}()
	})
	return func(ctx context.Context, r commits.Report) error {
		defer g.progress.Pause()()
		target := terminal.Line(fmt.Sprintf("branch %s of %s", r.Branch, r.URL))
		fmt.Printf("%s\nPush this to %s? Later pushes there will not ask. [y/N] ", g.style.Diff(r.Diff), target)
		listen()
		select {
		case answer := <-answers:
			if answer == "y" || answer == "yes" {
				return nil
			}
		case <-ctx.Done():
		}
		return status.Stall("PushDeclined", fmt.Errorf("nothing was pushed to %s; answer y, or pass --yes", target))
	}
}
