package automation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tagtide/tagtide/gitremote"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/reason"
)

// settleTimeout bounds the look at a branch after a push to it has timed out, so
// that a server that hangs does not cost a second timeout.
const settleTimeout = 5 * time.Second

// push reports w, and if it changes anything moves the branch from head to a new
// commit. It calls record, if set, with that commit before the server can have it.
func (r *run) push(ctx context.Context, w *work, head git.Hash, record func(git.Hash) error) (git.Hash, error) {
	r.reported = w
	r.result.Outcomes, r.result.edits, r.result.Message = slices.Clone(w.updated), w.edits, ""
	if len(w.edits) == 0 {
		return git.Hash{}, nil
	}
	if err := r.prepare(ctx, w); err != nil || r.DryRun {
		return git.Hash{}, err
	}
	draft, err := r.draft(w)
	if err != nil {
		return git.Hash{}, err
	}
	if record != nil {
		if err := record(draft.Hash); err != nil {
			return git.Hash{}, err
		}
	}
	err = r.update(ctx, git.Update{
		Ref: git.Heads + r.branch, Old: head, New: draft.Hash, Draft: draft, Options: r.PushOptions,
	})
	_, mayHaveLanded := errors.AsType[unknownFate](err)
	if r.target != "" && (err == nil || mayHaveLanded) {
		r.result.Unsent = draft.Hash.String()
	}
	if err != nil {
		return git.Hash{}, err
	}
	r.result.Commit = draft.Hash.String()
	r.startFrom(ctx, draft.Hash, w)
	return draft.Hash, nil
}

// prepare writes the message, and asks whether the push may go ahead.
func (r *run) prepare(ctx context.Context, w *work) (err error) {
	lost := r.tried[w.branch]
	r.tried[w.branch] = w
	if err := checkRace(lost, w); err != nil {
		return err
	}
	if r.result.Message, err = r.message(w); err != nil {
		return err
	}
	if r.DryRun || r.BeforePush == nil {
		return nil
	}
	return r.BeforePush(ctx, r.result)
}

// startFrom readies the next run to start from a commit that has w's edits.
func (r *run) startFrom(ctx context.Context, commit git.Hash, w *work) {
	switch {
	case r.direct:
		r.known.checkout = w.applied().root
	case w.branch != "" && !r.Rebuild:
		r.known.branch = w.applied().root
	default:
		return
	}
	_, _ = r.index(ctx, commit, w.branch) // what is not read now, the next run reads itself
}

func (r *run) draft(w *work) (*git.Draft, error) {
	change := git.Change{
		Parent: w.parent, Files: make(map[string][]byte, len(w.edits)),
		Name: cmp.Or(r.AuthorName, "tagtide"), Email: r.AuthorEmail, When: time.Now(), Message: r.result.Message,
	}
	if person := r.OnBehalfOf; person != nil {
		change.CommitterName, change.CommitterEmail = change.Name, change.Email
		change.Name, change.Email = person.Name, person.Address
	}
	for _, e := range w.edits {
		change.Files[e.Path] = e.New
	}
	if r.Signer != nil {
		change.Sign = r.Signer.Sign
	}
	return r.repo.Draft(change)
}

// unknownFate is the failure of a push that may have landed all the same.
type unknownFate struct{ error }

func (e unknownFate) Unwrap() error { return e.error }

// update pushes u. After a failure it asks the reference what happened, since
// servers word a lost race as they like and an answer can get lost.
func (r *run) update(ctx context.Context, u git.Update) error {
	failure := r.repo.Push(ctx, u)
	if !errors.Is(failure, git.ErrSent) {
		return failure
	}
	if ctx.Err() != nil {
		return unknownFate{failure}
	}
	if errors.Is(failure, context.DeadlineExceeded) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, settleTimeout)
		defer cancel()
	}
	refs, err := r.repo.Refs(ctx, u.Ref)
	if err != nil {
		return unknownFate{failure}
	}
	now := refs[u.Ref]
	if now == u.Old {
		return failure
	}
	// After a refusal, the same commit in the branch is another writer's, made in the same second.
	why, _ := reason.Of(failure)
	mayHaveLanded := why.Code != reason.GitPushRefused
	if u.Draft != nil && !now.IsZero() {
		// The draft is in the cache after this only if it is in the branch.
		_, err := r.fetch(ctx, gitremote.Ref{Name: u.Ref})
		isInBranch := now == u.New || err == nil && r.repo.Has(u.New)
		switch {
		case mayHaveLanded && isInBranch:
			return nil
		case mayHaveLanded && err != nil && !errors.Is(err, git.ErrNoRef):
			return unknownFate{failure}
		}
	}
	if now == u.New && (mayHaveLanded || u.Draft == nil) {
		return nil
	}
	return fmt.Errorf("%s of %s: %w", u.Ref, r.repo, git.ErrMoved)
}

// checkRace fails if an update would replace a value that the writer who won the race has just set.
func checkRace(lost, w *work) error {
	if lost == nil {
		return nil
	}
	type site struct{ file, setter string }
	valuesBefore := map[site][]string{}
	for _, e := range w.edits {
		for _, o := range lost.root.outcomesOf(e.Path) {
			valuesBefore[site{o.File, o.Setter}] = append(valuesBefore[site{o.File, o.Setter}], o.Old)
		}
	}
	for _, o := range w.updated {
		if values, wasMarked := valuesBefore[site{o.File, o.Setter}]; wasMarked && !slices.Contains(values, o.Old) {
			return reason.New(reason.MarkedValueRaced, "someone has just set %s:%d to %q", o.File, o.Line, o.Old).
				WithFix("run again, to choose afresh").Err(ErrValueChanged)
		}
	}
	return nil
}
