package installation

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
)

// A place is where some process reads its objects, and what it last found there.
type place struct {
	// ID is random. It lets a process find its place again, whatever has changed.
	ID   string `json:"id"`
	Host string `json:"host"`
	// Paths are those of -f, absolute and sorted. With no checkout, they start with the repository.
	Paths []string `json:"paths"`
	// Piped is set if a path is a stream, whose name says nothing of its content.
	Piped bool `json:"piped,omitempty"`
	// InCheckout has the paths from the root of their Git checkout, if all are in the same one.
	InCheckout []string `json:"inCheckout,omitempty"`
	Repository string   `json:"repository,omitempty"`
	Branch     string   `json:"branch,omitempty"`
	// Settings fingerprints the flags that make other objects of the same files.
	Settings string   `json:"settings"`
	Objects  contents `json:"objects"`
}

// locate returns the place of some paths, without its settings and objects.
func locate(paths []string) (place, error) {
	host, _ := os.Hostname() // without a name, machines are told apart by their objects
	p := place{ID: rand.Text(), Host: host}
	for _, given := range paths {
		absolute, err := filepath.Abs(given)
		if err != nil {
			return place{}, err
		}
		p.Paths = append(p.Paths, absolute)
		p.Piped = p.Piped || isStream(given)
	}
	slices.Sort(p.Paths)
	if !p.Piped {
		p.noteCheckout()
	}
	return p, nil
}

// locateIn returns the place of paths in a repository, as a checkout of it has it.
func locateIn(repository string, paths []string) place {
	host, _ := os.Hostname() // the repository tells the place
	p := place{ID: rand.Text(), Host: host, Repository: repository}
	for _, given := range paths {
		p.InCheckout = append(p.InCheckout, path.Clean(filepath.ToSlash(given)))
	}
	slices.Sort(p.InCheckout)
	for _, name := range p.InCheckout {
		p.Paths = append(p.Paths, repository+"//"+name)
	}
	return p
}

func isStream(name string) bool {
	info, err := os.Stat(name)
	isPipe := err == nil && !info.IsDir() && !info.Mode().IsRegular()
	return isPipe || name == "-" || name == "/dev/stdin"
}

func (p *place) noteCheckout() {
	var relative []string
	var info checkout.Info
	for _, absolute := range p.Paths {
		root := checkout.Root(absolute)
		if root == "" || root != checkout.Root(p.Paths[0]) {
			return
		}
		info = checkout.Read(root)
		relative = append(relative, path.Join(".", filepath.ToSlash(strings.TrimPrefix(absolute, root))))
	}
	p.InCheckout, p.Repository, p.Branch = relative, info.URL, info.Branch
}

// isAt reports whether two places are the same files: the same paths of a
// repository's branch, wherever that is checked out, or else of a machine.
func (p place) isAt(other place) bool {
	if !p.hasRepositoryOf(other) || p.Branch != other.Branch {
		return false
	}
	if p.Repository != "" {
		return slices.Equal(p.InCheckout, other.InCheckout)
	}
	return p.Host == other.Host && slices.Equal(p.Paths, other.Paths)
}

func (p place) hasRepositoryOf(other place) bool {
	return p.Repository == other.Repository || git.SameRepository(p.Repository, other.Repository)
}

// mayHaveMovedFrom reports whether p's files could be those of old, after a
// move that Git does not vouch for. A folder above or below old's is no move.
func (p place) mayHaveMovedFrom(old place) bool {
	if p.Piped || p.Settings != old.Settings || p.Branch != old.Branch {
		return false
	}
	switch {
	case p.Repository != "" || old.Repository != "":
		return false
	case p.InCheckout != nil:
		return slices.Equal(p.InCheckout, old.InCheckout) && !p.standsBeside(old)
	case p.Host != old.Host:
		return slices.Equal(p.Paths, old.Paths) // a new container
	}
	return p.hasLost(old) && slices.EqualFunc(p.Paths, old.Paths, differInOneElement)
}

// hasLost reports whether old's files were on p's machine, and are there no more.
func (p place) hasLost(old place) bool {
	return p.Host == old.Host && !old.Piped && !slices.ContainsFunc(old.Paths, exists)
}

// standsBeside reports whether other's files are there as well as p's, as
// staging's are beside production's.
func (p place) standsBeside(other place) bool {
	areFilesHere := p.Host == other.Host && !p.Piped && !other.Piped
	if areFilesHere && slices.ContainsFunc(other.Paths, exists) && !p.overlaps(other) {
		return true
	}
	return p.sharesCheckoutWith(other)
}

// overlaps reports whether one of two places on a machine reads all the other's files.
func (p place) overlaps(other place) bool {
	return p.Host == other.Host && (covers(p.Paths, other.Paths) || covers(other.Paths, p.Paths))
}

func covers(outer, inner []string) bool {
	for _, name := range inner {
		if !slices.ContainsFunc(outer, func(folder string) bool { return includes(folder, name) }) {
			return false
		}
	}
	return true
}

// includes reports whether a path gives the objects of another as they are.
// A kustomization on the way may leave them out or patch them.
func includes(outer, inner string) bool {
	outer, inner = withoutLinks(outer), withoutLinks(inner)
	for inner != outer {
		parent := filepath.Dir(inner)
		if parent == inner || hasKustomization(parent) {
			return false
		}
		inner = parent
	}
	return true
}

func withoutLinks(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return name
}

func hasKustomization(folder string) bool {
	names := []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}
	return slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(folder, name)) })
}

// speaksFor reports whether other's objects can differ from p's only by being
// older or newer: it is a replica with the same paths, or the same files, or gone.
func (p place) speaksFor(other place) bool {
	sameSource := p.hasRepositoryOf(other) && p.Branch == other.Branch
	if !sameSource || p.Piped || other.Piped {
		return false
	}
	if p.Repository != "" && !slices.Equal(p.InCheckout, other.InCheckout) {
		return !p.sharesCheckoutWith(other)
	}
	if p.Repository == "" && p.hasLost(other) {
		return true
	}
	sameFiles := p.isAt(other) || slices.Equal(p.Paths, other.Paths) || p.overlaps(other)
	return sameFiles && p.Settings == other.Settings
}

// sharesCheckoutWith reports whether other is another folder of p's own checkout.
func (p place) sharesCheckoutWith(other place) bool {
	sameRepository := p.Repository != "" && p.hasRepositoryOf(other)
	if !sameRepository || slices.Equal(p.InCheckout, other.InCheckout) {
		return false
	}
	if strings.HasPrefix(p.Paths[0], p.Repository) {
		return true // With no checkout to look in, the other folder is taken to be there.
	}
	root := checkout.Root(p.Paths[0])
	return slices.ContainsFunc(other.InCheckout, func(name string) bool { return exists(filepath.Join(root, name)) })
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist)
}

func differInOneElement(a, b string) bool {
	ours := strings.Split(a, string(filepath.Separator))
	theirs := strings.Split(b, string(filepath.Separator))
	if len(ours) != len(theirs) {
		return false
	}
	// Two files of different names are not one that has moved.
	if filepath.Base(a) != filepath.Base(b) && !isFolder(a) {
		return false
	}
	differences := 0
	for i := range ours {
		if ours[i] != theirs[i] {
			differences++
		}
	}
	return differences == 1
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
