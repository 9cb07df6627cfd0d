package automation

import (
	"context"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/replace"
	"github.com/tagtide/tagtide/reason"
)

// Memo remembers the files that a run left with nothing to change. A run that is
// given it does not ask about them again while their content is the same, so its
// cost follows the change. It is never modified, and its zero value is empty.
type Memo struct {
	path  string
	looks []*look // in the order of their paths
}

// Without returns m less the files that name a policy whose decision may have changed.
func (m Memo) Without(changed func(kind marker.Kind, namespace, policy string) bool) Memo {
	m.looks = slices.DeleteFunc(slices.Clone(m.looks), func(l *look) bool {
		for i := range l.outcomes {
			if o := &l.outcomes[i]; changed(o.Kind, o.Namespace, o.Policy) {
				return true
			}
		}
		return false
	})
	return m
}

// look is what becomes of the markers of one file. It is never modified.
type look struct {
	path     string
	blob     git.Hash
	outcomes []marker.Outcome
	// settled says that the same decisions on the same blob would change nothing.
	settled bool
}

// work is the job's edits on top of one commit.
type work struct {
	parent git.Hash
	// branch holds parent. It is empty for the checkout.
	branch string
	// looks covers every file that has markers.
	looks   []*look
	updated []marker.Outcome
	edits   []replace.File
	moves   []move
}

func (w *work) outcomes() []marker.Outcome {
	count := 0
	for _, l := range w.looks {
		count += len(l.outcomes)
	}
	all := make([]marker.Outcome, 0, count)
	for _, l := range w.looks {
		all = append(all, l.outcomes...)
	}
	return all
}

// applied returns w as it looks from a commit that has its edits.
func (w *work) applied() *work {
	edited := make(map[string][]byte, len(w.edits))
	for _, e := range w.edits {
		edited[e.Path] = e.New
	}
	done := &work{looks: slices.Clone(w.looks)}
	for at, l := range done.looks {
		if l.settled || edited[l.path] == nil {
			continue
		}
		l = &look{path: l.path, blob: plumbing.ComputeHash(plumbing.BlobObject, edited[l.path]), outcomes: slices.Clone(l.outcomes), settled: true}
		for i := range l.outcomes {
			// A reason may speak of the old value.
			o := &l.outcomes[i]
			if l.settled = l.settled && o.Code == ""; o.State == marker.Updated {
				o.State, o.Old = marker.Current, o.New
			}
		}
		done.looks[at] = l
	}
	return done
}

func (r *run) remember(w *work) {
	r.Memo = Memo{r.path, slices.DeleteFunc(slices.Clone(w.looks), func(l *look) bool { return !l.settled })}
}

// edit applies the job's decisions to a commit of branch, which is empty for the checkout.
func (r *run) edit(ctx context.Context, commit git.Hash, branch string) (*work, error) {
	root, err := r.index(ctx, commit, branch)
	if err != nil {
		return nil, err
	}
	if _, ok := root.find(r.path); !ok {
		return nil, reason.New(reason.NoSuchUpdatePath, "update.path %q is not in %s at commit %.7s", r.Path, r.repo, commit).
			WithFix("give a path from the repository's root that passes through no symbolic link or submodule").Err(nil)
	}
	if r.Memo.path != r.path {
		r.Memo = Memo{}
	}
	for {
		w := &work{parent: commit, branch: branch, looks: make([]*look, 0, len(r.Memo.looks)+1)}
		if err := r.lookAtAll(ctx, root, w); err != nil {
			return nil, err
		}
		// A policy that moves in one file must move in all, whatever the memo says of it.
		type policy struct {
			kind            marker.Kind
			namespace, name string
		}
		moving, remembered := map[policy]bool{}, len(r.Memo.looks)
		for _, m := range w.moves {
			moving[policy{m.Kind, m.Namespace, m.Policy}] = true
		}
		r.Memo = r.Memo.Without(func(kind marker.Kind, namespace, name string) bool { return moving[policy{kind, namespace, name}] })
		if len(r.Memo.looks) == remembered {
			r.remember(w)
			return w, nil
		}
	}
}

// lookAtAll fills w, from the memo where it can.
func (r *run) lookAtAll(ctx context.Context, root *directory, w *work) error {
	outside := marker.Decision{State: marker.Dead, Reason: reason.New(reason.OutsideUpdatePath, "the file is outside update.path %q", r.Path).
		WithFix("widen update.path or move the file")}
	read := func(path string) ([]byte, error) { return root.read(r.repo, path) }
	known := r.Memo.looks
	return root.eachFile(func(f *marker.File, blob git.Hash) error {
		// Git's order of trees is that of the whole paths.
		for len(known) > 0 && known[0].path < f.Path {
			known = known[1:]
		}
		if len(known) > 0 && known[0].blob == blob && known[0].path == f.Path {
			w.looks, known = append(w.looks, known[0]), known[1:]
			return nil
		}
		decide := func(g marker.Group) marker.Decision { return r.Decide(ctx, f.Path, g) }
		if rest, ok := strings.CutPrefix(f.Path, r.path); r.path != "" && (!ok || rest != "" && rest[0] != '/') {
			decide = func(marker.Group) marker.Decision { return outside }
		}
		c, err := editFile(f, decide, read)
		// A lock file can be mended while its chart stays the same.
		settled := len(c.edits) == 0 && !slices.ContainsFunc(c.outcomes, func(o marker.Outcome) bool { return o.Code == reason.ChartLockStale })
		w.looks = append(w.looks, &look{f.Path, blob, c.outcomes, settled})
		w.updated, w.edits, w.moves = append(w.updated, updatedIn(c.outcomes)...), append(w.edits, c.edits...), append(w.moves, c.moves...)
		return err
	})
}
