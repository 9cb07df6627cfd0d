package sources_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/controller/sources"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/engine/enginetest"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

const (
	isGone  = "GoneUpstream=True/GoneUpstream"
	notGone = "GoneUpstream=absent"
)

// A shelf is an upstream that has 1.0.0 and 1.1.0 of something, and an object that follows it.
type shelf struct {
	// follow returns the object, and then what it needs. elsewhere selects a place that has only 1.0.0.
	follow func(versions string, elsewhere bool) []objects.Object
	// omit leaves 1.1.0 out of the list, remove deletes it, and restore undoes omit.
	omit, restore, remove func()
	add                   func(version string)
	// block names the subject, and digest is that of 1.1.0.
	block  v1alpha1.BlockSpec
	digest string
	// hasOnlyAList says that what is not listed counts as gone.
	hasOnlyAList bool
}

func registryShelf(t *testing.T, push func(peer *testpeer.Registry, folder, version string)) (*shelf, *testpeer.Registry) {
	var upstream faults
	peer := testpeer.MemoryRegistry(t, upstream.wrap)
	s := &shelf{add: func(version string) { push(peer, "shop", version) }}
	push(peer, "other", "1.0.0")
	s.add("1.0.0")
	s.add("1.1.0")
	s.digest = must(remoteAt(peer, "shop/web").Resolve(t.Context(), "1.1.0")).Digest
	s.omit = func() {
		upstream.set(func(w http.ResponseWriter, r *http.Request) bool {
			isList := strings.HasSuffix(r.URL.Path, "/tags/list")
			if isList {
				fmt.Fprint(w, `{"tags": ["1.0.0"]}`)
			}
			return isList
		})
	}
	s.restore = func() { upstream.answer.Store(nil) }
	s.remove = func() {
		peer.Delete(t, "shop/web", "1.1.0")
		peer.Delete(t, "shop/web", s.digest)
	}
	return s, peer
}

func folder(elsewhere bool) string { return map[bool]string{false: "shop", true: "other"}[elsewhere] }

func artifactShelf(t *testing.T) *shelf {
	s, peer := registryShelf(t, func(peer *testpeer.Registry, folder, version string) {
		publish(t, peer, folder+"/web", version, map[string]string{"version": version})
	})
	s.block.Image = peer.Host + "/shop/web"
	s.follow = func(versions string, elsewhere bool) []objects.Object {
		ref := sourcev1.OCIRepositoryRef{SemVer: versions}
		return []objects.Object{ociRepository("web", peer, folder(elsewhere)+"/web", ref)}
	}
	return s
}

func chartAt(url, versions string) []objects.Object {
	repo := helmRepository("charts", url)
	return []objects.Object{helmChart("web", repo, "web", versions), repo}
}

func registryChartShelf(t *testing.T) *shelf {
	dir := t.TempDir()
	s, peer := registryShelf(t, func(peer *testpeer.Registry, folder, version string) {
		program(t, dir, "helm", "package", directoryOf(t, chartFiles("", "web", version)))
		program(t, dir, "helm", "push", "--plain-http", "web-"+version+".tgz", "oci://"+peer.Host+"/"+folder)
	})
	s.block.Chart = &v1alpha1.BlockedChart{Repository: "oci://" + peer.Host + "/shop", Name: "web"}
	s.follow = func(versions string, elsewhere bool) []objects.Object {
		return chartAt("oci://"+peer.Host+"/"+folder(elsewhere), versions)
	}
	return s
}

func indexShelf(t *testing.T) *shelf {
	m, other := newMuseum(t, "1.0.0"), newMuseum(t, "1.0.0")
	stale := m.file("index.yaml")
	m.add("1.1.0")
	return &shelf{
		follow: func(versions string, elsewhere bool) []objects.Object {
			return chartAt(map[bool]string{false: m.url, true: other.url}[elsewhere], versions)
		},
		omit:    func() { must(0, os.WriteFile(filepath.Join(m.dir, "index.yaml"), stale, 0o644)) },
		restore: func() { m.add() },
		remove: func() {
			must(0, os.Remove(filepath.Join(m.dir, "web-1.1.0.tgz")))
			m.add()
		},
		add:          func(version string) { m.add(version) },
		block:        v1alpha1.BlockSpec{Chart: &v1alpha1.BlockedChart{Repository: m.url, Name: "web"}},
		digest:       digest.FromBytes(m.file("web-1.1.0.tgz")).String(),
		hasOnlyAList: true,
	}
}

// onEachShelf runs a scenario that starts with 1.1.0 served under 1.x.
func onEachShelf(t *testing.T, scenario func(*testing.T, *rig, *shelf, objects.Object)) {
	for name, newShelf := range map[string]func(*testing.T) *shelf{
		"artifact": artifactShelf, "chart in a registry": registryChartShelf, "chart in an index": indexShelf,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, s := newRig(t), newShelf(t)
			objs := s.follow("1.x", false)
			r.pass(objs...)
			r.serves(objs[0], "1.1.0")
			scenario(t, r, s, objs[0])
		})
	}
}

