package soak

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/test/harness"
)

// Each of the model's checks fails on a history that breaks its promise.
func TestTheModelCatches(t *testing.T) {
	var sound []event
	files := map[string]string{"notes.md": "a"}
	for _, s := range streams {
		sound = append(sound, released{s.name, "1.1.0", "sha256:a", "p"}, signed{s.name, "1.1.0"})
		if s.artifact {
			sound = append(sound, served{s.name, "1.1.0", "sha256:a", "p", 200})
		} else {
			files[s.file()] = harness.Marked("host", s.name, "1.1.0")
		}
	}
	sound = append(sound, pushed{"first"}, committed{Hash: "first", Files: files})
	commit := func(path, content string) committed {
		changed := maps.Clone(files)
		changed[path] = content
		return committed{Hash: "second", Parent: "first", ByTagtide: true, Files: changed}
	}
	bump := func(name, value string) committed {
		return commit(stream{name: name}.file(), harness.Marked("host", name, value))
	}
	release := func(name, tag string) released { return released{name, tag, "sha256:b", "q"} }
	hotFix := bump("api", "1.5.1")
	hotFix.ByTagtide = false
	undo := committed{Hash: "third", Parent: "second", ByTagtide: true, Files: files}
	revert := committed{Hash: "third", Parent: "second", Files: files}
	again := func(value string) committed {
		c := bump("api", value)
		c.Hash, c.Parent = "fourth", "third"
		return c
	}
	reverted := []event{release("api", "1.2.0"), bump("api", "1.2.0"), revert}

	for _, c := range []struct {
		want string
		then []event
	}{
		{"", []event{release("web", "1.2.0"), signed{"web", "1.2.0"}, bump("web", "1.2.0@sha256:b"), release("web", "1.3.0"), settled{}}},
		{"", []event{hotFix, release("api", "1.2.0"), release("config", "1.2.0"), settled{}}},
		{"backwards", []event{release("api", "1.0.5"), bump("api", "1.0.5")}},
		{"backwards", []event{hotFix, undo}},
		{"", append(reverted, settled{}, release("api", "1.3.0"), again("1.3.0"), settled{})},
		{"undoes a person", append(reverted, again("1.2.0"))},
		{"Git holds api:1.1.0, want 1.3.0", append(reverted, release("api", "1.3.0"), settled{})},
		{"rewritten", []event{committed{Hash: "other", Files: files}}},
		{"commit is lost", []event{pushed{"gone"}, settled{}}},
		{"more than marked values", []event{commit("notes.md", "b")}},
		{"changes nothing", []event{commit("notes.md", "a")}},
		{"never released", []event{bump("api", "1.2.0")}},
		{"out of range", []event{release("api", "2.0.0"), bump("api", "2.0.0")}},
		{"committed unverified", []event{release("web", "1.2.0"), bump("web", "1.2.0@sha256:b"), signed{"web", "1.2.0"}}},
		{"not to the signed digest", []event{release("web", "1.2.0"), signed{"web", "1.2.0"}, bump("web", "1.2.0")}},
		{"served unverified", []event{release("config", "1.2.0"), served{"config", "1.2.0", "sha256:b", "q", 200}}},
		{"offered unverified", []event{release("config", "1.2.0"), offered{"config", "1.2.0"}}},
		{"other bytes", []event{served{"config", "1.1.0", "sha256:a", "q", 200}}},
		{"missing artifact", []event{served{"config", "1.1.0", "sha256:a", "", 404}}},
		{"Git holds api:1.1.0, want 1.2.0", []event{release("api", "1.2.0"), settled{}}},
		{`assets serves "1.1.0", want 1.2.0`, []event{release("assets", "1.2.0"), settled{}}},
	} {
		m := newModel()
		for _, e := range slices.Concat(sound, c.then) {
			e.apply(m)
		}
		if got := strings.Join(m.violations, "\n"); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("violations %q, want %q", got, c.want)
		}
	}
}
