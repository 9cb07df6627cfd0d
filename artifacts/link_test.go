package artifacts_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/reason"
)

func TestLinks(t *testing.T) {
	for name, c := range map[string]struct {
		members            []member
		rules, want, lacks string
	}{
		"to a file":       {members: []member{link("b/l", "../a/x")}, want: "a/x b/l"},
		"to a directory":  {members: []member{link("l", "a/")}, want: "a/x l/x"},
		"through another": {members: []member{link("b/l", "../a"), link("m", "b/l/../a/x")}, want: "a/x b/l/x m"},
		"to what is ignored": {
			members: []member{link("l", "a")}, rules: "/a", want: "l/x",
		},
		"with its target's own rules": {
			members: []member{link("l", "a"), file("a/.sourceignore", "x\n.*"), file("a/y", "")}, want: "a/y l/y",
		},
		"brought back from below": {members: []member{link("l", "a")}, rules: "/*\n!/l/x", want: "l/x"},
		"an ignore file":          {members: []member{link(".sourceignore", "r"), file("r", "x\n.*")}, want: "r"},
		"absolute":                {members: []member{link("l", "/a/x")}, want: "a/x", lacks: "l"},
		"out and back in":         {members: []member{link("l", "../a/x")}, want: "a/x", lacks: "l"},
		"dangling":                {members: []member{link("l", "a/x/y"), link("m", "l")}, want: "a/x", lacks: "l m"},
		"in a circle":             {members: []member{link("l", "m"), link("m", "l")}, want: "a/x", lacks: "l m"},
		"to a parent":             {members: []member{link("a/up", "..")}, want: "a/x", lacks: "a/up"},
		"broken but ignored":      {members: []member{link("l", "/nix/store")}, rules: "l", want: "a/x"},
	} {
		t.Run(name, func(t *testing.T) {
			tree := must(unpack(bytes.NewReader(tarOf(append(c.members, file("a/x", "x"))...)), artifacts.Limits{}))
			defer tree.Close()
			var lacks []string
			for _, omission := range must(tree.Filter(t.Context(), c.rules)) {
				lacks = append(lacks, omission.Name)
			}
			wantNames(t, pack(tree), c.want)
			if got := strings.Join(lacks, " "); got != c.lacks {
				t.Errorf("left out %q, want %q", got, c.lacks)
			}
		})
	}
}

func TestLinksAreBounded(t *testing.T) {
	doubling := []member{file("links/40/x", "x")}
	for i := range 40 {
		next := fmt.Sprint("../", i+1)
		doubling = append(doubling, link(fmt.Sprintf("links/%d/a", i), next), link(fmt.Sprintf("links/%d/b", i), next))
	}
	deep := []member{file("links/300/x", "x")}
	for i := range 300 {
		deep = append(deep, link(fmt.Sprintf("links/%d/a", i), fmt.Sprint("../", i+1)))
	}
	var broken []member
	for i := range 1001 {
		broken = append(broken, link(fmt.Sprint("links/", i), "nowhere"))
	}
	large := []member{file("x", strings.Repeat("x", 600_000)), link("links/x", "../x")}
	for text, members := range map[string][]member{
		"--max-files": doubling, "256 directories deep": deep, "more than 1000": broken, "--max-unpacked-bytes": large,
	} {
		limits := artifacts.Limits{Files: 10_000, UnpackedBytes: 1 << 20}
		_, err := must(unpack(bytes.NewReader(tarOf(members...)), limits)).Filter(t.Context(), "")
		wantRefusal(t, err, reason.ArtifactTooLarge, text)
		if _, err := must(unpack(bytes.NewReader(tarOf(members...)), limits)).Filter(t.Context(), "/links"); err != nil {
			t.Errorf("%s, with the links ignored: %v", text, err)
		}
	}
}
