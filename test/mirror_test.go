package test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// untouched returns the host of a server that must get no request.
func untouched(t *testing.T) string {
	return strings.TrimPrefix(serveOnLoopback(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the replaced host was asked for %s", r.URL)
		w.WriteHeader(http.StatusNotFound)
	})), "http://")
}

func TestAMirrorIsAskedAndItsRegistryNamed(t *testing.T) {
	t.Parallel()
	old, s, door, key := untouched(t), newShop(t), harness.NewFiles(t), testpeer.NewCosignKey(t)
	p := publisher{harness.NewUser(t), s.registry.Host}
	release := func(tag string) {
		key.SignLegacy(t, p.host+"/proxy/team/api@"+s.registry.Seed(t, "proxy/team/api", tag))
	}
	release("1.1.0")
	s.registry.Seed(t, "proxy/team/api", "1.9.0") // unsigned
	s.registry.Seed(t, "proxy/team/lags", "1.0.0")
	p.folder(t, "proxy/team/web", "1.0.0", "a: 1\n")
	p.folder(t, "proxy/team/web", "1.1.0", "a: 2\n")
	p.chart(t, "web", "1.2.0")
	s.repo.Commit(t, "main", "Deploy", map[string]string{
		"apps/web.yaml": harness.Marked(old, "api", "1.0.0") + harness.Marked(old, "lags", "1.5.0") +
			markedChart("oci", "1.0.0"),
	})
	gated := strings.ReplaceAll(harness.Image(old, "api", "1.x"), "metadata: {", "metadata: {labels: {signed: 'yes'}, ")
	door.Apply(t, "objects", harness.Automation("fleet", s.repo.URL, "")+gated+harness.Image(old, "lags", "1.x")+
		harness.Secret("keys", "ci.pub", string(key.Public))+
		harness.Object(objects.ImageGate, "signed",
			"policySelector: {matchLabels: {signed: 'yes'}}, verify: {provider: cosign, secretRef: {name: keys}}")+
		rangeOver("web", old, "1h")+harness.Object(objects.Block, "bad", "image: %s/team/web, tag: 1.1.0", old)+
		chartObjects("oci")+
		harness.Object(objects.HelmRepository, "oci", "type: oci, url: 'oci://%s/vendor/helm'", old))
	flags := []string{
		"--registry-mirror", old + "=" + p.host + "/proxy",
		"--registry-mirror", old + "/vendor/helm=http://" + p.host + "/charts",
	}

	server := p.Serve(t, door, flags...)
	harness.AwaitFile(t, s.repo, "main", "apps/web.yaml", old+"/team/api:1.1.0")
	harness.AwaitFile(t, s.repo, "main", "apps/web.yaml", "oci: 1.2.0")
	server.AwaitReady(t, objects.OCIRepository, "web", "1.0.0")
	server.AwaitReady(t, objects.HelmChart, "oci", "1.2.0")
	server.AwaitReady(t, objects.ImagePolicy, "api", old+"/team/api resolved to 1.1.0")
	for i, sender := range [][2]string{{old, "team/api"}, {p.host, "proxy/team/api"}} {
		tag := fmt.Sprintf("1.%d.0", i+2)
		release(tag)
		server.Hook(t, sender[0], sender[1], tag)
		harness.AwaitFile(t, s.repo, "main", "apps/web.yaml", old+"/team/api:"+tag)
	}
	p.chart(t, "web", "1.3.0")
	server.Hook(t, p.host, "charts/web", "1.3.0")
	server.AwaitReady(t, objects.HelmChart, "oci", "1.3.0")
	server.Stop(t)
	harness.Contains(t, s.repo.File(t, "main", "apps/web.yaml"), old+"/team/lags:1.5.0")
	if log := s.repo.Git(t, "log", "-p", "main"); strings.Contains(log, p.host+"/proxy") {
		t.Errorf("the mirror is named in Git:\n%s", log)
	}

	harness.Contains(t, p.Expect(t, 0, append(flags, "explain", "--image", old+"/team/lags")...).Stdout, "1.0.0")
	p.Expect(t, 0, append(flags, "pull", "oci://"+old+"/team/web:1.0.0", t.TempDir())...)
	out := p.Try(t, "run", "-f", door.Dir, "--registry-mirror", old)
	harness.Contains(t, out.Stderr, "--registry-mirror", `no "="`, "OLD=NEW")
}

