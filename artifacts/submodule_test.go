package artifacts

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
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

func TestSubmodulesThatGitSkipsAreNotFetched(t *testing.T) {
	const gitmodules = `[submodule "wanted"]
	path = wanted/
	url = ../wanted.git
	update = rebase
[submodule "private"]
	path = private
	url = ../private.git
	update = none
[Submodule "quoted"]
	Path = quoted
	URL = ../quoted.git
	Update = "none" ; too large
[submodule "c:"]
	path = odd
	url = ../odd.git
`
	links := []git.TreeEntry{{Path: "odd"}, {Path: "private"}, {Path: "quoted"}, {Path: "unlisted"}, {Path: "wanted"}}
	for form, text := range map[string]string{
		"clean":            gitmodules,
		"CRLF":             strings.ReplaceAll(gitmodules, "\n", "\r\n"),
		"byte order mark":  "\ufeff" + gitmodules,
		"no final newline": strings.TrimSpace(gitmodules),
	} {
		found, err := parseSubmodules([]byte(text), links, "lib")
		var got []string
		for _, s := range found {
			got = append(got, s.path+" "+s.url)
		}
		if want := []string{"lib/odd ../odd.git", "lib/wanted ../wanted.git"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v; want %q", form, got, err, want)
		}
	}
}
