package test

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/hosted"
	"github.com/tagtide/tagtide/test/harness"
)

// gitHook announces a push as GitHub does, and returns the answer.
func gitHook(t *testing.T, server *harness.Server, url, ref string) string {
	t.Helper()
	body := fmt.Sprintf(`{"ref": %q, "repository": {"clone_url": %q}}`, ref, url)
	request, err := http.NewRequest(http.MethodPost, "http://"+server.HookAddr+"/hook/git", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	mac := hmac.New(sha256.New, []byte(harness.HookToken))
	mac.Write([]byte(body))
	request.Header.Set("X-GitHub-Event", "push")
	request.Header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	_, answer := harness.Do(t, request)
	return answer
}

func TestAGitWebhookWakesWhatFollowsItsBranch(t *testing.T) {
	onEachDoor(t, func(t *testing.T, door harness.Door) {
		s := newShop(t)
		door.Apply(t, "shop", s.objects)
		server := harness.NewUser(t).Serve(t, door)
		s.await(t, "1.1.0")

		commit := s.repo.Commit(t, "main", "Add a canary", map[string]string{"canary.yaml": harness.Marked(s.registry.Host, "web", "1.0.0")})
		harness.Contains(t, gitHook(t, server, s.repo.URL, "refs/heads/feature"), `"woken":0`)
		harness.Contains(t, gitHook(t, server, s.git.URL+"/other.git", "refs/heads/main"), `"woken":0`)
		harness.Contains(t, gitHook(t, server, s.repo.URL, "refs/heads/main"), `"woken":2`)
		harness.AwaitFile(t, s.repo, "main", "canary.yaml", "web:1.1.0")
		if parent := s.repo.Head(t, "main^"); parent != commit {
			t.Errorf("the bump follows %s, not %s", parent, commit)
		}
	})
}

func TestPolicyChangeDelayGathersChanges(t *testing.T) {
	onEachDoor(t, func(t *testing.T, door harness.Door) {
		s := newShop(t)
		s.registry.Seed(t, "team/api", "1.0.0")
		s.repo.Commit(t, "main", "Deploy api", map[string]string{"api.yaml": harness.Marked(s.registry.Host, "api", "1.0.0")})
		delayed := func(delay string) string {
			return strings.Replace(s.objects, "sourceRef:", "policyChangeDelay: "+delay+", sourceRef:", 1) + harness.Image(s.registry.Host, "api", "1.x")
		}
		door.Apply(t, "shop", delayed("1h"))
		user := harness.NewUser(t)
		server := user.Serve(t, door)
		s.await(t, "1.1.0") // the first run is not delayed
		before := s.repo.Count(t, "main")
		release := func(name, tag string) {
			s.registry.Seed(t, "team/"+name, tag)
			server.Hook(t, s.registry.Host, "team/"+name, tag)
			server.AwaitReady(t, objects.ImagePolicy, name, tag)
		}

		release("web", "1.2.0")
		gitHook(t, server, s.repo.URL, "refs/heads/main")
		release("api", "1.2.0")
		user.Expect(t, 0, "reconcile", "--server", server.URL(), "imageupdateautomation", "apps/fleet")
		harness.Contains(t, s.repo.Git(t, "log", "-1", "--format=%s", "main"), "Update 2 images")
		if commits := s.repo.Count(t, "main") - before; commits != 1 {
			t.Errorf("%d commits, want one", commits)
		}

		door.Apply(t, "shop", delayed("1s"))
		server.Await(t, objects.ImageUpdateAutomation, "fleet", "has run its new spec", func(obj objects.Object) bool {
			return *objects.Common(obj).ObservedGeneration == 2
		})
		release("web", "1.3.0")
		s.await(t, "1.3.0")
	})
}

func TestRefspecAndPushOptions(t *testing.T) {
	s := newShop(t)
	hook := filepath.Join(harness.WriteFiles(t, s.repo.Dir, map[string]string{
		"hooks/pre-receive": "#!/bin/sh\nread old new ref; test \"$ref\" = \"$(cat refused)\" && exit 1\necho \"$ref $GIT_PUSH_OPTION_0\" >> seen\n",
		"refused":           "refs/for/main",
	}), "hooks", "pre-receive")
	if err := os.Chmod(hook, 0o755); err != nil {
		t.Fatal(err)
	}
	dir := objectsIn(t, strings.Replace(s.objects, "git: {", `git: {push: {branch: auto, refspec: "refs/heads/auto:refs/for/main", options: {topic: images}}, `, 1))
	user := harness.NewUser(t)
	for range 2 { // the second has nothing to commit, and must not pass for that
		user.Expect(t, 1, "run", "-f", dir, "--controllers", "images")
	}
	harness.WriteFiles(t, s.repo.Dir, map[string]string{"refused": ""})
	for range 2 {
		user.Expect(t, 0, "run", "-f", dir, "--controllers", "images")
	}
	s.expect(t, "main", "1.0.0")
	s.expect(t, "refs/for/main", "1.1.0")
	if seen, err := os.ReadFile(filepath.Join(s.repo.Dir, "seen")); string(seen) != "refs/heads/auto topic=images\nrefs/for/main topic=images\n" {
		t.Errorf("the server saw %q, %v", seen, err)
	}
}

func TestAGitHubAppPushesAndOpensThePullRequest(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	s := newShop(t)
	s.git = testpeer.StartGitHTTP(t, localgit.Options{Username: "x-access-token", Password: hosted.Token})
	s.repo = s.git.Repo(t, "org/fleet")
	s.deploy(t, "1.0.0")
	var issued atomic.Int64
	github := hosted.New(forge.GitHub, func(branch string) string { return s.repo.Head(t, branch) })
	s.git.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.URL.Path == "/api/v3/app/installations/2/access_tokens":
			issued.Add(1)
			w.WriteHeader(http.StatusCreated)
			fmt.Fprintf(w, `{"token": %q, "expires_at": %q}`, hosted.Token, time.Now().Add(time.Hour).Format(time.RFC3339))
		case strings.HasPrefix(r.URL.Path, "/api/"):
			github.ServeHTTP(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})

	harness.NewUser(t).Expect(t, 0, "run", "-f", objectsIn(t, harness.Image(s.registry.Host, "web", "1.x")+
		strings.Replace(harness.Automation("fleet", s.repo.URL, "app"), "url:", "provider: github, url:", 1)+
		harness.Object(objects.PullRequestTemplate, "fleet", "automationRef: {name: fleet}, provider: github")+
		harness.Secret("app", "githubAppID", "1", "githubAppInstallationID", "2", "githubAppBaseURL", s.git.URL+"/api/v3",
			"githubAppPrivateKey", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))))
	s.expect(t, pullBranch, "1.1.0")
	github.Lock()
	defer github.Unlock()
	if len(github.Pulls) != 1 || issued.Load() != 1 {
		t.Errorf("%d pull requests and %d tokens, want one of each", len(github.Pulls), issued.Load())
	}
}

