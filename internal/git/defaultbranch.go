package git

import (
	"context"
	"strings"
)

// DefaultBranch returns the branch that a clone would check out, or "" if the server names none.
func (r *Repo) DefaultBranch(ctx context.Context) (branch string, err error) {
	err = r.talk(ctx, func(s *session) error {
		_, err := r.list(s, "HEAD")
		return err
	})
	if name, isBranch := strings.CutPrefix(r.listed.head, Heads); isBranch && err == nil {
		branch = name
	}
	return branch, err
}
