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

	err := r.talk(flight, receivePack, func(s *session) error {
		if s.refs[u.Ref] != u.Old {
			return reason.New(reason.GitBranchMoved, "%s of %s has moved", u.Ref, r).Err(ErrMoved)
		}
		if len(u.Options) > 0 && !s.can("push-options") {
			return reason.New(reason.GitPushRefused, "%s does not take push options", r).
				WithFix("remove push.options, or set receive.advertisePushOptions on the server").Err(nil)
		}
		if ctx.Err() != nil {
			<-flight.Done()
			return flight.Err()
		}
		sent.Store(true)
		if err := s.send(s.pushRequest(u)); err != nil {
			return err
		}
		return r.readReport(s, u.Ref)
	})
	if err != nil && sent.Load() {
		return sentError{err}
	}
	if err == nil && u.Draft != nil {
		r.keep(flight, u)
	}
	return err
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
