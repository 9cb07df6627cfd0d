package test

import (
	"strings"
	"testing"

	"github.com/tagtide/tagtide/test/harness"
)

// Each file is below the limit on bytes, and would take a gigabyte to parse.
func TestLimitOnItemsInMarkedFiles(t *testing.T) {
	s, door := newShop(t), harness.NewFiles(t)
	door.Apply(t, "shop", s.objects)
	line := harness.Marked(s.registry.Host, "web", "1.0.0")
	_, comment, _ := strings.Cut(line, "#")
	items := "[" + strings.Repeat("1,", 7*mib) + "]\n"
	dir := harness.WriteFiles(t, t.TempDir(), map[string]string{
		"dense.yaml":   "a: " + items + line,
		"dense.tf":     "a = " + items + `b = "web:1.0.0" #` + comment,
		"deep.jsonnet": strings.Repeat("[", 14*mib) + "\n'web:1.0.0' #" + comment,
		"Dockerfile":   strings.Repeat("RUN a a a a a a\n", 900_000) + "#" + comment + "FROM web:1.0.0\n",
		"web.yaml":     line,
	})
	out := cappedUser(t).Expect(t, 0, "update", "-f", door.Dir, dir)
	for _, want := range []string{"500000 keys", "1000000 words", "1000 levels", "2 MiB for a Dockerfile"} {
		wantRefusal(t, out, want)
	}
	harness.Contains(t, out.String(), "1 updated")
}
