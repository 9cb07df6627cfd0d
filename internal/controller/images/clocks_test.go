package images

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func TestClocks(t *testing.T) {
	aged := func(t *testing.T) *world {
		w := newWorld(t)
		w.web("")
		w.put(prodGate, "minimumAge: 2h")
		w.push("1.1.0")
		return w
	}
	later := func(w *world, hours int) { w.clock.Add(int64(hours) * int64(time.Hour)) }

	t.Run("a first scan starts twenty", func(t *testing.T) {
		w := aged(t)
		for i := range 30 {
			w.push(fmt.Sprint("1.2.", i))
		}
		for _, want := range []int{20, 0} {
			w.pass()
			if got := w.takeRequests().count("HEAD"); got != want {
				t.Errorf("%d tags resolved; want %d", got, want)
			}
		}
	})
	t.Run("a tag pushed again starts again", func(t *testing.T) {
		w := aged(t)
		w.serve()
		later(w, 1)
		digest := w.push("1.1.0")
		w.Pushed("", "team/web", "1.1.0")
		testpeer.Eventually(t, "the clock to restart", func() bool { return w.standing(webPolicy).Reason.Until.Hour() == 3 })

		later(w, 2)
		w.settle(webPolicy)
		if c := w.standing(webPolicy).Choice; c == nil || c.Checked != digest {
			t.Fatalf("choice = %+v", c)
		}
		w.push("1.2.0")
		w.refresh(webPolicy)
		w.push("1.2.0") // with no webhook
		later(w, 2)
		w.settle(webPolicy)
		w.wantChoice(webPolicy, "1.1.0")
	})
	t.Run("a second policy takes over the clocks", func(t *testing.T) {
		w, second := aged(t), key(objects.ImagePolicy, "second")
		for i := range 25 { // they push 1.1.0 below the ranks that start a clock
			w.pass()
			if i == 0 {
				later(w, 2)
			}
			w.push(fmt.Sprint("1.2.", i))
		}
		w.put(second, `imageRepositoryRef: {name: web}, policy: {semver: {range: "1.x"}}`)
		for _, w.options.DryRun = range []bool{true, false} {
			w.pass()
			w.wantChoice(second, "1.1.0")
			if s := w.standing(second); len(s.Warnings) > 0 || !s.Choice.FirstSeen.Equal(w.standing(webPolicy).Choice.FirstSeen) {
				t.Errorf("standing: %+v", s)
			}
		}
	})
	t.Run("a clock that is taken over is for one digest", func(t *testing.T) {
		w, second := aged(t), key(objects.ImagePolicy, "second")
		w.serve()
		later(w, 2)
		w.push("1.1.0")
		w.put(second, `imageRepositoryRef: {name: web}, policy: {semver: {range: "1.x"}}`)
		w.pass()
		w.wantHeldBack(second, "1.1.0 TooYoung")
	})
	t.Run("a digest that comes back starts again", func(t *testing.T) {
		w, second := aged(t), key(objects.ImagePolicy, "second")
		w.put(second, `imageRepositoryRef: {name: web}, policy: {semver: {range: "1.x"}}`)
		first := w.push("1.1.0")
		w.push("2.0.0") // the other policy stops here, and keeps its old sighting of 1.1.0
		w.pass()
		later(w, 2)
		w.push("1.1.0")
		w.pass()
		later(w, 2)
		if err := crane.Tag(w.expand("REG/team/web@"+first), "1.1.0"); err != nil {
			t.Fatal(err)
		}
		for range 3 {
			w.pass()
			w.wantHeldBack(second, "1.1.0 TooYoung")
		}
	})
	t.Run("a policy hears of a change that only another saw", func(t *testing.T) {
		w, quick := aged(t), key(objects.ImagePolicy, "quick")
		first := w.push("1.1.0")
		w.door.Put(w.object(quick, `metadata: {labels: {tier: dev}}, spec: {imageRepositoryRef: {name: web}, policy: {semver: {range: "1.x"}}}`))
		w.put(prodGate, "minimumAge: 5h, policySelector: {matchExpressions: [{key: tier, operator: DoesNotExist}]}")
		w.put(key(objects.ImageGate, "dev"), "minimumAge: 1h, policySelector: {matchLabels: {tier: dev}}")
		w.serve()
		later(w, 2)
		w.push("1.1.0")
		w.refresh(quick)
		later(w, 2)
		if err := crane.Tag(w.expand("REG/team/web@"+first), "1.1.0"); err != nil {
			t.Fatal(err)
		}
		w.refresh(quick)
		later(w, 2)
		w.refresh(webPolicy)
		w.wantHeldBack(webPolicy, "1.1.0 TooYoung")
	})
	t.Run("the policy wakes by itself", func(t *testing.T) {
		w := aged(t)
		w.options.Now = nil
		w.put(prodGate, "minimumAge: 300ms")
		w.serve()
		w.awaitChoice(webPolicy, "1.1.0")
	})
	t.Run("a dry run starts none", func(t *testing.T) {
		w := aged(t)
		w.options.DryRun = true
		w.serve()
		later(w, 3)
		w.refresh(webPolicy)
		w.wantHeld("tag: 1.0.0"+tagPart, reason.TooYoung)

		w.options.DryRun = false
		w.pass()
		w.wantChoice(webPolicy, "")
		later(w, 2)
		w.options.DryRun = true
		w.pass()
		w.wantChoice(webPolicy, "1.1.0")
	})
	t.Run("an empty store rolls nothing back", func(t *testing.T) {
		w := aged(t)
		w.pass()
		later(w, 2)
		w.storeDir = t.TempDir()
		w.pass()
		w.wantHeld("tag: 1.1.0"+tagPart, reason.TooYoung)
		w.wantReady(webPolicy, true, "Waiting", "the clocks of ImageGate prod have restarted")
	})
	t.Run("a store that is down holds only age gates", func(t *testing.T) {
		w := aged(t)
		free := key(objects.ImagePolicy, "free/web")
		w.put(key(objects.ImageRepository, "free/web"), `image: "REG/team/web", interval: 1h`)
		w.put(free, `imageRepositoryRef: {name: web}, policy: {semver: {range: "*"}}`)
		w.put(key(objects.ImageGate, "free/arch"), "platforms: [linux/amd64]")
		w.pass()
		later(w, 2)

		w.boot()
		folders, _ := filepath.Glob(filepath.Join(w.storeDir, "*"))
		for _, folder := range folders {
			if err := errors.Join(os.Rename(folder, folder+".away"), os.WriteFile(folder, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		w.engine.Once(t.Context())
		w.wantChoice(free, "1.1.0")
		w.wantHeld("tag: 1.0.0"+tagPart, reason.ClocksUnreadable)

		for _, folder := range folders {
			if err := errors.Join(os.Remove(folder), os.Rename(folder+".away", folder)); err != nil {
				t.Fatal(err)
			}
		}
		w.pass()
		w.wantChoice(webPolicy, "1.1.0")
	})
}
