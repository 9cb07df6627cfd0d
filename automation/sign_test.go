package automation_test

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func TestSignedCommitsInGitea(t *testing.T) {
	gitea := testpeer.StartGitea(t)
	f := fixtureOn(t, gitea.Repo(t, "fleet"))
	login := gitremote.Login{Username: gitea.User, Password: "wrong"}
	f.job.AuthorEmail, f.job.Remote.Login = gitea.Email, func(context.Context) (gitremote.Login, error) { return login, nil }
	_, err := f.try("web", "2")
	f.wantReason(err, reason.GitLoginRefused, "refused the login")
	login.Password = gitea.Token

	wantVerified := func(tag string, verify *exec.Cmd) {
		t.Helper()
		var got struct {
			Commit struct{ Verification map[string]any }
		}
		gitea.API(t, "GET", "/repos/"+gitea.User+"/fleet/git/commits/"+f.bump("web", tag).Commit, nil, &got)
		if got.Commit.Verification["verified"] != true {
			t.Errorf("Gitea says %v", got.Commit.Verification)
		}
		testpeer.Run(t, verify)
	}

	pgp := testpeer.NewPGPKey(t, gitea.User)
	gitea.API(t, "POST", "/user/gpg_keys", map[string]string{"armored_public_key": string(pgp.Public)}, nil)
	f.job.Signer, err = automation.OpenPGPSigner(pgp.Private, "")
	f.must(err)
	verify := localgit.Command(f.repo.Dir, "verify-commit", "main")
	verify.Env = append(verify.Env, pgp.Env...)
	wantVerified("2", verify)

	key := testpeer.SSHKeygen(t, "ed25519", "")
	public := addVerifiedSSHKey(f, gitea, key)
	private, err := os.ReadFile(key)
	f.must(err)
	f.job.Signer, err = automation.SSHSigner(private, "")
	f.must(err)
	f.must(os.WriteFile(key+".allowed", []byte("* "+public), 0o600))
	wantVerified("3", localgit.Command(f.repo.Dir, "-c", "gpg.ssh.allowedSignersFile="+key+".allowed", "verify-commit", "main"))
	f.repo.Git(t, "fsck", "--strict")

	gitea.Protect(t, "fleet", "main")
	_, err = f.try("web", "4")
	f.wantReason(err, reason.GitPushRefused, "main: Not allowed to push to protected branch main (pre-receive hook declined)", "push.branch")
	f.wantTag("main", "web", "3")
}

// addVerifiedSSHKey proves to Gitea that the user holds a key, which only its web form can do.
func addVerifiedSSHKey(f *fixture, gitea *testpeer.Gitea, key string) (public string) {
	data, err := os.ReadFile(key + ".pub")
	f.must(err)
	var added struct{ Fingerprint string }
	gitea.API(f, "POST", "/user/keys", map[string]string{"title": "signing", "key": string(data)}, &added)

	jar, err := cookiejar.New(nil)
	f.must(err)
	browser, csrf := http.Client{Jar: jar}, ""
	page := func(resp *http.Response, err error) string {
		f.must(err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		f.must(err)
		if m := regexp.MustCompile(`name="_csrf" value="(.*?)"`).FindSubmatch(body); m != nil {
			csrf = string(m[1])
		}
		return string(body)
	}
	//nolint:bodyclose // page closes each
	{
		page(browser.PostForm(gitea.URL+"/user/login", url.Values{"user_name": {gitea.User}, "password": {gitea.Password}}))
		page(browser.Get(gitea.URL + "/user/settings/keys"))
		sign := exec.Command("ssh-keygen", "-Y", "sign", "-n", "gitea", "-f", key)
		sign.Stdin = strings.NewReader(page(browser.Get(gitea.URL + "/api/v1/user/gpg_key_token?token=" + gitea.Token)))
		page(browser.PostForm(gitea.URL+"/user/settings/keys", url.Values{
			"_csrf": {csrf}, "type": {"verify_ssh"}, "title": {"none"}, "content": {string(data)},
			"fingerprint": {added.Fingerprint}, "signature": {testpeer.Run(f, sign)},
		}))
	}
	return string(data)
}

func TestBumpOverSSH(t *testing.T) {
	server := testpeer.StartSSHD(t)
	f := fixtureOn(t, server.Repo(t, "fleet"))
	f.job.Remote.SSH = &gitremote.SSHKey{PrivateKey: server.PrivateKey, KnownHosts: server.KnownHosts}
	f.bump("web", "1.1.0")
	f.commit("main", map[string]string{"note": "by a person"})
	f.bump("web", "1.2.0")
	f.wantCount("main", 4)

	f.job.PushBranch, f.job.Rebuild, f.job.Journal = "auto", true, &journal{}
	f.bump("web", "1.3.0")
	f.wantDeleted(true)
	f.hook("echo frozen for the release; exit 1")
	_, err := f.try("web", "1.3.0")
	f.wantReason(err, reason.GitPushRefused, "frozen for the release")
	if f.repo.Git(t, "fsck", "--strict"); server.Logins() != 1 {
		t.Errorf("%d connections were opened", server.Logins())
	}
}
