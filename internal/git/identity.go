package git

import (
	"context"
	"net/mail"
	"strings"
)

// UsersIdentity returns the author that Git is set up to name in a directory. It is nil
// if git is missing, or would have to guess.
func UsersIdentity(ctx context.Context, dir string) *mail.Address {
	cmd := silentCommand(ctx, "git", "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
	cmd.Dir = dir
	out, _ := cmd.Output()
	name, rest, _ := strings.Cut(string(out), " <")
	email, _, found := strings.Cut(rest, ">")
	if !found || email == "" {
		return nil
	}
	return &mail.Address{Name: name, Address: email}
}
