package git

import (
	"context"
	"strings"
)

// DefaultBranch returns the branch that a clone would check out, or "" if the server names none.
func (r *Repo) DefaultBranch(ctx context.Context) (branch string, err error) {
	err = r.talk(ctx, uploadPack, func(s *session) error {
		for _, capability := range s.caps {
			if name, isHead := strings.CutPrefix(capability, "symref=HEAD:"+Heads); isHead {
				branch = name
			}
		}
		return nil
	})
	return branch, err
}
