package git

import (
	"fmt"
	"math"

	"github.com/tagtide/tagtide/reason"
)

const (
	// maxListBytes bounds a server's list of references: about a million of them.
	maxListBytes = 64 << 20
	// maxReportBytes bounds the answer to a push, which names one reference.
	maxReportBytes = 1 << 20
	// minObjectLimit is how many objects a pack may hold, however low [Limits] are.
	minObjectLimit = 1_000_000
)

var errEndlessList = fmt.Errorf("the list of references passes the limit of %d MiB", maxListBytes>>20)

// Limits bound one fetch. Zero is no limit.
type Limits struct {
	Download int64
	// Unpacked bounds the sum of the objects' sizes, with deltas applied.
	Unpacked int64
	// Files is the most that a commit is expected to hold.
	Files int

	// downloaded is what earlier requests of the same fetch have used of Download.
	downloaded int64
}

// objectBytes bounds one object, since a delta's base and its result may both be put on disk.
func (l Limits) objectBytes() int64 { return max(256<<20, l.Unpacked/16) }

// wholeBytes bounds an object that is read into memory, such as a commit or a directory's list.
func (l Limits) wholeBytes() int64 { return max(32<<20, 128*int64(l.Files)) }

// objects bounds a pack's objects, of which each takes memory. A pack may hold history too.
func (l Limits) objects() int64 {
	const most = math.MaxInt32 / 2 // each has a number, and so has each base that a thin pack lacks
	if l.Unpacked == 0 {
		return most
	}
	return min(most, max(minObjectLimit, 4*int64(l.Files)))
}

// TooLarge returns the error for a repository that passes a limit, which flag raises.
func (r *Repo) TooLarge(limit int64, unit, flag string) error {
	return reason.New(reason.GitTooLarge, "%s passes the limit of %d %s", r, limit, unit).
		WithFix("make it smaller, or raise %s", flag).Err(ErrTooLarge)
}
