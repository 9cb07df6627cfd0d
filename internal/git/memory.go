package git

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"
)

const (
	// ownBytes is what each use of a repository may hold without asking.
	ownBytes = 2 << 20
	// sharedBytes is what all uses in the process may hold beyond that.
	sharedBytes = 64 << 20
)

var (
	sharedMemory = semaphore.NewWeighted(sharedBytes)
	// overdraft lets one use at a time go past sharedMemory, as far as its
	// limits allow. That use waits for no other, so none waits for ever.
	overdraft = semaphore.NewWeighted(1)

	errMemoryBusy = errors.New("other large repositories were using the memory that it needs")
)

// allowance counts the memory that one use of a repository holds for lists,
// indexes and whole objects. It keeps its share until the use ends, since the
// caller may hold on to what it has read.
type allowance struct {
	used      int64
	share     int64 // of sharedMemory
	overdrawn bool
}

// take counts n more bytes, and waits if the process has none to spare.
func (a *allowance) take(ctx context.Context, n int64) error {
	a.used += n
	lacking := a.used - ownBytes - a.share
	if lacking <= 0 || a.overdrawn {
		return nil
	}
	if sharedMemory.TryAcquire(lacking) {
		a.share += lacking
		return nil
	}
	if err := overdraft.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("%w: %w", errMemoryBusy, context.Cause(ctx))
	}
	a.overdrawn = true
	return nil
}

// giveBack lets this use spend n bytes on something else.
func (a *allowance) giveBack(n int64) { a.used -= n }

// release ends the use.
func (a *allowance) release() {
	sharedMemory.Release(a.share)
	if a.overdrawn {
		overdraft.Release(1)
	}
	*a = allowance{}
}
