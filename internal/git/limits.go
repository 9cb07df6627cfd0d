package git

import (
	"fmt"

	"github.com/tagtide/tagtide/reason"
)

// maxListBytes bounds a server's list of references: about a million of them.
const maxListBytes = 64 << 20

// maxReportBytes bounds the answer to a push, which names one reference.
const maxReportBytes = 1 << 20

var errEndlessList = fmt.Errorf("the list of references passes the limit of %d MiB", maxListBytes>>20)

// Limits bound one fetch. Zero is no limit.
type Limits struct {
	Download int64
	// Unpacked bounds the sum of the objects' sizes, with deltas applied.
	Unpacked int64
	// Files is the most that a commit is expected to hold.
	Files int
}

// objectBytes bounds one object, since a delta and its base are held in memory.
func (l Limits) objectBytes() int64 { return max(256<<20, l.Unpacked/16) }

// objects bounds a pack's objects, of which each takes memory. A pack may hold history too.
func (l Limits) objects() int64 { return max(1_000_000, 4*int64(l.Files)) }

// TooLarge returns the error for a repository that passes a limit, which flag raises.
func (r *Repo) TooLarge(limit int64, unit, flag string) error {
	return reason.New(reason.GitTooLarge, "%s passes the limit of %d %s", r, limit, unit).
		WithFix("make it smaller, or raise %s", flag).Err(ErrTooLarge)
}
