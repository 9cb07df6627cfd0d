package gitops

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/semaphore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

const (
	maxFileBytes = 64 << 20
	// maxDocumentBytes bounds what is parsed in one piece, as [yamltext.MaxEntries] does.
	maxDocumentBytes = 16 << 20
	// maxObjects, maxTextBytes and maxEntries bound a [weight].
	maxObjects   = 100_000
	maxTextBytes = 128 << 20
	maxEntries   = 5_000_000
	// listedFactor is how much more an entry weighs in a List, whose items are kept parsed.
	listedFactor = 4
	// maxApplications bounds the Flux Kustomizations of a cluster, each of which may need a build.
	maxApplications = 10_000
	// maxIgnoreBytes bounds a .sourceignore file, as it does in an artifact.
	maxIgnoreBytes = 1 << 20
	// maxFaults bounds what is said about one object.
	maxFaults = 20
)

// tooLarge is the limit, in bytes, that an input has passed.
type tooLarge int

func (limit tooLarge) Error() string {
	return fmt.Sprintf("it is larger than the limit of %d MiB", limit>>20)
}

// What all cores together read and parse at one time is what one file or document may take.
var (
	readingBytes   = newAllowance(maxFileBytes)
	parsingEntries = newAllowance(yamltext.MaxEntries)
)

// allowance is an amount that goroutines share.
type allowance struct {
	size int64
	free *semaphore.Weighted
}

func newAllowance(size int64) allowance { return allowance{size, semaphore.NewWeighted(size)} }

// hold waits until so much is free, or all of it.
func (a allowance) hold(amount int64) (release func()) {
	amount = min(amount, a.size)
	_ = a.free.Acquire(context.Background(), amount) // That context never ends.
	return func() { a.free.Release(amount) }
}

func readAll(r io.Reader, limit tooLarge) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(data) > int(limit) {
		return nil, limit
	}
	return data, err
}

// readFile refuses pipes and devices, to which a link may lead: they need never end.
func readFile(disk Disk, path string, limit tooLarge) ([]byte, error) {
	info, err := disk.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() && !info.IsDir():
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("it is not a regular file")}
	case info.Size() > int64(limit):
		return nil, &fs.PathError{Op: "read", Path: path, Err: limit}
	}
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err = content.ReadFrom(file)
	return content.Bytes(), err
}

// checkDocuments refuses a text if one of its documents would take too much memory to decode.
func checkDocuments(text []byte) error {
	for c := range split(text) {
		if err := yamltext.CheckAliases(c.text); err != nil {
			return err
		}
	}
	return nil
}

// holdsNoObject streams a file that is too large, so that a data set in the repository stops nothing.
func holdsNoObject(disk Disk, path string) bool {
	const window, overlap = 1 << 20, 1 << 10
	file, err := disk.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	text := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), window)
	for {
		part, err := text.Peek(window)
		c := chunk{text: part}
		if !isText(part) || c.mayMatter() || c.has(ownGroup) {
			return false
		}
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		_, _ = text.Discard(window - overlap) // They are buffered.
	}
}

// weight is how much a path, a build or a cluster holds. Entries are keys and list entries.
type weight struct{ objects, bytes, entries int }

// add stops just past the limits, so that no sum overflows.
func (w *weight) add(more weight) {
	w.objects = min(w.objects+more.objects, maxObjects+1)
	w.bytes = min(w.bytes+more.bytes, maxTextBytes+1)
	w.entries = min(w.entries+more.entries, maxEntries+1)
}

// excess names the limit that w has passed, if any.
func (w weight) excess() error {
	switch {
	case w.objects > maxObjects:
		return fmt.Errorf("more than the limit of %d objects", maxObjects)
	case w.bytes > maxTextBytes:
		return fmt.Errorf("more than the limit of %d MiB of objects", maxTextBytes>>20)
	case w.entries > maxEntries:
		return fmt.Errorf("more than the limit of %d keys and list entries", maxEntries)
	}
	return nil
}

// weighNode weighs an object that has no text of its own.
func weighNode(node *yaml.Node) weight {
	w := weight{objects: 1}
	var visit func(*yaml.Node)
	visit = func(n *yaml.Node) {
		n = yamltext.Get(n)
		w.bytes += len(n.Value)
		if n.Kind == yaml.MappingNode {
			w.entries += len(n.Content) / 2
		} else {
			w.entries += len(n.Content)
		}
		for _, child := range n.Content {
			visit(child)
		}
	}
	visit(node)
	return w
}

// keep counts what the tree holds on to.
func (t *tree) keep(more weight) {
	t.keeping.Lock()
	defer t.keeping.Unlock()
	t.kept.add(more)
}

// stopped says why the load cannot go on, if so: it was cancelled, or the tree holds too much.
func (t *tree) stopped() error {
	t.keeping.Lock()
	defer t.keeping.Unlock()
	if err := t.kept.excess(); err != nil {
		return fmt.Errorf("%s holds %w; name a part of it", t.given, err)
	}
	return t.ctx.Err()
}

// weigh counts a folder as often as it is included, as a build would: thirty
// folders that each include the next one twice make a billion.
func (t *tree) weigh(k *kustomization) weight {
	if w, ok := t.weights[k]; ok {
		return w
	}
	t.weights[k] = weight{} // What a folder that includes itself finds.
	w := weight{objects: 1}
	paths := slices.Clone(k.patches)
	for _, ref := range slices.Concat(k.resources, k.components) {
		switch {
		case ref.err != nil:
			w.add(weight{objects: 1})
		case ref.isDir:
			w.add(t.weigh(t.kustomization(ref.path)))
		default:
			paths = append(paths, ref.path)
		}
	}
	for _, f := range t.read(paths...) {
		w.add(weight{objects: len(f.documents), bytes: f.size})
	}
	t.weights[k] = w
	return w
}
