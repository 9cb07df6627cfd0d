package gitops

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// ownFolder holds the objects that tagtide init writes, outside any kustomization.
const ownFolder = ".tagtide"

// tree is one of the paths to load, and all that has been read for it. Its own
// paths are absolute.
type tree struct {
	*Options
	// given is the path as the user wrote it, and top is where that leads: a
	// folder, a file, or "" for a stream.
	given, top string
	// root is what Flux Kustomizations' paths start from.
	root string
	// checkout is the Git work tree around top, if any. Builds do not leave it.
	checkout string
	// under holds the files in top.
	under    []*file
	pointed  []pointer
	clusters []string

	folders        map[string]*folder
	files          map[string]*file
	kustomizations map[string]*kustomization
	builds         map[string]*build
	// touched holds the other files that builds read or missed.
	touched map[string]bool
	weights map[*kustomization]weight

	keeping sync.Mutex
	kept    weight
}

func (r *Loader) openTree(given string) (*tree, error) {
	t := &tree{
		Options: &r.Options, given: given,
		folders: map[string]*folder{}, files: map[string]*file{}, touched: map[string]bool{},
		kustomizations: map[string]*kustomization{}, builds: map[string]*build{}, weights: map[*kustomization]weight{},
	}
	if given == "-" {
		t.given = "standard input"
		return t, r.readStream(t, func() (io.ReadCloser, error) { return io.NopCloser(r.Stdin), nil })
	}
	info, err := os.Stat(given)
	if err != nil {
		return nil, fmt.Errorf("cannot read objects: %w", err)
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return t, r.readStream(t, func() (io.ReadCloser, error) { return os.Open(given) })
	}
	if IsKustomizationFile(given) {
		t.given = filepath.Dir(given)
	}
	if t.top, err = filepath.Abs(t.given); err == nil {
		t.top, err = filepath.EvalSymlinks(t.top)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read objects: %w", err)
	}
	t.checkout = checkout.Root(t.top)
	if !isDir(t.top) {
		t.under = t.read(t.top)
		t.root = t.findRoot(filepath.Dir(t.top))
		return t, nil
	}
	t.under = t.read(t.manifestsUnder(t.top)...)
	if err := t.keep(weight{}); err != nil {
		return nil, err
	}
	t.root = t.findRoot(t.top)
	if t.clusters = t.findClusters(); IsKustomizationFile(given) {
		t.clusters = []string{t.top}
	}
	return t, nil
}

func (r *Loader) readStream(t *tree, open func() (io.ReadCloser, error)) error {
	name := t.given
	data, ok := r.streams[name]
	if !ok {
		stream, err := open()
		if err == nil {
			defer stream.Close()
			data, err = readAll(stream, maxFileBytes)
		}
		if err != nil {
			return fmt.Errorf("cannot read objects from %s: %w", name, err)
		}
		r.streams[name] = data
	}
	t.under = []*file{{path: name, name: name}}
	t.parse(t.under[0], asText(data), false)
	return nil
}

// name spells a path the way the user would.
func (t *tree) name(path string) string {
	rel, _ := filepath.Rel(t.top, path) // Both are absolute.
	return filepath.Join(t.given, rel)
}

// folder is a folder's listing.
type folder struct {
	manifests, folders []string
	// kustomization is the path of its kustomization file, if it has one.
	kustomization string
}

func (t *tree) list(dir string) *folder {
	if f, ok := t.folders[dir]; ok {
		return f
	}
	f := &folder{}
	t.folders[dir] = f
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.manifests = []string{dir} // Reading it reports the error.
	}
	isChart := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "Chart.yaml" })
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		switch {
		case entry.IsDir() || entry.Type() == fs.ModeSymlink && isMountedFolder(path):
			if name[0] != '.' && name != "lost+found" && (!isChart || name != "templates") {
				f.folders = append(f.folders, path)
			}
		case IsKustomizationFile(name):
			f.kustomization = path
		case isManifest(name) && entry.Type()&^fs.ModeSymlink == 0:
			f.manifests = append(f.manifests, path)
		}
	}
	return f
}

