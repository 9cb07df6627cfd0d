package app

import (
	"context"
	"sync"

	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
)

type confirmFunc = func(context.Context, commits.Report) error

// confirmOnce asks one question at a time, and remembers in the store each
// remote branch that the user has let tagtide push to.
func confirmOnce(keeper *state.Keeper, ask confirmFunc) confirmFunc {
	if ask == nil {
		return nil
	}
	var turn sync.Mutex
	allowed := state.NewTable[bool](keeper, "confirmed")
	return func(ctx context.Context, r commits.Report) error {
		turn.Lock()
		defer turn.Unlock()
		key := objects.Key{Kind: "GitBranch", Namespace: r.URL, Name: r.Branch}
		// With the store down, the user is asked again.
		if yes, _, _ := allowed.Load(ctx, key); yes {
			return nil
		}
		if err := ask(ctx, r); err != nil {
			return err
		}
		allowed.Save(key, true)
		return nil
	}
}
