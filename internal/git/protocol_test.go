package git

import (
	"bufio"
	"bytes"
	"io"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-git/go-git/v5/plumbing"
)

// packets frames lines. An empty one is a flush.
func packets(lines ...string) (framed []byte) {
	for _, line := range lines {
		if line == "" {
			framed = append(framed, flush...)
		} else {
			framed = appendLine(framed, line)
		}
	}
	return framed
}

// FuzzAnswers reads the same bytes as each of a server's answers: a list of
// references, what comes before a pack, and the report on a push.
func FuzzAnswers(f *testing.F) {
	hash := strings.Repeat("a", 40)
	accepted := string(packets("unpack ok\n", "ok refs/heads/main\n", ""))
	refused := string(packets("unpack ok\n", "ng refs/heads/main no\n", ""))
	for _, seed := range [][]byte{
		packets("# service=git-upload-pack\n", "", hash+" refs/heads/main\x00shallow\n", ""),
		packets("version 1\n", hash+" capabilities^{}\x00object-format=sha1\n", "shallow "+hash, ""),
		packets("shallow "+hash+"\n", "", "NAK\n", "\x02counting", "\x01PACK", "\x03fatal", ""),
		packets("version 2\n", "ls-refs\n", "fetch=shallow filter\n", ""),
		packets(hash+" refs/tags/v1 peeled:"+hash+"\n", ""),
		append(packets("shallow-info\n", "unshallow "+hash), delimiter+string(packets("packfile\n", "\x01PACK"))...),
		packets("ERR access denied"),
		packets("\x02hook: s3cret\x1b[0m\n", "\x01"+refused, ""),
		packets("\x01"+accepted, ""),
		[]byte(accepted),
	} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, data []byte, sideBand bool) {
		start := func() *session {
			s := &session{ctx: t.Context(), memory: &allowance{}, in: bufio.NewReader(bytes.NewReader(data))}
			t.Cleanup(s.memory.release)
			if sideBand {
				s.caps = sideBands
			}
			return s
		}
		if s := start(); s.readAdvertisement() == nil {
			if !bytes.Contains(data, []byte(flush)) {
				t.Errorf("a list that was cut short gave %v", s.advertised.refs)
			}
			for name, h := range s.advertised.refs {
				if !bytes.Contains(data, []byte(name)) || !bytes.Contains(bytes.ToLower(data), []byte(h.String())) {
					t.Errorf("%s %q was not listed", h, name)
				}
			}
		}

		s := start()
		if list := newListing(nil); s.readRefs(&list) == nil && !bytes.Contains(data, []byte(flush)) {
			t.Errorf("a list that was cut short gave %v", list.refs)
		}

		s = start()
		changed, _ := s.readUpToPack()
		for _, commit := range changed.shallow {
			if !plumbing.IsHash(commit) {
				t.Errorf("%q would be sent back as a shallow commit", commit)
			}
		}
		_, _ = io.Copy(io.Discard, s.data(io.Discard)) // it only has to end

		link := &httpLink{}
		link.login.Password = "s3cret"
		r := &Repo{url: &url.URL{}, link: link}
		err := r.readReport(start(), "refs/heads/main")
		if err == nil {
			report, _ := io.ReadAll(start().data(io.Discard))
			if !bytes.Contains(report, []byte("unpack ok")) {
				t.Errorf("%q was taken for success", report)
			}
			return
		}
		said := r.explain(err).Error()
		if strings.ContainsAny(said, "\x1b\n") || strings.Contains(said, "s3cret") || !utf8.ValidString(said) {
			t.Errorf("the error is %q", said)
		}
	})
}
