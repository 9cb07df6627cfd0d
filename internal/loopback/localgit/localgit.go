// Package localgit makes and serves bare repositories with the git program,
// for the demo and for tests.
package localgit

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// isolated keeps the user's and the system's Git settings out.
var isolated = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0"}

// Options configure a [Handler].
type Options struct {
	// Username and Password, if set, are demanded of every request.
	Username, Password string
}

// Handler serves the repositories under root through git http-backend.
func Handler(root string, o Options) (http.Handler, error) {
	git, err := exec.LookPath("git")
	if err != nil {
		return nil, err
	}
	backend := &cgi.Handler{
		Path:   git,
		Args:   []string{"http-backend"},
		Dir:    root,
		Env:    append([]string{"GIT_PROJECT_ROOT=.", "GIT_HTTP_EXPORT_ALL=1"}, isolated...),
		Stderr: io.Discard,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if o != (Options{}) && subtle.ConstantTimeCompare([]byte(user+":"+password), []byte(o.Username+":"+o.Password)) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "wrong user name or password", http.StatusUnauthorized)
			return
		}
		// CGI needs the body's length, and git sends large packs in chunks.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	}), nil
}

// Command returns a git command that runs in dir as a made-up person.
func Command(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("git", append([]string{"-c", "user.name=A Person", "-c", "user.email=person@example.com"}, args...)...)
	cmd.Dir = dir
	// A GIT_DIR left by a hook would point git at the user's own repository.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") }), isolated...)
	return cmd
}

// Repo is a bare repository.
type Repo struct{ Dir string }

// Init creates a repository that accepts pushes and whose HEAD is main.
func Init(dir string) (Repo, error) {
	r := Repo{Dir: dir}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return r, err
	}
	for _, args := range [][]string{
		{"init", "--bare", "--template=", "--initial-branch=main"},
		{"config", "http.receivePack", "true"},
		{"config", "receive.advertisePushOptions", "true"},
		{"config", "receive.autoGC", "false"},
		{"config", "uploadpack.allowFilter", "true"},
	} {
		if _, err := r.Git(args...); err != nil {
			return r, err
		}
	}
	return r, nil
}

// Git runs git in the repository and returns its standard output.
func (r Repo) Git(args ...string) (string, error) { return r.run(nil, args...) }

func (r Repo) run(stdin io.Reader, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := Command(r.Dir, args...)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// Head returns the commit that rev names, or "" if there is none.
func (r Repo) Head(rev string) string {
	out, _ := r.Git("rev-parse", "--verify", "--quiet", rev+"^{commit}") // it fails for a missing rev
	return strings.TrimSpace(out)
}

// Commit writes files on top of branch and returns the new commit. Empty
// content deletes a file. A new branch starts from HEAD. Commit fails, and
// changes nothing, if someone moves the branch meanwhile.
func (r Repo) Commit(branch, message string, files map[string]string) (string, error) {
	var in bytes.Buffer
	fmt.Fprintf(&in, "commit refs/heads/%s\nmark :1\ncommitter A Person <person@example.com> %d +0000\ndata %d\n%s\n",
		branch, time.Now().Unix(), len(message), message)
	for _, rev := range []string{"refs/heads/" + branch, "HEAD"} {
		if parent := r.Head(rev); parent != "" {
			fmt.Fprintf(&in, "from %s\n", parent)
			break
		}
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if data := files[path]; data == "" {
			fmt.Fprintf(&in, "D %s\n", path)
		} else {
			fmt.Fprintf(&in, "M 100644 inline %s\ndata %d\n%s\n", path, len(data), data)
		}
	}
	in.WriteString("\nget-mark :1\n")
	out, err := r.run(&in, "fast-import", "--quiet")
	return strings.TrimSpace(out), err
}
