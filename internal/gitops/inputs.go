package gitops

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Inputs holds the absolute paths that a load read or missed. A path is true if
// it is a folder that was listed.
type Inputs map[string]bool

// Affects reports whether a change at a path could change the outcome of the load.
func (in Inputs) Affects(path string, wasCreated bool) bool {
	if _, ok := in[path]; ok {
		return true
	}
	name := filepath.Base(path)
	if name == "..data" { // The link that the kubelet swaps.
		return true
	}
	if isListed := in[filepath.Dir(path)]; !isListed {
		return false
	}
	isNewFolder := wasCreated && isDir(path)
	return isManifest(name) || IsKustomizationFile(name) || isNewFolder
}

func (l *Loader) inputs() Inputs {
	inputs := Inputs{}
	for _, given := range l.Paths {
		path, err := filepath.Abs(given)
		if err != nil || given == "-" {
			continue
		}
		// Any folder on the way may be a link that is swapped, as git-sync does.
		for _, step := range ancestors(path, "") {
			if step == path || isLink(step) {
				inputs[step] = false
			}
		}
	}
	for _, t := range l.trees {
		for path := range t.touched {
			inputs[path] = false
		}
		for path := range t.files {
			inputs[path] = false
			if !isLink(path) {
				continue
			}
			if target, err := filepath.EvalSymlinks(path); err == nil {
				inputs[target] = false
			}
		}
		if t.root != "" {
			inputs[filepath.Join(t.root, ownFolder)] = false
		}
	}
	for _, t := range l.trees {
		for dir := range t.folders {
			inputs[dir] = true
		}
	}
	return inputs
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == fs.ModeSymlink
}
