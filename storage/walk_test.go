package storage_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/storage"
)

func TestLinkedRecordsKeepTheirBlobs(t *testing.T) {
	for folder := recordFile("a"); folder != "."; folder = filepath.Dir(folder) {
		s := directorySite(t)
		store := s.open(storage.Options{})
		blob := s.putBlob(store, "live")
		s.put(store, "a", storage.Record{Blobs: []storage.Blob{blob}})
		link, moved := filepath.Join(s.location, "default", folder), filepath.Join(t.TempDir(), "moved")
		s.ok(os.Rename(link, moved))
		s.ok(os.Symlink(moved, link))
		// expect sweeps and verifies, which must fail with the words, if there are any.
		expect := func(words string) {
			t.Helper()
			store := s.open(storage.Options{})
			for range 2 {
				_, sweepErr := store.Collect(t.Context(), storage.CollectOptions{Grace: brief})
				report, verifyErr := store.Verify(t.Context())
				for _, err := range []error{sweepErr, verifyErr} {
					if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
						t.Fatalf("%s: got %v, want %q", folder, err, words)
					}
				}
				if words == "" && report.Records != 1 {
					t.Fatalf("%s: %+v", folder, report)
				}
			}
			s.wantBlob(store, blob, "live")
		}
		expect("")

		s.ok(os.Rename(moved, moved+"-away"))
		expect("cannot be followed")
		s.ok(os.Rename(moved+"-away", moved))

		if os.Getuid() != 0 {
			s.ok(os.Chmod(moved, 0))
			expect("permission denied")
			s.ok(os.Chmod(moved, 0o700))
		}

		s.ok(os.Symlink(".", filepath.Join(s.location, "default/records/loop")))
		expect("are one folder")
	}
}
