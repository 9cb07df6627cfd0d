// Package chartlock keeps a Helm chart whole when the versions of its dependencies
// are edited. Its lock file follows, and an edit that would part a dependency from
// the copy of it in the repository is refused.
package chartlock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/internal/support/replace"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// maxMetadataBytes bounds a Chart.yaml or a lock file, which Helm's decoder copies several times over.
const maxMetadataBytes = 256 << 10

// Tree holds the files around a chart, under slash-separated paths.
type Tree interface {
	// Open returns [fs.ErrNotExist] for a path that is no regular file.
	Open(name string) (io.ReadCloser, error)
	// List names all that a folder holds, links too, or nothing for a path that is no folder.
	List(folder string) ([]string, error)
}

// Verdict says what an edit of a chart's dependencies entails.
type Verdict struct {
	// Lock holds the edit of the lock file, if it needs one.
	Lock []replace.File
	// Refusal, if it has a code, forbids the edit.
	Refusal reason.Reason
	// Lines has the lines of the versions that must stay, each with its own
	// reason. It is empty where those cannot be told.
	Lines map[int]reason.Reason
}

// Check judges the edit of a file, and allows that of any file but a Chart.yaml
// or a requirements.yaml. It fails only if the tree cannot be read.
func Check(tree Tree, file string, before, after []byte) (Verdict, error) {
	base := path.Base(file)
	if base != "Chart.yaml" && base != "requirements.yaml" {
		return Verdict{}, nil
	}
	lockPath := strings.TrimSuffix(file, ".yaml") + ".lock"
	lock, err := readMetadata(tree, lockPath)
	hasLock := err == nil
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Verdict{}, err
	}
	vendored, err := vendoredCopies(tree, path.Join(path.Dir(file), "charts"))
	if err != nil {
		return Verdict{}, err
	}
	change, err := readChange(before, after)
	// With nothing to keep in step it may be no chart at all: Ansible has a requirements.yaml too.
	if err != nil && (hasLock || len(vendored) > 0) {
		return unreadable(file, err), nil
	}
	moved := change.moved()
	if len(moved) == 0 {
		return Verdict{}, nil
	}

	var verdict Verdict
	lines := versionLines(before)
	refuse := func(dependency int, why reason.Reason) {
		verdict.Refusal = why
		if verdict.Lines == nil {
			verdict.Lines = map[int]reason.Reason{}
		}
		verdict.Lines[lines[dependency]] = why
	}
	parted, err := change.partedFromCopies(tree, path.Dir(file), vendored)
	if err != nil {
		return Verdict{}, err
	}
	for _, i := range moved {
		if why, isParted := parted[i]; isParted {
			refuse(i, why)
		}
	}
	if len(parted) > 0 || !hasLock {
		return verdict, nil
	}

	followed, stale := Follow(before, after, lock)
	if why, isStale := reason.Of(stale); isStale {
		for _, i := range moved {
			refuse(i, why)
		}
	} else if !bytes.Equal(lock, followed) {
		verdict.Lock = []replace.File{{Path: lockPath, Old: lock, New: followed}}
	}
	return verdict, nil
}

func unreadable(file string, err error) Verdict {
	why := reason.New(reason.ChartLockStale, "the dependencies in %s cannot be read: %v", file, err).
		WithFix(`correct it, so that "helm dependency list" passes`)
	return Verdict{Refusal: why}
}

// change is a chart's list of dependencies before and after an edit.
type change struct {
	before, after []*chart.Dependency
}

func readChange(before, after []byte) (change, error) {
	old, err := dependencies(before)
	if err != nil {
		return change{}, err
	}
	edited, err := dependencies(after)
	if err != nil {
		return change{}, err
	}
	if len(old) != len(edited) {
		return change{}, errors.New("the edit changes their number")
	}
	return change{before: old, after: edited}, nil
}

// moved returns the indexes of the dependencies whose version changes.
func (c change) moved() []int {
	var moved []int
	for i := range c.after {
		if c.after[i].Version != c.before[i].Version {
			moved = append(moved, i)
		}
	}
	return moved
}

// versionLines returns the line of each dependency's version, by the dependency's
// index. For an alias that is the line of its anchor, where a marker would stand.
func versionLines(chartYAML []byte) map[int]int {
	text, err := yamltext.Parse(chartYAML)
	if err != nil || len(text.Docs) == 0 {
		return nil
	}
	lines := map[int]int{}
	for i, dependency := range yamltext.Items(text.Docs[0], "dependencies") {
		if node := yamltext.Get(dependency, "version"); node != nil {
			lines[i] = node.Line
		}
	}
	return lines
}

// dependencies decodes the list as Helm does, since a lock's digest depends on it.
func dependencies(data []byte) ([]*chart.Dependency, error) {
	var file struct {
		Dependencies []*chart.Dependency `json:"dependencies"`
	}
	if err := decode(data, &file); err != nil {
		return nil, err
	}
	for _, dependency := range file.Dependencies {
		if err := dependency.Validate(); err != nil {
			return nil, err
		}
	}
	return file.Dependencies, nil
}

func decode(data []byte, into any) error {
	if len(data) > maxMetadataBytes {
		return fmt.Errorf("it is larger than the limit of %d KiB", maxMetadataBytes>>10)
	}
	if err := yamltext.CheckAliases(data); err != nil {
		return err
	}
	return helmyaml.Unmarshal(data, into)
}

// readMetadata returns a file, or enough of it for [decode] to refuse it.
func readMetadata(tree Tree, name string) ([]byte, error) {
	file, err := tree.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxMetadataBytes+1))
}
