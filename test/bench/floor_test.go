package bench

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/test/harness"
)

// medianFloor returns the floor of a bump in milliseconds.
func medianFloor(b *testing.B, s shape) float64 {
	f := newFleet(b, s)
	var delays [bumps]float64
	for i := range delays {
		delays[i] = milliseconds(f.timeFloor(b, i))
	}
	return median(delays[:])
}

// timeFloor times what no bump can do without: one tag list,
// and one push of a pack that was made beforehand.
func (f *fleet) timeFloor(b *testing.B, image int) time.Duration {
	// The commit is made in a copy, so that the server does not have its objects.
	origin, old, tag := f.git, f.git.head, f.nextTag()
	scratch := &repository{GitRepo: origin.server.Repo(b, "scratch-"+tag)}
	harness.WriteFiles(b, scratch.Dir, map[string]string{"objects/info/alternates": origin.Dir + "/objects\n", "refs/heads/main": old})
	path := pathOf(image)
	commit := scratch.Commit(b, "main", "Bump", map[string]string{path: strings.Replace(origin.File(b, old, path), ":"+outdated, ":"+tag, 1)})
	pack := scratch.feed(b, strings.NewReader(commit+"\n^"+old+"\n"), "pack-objects", "--revs", "--thin", "--stdout", "--quiet")
	command := fmt.Sprintf("%s %s refs/heads/main\x00report-status", old, commit)
	body := fmt.Sprintf("%04x%s0000%s", 4+len(command), command, pack)
	time.Sleep(quietFor)

	began := time.Now()
	for _, step := range []struct{ method, url, body string }{
		{http.MethodGet, fmt.Sprintf("http://%s/v2/team/%s/tags/list", f.registry.host, nameOf(image)), ""},
		{http.MethodPost, origin.URL + "/git-receive-pack", body},
	} {
		if err := send(step.method, step.url, step.body, "Content-Type", "application/x-git-receive-pack-request"); err != nil {
			b.Fatal(err)
		}
	}
	finished, _ := origin.await(b, 1, tag)
	return finished.Sub(began)
}

// send makes a request with pairs of header names and values, and reads the answer.
func send(method, url, body string, header ...string) error {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, url, answer.Status)
	}
	_, err = io.Copy(io.Discard, answer.Body)
	return err
}