func TestAWebhookAtStartUpIsNotAnsweredFromTheStore(t *testing.T) {
	onEachDoor(t, func(t *testing.T, door harness.Door) {
		s, user := newShop(t), harness.NewUser(t)
		door.Apply(t, "shop", s.objects)
		server := user.Serve(t, door)
		s.await(t, "1.1.0")
		server.Stop(t)

		s.registry.Seed(t, "team/web", "1.2.0")
		server.Start(t, user, door)
		server.Hook(t, s.registry.Host, "team/web", "1.2.0")
		s.await(t, "1.2.0")
	})
}

func TestATemplateThatComesDuringARunStopsItsPush(t *testing.T) {
	s, door := newShop(t), harness.NewFiles(t)
	fetching, known := make(chan struct{}), make(chan struct{})
	signal := sync.OnceFunc(func() { close(fetching) })
	s.git.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		signal()
		select {
		case <-known:
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
	door.Apply(t, "shop", s.objects)
	server := harness.NewUser(t).Serve(t, door, "--controllers", "images")
	<-fetching
	door.Apply(t, "template", harness.Object(objects.PullRequestTemplate, "fleet", "automationRef: {name: fleet}, provider: gitea, suspend: true"))
	server.Await(t, objects.PullRequestTemplate, "fleet", "is known", func(obj objects.Object) bool { return obj.GetName() != "" })
	close(known)
	server.AwaitReady(t, objects.ImageUpdateAutomation, "fleet", "nothing is pushed")
	s.expect(t, "main", "1.0.0")
}

func TestBumpsShareOneSSHConnection(t *testing.T) {
	s, sshd, door := newShop(t), testpeer.StartSSHD(t), harness.NewFiles(t)
	s.repo = sshd.Repo(t, "fleet")
	s.deploy(t, "1.0.0")
	door.Apply(t, "shop", harness.Image(s.registry.Host, "web", "1.x")+harness.Automation("fleet", s.repo.URL, "key")+
		harness.Secret("key", "identity", string(sshd.PrivateKey), "known_hosts", string(sshd.KnownHosts)))
	server := harness.NewUser(t).Serve(t, door, "--controllers", "images")
	for _, tag := range []string{"1.2.0", "1.3.0", "1.4.0"} {
		s.registry.Seed(t, "team/web", tag)
		server.Hook(t, s.registry.Host, "team/web", tag)
		s.await(t, tag)
	}
	if logins := sshd.Logins(); logins != 1 {
		t.Errorf("three bumps took %d connections", logins)
	}
}

// A run that a policy wakes passes over the other policies' markers.
func TestMarkersThatABumpPassedOverAreNotForgotten(t *testing.T) {
	s, door := newShop(t), harness.NewFiles(t)
	s.registry.Seed(t, "team/api", "1.0.0", "1.1.0")
	s.repo.Commit(t, "main", "Deploy api", map[string]string{"api.yaml": harness.Marked(s.registry.Host, "api", "1.0.0")})
	door.Apply(t, "shop", s.objects)
	server := harness.NewUser(t).Serve(t, door, "--controllers", "images")
	release := func(tag string) {
		s.registry.Seed(t, "team/web", tag)
		server.Hook(t, s.registry.Host, "team/web", tag)
		s.await(t, tag)
	}
	server.AwaitReady(t, objects.ImageUpdateAutomation, "fleet", "dead markers: 1")
	release("1.2.0")
	release("1.3.0")
	server.AwaitReady(t, objects.ImageUpdateAutomation, "fleet", "dead markers: 1")

	door.Apply(t, "api", harness.Image(s.registry.Host, "api", "1.x"))
	harness.AwaitFile(t, s.repo, "main", "api.yaml", "api:1.1.0")
	s.repo.Commit(t, "main", "Deploy api again", map[string]string{"new.yaml": harness.Marked(s.registry.Host, "api", "1.0.0")})
	release("1.4.0")
	harness.AwaitFile(t, s.repo, "main", "new.yaml", "api:1.1.0")
}

func TestAPullRequestFollowsAnImageToAnotherRegistry(t *testing.T) {
	repo, web, _ := shopOnHosted(t)
	door := harness.NewFiles(t)
	door.Apply(t, "all", repo.objects+repo.template("")+web)
	server := repo.user.Serve(t, door, "--controllers", "images")
	server.AwaitReady(t, objects.PullRequestTemplate, "fleet", "open pull requests: 1")
	harness.Contains(t, repo.get(t, 1).Body, "`not checked`", "`at least ")
	repo.user.Expect(t, 0, "reconcile", "--server", server.URL(), "imageupdateautomation", "apps/fleet")

	mirror := testpeer.MemoryRegistry(t, nil)
	mirror.Seed(t, "team/web", "1.1.0")
	door.Apply(t, "all", repo.objects+repo.template("")+harness.Image(mirror.Host, "web", "1.x"))
	harness.AwaitFile(t, repo.GitRepo, pullBranch, "apps.yaml", mirror.Host+"/team/web:1.1.0")
	testpeer.Eventually(t, "the table follows", func() bool { return strings.Contains(repo.get(t, 1).Body, mirror.Host) })
}
