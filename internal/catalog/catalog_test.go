package catalog_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/storage"
)

// replica is one process on a store.
type replica struct {
	*testing.T
	*catalog.Catalog
	store *storage.Store
}

func newReplica(t *testing.T, dir string) replica {
	store, err := storage.Open(t.Context(), dir, storage.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return replica{t, catalog.New(store, catalog.Options{Log: slog.New(slog.DiscardHandler)}), store}
}

func (p replica) ok(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p replica) get(e objects.Entry) *catalog.Record {
	p.Helper()
	r, err := p.Get(p.Context(), e)
	p.ok(err)
	return r
}

func (p replica) add(e objects.Entry, versions ...catalog.Version) *catalog.Record {
	p.Helper()
	r := p.get(e)
	for _, v := range versions {
		r.Admission = v.Admission
		r.Add(v)
	}
	p.ok(p.Put(p.Context(), r))
	return r
}

func (p replica) served(e objects.Entry) *catalog.Record {
	p.Helper()
	r, err := p.Lookup(p.Context(), e.Key)
	p.ok(err)
	return r
}

func entry(name, uid, url string) objects.Entry {
	o := &sourcev1.OCIRepository{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: name, UID: types.UID(uid)}}
	o.Spec.URL = url
	return objects.Entry{Key: objects.KeyOf(o), Object: o}
}

var web = entry("web", "1", "oci://first")

func version(revision, content string) catalog.Version {
	blob := storage.Blob{Digest: digest.FromString(content).String(), Size: int64(len(content))}
	return catalog.Version{
		Revision: revision, File: revision + ".tgz", Blob: blob, Admission: "keys",
		Chart: &catalog.Chart{Name: "web", Version: revision, Archive: blob},
	}
}

func TestTokensFollowTheBytes(t *testing.T) {
	p := newReplica(t, t.TempDir())
	first := *p.add(web, version("1", "a")).Current()
	if again := p.add(web, version("1", "a")); again.Current().Token != first.Token || p.store.Stats().Writes != 1 {
		t.Errorf("the same artifact was written again: %+v", again)
	}
	rebuilt := first
	rebuilt.Blob = version("1", "b").Blob
	r := p.add(web, rebuilt)
	if r.Current().Token == first.Token || r.Find(first.Token, "1.tgz").Blob != first.Blob {
		t.Errorf("a token was reused for other bytes: %+v", r)
	}
	if r.Find(r.Token, "latest.tar.gz") != r.Current() || r.Find(first.Token, "2.tgz") != nil || r.Find("", "1.tgz") != nil {
		t.Error("Find is wrong")
	}
	if back := p.add(web, version("1", "a")); back.Current().Token != first.Token || len(back.Versions) != 2 {
		t.Errorf("going back changed the URL: %+v", back)
	}
}

func TestOnlyTheLastVersionsKeepTheirBlobs(t *testing.T) {
	p := newReplica(t, t.TempDir())
	for i := range 12 {
		p.add(web, version(strconv.Itoa(i), strconv.Itoa(i)))
	}
	r := p.get(web)
	stored, err := p.store.Get(t.Context(), storage.Key{Kind: "OCIRepository", Namespace: "apps", Name: "web", Part: "artifacts"})
	p.ok(err)
	if len(r.Versions) != 10 || r.Current().Revision != "11" || r.Versions[9].Revision != "2" || len(stored.Blobs) != 10 {
		t.Errorf("kept %d blobs of %+v", len(stored.Blobs), r.Versions)
	}
}

func TestAStatusThatFellBehindKeepsItsVersion(t *testing.T) {
	dir := t.TempDir()
	p, crashing := newReplica(t, dir), entry("web", "1", "oci://first")
	r := p.add(crashing, version("first", "first"))
	first := *r.Current()
	crashing.Object.(*sourcev1.OCIRepository).Status.Artifact = &meta.Artifact{Path: r.Path(&first)}
	for i := range 12 {
		r = p.add(crashing, version(strconv.Itoa(i), strconv.Itoa(i)))
	}
	if len(r.Versions) != 11 || r.Find(first.Token, first.File) == nil {
		t.Errorf("kept %+v", r.Versions)
	}
	if r = newReplica(t, dir).add(web, version("11", "11")); len(r.Versions) != 10 {
		t.Errorf("once the status has moved on, kept %+v", r.Versions)
	}
}

