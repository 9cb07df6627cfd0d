package gitops

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
)

// folder is a folder's listing.
type folder struct {
	manifests, folders []string
	// links holds the links to folders, which are not followed.
	links []string
	// kustomization is the path of its kustomization file, if it has one.
	kustomization string
	// templates is the path of its templates, if it is a Helm chart.
	templates string
}

func (t *tree) list(dir string) *folder {
	if f, ok := t.folders[dir]; ok {
		return f
	}
	f := &folder{}
	t.folders[dir] = f
	entries, err := t.Disk.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.manifests = []string{dir} // Reading it reports the error.
	}
	isChart := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "Chart.yaml" })
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(dir, name)
		isLink := entry.Type() == fs.ModeSymlink
		isFolder := entry.IsDir() || isLink && isDir(t.Disk, path)
		switch {
		case isFolder && isHidden(name):
		case isFolder && isChart && name == "templates":
			f.templates = path
		case isFolder && isLink && !t.isMountedFolder(path):
			f.links = append(f.links, path)
		case isFolder:
			f.folders = append(f.folders, path)
		case IsKustomizationFile(name):
			f.kustomization = path
		case isManifest(name) && (isLink || entry.Type().IsRegular()):
			f.manifests = append(f.manifests, path)
		}
	}
	return f
}

func isHidden(folder string) bool { return folder[0] == '.' || folder == "lost+found" }

// isMountedFolder reports whether a link is one that the kubelet makes for a
// folder of a ConfigMap. Other links to folders would lead out, or to repeats.
func (t *tree) isMountedFolder(link string) bool {
	target, _ := t.Disk.Readlink(link)
	return strings.HasPrefix(target, "..data/") && isDir(t.Disk, link)
}

// IsKustomizationFile reports whether a file has one of the names that kustomize looks for.
func IsKustomizationFile(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

// isManifest leaves out Emacs's locks and macOS's resource forks.
func isManifest(name string) bool {
	if strings.HasPrefix(name, ".#") || strings.HasPrefix(name, "._") {
		return false
	}
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, string(filepath.Separator)))
	return ok && (rest == "" || rest[0] == filepath.Separator)
}

// ancestors lists dir and the folders above it, nearest first, up to last or the top.
func ancestors(dir, last string) []string {
	dirs := []string{dir}
	for dir != last && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}

// isWithinAny reports whether path is one of dirs or lies below one.
func isWithinAny(path string, dirs map[string]bool) bool {
	return slices.ContainsFunc(ancestors(path, ""), func(dir string) bool { return dirs[dir] })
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
