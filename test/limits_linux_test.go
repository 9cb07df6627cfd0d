package test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/test/harness"
)

// The tests of docs/reference/limits.md. Each input is just past a limit, or far past it
// and small on the wire.

const (
	mib = 1 << 20
	gib = 1 << 30
)

// cappedUser runs tagtide with 512 MiB for its heap, data and stacks. Past that it crashes.
func cappedUser(t *testing.T) *harness.User {
	u := harness.NewUser(t)
	u.Wrap = []string{"sh", "-c", `ulimit -d 524288 && exec "$@"`, "sh"}
	u.Env = []string{"GOMAXPROCS=2"} // each thread's stack counts
	return u
}

// A site is an upstream that says whatever a test wants.
type site struct {
	*http.ServeMux
	t         *testing.T
	url, host string
}

// A limit is passed by what its objects point at.
type limit struct {
	name, want string
	objects    func(site) string
	flags      []string
}

func tryLimits(t *testing.T, limits []limit) {
	for _, l := range limits {
		t.Run(l.name, func(t *testing.T) {
			s := site{ServeMux: http.NewServeMux(), t: t}
			server := httptest.NewServer(s)
			defer server.Close()
			s.url, s.host = server.URL, server.Listener.Addr().String()
			door := harness.NewFiles(t)
			door.Apply(t, "objects", l.objects(s))
			// No timeout may stand in for the limit.
			wantRefusal(t, cappedUser(t).Expect(t, 1, append([]string{"run", "-f", door.Dir, "--timeout", "10m"}, l.flags...)...), l.want)
		})
	}
}

// wantRefusal judges speed by CPU time, which a busy machine does not stretch.
func wantRefusal(t *testing.T, out harness.Output, want string) {
	t.Helper()
	harness.Contains(t, out.Stdout+out.Stderr, want)
	if t.Logf("refused in %.1f s of CPU", out.CPU.Seconds()); out.CPU > 20*time.Second {
		t.Error("that is too slow")
	}
}

func (s site) serve(path, body string) {
	s.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
}

// endless answers with head, and then with a gibibyte of parts, or until the client hangs up.
func endless(head string, part func(n int) string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		sent, err := io.WriteString(w, head)
		for n := 0; err == nil && sent < gib; n++ {
			text := part(n)
			_, err = io.WriteString(w, text)
			sent += len(text)
		}
	}
}

func always(text string) func(int) string {
	text = strings.Repeat(text, 32<<10/len(text))
	return func(int) string { return text }
}

// tgz packs pairs of names and contents.
func tgz(t *testing.T, pairs ...string) string {
	return gzipped(t, func(archive *tar.Writer) error {
		for i := 0; i < len(pairs); i += 2 {
			if err := archive.WriteHeader(&tar.Header{Name: pairs[i], Size: int64(len(pairs[i+1]))}); err != nil {
				return err
			}
			if _, err := io.WriteString(archive, pairs[i+1]); err != nil {
				return err
			}
		}
		return archive.Close()
	})
}

func gzipped(t *testing.T, write func(*tar.Writer) error) string {
	var out bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	check(t, err)
	check(t, write(tar.NewWriter(zipped)))
	check(t, zipped.Close())
	return out.String()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// repeatedFiles returns n pairs for [tgz].
func repeatedFiles(dir string, n int, content string) (pairs []string) {
	for i := range n {
		pairs = append(pairs, fmt.Sprint(dir, "/", i), content)
	}
	return pairs
}

// Both bombs would decode to gigabytes. The parsers' own guard stops only the first.
var (
	nestedAliases = func() string {
		text := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
		for i := range 9 {
			text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
		}
		return text
	}()
	longAliases = "a: &a " + strings.Repeat("x", mib) + "\nb: [" + strings.Repeat("*a, ", 4096) + "]\n"
)

const aliasRefusal = "aliases expand past the limit of 8 MiB"

func TestLimitsOnObjectFiles(t *testing.T) {
	bomb := func(aliases string) func(site) string {
		return func(s site) string { return aliases + strings.TrimPrefix(harness.Image(s.host, "web", "1.x"), "---\n") }
	}
	tryLimits(t, []limit{
		{name: "nested aliases", want: aliasRefusal, objects: bomb(nestedAliases)},
		{name: "long aliases", want: aliasRefusal, objects: bomb(longAliases)},
	})
}

func TestLimitsOnRequests(t *testing.T) {
	door := harness.NewFiles(t)
	door.Apply(t, "idle", harness.Object(objects.ImageGate, "idle", "minimumAge: 1h"))
	server := cappedUser(t).Serve(t, door)
	for _, c := range []struct {
		url, header, body string
		want              int
	}{
		{server.HookURL(), "", strings.Repeat(" ", 3*mib-1) + "{}", http.StatusRequestEntityTooLarge},
		{server.URL() + "/api/v1/reconcile", "", strings.Repeat(" ", 4<<10) + `{"kind":"ImageGate","namespace":"apps","name":"idle"}`, http.StatusBadRequest},
		{server.URL() + "/api/v1/reconcile", strings.Repeat("x", 72<<10), "", http.StatusRequestHeaderFieldsTooLarge},
	} {
		request, err := http.NewRequest(http.MethodPost, c.url, strings.NewReader(c.body))
		check(t, err)
		request.Header = http.Header{"X-Webhook-Secret": {harness.HookToken}, "Content-Type": {"application/json"}, "Padding": {c.header}}
		if code, body := harness.Do(t, request); code != c.want {
			t.Errorf("POST %s: %d %s, want %d", c.url, code, body, c.want)
		}
	}
	server.Stop(t)
}
