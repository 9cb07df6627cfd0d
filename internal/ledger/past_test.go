package ledger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
)

// padding makes a file too large to be parsed at each edit.
var padding = strings.Repeat("# nothing to see on this line\n", 2*smallFile/30)

// Each history starts with a.yaml at 1, and is asked about the file that is named, or else that one.
var histories = map[string]struct {
	make       func(*repo)
	file, want string
}{
	"nothing": {make: func(*repo) {}},
	"a revert": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.commit(personAddress, "Revert \"Update web\"\n", at("1"))
	}},
	"a revert of a revert": {want: "person 1>2, person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.edit(at("1"))
		r.edit(at("2"))
	}},
	"other lines and files": {want: "bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.edit(files{"a.yaml": "replicas: 2\n" + marked("2"), "b.yaml": marked("1")})
	}},
	"a person lowers what Flux set": {want: "person 3>2, bot 1>3", make: func(r *repo) {
		r.commit(strings.ToUpper(botAddress), "Update from image update automation", at("3"))
		r.edit(at("2"))
	}},
	"a revert under the automation's address": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.commit(botAddress, "Back out\n\nThis reverts commit 0123456789.\n", at("1"))
	}},
	"a rollback under the automation's address": {want: "person 1>0", make: func(r *repo) {
		r.commit(botAddress, says("1", "0")+PersonKey+": rollback\n", at("0"))
	}},
	"a person's branch that the automation's account merges": {want: "person 1>0", make: func(r *repo) {
		r.commit(botAddress, "Merge pull request #1", at("0"), r.aside(func() { r.edit(at("0")) }))
	}},

	"a rename": {file: "b.yaml", want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.edit(at("1"))
		r.edit(files{"a.yaml": "", "b.yaml": marked("1")})
	}},
	"a rename that lowers": {file: "b.yaml", want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.edit(files{"a.yaml": "", "b.yaml": "replicas: 2\n" + marked("1")})
	}},
	"a folder of equal files is renamed": {file: "new/prod/a.yaml", want: "person 2>1", make: func(r *repo) {
		r.edit(files{"old/dev/a.yaml": marked("1"), "old/prod/a.yaml": marked("2"), "old/test/a.yaml": marked("1")})
		r.edit(files{"old/prod/a.yaml": marked("1")})
		moved := files{}
		for _, stage := range []string{"dev", "prod", "test"} {
			moved["old/"+stage+"/a.yaml"], moved["new/"+stage+"/a.yaml"] = "", marked("1")
		}
		r.edit(moved)
	}},
	"a copy": {file: "b.yaml", make: func(r *repo) {
		r.edit(at("0"))
		r.edit(files{"b.yaml": marked("0")})
	}},
	"a new file beside the deletion of another policy's": {file: "b.yaml", make: func(r *repo) {
		r.edit(files{"api.yaml": strings.ReplaceAll(marked("5"), "apps:web", "apps:api")})
		r.edit(files{"api.yaml": "", "b.yaml": marked("0")})
	}},

	"a merged pull request": {want: "bot 1>3", make: func(r *repo) {
		tip := r.aside(func() { r.bump("1", "2"); r.bump("2", "3") })
		r.edit(files{"notes.md": "meanwhile"})
		r.commit(personAddress, "Merge pull request #1", at("3"), tip)
	}},
	"a merged pull request that a person has lowered": {want: "person 3>2, bot 1>3", make: func(r *repo) {
		r.commit(personAddress, "Merge pull request #1", at("2"), r.aside(func() { r.bump("1", "3"); r.edit(at("2")) }))
	}},
	"a merged revert": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.commit(personAddress, "Merge branch 'main' into 'main'", at("1"), r.aside(func() { r.edit(at("1")) }))
	}},
	"git pull": {want: "person 2>1, bot 1>2",
		make: revertBehind("Merge branch 'main' of host:fleet")},
	"git merge origin/main": {want: "person 2>1, bot 1>2",
		make: revertBehind("Merge remote-tracking branch 'origin/main'")},
	"git merge main, then pushed": {want: "person 2>1, bot 1>2",
		make: revertBehind("Merge branch 'main' into feature")},
	"a merge of main under any subject": {want: "person 2>1, bot 1>2", make: revertBehind("sync")},
	"git pull from a fork": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		fork := r.aside(func() { r.edit(files{"notes.md": "theirs"}) })
		r.bump("1", "2")
		r.edit(at("1"))
		r.commit(personAddress, "Merge branch 'main' of host:fork", files{"notes.md": "theirs"}, fork)
	}},
	"a pull request that forked at a command's commit": {want: "bot 1>0", make: func(r *repo) {
		r.commit(personAddress, "Block\n\n"+PersonKey+": block\n", files{".tagtide/block.yaml": "kind: Block"})
		tip := r.aside(func() { r.bump("1", "0") })
		r.edit(files{"notes.md": "meanwhile"})
		r.commit(personAddress, "Merge pull request #1", at("0"), tip)
	}},
	"the push branch takes in main": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		base := r.aside(func() { r.edit(files{"notes.md": "meanwhile"}) })
		r.bump("1", "2")
		r.edit(at("1"))
		r.commit(personAddress, "Merge branch 'main' into tagtide/fleet", files{"notes.md": "meanwhile"}, base)
	}},
	"a squash": {want: "bot 1>3", make: func(r *repo) {
		body := strings.ReplaceAll(says("1", "2")+says("2", "3"), "\n", "\r\n    ")
		r.commit(personAddress, "Update web (#1)\n\n"+body, at("3"))
	}},
	"a squash that loses its message": {want: "person 1>3", make: func(r *repo) {
		r.commit(personAddress, "Update web (#1)", at("3"))
	}},
	"a squash with a person's work": {want: "person 1>2", make: func(r *repo) {
		r.commit(personAddress, says("1", "2"), files{"a.yaml": "replicas: 2\n" + marked("2")})
	}},
	"a rebase": {want: "bot 1>2", make: func(r *repo) {
		r.aside(func() { r.bump("1", "2") })
		r.edit(files{"notes.md": "meanwhile"})
		r.bump("1", "2")
	}},
	"a rewritten branch": {want: "bot 1>3", make: func(r *repo) {
		r.aside(func() { r.bump("1", "2"); r.edit(at("1")) })
		r.bump("1", "3")
	}},
	"an amended bump": {want: "person 1>0", make: func(r *repo) { r.commit(botAddress, says("1", "2"), at("0")) }},
	"a lowering that quotes earlier bumps": {want: "person 3>2, person 1>3", make: func(r *repo) {
		r.edit(at("3"))
		r.commit(personAddress, says("1", "2")+says("2", "3")+says("3", "4"), at("2"))
	}},
	"another automation's trailers": {want: "person 1>2", make: func(r *repo) {
		r.commit(personAddress, strings.ReplaceAll(says("1", "2"), "apps/fleet", "apps/other"), at("2"))
	}},

	"markers die and come back lower": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.edit(files{"a.yaml": marked("2") + "broken: [\n"})
		r.edit(files{"a.yaml": marked("1") + "broken: [\n"})
		r.edit(at("1"))
	}},
	"a large file breaks far from the marker": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		r.bump("1", "2")
		r.edit(files{"a.yaml": marked("2") + padding})
		r.edit(files{"a.yaml": marked("2") + padding + "broken: [\n"})
		r.edit(files{"a.yaml": marked("1") + padding + "broken: [\n"})
		r.edit(files{"a.yaml": marked("1") + padding})
	}},
	"a marker is removed and added again": {make: func(r *repo) {
		r.edit(at("2"))
		r.edit(files{"a.yaml": "image: reg.io/web:1\n"})
		r.edit(at("1"))
	}},
	"line ends change": {want: "person 2>1, bot 1>2", make: func(r *repo) {
		crlf := func(tag string) files { return files{"a.yaml": strings.ReplaceAll(marked(tag), "\n", "\r\n")} }
		r.edit(crlf("1"))
		r.commit(personAddress, says("1", "2"), crlf("2"))
		r.edit(at("1"))
	}},

	"markers change their order": {make: func(r *repo) {
		r.edit(at("1", "2"))
		r.edit(at("2", "1"))
	}},
	"one marker takes the value that another leaves": {want: "person 5>3, person 1>5", make: func(r *repo) {
		r.edit(at("5", "1"))
		r.edit(at("3", "5"))
	}},
	"a marker is lowered as another image's comes above it": {want: "person 1>0", make: func(r *repo) {
		r.edit(at("reg.io/other:9", "0"))
	}},
}

