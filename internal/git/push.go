package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"

	"github.com/tagtide/tagtide/reason"
)

// pushGrace is how long a push that is under way may go on once its context ends.
const pushGrace = 5 * time.Second

// Update moves a reference from Old to New. The server compares and swaps, but
// does not check that New descends from Old. A zero Old creates the reference
// and a zero New deletes it.
type Update struct {
	Ref      string
	Old, New Hash
	// Draft holds New, unless the server has that commit already.
	Draft   *Draft
	Options map[string]string
}

// Push sends an update. See [ErrMoved] and [ErrSent].
func (r *Repo) Push(ctx context.Context, u Update) error {
	flight, abandon := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abandon(nil)
	var sent atomic.Bool
	defer context.AfterFunc(ctx, func() {
		if sent.Load() {
			select {
			case <-time.After(pushGrace):
			case <-flight.Done():
			}
		}
		abandon(context.Cause(ctx))
	})()

	p := &push{repo: r, Update: u, caller: ctx, sent: &sent}
	err := r.withTimeout(flight, p.run)
	r.setListing(listing{})
	if err != nil && sent.Load() {
		return sentError{err}
	}
	if err == nil && u.Draft != nil {
		r.keep(flight, u)
	}
	return err
}

// push is an update under way.
type push struct {
	Update
	repo *Repo
	// caller ends before the push does. Nothing is sent after that.
	caller context.Context
	// sent is set while the server may have acted on the update.
	sent *atomic.Bool
}

// run pushes on the remembered capabilities, which spares the list of all references, and
// leaves the comparison to the server. If that gets no verdict, it reads the advertisement.
func (p *push) run(ctx context.Context) error {
	r := p.repo
	remembered := r.store.state.Capabilities[receivePack]
	var resumed *session
	failure := r.resumeSession(ctx, receivePack, func(s *session) error {
		// Git does not compare before a deletion if it has lost the old commit.
		if p.New.IsZero() || !s.takesOptionsOf(p.Update) {
			return nil
		}
		resumed = s
		return p.send(s)
	})
	if resumed != nil && (resumed.answered || ctx.Err() != nil) {
		return failure
	}
	why, _ := reason.Of(failure)
	if why.Code == reason.GitLoginRefused || why.Code == reason.GitNoSuchRepository {
		p.sent.Store(false)
	}
	return r.openSession(ctx, receivePack, func(s *session) error {
		now := s.advertised.refs[p.Ref]
		isAsRemembered := slices.Equal(s.caps, remembered) && s.stream.resumable()
		switch {
		case p.sent.Load() && now == p.New:
			return nil // only the answer was lost
		case now != p.Old:
			return reason.New(reason.GitBranchMoved, "%s of %s has moved", p.Ref, r).Err(ErrMoved)
		case p.sent.Load() && isAsRemembered:
			return failure
		case !s.takesOptionsOf(p.Update):
			return reason.New(reason.GitPushRefused, "%s does not take push options", r).
				WithFix("remove push.options, or set receive.advertisePushOptions on the server").Err(nil)
		}
		return p.send(s)
	})
}

func (s *session) takesOptionsOf(u Update) bool { return len(u.Options) == 0 || s.can("push-options") }

func (p *push) send(s *session) error {
	if p.caller.Err() != nil {
		<-s.ctx.Done()
		return s.ctx.Err()
	}
	p.sent.Store(true)
	if err := s.send(s.pushRequest(p.Update), true); err != nil {
		return err
	}
	return p.repo.readReport(s, p.Ref)
}

type sentError struct{ error }

func (e sentError) Unwrap() []error { return []error{e.error, ErrSent} }

func (s *session) pushRequest(u Update) []byte {
	caps := s.agree([]string{"report-status"}, sideBands, []string{"quiet"})
	if len(u.Options) > 0 {
		caps += " push-options"
	}
	request := append(appendLine(nil, fmt.Sprintf("%s %s %s\x00%s", u.Old, u.New, u.Ref, caps)), flush...)
	if len(u.Options) > 0 {
		for _, key := range slices.Sorted(maps.Keys(u.Options)) {
			request = appendLine(request, key+"="+u.Options[key])
		}
		request = append(request, flush...)
	}
	if u.New.IsZero() {
		return request
	}
	return append(request, cmp.Or(u.Draft, &Draft{}).pack(!s.can("no-thin"))...)
}

func (r *Repo) readReport(s *session, ref string) error {
	var said messages
	answer := s.data(&said)
	var report packp.ReportStatus
	if err := report.Decode(io.LimitReader(answer, maxReportBytes)); err != nil {
		return fmt.Errorf("no answer to the push: %w %s", err, said.String())
	}
	// The report is final. Reading on lets the server's hooks finish and the connection be used again.
	_, _ = io.Copy(io.Discard, io.MultiReader(answer, s.in))
	if len(report.CommandStatuses) == 0 {
		return errors.New("the answer to the push names no reference")
	}
	// A pack that the server cannot read may have been made for other capabilities.
	s.answered = report.UnpackStatus == "ok"
	if report.Error() == nil {
		return nil
	}
	status := report.CommandStatuses[0].Status
	if report.UnpackStatus != "ok" {
		status = report.UnpackStatus
	}
	return reason.New(reason.GitPushRefused, "%s refused the push to %s: %s", r, strings.TrimPrefix(ref, Heads),
		r.words(fmt.Sprintf("%s (%s)", said.String(), status))).
		WithFix("if the branch is protected, allow this login to push to it, " +
			"or set push.branch and use a pull request").Err(nil)
}

// keep adds a pushed commit to the cache. If that fails, the cache is only
// behind the server, as it is after anyone else's push.
func (r *Repo) keep(ctx context.Context, u Update) {
	if r.addPack(ctx, bytes.NewReader(u.Draft.pack(false)), Limits{}) == nil {
		_ = r.store.setTip(u.Ref, u.New)
	}
}