func (r *rig) serves(obj objects.Object, version string) {
	r.t.Helper()
	revision := version
	if artifact := r.artifact(obj); artifact != nil && strings.HasPrefix(artifact.Revision, version+"@") {
		revision = artifact.Revision
	}
	r.ready(obj, revision)
}

func (r *rig) wantWarnings(want int) {
	r.t.Helper()
	got := 0
	for _, e := range r.events {
		if e.Reason == status.GoneUpstreamCondition && e.Severity == status.Error {
			got++
		}
	}
	if got != want {
		r.t.Errorf("%d warnings, want %d", got, want)
	}
}

// loseStore returns a new process on the same objects and statuses.
func (r *rig) loseStore() *rig {
	return newRig(r.t, func(next *rig, _ *sources.Options) { next.door = r.door })
}

func TestAStaleListMovesNothingDown(t *testing.T) {
	onEachShelf(t, func(_ *testing.T, r *rig, s *shelf, obj objects.Object) {
		s.omit()
		r.pass()
		r.serves(obj, "1.1.0")
		r.want(obj, map[bool]string{false: notGone, true: isGone}[s.hasOnlyAList], "")

		r = r.loseStore()
		r.pass()
		if s.hasOnlyAList {
			r.want(obj, "ArtifactInStorage=False/ArtifactMissing", "1.1.0")
		} else {
			r.serves(obj, "1.1.0")
		}

		s.restore()
		r.pass()
		r.serves(obj, "1.1.0")
		r.want(obj, notGone, "")
	})
}

func TestADryRunKeepsADeletedVersionToo(t *testing.T) {
	onEachShelf(t, func(t *testing.T, r *rig, s *shelf, obj objects.Object) {
		s.remove()
		dry := newRig(t, func(next *rig, o *sources.Options) {
			next.door, next.location, o.DryRun = r.door, r.location, true
		})
		dry.pass()
		dry.want(obj, isGone, "web:1.1.0 is gone upstream")
		if a := dry.artifact(obj); !status.IsReady(now(dry, obj)) || !strings.HasPrefix(a.Revision, "1.1.0") {
			t.Errorf("artifact = %+v, or it is not Ready", a)
		}
	})
}

func TestADeletedVersionStaysServed(t *testing.T) {
	onEachShelf(t, func(_ *testing.T, r *rig, s *shelf, obj objects.Object) {
		s.remove()
		r.pass()
		r.serves(obj, "1.1.0")
		r.want(obj, isGone, "web:1.1.0 is gone upstream")
		r.wantWarnings(1)

		r = r.restart()
		r.pass()
		r.serves(obj, "1.1.0")
		r.wantWarnings(0)

		r.pass(s.follow(">=1.0.0", false)...)
		r.serves(obj, "1.1.0")
		r.want(obj, isGone, "")
		r.wantWarnings(0)

		s.add("1.2.0")
		r.pass()
		r.serves(obj, "1.2.0")
		r.want(obj, notGone, "")
	})
}

func TestAStatusKeepsANewStoreFromGoingDown(t *testing.T) {
	onEachShelf(t, func(t *testing.T, r *rig, s *shelf, obj objects.Object) {
		s.remove()
		for _, versions := range []string{"1.x", ">=1.0.0"} {
			r = r.loseStore()
			r.pass(s.follow(versions, false)...)
			r.pass()
			if r.artifact(obj) != nil || status.IsReady(now(r, obj)) {
				t.Fatalf("under %s it serves %+v", versions, r.artifact(obj))
			}
			r.want(obj, isGone, "block it")
		}
		r = r.loseStore()
		r.pass(s.follow("1.x", true)...)
		r.serves(obj, "1.0.0")
		r.want(obj, notGone, "")
	})
}

func TestAPersonMovesARangeDown(t *testing.T) {
	onEachShelf(t, func(t *testing.T, r *rig, s *shelf, obj objects.Object) {
		for _, edited := range [][]objects.Object{s.follow("1.0.x", false), s.follow("1.x", true)} {
			r.pass(edited...)
			r.serves(obj, "1.0.0")
			r.pass(s.follow("1.x", false)...)
			r.serves(obj, "1.1.0")
		}
		block := func(edit func(*v1alpha1.Block)) {
			b := &v1alpha1.Block{ObjectMeta: named("incident"), Spec: s.block}
			edit(b)
			r.pass(b)
		}
		block(func(b *v1alpha1.Block) { b.Namespace, b.Spec.Tag = "strangers", "1.1.0" })
		block(func(b *v1alpha1.Block) { b.Spec.Tag, b.Spec.Paths = "1.1.0", []string{"apps/prod"} })
		r.serves(obj, "1.1.0")
		block(func(b *v1alpha1.Block) { b.Spec.Digest = s.digest })
		r.serves(obj, "1.0.0")
		block(func(b *v1alpha1.Block) { b.Spec.Tag = "0.9.0" })
		r = r.loseStore()
		block(func(b *v1alpha1.Block) { b.Spec.Digest = s.digest })
		r.serves(obj, "1.0.0")
		block(func(b *v1alpha1.Block) { b.Spec.Range = "not a range" })
		r.serves(obj, "1.0.0")
		block(func(b *v1alpha1.Block) { b.Spec.Tag = "0.9.0" })
		r.serves(obj, "1.1.0")

		s.remove()
		r.pass()
		block(func(b *v1alpha1.Block) { b.Spec.Tag = "1.1.0" })
		r.serves(obj, "1.0.0")
		r.want(obj, notGone, "")
		block(func(b *v1alpha1.Block) { b.Spec.Range = "1.x" })
		if ready := status.Readiness(now(r, obj)); !strings.Contains(ready.Message, "blocked by Block apps/incident") {
			t.Errorf("with every version blocked, Ready is %+v", ready)
		}
	})
}