// revertBehind has a bump and its revert behind the second parent of a merge.
func revertBehind(subject string) func(*repo) {
	return func(r *repo) {
		remote := r.aside(func() { r.bump("1", "2"); r.edit(at("1")) })
		r.edit(files{"notes.md": "local"})
		r.commit(personAddress, subject, nil, remote)
	}
}

func TestPastsAreTheSameWarmAndCold(t *testing.T) {
	for name, c := range histories {
		t.Run(name, func(t *testing.T) {
			r := newRepo(at("1"))
			c.make(r)
			place := Place{"a.yaml", web}
			if c.file != "" {
				place.File = c.file
			}
			if got := brief(wholePast(t, r.coldReader(), r.head, place)); got != c.want {
				t.Errorf("cold: %q, want %q", got, c.want)
			}

			warm := r.coldReader()
			unlock := warm.lock()
			for h := range r.commits {
				commit, err := warm.commit(t.Context(), h)
				if err == nil {
					_, err = warm.allChanges(t.Context(), commit.edits)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			unlock()
			if got := brief(wholePast(t, warm, r.head, place)); got != c.want {
				t.Errorf("warm: %q, want %q", got, c.want)
			}
		})
	}
}

// A reader that follows a branch and one that starts at its end both tell what was done to it.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRepo(at("1"))
		warm := r.coldReader()
		file, tag := "a.yaml", "1"
		var want []Change
		for step := range 25 {
			next := fmt.Sprint(random.IntN(9))
			change := Change{From: image(tag), To: image(next), Automated: random.IntN(2) == 0}
			changed := files{file: marked(next)}
			switch {
			case change.Automated && random.IntN(2) == 0:
				r.commit(botAddress, says(tag, next), changed)
			case change.Automated:
				tip := r.aside(func() { r.commit(botAddress, says(tag, next), changed) })
				r.commit(personAddress, "Merge pull request", changed, tip)
			case random.IntN(3) == 0:
				renamed := fmt.Sprintf("%d.yaml", step)
				r.edit(files{file: "", renamed: marked(next)})
				file = renamed
			default:
				r.edit(changed)
			}
			if next != tag {
				want = slices.Insert(want, 0, change)
			}
			tag = next
			got := wholePast(t, warm, r.head, Place{file, web})
			if brief(got) != brief(want) || !slices.Equal(got, wholePast(t, r.coldReader(), r.head, Place{file, web})) {
				t.Fatalf("seed %d, step %d: %s, want %s and the same when cold", seed, step, brief(got), brief(want))
			}
		}
	}
}

