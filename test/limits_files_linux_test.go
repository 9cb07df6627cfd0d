package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tagtide/tagtide/test/harness"
)

const aSecret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"

// padded returns head and a comment, of size bytes together.
func padded(head string, size int) string { return head + strings.Repeat("#", size-len(head)) }

// applications returns n Flux Kustomizations of one folder.
func applications(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "---\napiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: k%d}\n"+
			"spec: {path: ./apps, sourceRef: {kind: GitRepository, name: flux-system}}\n", i)
	}
	return text.String()
}

// doubling returns folders that each include the next one twice, with the given fields beside.
func doubling(depth int, fields, last string) map[string]string {
	files := map[string]string{fmt.Sprintf("d%d/kustomization.yaml", depth): "resources: [last.yaml]", fmt.Sprintf("d%d/last.yaml", depth): last}
	for i := range depth {
		files[fmt.Sprintf("d%d/kustomization.yaml", i)] = fmt.Sprintf("%sresources: [../d%d, ../d%[2]d]", fields, i+1)
	}
	return files
}

// spread returns n files of one content, and one more object.
func spread(n int, content string) map[string]string {
	files := map[string]string{"last.yaml": aSecret}
	for i := range n {
		files[fmt.Sprintf("%d.yaml", i)] = content
	}
	return files
}

func TestLimitsOnFiles(t *testing.T) {
	type files = map[string]string
	for _, c := range []struct {
		name, command string
		status        int
		want          string
		files         func() files
	}{
		{"file", "run -f .", 1, "a.yaml: cannot be read: it is larger than the limit of 64 MiB", func() files {
			return files{"a.yaml": padded("", 64*mib-len(aSecret)) + "\n" + aSecret}
		}},
		{"file without objects", "run -f .", 0, "Failed: 0", func() files { return files{"data.json": padded("", 64*mib+1)} }},
		{"document", "run -f .", 1, "a.yaml:1: cannot be parsed as one document: it is larger than the limit of 16 MiB", func() files {
			return files{"a.yaml": padded(aSecret, 16*mib+1)}
		}},
		{"objects under a path", "run -f .", 2, ". holds more than the limit of 100000 objects", func() files {
			return spread(100, strings.Repeat(aSecret, 1000))
		}},
		{"text under a path", "run -f .", 2, ". holds more than the limit of 128 MiB", func() files { return spread(128, padded(aSecret, mib)) }},
		{"objects of a cluster", "run -f clusters/a", 2, "applies more than the limit of 100000 objects", func() files {
			return files{"clusters/a/k.yaml": applications(100), "apps/a.yaml": strings.Repeat(aSecret, 1000)}
		}},
		{"Flux Kustomizations", "run -f clusters/a", 2, "limit of 10000 Flux Kustomizations", func() files {
			return files{"clusters/a/k.yaml": applications(10_001), "apps/a.yaml": aSecret}
		}},
		{"objects of a build", "run -f d/kustomization.yaml", 1, "includes more than the limit of 100000 objects", func() files {
			return files{"d/kustomization.yaml": "namespace: a\nresources: [" + strings.Repeat("../a.yaml, ", 100) + "]", "a.yaml": strings.Repeat(aSecret, 1000)}
		}},
		{"text of a build", "run -f d0", 1, "includes more than the limit of 128 MiB", func() files {
			return doubling(7, "namePrefix: a\n", padded(aSecret, mib+1))
		}},
		{"doubling lists", "run -f d0", 1, "includes more than the limit of 100000 objects", func() files { return doubling(70, "", aSecret) }},
		{"doubling builds of nothing", "run -f d0", 1, "includes more than the limit of 100000 objects", func() files { return doubling(70, "namePrefix: a\n", "") }},
		{"kustomization", "run -f kustomization.yaml", 1, "larger than the limit of 16 MiB", func() files {
			return files{"kustomization.yaml": padded("", 16*mib+1)}
		}},
		{"patch's file", "run -f kustomization.yaml", 1, "larger than the limit of 16 MiB", func() files {
			return files{"kustomization.yaml": "resources: [a.yaml]\npatches: [{path: patch}]", "a.yaml": aSecret, "patch": padded(aSecret, 16*mib+1)}
		}},
		{"generator's file", "run -f kustomization.yaml", 1, "larger than the limit of 16 MiB", func() files {
			return files{"kustomization.yaml": "configMapGenerator: [{name: a, files: [a]}]", "a": padded("", 16*mib+1)}
		}},
		{"aliases in a kustomization", "run -f kustomization.yaml", 1, aliasRefusal, func() files { return files{"kustomization.yaml": longAliases} }},
		{"aliases in a patch", "run -f kustomization.yaml", 1, aliasRefusal, func() files {
			return files{"kustomization.yaml": fmt.Sprintf("resources: [a.yaml]\npatches: [{target: {kind: Secret}, patch: %q}]", aSecret+longAliases), "a.yaml": aSecret}
		}},
		{"entries of a document", "run -f .", 1, "limit of 500000 keys and list entries", func() files {
			return files{"a.yaml": aSecret + "a: [" + strings.Repeat("a,", 7*mib) + "]"}
		}},
		{"the most entries that are parsed", "run -f .", 1, "a is not a known field", func() files {
			return files{"a.yaml": aSecret + "a: [" + strings.Repeat("a,", 499_990) + "]"}
		}},
		{"documents of a file", "run -f .", 1, "more than the limit of 100000 documents", func() files {
			return files{"a.yaml": "# tagtide.io\n" + strings.Repeat("---\n", 15*mib)}
		}},
		{"doubling patches", "run -f kustomization.yaml", 1, "limit of 384 MiB of memory", func() files {
			var patch strings.Builder
			for i := range 40 {
				fmt.Fprintf(&patch, "- {op: copy, from: /metadata, path: /metadata/a%d}\n", i)
			}
			return files{
				"kustomization.yaml": "resources: [a.yaml]\npatches: [{path: patch, target: {kind: Secret}}]",
				"a.yaml":             aSecret, "patch": patch.String(),
			}
		}},
		{"file for init", "init .", 0, "a.yaml:1: the file is larger than the limit of 16 MiB", func() files {
			return files{"a.yaml": padded("image: web:1.0.0\n", 16*mib+1)}
		}},
		{"files for init", "init .", 2, "more than the limit of 128 MiB of YAML", func() files { return spread(8, strings.Repeat("- a\n", 4*mib)) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			user := cappedUser(t)
			user.Dir = harness.WriteFiles(t, t.TempDir(), c.files())
			wantRefusal(t, user.Expect(t, c.status, strings.Fields(c.command)...), c.want)
		})
	}
}

func TestLimitsOnStreams(t *testing.T) {
	user := cappedUser(t)
	wantRefusal(t, user.Expect(t, 2, "run", "-f", "/dev/zero"), "/dev/zero: it is larger than the limit of 64 MiB")

	dir, pipe := t.TempDir(), filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	check(t, os.Symlink(pipe, filepath.Join(dir, "a.yaml")))
	wantRefusal(t, user.Expect(t, 1, "run", "-f", dir), "a.yaml: cannot be read: it is not a regular file")

	user.Wrap = append([]string{"sh", "-c", fmt.Sprintf(`head -c %d /dev/zero | "$@"`, 64*mib+1), "sh"}, user.Wrap...)
	wantRefusal(t, user.Expect(t, 2, "run", "-f", "-"), "standard input: it is larger than the limit of 64 MiB")
}
