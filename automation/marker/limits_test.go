package marker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/reason"
)

func TestFilePastALimitIsRefused(t *testing.T) {
	many := strings.Repeat
	for _, c := range []struct{ file, filler, want string }{
		{"a.yaml", "a: [" + many("1,", 500_000) + "]", "500000 keys"},
		{"a.yaml", many("- 1\n", 500_000), "500000 keys"},
		{"a.yaml", many("\n", 1_000_000), "1000000 lines"},
		{"a.env", many("# $imagepolicy\n", 50_000), "50000 markers"},
		{"a.toml", many(" ", 16<<20), "16 MiB"},
		{"a.tf", "a = [" + many("1,", 500_000) + "]", "1000000 words and signs"},
		{"a.tf", "a = [" + many("1,", 150_000) + "]", "300000 tokens"},
		{"a.tf", "a = " + many("[", 1001), "1000 levels"},
		{"a.tf", "a = " + many("!", 1001), "1000 levels"},
		{"a.tf", "a = " + many("a ? b : ", 1001), "1000 levels"},
		{"a.tf", "a = a" + many("[*]", 1001), "1000 levels"},
		{"a.tf", "a = " + many(`"${`, 1001), "1000 levels"},
		{"a.tf", `a = "` + many("%{if a}", 1001) + `"`, "1000 levels"},
		{"a.tf", "a = " + many("1", 1001), "1000 digits"},
		{"a.jsonnet", many("[", 1001), "1000 levels"},
		{"Dockerfile", many("RUN a\n", 125_001), "250000 words"},
		{"Dockerfile", many("#\n", 900_000) + many(" ", 1<<20), "2 MiB"},
		{"Dockerfile", "RUN <<A " + many("${a:-\\\n", 1001), "1000 variables"},
	} {
		line, _ := expand("\nb = \"1\" # «web:tag»\n")
		file := marker.Scan(c.file, []byte(c.filler+line))
		isRefused := len(file.Dead) == 1 && file.Dead[0].Code == reason.FileTooLarge && file.Dead[0].Policy == "web"
		if !isRefused || !strings.Contains(file.Dead[0].Message, c.want) {
			t.Errorf("%s, %.20q: got %+v, want %q", c.file, c.filler, file.Dead, c.want)
		}
	}
}

func TestOneUnprovenEditHoldsNoOther(t *testing.T) {
	// The longer image would take its line past the 64 KiB that Docker reads.
	const count = 500
	good := strings.Repeat("# «web»\nFROM ‹x:1→WEB:1.10.0›\n", count)
	before, want := expand(good + "# «web»\nFROM x:1" + strings.Repeat(" ", 64<<10-20) + "\n" + good)
	got, outcomes := update("Dockerfile", []byte(before))
	if string(got) != want || outcomes[count].Code != reason.EditUnproven {
		t.Errorf("outcome = %+v", outcomes[count])
	}
}

// BenchmarkManyMarkers shows that ten times the markers take about ten times as long.
func BenchmarkManyMarkers(b *testing.B) {
	for _, c := range []struct{ name, file, head, each string }{
		{"YAML", "a.yaml", "", "k%d: x:1 # «web»\n"},
		{"one group", "a.yaml", "n: x/y # «web:name»\n", "k%d: 1.%[1]d.0 # «web:tag»\n"},
		{"documents", "a.yaml", "", "a: %d # «pinned:tag»\n---\nb: OLDSUM # «pinned:digest»\nc: 1 # «web:x»\n---\n"},
		{"block scalar", "a.yaml", "a: |\n", "  k%d: x:1 # «web»\n"},
		{"HCL", "a.tf", "", "k%d = \"x:1\" # «web»\n"},
		{"TOML", "a.toml", "", "k%d = \"x:1\" # «web»\n"},
		{"Jsonnet", "a.jsonnet", "", "local k%d = 'x:1'; // «web»\n"},
		{"env", ".env", "", "# «web»\nK%d=x:1\n"},
		{"Dockerfile", "Dockerfile", "", "# «web»\nFROM x:%d\n"},
	} {
		for _, count := range []int{1500, 15_000} {
			var text strings.Builder
			for i := range count {
				fmt.Fprintf(&text, c.each, i)
			}
			data, _ := expand(c.head + text.String())
			b.Run(fmt.Sprintf("%s/%d", c.name, count), func(b *testing.B) {
				for b.Loop() {
					_, outcomes := update(c.file, []byte(data))
					if len(outcomes) < count || outcomes[0].Code == reason.FileTooLarge {
						b.Fatalf("%d outcomes, the first %+v", len(outcomes), outcomes[0])
					}
				}
			})
		}
	}
}
