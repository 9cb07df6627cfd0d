package git

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
)

// link reaches a server over HTTP or SSH.
type link interface {
	// open starts a service. The stream ends with ctx.
	open(ctx context.Context, r *Repo, service string) (stream, error)
	// secret returns the password or token in use, to keep it out of errors.
	secret() string
	close()
}

// stream yields a service's advertisement and, after each send, its answer.
type stream interface {
	io.ReadCloser
	// send is told whether another request may follow.
	send(request []byte, last bool) error
	// resumable reports whether [httpLink.resume] would reach the same service.
	resumable() bool
}

// session is one advertisement, or what is remembered of it, and the requests that
// follow: any number of lists in version 2 of the protocol, and then one fetch or push.
type session struct {
	ctx    context.Context
	memory *allowance
	stream stream
	in     *bufio.Reader
	caps   []string
	// advertised holds the references that came with the advertisement. Version 2 has none there.
	advertised listing
	// answered says that the server has understood a request.
	answered     bool
	askedForList bool
}

// timeout bounds each exchange with the server.
func (r *Repo) timeout() time.Duration { return cmp.Or(r.remote.Timeout, time.Minute) }

// talk runs f in a session with the service that lists and fetches. It leaves out the
// advertisement where it can, and runs f again if the server is not as it was remembered.
func (r *Repo) talk(ctx context.Context, f func(*session) error) error {
	return r.withTimeout(ctx, func(ctx context.Context) error {
		var resumed *session
		err := r.resumeSession(ctx, uploadPack, func(s *session) error {
			resumed = s
			return f(s)
		})
		if resumed != nil {
			if err == nil || resumed.answered || ctx.Err() != nil {
				return err
			}
			r.store.remember(uploadPack, nil)
		}
		listFailed := false
		afresh := func(s *session) error {
			if !s.can(version2) {
				r.setListing(s.advertised)
				s.advertised.bytes = 0 // the repository gives them back
			}
			err := f(s)
			listFailed = s.askedForList && !s.answered
			return err
		}
		err = r.openSession(ctx, uploadPack, afresh)
		if !listFailed || ctx.Err() != nil || !refusedRequest(r.explain(err)) {
			return err
		}
		// Something on the way lets the advertisement of version 2 through, but not its commands.
		r.onlyVersion0 = true
		return r.openSession(ctx, uploadPack, afresh)
	})
}

// triesVersion2 is false for pushes, which have no such version.
func (r *Repo) triesVersion2(service string) bool { return service == uploadPack && !r.onlyVersion0 }

// withTimeout runs an exchange under the remote's timeout, and explains its error.
func (r *Repo) withTimeout(ctx context.Context, exchange func(context.Context) error) error {
	step, cancel := transport.WithTimeout(ctx, r.timeout())
	defer cancel()
	err := exchange(step)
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

func (r *Repo) timedOut(when string) error {
	why := reason.New(reason.GitTimeout, "%s did not answer %s", r, when).
		WithFix("check the server and the network, or raise the timeout")
	return &transport.HostError{Host: r.url.Host, Err: why.Err(context.DeadlineExceeded)}
}

func (r *Repo) newSession(ctx context.Context, stream stream) *session {
	return &session{ctx: ctx, memory: &r.memory, stream: stream, in: bufio.NewReader(stream)}
}

// openSession runs f after the service's advertisement, and remembers that if it can be left out.
func (r *Repo) openSession(ctx context.Context, service string, f func(*session) error) error {
	stream, err := r.link.open(ctx, r, service)
	if err != nil {
		return err
	}
	defer stream.Close()
	s := r.newSession(ctx, stream)
	defer func() { r.memory.giveBack(s.advertised.bytes) }()
	if err := s.readAdvertisement(); err != nil {
		return err
	}
	// Some small servers move a reference whatever it was at, so their list is the only check.
	// One that has transactions compares.
	needsNoList := s.can(version2) || service == receivePack && s.can("atomic")
	if needsNoList && stream.resumable() {
		r.store.remember(service, s.caps)
	} else {
		r.store.remember(service, nil)
	}
	return f(s)
}

// resumeSession runs f on the remembered capabilities. Without any, it does nothing.
func (r *Repo) resumeSession(ctx context.Context, service string, f func(*session) error) error {
	caps := r.store.state.Capabilities[service]
	overHTTP, isHTTP := r.link.(*httpLink)
	if caps == nil || !isHTTP {
		return nil
	}
	stream := overHTTP.resume(ctx, r, service)
	defer func() { _ = stream.Close() }() // the answer has been read by then
	s := r.newSession(ctx, stream)
	s.caps = caps
	return f(s)
}

func (s *session) can(capability string) bool { return slices.Contains(s.caps, capability) }

// servesAnyObject reports whether the server may be asked for an object that it does not list.
func (s *session) servesAnyObject() bool {
	return s.can(version2) || s.can("allow-reachable-sha1-in-want") || s.can("allow-any-sha1-in-want")
}

// canFilter reports whether the server can leave files out, and send them later.
func (s *session) canFilter() bool { return s.can("filter") && s.servesAnyObject() }

// send sends a request and drops what is left of the last answer.
func (s *session) send(request []byte, last bool) error {
	s.in.Reset(s.stream)
	return s.stream.send(request, last)
}