// isMountedFolder reports whether a link is one that the kubelet makes for a
// folder of a ConfigMap. Other links to folders would lead out, or to repeats.
func isMountedFolder(link string) bool {
	target, _ := os.Readlink(link)
	return strings.HasPrefix(target, "..data/") && isDir(link)
}

// IsKustomizationFile reports whether a file has one of the names that kustomize looks for.
func IsKustomizationFile(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

// isManifest leaves out Emacs's locks and macOS's resource forks.
func isManifest(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	return (ext == ".yaml" || ext == ".yml" || ext == ".json") && !strings.HasPrefix(name, ".#") && !strings.HasPrefix(name, "._")
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, string(filepath.Separator)))
	return ok && (rest == "" || rest[0] == filepath.Separator)
}

// foldersUnder returns dir and all folders below it, parents first.
func (t *tree) foldersUnder(dir string) []string {
	dirs := []string{dir}
	for i := 0; i < len(dirs); i++ {
		dirs = append(dirs, t.list(dirs[i]).folders...)
	}
	return dirs
}

func (t *tree) manifestsUnder(dir string) []string {
	var paths []string
	for _, d := range t.foldersUnder(dir) {
		paths = append(paths, t.list(d).manifests...)
	}
	return paths
}

// read returns files, parsing those that are new.
func (t *tree) read(paths ...string) []*file {
	files := make([]*file, len(paths))
	var fresh []*file
	for i, path := range paths {
		if t.files[path] == nil {
			t.files[path] = &file{path: path, name: t.name(path)}
			fresh = append(fresh, t.files[path])
		}
		files[i] = t.files[path]
	}
	inParallel(len(fresh), runtime.GOMAXPROCS(0), func(i int) { t.load(fresh[i], false) })
	return files
}

func (t *tree) load(f *file, all bool) {
	data, err := readFile(f.path, maxFileBytes)
	if err == nil {
		t.parse(f, asText(data), all)
		return
	}
	why := reason.New(reason.ObjectsUnreadable, "cannot be read: %v", errors.Unwrap(err))
	switch isTooLarge := errors.Is(err, tooLarge(maxFileBytes)); {
	case errors.Is(err, fs.ErrNotExist), isTooLarge && holdsNoObject(f.path):
		return // Neither a dangling link nor a data set hides an object.
	case isTooLarge:
		why.Code, why.Fix = reason.FileTooLarge, "split it"
	}
	f.faults = []fault{{Problem: Problem{objects.Origin{File: f.name}, why}, mayHideGate: true}}
}

func asText(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // It replaces what it cannot decode.
	return text
}

// parse fills f. With all, it keeps the kinds that do not matter too.
func (t *tree) parse(f *file, data []byte, all bool) {
	const chunksPerWorker = 64
	chunks := split(data)
	mentionsUs := bytes.Contains(data, []byte(ownGroup))
	parts := make([]file, len(chunks))
	inParallel(len(chunks), min(runtime.GOMAXPROCS(0), 1+len(chunks)/chunksPerWorker), func(i int) {
		if t.keep(weight{}) != nil {
			return // The load fails.
		}
		parts[i] = file{path: f.path, name: f.name}
		parts[i].parseChunk(chunks[i], mentionsUs, all, func(d *document, node *yaml.Node) {
			if d.isObject() && !all {
				d.plain = new(item{document: d}.decode(node, variables{values: t.Vars}, t.Namespace))
			}
		})
		if n := len(parts[i].documents); n > 0 && !all {
			_ = t.keep(weight{n, len(chunks[i].text)}) // The load asks again.
		}
	})
	f.size = len(data)
	for _, part := range parts {
		f.documents = append(f.documents, part.documents...)
		f.faults = append(f.faults, part.faults...)
	}
}

// inParallel calls do for each number below n, and waits.
func inParallel(n, workers int, do func(int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
			do(i - 1)
		}
	}
	var wg sync.WaitGroup
	for range min(n, workers) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}