func TestAMirrorGetsOnlyItsOwnLogin(t *testing.T) {
	t.Parallel()
	var asked tally
	guarded := func(next http.Handler) http.Handler {
		return asked.wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			if password != "for-new" && strings.HasPrefix(r.UserAgent(), "tagtide") {
				w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		}))
	}
	old, downloads, registry := untouched(t), untouched(t), testpeer.MemoryRegistry(t, guarded)
	p := publisher{harness.NewUser(t), registry.Host}
	registry.Seed(t, "team/web", "1.1.0")
	p.chart(t, "web", "1.1.0")
	mirrorOf := func(dir string) string {
		files := http.StripPrefix("/helm", http.FileServer(http.Dir(dir)))
		return strings.TrimPrefix(serveOnLoopback(t, guarded(files)), "http://")
	}
	relative := mirrorOf(indexedCharts(t, "", "1.1.0"))
	absolute := mirrorOf(indexedCharts(t, "https://"+downloads+"/releases", "1.1.0"))
	logins := func(hosts ...string) string {
		auths := fmt.Sprintf(`%q: {"username": "me", "password": "for-old"}`, old)
		for _, host := range hosts {
			auths += fmt.Sprintf(`, %q: {"username": "me", "password": "for-new"}`, host)
		}
		return `{"auths": {` + auths + `}}`
	}
	run := func(user *harness.User, status int, dockerConfig string) string {
		const repository = "url: %q, interval: 1h, secretRef: {name: login}, %s"
		yaml := harness.Secret("login", "username", "me", "password", "for-old", ".dockerconfigjson", dockerConfig) +
			harness.Object(objects.ImageRepository, "web",
				"image: %s/team/web, interval: 1h, secretRef: {name: login}", old) +
			harness.Object(objects.HelmRepository, "oci", repository, "oci://"+old+"/charts", "type: oci") +
			harness.Object(objects.HelmRepository, "relative", repository,
				"https://"+old+"/a?token=for-old", "passCredentials: true") +
			harness.Object(objects.HelmRepository, "absolute", repository,
				"http://"+old+"/b/", "passCredentials: true") +
			chartObjects("oci") + chartObjects("relative") + chartObjects("absolute")
		return user.Expect(t, status, "run", "-f", objectsIn(t, yaml),
			"--registry-mirror", old+"="+registry.Host, "--registry-mirror", old+"/a="+relative+"/helm",
			"--registry-mirror", old+"/b=http://"+absolute+"/helm",
			"--registry-mirror", downloads+"/releases=http://"+absolute+"/helm").String()
	}
	harness.Contains(t, run(harness.NewUser(t), 1, logins()),
		"docker login "+registry.Host, "give a login for "+relative)
	all := logins(registry.Host, relative, absolute)
	harness.Contains(t, run(harness.NewUser(t), 0, all), "Artifacts: 5")
	loggedIn := harness.NewUser(t)
	harness.WriteFiles(t, loggedIn.Home, map[string]string{".docker/config.json": all})
	harness.Contains(t, run(loggedIn, 0, logins()), "Artifacts: 5")
	if leaks := asked.of("for-old"); len(leaks) > 0 {
		t.Errorf("the mirrors got %v", leaks)
	}
}

func TestClocksRunOnWhenAMirrorComesAndGoes(t *testing.T) {
	t.Parallel()
	registry, user := testpeer.MemoryRegistry(t, nil), harness.NewUser(t)
	digest := registry.Seed(t, "team/web", "1.1.0")
	publisher{User: user}.run(t, "oras", "cp", "--from-plain-http", "--to-plain-http",
		registry.Host+"/team/web@"+digest, registry.Host+"/proxy/team/web:1.1.0")
	dir := objectsIn(t, harness.Image(registry.Host, "web", "1.x")+
		harness.Object(objects.ImageGate, "aged", "minimumAge: 100h"))
	firstSeen := regexp.MustCompile(`first seen at \S+Z`)
	want := firstSeen.FindString(user.Expect(t, 0, "run", "-f", dir).Stdout)
	mirrored := []string{"--registry-mirror", registry.Host + "=" + registry.Host + "/proxy"}
	for _, flags := range [][]string{mirrored, nil} {
		out := user.Expect(t, 0, append(flags, "run", "-f", dir)...)
		if got := firstSeen.FindString(out.Stdout); got == "" || got != want || strings.Contains(out.Stderr, "restarted") {
			t.Errorf("with %q, want %q:\n%s", flags, want, out)
		}
	}
}
