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
	stream stream
	in     *bufio.Reader
	refs   map[string]Hash
	caps   []string
}

// talk runs f in a session, under the remote's timeout.
func (r *Repo) talk(ctx context.Context, service string, f func(*session) error) error {
	timeout := cmp.Or(r.remote.Timeout, time.Minute)
	step, cancel := transport.WithTimeout(ctx, timeout)
	defer cancel()
	stream, err := r.link.open(step, r, service)
	if err == nil {
		defer stream.Close()
		s := &session{ctx: step, stream: stream, in: bufio.NewReader(stream)}
		if err = s.readAdvertisement(); err == nil {
			r.listed = s.refs
			err = f(s)
		}
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return fmt.Errorf("%s: %w", r, context.Cause(ctx))
	case ctx.Err() != nil:
		return r.timedOut("in time")
	case step.Err() != nil:
		r.hang, r.hangAt = r.timedOut("within "+timeout.String()), time.Now()
		return r.hang
	}
	return r.explain(err)
}

func (s *session) readAdvertisement() error {
	s.refs = map[string]Hash{}
	lines := pktline.NewScanner(s.in)
	for size := 0; lines.Scan(); {
		if size += len(lines.Bytes()); size > maxListBytes {
			return errEndlessList
		}
		line, caps, hasCaps := strings.Cut(strings.TrimSuffix(string(lines.Bytes()), "\n"), "\x00")
		if hasCaps {
			s.caps = strings.Fields(caps)
		}
		hash, name, _ := strings.Cut(line, " ")
		switch {
		case len(lines.Bytes()) == 0:
			return nil
		case hash == "#":
			lines.Scan() // over HTTP, the service's name and a flush come first
		case s.can("object-format=sha256"):
			return errors.New("repositories in SHA-256 format are not supported")
		case hash == "shallow" || hash == "version" || name == ".have" || name == "capabilities^{}":
		case !plumbing.IsHash(hash):
			return fmt.Errorf("unexpected line %.80q in the list of references", line)
		default:
			s.refs[name] = plumbing.NewHash(hash)
		}
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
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

var sideBands = []string{"side-band-64k", "side-band"}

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
	caps := s.agree([]string{"multi_ack_detailed", "multi_ack"}, sideBands, []string{"ofs-delta"}, []string{"shallow"}, []string{"no-progress"})
	var request []byte
	for _, want := range f.wants {
		request, caps = appendLine(request, "want "+want.String()+caps+"\n"), ""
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
	if err := s.send(appendLine(request, "done\n")); err != nil {
		return nil, nil, err
	}
	for lines, size := pktline.NewScanner(s.in), 0; ; {
		next, err := s.in.Peek(5)
		if err != nil {
			return nil, nil, fmt.Errorf("the server sent no pack: %w", err)
		}
		if string(next[:4]) == "PACK" || string(next[:4]) != flush && next[4] <= byte(sideband.ErrorMessage) {
			return s.data(io.Discard), shallow, nil
		}
		if !lines.Scan() {
			return nil, nil, cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
		}
		if size += len(lines.Bytes()); size > maxListBytes {
			return nil, nil, errEndlessList
		}
		if h, ok := strings.CutPrefix(strings.TrimSpace(string(lines.Bytes())), "shallow "); ok {
			shallow = append(shallow, h)
		}
	}
}

func (r *Repo) timedOut(when string) error {
	why := reason.New(reason.GitTimeout, "%s did not answer %s", r, when).WithFix("check the server and the network, or raise the timeout")
	return &transport.HostError{Host: r.url.Host, Err: why.Err(context.DeadlineExceeded)}
}
