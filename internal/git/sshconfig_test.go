package git

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func targetOf(t *testing.T, address string) sshTarget {
	t.Helper()
	u, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	target, err := newSSHTarget(u)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func oneOf(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// randomConfig writes a file in the ways that ssh_config allows. It may include the files given.
func randomConfig(random *rand.Rand, home string, includes ...string) string {
	pick := func(choices ...string) string { return oneOf(random, choices...) }
	host := func() string {
		return pick("*", "*", "work", "w?rk", "WORK", "*.test", "git.test", "!work", "!*.test", "other", "[w]ork")
	}
	criterion := func() string {
		hosts := host() + pick("", ","+host())
		users := pick("git", "me,bot", "*")
		return pick("", "", "!") + pick("host "+hosts, "originalhost "+hosts, "user "+users, "localuser *")
	}
	path := func() string {
		return pick("~/.ssh/a", "%d/b", `"~/c d"`, home+"/e", "~/%h-%p", "~/%n_%u%i", "${HOME}/f",
			"'"+home+"/g h'", home+`/i\ j`)
	}
	lines := []func() (keyword, value string){
		func() (string, string) { return "Host", host() + pick("", " "+host()) },
		func() (string, string) { return "Match", pick("all", criterion(), criterion()+" "+criterion()) },
		func() (string, string) { return "Match", pick("final", "canonical") + pick(" all", " "+criterion()) },
		func() (string, string) { return "HostName", pick("git.test", "%h.test", "Other", "127.0.0.1") },
		func() (string, string) { return "Port", pick("22", "2222", `"443"`) },
		func() (string, string) { return "User", pick("git", "me", "bot") },
		func() (string, string) { return "IdentityFile", pick(path(), "~/%r@%l", "none") },
		func() (string, string) { return "CertificateFile", path() },
		func() (string, string) { return "IdentitiesOnly", pick("yes", "no", "True") },
		func() (string, string) { return "IdentityAgent", pick("none", "SSH_AUTH_SOCK", "$HOME", path()) },
		func() (string, string) {
			return "UserKnownHostsFile", pick("none", os.DevNull, path(), path()+" "+path())
		},
		func() (string, string) { return "GlobalKnownHostsFile", pick(home+"/x", home+"/y "+home+"/z") },
		func() (string, string) { return "HostKeyAlias", pick("pinned", "Pinned") },
		func() (string, string) { return "RevokedHostKeys", home + "/revoked" },
		func() (string, string) { return pick("ProxyJump", "ProxyCommand"), "bastion.invalid" },
		func() (string, string) { return "Compression", "yes" },
		func() (string, string) { return "Include", pick(append(includes, "absent")...) },
		func() (string, string) { return "Include", pick(append(includes, "absent/*")...) },
	}
	var text strings.Builder
	newline := pick("\n", "\n", "\r\n")
	for range random.IntN(14) {
		keyword, value := lines[random.IntN(len(lines))]()
		keyword = pick(keyword, keyword, strings.ToLower(keyword), strings.ToUpper(keyword))
		text.WriteString(pick("", "  ", "\t", "# Port 1"+newline, newline))
		text.WriteString(keyword + pick(" ", " ", "=", " = ", "\t") + value)
		text.WriteString(pick("", "", " ", " # why") + newline)
	}
	return strings.TrimSuffix(text.String(), pick("", newline))
}

func TestConfigIsReadAsSSHReadsIt(t *testing.T) {
	testpeer.Need(t, "ssh")
	home := ownHome(t)
	t.Setenv("SSH_AUTH_SOCK", "/agent")
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 22))
		files := map[string]string{}
		for _, name := range []string{"d/2.conf", "d/1.conf", "d/.hidden.conf"} {
			files[name] = randomConfig(random, home)
		}
		files["work conf"] = randomConfig(random, home, "d/1.conf")
		files["config"] = randomConfig(random, home, "d/*.conf", "~/.ssh/d/?.conf",
			`"work conf" d/2.conf`, home+"/.ssh/d/2.conf")
		for name, text := range files {
			write(t, filepath.Join(home, ".ssh", name), text)
		}
		host := oneOf(random, "work", "work", "Work", "git.test")
		address := "ssh://" + oneOf(random, "", "git@", "me@") + host + oneOf(random, "", ":2200")
		target := targetOf(t, address)

		asked, err := target.askSSH(t.Context())
		if err != nil {
			t.Fatalf("seed %d: %v\n%q", seed, err, files)
		}
		emulated, err := target.readConfig()
		if err != nil {
			t.Fatalf("seed %d: %v\n%q", seed, err, files)
		}
		// ssh itself expands the paths of two keywords, with the account's home.
		target.home = target.accountHome
		for _, keyword := range []string{"userknownhostsfile", "identityagent"} {
			for i, path := range asked[keyword] {
				asked[keyword][i] = strings.Replace(path, home+"/.ssh/known_hosts", "~/.ssh/known_hosts", 1)
			}
		}
		want, got := target.interpret(asked), target.interpret(emulated)
		want.identityFiles = slices.DeleteFunc(want.identityFiles, func(path string) bool {
			return strings.HasSuffix(path, "/id_dsa") || strings.HasSuffix(path, "/id_xmss") // x/crypto cannot use them
		})
		if !reflect.DeepEqual(got, want) {
			t.Errorf("seed %d, %s:\n got %+v\nwant %+v\n%q", seed, address, got, want, files)
		}
	}
}

