package fetch

import (
	"context"
	"testing"

	"github.com/tagtide/tagtide/gitremote"
)

func TestSubmoduleRemote(t *testing.T) {
	parent := gitremote.Remote{
		URL:   "https://me:token@git.invalid/shop/app.git",
		Login: func(context.Context) (gitremote.Login, error) { return gitremote.Login{}, nil },
	}
	for _, c := range []struct {
		url, want string
		login     bool
	}{
		{"../lib.git", "https://me:token@git.invalid/shop/lib.git", true},
		{"../../other/lib", "https://me:token@git.invalid/other/lib", true},
		{"https://git.invalid/x/lib", "https://me:token@git.invalid/x/lib", true},
		{"https://elsewhere.invalid/lib", "https://elsewhere.invalid/lib", false},
		{"http://git.invalid/lib", "http://git.invalid/lib", false},
		{"git@git.invalid:shop/lib.git", "ssh://git@git.invalid/shop/lib.git", false},
		{"file:///srv/git/secret", "", false},
		{"/srv/git/secret", "", false},
	} {
		got, err := submodule{url: c.url}.remote(parent, 0)
		if (err != nil) != (c.want == "") || err == nil && (got.URL != c.want || (got.Login != nil) != c.login) {
			t.Errorf("%s = %s, login %t, %v; want %q, login %t", c.url, got.URL, got.Login != nil, err, c.want, c.login)
		}
	}
}