func TestKeepingOneVersionLeavesNoStatusWithADeadURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, e := newReplica(t, t.TempDir()), entry("web", "1", "oci://first")
		p.Catalog = catalog.New(p.store, catalog.Options{Keep: 1})
		announce := func(r *catalog.Record) {
			e.Object.(*sourcev1.OCIRepository).Status.Artifact = &meta.Artifact{Path: r.Path(r.Current())}
		}
		wantKept := func(want int, r *catalog.Record, when string) {
			t.Helper()
			if len(r.Versions) != want {
				t.Errorf("%s: %d versions are kept, want %d", when, len(r.Versions), want)
			}
		}
		announce(p.add(e, version("1", "a")))
		wantKept(2, p.add(e, version("2", "b")), "before the status has moved")

		third := version("3", "c")
		third.Created = time.Now()
		announce(p.add(e, third))
		wantKept(3, p.add(e), "while the status may be on its way")
		time.Sleep(time.Minute)
		wantKept(1, p.add(e), "afterwards")

		// A version that returns keeps its time, which so says nothing of the handover.
		announce(p.add(e, version("4", "d")))
		announce(p.add(e, third))
		if r := p.add(e); len(r.Versions) != 2 || r.Versions[1].Revision != "4" {
			t.Errorf("just after going back, kept %+v", r.Versions)
		}
	})
}

func TestAskingForProvenanceWithdrawsAChart(t *testing.T) {
	chart := &sourcev1.HelmChart{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "web"}}
	e := objects.Entry{Key: objects.KeyOf(chart), Object: chart}
	r := newReplica(t, t.TempDir()).add(e, version("1", "a"))
	before := r.Admitted(e)
	chart.Annotations = map[string]string{v1alpha1.ProvenanceSecretAnnotation: "keyring"}
	if after := r.Admitted(e); len(before) != 1 || after != nil {
		t.Errorf("admitted %+v, and then %+v", before, after)
	}
}

func TestAWriterThatFellBehindSetsNothingBack(t *testing.T) {
	dir := t.TempDir()
	old, leader := newReplica(t, dir), newReplica(t, dir)
	old.add(web, version("1", "a"))
	stale := old.get(web)
	leader.add(web, version("3", "c"))
	_, err := old.Refresh(t.Context(), web.Key) // serving must not lend the write a newer version
	old.ok(err)
	stale.Add(version("2", "b"))
	if err := old.Put(t.Context(), stale); !errors.Is(err, storage.ErrConflict) || old.get(web).Current().Revision != "3" {
		t.Errorf("got %v and %+v", err, old.get(web))
	}
}

func TestDeletedAndReplacedObjects(t *testing.T) {
	p := newReplica(t, t.TempDir())
	before := p.add(web, version("1", "a"))
	token, alias := before.Current().Token, before.Token
	p.ok(p.Retire(t.Context(), web.Key))
	if r := p.served(web); r.Find(token, "1.tgz") != nil || r.Find(alias, "x") != nil || r.Admitted(web) != nil {
		t.Errorf("a retired record serves: %+v", r)
	}
	if back := p.add(web); back.Current().Revision != "1" || back.Current().Token == token || back.Token == alias {
		t.Errorf("the object came back as %+v", back)
	}
	if namesake := p.get(entry("web", "2", "oci://first")); namesake.Current() != nil {
		t.Errorf("a namesake inherited %+v", namesake)
	}
}

