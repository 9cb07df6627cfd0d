package artifacts

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/reason"
)

// root is the path of a tree's top directory.
const root = "."

// A consumer unpacks below a directory of its own, and Linux allows 4,096 bytes
// for the whole path and 255 for one name.
const (
	maxPathDepth = 256
	maxPathBytes = 3 << 10
	maxNameBytes = 255
)

// localPath cleans name, and refuses one that leaves the tree or is past the limits.
func localPath(name string) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", reason.New(reason.UnsafePath, "path %.200q leaves the archive", name).
			WithFix("use only relative paths without '..'").Err(nil)
	}
	name = path.Clean(name)
	return name, checkPathSize(name)
}

func checkPathSize(name string) error {
	if strings.Count(name, "/") > maxPathDepth {
		return reason.New(reason.ArtifactTooLarge,
			"path %.60q… is more than %d directories deep", name, maxPathDepth).
			WithFix("move it up").Err(nil)
	}
	if len(name) > maxPathBytes {
		return reason.New(reason.ArtifactTooLarge, "path %.60q… is longer than %d bytes", name, maxPathBytes).
			WithFix("shorten it").Err(nil)
	}
	return nil
}

// checkUnpackable refuses a path for which Flux's consumers would refuse the whole artifact.
func checkUnpackable(name string) error {
	var fault string
	switch {
	case strings.Contains(name, `\`):
		fault = "a backslash"
	case strings.Contains(name, "../"):
		fault = "a directory whose name ends in '..'"
	case strings.Contains(name, "\x00"):
		fault = "a zero byte"
	case slices.ContainsFunc(elements(name), func(element string) bool { return len(element) > maxNameBytes }):
		fault = "a name of more than 255 bytes"
	default:
		return nil
	}
	return reason.New(reason.UnsafePath, "path %.300q has %s, which Flux's consumers cannot unpack", name, fault).
		WithFix("rename it, or leave it out with an ignore rule").Err(nil)
}

// confined resolves a path that a user wrote as if the tree were the whole file
// system: "/a", "./a" and "../a" all name "a".
func confined(name string) string {
	return cmp.Or(path.Clean("/" + name)[1:], root)
}

// below returns name relative to dir, if it is dir or lies in it.
func below(dir, name string) (string, bool) {
	switch dir {
	case root:
		return name, true
	case name:
		return root, true
	}
	return strings.CutPrefix(name, dir+"/")
}

func elements(name string) []string {
	if name == root {
		return nil
	}
	return strings.Split(name, "/")
}
