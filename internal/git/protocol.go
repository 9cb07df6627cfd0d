package git

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
)

const (
	flush     = "0000"
	delimiter = "0001"

	// version2 is the first line of such an advertisement, and counts as a capability.
	version2 = "version 2"
	// askForVersion2 goes in a header or the environment. A server that lacks it speaks version 0.
	askForVersion2 = "version=2"
	// maxCapabilityBytes bounds the advertisement of version 2, as one line's length does that of version 0.
	maxCapabilityBytes = 64 << 10

	// listedOverhead is about the memory that a listed reference or commit takes beside its text.
	listedOverhead = 96
)

var errSHA256 = errors.New("repositories in SHA-256 format are not supported")

func (s *session) readAdvertisement() error {
	s.advertised = newListing(nil)
	lines := pktline.NewScanner(s.in)
	for size := 0; lines.Scan(); {
		line := strings.TrimSuffix(string(lines.Bytes()), "\n")
		size += len(lines.Bytes())
		switch {
		case size > maxListBytes:
			return errEndlessList
		case len(lines.Bytes()) == 0:
			return nil
		case strings.HasPrefix(line, "#"):
			lines.Scan() // over HTTP, the service's name and a flush come first
		case line == version2:
			return s.readCapabilities(lines)
		default:
			if err := s.readAdvertised(line); err != nil {
				return err
			}
		}
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}

// readCapabilities reads the advertisement of version 2. What its fetch command
// can do has the same names as in version 0.
func (s *session) readCapabilities(lines *pktline.Scanner) error {
	s.caps = []string{version2}
	for size := 0; lines.Scan(); {
		line := strings.TrimSuffix(string(lines.Bytes()), "\n")
		size += len(lines.Bytes())
		features, isFetch := strings.CutPrefix(line, "fetch=")
		switch {
		case size > maxCapabilityBytes:
			return errors.New("the list of capabilities is too long")
		case len(lines.Bytes()) == 0:
			return nil
		case line == "object-format=sha256":
			return errSHA256
		case isFetch:
			s.caps = append(s.caps, strings.Fields(features)...)
		}
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}

// readAdvertised reads one line of an advertisement of version 0.
func (s *session) readAdvertised(line string) error {
	line, caps, hasCaps := strings.Cut(line, "\x00")
	if hasCaps {
		s.caps = strings.Fields(caps)
		if s.can("object-format=sha256") {
			return errSHA256
		}
		for _, capability := range s.caps {
			if target, isHead := strings.CutPrefix(capability, "symref=HEAD:"); isHead {
				s.advertised.head = target
			}
		}
	}
	hash, name, _ := strings.Cut(line, " ")
	otherKindOfLine := hash == "shallow" || hash == "version"
	placeholder := name == ".have" || name == "capabilities^{}"
	if otherKindOfLine || placeholder {
		return nil
	}
	return s.addRef(&s.advertised, name, hash)
}

func (s *session) addRef(to *listing, name, hash string) error {
	if !plumbing.IsHash(hash) {
		return fmt.Errorf("unexpected line %.80q in the list of references", hash+" "+name)
	}
	to.refs[strings.Clone(name)] = plumbing.NewHash(hash) // the name must not keep its line in memory
	cost := int64(len(name)) + listedOverhead
	to.bytes += cost
	return s.memory.take(s.ctx, cost)
}

// listRefs fills a listing with the command of version 2.
func (s *session) listRefs(to *listing) error {
	request := appendLine(startCommand("ls-refs"), "peel\n")
	request = appendLine(request, "symrefs\n")
	for _, prefix := range to.prefixes {
		request = appendLine(request, "ref-prefix "+prefix+"\n")
	}
	s.askedForList = true
	if err := s.send(append(request, flush...), false); err != nil {
		return err
	}
	return s.readRefs(to)
}

func (s *session) readRefs(to *listing) error {
	lines := pktline.NewScanner(s.in)
	for size := 0; lines.Scan(); {
		size += len(lines.Bytes())
		if size > maxListBytes {
			s.answered = true
			return errEndlessList
		}
		if len(lines.Bytes()) == 0 {
			s.answered = true
			return nil
		}
		hash, rest, _ := strings.Cut(strings.TrimSuffix(string(lines.Bytes()), "\n"), " ")
		name, attributes, _ := strings.Cut(rest, " ")
		if err := s.addRef(to, name, hash); err != nil {
			return err
		}
		for attribute := range strings.SplitSeq(attributes, " ") {
			if target, isSymbolic := strings.CutPrefix(attribute, "symref-target:"); isSymbolic && name == "HEAD" {
				to.head = target
			}
			commit, isPeeled := strings.CutPrefix(attribute, "peeled:")
			if !isPeeled {
				continue
			}
			if err := s.addRef(to, name+peeled, commit); err != nil {
				return err
			}
		}
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}

// agree returns, each after a space, the first of each set of capabilities that the server has.
func (s *session) agree(sets ...[]string) (agreed string) {
	for _, set := range sets {
		if i := slices.IndexFunc(set, s.can); i >= 0 {
			agreed += " " + set[i]
		}
	}
	return agreed
}

var (
	sideBands = []string{"side-band-64k", "side-band"}
	multiAcks = []string{"multi_ack_detailed", "multi_ack"}
)

// data returns the rest of the answer, less the server's messages.
func (s *session) data(messages io.Writer) io.Reader {
	if s.agree(sideBands) == "" && !s.can(version2) {
		return s.in
	}
	d := sideband.NewDemuxer(sideband.Sideband64k, s.in)
	d.Progress = messages
	return d
}

func appendLine(request []byte, line string) []byte {
	return fmt.Appendf(request, "%04x%s", len(line)+4, line)
}

// startCommand returns a request of version 2, up to its arguments.
func startCommand(name string) []byte {
	return append(appendLine(nil, "command="+name+"\n"), delimiter...)
}

// isCommand reports whether a request is one of version 2.
func isCommand(request []byte) bool { return bytes.HasPrefix(request[len(flush):], []byte("command=")) }

// fetchRequest asks for objects. A depth of 0 is all history that we lack.
type fetchRequest struct {
	wants          []Hash
	haves, shallow []string
	depth          int
	// filter, such as blob:none, leaves files out.
	filter string
	// thin lets the pack hold deltas on what comes with haves.
	thin bool
}

// cuts says how a fetch has changed where history is cut.
type cuts struct{ shallow, unshallow []string }

// fetch returns the pack. It negotiates in one round, so multi_ack changes only
// which lines it skips; Azure DevOps serves no client that does not ask for it.
func (s *session) fetch(f fetchRequest) (pack io.Reader, _ cuts, err error) {
	encode := s.encodeFetch
	if s.can(version2) {
		encode = s.encodeFetchCommand
	}
	if err := s.send(encode(f), true); err != nil {
		return nil, cuts{}, err
	}
	changed, err := s.readUpToPack()
	if err != nil {
		return nil, cuts{}, err
	}
	s.answered = true
	return s.data(io.Discard), changed, nil
}

func (s *session) encodeFetch(f fetchRequest) (request []byte) {
	caps := s.agree(multiAcks, sideBands, []string{"ofs-delta"}, []string{"shallow"}, []string{"no-progress"})
	if f.thin {
		caps += s.agree([]string{"thin-pack"})
	}
	if f.filter != "" {
		caps += " filter"
	}
	for _, want := range f.wants {
		request = appendLine(request, "want "+want.String()+caps+"\n")
		caps = "" // only the first line has them
	}
	request = append(s.appendBounds(request, f), flush...)
	return appendHaves(request, f)
}

func (s *session) encodeFetchCommand(f fetchRequest) []byte {
	request := appendLine(startCommand("fetch"), "ofs-delta\n")
	request = appendLine(request, "no-progress\n")
	if f.thin {
		request = appendLine(request, "thin-pack\n")
	}
	for _, want := range f.wants {
		request = appendLine(request, "want "+want.String()+"\n")
	}
	return append(appendHaves(s.appendBounds(request, f), f), flush...)
}

// appendBounds adds the lines that limit history and files, which both versions have alike.
func (s *session) appendBounds(request []byte, f fetchRequest) []byte {
	for _, h := range f.shallow {
		request = appendLine(request, "shallow "+h+"\n")
	}
	if f.depth > 0 && s.can("shallow") {
		request = appendLine(request, fmt.Sprintf("deepen %d\n", f.depth))
	}
	if f.filter != "" {
		request = appendLine(request, "filter "+f.filter+"\n")
	}
	return request
}

func appendHaves(request []byte, f fetchRequest) []byte {
	for _, h := range f.haves {
		request = appendLine(request, "have "+h+"\n")
	}
	return appendLine(request, "done\n")
}

// readUpToPack reads the lines that come before the pack.
func (s *session) readUpToPack() (changed cuts, err error) {
	lines := pktline.NewScanner(s.in)
	for size := 0; size <= maxListBytes; size += max(len(lines.Bytes()), len(flush)) {
		next, err := s.in.Peek(5)
		if err != nil {
			return cuts{}, fmt.Errorf("the server sent no pack: %w", err)
		}
		if string(next[:4]) == delimiter {
			_, _ = s.in.Discard(len(delimiter)) // it has been buffered
			continue
		}
		inSideBand := string(next[:4]) != flush && next[4] <= byte(sideband.ErrorMessage)
		if inSideBand || string(next[:4]) == "PACK" {
			return changed, nil
		}
		if !lines.Scan() {
			return cuts{}, cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
		}
		if err := s.readCut(&changed, strings.TrimSpace(string(lines.Bytes()))); err != nil {
			return cuts{}, err
		}
	}
	return cuts{}, errEndlessList
}

// readCut passes over a line that says nothing of where history is cut.
func (s *session) readCut(changed *cuts, line string) error {
	word, commit, _ := strings.Cut(line, " ")
	switch word {
	case "shallow":
		changed.shallow = append(changed.shallow, commit)
	case "unshallow":
		changed.unshallow = append(changed.unshallow, commit)
	default:
		return nil
	}
	if !plumbing.IsHash(commit) {
		return fmt.Errorf("unexpected line %.80q in the list of shallow commits", line)
	}
	return s.memory.take(s.ctx, int64(len(line))+listedOverhead)
}
