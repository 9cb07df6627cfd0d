package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/tagtide/tagtide/reason"
)

// sshIdle is how long an unused connection stays open.
const sshIdle = 10 * time.Minute

// sshLink runs Git's services over one connection, which it keeps between uses.
type sshLink struct {
	client *ssh.Client
	idle   *time.Timer
}

func (l *sshLink) secret() string { return "" }

func (l *sshLink) close() {
	if l.client != nil {
		l.idle.Stop()
		_ = l.client.Close() // it may have been closed already
		l.client = nil
	}
}

func (l *sshLink) open(ctx context.Context, r *Repo, service string) (stream, error) {
	if l.client != nil {
		// The server may have closed the connection since its last use, or serve
		// only one command on each. Nothing has been sent, so another try is safe.
		s, err := l.startAgain(ctx, r, service)
		if err == nil {
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, err
		}
	}
	client, err := dialSSH(ctx, r)
	if err != nil {
		return nil, err
	}
	l.client = client
	l.idle = time.AfterFunc(sshIdle, func() { _ = client.Close() })
	return l.start(ctx, r, service)
}

// startAgain starts a service on a connection that has been used, and waits until that answers.
func (l *sshLink) startAgain(ctx context.Context, r *Repo, service string) (*sshStream, error) {
	s, err := l.start(ctx, r, service)
	if err != nil {
		return nil, err
	}
	if _, err := s.stdout.Peek(1); err != nil {
		_ = s.Close()
		l.close()
		return nil, err
	}
	return s, nil
}

func (l *sshLink) start(ctx context.Context, r *Repo, service string) (_ *sshStream, err error) {
	client := l.client
	l.idle.Stop()
	s := &sshStream{repo: r, link: l, service: service}
	s.stop = context.AfterFunc(ctx, func() { _ = client.Close() })
	defer func() {
		if err != nil {
			s.stop()
			l.close()
		}
	}()
	s.session, err = client.NewSession()
	if err != nil {
		return nil, err
	}
	s.session.Stderr = &s.stderr
	s.stdin, err = s.session.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := s.session.StdoutPipe()
	if err != nil {
		return nil, err
	}
	s.stdout = bufio.NewReader(stdout)
	if r.triesVersion2(service) {
		// Like ssh, this waits for no reply: a server that ignores it speaks version 0.
		variable := ssh.Marshal(struct{ Name, Value string }{"GIT_PROTOCOL", askForVersion2})
		if _, err := s.session.SendRequest("env", false, variable); err != nil {
			return nil, err
		}
	}
	path := r.url.Path
	if strings.HasPrefix(path, "/~") {
		path = path[1:]
	}
	return s, s.session.Start(service + " '" + strings.ReplaceAll(path, "'", `'\''`) + "'")
}

type sshStream struct {
	repo    *Repo
	link    *sshLink
	service string
	session *ssh.Session
	stdin   io.WriteCloser
	stdout  *bufio.Reader
	stderr  messages
	stop    func() bool

	started, sentLast bool
	ended             error
}

// Read returns what the service said on failing in place of the end of its output.
func (s *sshStream) Read(p []byte) (int, error) {
	n, err := s.stdout.Read(p)
	s.started = s.started || n > 0
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if s.ended == nil {
		s.ended = s.exit()
	}
	return n, s.ended
}

func (s *sshStream) exit() error {
	err := s.session.Wait()
	r, said := s.repo, s.stderr.String()
	switch {
	case err == nil:
		return io.EOF
	case said == "":
		return fmt.Errorf("%s ended: %w", s.service, err)
	case !s.started:
		return reason.New(reason.GitNoSuchRepository, "%s refused %s: %s", r, s.service, r.words(said)).
			WithFix("check the URL, and that the key has access to the repository, " + mayPush).Err(nil)
	}
	return errors.New(said)
}

func (s *sshStream) resumable() bool { return false }

func (s *sshStream) send(request []byte, last bool) error {
	// A service that stops reading says why in its answer.
	_, _ = s.stdin.Write(request)
	if last {
		s.sentLast = true
		_ = s.stdin.Close()
	}
	return nil
}

func (s *sshStream) Close() error {
	if !s.sentLast {
		_ = s.send([]byte(flush), true) // so the service ends without an error
	}
	err := s.session.Close()
	s.stop()
	s.link.idle.Reset(sshIdle)
	return err
}
