package git

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/tagtide/tagtide/gitremote"
)

// silentCommand runs one of the user's programs, which may not ask them anything.
func silentCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(),
		"GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "GCM_INTERACTIVE=never", "SSH_ASKPASS_REQUIRE=never")
	cmd.WaitDelay = time.Second
	detach(cmd)
	return cmd
}

// CredentialFill asks Git's credential helpers for a login, without prompting.
// It returns none if git is missing or no helper knows the remote.
func CredentialFill(ctx context.Context, remote *url.URL) gitremote.Login {
	cmd := silentCommand(ctx, "git", "-c", "credential.interactive=false", "credential", "fill")
	cmd.Stdin = strings.NewReader("url=" + remote.String() + "\n\n")
	out, _ := cmd.Output()
	var login gitremote.Login
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "=")
		switch key {
		case "username":
			login.Username = value
		case "password":
			login.Password = value
		}
	}
	return login
}
