package sources

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/storage"
)

// packing numbers the rules by which upstream's content becomes an artifact. Raise
// it when the same content should give other files.
const packing = 2

// namedOmissions is how many omissions a message names.
const namedOmissions = 5

// filter applies links and ignore rules, and notes in v what the tree lacks.
func (c *Controller) filter(
	ctx context.Context, tree *artifacts.Tree, rules string, timeout time.Duration, v *storedVersion,
) error {
	work := startWork(ctx, c.timeout(timeout))
	defer work.stop()
	omissions, err := tree.Filter(work, rules)
	v.LeftOut = append(v.LeftOut, omissions...)
	return err
}

// pack stores a tree.
func (c *Controller) pack(ctx context.Context, tree *artifacts.Tree) (storage.Blob, error) {
	work := startWork(ctx, c.opts.Timeout)
	defer work.stop()
	return c.put(ctx, func(w io.Writer) error { return tree.Pack(work, w) })
}

// lacks returns a clause that names what v leaves out, or "".
func (v *storedVersion) lacks() string {
	if len(v.LeftOut) == 0 {
		return ""
	}
	var names []string
	for _, omission := range v.LeftOut[:min(len(v.LeftOut), namedOmissions)] {
		names = append(names, omission.String())
	}
	if more := len(v.LeftOut) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return "; left out: " + strings.Join(names, ", ")
}

// repack builds the held version again if it was packed by earlier rules, which
// may have lost some of its content. While upstream cannot be read, it stays.
func (j *job) repack(ctx context.Context, s source) (*storedVersion, error) {
	held := j.held
	if held.Packing >= packing || !gainsByRepacking(s) {
		return held, nil
	}
	j.held = nil
	v, err := s.fetch(ctx)
	j.held = held
	if err == nil && v.Revision == held.Revision {
		v.Manifests, v.Searched, v.Since = held.Manifests, held.Searched, held.Since // its signatures stay
	}
	if err == nil || isRefusedContent(err) {
		return v, err
	}
	j.opts.Log.Warn("an artifact that an earlier release packed cannot be checked for lost files yet",
		j.run.Key.Attr(), "error", err)
	return held, nil
}

// gainsByRepacking is false for what is stored as upstream made it, and for a
// chart whose own source has yet to be repacked.
func gainsByRepacking(s source) bool {
	switch s := s.(type) {
	case *ociSource, *gitSource, *bucketSource:
		return true
	case *chartSource:
		return s.source.Key.Kind != objects.HelmRepository && decode(s.artifact).Packing >= packing
	}
	return false
}

// isRefusedContent reports whether upstream answered, and no artifact can be made of that.
func isRefusedContent(err error) bool {
	switch why, _ := reason.Of(err); why.Code {
	case reason.NoSuchLayer, reason.InvalidArchive, reason.UnsafePath, reason.ArtifactTooLarge, reason.InvalidChart:
		return true
	}
	return false
}

// errWorkTimeout ends a step whose content takes too long to process.
var errWorkTimeout = errors.New("timed out while processing the content; raise spec.timeout or --timeout")

// work is a context that ends when a step has computed for too long. Waiting for
// upstream does not count: a download may be long, and ends if it falls silent.
type work struct {
	context.Context
	cancel context.CancelCauseFunc
	// timer is nil if there is no limit.
	timer *time.Timer
	left  time.Duration
	since time.Time
}

// startWork starts the clock. A limit of zero is none.
func startWork(ctx context.Context, limit time.Duration) *work {
	w := &work{left: limit, since: time.Now()}
	w.Context, w.cancel = context.WithCancelCause(ctx)
	if limit > 0 {
		w.timer = time.AfterFunc(limit, func() { w.cancel(errWorkTimeout) })
	}
	return w
}

func (w *work) stop() {
	w.pause()
	w.cancel(nil)
}

func (w *work) pause() {
	if w.timer != nil {
		w.timer.Stop()
		w.left -= time.Since(w.since)
	}
}

func (w *work) resume() {
	if w.timer == nil {
		return
	}
	w.since = time.Now()
	w.timer.Reset(w.left)
	if w.left <= 0 {
		w.cancel(errWorkTimeout)
	}
}

// waitingFor returns a reader during whose reads the clock stands still.
func (w *work) waitingFor(r io.Reader) io.Reader { return &awaited{reader: r, work: w} }

type awaited struct {
	reader io.Reader
	work   *work
}

func (a *awaited) Read(p []byte) (int, error) {
	a.work.pause()
	defer a.work.resume()
	return a.reader.Read(p)
}
