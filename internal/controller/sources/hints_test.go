package sources_test

import (
	"testing"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
)

func TestHintsWakeOnlyWhatTheyName(t *testing.T) {
	r := newRig(t) // never run, so the hosts are never asked
	peer, repo := &testpeer.Registry{Host: "r.invalid"}, &testpeer.GitRepo{URL: "ssh://git@git.invalid/Shop/app"}
	charts := helmRepository("charts", "oci://r.invalid/shop")
	suspended := ociRepository("suspended", peer, "shop/web", sourcev1.OCIRepositoryRef{})
	suspended.Spec.Suspend = true
	r.door.Put(
		suspended, charts, helmChart("chart", charts, "chart", "*"),
		ociRepository("latest", peer, "shop/web", sourcev1.OCIRepositoryRef{}),
		ociRepository("range", peer, "shop/web", sourcev1.OCIRepositoryRef{SemVer: "*"}),
		ociRepository("pinned", peer, "shop/web", sourcev1.OCIRepositoryRef{Digest: "sha256:0"}),
		ociRepository("hub", &testpeer.Registry{Host: "docker.io"}, "shop/hub", sourcev1.OCIRepositoryRef{}),
		gitRepository("default", repo, gitRef{}), gitRepository("main", repo, onMain), gitRepository("pinned", repo, gitRef{Commit: "0", Branch: "main"}),
		gitRepository("tag", repo, gitRef{Tag: "v1"}), gitRepository("range", repo, gitRef{SemVer: "*"}),
	)
	for hint, want := range map[[3]string]int{
		{"r.invalid", "shop/web", "latest"}: 2, {"R.invalid", "shop/web", "1.0.0"}: 1, {"r.invalid", "shop/web", ""}: 3, {"", "shop/web", "1.0.0"}: 1,
		{"other.invalid", "shop/web", ""}: 0, {"r.invalid", "web", ""}: 0, {"", "", ""}: 0,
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
	var upstream faults
	r, peer := newRig(t), testpeer.MemoryRegistry(t, upstream.wrap)
	obj := ociRepository("config", peer, "config", sourcev1.OCIRepositoryRef{SemVer: "1.x"})
	first := publish(t, peer, "config", "1.0.0", map[string]string{"a": "1"})
	r.door.Put(obj)
	enginetest.Run(t, r.engine)
	r.await(obj, "1.0.0@"+first)

	upstream.requests.Store(0)
	r.Pushed(peer.Host, "config", "1.1.0")
	testpeer.Eventually(t, "the hint has found nothing new", func() bool { return upstream.requests.Load() >= 2 })
	r.await(obj, "1.1.0@"+publish(t, peer, "config", "1.1.0", map[string]string{"a": "2"}))

	// The last hint of a storm still causes a run that starts after it.
	for range 1000 {
		r.Pushed(peer.Host, "config", "")
	}
	third := publish(t, peer, "config", "1.2.0", map[string]string{"a": "3"})
	r.Pushed(peer.Host, "config", "")
	r.await(obj, "1.2.0@"+third)
}
