package kustomize

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// files returns a build's files: a kustomization of one with the given objects.
func files(fields, objects string) ReadFile {
	return func(path string) ([]byte, error) {
		switch filepath.Base(path) {
		case "kustomization.yaml":
			return []byte("resources: [all.yaml]\n" + fields), nil
		case "all.yaml":
			return []byte(objects), nil
		}
		return nil, fs.ErrNotExist
	}
}

func configMaps(n int) string {
	var all strings.Builder
	for i := range n {
		fmt.Fprintf(&all, "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: c%d}\ndata: {a: '-%s'}\n", i, strings.Repeat("x", 99))
	}
	return all.String()
}

func wantSmallBuild(t *testing.T, runner *Runner) {
	t.Helper()
	built, err := runner.Build(t.Context(), t.TempDir(), files("namePrefix: a-", configMaps(1)))
	if err != nil || len(built) != 1 || built[0].Name != "a-c0" {
		t.Errorf("built %v, %v", built, err)
	}
}

func TestABuildPastALimitCostsNoOther(t *testing.T) {
	doubling := "- source: {name: c0, fieldPath: data.a}\n" +
		"  targets: [{select: {name: c0}, fieldPaths: [data.a], options: {delimiter: '+', index: -1}}]\n"
	for want, read := range map[string]ReadFile{
		"384 MiB of memory": files("replacements:\n"+strings.Repeat(doubling, 40), configMaps(1)),
		"2 s of CPU":        files("namespace: a", configMaps(8000)),
	} {
		t.Run(want, func(t *testing.T) {
			runner := &Runner{}
			defer runner.Close()
			if strings.Contains(want, "CPU") {
				runner.spent = 2 * patience
			}
			_, err := runner.Build(t.Context(), t.TempDir(), read)
			if !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), want) {
				t.Errorf("err = %v", err)
			}
			runner.spent = 0
			wantSmallBuild(t, runner)
		})
	}
}

func TestCancellingEndsTheProcess(t *testing.T) {
	runner := &Runner{}
	defer runner.Close()
	wantSmallBuild(t, runner)
	command := runner.process.command

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	slow := files("namespace: a", configMaps(8000))
	_, err := runner.Build(ctx, t.TempDir(), func(path string) ([]byte, error) {
		if filepath.Base(path) == "all.yaml" {
			cancel()
		}
		return slow(path)
	})
	if !errors.Is(err, context.Canceled) || command.ProcessState == nil || command.ProcessState.Exited() {
		t.Errorf("err = %v, process %v", err, command.ProcessState)
	}
}

func TestAProcessEndsWithItsParentsPipe(t *testing.T) {
	started, err := start()
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(started.pipe.Close(), started.command.Wait()); err != nil {
		t.Error(err)
	}
}
