package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/internal/testpeer"
)

const module = "github.com/tagtide/tagtide/"

var update = flag.Bool("update", false, "write the generated files")

// TestGeneratedSurface compares all that is promised with api/surface.txt, so
// that no change to it is an accident.
func TestGeneratedSurface(t *testing.T) {
	var lines []string
	for _, cmd := range allCommands(newRootCommand()) {
		lines = append(lines, "command "+cmd.UseLine())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("flag %s %s %s %q", cmd.CommandPath(), flagNames(f), f.Value.Type(), f.DefValue))
		})
	}
	lines = slices.Concat(lines, routes(t), exports(t))
	slices.Sort(lines)
	compare(t, "../../api/surface.txt", strings.Join(slices.Compact(lines), "\n")+"\n")
}

func compare(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("%s is out of date (%v); if the change is meant, run make generate\n%s", path, err, udiff.Unified("kept", "now", string(got), want))
	}
}

func allCommands(cmd *cobra.Command) []*cobra.Command {
	cmd.DisableFlagsInUseLine = true
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, allCommands(child)...)
	}
	return all
}

func flagNames(f *pflag.Flag) string {
	if f.Shorthand != "" {
		return "-" + f.Shorthand + ", --" + f.Name
	}
	return "--" + f.Name
}

var routePattern = regexp.MustCompile(`^(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) /\S*$`)

// routes finds the patterns in the source, as a ServeMux cannot list its own.
func routes(t *testing.T) (lines []string) {
	paths, err := filepath.Glob("../../internal/*/*.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/testpeer/") || strings.Contains(path, "/demo/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(node ast.Node) bool {
			pattern := textOf(node)
			if !routePattern.MatchString(pattern) {
				return true
			}
			lines = append(lines, "route "+pattern)
			return false
		})
	}
	return lines
}

// textOf returns the value of a string expression, with * for what is computed.
func textOf(node ast.Node) string {
	switch n := node.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(n.Value); err == nil {
			return text
		}
	case *ast.BinaryExpr:
		return textOf(n.X) + textOf(n.Y)
	}
	return "*"
}

// compilersName is what the compiler calls the results of a function that ranges over a function.
var compilersName = regexp.MustCompile(`#rv\d+ `)

// exports lists the symbols of every package that another program is meant to import.
func exports(t *testing.T) (lines []string) {
	list := func(args ...string) []string {
		return strings.Fields(testpeer.Run(t, exec.Command("go", append([]string{"list"}, args...)...)))
	}
	public := slices.DeleteFunc(list("-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"..."), func(path string) bool {
		return strings.Contains(path, "/internal/") || strings.HasPrefix(path, module+"test/")
	})
	for i, compiled := range list(append([]string{"-export", "-f", "{{.Export}}"}, public...)...) {
		open := func(string) (io.ReadCloser, error) { return os.Open(compiled) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(public[i])
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if !token.IsExported(name) {
				continue
			}
			for _, line := range declarations(pkg.Scope().Lookup(name)) {
				lines = append(lines, "go "+strings.TrimPrefix(public[i], module)+" "+compilersName.ReplaceAllString(line, ""))
			}
		}
	}
	return lines
}

// declarations describes a symbol, with a line for each exported field and method.
func declarations(symbol types.Object) []string {
	qualify := func(other *types.Package) string {
		return strings.TrimPrefix(types.RelativeTo(symbol.Pkg())(other), module)
	}
	if constant, ok := symbol.(*types.Const); ok {
		return []string{types.ObjectString(symbol, qualify) + " = " + constant.Val().ExactString()}
	}
	lines := []string{types.ObjectString(symbol, qualify)}
	if _, ok := symbol.(*types.TypeName); !ok {
		return lines
	}
	prefix := "type " + symbol.Name()
	if fields, ok := symbol.Type().Underlying().(*types.Struct); ok {
		lines[0] = prefix + " struct"
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				lines = append(lines, strings.TrimSpace(prefix+" "+types.ObjectString(field, qualify)+" "+fields.Tag(i)))
			}
		}
	}
	if named, ok := symbol.Type().(*types.Named); ok {
		for method := range named.Methods() {
			if method.Exported() {
				lines = append(lines, prefix+" "+types.ObjectString(method, qualify))
			}
		}
	}
	return lines
}
