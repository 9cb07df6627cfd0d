package files

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/sleep"
)

const (
	mirrorEvery = time.Second
	// mirrorRest keeps a large store from taking more than a twentieth of the time.
	mirrorRest = 20
)

// Mirror hands on the statuses that another process writes, until ctx ends. Call
// it once Watch has given its first change, and while that process runs the objects.
func (d *Door) Mirror(ctx context.Context) {
	var shown *gitops.Set
	seen := map[objects.Key]string{}
	for pause := time.Duration(0); d.records != nil && sleep.For(ctx, pause); {
		// An edited object has been handed on without its status.
		began, set := time.Now(), d.Set()
		if set != shown {
			shown = set
			clear(seen)
		}
		news, err := d.records.News(ctx, seen)
		if err != nil {
			d.log.Debug("the statuses shown may be old", "error", err)
		}
		d.show(set, news)
		pause = max(mirrorEvery, min(mirrorRest*time.Since(began), time.Minute))
	}
}

// show gives the objects of set their stored statuses, unless set is no longer the latest.
func (d *Door) show(set *gitops.Set, records map[objects.Key]record) {
	d.applying.Lock()
	defer d.applying.Unlock()
	if len(records) == 0 || d.Set() != set {
		return
	}
	change := engine.Change{Incomplete: set.Block}
	for _, entry := range set.Entries {
		stored := records[entry.Key]
		if stored.Status == nil {
			continue
		}
		entry.Object = entry.Object.DeepCopyObject().(objects.Object)
		if json.Unmarshal(stored.Status, objects.Common(entry.Object).Status) == nil {
			entry.Object.SetGeneration(d.adopt(entry.Key, stored.specVersion))
			change.Put = append(change.Put, entry)
		}
	}
	d.apply(change)
}

// adopt returns an object's generation. For one spec it takes the writer's, as
// chart versions are made of it and must not change when this process takes over.
func (d *Door) adopt(key objects.Key, stored specVersion) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.versions[key].Spec == stored.Spec {
		d.versions[key] = stored
	}
	delete(d.scans, key)
	return d.versions[key].Generation
}
