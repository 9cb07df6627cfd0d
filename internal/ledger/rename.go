package ledger

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/git"
)

// A snapshot is one content of a file. Many places may ask about it, and it is read once for all.
type snapshot struct {
	fileContent
	mentions map[string]bool
	values   values
}

// A crossing holds what the cursors share while they pass one commit.
type crossing struct {
	*Reader
	commit    *commit
	snapshots map[fileContent]*snapshot
	// These list the commit's deleted files. Each is nil until it is asked for.
	deletedByContent map[git.Hash][]*edit
	deletedByMention map[string][]*edit
}

type fileContent struct {
	path string
	blob git.Hash
}

func (x *crossing) snapshot(ctx context.Context, path string, blob git.Hash) (*snapshot, error) {
	file := fileContent{path, blob}
	if known := x.snapshots[file]; known != nil {
		return known, nil
	}
	data, err := x.content(ctx, blob)
	if err != nil {
		return nil, err
	}
	s := &snapshot{fileContent: file, mentions: mentionsIn(data), values: valuesIn(marker.Scan(path, data))}
	if x.snapshots == nil {
		x.snapshots = map[fileContent]*snapshot{}
	}
	x.snapshots[file] = s
	return s, nil
}

// formerFile returns what a place's file was before an edit. For a file that is new, that
// is a deleted one that names the place's policy: one with the same content if there is
// any, and among several the one whose name is most alike. With none, it is empty.
func (x *crossing) formerFile(ctx context.Context, place Place, e *edit) (*snapshot, error) {
	if !e.old.IsZero() {
		return x.snapshot(ctx, e.path, e.old)
	}
	candidates := x.deletedWithContent(e.new)
	if candidates == nil {
		var err error
		candidates, err = x.deletedWithMention(ctx, mentionOf(place.Policy))
		if err != nil {
			return nil, err
		}
	}
	if candidates == nil {
		return &snapshot{}, nil
	}
	likeliest := slices.MinFunc(candidates, func(a, b *edit) int {
		return cmp.Or(likeness(b.path, e.path)-likeness(a.path, e.path), strings.Compare(a.path, b.path))
	})
	return x.snapshot(ctx, likeliest.path, likeliest.old)
}

func (x *crossing) deleted() []*edit {
	var deleted []*edit
	for _, e := range x.commit.edits {
		if !e.old.IsZero() && e.new.IsZero() {
			deleted = append(deleted, e)
		}
	}
	return deleted
}

func (x *crossing) deletedWithContent(blob git.Hash) []*edit {
	if x.deletedByContent == nil {
		x.deletedByContent = map[git.Hash][]*edit{}
		for _, e := range x.deleted() {
			x.deletedByContent[e.old] = append(x.deletedByContent[e.old], e)
		}
	}
	return x.deletedByContent[blob]
}

func (x *crossing) deletedWithMention(ctx context.Context, mention string) ([]*edit, error) {
	if x.deletedByMention != nil {
		return x.deletedByMention[mention], nil
	}
	deleted := x.deleted()
	if err := x.need(ctx, deleted); err != nil {
		return nil, err
	}
	x.deletedByMention = map[string][]*edit{}
	for _, e := range deleted {
		data, err := x.content(ctx, e.old)
		if err != nil {
			return nil, err
		}
		for name := range mentionsIn(data) {
			x.deletedByMention[name] = append(x.deletedByMention[name], e)
		}
	}
	return x.deletedByMention[mention], nil
}

// likeness counts the bytes that two paths share at their start and at their end.
func likeness(a, b string) int {
	head, tail := sharedEnds(a, b)
	return head + tail
}
