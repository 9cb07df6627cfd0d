package test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/storage"
	"github.com/tagtide/tagtide/test/harness"
)

const rulesFile = "rules/objects.yaml"

// A ruledShop keeps its objects in the branch that it writes.
type ruledShop struct{ shop }

func newRuledShop(t *testing.T) ruledShop {
	t.Parallel()
	s := ruledShop{newShop(t)}
	s.push(t, rulesFile, s.objects)
	return s
}

// push commits a file from another clone. No content deletes it.
func (s ruledShop) push(t *testing.T, path, content string) {
	s.repo.Commit(t, "main", "Edit "+path, map[string]string{path: content})
}

func (s ruledShop) withRange(semverRange string) string {
	return strings.Replace(s.objects, `"1.x"`, `"`+semverRange+`"`, 1)
}

func (s ruledShop) clone(t *testing.T, args ...string) *testpeer.GitWork {
	work := &testpeer.GitWork{Dir: t.TempDir()}
	work.Git(t, slices.Concat([]string{"clone", "--quiet"}, args, []string{s.repo.URL, "."})...)
	return work
}

func (s ruledShop) release(t *testing.T, server *harness.Server, tag string) {
	s.registry.Seed(t, "team/web", tag)
	server.Hook(t, s.registry.Host, "team/web", tag)
}

// bans each forbid 1.2.0. They are files to commit.
func (s ruledShop) bans() map[string]map[string]string {
	return map[string]map[string]string{
		"range":     {rulesFile: s.withRange("1.1.x")},
		"exclusion": {rulesFile: strings.Replace(s.objects, "interval: 1h", `interval: 1h, exclusionList: ["^1.2"]`, 1)},
		"suspend":   {rulesFile: strings.Replace(s.objects, "sourceRef:", "suspend: true, sourceRef:", 1)},
		"gate":      {"rules/new/gate.yaml": harness.Object(objects.ImageGate, "soak", "minimumAge: 24h")},
		"block":     {"rules/block.yaml": harness.Object(objects.Block, "bad", "image: %s/team/web, tag: 1.2.0", s.registry.Host)},
		"deletion":  {rulesFile: harness.Automation("fleet", s.repo.URL, "")},
	}
}

// beforeNextPush commits files when tagtide has made its commit and comes to send it.
func (s ruledShop) beforeNextPush(t *testing.T, files map[string]string) (landed *atomic.Bool) {
	landed = &atomic.Bool{}
	var once sync.Once
	s.git.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "git-receive-pack") {
			once.Do(func() {
				_, err := localgit.Repo{Dir: s.repo.Dir}.Commit("main", "Ban it", files)
				landed.Store(err == nil)
			})
		}
		next.ServeHTTP(w, r)
	})
	return landed
}

// flagDoor is a door that is only a server's flags.
type flagDoor []string

func (flagDoor) Apply(testing.TB, string, string) {}
func (f flagDoor) Flags(*harness.User) []string   { return f }

// awaitLookAt waits until the automation has ended a run on the branch's tip, or is suspended.
func (s ruledShop) awaitLookAt(t *testing.T, server *harness.Server) {
	t.Helper()
	server.Await(t, objects.ImageUpdateAutomation, "fleet", "has seen the tip", func(obj objects.Object) bool {
		automation := obj.(*autov1.ImageUpdateAutomation)
		return automation.Spec.Suspend || strings.HasSuffix(automation.Status.ObservedSourceRevision, s.repo.Head(t, "main"))
	})
}

// onEachStore runs a scenario with one user, and again with a new store and cache for every command.
func onEachStore(t *testing.T, scenario func(t *testing.T, s ruledShop, user func() *harness.User)) {
	t.Run("kept store", func(t *testing.T) {
		user := harness.NewUser(t)
		scenario(t, newRuledShop(t), func() *harness.User { return user })
	})
	t.Run("new stores", func(t *testing.T) {
		scenario(t, newRuledShop(t), func() *harness.User { return harness.NewUser(t) })
	})
}