func TestAChangeNamesItsCommit(t *testing.T) {
	const digest = "sha256:2222222222222222222222222222222222222222222222222222222222222222"
	bare := func(d string) files {
		return files{"a.yaml": "digest: " + d + ` # {"$imagepolicy": "apps:web:digest"}`}
	}
	old := strings.ReplaceAll(digest, "2222", "1111")
	r := newRepo(bare(old))
	want := Change{
		Place: Place{"a.yaml", web}, Line: 1, From: marker.Ref{Digest: old}, To: marker.Ref{Digest: digest},
		Author: "Someone <bot@example.com>", Automated: true, ClaimedSigner: "key 1", ClaimedTag: "2",
	}
	verified := "Update\n\nVerified: reg.io/web:2@" + digest + " signed by key 1\n"
	message := verified + strings.Join(Trailers(fleet, []Change{want}), "\n")
	want.Commit = r.commit(botAddress, message, bare(digest)).String()
	if got := wholePast(t, r.coldReader(), r.head, want.Place); !slices.Equal(got, []Change{want}) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestAnEmptyAddressIsNotTheAutomations(t *testing.T) {
	r := newRepo(at("1"))
	r.commit("", "Edit", at("0"))
	reader := New(nil).reader(trunk, r, Author{Automation: fleet})
	if got := brief(wholePast(t, reader, r.head, Place{"a.yaml", web})); got != "person 1>0" {
		t.Error(got)
	}
}

func TestOwnParent(t *testing.T) {
	r := newRepo(at("1"))
	first := r.head
	for name, c := range map[string]struct {
		email, message string
		changed        files
		isOwn          bool
	}{
		"a bump":                  {botAddress, says("1", "2"), at("2"), true},
		"under another's address": {personAddress, says("1", "2"), at("2"), true},
		"with no trailers":        {botAddress, "Update", at("2"), false},
		"to another value":        {botAddress, says("1", "2"), at("3"), false},
		"with another file":       {botAddress, says("1", "2"), files{"a.yaml": marked("2"), "b.md": "x"}, false},
		"with another line":       {botAddress, says("1", "2"), files{"a.yaml": "# x\n" + marked("2")}, false},
		"on a command":            {botAddress, says("1", "2") + PersonKey + ": rollback", at("2"), false},
	} {
		h := r.aside(func() { r.commit(c.email, c.message, c.changed) })
		parent, err := r.coldReader().OwnParent(t.Context(), h)
		if err != nil || (parent == first.String()) != c.isOwn {
			t.Errorf("%s: parent %q, %v", name, parent, err)
		}
	}
}

func TestBetween(t *testing.T) {
	r := newRepo(at("1"))
	first := r.head
	bumped, edited := r.bump("1", "2"), r.edit(files{"notes.md": "x"})
	for to, wantMore := range map[git.Hash]bool{bumped: false, edited: true} {
		changes, more, err := r.coldReader().Between(t.Context(), first, to)
		if err != nil || brief(changes) != "person 1>2" || more != wantMore {
			t.Errorf("%s, more %t, %v", brief(changes), more, err)
		}
	}
}

func TestALongHistoryIsReadOnlyAsFarAsNeeded(t *testing.T) {
	r := newRepo(at("0"))
	for i := range 2000 {
		r.bump(fmt.Sprint(i), fmt.Sprint(i+1))
	}
	reader, pasts, place := r.coldReader(), NewPasts(r.head), Place{"a.yaml", web}
	rounds := 0
	for ; !pasts.Of(place).Complete; rounds++ {
		if err := reader.Extend(t.Context(), pasts, map[Place]bool{place: true}); err != nil {
			t.Fatal(err)
		}
		if rounds == 0 && r.commitsRead > 2 {
			t.Errorf("the last bump took %d commits to find", r.commitsRead)
		}
	}
	if got := len(pasts.Of(place).Changes); got != 2000 || rounds > 14 {
		t.Errorf("%d changes in %d rounds", got, rounds)
	}
}

func TestAFileIsReadOnceForAllItsPlaces(t *testing.T) {
	var text strings.Builder
	places := map[Place]bool{}
	for i := range 500 {
		fmt.Fprintf(&text, "i%d: reg.io/web:1 # {\"$imagepolicy\": \"apps:p%d\"}\n", i, i)
		places[Place{"b.yaml", PolicyOf(marker.Image, "apps", fmt.Sprint("p", i))}] = true
	}
	r := newRepo(files{"a.yaml": "unmarked: true\n"})
	r.edit(files{"a.yaml": text.String()})
	r.edit(files{"a.yaml": "", "b.yaml": "# renamed\n" + text.String()})
	if err := r.coldReader().Extend(t.Context(), NewPasts(r.head), places); err != nil {
		t.Fatal(err)
	}
	if times := r.bytesRead / text.Len(); times > 5 {
		t.Errorf("the file was read %d times", times)
	}
}
