package storage_test

import (
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/storage"
)

const maxVersions = 8

func TestVersionedBucket(t *testing.T) {
	s3 := testpeer.StartMinIO(t, "MINIO_API_OBJECT_MAX_VERSIONS="+strconv.Itoa(maxVersions))
	s3.Setenv(t)
	if err := s3.Client.EnableVersioning(t.Context(), s3.Bucket); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]func(site){
		"no-history-stays":   testNoHistoryStays,
		"history-at-the-cap": testHistoryAtTheCap,
		"history-refused":    testHistoryRefused,
		"compare-and-swap":   testCompareAndSwap,
		"collect-vanished":   testCollectVanished,
	} {
		t.Run(name, func(t *testing.T) { test(bucketSite(t, s3)) })
	}
}

// wantVersions checks the number of versions and delete markers of each file.
func (s site) wantVersions(want map[string]int) {
	s.Helper()
	got := map[string]int{}
	o := minio.ListObjectsOptions{Prefix: s.prefix(), Recursive: true, WithVersions: true}
	for version := range s.s3.Client.ListObjectsIter(s.Context(), s.s3.Bucket, o) {
		s.ok(version.Err)
		got[strings.TrimPrefix(version.Key, s.prefix())]++
	}
	if !maps.Equal(got, want) {
		s.Fatalf("the bucket holds %v, want %v", got, want)
	}
}

func testNoHistoryStays(s site) {
	var renewals atomic.Int32
	s.intercept(func(r *http.Response) {
		if r.Request.Method == http.MethodPut && strings.HasSuffix(r.Request.URL.Path, "/lease") {
			renewals.Add(1)
		}
	})
	store := s.open(storage.Options{}.WithLease(3 * time.Second))
	lease, err := store.Lease(s.Context(), nil)
	s.ok(err)
	s.put(store, "a-neighbour", storage.Record{})
	r := naming(s.putBlob(store, "kept"))
	for range 2 * maxVersions {
		r.Version = s.put(store, "a", r)
	}
	s.ok(store.Delete(s.Context(), key("gone"), s.put(store, "gone", storage.Record{})))
	s.putBlob(s.open(storage.Options{}), "kept")
	s.putBlob(store, "garbage")
	s.sweep(store, storage.CollectOptions{Grace: brief}, "0 0 1")
	s.sweep(store, storage.CollectOptions{Grace: brief}, "1 0 0")
	testpeer.Eventually(s, "the lease is renewed", func() bool { return renewals.Load() > 2 })
	s.ok(lease.Release())
	s.wantVersions(map[string]int{
		"lease": 1, "marks": 1, recordFile("a"): 1, recordFile("a-neighbour"): 1, blobFile(r.Blobs[0]): 1,
	})
}

// fill gives a file as many versions as the server allows, as a writer that never removes any would.
func (s site) fill(name string) {
	for range maxVersions {
		s.overwrite(name, `{"holder":""}`)
	}
}

func testHistoryAtTheCap(s site) {
	s.fill("lease")
	s.overwrite(recordFile("deleted"), "old")
	s.unlink(recordFile("deleted"))
	s.overwrite("README", "not ours")
	s.overwrite("README", "still not ours")
	store := s.open(storage.Options{})
	lease, err := store.Lease(s.Context(), nil)
	s.ok(err)
	s.sweep(store, storage.CollectOptions{}, "0 0 0")
	s.ok(lease.Release())
	s.wantVersions(map[string]int{"lease": 1, "README": 2})
}

func testHistoryRefused(s site) {
	s.proxy(func(w http.ResponseWriter, r *http.Request) bool {
		refused := r.URL.Query().Has("versions")
		if refused {
			answer(w, http.StatusForbidden, "AccessDenied")
		}
		return !refused
	}, func(*http.Response) {})
	store := s.open(storage.Options{})
	s.put(store, "a", storage.Record{Version: s.put(store, "a", storage.Record{})})
	_, err := store.Collect(s.Context(), storage.CollectOptions{})
	s.failsWith(err, reason.StoreUnavailable, "AccessDenied", "s3:DeleteObjectVersion")

	s.fill("lease")
	_, err = store.Lease(s.Context(), nil)
	s.failsWith(err, reason.StoreUnavailable, "MaxVersionsExceeded", "s3:DeleteObjectVersion")
}
