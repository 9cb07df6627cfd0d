package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

func TestAWebhookStormIsCoalesced(t *testing.T) {
	s, door := newShop(t), harness.NewFiles(t)
	var scans, fenceScans atomic.Int64
	s.registry = testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/v2/team/web/tags/list":
				scans.Add(1)
			case "/v2/team/fence/tags/list":
				fenceScans.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	s.registry.Seed(t, "team/web", "1.1.0")
	s.registry.Seed(t, "team/fence", "1.1.0")
	door.Apply(t, "fence", harness.Image(s.registry.Host, "fence", "1.x"))
	door.Apply(t, "shop", harness.Image(s.registry.Host, "web", "1.x")+harness.Automation("fleet", s.repo.URL, ""))
	server := harness.NewUser(t).Serve(t, door)
	s.await(t, "1.1.0")
	server.AwaitReady(t, objects.ImagePolicy, "fence", "1.1.0")

	scans.Store(0)
	fenceScans.Store(0)
	for _, authorization := range []string{"", "Bearer wrong"} {
		event := fmt.Sprintf(
			`{"events":[{"action":"push","target":{"repository":"team/web","tag":%q},"request":{"host":%q}}]}`,
			"1.1.1", s.registry.Host)
		request, err := http.NewRequest(http.MethodPost, server.HookURL(), strings.NewReader(event))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Authorization", authorization)
		if code, _ := harness.Do(t, request); code != http.StatusUnauthorized {
			t.Errorf("with Authorization %q the answer is %d", authorization, code)
		}
	}
	// A later webhook for a tag that does not come has its image scanned at once, and again after
	// a while. However slow the machine, a scan that a refused one had started would come before that.
	server.Hook(t, s.registry.Host, "team/fence", "1.1.1")
	testpeer.Eventually(t, "the later webhook's second scan", func() bool { return fenceScans.Load() >= 2 })
	if n := scans.Load(); n != 0 {
		t.Fatalf("refused webhooks caused %d scans", n)
	}

	start := time.Now()
	for i := range 10_000 {
		tag := "1.1.0"
		if i == 9_999 {
			tag = "1.2.0"
			s.registry.Seed(t, "team/web", tag)
		}
		if code := server.Hook(t, s.registry.Host, "team/web", tag); code/100 != 2 {
			t.Fatalf("webhook %d was answered with %d", i, code)
		}
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Millisecond)))
	}
	s.await(t, "1.2.0")
	// The limit is 30 in ten seconds. A slower machine takes longer to send them.
	took := time.Since(start)
	if allowed := 10 + int64(2*took.Seconds()); scans.Load() > allowed {
		t.Errorf("%d scans in %v, want at most %d", scans.Load(), took, allowed)
	}
	t.Logf("%d scans in %v", scans.Load(), took)
}

func TestABusyWriterLosesNoCommit(t *testing.T) {
	const images, commits = 100, 200
	s, door := newShop(t), harness.NewFiles(t)
	files := map[string]string{}
	for i := range images {
		name := fmt.Sprint("app", i)
		s.registry.Seed(t, "team/"+name, "1.0.0")
		s.objects += harness.Image(s.registry.Host, name, "1.x")
		files["apps/"+name+".yaml"] = harness.Marked(s.registry.Host, name, "1.0.0")
	}
	s.repo.Commit(t, "main", "Deploy all", files)
	door.Apply(t, "shop", s.objects)
	user := harness.NewUser(t)
	server := user.Serve(t, door, "--controllers", "images")
	s.await(t, "1.1.0")

	work := s.repo.Work(t, "main")
	writer := user.Command("sh", "-ec", fmt.Sprintf(`git config user.name Person
		git config user.email person@example.com
		for i in $(seq %d); do
			echo $i > notes-$i; git add .; git commit -qm "Note $i"
			until git push -q origin HEAD:main; do git pull -q --rebase origin main; done
		done`, commits))
	writer.Dir = work.Dir
	person := testpeer.Start(t, writer)
	for i := range images {
		name := fmt.Sprint("team/app", i)
		s.registry.Seed(t, name, "1.1.0")
		server.Hook(t, s.registry.Host, name, "1.1.0")
		time.Sleep(50 * time.Millisecond)
	}
	if <-person.Done(); !writer.ProcessState.Success() {
		t.Fatal("the other writer failed")
	}
	stopped := time.Now()

	testpeer.Eventually(t, "every bump is in", func() bool {
		return strings.Count(s.repo.Git(t, "grep", "-h", "imagepolicy", "main"), ":1.1.0 ") == images+1
	})
	t.Logf("the last bump was in %v after both had stopped", time.Since(stopped))
	notes := s.repo.Git(t, "rev-list", "--count", "--author=Person", "--grep=^Note", "main")
	if notes != fmt.Sprint(commits) {
		t.Errorf("%s of the person's %d commits are on main", notes, commits)
	}
	s.repo.Git(t, "fsck", "--strict")
}

func TestAGitServerThatHangsDelaysNoOther(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var connections atomic.Int64
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			connections.Add(1)
		}
	}()
	s, door := newShop(t), harness.NewFiles(t)
	door.Apply(t, "shop", s.objects+strings.Replace(harness.Automation("a-hang",
		"http://"+listener.Addr().String()+"/fleet", ""), "interval:", "timeout: 50m, interval:", 1))

	server := harness.NewUser(t).Serve(t, door)
	s.await(t, "1.1.0")
	server.Stop(t)

	connections.Store(0)
	out := harness.NewUser(t).Expect(t, 1, "run", "-f", door.Dir, "--controllers", "images", "--timeout", "6s")
	if strings.Count(out.Stderr, "error:") != 1 || connections.Load() != 1 {
		t.Errorf("want one error and one connection, got %d and %v", connections.Load(), out)
	}
}

func TestSignedCommitsAndAlerts(t *testing.T) {
	var mu sync.Mutex
	var alerts strings.Builder
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(&alerts, r.Body) // the check below shows what is missing
	}))
	defer receiver.Close()
	pgp, ssh := testpeer.NewPGPKey(t, "bot"), testpeer.NewSSHSigningKey(t)

	for kind, c := range map[string]struct {
		secret    string
		gitConfig []string
	}{
		"gpg": {harness.Secret("signing", "git.asc", string(pgp.Private)), pgp.GitConfig()},
		"ssh": {harness.Secret("signing", "identity", string(ssh.Private)), ssh.GitConfig()},
	} {
		t.Run(kind, func(t *testing.T) {
			s, user := newShop(t), harness.NewUser(t)
			text := strings.Replace(s.objects, "commit: {",
				"commit: {signingKey: {type: "+kind+", secretRef: {name: signing}}, ", 1) +
				harness.Object(objects.Provider, "ops", "type: generic, address: %q", receiver.URL) +
				harness.Object(objects.Alert, "ops",
					"providerRef: {name: ops}, eventSources: [{kind: ImageUpdateAutomation, name: '*'}]")

			// A signing key never falls back on the user's own.
			harness.Contains(t, user.Expect(t, 1, "run", "-f", objectsIn(t, text)).Stderr, "signing")
			s.expect(t, "main", "1.0.0")

			user.Expect(t, 0, "run", "-f", objectsIn(t, text+c.secret))
			user.Env, user.Dir = pgp.Env, s.repo.Dir
			testpeer.Run(t, user.Command("git", append(c.gitConfig, "verify-commit", "main")...))
			mu.Lock()
			defer mu.Unlock()
			harness.Contains(t, alerts.String(), fmt.Sprintf("pushed commit '%.7s'", s.repo.Head(t, "main")))
		})
	}
}
