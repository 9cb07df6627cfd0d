package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
)

// packOf makes a pack of objects. One with an old hash is a delta on that.
func packOf(objects ...draftObject) []byte {
	out := bytes.NewBuffer(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(objects))))
	for _, o := range objects {
		size := uint64(len(o.data))
		out.Write(binary.AppendUvarint(nil, size>>4<<7|uint64(o.kind)<<4|size&15))
		if !o.old.IsZero() {
			out.Write(o.old[:])
		}
		z, _ := zlib.NewWriterLevel(out, zlib.BestSpeed)
		_, _ = z.Write(o.data)
		_ = z.Close()
	}
	sum := sha1.Sum(out.Bytes())
	return append(out.Bytes(), sum[:]...)
}

func deltaOf(base, result string) draftObject {
	return draftObject{
		kind: plumbing.REFDeltaObject, old: plumbing.ComputeHash(plumbing.BlobObject, []byte(base)),
		data: packfile.DiffDelta([]byte(base), []byte(result)),
	}
}

// The format allows it, and users of CodeCommit report what looks like it.
func TestDeltasBeforeTheirBases(t *testing.T) {
	server := testpeer.StartGitHTTP(t, localgit.Options{})
	repo := server.Repo(t, "order")
	a := noise(1, 1000)
	repo.Commit(t, "main", "c", map[string]string{"a": a, "b": a + "b", "c": a + "bc"})
	whole := func(kind plumbing.ObjectType, rev string) draftObject {
		return draftObject{kind: kind, data: []byte(testpeer.Run(t, localgit.Command(repo.Dir, "cat-file", kind.String(), rev)))}
	}
	pack := packOf(whole(plumbing.CommitObject, "main"), whole(plumbing.TreeObject, "main^{tree}"),
		deltaOf(a+"b", a+"bc"), deltaOf(a, a+"b"), whole(plumbing.BlobObject, "main:a"))
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet {
			r.Header.Del("Git-Protocol")
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
		_, _ = w.Write(append(appendLine(appendLine(nil, "NAK\n"), "\x01"+string(pack)), flush...))
	})
	if files := wantHead(t, newCache(t, ""), gitremote.Remote{URL: repo.URL}, repo); files["c"] != a+"bc" {
		t.Error("c came back changed")
	}
}

// oneCommandSSH stands for a hosted server that sends no exit status, and drops
// a connection when it is given a second command.
func oneCommandSSH(t *testing.T, repo *testpeer.GitRepo) gitremote.Remote {
	private := read(t, testpeer.SSHKeygen(t, "ed25519", ""))
	key, err := ssh.ParsePrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(key)
	address := listen(t, func(conn net.Conn) {
		_, channels, requests, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		used := false
		for offer := range channels {
			channel, requests, err := offer.Accept()
			if err != nil {
				return
			}
			request := <-requests
			if request.Type == "env" {
				request = <-requests
			}
			if request.Reply(true, nil) != nil || used {
				return
			}
			cmd := exec.Command("git", "upload-pack", repo.Dir)
			cmd.Stdin, cmd.Stdout, used = channel, channel, true
			_, _ = cmd.Run(), channel.Close()
		}
	})
	hosts := knownhosts.Line([]string{address}, key.PublicKey())
	return gitremote.Remote{URL: "ssh://" + address + "/r", SSH: &gitremote.SSHKey{PrivateKey: private, KnownHosts: []byte(hosts)}}
}

func TestCurtSSHServer(t *testing.T) {
	repo := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "curt")
	cache, remote := newCache(t, ""), oneCommandSSH(t, repo)
	for i := range 2 {
		head := repo.Commit(t, "main", "c", map[string]string{"n": fmt.Sprint(i)})
		err := cache.Use(t.Context(), remote, func(r *Repo) error {
			r.Limits = Limits{Unpacked: 1 << 20}
			_, err := r.Fetch(t.Context(), mainRef)
			if err == nil && !r.Has(plumbing.NewHash(head)) {
				t.Error("the head was not fetched")
			}
			return err
		})
		if err != nil {
			t.Errorf("fetch %d: %v", i, err)
		}
	}
}

func TestPackThatIsCutShort(t *testing.T) {
	server := testpeer.StartGitHTTP(t, localgit.Options{})
	repo := server.Repo(t, "short")
	repo.Commit(t, "main", "c", map[string]string{"a": noise(1, 1000)})
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		if r.Method == http.MethodPost {
			answer.Body.Truncate(answer.Body.Len() - 15)
		}
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		_, _ = answer.Body.WriteTo(w)
	})
	if err := failure(t, gitremote.Remote{URL: repo.URL}); err == nil {
		t.Error("a pack with half a checksum was taken")
	}
}

// A large file is streamed, and its compression's checksum comes after its last byte.
func TestDamageToALargeFileIsFound(t *testing.T) {
	repo := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "damage")
	want := noise(1, 2*streamAbove)
	repo.Commit(t, "main", "c", map[string]string{"a": want})
	dir, remote := t.TempDir(), gitremote.Remote{URL: repo.URL}
	cache := newCache(t, dir)
	wantHead(t, cache, remote, repo)
	packs, _ := filepath.Glob(filepath.Join(dir, "*", "objects", "0.pack"))
	data := read(t, packs[0])
	data[len(data)/2] ^= 1
	if err := os.WriteFile(packs[0], data, 0o600); err != nil {
		t.Fatal(err)
	}
	if wantHead(t, cache, remote, repo)["a"] != want {
		t.Error("a damaged byte was handed out")
	}
}

func BenchmarkFirstFetch(b *testing.B) {
	repo := testpeer.StartGitHTTP(b, localgit.Options{}).Repo(b, "fleet")
	files := map[string]string{}
	for i := range 10000 {
		var text strings.Builder
		for line := range 30 {
			fmt.Fprintf(&text, "setting%d: %x\n", line, sha1.Sum(fmt.Append(nil, i*(line%3), line)))
		}
		files[fmt.Sprintf("%d/%d.yaml", i/50, i)] = text.String()
	}
	repo.Commit(b, "main", "c", files)
	repo.Git(b, "gc", "--quiet")
	b.ReportAllocs()
	for b.Loop() {
		cache := NewCache(b.TempDir())
		err := cache.Use(b.Context(), gitremote.Remote{URL: repo.URL}, func(r *Repo) error {
			r.Limits = Limits{Unpacked: 4 << 30}
			r.Files = AllFiles
			_, err := r.Fetch(b.Context(), mainRef)
			return err
		})
		if err != nil || cache.Close() != nil {
			b.Fatal(err)
		}
	}
}
