package git

import (
	"path/filepath"
	"sync"
)

// shared holds the caches that several parts of this process have open, by directory.
// A directory is locked for one cache, so a second there would download everything again.
var shared = struct {
	sync.Mutex
	byDir map[string]*Cache
	users map[*Cache]int
}{byDir: map[string]*Cache{}, users: map[*Cache]int{}}

// SharedCache is like [NewCache], but all who name one directory get one cache. Each must
// close it, and the last to do so ends it. A temporary cache is never shared.
func SharedCache(dir string) *Cache {
	if dir == "" {
		return NewCache("")
	}
	dir = filepath.Clean(dir)
	shared.Lock()
	defer shared.Unlock()
	if shared.byDir[dir] == nil {
		shared.byDir[dir] = NewCache(dir)
	}
	c := shared.byDir[dir]
	shared.users[c]++
	return c
}

// release ends one user's share, and reports whether no other is left.
func (c *Cache) release() bool {
	shared.Lock()
	defer shared.Unlock()
	switch shared.users[c] {
	case 0:
		return true
	case 1:
		delete(shared.users, c)
		delete(shared.byDir, c.dir)
		return true
	}
	shared.users[c]--
	return false
}
