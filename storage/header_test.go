package storage_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/tagtide/tagtide/storage"
)

func (s site) read(name string) string {
	s.Helper()
	if s.s3 == nil {
		data, err := os.ReadFile(filepath.Join(s.location, "default", name))
		s.ok(err)
		return string(data)
	}
	object, err := s.s3.Client.GetObject(s.Context(), s.s3.Bucket, s.prefix()+name, minio.GetObjectOptions{})
	s.ok(err)
	data, err := io.ReadAll(object)
	s.ok(errors.Join(err, object.Close()))
	return string(data)
}

// damagedHeaders returns a record that names blobs, damaged so that its first line is still JSON.
func damagedHeaders(record string) map[string]string {
	once := func(pattern, with string) string {
		found := regexp.MustCompile(pattern).FindString(record)
		return strings.Replace(record, found, with, 1)
	}
	const firstDigit = `"blobs":[{"digest":"sha256:`
	at := strings.Index(record, firstDigit) + len(firstDigit)
	flipped := "0"
	if record[at] == '0' {
		flipped = "1"
	}
	return map[string]string{
		"a misspelt field":  once(`"blobs"`, `"blnbs"`),
		"a capital":         once(`"blobs"`, `"Blobs"`),
		"a flipped digit":   record[:at] + flipped + record[at+1:],
		"another size":      once(`"size":`, `"size":1`),
		"a dropped entry":   once(`\{"digest":"[^"]*","size":\d+\},?`, ""),
		"no blobs":          once(`,"blobs":\[[^\]]*\]`, ""),
		"a misspelt member": once(`"size"`, `"sizf"`),
	}
}

// wantProtected checks that a damaged record is reported, and costs no blob.
func (s site) wantProtected(damage, file string) {
	s.Helper()
	store, before := s.open(storage.Options{}), len(s.files("blobs/"))
	for range 2 {
		if _, err := store.Collect(s.Context(), storage.CollectOptions{Grace: brief}); !errors.Is(err, storage.ErrCorrupt) {
			s.Fatalf("%s in %s: the sweep gave %v", damage, file, err)
		}
	}
	report, err := store.Verify(s.Context())
	s.ok(err)
	if len(report.Problems) != 1 || report.Problems[0].File != file || report.Blobs != before {
		s.Fatalf("%s in %s: %+v, want that one problem and %d blobs", damage, file, report, before)
	}
}

func testDamagedHeader(s site) {
	store := s.open(storage.Options{})
	blobs := []storage.Blob{s.putBlob(store, "one"), s.putBlob(store, "two")}
	s.put(store, "a", storage.Record{Data: []byte("data"), Blobs: blobs})
	for damage, record := range damagedHeaders(s.read(recordFile("a"))) {
		s.overwrite(recordFile("a"), record)
		s.wantProtected(damage, recordFile("a"))
		if r, _ := store.Get(s.Context(), key("a")); string(r.Data) != "data" || r.Version == "" {
			s.Errorf("%s: %+v is salvaged", damage, r)
		}
	}
}

func TestEveryFlippedBitOfAHeaderIsNoticed(t *testing.T) {
	s := directorySite(t)
	store := s.open(storage.Options{})
	s.put(store, "a", storage.Record{Data: []byte("data"), Blobs: []storage.Blob{s.putBlob(store, "one")}})
	good := []byte(s.read(recordFile("a")))
	for bit := range 8 * bytes.IndexByte(good, '\n') {
		flipped := bytes.Clone(good)
		flipped[bit/8] ^= 1 << (bit % 8)
		s.ok(os.WriteFile(filepath.Join(s.location, "default", recordFile("a")), flipped, 0o600))
		_, err := store.Get(t.Context(), key("a"))
		if !errors.Is(err, storage.ErrCorrupt) && !errors.Is(err, storage.ErrNewerFormat) {
			t.Fatalf("%q gave %v", flipped, err)
		}
	}
}

func TestHeadersWithoutACheckAreProtected(t *testing.T) {
	s := directorySite(t)
	s.ok(os.CopyFS(s.location, os.DirFS("../test/testdata/stores/format-1/store")))
	s.wantSound()
	for _, file := range []string{
		"records/GitRepository/apps/artifacts/fleet",
		"records/OCIRepository/apps/artifacts/config",
		"records/HelmChart/apps/artifacts/web",
	} {
		good := s.read(file)
		for damage, record := range damagedHeaders(good) {
			s.overwrite(file, record)
			s.wantProtected(damage, file)
		}
		s.overwrite(file, good)
	}
}

// No run replaces the record of an object that has vanished, so it would stop collection for good.
func testCollectCorruptVanished(s site) {
	store := s.open(storage.Options{})
	s.putBlob(store, "garbage")
	s.overwrite(recordFile("gone"), "torn")
	o := storage.CollectOptions{Grace: brief, Vanished: func(storage.Key) bool { return true }}
	_, err := store.Collect(s.Context(), o)
	s.fails(err, storage.ErrCorrupt)
	s.sweep(store, o, "0 1 0")
	s.sweep(store, o, "0 0 1")
	s.sweep(store, o, "1 0 0")
}

func testChosenInstance(s site) {
	s.put(s.open(storage.Options{Instance: "chosen"}), "a", storage.Record{Data: []byte("theirs")})
	down, calls := errors.New("down at the start"), 0
	store := s.open(storage.Options{ChooseInstance: func(context.Context) (string, error) {
		calls++
		if calls == 1 {
			return "", down
		}
		return "chosen", nil
	}})
	_, err := store.Get(s.Context(), key("a"))
	s.fails(err, down)
	s.wantRecord(store, "a", "theirs")
	s.wantBlob(store, s.putBlob(store, "x"), "x")
	if calls != 2 {
		s.Errorf("the instance was chosen %d times, want 2", calls)
	}
}

func TestACopyOfAnotherRecordIsCorrupt(t *testing.T) {
	s := directorySite(t)
	store := s.open(storage.Options{})
	for _, name := range []string{"x", "y"} {
		s.put(store, name, storage.Record{Data: []byte(name), Blobs: []storage.Blob{s.putBlob(store, name)}})
	}
	s.overwrite(recordFile("y"), s.read(recordFile("x")))
	s.wantProtected("a copy", recordFile("y"))
	if r, err := store.Get(t.Context(), key("y")); !errors.Is(err, storage.ErrCorrupt) || r.Data != nil {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestACopyAmongRecordsWithoutACheckStopsCollection(t *testing.T) {
	s := directorySite(t)
	s.ok(os.CopyFS(s.location, os.DirFS("../test/testdata/stores/format-1/store")))
	s.overwrite("records/HelmChart/apps/artifacts/web", s.read("records/OCIRepository/apps/artifacts/config"))
	_, err := s.open(storage.Options{}).Collect(t.Context(), storage.CollectOptions{Grace: brief})
	s.fails(err, storage.ErrCorrupt)
}
