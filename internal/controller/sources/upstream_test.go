package sources_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/upstream"
)

func TestHintsWakeOnlyWhatTheyName(t *testing.T) {
	r := newRig(t) // never run, so the hosts are never asked
	peer, repo := &testpeer.Registry{Host: "r.invalid"}, &testpeer.GitRepo{URL: "ssh://git@git.invalid/Shop/app"}
	charts := helmRepository("charts", "oci://r.invalid/shop")
	r.door.Put(
		charts, helmChart("chart", charts, "chart", "*"),
		ociRepository("latest", peer, "shop/web", sourcev1.OCIRepositoryRef{}),
		ociRepository("range", peer, "shop/web", sourcev1.OCIRepositoryRef{SemVer: "*"}),
		ociRepository("pinned", peer, "shop/web", sourcev1.OCIRepositoryRef{Digest: "sha256:0"}),
		ociRepository("hub", &testpeer.Registry{Host: "docker.io"}, "shop/hub", sourcev1.OCIRepositoryRef{}),
		gitRepository("default", repo, gitRef{}), gitRepository("main", repo, onMain), gitRepository("pinned", repo, gitRef{Commit: "0", Branch: "main"}),
		gitRepository("tag", repo, gitRef{Tag: "v1"}), gitRepository("range", repo, gitRef{SemVer: "*"}),
	)
	for hint, want := range map[[3]string]int{
		{"r.invalid", "shop/web", "latest"}: 2, {"R.invalid", "shop/web", "1.0.0"}: 1, {"r.invalid", "shop/web", ""}: 3, {"", "shop/web", "1.0.0"}: 1,
		{"inner.invalid", "shop/web", ""}: 3, {"r.invalid", "other/web", ""}: 0, {"", "", ""}: 0,
		{"r.invalid", "shop/chart", "1.0.0"}: 1, {"index.docker.io", "shop/hub", ""}: 1,
	} {
		if got := r.Pushed(hint[0], hint[1], hint[2]); got != want {
			t.Errorf("Pushed%q woke %d, want %d", hint, got, want)
		}
	}
	urls := []string{"https://git.invalid/shop/app.git"}
	for ref, want := range map[string]int{"refs/heads/main": 1, "refs/heads/master": 1, "refs/heads/x": 0, "refs/tags/v1": 2, "refs/tags/v2": 1, "": 5} {
		if got := r.GitPushed(urls, ref); got != want {
			t.Errorf("GitPushed(%q) woke %d, want %d", ref, got, want)
		}
	}
	if got := r.GitPushed([]string{"https://git.invalid/shop/other"}, ""); got != 0 {
		t.Errorf("another repository's push woke %d", got)
	}
}

func (r *rig) await(obj objects.Object, revision string) {
	r.t.Helper()
	testpeer.Eventually(r.t, obj.GetName()+" is at "+revision, func() bool { return r.artifact(obj).HasRevision(revision) })
}

func TestHintedTagIsLookedForUntilItIsListed(t *testing.T) {
	var registry faults
	r, peer := newRig(t), testpeer.MemoryRegistry(t, registry.wrap)
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{SemVer: "1.x"})
	first := publish(t, peer, "config", "1.0.0", map[string]string{"a": "1"})
	r.door.Put(obj)
	enginetest.Run(t, r.engine)
	r.await(obj, "1.0.0@"+first)

	registry.requests.Store(0)
	r.Pushed(peer.Host, "config", "1.1.0")
	testpeer.Eventually(t, "the hint has found nothing new", func() bool { return registry.requests.Load() >= 2 })
	r.await(obj, "1.1.0@"+publish(t, peer, "config", "1.1.0", map[string]string{"a": "2"}))

	// The last hint of a storm still causes a run that starts after it.
	for range 1000 {
		r.Pushed(peer.Host, "config", "")
	}
	third := publish(t, peer, "config", "1.2.0", map[string]string{"a": "3"})
	r.Pushed(peer.Host, "config", "")
	r.await(obj, "1.2.0@"+third)
}

func TestRangesOnOneRepositoryShareOneListOfTags(t *testing.T) {
	var lists atomic.Int64
	peer := testpeer.MemoryRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/tags/list") {
				lists.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	revision := "1.0.0@" + publish(t, peer, "config", "1.0.0", map[string]string{"a": "1"})
	r := newRig(t)
	var all []objects.Object
	for i := range 20 {
		all = append(all, ociRepository(fmt.Sprint("range-", i), peer, "config", sourcev1.OCIRepositoryRef{SemVer: "1.x"}))
	}
	r.door.Put(all...)
	r.engine.Once(t.Context())
	for _, obj := range all {
		r.await(obj, revision)
	}
	if lists.Load() != 1 {
		t.Errorf("20 ranges cost %d lists of tags", lists.Load())
	}
}

// deliver wakes what a webhook concerns, and returns how many objects that is.
func (r *rig) deliver(push upstream.Event) int {
	var interests []upstream.Interest
	for _, kind := range objects.Kinds(objects.ServesArtifact) {
		for _, e := range r.engine.List(kind, "") {
			if interest, has := r.Interest(r.engine, e); has {
				interests = append(interests, interest)
			}
		}
	}
	concerned := upstream.NewInterests(slices.Values(interests)).Match(push)
	for _, key := range concerned {
		if !r.upstreams.Announce(key, push.Tag()) {
			r.engine.Hint(key)
		}
	}
	return len(concerned)
}

func (r *rig) Pushed(host, repository, tag string) int {
	return r.deliver(upstream.RegistryPush(host, repository, tag))
}

func (r *rig) GitPushed(urls []string, ref string) int { return r.deliver(upstream.GitPush(urls, ref)) }