func TestABanThatLandsJustBeforeThePushIsHonoured(t *testing.T) {
	for _, ban := range []string{"range", "exclusion", "suspend", "gate", "block", "deletion"} {
		t.Run("serve a checkout/"+ban, func(t *testing.T) {
			s := newRuledShop(t)
			work := s.clone(t)
			server := harness.NewUser(t).Serve(t, flagDoor{"-f", work.Dir})
			s.await(t, "1.1.0")
			landed := s.beforeNextPush(t, s.bans()[ban])
			s.release(t, server, "1.2.0")
			testpeer.Eventually(t, "the ban has landed", landed.Load)
			s.awaitLookAt(t, server)
			server.Stop(t)
			s.expect(t, "main", "1.1.0")
			if changed := work.Git(t, "status", "--porcelain", "--branch"); changed != "## main...origin/main" {
				t.Errorf("the checkout was written to: %s", changed)
			}
		})
		t.Run("run from the branch/"+ban, func(t *testing.T) {
			s := newRuledShop(t)
			s.deploy(t, "1.1.0")
			s.registry.Seed(t, "team/web", "1.2.0")
			landed := s.beforeNextPush(t, s.bans()[ban])
			out := harness.NewUser(t).Try(t, "run", "--from", s.repo.URL, "-f", "rules")
			if !landed.Load() || out.Status != 0 {
				t.Errorf("the ban has landed: %t; %s", landed.Load(), out)
			}
			s.expect(t, "main", "1.1.0")
		})
	}
}

