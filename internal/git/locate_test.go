package git_test

import (
	"testing"

	"github.com/tagtide/tagtide/internal/git"
)

func TestLocate(t *testing.T) {
	for _, url := range []string{
		"https://git.example/Shop/fleet.git",
		"https://bot:secret@git.example:8443/shop/fleet/",
		"ssh://git@git.example:2222/shop/fleet",
		"git@git.example:shop/fleet.git",
	} {
		if got := git.Locate(url); got != "git.example/shop/fleet" {
			t.Errorf("Locate(%q) = %q", url, got)
		}
	}
}

func TestLocateKnowsTheHostsForSSHOnPort443(t *testing.T) {
	for url, want := range map[string]string{"ssh://git@ssh.github.com:443/o/r": "github.com/o/r", "ssh://git@altssh.gitlab.com:443/o/r": "gitlab.com/o/r"} {
		if got := git.Locate(url); got != want {
			t.Errorf("Locate(%q) = %q", url, got)
		}
	}
}
