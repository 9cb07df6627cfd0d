package test

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

func packet(line string) string { return fmt.Sprintf("%04x%s", len(line)+4, line) }

func packHeader(count uint32) string {
	return string(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), count))
}

// packed returns one object of a pack. A delta's base stands before its content.
func packed(t *testing.T, kind byte, size uint64, base, content string) string {
	out := bytes.NewBuffer(binary.AppendUvarint([]byte{0x80 | kind<<4 | byte(size&15)}, size>>4))
	out.WriteString(base)
	zipped := zlib.NewWriter(out)
	_, err := zipped.Write([]byte(content))
	check(t, err)
	check(t, zipped.Close())
	return out.String()
}

// expandingPack is a few kilobytes: a 64 KiB file, and deltas that each copy it over and over to a size.
func expandingPack(t *testing.T, deltas int, size uint64) string {
	const blob, refDelta, baseSize = 3, 7, 64 << 10
	base := strings.Repeat("0", baseSize)
	delta := string(binary.AppendUvarint(binary.AppendUvarint(nil, baseSize), size)) + strings.Repeat("\x80", int(size/baseSize))
	hash := plumbing.ComputeHash(plumbing.BlobObject, []byte(base))
	return packHeader(uint32(1+deltas)) + packed(t, blob, baseSize, "", base) +
		strings.Repeat(packed(t, refDelta, uint64(len(delta)), string(hash[:]), delta), deltas)
}

// onBothControllers tries each limit on a source's fetch, and on an automation's.
func onBothControllers(t *testing.T, limits []limit) {
	for _, controller := range []string{"sources", "images"} {
		t.Run(controller, func(t *testing.T) {
			own := slices.Clone(limits)
			for i := range own {
				own[i].flags = append([]string{"--controllers", controller}, own[i].flags...)
			}
			tryLimits(t, own)
		})
	}
}

func patientAutomation(url string) string {
	return strings.Replace(harness.Automation("fleet", url, ""), "ref:", "timeout: 10m, ref:", 1)
}

func TestLimitsOnGitServers(t *testing.T) {
	hash := strings.Repeat("a", 40)
	refs := packet("# service=git-upload-pack\n") + "0000" + packet(hash+" refs/heads/main\x00shallow\n")
	server := func(list, pack http.Handler) func(site) string {
		return func(s site) string {
			s.HandleFunc("/fleet/info/refs", func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
				list.ServeHTTP(w, r)
			})
			s.HandleFunc("/fleet/git-upload-pack", func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
				pack.ServeHTTP(w, r)
			})
			return patientAutomation(s.url + "/fleet")
		}
	}
	text := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	list := text(refs + "0000")
	sends := func(pack string) func(site) string { return server(list, text(packet("NAK\n")+pack)) }
	onBothControllers(t, []limit{
		{name: "endless references", want: "limit of 64 MiB", objects: server(endless(refs, func(n int) string {
			return packet(fmt.Sprintf("%s refs/pull/%d/head\n", hash, n))
		}), list)},
		{name: "endless shallow commits", want: "limit of 64 MiB", objects: server(list, endless("", always(packet("shallow "+hash+"\n"))))},
		{name: "endless pack", want: "--max-download-bytes", flags: []string{"--max-download-bytes", "64MiB"},
			objects: server(list, endless(packet("NAK\n")+packHeader(0), always("x")))},
		{name: "objects", want: "1000000 objects", objects: sends(packHeader(1_000_001))},
		{name: "one file", want: "268435456 bytes in one file", objects: sends(packHeader(1) + packed(t, 3, 256*mib+1, "", ""))},
		{name: "one delta", want: "268435456 bytes in one file", objects: sends(expandingPack(t, 1, 2*gib))},
		{name: "many deltas", want: "4294967296 bytes unpacked", objects: sends(expandingPack(t, 16, 256*mib))},
	})
}

