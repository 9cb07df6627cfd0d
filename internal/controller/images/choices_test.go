package images

import (
	"net/http"
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func TestNeverBackwards(t *testing.T) {
	const newer, older = "image: REG/team/web:1.2.0" + whole, "image: REG/team/web:1.1.0" + whole
	chosenOnce := func(t *testing.T) *world {
		w := newWorld(t)
		w.push("1.1.0")
		w.push("1.2.0")
		w.web("")
		w.pass()
		w.wantEdit(older, newer, "")
		return w
	}

	t.Run("a stale tag list", func(t *testing.T) {
		w := chosenOnce(t)
		w.list("1.1.0")
		w.pass()
		w.wantChoice(webPolicy, "1.1.0")
		w.wantHeld(newer, reason.WouldDowngrade)
	})
	t.Run("a stale tag list, and a digest with no tag beside it", func(t *testing.T) {
		w := chosenOnce(t)
		digest := w.push("1.2.0")
		w.list("1.1.0")
		w.policy(`policy: {semver: {range: "*"}}, digestReflectionPolicy: IfNotPresent`)
		w.pass()
		w.wantHeld("digest: "+digest+sumPart, reason.WouldDowngrade)
		w.wantHeld("image: REG/team/web@"+digest+whole, reason.WouldDowngrade)
	})
	t.Run("a lagging mirror, a hot fix or another cluster's bump", func(t *testing.T) {
		w := chosenOnce(t)
		w.wantHeld("image: REG/team/web:1.2.1"+whole, reason.WouldDowngrade)
		w.wantHeld("tag: v1.2.0"+tagPart, reason.WouldDowngrade)
	})
	t.Run("a deleted tag that this instance chose", func(t *testing.T) {
		w := chosenOnce(t)
		w.registry.Delete(t, "team/web", "1.2.0")
		w.pass()
		w.wantGone(newer)

		w.storeDir = t.TempDir()
		w.pass()
		w.wantGone(newer)
	})
	t.Run("an answer that is no definite no", func(t *testing.T) {
		w := chosenOnce(t)
		w.registry.Delete(t, "team/web", "1.2.0")
		w.pass()
		for _, code := range []int{http.StatusForbidden, http.StatusNotFound} {
			w.intercept("/manifests/", answer(code))
			d := w.Decider()
			if got, outcomes := w.edit(d, newer); got != w.expand(newer) || len(d.latest.Gone) > 0 {
				t.Errorf("after a bare %d: %s%+v, gone: %v", code, got, outcomes, d.latest.Gone)
			}
		}
	})
	t.Run("a narrowed range, filter or exclusion list is a rollback", func(t *testing.T) {
		w := chosenOnce(t)
		for _, narrow := range []func(){
			func() { w.policy(`policy: {semver: {range: "<1.2.0"}}`) },
			func() { w.policy(`policy: {semver: {range: "*"}}, filterTags: {pattern: '^1\.1'}`) },
			func() {
				w.policy("")
				w.put(webRepository, `image: "REG/team/web", interval: 1h, exclusionList: ['^1\.2']`)
			},
		} {
			narrow()
			w.pass()
			w.wantEdit(newer, older, "")
		}
	})
	t.Run("another image has other versions", func(t *testing.T) {
		w := chosenOnce(t)
		w.wantEdit("image: REG/team/old:9.0.0"+whole, newer, "")
		w.wantEdit("name: REG/team/old"+namePart+"tag: 9.0.0"+tagPart, "name: REG/team/web"+namePart+"tag: 1.2.0"+tagPart, "")
		w.wantHeld("name: REG/team/web"+namePart+"tag: 9.0.0"+tagPart, reason.WouldDowngrade)
	})
	t.Run("a marker on hold", func(t *testing.T) {
		chosenOnce(t).wantHeld(`tag: 1.1.0 # {"$imagepolicy": "apps:web:tag", "hold": "true"}`, reason.MarkerHold)
	})
}

func TestATagDeletedFromTheRealRegistryStays(t *testing.T) {
	w := newWorld(t)
	w.registry = testpeer.StartRegistry(t, testpeer.RegistryOptions{})
	w.push("1.1.0")
	w.push("1.2.0")
	w.web("")
	w.pass()
	w.registry.Delete(t, "team/web", "1.2.0")
	w.pass()
	w.wantGone("tag: 1.2.0" + tagPart)
}

// wantGone checks that a file stays as it is, and that its one value raises the alarm.
func (w *world) wantGone(text string) {
	w.t.Helper()
	d := w.Decider()
	if got, _ := w.edit(d, text); got != w.expand(text) || len(d.latest.Gone) != 1 {
		w.t.Errorf("got %s and the alarms %v; want it unchanged, with one alarm", got, d.latest.Gone)
	}
}

func TestDigests(t *testing.T) {
	w := newWorld(t)
	old, latest := w.push("1.0.0"), w.push("1.1.0")
	w.web("")
	w.pass()
	w.takeRequests()

	pinned := "a: REG/team/web:1.1.0@" + latest + whole + "b: REG/team/web:1.1.0@" + latest + whole
	w.wantEdit("a: REG/team/web:1.0.0@"+old+whole+"b: REG/team/web@"+old+whole, pinned, "")
	w.wantEdit(pinned, pinned, "")
	if got := w.takeRequests(); len(got) != 1 {
		t.Errorf("pinned references cost %v", got)
	}
	w.wantHeld("tag: 1.0.0"+tagPart+"digest: "+old+sumPart, reason.NoDigest)

	w.policy(`policy: {semver: {range: "*"}}, digestReflectionPolicy: IfNotPresent`)
	w.pass()
	w.wantEdit("tag: 1.0.0"+tagPart+"digest: "+old+sumPart, "tag: 1.1.0"+tagPart+"digest: "+latest+sumPart, "")
	w.wantHeld("tag: 1.2.0"+tagPart+"digest: "+old+sumPart, reason.WouldDowngrade)

	// Another cluster saw the tag pushed again, and this one still has the first digest.
	w.wantHeld("image: REG/team/web:1.1.0@"+w.push("1.1.0")+whole, reason.DigestOutdated)
}

func TestOnlyAPresentChoiceIsWritten(t *testing.T) {
	const before, after = "tag: 1.0.0" + tagPart, "tag: 1.1.0" + tagPart
	w := newWorld(t)
	w.push("1.1.0")
	for _, c := range []struct {
		change func()
		want   reason.Code
	}{
		{func() { w.policy(`policy: {semver: {range: 1.0.x}}`) }, reason.ChoicePending},
		{func() { w.policy(`policy: {semver: {range: "*"}}, suspend: true`) }, reason.PolicySuspended},
		{func() { w.put(webRepository, `image: "REG/team/new", interval: 1h`) }, reason.ChoicePending},
		{func() { w.put(prodGate, "minimumAge: 1h") }, reason.ChoicePending},
	} {
		w.web("")
		w.pass()
		d := w.Decider()
		if got, _ := w.edit(d, before); got != after || d.Recheck(t.Context()) != nil {
			t.Fatalf("got %s, %v", got, d.Recheck(t.Context()))
		}
		c.change() // the engine has stopped, so the policy cannot catch up
		w.wantHeld(before, c.want)
		if why, _ := reason.Of(d.Recheck(t.Context())); why.Code != c.want {
			t.Errorf("Recheck = %v; want %s", why, c.want)
		}
	}
}

func TestOneCommitHasOneChoice(t *testing.T) {
	w := newWorld(t)
	w.push("1.1.0")
	w.web("")
	w.serve()
	d := w.Decider()
	first, _ := w.edit(d, "tag: 1.0.0"+tagPart)
	w.push("1.2.0")
	w.refresh(webPolicy)
	w.wantChoice(webPolicy, "1.2.0")
	if second, _ := w.edit(d, "tag: 1.0.0"+tagPart); first != second || d.Recheck(t.Context()) != nil {
		t.Errorf("%sthen %s%v", first, second, d.Recheck(t.Context()))
	}
}
