package ledger

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/git"
)

// maxMerged is how far each side of a merge is followed in search of their fork.
const maxMerged = 200

// mergeSubject matches what Git calls a merge of a branch, and finds that and the one that it went into.
var mergeSubject = regexp.MustCompile(
	`^Merge (?:branch '|remote-tracking branch '[^/']+/)([^']+)'(?: of \S+)?(?: into (\S+))?`)

// wasMergedAside reports whether a message says that the branch was merged into someone's own commits, as
// "git pull" does. Once that is pushed, the branch's earlier history is behind the second parent.
func (b Branch) wasMergedAside(message string) bool {
	match := mergeSubject.FindStringSubmatch(message)
	if match == nil || match[1] != b.Name {
		return false
	}
	into := match[2]
	isFromFork := into == "'"+b.Name+"'" // as GitLab words it
	isPushBranch := into != b.Name && b.PushPrefix != "" && strings.HasPrefix(strings.Trim(into, "'"), b.PushPrefix)
	return !isFromFork && !isPushBranch
}

// An outline is what the search for a fork needs of a commit.
type outline struct {
	hash, firstParent git.Hash
	isMerge           bool
	// isBump and isCommand go by its trailers.
	isBump, isCommand bool
}

// A side holds the first parents that only one parent of a merge has, the newest first.
type side []outline

func (s side) hasBump() bool { return slices.ContainsFunc(s, func(o outline) bool { return o.isBump }) }

// mainlineOf returns the parent at which the branch stood before a merge, and the other's side.
//
// That is the first parent, unless someone merged the branch into commits of their own and
// pushed the result. The subject usually tells. Whatever it says, the side that has bumps
// must not be passed over where that would hide a person's answer to one of them.
func (r *Reader) mainlineOf(ctx context.Context, merge *commit, message string) (git.Hash, side, error) {
	first, second, err := r.sides(ctx, merge.Parents[0], merge.Parents[1])
	if err != nil {
		return git.Hash{}, nil, err
	}
	isSecond := r.history.branch.wasMergedAside(message)
	switch {
	case first.hasBump() && !second.hasBump():
		isSecond = false
	case second.hasBump() && !first.hasBump() && !isSecond:
		isSecond, err = r.overrulesBump(ctx, second)
	}
	if isSecond {
		return merge.Parents[1], first, err
	}
	return merge.Parents[0], second, err
}

// sides follows two commits' first parents by turns, until one comes to where the other has been.
func (r *Reader) sides(ctx context.Context, first, second git.Hash) (_, _ side, err error) {
	next := [2]git.Hash{first, second}
	var sides [2]side
	positions := [2]map[git.Hash]int{{first: 0}, {second: 0}}
	for step := range 2 * maxMerged {
		own, other := 1-step%2, step%2
		if next[own].IsZero() {
			continue
		}
		o, found, err := r.outline(ctx, next[own])
		if err != nil {
			return nil, nil, err
		}
		next[own] = o.firstParent
		if !found {
			continue
		}
		sides[own] = append(sides[own], o)
		if fork, isShared := positions[other][o.firstParent]; isShared && !o.firstParent.IsZero() {
			sides[other] = sides[other][:fork]
			break
		}
		positions[own][o.firstParent] = len(sides[own])
	}
	return sides[0], sides[1], nil
}

func (r *Reader) outline(ctx context.Context, h git.Hash) (_ outline, found bool, err error) {
	if o, known := r.history.outlines[h]; known {
		return o, true, nil
	}
	c, found, err := r.ancestry.Commit(ctx, h)
	if !found {
		return outline{}, false, err
	}
	o := outline{hash: h, isMerge: len(c.Parents) > 1, isCommand: strings.Contains(c.Message, PersonKey)}
	o.isBump = !o.isCommand && strings.Contains(c.Message, automationKey)
	if len(c.Parents) > 0 {
		o.firstParent = c.Parents[0]
	}
	r.history.outlines[h] = o
	return o, true, nil
}

// overrulesBump reports whether, on one side, a person has changed a place after a bump of it.
func (r *Reader) overrulesBump(ctx context.Context, s side) (bool, error) {
	isPersons := func(o outline) bool { return !o.isBump && !o.isMerge }
	newest := slices.IndexFunc(s, isPersons)
	if newest < 0 || !s[newest:].hasBump() {
		return false, nil
	}
	bumped := map[Place]bool{}
	for _, o := range slices.Backward(s[newest:]) {
		if o.isMerge || isPersons(o) && len(bumped) == 0 {
			continue
		}
		c, err := r.commit(ctx, o.hash)
		if err != nil {
			return false, err
		}
		changes, err := r.allChanges(ctx, c.edits)
		if err != nil {
			return false, err
		}
		for _, change := range changes {
			if o.isBump {
				bumped[change.Place] = true
			} else if bumped[change.Place] {
				return true, nil
			}
		}
	}
	return false, nil
}

// addMergedClaims lets a merge speak with the trailers of the commits that it brings.
func (r *Reader) addMergedClaims(ctx context.Context, merge *commit) error {
	for _, o := range merge.brought {
		// A merge of the base into the branch has none, and may have them behind it.
		if !o.isBump && !o.isCommand && !o.isMerge {
			return nil
		}
		c, _, err := r.ancestry.Commit(ctx, o.hash)
		if err != nil {
			return err
		}
		merge.claims.add(c.Message)
		if o.isCommand {
			return nil
		}
	}
	return nil
}
