package storage

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// keyLocks is a mutex for each key. Its zero value is ready for use.
type keyLocks struct {
	mu    sync.Mutex
	inUse map[string]*keyLock
}

type keyLock struct {
	turn *semaphore.Weighted
	// users counts the holder and those who wait.
	users int
}

func (l *keyLocks) lock(ctx context.Context, key string) (unlock func(), err error) {
	shared := l.join(key)
	if shared.turn.Acquire(ctx, 1) != nil {
		l.leave(key)
		return nil, context.Cause(ctx)
	}
	return func() {
		shared.turn.Release(1)
		l.leave(key)
	}, nil
}

func (l *keyLocks) join(key string) *keyLock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inUse == nil {
		l.inUse = map[string]*keyLock{}
	}
	if l.inUse[key] == nil {
		l.inUse[key] = &keyLock{turn: semaphore.NewWeighted(1)}
	}
	l.inUse[key].users++
	return l.inUse[key]
}

func (l *keyLocks) leave(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inUse[key].users--
	if l.inUse[key].users == 0 {
		delete(l.inUse, key)
	}
}