func TestTheUserIsGitUnlessALineSetsIt(t *testing.T) {
	testpeer.Need(t, "ssh")
	home := ownHome(t)
	target := targetOf(t, "ssh://work/repo")
	for config, want := range map[string]string{
		"Host other\n User me\n":                          "git",
		"Host work\n User " + target.account + "\n":       target.account,
		"Match exec true\n User " + target.account + "\n": target.account,
	} {
		write(t, filepath.Join(home, ".ssh", "config"), config)
		if settings, err := target.settings(t.Context()); err != nil || settings.user != want {
			t.Errorf("%q gave the user %q, %v; want %q", config, settings.user, err, want)
		}
	}
}

func TestWithoutSSHAnUndecidedBlockIsRefused(t *testing.T) {
	home := ownHome(t)
	t.Setenv("PATH", home)
	for config, refusedAt := range map[string]string{
		"Match exec true\n Port 2222\n":            "config:2",
		"CanonicalizeHostname yes\n":               "config:1",
		"Match exec true\n Compression yes\n":      "",
		"Match host other exec true\n Port 2222\n": "",
	} {
		write(t, filepath.Join(home, ".ssh", "config"), config)
		_, err := targetOf(t, "ssh://work/repo").settings(t.Context())
		if (err != nil) != (refusedAt != "") || !strings.Contains(fmt.Sprint(err), refusedAt) {
			t.Errorf("%q gave %v", config, err)
		}
	}
}

func TestAURLsNamesStayText(t *testing.T) {
	testpeer.Need(t, "ssh")
	home := ownHome(t)
	write(t, filepath.Join(home, ".ssh", "config"), "Match exec \"echo %h %r >> seen\"\n Port 2222\n")
	for _, host := range []string{"-V", "a;b", "$(b)"} {
		_, err := hostSSHLogin(t.Context(), &url.URL{Scheme: "ssh", Host: host}, false)
		wantReason(t, err, reason.GitInvalidURL, "not the name of a host")
	}
	var account string
	for _, name := range []string{"-V", "a;b", "$(b)", `CORP\me`} {
		target := targetOf(t, (&url.URL{Scheme: "ssh", User: url.User(name), Host: "work"}).String())
		account = target.account
		settings, err := target.settings(t.Context())
		if err != nil || settings.user != name || settings.port != "2222" {
			t.Errorf("%q gave %+v, %v", name, settings, err)
		}
	}
	if seen := string(read(t, filepath.Join(home, "seen"))); seen != strings.Repeat("work "+account+"\n", 4) {
		t.Errorf("the command saw %q", seen)
	}
}