func TestAdmission(t *testing.T) {
	p := newReplica(t, t.TempDir())
	rotated := version("2", "b")
	rotated.Admission = "other keys"
	r := p.add(web, version("1", "a"), rotated)
	if got := r.Admitted(web); len(got) != 1 || got[0].Revision != "2" {
		t.Errorf("admitted %+v", got)
	}
	invalid, verified := web, entry("web", "1", "oci://first")
	invalid.Err = errors.New("bad spec")
	verified.Object.(*sourcev1.OCIRepository).Spec.Verify = &sourcev1.OCIRepositoryVerification{Provider: "cosign"}
	for name, e := range map[string]objects.Entry{
		"invalid": invalid, "now verified": verified, "moved": entry("web", "1", "oci://second"), "namesake": entry("web", "2", "oci://first"),
	} {
		if r.Admitted(e) != nil || e.Err == nil && p.get(e).Admitted(e) != nil {
			t.Errorf("%s: still admitted", name)
		}
	}
}

func TestFollowerCatchesUpAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		leader, follower := newReplica(t, dir), newReplica(t, dir)
		leader.add(web, version("1", "a"))
		for range 100 {
			follower.served(web)
		}
		if reads := follower.store.Stats().Reads; reads != 1 {
			t.Errorf("%d reads, want 1", reads)
		}
		r := leader.add(web, version("2", "b"))
		time.Sleep(2 * time.Second)
		if got := follower.served(web).Current().Revision; got != "2" {
			t.Errorf("the follower is at %s", got)
		}

		root := filepath.Join(dir, "default")
		leader.ok(errors.Join(os.RemoveAll(root), os.WriteFile(root, nil, 0o600)))
		time.Sleep(time.Hour)
		r.Admission = "a key has gone"
		if leader.Put(t.Context(), r) == nil || leader.served(web).Admitted(web) != nil {
			t.Error("the outage kept the key alive")
		}
		if got := follower.served(web).Current().Revision; got != "2" {
			t.Errorf("the follower is at %s", got)
		}
	})
}

func TestADamagedRecordIsReplaced(t *testing.T) {
	dir := t.TempDir()
	p := newReplica(t, dir)
	p.add(web, version("1", "a"))
	p.ok(os.WriteFile(filepath.Join(dir, "default/records/OCIRepository/apps/artifacts/web"), []byte("torn"), 0o600))
	p.add(web, version("2", "b"))
	if r := p.get(web); len(r.Versions) != 1 || r.Current().Revision != "2" {
		t.Errorf("got %+v", r)
	}
}

func TestADamagedFirstLineCostsNoURL(t *testing.T) {
	dir := t.TempDir()
	p := newReplica(t, dir)
	first := *p.add(web, version("1", "a")).Current()
	file := filepath.Join(dir, "default/records/OCIRepository/apps/artifacts/web")
	good, err := os.ReadFile(file)
	p.ok(err)
	p.ok(os.WriteFile(file, bytes.Replace(good, []byte(`"blobs"`), []byte(`"blnbs"`), 1), 0o600))

	if newReplica(t, dir).served(web).Find(first.Token, first.File) == nil {
		t.Error("the artifact is not served")
	}
	p.add(web)
	stored, err := p.store.Get(t.Context(), storage.Key{Kind: "OCIRepository", Namespace: "apps", Name: "web", Part: "artifacts"})
	if err != nil || len(stored.Blobs) != 1 {
		t.Errorf("a run left %+v, %v", stored, err)
	}
}

func TestChartsWithOneNameAndOtherBytesConflict(t *testing.T) {
	p := newReplica(t, t.TempDir())
	fork, bystander := entry("fork", "2", "oci://fork"), entry("bystander", "3", "oci://first")
	p.add(web, version("1", "a"), version("2", "b"), version("3", "replaced upstream"), version("3", "c"))
	p.add(fork, version("2", "forked"))
	p.add(bystander, version("1", "a"))

	listings, err := catalog.Charts(t.Context(), p.Lookup, []objects.Entry{web, fork, bystander, entry("failing", "4", "")})
	p.ok(err)
	var got []string
	for _, l := range listings {
		got = append(got, fmt.Sprint(l.Chart.Version, " ", l.Blob.Size, " ", l.Conflict != nil))
	}
	if want := "1 1 false, 2 6 true, 3 1 false"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
	if c := p.Conflicts(web.Key); len(c) != 1 || !strings.Contains(c[0].Message, "apps/fork") || p.Conflicts(bystander.Key) != nil {
		t.Errorf("conflicts: %v and %v", c, p.Conflicts(bystander.Key))
	}
}
