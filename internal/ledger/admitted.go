package ledger

import (
	"context"
	"slices"

	"github.com/tagtide/tagtide/internal/objects"
)

// maxAdmissions is how many tags are remembered for each policy.
const maxAdmissions = 32

// admissions are tags that stood in Git while a policy admitted them, the latest last.
type admissions struct {
	Tags []string `json:"tags"`
}

func mergeAdmissions(stored, ours admissions) admissions {
	tags := slices.DeleteFunc(stored.Tags, func(tag string) bool { return slices.Contains(ours.Tags, tag) })
	tags = append(tags, ours.Tags...)
	return admissions{tags[max(0, len(tags)-maxAdmissions):]}
}

// NoteAdmitted records that a policy admitted a tag that stood in Git.
func (l *Ledger) NoteAdmitted(ctx context.Context, policy objects.Key, tag string) {
	known, _, _ := l.admissions.Load(ctx, policy) // with the store down, the records are merged once it is back
	if !slices.Contains(known.Tags, tag) {
		l.admissions.Save(policy, mergeAdmissions(known, admissions{[]string{tag}}))
	}
}

// WasAdmitted reports whether that has been recorded.
func (l *Ledger) WasAdmitted(ctx context.Context, policy objects.Key, tag string) (bool, error) {
	known, _, err := l.admissions.Load(ctx, policy)
	return slices.Contains(known.Tags, tag), err
}
