package artifacts

import (
	"fmt"
	"path"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
)

// maxLinkBytes is the longest target that Linux lets a symbolic link have.
const maxLinkBytes = 4096

// newLink returns a symbolic link, or a gap if no file system could hold it.
func newLink(target string) *node {
	if target == "" || len(target) > maxLinkBytes {
		return &node{kind: gap, why: "a symbolic link whose target is empty or too long"}
	}
	return &node{kind: symlink, target: target}
}

// linkResolver follows symbolic links within one tree, and each of them only once.
type linkResolver struct {
	top *node
	// targets holds nil for a link that is being followed.
	targets map[*node]*node
}

func newLinkResolver(t *Tree) *linkResolver {
	return &linkResolver{top: t.top, targets: map[*node]*node{}}
}

// follow returns the file or directory that a link in dir leads to, or else a gap.
func (r *linkResolver) follow(dir, link *node) *node {
	target, seen := r.targets[link]
	if !seen {
		r.targets[link] = nil
		target = r.resolve(dir, link)
		r.targets[link] = target
	}
	if target == nil {
		return brokenLink(link, "leads back to it")
	}
	return target
}

func (r *linkResolver) resolve(dir, link *node) *node {
	if path.IsAbs(link.target) {
		return brokenLink(link, "is outside the source")
	}
	at := dir
	for element := range strings.SplitSeq(link.target, "/") {
		switch next := at.children[element]; {
		case at.kind == gap:
			return at
		case element == "" || element == ".":
		case element == ".." && at == r.top:
			return brokenLink(link, "is outside the source")
		case element == ".." && at.kind == directory:
			at = at.parent
		case next == nil:
			return brokenLink(link, "is not among the source's files")
		case next.kind == symlink:
			at = r.follow(at, next)
		default:
			at = next
		}
	}
	return at
}

func brokenLink(link *node, fault string) *node {
	return &node{kind: gap, why: fmt.Sprintf("a symbolic link to %.200q, which %s", link.target, fault)}
}

// ignoreFileOf returns the .sourceignore file of a directory, or nil.
func (r *linkResolver) ignoreFileOf(dir *node) *node {
	file := dir.children[sourceignore.IgnoreFile]
	if file.is(symlink) {
		file = r.follow(dir, file)
	}
	if !file.is(regularFile) {
		return nil
	}
	return file
}
