package gitops

import (
	"bytes"
	"maps"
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
	isNewFolder := wasCreated && isDir(LocalDisk{}, path)
	return MayHoldObjects(name) || isNewFolder
}

// Covers is like Affects for a file of a commit, whose folders may have come or gone with it.
func (in Inputs) Covers(path string) bool {
	if _, ok := in[path]; ok {
		return true
	}
	wouldBeListed := MayHoldObjects(filepath.Base(path))
	for _, dir := range ancestors(filepath.Dir(path), "") {
		if isListed, ok := in[dir]; ok {
			return wouldBeListed || !isListed
		}
		wouldBeListed = wouldBeListed && !isHidden(filepath.Base(dir))
	}
	return false
}

// MayHoldObjects reports whether a file of that name is read when its folder is.
func MayHoldObjects(name string) bool { return isManifest(name) || IsKustomizationFile(name) }

// IsWorkload reports whether a file holds only manifests of the kinds that are not loaded.
func IsWorkload(path string, content []byte) bool {
	whole := chunk{text: content}
	isManifests := !IsKustomizationFile(path) && bytes.Contains(content, []byte("apiVersion"))
	return isManifests && !whole.mayMatter() && !whole.has(ownGroup)
}

func (l *Loader) inputs() Inputs {
	inputs := Inputs{}
	for _, given := range l.Paths {
		path, err := l.Disk.Abs(given)
		if err != nil || given == "-" {
			continue
		}
		// Any folder on the way may be a link that is swapped, as git-sync does.
		for _, step := range ancestors(path, "") {
			if step == path || isLink(l.Disk, step) {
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
		}
		for _, k := range t.kustomizations {
			inputs[k.path] = false
		}
		if t.root != "" {
			inputs[filepath.Join(t.root, OwnFolder)] = false
		}
	}
	inputs.addLinkTargets(l.Disk)
	for _, t := range l.trees {
		for dir := range t.folders {
			inputs[dir] = true
		}
	}
	return inputs
}

// addLinkTargets adds the real paths of those that are links, or lie behind one.
func (in Inputs) addLinkTargets(disk Disk) {
	realFolders := map[string]string{}
	for path := range maps.Clone(in) {
		dir := filepath.Dir(path)
		if _, isKnown := realFolders[dir]; !isKnown {
			realFolders[dir], _ = disk.EvalSymlinks(dir) // A folder that is missing leads nowhere.
		}
		if realFolders[dir] != "" {
			in[filepath.Join(realFolders[dir], filepath.Base(path))] = false
		}
		if !isLink(disk, path) {
			continue
		}
		if target, err := disk.EvalSymlinks(path); err == nil {
			in[target] = false
		}
	}
}
