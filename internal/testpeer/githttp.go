package testpeer

import (
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
)

// GitHTTP is git http-backend on loopback.
type GitHTTP struct {
	URL string

	root            string
	requests, bytes atomic.Int64
	intercept       atomic.Pointer[GitInterceptor]
}

// GitInterceptor handles a request in place of the server, which is next.
type GitInterceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// StartGitHTTP starts a server with no repositories.
func StartGitHTTP(t testing.TB, o localgit.Options) *GitHTTP {
	t.Helper()
	Need(t, "git")
	g := &GitHTTP{root: t.TempDir()}
	backend, err := localgit.Handler(g.root, o)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.requests.Add(1)
		if f := g.intercept.Load(); f != nil && *f != nil {
			(*f)(w, r, backend)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	server.Listener = meteredListener{server.Listener, &g.bytes}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	g.URL = server.URL
	return g
}

// Traffic returns the requests so far, and the bytes in both directions.
func (g *GitHTTP) Traffic() (requests, bytes int64) { return g.requests.Load(), g.bytes.Load() }

// Intercept passes every later request to f; nil ends that.
func (g *GitHTTP) Intercept(f GitInterceptor) { g.intercept.Store(&f) }

// Repo creates an empty repository whose HEAD is main.
func (g *GitHTTP) Repo(t testing.TB, name string) *GitRepo {
	t.Helper()
	return initGitRepo(t, g.URL+"/"+name+".git", filepath.Join(g.root, name+".git"))
}

type meteredListener struct {
	net.Listener
	bytes *atomic.Int64
}

func (l meteredListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return meteredConn{conn, l.bytes}, err
}

type meteredConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

// GitRepo is a repository on one of the Git peers.
type GitRepo struct {
	// URL holds no password.
	URL string
	// Dir is the server's bare repository.
	Dir string

	// origin is where people push: Dir, unless the server has to see the push.
	origin string
	// digested, if set, reports that the server has finished with a push.
	digested func(testing.TB) bool
}

func initGitRepo(t testing.TB, url, dir string) *GitRepo {
	t.Helper()
	if _, err := localgit.Init(dir); err != nil {
		t.Fatal(err)
	}
	return &GitRepo{URL: url, Dir: dir, origin: dir}
}

// Git runs git in the bare repository and returns its trimmed output.
func (r *GitRepo) Git(t testing.TB, args ...string) string {
	t.Helper()
	return strings.TrimSpace(Run(t, localgit.Command(r.Dir, args...)))
}

// Commit makes a person's commit, as [localgit.Repo.Commit] does.
func (r *GitRepo) Commit(t testing.TB, branch, message string, files map[string]string) string {
	t.Helper()
	local := localgit.Repo{Dir: r.Dir}
	if r.origin != r.Dir {
		local.Dir = t.TempDir()
		r.Git(t, "clone", "--bare", "--quiet", ".", local.Dir)
	}
	commit, err := local.Commit(branch, message, files)
	if err == nil && r.origin != r.Dir {
		_, err = local.Git("push", r.origin, branch)
	}
	if err != nil {
		t.Fatal(err)
	}
	if r.digested != nil {
		Eventually(t, "the server has digested the push", func() bool { return r.digested(t) })
	}
	return commit
}

// File returns a file's exact content.
func (r *GitRepo) File(t testing.TB, rev, path string) string {
	t.Helper()
	return Run(t, localgit.Command(r.Dir, "cat-file", "blob", rev+":"+path))
}

// Head returns the commit that rev names, or "" if there is none.
func (r *GitRepo) Head(t testing.TB, rev string) string {
	t.Helper()
	return localgit.Repo{Dir: r.Dir}.Head(rev)
}

// Count returns how many commits rev has, itself included.
func (r *GitRepo) Count(t testing.TB, rev string) int {
	t.Helper()
	n, err := strconv.Atoi(r.Git(t, "rev-list", "--count", rev))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// GitWork is a clone with a work tree. Its remote is named origin.
type GitWork struct{ Dir string }

// Work clones a branch, which must exist.
func (r *GitRepo) Work(t testing.TB, branch string) *GitWork {
	t.Helper()
	w := &GitWork{Dir: t.TempDir()}
	w.Git(t, "clone", "--quiet", "--branch", branch, r.origin, ".")
	return w
}

// Git runs git in the work tree and returns its trimmed output.
func (w *GitWork) Git(t testing.TB, args ...string) string {
	t.Helper()
	return strings.TrimSpace(Run(t, localgit.Command(w.Dir, args...)))
}
