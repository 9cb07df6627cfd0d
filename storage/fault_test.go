package storage_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/storage"
)

const shortLease = 2 * time.Second

var s3Kills = flag.Int("s3-kills", 20, "how often TestKilledWriter kills a writer to S3")

// TestMain lets this binary stand in for a writer that is killed or stopped.
func TestMain(m *testing.M) {
	location := os.Getenv("STORAGE_TEST_WRITER")
	if location == "" {
		os.Exit(m.Run())
	}
	leased := os.Args[1] == "leased"
	err := runWriter(location, leased)
	// The last request of a killed writer may arrive after the next has started.
	for !leased && errors.Is(err, storage.ErrConflict) {
		err = runWriter(location, leased)
	}
	fmt.Println("error:", err)
}

// runWriter writes revision after revision, as tagtide does: the blob, the
// record that names it, and then a line that stands for the status.
func runWriter(location string, leased bool) error {
	ctx := context.Background()
	store, err := storage.Open(ctx, location, storage.Options{CacheDir: os.Getenv("STORAGE_TEST_CACHE"), CacheBytes: 1 << 20}.WithLease(shortLease))
	if err != nil {
		return err
	}
	if leased {
		lease, err := store.Lease(ctx, nil)
		if err != nil {
			return err
		}
		defer func() {
			<-lease.Lost()
			fmt.Println("lost", lease.Release())
		}()
	}
	r, err := store.Get(ctx, key("a"))
	if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	for revision := revisionOf(r) + 1; ; revision++ {
		b, err := store.PutBlob(ctx, from(artifact(revision)))
		if err != nil {
			return err
		}
		r.Data, r.Blobs = []byte(strconv.Itoa(revision)), []storage.Blob{b}
		if r.Version, err = store.Put(ctx, key("a"), r); err != nil {
			return err
		}
		fmt.Println(revision)
	}
}

func artifact(revision int) string { return strings.Repeat(fmt.Sprintf("%9d\n", revision), 8000) }

func revisionOf(r storage.Record) int {
	revision, _ := strconv.Atoi(string(r.Data))
	return revision
}

func (s site) writer(mode, cache string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), os.Args[0], mode)
	cmd.Env = append(os.Environ(), "STORAGE_TEST_WRITER="+s.location, "STORAGE_TEST_CACHE="+cache)
	return cmd
}

func TestKilledWriter(t *testing.T) {
	t.Run("directory", func(t *testing.T) { killWriters(directorySite(t), 200) })
	t.Run("s3", func(t *testing.T) { killWriters(bucketSite(t, startS3(t)), *s3Kills) })
}

func killWriters(s site, kills int) {
	random, cache := rand.New(rand.NewPCG(1, 2)), s.TempDir()
	reader := s.open(storage.Options{ReadOnly: true})
	for range kills {
		cmd := s.writer("plain", cache)
		out, err := cmd.StdoutPipe()
		s.ok(err)
		s.ok(cmd.Start())
		// The time between two lines is that of one write. Kill within the next.
		lines := bufio.NewScanner(out)
		lines.Scan()
		began := time.Now()
		lines.Scan()
		time.Sleep(time.Duration(random.Float64() * float64(time.Since(began))))
		s.ok(cmd.Process.Kill())
		last := lines.Text()
		for lines.Scan() {
			last = lines.Text()
		}
		s.fails(cmd.Wait(), nil, "killed")

		announced, err := strconv.Atoi(last)
		s.ok(err)
		r, err := reader.Get(s.Context(), key("a"))
		s.ok(err)
		if revisionOf(r) < announced {
			s.Fatalf("revision %d was announced, and the store has %d", announced, revisionOf(r))
		}
		s.wantBlob(reader, r.Blobs[0], artifact(revisionOf(r)))
	}
	report := s.wantSound()

	collector := s.open(storage.Options{})
	cleared := 0
	testpeer.Eventually(s, "only the last revision is left", func() bool {
		c, err := collector.Collect(s.Context(), storage.CollectOptions{Grace: brief})
		s.ok(err)
		cleared += len(c.Temporary)
		return len(s.files("tmp/")) == 0 && s.wantSound().Blobs == 1
	})
	s.Logf("%d kills: %d blobs sound, %d temporary files cleared", kills, report.Blobs, cleared)
}

func TestStoppedWriterSetsNothingBack(t *testing.T) {
	s := bucketSite(t, startS3(t))
	// MinIO locks a key while it reads a conditional write, so half of one would
	// keep the next writer out. Here it gets whole requests only.
	s.proxy(func(_ http.ResponseWriter, r *http.Request) bool {
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		return err == nil
	}, func(*http.Response) {})
	stopped := testpeer.Start(t, s.writer("leased", t.TempDir()))
	stopped.WaitReady(t, func() bool { return strings.Contains(stopped.Output(), "\n2\n") })
	s.ok(stopped.Cmd.Process.Signal(syscall.SIGSTOP))

	store := s.open(storage.Options{})
	lease, err := store.Lease(t.Context(), nil)
	s.ok(err)
	r, err := store.Get(t.Context(), key("a"))
	s.ok(err)
	s.put(store, "a", storage.Record{Data: []byte("the new writer's"), Version: r.Version})

	s.ok(stopped.Cmd.Process.Signal(syscall.SIGCONT))
	<-stopped.Done()
	if out := stopped.Output(); !strings.Contains(out, "lost <nil>") || !strings.Contains(out, "error:") {
		t.Errorf("the old writer did not notice:\n%s", out)
	}
	s.wantRecord(store, "a", "the new writer's")
	ctx, giveUp := context.WithCancel(t.Context())
	_, err = s.open(storage.Options{}).Lease(ctx, func(string) { giveUp() })
	s.fails(err, context.Canceled, "process "+strconv.Itoa(os.Getpid()))
	s.ok(lease.Release())
}

// A file lock does not expire, and ends with its holder.
func TestStoppedWriterKeepsItsDirectory(t *testing.T) {
	s := directorySite(t)
	stopped := testpeer.Start(t, s.writer("leased", ""))
	stopped.WaitReady(t, func() bool { return strings.Contains(stopped.Output(), "\n2\n") })
	s.ok(stopped.Cmd.Process.Signal(syscall.SIGSTOP))
	holder := ""
	lease, err := s.open(storage.Options{}).Lease(t.Context(), func(name string) {
		holder = name
		stopped.Kill()
	})
	s.ok(errors.Join(err, lease.Release()))
	if !strings.Contains(holder, strconv.Itoa(stopped.Cmd.Process.Pid)) {
		t.Errorf("waited for %q", holder)
	}
	s.wantSound()
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func sized(size int64) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.CopyN(w, zeros{}, size)
		return err
	}
}