func TestABlockedDigestIsNotServedUnderAnotherTag(t *testing.T) {
	r, peer := newRig(t), testpeer.MemoryRegistry(t, nil)
	files := map[string]string{"a": "bad"}
	good, bad := publish(t, peer, "web", "1.0.0", map[string]string{"a": "good"}), publish(t, peer, "web", "1.1.0", files)
	obj := ociRepository("web", peer, "web", sourcev1.OCIRepositoryRef{SemVer: "1.x"})
	r.door.Put(obj)
	enginetest.Run(t, r.engine)
	r.await(obj, "1.1.0@"+bad)

	remote := remoteAt(peer, "web")
	raw := must(remote.Manifest(t.Context(), bad)).Raw
	must(remote.PushManifest(t.Context(), "1.2.0", raw))
	block := &v1alpha1.Block{ObjectMeta: named("bad"), Spec: v1alpha1.BlockSpec{Image: peer.Host + "/web", Digest: bad}}
	r.door.Put(block)
	r.await(obj, "1.0.0@"+good)

	must(remote.PushManifest(t.Context(), "1.0.0", raw))
	must(r.engine.Sync(t.Context(), objects.KeyOf(obj), engine.Requested))
	r.ready(obj, "1.0.0@"+good)

	// A Block that cannot be read is not lifted.
	unread := &reason.Reason{Message: "blocks.yaml does not parse"}
	r.door.Apply(engine.Change{Gone: []objects.Key{objects.KeyOf(block)}, Incomplete: unread})
	must(r.engine.Sync(t.Context(), objects.KeyOf(obj), engine.Requested))
	r.ready(obj, "1.0.0@"+good)
	r.door.Apply(engine.Change{})
	r.await(obj, "1.2.0@"+bad)
}

func TestARangedDependencyDoesNotGoDown(t *testing.T) {
	r, s := newRig(t), indexShelf(t)
	repo := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "shop")
	release := func(version string) {
		repo.Commit(t, "main", version, map[string]string{"chart/Chart.yaml": fmt.Sprintf(
			"apiVersion: v2\nname: shop\nversion: %s\ndependencies: [{name: web, version: 1.x, repository: %q}]\n",
			version, s.block.Chart.Repository)})
	}
	source := gitRepository("shop", repo, onMain)
	chart := helmChart("shop", source, "chart", "*")
	wantDependency := func(revision, version string) {
		t.Helper()
		dir := directoryOf(t, map[string]string{"shop.tgz": string(r.ready(chart, revision))})
		program(t, dir, "tar", "xzf", "shop.tgz")
		packed := must(filepath.Glob(filepath.Join(dir, "shop/charts/*")))
		if got := program(t, dir, "helm", "show", "chart", packed[0]); !strings.Contains(got, "version: "+version) {
			t.Errorf("%s depends on %s, want %s", revision, got, version)
		}
	}
	release("0.1.0")
	r.pass(source, chart)
	wantDependency("0.1.0", "1.1.0")

	s.omit()
	release("0.2.0")
	r.pass()
	wantDependency("0.2.0", "1.1.0")

	s.remove()
	release("0.3.0")
	r.pass()
	r.want(chart, "Ready=False/DependencyBuildError", "web:1.1.0 is gone upstream")
	r.want(chart, isGone, "")

	for _, tag := range []string{"1.1.0", "1.2.0"} {
		if tag == "1.2.0" {
			s.add(tag)
			release("0.4.0")
			r.pass()
			wantDependency("0.4.0", tag)
		}
		block := &v1alpha1.Block{ObjectMeta: named("incident"), Spec: s.block}
		block.Spec.Tag = tag
		r.pass(block)
		wantDependency(r.artifact(chart).Revision, "1.0.0")
	}
}

func TestAGitRangeFollowsADeletedTagAndSaysSo(t *testing.T) {
	r, repo := newRig(t), testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "shop")
	for _, tag := range []string{"v1.0.0", "v1.1.0"} {
		repo.Git(t, "tag", tag, repo.Commit(t, "main", tag, map[string]string{"version": tag}))
	}
	obj := gitRepository("shop", repo, gitRef{SemVer: "1.x"})
	r.pass(obj)
	repo.Git(t, "tag", "-d", "v1.1.0")
	r.pass()
	r.serves(obj, "v1.0.0")
	r.wantWarnings(1)
}