func TestLimitsOnGitRepositories(t *testing.T) {
	server := testpeer.StartGitHTTP(t, localgit.Options{})
	// write runs a command that reads text and prints a hash.
	write := func(repo *testpeer.GitRepo, text string, args ...string) string {
		cmd := localgit.Command(repo.Dir, args...)
		cmd.Stdin = strings.NewReader(text)
		return strings.TrimSpace(testpeer.Run(t, cmd))
	}
	// bomb holds one file 10^levels times.
	bomb := func(name, content string, levels int) func(site) string {
		repo := server.Repo(t, name)
		kind, hash := "100644 blob", write(repo, content, "hash-object", "-w", "--stdin")
		for range levels {
			var entries strings.Builder
			for i := range 10 {
				fmt.Fprintf(&entries, "%s %s\t%d.yaml\n", kind, hash, i)
			}
			kind, hash = "040000 tree", write(repo, entries.String(), "mktree")
		}
		repo.Git(t, "branch", "main", write(repo, "Bomb", "commit-tree", hash))
		return func(site) string { return patientAutomation(repo.URL) }
	}
	onBothControllers(t, []limit{
		{name: "a billion files", want: "--max-files", objects: bomb("files", "", 9)},
		{name: "one file many times", want: "--max-unpacked-bytes", flags: []string{"--max-unpacked-bytes", "64MiB"}, objects: bomb("bytes", strings.Repeat("0", mib), 4)},
	})

	nested, deep := server.Repo(t, "nested"), server.Repo(t, "deep")
	commit := nested.Commit(t, "main", "Bottom", map[string]string{"a": "b"})
	modules := write(nested, "[submodule \"m\"]\npath = m\nurl = "+nested.URL+"\n", "hash-object", "-w", "--stdin")
	for range 11 {
		tree := write(nested, fmt.Sprintf("100644 blob %s\t.gitmodules\n160000 commit %s\tm\n", modules, commit), "mktree")
		commit = write(nested, "Nest", "commit-tree", "-p", commit, tree)
	}
	nested.Git(t, "update-ref", "refs/heads/main", commit)
	deep.Commit(t, "main", "Dig", map[string]string{strings.Repeat("d/", 2049) + "a": "b"})
	deep.Git(t, "config", "core.maxTreeDepth", "4096")
	source := func(repo *testpeer.GitRepo) func(site) string {
		return func(site) string {
			return harness.Object(objects.GitRepository, "fleet", "url: %q, interval: 1h, timeout: 10m, ref: {branch: main}, recurseSubmodules: true", repo.URL)
		}
	}
	tryLimits(t, []limit{
		{name: "submodules", want: "more than 10", objects: source(nested)},
		{name: "directories", want: "more than 256 directories deep", objects: source(deep)},
	})
}

// A file that is too large to parse has its marker reported, and stops no other.
func TestLimitOnMarkedFiles(t *testing.T) {
	s, door := newShop(t), harness.NewFiles(t)
	door.Apply(t, "shop", s.objects)
	line := harness.Marked(s.registry.Host, "web", "1.0.0")
	filler := "a: [" + strings.Repeat("1,", 8*mib) + "]\n"
	files := map[string]string{"huge.yaml": filler + line, "unmarked.yaml": filler, "bomb.yaml": nestedAliases + line}
	wantReport := func(out harness.Output) {
		wantRefusal(t, out, "limit of 16 MiB")
		if harness.Contains(t, out.String(), "huge.yaml:2"); strings.Contains(out.String(), "unmarked.yaml") {
			t.Errorf("a file with no marker is reported: %v", out)
		}
	}

	s.repo.Commit(t, "main", "Grow", files)
	wantReport(cappedUser(t).Expect(t, 0, "run", "-f", door.Dir, "--timeout", "10m"))
	harness.Contains(t, s.repo.File(t, "main", "bomb.yaml"), "web:1.1.0")
	if s.repo.File(t, "main", "huge.yaml") != files["huge.yaml"] {
		t.Error("huge.yaml was changed")
	}
	wantReport(cappedUser(t).Expect(t, 0, "update", "-f", door.Dir, harness.WriteFiles(t, t.TempDir(), files)))
}

func TestLimitOnAForgesAnswer(t *testing.T) {
	tryLimits(t, []limit{{name: "pull requests", want: "128 MiB", flags: []string{"--controllers", "images"}, objects: func(s site) string {
		s.Handle("/", endless("[", always(" ")))
		repo := testpeer.StartGitHTTP(s.t, localgit.Options{}).Repo(s.t, "team/fleet")
		repo.Commit(s.t, "main", "Start", map[string]string{"README": ""})
		return strings.Replace(harness.Automation("fleet", repo.URL, ""), "git: {", "git: {push: {branch: bumps}, ", 1) + harness.Secret("forge", "token", "x") +
			harness.Object(objects.PullRequestTemplate, "fleet", "automationRef: {name: fleet}, provider: gitea, address: %q, secretRef: {name: forge}", s.url)
	}}})
}