func TestABanWithASlipInItHoldsTheMarkers(t *testing.T) {
	for name, slip := range map[string][2]string{
		"it does not parse": {`"1.x"`, `>=1.0.0 <1.2.0`},
		"it is invalid":     {`"1.x"`, `"1.1.x", rnage: "1.1.x"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRuledShop(t)
			server := harness.NewUser(t).Serve(t, flagDoor{"-f", s.clone(t).Dir})
			s.await(t, "1.1.0")
			landed := s.beforeNextPush(t, map[string]string{rulesFile: strings.Replace(s.objects, slip[0], slip[1], 1)})
			s.release(t, server, "1.2.0")
			testpeer.Eventually(t, "the ban has landed", landed.Load)
			server.AwaitCondition(t, objects.ImagePolicy, "web", "Ready", false, "")
			s.awaitLookAt(t, server)
			s.expect(t, "main", "1.1.0")

			s.push(t, rulesFile, s.withRange("1.x"))
			s.await(t, "1.2.0")
		})
	}
}

func TestRunInACheckoutNeedsAPullOnlyWhenTheObjectsMoveOn(t *testing.T) {
	onEachStore(t, func(t *testing.T, s ruledShop, user func() *harness.User) {
		// tagtide bumps a workload and a source in the very file that has the objects.
		neighbours := "---\napiVersion: source.toolkit.fluxcd.io/v1\nkind: OCIRepository\nmetadata: {name: web, namespace: " + harness.Namespace +
			"}\nspec:\n  suspend: true\n  interval: 1h\n  url: oci://" + s.registry.Host + "/team/web\n  ref:\n    tag: 1.0.0 # {\"$imagepolicy\": \"" +
			harness.Namespace + ":web:tag\"}\n---\n" + harness.Marked(s.registry.Host, "web", "1.0.0")
		s.push(t, rulesFile, s.objects+neighbours)
		work := s.clone(t)
		user().Expect(t, 0, "run", "-f", work.Dir)
		harness.Contains(t, s.repo.File(t, "main", rulesFile), "tag: 1.1.0")

		s.push(t, rulesFile, "# A comment moves every line.\n"+s.repo.File(t, "main", rulesFile))
		s.push(t, "rules/service.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n")
		s.registry.Seed(t, "team/web", "1.1.1")
		user().Expect(t, 0, "run", "-f", work.Dir)
		s.expect(t, "main", "1.1.1")

		s.push(t, rulesFile, s.withRange("1.1.x"))
		s.registry.Seed(t, "team/web", "1.1.2", "1.2.0")
		harness.Contains(t, user().Expect(t, 1, "run", "-f", work.Dir).String(), "ImagePolicy "+harness.Namespace+"/web has changed", "git pull")
		s.expect(t, "main", "1.1.1")
		harness.Contains(t, user().Expect(t, 0, "run", "-f", work.Dir, "--dry-run").String(), "web:1.2.0", "git pull")

		work.Git(t, "pull", "--quiet")
		user().Expect(t, 0, "run", "-f", work.Dir)
		s.expect(t, "main", "1.1.2")
	})
}

func TestWhichCheckoutsAreHeld(t *testing.T) {
	edit := func(t *testing.T, s ruledShop, work *testpeer.GitWork) {
		harness.WriteFiles(t, work.Dir, map[string]string{rulesFile: s.withRange(">=1.0.0")})
	}
	git := func(commands ...string) func(*testing.T, ruledShop, *testpeer.GitWork) {
		return func(t *testing.T, s ruledShop, work *testpeer.GitWork) {
			for _, command := range commands {
				if command == "edit" {
					edit(t, s, work)
				} else {
					work.Git(t, strings.Fields(strings.ReplaceAll(command, "DIR", s.repo.Dir))...)
				}
			}
		}
	}
	for name, c := range map[string]struct {
		cloneArgs []string
		prepare   func(*testing.T, ruledShop, *testpeer.GitWork)
		isFree    bool
	}{
		"uncommitted":         {prepare: git("edit")},
		"ahead":               {prepare: git("edit", "commit -qam Edit")},
		"detached":            {prepare: git("checkout -q --detach")},
		"detached and ahead":  {prepare: git("checkout -q --detach", "edit", "commit -qam Edit")},
		"shallow":             {cloneArgs: []string{"--depth=1"}, prepare: git()},
		"untracked and ahead": {prepare: git("update-ref -d refs/remotes/origin/main", "edit", "commit -qam Edit")},
		"another remote name": {cloneArgs: []string{"--origin=upstream"}, prepare: git("gc -q")},
		"a mirror":            {prepare: git("remote set-url origin DIR")},
		"tracking main":       {prepare: git("checkout -q -b mine origin/main")},
		"another branch":      {prepare: git("checkout -q -b mine --no-track"), isFree: true},
		"another repository":  {prepare: git("remote set-url origin https://git.invalid/shop/rules"), isFree: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, user := newRuledShop(t), harness.NewUser(t)
			work := s.clone(t, c.cloneArgs...)
			c.prepare(t, s, work)
			s.push(t, "rules/service.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n")
			user.Expect(t, 0, "run", "-f", work.Dir)
			s.expect(t, "main", "1.1.0")

			s.push(t, rulesFile, s.withRange("1.1.x"))
			s.registry.Seed(t, "team/web", "1.2.0")
			if c.isFree {
				user.Expect(t, 0, "run", "-f", work.Dir)
				s.expect(t, "main", "1.2.0")
				return
			}
			harness.Contains(t, user.Expect(t, 1, "run", "-f", work.Dir).String(), "git pull")
			s.expect(t, "main", "1.1.0")
		})
	}
}

func TestABlockInTheOwnFolderNeedsNoPullUntilItIsLifted(t *testing.T) {
	onEachStore(t, func(t *testing.T, s ruledShop, user func() *harness.User) {
		work := s.clone(t)
		s.push(t, ".tagtide/blocks/web.yaml", s.bans()["block"]["rules/block.yaml"])
		s.registry.Seed(t, "team/web", "1.2.0")
		user().Expect(t, 0, "run", "-f", work.Dir)
		s.expect(t, "main", "1.1.0")

		work.Git(t, "pull", "--quiet")
		s.push(t, ".tagtide/blocks/web.yaml", "")
		harness.Contains(t, user().Expect(t, 1, "run", "-f", work.Dir).String(), "Block "+harness.Namespace+"/bad is gone", "git pull")
	})
}

func TestFromFetchesOnlyWhatTheObjectsNeed(t *testing.T) {
	s := newRuledShop(t)
	s.repo.Git(t, "config", "uploadpack.allowFilter", "true")
	s.repo.Git(t, "config", "uploadpack.allowAnySHA1InWant", "true")
	var data strings.Builder
	for data.Len() < 2<<20 {
		data.WriteString(rand.Text())
	}
	s.repo.Commit(t, "main", "Add data", map[string]string{"data/set.json": data.String(), "rules/set.bin": "and " + data.String()})
	_, before := s.git.Traffic()
	harness.NewUser(t).Expect(t, 0, "explain", "--from", s.repo.URL, "-f", "rules", harness.Namespace+"/web")
	if _, after := s.git.Traffic(); after-before > 100<<10 {
		t.Errorf("reading the objects took %d bytes", after-before)
	}
}

func TestARewrittenBranchHoldsItsOldCheckout(t *testing.T) {
	onEachStore(t, func(t *testing.T, s ruledShop, user func() *harness.User) {
		s.push(t, rulesFile, s.withRange("*"))
		work := s.clone(t)
		user().Expect(t, 0, "run", "-f", work.Dir)
		s.repo.Git(t, "update-ref", "refs/heads/main", "main~2")
		s.registry.Seed(t, "team/web", "2.0.0")
		harness.Contains(t, user().Expect(t, 1, "run", "-f", work.Dir).String(), "git pull")
		s.expect(t, "main", "1.0.0")
	})
}

func TestTheRulesOfAPushBranchNeverCount(t *testing.T) {
	onEachStore(t, func(t *testing.T, s ruledShop, user func() *harness.User) {
		s.objects = strings.Replace(s.objects, "git: {", "git: {push: {branch: bumps}, ", 1)
		s.push(t, rulesFile, s.objects)
		s.repo.Commit(t, "bumps", "Widen", map[string]string{rulesFile: s.withRange("*")})
		s.registry.Seed(t, "team/web", "2.0.0")
		ofMain := s.clone(t)
		user().Expect(t, 1, "run", "-f", s.clone(t, "--branch=bumps").Dir)
		user().Expect(t, 0, "run", "-f", ofMain.Dir)
		s.expect(t, "bumps", "1.1.0")

		s.push(t, rulesFile, s.withRange("1.1.x"))
		s.registry.Seed(t, "team/web", "1.2.0")
		user().Expect(t, 1, "run", "-f", ofMain.Dir)
		user().Expect(t, 0, "run", "--from", s.repo.URL)
		s.expect(t, "bumps", "1.1.0")
	})
}

// overlaid is a cluster whose range is a variable, and whose objects an overlay builds.
func (s ruledShop) overlaid(semverRange string) map[string]string {
	return map[string]string{
		rulesFile:                    s.withRange("${RANGE}"),
		"rules/kustomization.yaml":   "resources: [objects.yaml]\n",
		"overlay/kustomization.yaml": "resources: [../rules]\npatches: [{path: patch.txt, target: {kind: ImageRepository}}]\n",
		"overlay/patch.txt":          `[{"op": "add", "path": "/spec/exclusionList", "value": ["^0"]}]`,
		"clusters/prod/overlay.yaml": "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\n" +
			"metadata: {name: rules, namespace: flux-system}\nspec:\n  path: ./overlay\n  sourceRef: {kind: GitRepository, name: flux-system}\n" +
			"  postBuild: {substitute: {RANGE: \"" + semverRange + "\"}}\n",
	}
}

func TestServeFollowsOverlaysAndVariables(t *testing.T) {
	for _, way := range []string{"checkout", "from"} {
		t.Run(way, func(t *testing.T) {
			s := newRuledShop(t)
			s.repo.Commit(t, "main", "Add a cluster", s.overlaid("1.0.x"))
			door := flagDoor{"--from", s.repo.URL, "-f", "clusters/prod"}
			if way == "checkout" {
				door = flagDoor{"-f", filepath.Join(s.clone(t).Dir, "clusters/prod")}
			}
			s.repo.Commit(t, "main", "Widen before the start", s.overlaid("1.1.x"))
			server := harness.NewUser(t).Serve(t, door)
			s.await(t, "1.1.0")

			s.release(t, server, "1.2.0")
			s.release(t, server, "1.3.0")
			files := s.overlaid("1.x")
			files["overlay/patch.txt"] = strings.Replace(files["overlay/patch.txt"], "^0", "^1.3", 1)
			s.repo.Commit(t, "main", "Widen", files)
			gitHook(t, server, s.repo.URL, "refs/heads/main")
			s.await(t, "1.2.0")

			// Only the patch changes, and no webhook tells of it.
			s.push(t, "overlay/patch.txt", strings.Replace(files["overlay/patch.txt"], "^1.3", "^1.[34]", 1))
			s.release(t, server, "1.4.0")
			s.awaitLookAt(t, server)
			server.Stop(t)
			s.expect(t, "main", "1.2.0")
		})
	}
}

func TestServeKeepsLocalFilesAndHoldsForLocalEdits(t *testing.T) {
	s := newRuledShop(t)
	s.registry.Seed(t, "team/api", "1.0.0")
	s.registry.Seed(t, "team/db", "1.0.0")
	work := s.clone(t)
	harness.WriteFiles(t, work.Dir, map[string]string{"rules/untracked.yaml": harness.Image(s.registry.Host, "api", "1.x")})
	outside := objectsIn(t, harness.Image(s.registry.Host, "db", "1.x"))
	server := harness.NewUser(t).Serve(t, flagDoor{"-f", work.Dir, "-f", outside})
	s.await(t, "1.1.0")

	s.release(t, server, "2.0.0")
	s.release(t, server, "3.0.0")
	s.repo.Commit(t, "main", "Move and widen", map[string]string{rulesFile: "", "policies/all.yaml": s.withRange("2.x")})
	gitHook(t, server, s.repo.URL, "refs/heads/main")
	s.await(t, "2.0.0")
	server.AwaitReady(t, objects.ImagePolicy, "api", "1.0.0")
	server.AwaitReady(t, objects.ImagePolicy, "db", "1.0.0")

	harness.WriteFiles(t, work.Dir, map[string]string{rulesFile: s.withRange("3.x")})
	server.AwaitLog(t, "git pull")
	server.AwaitReady(t, objects.ImagePolicy, "web", "3.0.0")
	s.expect(t, "main", "2.0.0")

	work.Git(t, "checkout", "--", rulesFile)
	work.Git(t, "pull", "--quiet")
	harness.WriteFiles(t, work.Dir, map[string]string{"policies/all.yaml": s.withRange("3.x")})
	s.await(t, "3.0.0")
}

func TestServePollsTheBranchOfASuspendedAutomation(t *testing.T) {
	s := newRuledShop(t)
	s.objects = strings.Replace(s.objects, "interval: 1h, ref:", "interval: 1s, ref:", 1)
	s.repo.Commit(t, "main", "Suspend", s.bans()["suspend"])
	harness.NewUser(t).Serve(t, flagDoor{"-f", s.clone(t).Dir, "--controllers", "images"})
	s.push(t, rulesFile, s.objects)
	s.await(t, "1.1.0")
}

func TestFollowingCostsAWarmBumpNoRequest(t *testing.T) {
	t.Parallel()
	// requests returns those of a bump on tagtide's own commit, and of one on a commit that touches no input.
	requests := func(inCheckout bool) (counts [2]int64) {
		s := ruledShop{newShop(t)}
		s.push(t, rulesFile, s.objects)
		dir := objectsIn(t, s.objects)
		if inCheckout {
			dir = s.clone(t).Dir
		}
		server := harness.NewUser(t).Serve(t, flagDoor{"-f", dir, "--controllers", "images"})
		defer server.Stop(t)
		bump := func(tag string) int64 {
			before, _ := s.git.Traffic()
			s.release(t, server, tag)
			s.await(t, tag)
			s.awaitLookAt(t, server)
			after, _ := s.git.Traffic()
			return after - before
		}
		s.await(t, "1.1.0")
		// What a server does just after its start falls into one round, so the median counts.
		var onOwn, onOthers []int64
		for round := range 7 {
			onOwn = append(onOwn, bump(fmt.Sprintf("1.%d.0", round+2)))
			s.push(t, "README.md", fmt.Sprintln("Round", round))
			onOthers = append(onOthers, bump(fmt.Sprintf("1.%d.1", round+2)))
		}
		t.Log(onOwn, onOthers)
		slices.Sort(onOwn)
		slices.Sort(onOthers)
		counts = [2]int64{onOwn[3], onOthers[3]}
		return counts
	}
	if following, plain := requests(true), requests(false); following != plain {
		t.Errorf("two bumps take %d requests from a checkout, and %d from a folder", following, plain)
	}
}

func TestFromReadsABranch(t *testing.T) {
	s, user := newRuledShop(t), harness.NewUser(t)
	// The default branch is told from another at the same commit.
	s.repo.Git(t, "branch", "a-twin", "main")
	s.repo.Commit(t, "rules", "Narrow", map[string]string{rulesFile: s.withRange("1.0.x")})
	name := harness.Namespace + "/web"
	harness.Contains(t, user.Expect(t, 0, "explain", "--from", s.repo.URL, "--branch", "rules", name).Stdout, "1.0.x")

	store := t.TempDir()
	user.Expect(t, 0, "run", "-f", filepath.Join(s.clone(t).Dir, "rules"), "--store", store)
	// By its objects alone, this would be another installation.
	s.push(t, rulesFile, strings.Replace(s.objects, "interval: 1h", `interval: 1h, exclusionList: [old]`, 1))
	user.Expect(t, 0, "run", "--from", s.repo.URL, "-f", "./rules/", "--store", store)
	if instances, err := storage.Instances(t.Context(), store); err != nil || len(instances) != 1 {
		t.Errorf("a checkout and --from have the instances %v, %v", instances, err)
	}

	fork := s.git.Repo(t, "fork")
	s.repo.Git(t, "push", "--quiet", fork.Dir, "main")
	fork.Commit(t, "main", "Widen", map[string]string{rulesFile: s.withRange("*")})
	s.registry.Seed(t, "team/web", "2.0.0")
	user.Expect(t, 0, "run", "--from", s.repo.URL, "--git-url", s.repo.URL+"="+fork.URL)
	harness.Contains(t, fork.File(t, "main", "apps/web.yaml"), "web:2.0.0")
	s.expect(t, "main", "1.1.0")
}

func TestFromNamesFilesAsTheRepositoryDoes(t *testing.T) {
	s, user := newRuledShop(t), harness.NewUser(t)
	private := filepath.Join(objectsIn(t, harness.Image(s.registry.Host, "private", "1.x")), "objects.yaml")
	work := s.repo.Work(t, "main")
	harness.WriteFiles(t, work.Dir, map[string]string{
		"typo/web.yaml":            s.withRange("one"),
		"build/kustomization.yaml": "resources: [gone.yaml, ../rules/objects.yaml]\npatches: [{path: absent.yaml}]\n",
		"clash/kustomization.yaml": "resources: [../rules/objects.yaml]\npatches: [{path: p.yaml, target: {kind: ImagePolicy}}]\n",
		"clash/p.yaml":             `[{"op": "remove", "path": "/no/such"}]`,
		"linked/README":            "The link beside this leads to the machine.\n",
	})
	if err := os.Symlink(private, filepath.Join(work.Dir, "linked/out.yaml")); err != nil {
		t.Fatal(err)
	}
	work.Git(t, "add", "--all")
	work.Git(t, "commit", "--quiet", "--message=Break")
	work.Git(t, "push", "--quiet")

	for want, args := range map[string][]string{
		"typo/web.yaml:":                        {"-f", "typo"},
		"build/kustomization.yaml":              {"-f", "build"},
		"clash/kustomization.yaml":              {"-f", "clash"},
		"linked/out.yaml: is a link to nothing": {"-f", "linked"},
		"stat nowhere: no such file":            {"-f", "nowhere"},
		`no branch "mian"`:                      {"--branch", "mian"},
	} {
		out := user.Try(t, append([]string{"run", "--dry-run", "--from", s.repo.URL}, args...)...).String()
		harness.Contains(t, out, want)
		if strings.Contains(out, ".repository") || strings.Contains(out, os.TempDir()+"/") || strings.Contains(out, "private") {
			t.Errorf("%v names what is not in the repository: %s", args, out)
		}
	}
	harness.Contains(t, user.Expect(t, 2, "run", "-f", ".", "--branch", "main").Stderr, "only with --from")
	harness.Contains(t, user.Expect(t, 2, "run", "--from", work.Dir).Stderr, "name a checkout with -f")
}

func TestGuideRulesFromGit(t *testing.T) {
	s, user := ruledShop{newShop(t)}, harness.NewUser(t)
	const file = "clusters/prod/objects.yaml"
	s.push(t, file, s.objects)
	g := openGuide(t, "rules-from-git.md", user, "https://github.com/shop/fleet", s.repo.URL, "apps/web", harness.Namespace+"/web")
	g.follow(t, "Run without a checkout")
	s.expect(t, "main", "1.1.0")
	s.registry.Seed(t, "team/web", "1.1.1")
	g.follow(t, "Run in a checkout")
	s.expect(t, "main", "1.1.1")
	s.push(t, file, s.withRange("1.1.x"))
	s.registry.Seed(t, "team/web", "1.1.2", "1.2.0")
	g.follow(t, "Pull when the rules have moved on")
	s.expect(t, "main", "1.1.2")
	s.push(t, file, s.objects)
	g.follow(t, "Serve")
	s.await(t, "1.2.0")
}
