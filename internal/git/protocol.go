package git

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
	flush       = "0000"

	// listedOverhead is about the memory that a listed reference or commit takes beside its text.
	listedOverhead = 96
)

// link reaches a server over HTTP or SSH.
type link interface {
	// open starts a service. The stream ends with ctx.
	open(ctx context.Context, r *Repo, service string) (stream, error)
	// secret returns the password or token in use, to keep it out of errors.
	secret() string
	close()
}

// stream yields a service's advertisement and, after send, its answer.
type stream interface {
	io.ReadCloser
	send(request []byte) error
}

// session is one advertisement, followed by at most one request.
type session struct {
	ctx    context.Context
	memory *allowance
	// taken is what refs holds of memory.
	taken  int64
	stream stream
	in     *bufio.Reader
	refs   map[string]Hash
	caps   []string
}

// timeout bounds each exchange with the server.
func (r *Repo) timeout() time.Duration { return cmp.Or(r.remote.Timeout, time.Minute) }

// talk runs f in a session, under the remote's timeout.
func (r *Repo) talk(ctx context.Context, service string, f func(*session) error) error {
	step, cancel := transport.WithTimeout(ctx, r.timeout())
	defer cancel()
	err := r.runSession(step, service, f)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return fmt.Errorf("%s: %w", r, context.Cause(ctx))
	case errors.Is(err, errMemoryBusy):
		return reason.New(reason.GitTimeout, "%s ran out of time while %v", r, errMemoryBusy).
			WithFix("try again, or raise the timeout").Err(err)
	case ctx.Err() != nil:
		return r.timedOut("in time")
	case step.Err() != nil:
		r.hang = r.timedOut("within " + r.timeout().String())
		r.hangAt = time.Now()
		return r.hang
	}
	return r.explain(err)
}

func (r *Repo) runSession(ctx context.Context, service string, f func(*session) error) error {
	stream, err := r.link.open(ctx, r, service)
	if err != nil {
		return err
	}
	defer stream.Close()
	s := &session{ctx: ctx, memory: &r.memory, stream: stream, in: bufio.NewReader(stream)}
	if err := s.readAdvertisement(); err != nil {
		r.memory.giveBack(s.taken)
		return err
	}
	r.memory.giveBack(r.listedBytes)
	r.listed = s.refs
	r.listedBytes = s.taken
	return f(s)
}

func (s *session) readAdvertisement() error {
	s.refs = map[string]Hash{}
	lines := pktline.NewScanner(s.in)
	for size := 0; lines.Scan(); {
		line := lines.Bytes()
		size += len(line)
		switch {
		case size > maxListBytes:
			return errEndlessList
		case len(line) == 0:
			return nil
		case line[0] == '#':
			lines.Scan() // over HTTP, the service's name and a flush come first
		default:
			if err := s.readAdvertised(string(line)); err != nil {
				return err
			}
		}
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}

// readAdvertised reads one line of an advertisement.
func (s *session) readAdvertised(line string) error {
	line, caps, hasCaps := strings.Cut(strings.TrimSuffix(line, "\n"), "\x00")
	if hasCaps {
		s.caps = strings.Fields(caps)
		if s.can("object-format=sha256") {
			return errors.New("repositories in SHA-256 format are not supported")
		}
	}
	hash, name, _ := strings.Cut(line, " ")
	otherKindOfLine := hash == "shallow" || hash == "version"
	placeholder := name == ".have" || name == "capabilities^{}"
	if otherKindOfLine || placeholder {
		return nil
	}
	if !plumbing.IsHash(hash) {
		return fmt.Errorf("unexpected line %.80q in the list of references", line)
	}
	s.refs[strings.Clone(name)] = plumbing.NewHash(hash) // the name must not keep its line in memory
	cost := int64(len(name)) + listedOverhead
	s.taken += cost
	return s.memory.take(s.ctx, cost)
}

func (s *session) can(capability string) bool { return slices.Contains(s.caps, capability) }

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
	if s.agree(sideBands) == "" {
		return s.in
	}
	d := sideband.NewDemuxer(sideband.Sideband64k, s.in)
	d.Progress = messages
	return d
}

// send sends a request and drops what is left of the advertisement.
func (s *session) send(request []byte) error {
	s.in.Reset(s.stream)
	return s.stream.send(request)
}

func appendLine(request []byte, line string) []byte {
	return fmt.Appendf(request, "%04x%s", len(line)+4, line)
}

// fetchRequest asks for objects. A depth of 0 is all history that we lack.
type fetchRequest struct {
	wants          []Hash
	haves, shallow []string
	depth          int
}

// fetch returns the pack, and the commits at which its history is cut.
// It negotiates in one round, so multi_ack changes only which lines it skips;
// Azure DevOps serves no client that does not ask for it.
func (s *session) fetch(f fetchRequest) (pack io.Reader, shallow []string, err error) {
	if err := s.send(s.encodeFetch(f)); err != nil {
		return nil, nil, err
	}
	shallow, err = s.readUpToPack()
	if err != nil {
		return nil, nil, err
	}
	return s.data(io.Discard), shallow, nil
}

func (s *session) encodeFetch(f fetchRequest) (request []byte) {
	caps := s.agree(multiAcks, sideBands, []string{"ofs-delta"}, []string{"shallow"}, []string{"no-progress"})
	for _, want := range f.wants {
		request = appendLine(request, "want "+want.String()+caps+"\n")
		caps = "" // only the first line has them
	}
	for _, h := range f.shallow {
		request = appendLine(request, "shallow "+h+"\n")
	}
	if f.depth > 0 && s.can("shallow") {
		request = appendLine(request, fmt.Sprintf("deepen %d\n", f.depth))
	}
	request = append(request, flush...)
	for _, h := range f.haves {
		request = appendLine(request, "have "+h+"\n")
	}
	return appendLine(request, "done\n")
}

// readUpToPack reads the lines that come before the pack, and returns the shallow commits that they name.
func (s *session) readUpToPack() (shallow []string, err error) {
	lines := pktline.NewScanner(s.in)
	for size := 0; size <= maxListBytes; size += len(lines.Bytes()) {
		next, err := s.in.Peek(5)
		if err != nil {
			return nil, fmt.Errorf("the server sent no pack: %w", err)
		}
		inSideBand := string(next[:4]) != flush && next[4] <= byte(sideband.ErrorMessage)
		if inSideBand || string(next[:4]) == "PACK" {
			return shallow, nil
		}
		if !lines.Scan() {
			return nil, cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
		}
		commit, isShallow := strings.CutPrefix(strings.TrimSpace(string(lines.Bytes())), "shallow ")
		if !isShallow {
			continue
		}
		if !plumbing.IsHash(commit) {
			return nil, fmt.Errorf("unexpected line %.80q in the list of shallow commits", lines.Bytes())
		}
		if err := s.memory.take(s.ctx, int64(len(lines.Bytes()))+listedOverhead); err != nil {
			return nil, err
		}
		shallow = append(shallow, commit)
	}
	return nil, errEndlessList
}

func (r *Repo) timedOut(when string) error {
	why := reason.New(reason.GitTimeout, "%s did not answer %s", r, when).
		WithFix("check the server and the network, or raise the timeout")
	return &transport.HostError{Host: r.url.Host, Err: why.Err(context.DeadlineExceeded)}
}
