package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/internal/gitops"
)

// objectFlags say which objects to read from files.
type objectFlags struct {
	paths     []string
	namespace string
	vars      []string
	// stdin, if set, is read for "-" in place of standard input.
	stdin io.Reader
}

func (f *objectFlags) bind(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.paths, "file", "f", nil, "`path` of objects: a file, a directory or - (repeatable)")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "`namespace` of objects that have none (default \"default\")")
	flags.StringArrayVar(&f.vars, "var", nil, "`K=V` for a ${K} that no Kustomization sets (repeatable)")
}

func (f *objectFlags) options() (gitops.Options, error) {
	vars, err := pairs("var", f.vars)
	return gitops.Options{Paths: f.paths, Stdin: cmp.Or[io.Reader](f.stdin, os.Stdin), Namespace: f.namespace, Vars: vars}, err
}

// directory returns a command's DIR argument, which defaults to the current one.
func directory(args []string) (string, error) {
	dir := append(args, ".")[0]
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a directory; name the one that holds it", dir)
	}
	return dir, err
}

// pairs parses the values of a repeated KEY=VALUE flag.
func pairs(flag string, values []string) (map[string]string, error) {
	parsed := map[string]string{}
	for i, pair := range values {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			// The value is not shown: it may hold a login.
			return nil, fmt.Errorf("value %d of --%s has no \"=\" between two parts", i+1, flag)
		}
		parsed[key] = value
	}
	return parsed, nil
}

// storeLocation returns the store and instance for the objects at paths. The
// default store serves all of a user's repositories, so there the instance is
// derived from the paths.
func (g *globals) storeLocation(paths []string) (location, instance string, err error) {
	if g.store != "" {
		return g.store, cmp.Or(g.instance, "default"), nil
	}
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", "", fmt.Errorf("no default store: %w; pass --store", err)
		}
		state = filepath.Join(home, ".local", "state")
	}
	location = filepath.Join(state, "tagtide")
	if g.instance != "" || len(paths) == 0 {
		return location, cmp.Or(g.instance, "default"), nil
	}
	absolute := make([]string, len(paths))
	for i, path := range paths {
		if absolute[i], err = filepath.Abs(path); err != nil {
			return "", "", err
		}
	}
	slices.Sort(absolute)
	return location, fmt.Sprintf("files-%.6x", sha256.Sum256([]byte(strings.Join(absolute, "\x00")))), nil
}
