package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/dockerfile"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

const (
	// maxFileBytes is the size past which a file's markers would be dead.
	maxFileBytes = 16 << 20
	// maxTotalBytes bounds the files together, all of which are held parsed.
	maxTotalBytes = 128 << 20
)

// repository holds the YAML files and Dockerfiles under a directory.
type repository struct {
	fs     fs.FS
	files  []*file
	byPath map[string]*file
	// templatesOf remembers what [repository.templates] returned.
	templatesOf map[string][]byte
}

type file struct {
	path string
	data []byte
	// text is nil for a Dockerfile and for a file that has a problem.
	text    *yamltext.Text
	problem reason.Reason
	// frozen says why no comment may be added anywhere in the file.
	frozen reason.Reason
}

func (f *file) docs() []*yaml.Node {
	if f == nil || f.text == nil {
		return nil
	}
	return f.text.Docs
}

// root returns the file's first document. The file may be nil.
func (f *file) root() *yaml.Node {
	if docs := f.docs(); len(docs) > 0 {
		return docs[0]
	}
	return nil
}

func (f *file) origin(offset int) objects.Origin {
	return objects.Origin{File: f.path, Line: 1 + yamltext.CountLines(f.data[:offset])}
}

func (f *file) originOf(n *yaml.Node) objects.Origin { return f.origin(f.text.Start(n)) }

var (
	// Folders of tools, of CI and of other people's code hold nothing to deploy.
	skippedFolders = []string{".git", objectsFolder, ".github", ".gitlab", ".gitea", ".forgejo", ".circleci", ".woodpecker", ".devcontainer", ".terraform", "node_modules", "vendor", "testdata"}
	dockerfileName = regexp.MustCompile(`(?i)(docker|container)file`)
)

// readRepository follows no link, and passes over submodules and what Git ignores.
func readRepository(root *os.Root) (*repository, error) {
	r := &repository{fs: root.FS(), byPath: map[string]*file{}, templatesOf: map[string][]byte{}}
	var ignored []gitignore.Pattern
	var total int64
	err := fs.WalkDir(r.fs, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil && name != "." {
			r.files = append(r.files, &file{path: name, problem: unreadable(err)})
			return fs.SkipDir
		} else if err != nil {
			return err
		}
		var parts []string
		if name != "." {
			parts = strings.Split(name, "/")
		}
		skip := name != "." && gitignore.NewMatcher(ignored).Match(parts, entry.IsDir())
		if entry.IsDir() {
			if skip || name != "." && (slices.Contains(skippedFolders, entry.Name()) || r.exists(path.Join(name, ".git"))) {
				return fs.SkipDir
			}
			ignored = append(ignored, r.ignoreRules(name, parts)...)
			return nil
		}
		hidden := strings.HasPrefix(entry.Name(), ".") && !overrideFile.MatchString(entry.Name())
		if !skip && !hidden && entry.Type().IsRegular() && (isYAML(name) || dockerfile.Named(name)) {
			total += r.add(name, entry)
		}
		if total > maxTotalBytes {
			return fmt.Errorf("%s holds more than the limit of %d MiB of YAML and Dockerfiles; run init on one of its folders, or have Git ignore what is generated", root.Name(), maxTotalBytes>>20)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, f := range r.files {
		if f.problem.Code == "" {
			r.read(f)
		}
	}
	return r, nil
}

// add lists a file, and returns how much of it will be read.
func (r *repository) add(name string, entry fs.DirEntry) int64 {
	f := &file{path: name}
	r.files, r.byPath[name] = append(r.files, f), f
	switch info, err := entry.Info(); {
	case err != nil:
		f.problem = unreadable(err)
	case info.Size() > maxFileBytes:
		f.problem = reason.New(reason.FileTooLarge, "the file is larger than the limit of %d MiB", maxFileBytes>>20).
			WithFix("move its versions to a smaller file and run init again")
	default:
		return info.Size()
	}
	return 0
}

// head returns the start of a file that only informs a guess, or nothing if it cannot be read.
func (r *repository) head(name string, limit int) []byte {
	file, err := r.fs.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close() //nolint:errcheck // nothing was written
	data, _ := io.ReadAll(io.LimitReader(file, int64(limit)))
	return data
}

func isYAML(name string) bool {
	return marker.Handles(name, false) || marker.Handles(strings.ToLower(name), false)
}

func (r *repository) exists(name string) bool {
	_, err := fs.Lstat(r.fs, name)
	return !errors.Is(err, fs.ErrNotExist)
}

func (r *repository) ignoreRules(dir string, parts []string) []gitignore.Pattern {
	data := r.head(path.Join(dir, ".gitignore"), maxFileBytes)
	var rules []gitignore.Pattern
	for line := range strings.Lines(strings.TrimPrefix(string(data), yamltext.BOM)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			rules = append(rules, gitignore.ParsePattern(line, parts))
		}
	}
	return rules
}

func unreadable(err error) reason.Reason {
	return reason.New(reason.FileUnparsable, "it cannot be read: %v", err).WithFix("correct that and run init again")
}

func (r *repository) read(f *file) {
	var err error
	switch f.data, err = fs.ReadFile(r.fs, f.path); {
	case err != nil:
		f.problem = unreadable(err)
	case !utf8.Valid(f.data):
		f.problem = reason.New(reason.FileNotUTF8, "the file is not UTF-8 text").WithFix("save it as UTF-8 and run init again")
	case isYAML(f.path):
		if f.text, err = yamltext.Parse(f.data); err != nil {
			f.problem = unreadable(err)
			f.problem.Fix = cmp.Or(yamltext.Remedy(f.data), f.problem.Fix)
		}
	}
}

// chartOf returns the folder of the innermost Helm chart that holds a file,
// and the file's path in it.
func (r *repository) chartOf(name string) (dir, inner string, ok bool) {
	for dir = name; dir != "."; {
		dir = path.Dir(dir)
		if r.byPath[path.Join(dir, "Chart.yaml")] != nil {
			return dir, strings.TrimPrefix(name, dir+"/"), true
		}
	}
	return "", "", false
}

// templates returns the text of all of a chart's templates.
func (r *repository) templates(chartDir string) []byte {
	all, ok := r.templatesOf[chartDir]
	if ok {
		return all
	}
	// A template that cannot be read was noted when the repository was read.
	_ = fs.WalkDir(r.fs, path.Join(chartDir, "templates"), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			all = append(all, r.head(name, maxFileBytes-len(all))...)
		}
		return nil
	})
	r.templatesOf[chartDir] = all
	return all
}
