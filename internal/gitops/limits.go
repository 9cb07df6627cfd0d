package gitops

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tagtide/tagtide/internal/support/yamltext"
)

const (
	maxFileBytes = 64 << 20
	// maxDocumentBytes bounds what is parsed in one piece, which takes twenty times as much memory.
	maxDocumentBytes = 16 << 20
	// maxObjects and maxTextBytes bound a [weight].
	maxObjects   = 100_000
	maxTextBytes = 128 << 20
	// maxApplications bounds the Flux Kustomizations of a cluster, each of which may need a build.
	maxApplications = 10_000
)

// tooLarge is the limit, in bytes, that an input has passed.
type tooLarge int

func (limit tooLarge) Error() string {
	return fmt.Sprintf("it is larger than the limit of %d MiB", limit>>20)
}

func readAll(r io.Reader, limit tooLarge) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(data) > int(limit) {
		return nil, limit
	}
	return data, err
}

// readFile refuses pipes and devices, to which a link may lead: they need never end.
func readFile(path string, limit tooLarge) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() && !info.IsDir():
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("it is not a regular file")}
	case info.Size() > int64(limit):
		return nil, &fs.PathError{Op: "read", Path: path, Err: limit}
	}
	return os.ReadFile(path)
}

// readForKustomize reads a file that kustomize will parse, with no limits of its own.
func readForKustomize(path string) ([]byte, error) {
	data, err := readFile(path, maxDocumentBytes)
	if err != nil {
		return nil, err
	}
	return data, checkAliases(asText(data))
}

func checkAliases(text []byte) error {
	for _, c := range split(text) {
		if err := yamltext.CheckAliases(c.text); err != nil {
			return err
		}
	}
	return nil
}

// holdsNoObject streams a file that is too large, so that a data set in the repository stops nothing.
func holdsNoObject(path string) bool {
	const window, overlap = 1 << 20, 1 << 10
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	text := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), window)
	for {
		part, err := text.Peek(window)
		if c := (chunk{text: part}); c.mayMatter() || c.has(ownGroup) {
			return false
		} else if err != nil {
			return errors.Is(err, io.EOF)
		}
		_, _ = text.Discard(window - overlap) // They are buffered.
	}
}

// weight is how much a path, a build or a cluster holds.
type weight struct{ objects, bytes int }

// add stops just past the limits, so that no sum overflows.
func (w *weight) add(more weight) {
	w.objects, w.bytes = min(w.objects+more.objects, maxObjects+1), min(w.bytes+more.bytes, maxTextBytes+1)
}

// excess names the limit that w has passed, if any.
func (w weight) excess() error {
	switch {
	case w.objects > maxObjects:
		return fmt.Errorf("more than the limit of %d objects", maxObjects)
	case w.bytes > maxTextBytes:
		return fmt.Errorf("more than the limit of %d MiB of objects", maxTextBytes>>20)
	}
	return nil
}

// keep counts what the tree holds on to, and fails once that is too much.
func (t *tree) keep(more weight) error {
	t.keeping.Lock()
	defer t.keeping.Unlock()
	t.kept.add(more)
	if err := t.kept.excess(); err != nil {
		return fmt.Errorf("%s holds %w; name a part of it", t.given, err)
	}
	return nil
}

// weigh counts a folder as often as it is included, as a build would: thirty
// folders that each include the next one twice make a billion.
func (t *tree) weigh(k *kustomization) weight {
	if w, ok := t.weights[k]; ok {
		return w
	}
	t.weights[k] = weight{} // What a folder that includes itself finds.
	w, paths := weight{objects: 1}, slices.Clone(k.patches)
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
		w.add(weight{len(f.documents), f.size})
	}
	t.weights[k] = w
	return w
}
