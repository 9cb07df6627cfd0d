package app

import (
	"context"
	"fmt"
	"slices"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// failIfUnsaved fails the policies whose tags wait for an age gate, if the store
// does not take their first-seen times: the next pass would start them again.
func (a *App) failIfUnsaved(ctx context.Context, s *Summary) {
	var waiting []objects.Key
	for _, p := range s.Policies {
		if slices.ContainsFunc(p.Held, func(c policy.Candidate) bool { return c.Code == reason.TooYoung }) {
			waiting = append(waiting, p.Key)
		}
	}
	if len(waiting) == 0 || ctx.Err() != nil {
		return
	}
	if err := bounded(a.keeper.Flush)(); err != nil {
		first, _ := a.Engine.Get(waiting[0])
		err = fmt.Errorf("the age gate cannot open, as first-seen times are not saved: %w", err)
		s.AddFailure(first.Origin, err, waiting...)
	}
}
