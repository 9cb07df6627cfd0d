// Package usertemplate runs the templates that users write, which are text/template
// with Sprig's hermetic functions, within limits on time and memory.
//
// Nothing can interrupt text/template from outside, so a template stops itself:
//
//   - Parse puts a step after every operation in the tree (steps.go).
//   - A step looks at the context, the CPU clock and the heap (run.go).
//   - A function cannot stop halfway, so its cost is estimated before the call (cost.go).
package usertemplate

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"text/template"
	"time"
)

// The limits.
const (
	maxTextBytes = 128 << 10
	maxArguments = 2000
	// maxNesting counts blocks, commands and template calls within one another.
	maxNesting = 1000
	maxCPU     = 4 * time.Second
	// maxHeldBytes is by how much a run may grow the live heap.
	maxHeldBytes = 128 << 20
	// maxValueBytes bounds the output, any one value, and what one call reads or makes.
	maxValueBytes = 16 << 20
	maxValueDepth = 100
	// maxComparisons bounds one search, to about a second.
	maxComparisons  = 50_000_000
	maxPatternBytes = 2 << 10
	// maxPatternStates bounds a compiled regular expression, in which x{100} has 100.
	maxPatternStates = 10_000
)

var (
	errText      = pastLimit("the template's size", "%d KiB", maxTextBytes>>10)
	errArguments = pastLimit("the number of arguments", "%d", maxArguments)
	errNesting   = pastLimit("the nesting of blocks, commands and template calls", "%d levels", maxNesting)
	errCPU       = pastLimit("the template's CPU time", "%s", maxCPU)
	errMemory    = pastLimit("the template's memory", "%d MiB", maxHeldBytes>>20)
	errOutput    = pastLimit("the output", "%d MiB", maxValueBytes>>20)
	errValue     = pastLimit("the size of a value", "%d MiB or %d levels", maxValueBytes>>20, maxValueDepth)
	errSearch    = pastLimit("one search", "%d million comparisons or 1s", maxComparisons/1_000_000)
	errPattern   = pastLimit("a regular expression", "%d KiB or %d states", maxPatternBytes>>10, maxPatternStates)
)

func pastLimit(subject, format string, limits ...any) error {
	return fmt.Errorf("%s is past the limit of %s", subject, fmt.Sprintf(format, limits...))
}

// Template is a parsed template. It is safe for concurrent use.
type Template struct {
	parsed *template.Template
	// calls holds the names of the functions that the template calls.
	calls map[string]bool
}

// Parse reads a template. Errors call it by name.
func Parse(name, text string) (*Template, error) {
	if len(text) > maxTextBytes {
		return nil, fmt.Errorf("template: %s: %w", name, errText)
	}
	parsed, err := template.New(name).Funcs(library()).Parse(text)
	if err != nil {
		return nil, err
	}
	steps := stepInserter{calls: map[string]bool{}}
	for _, defined := range parsed.Templates() {
		steps.list(defined.Root, 0)
	}
	if steps.err != nil {
		return nil, fmt.Errorf("template: %s: %w", name, steps.err)
	}
	return &Template{parsed: parsed, calls: steps.calls}, nil
}

// Execute returns the template's output for data. Its error names the limit that the
// template passed, if any, and wraps the context's error if that ended. The methods
// of data cannot be interrupted, so they must be quick.
func (t *Template) Execute(ctx context.Context, data any) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	bound, err := t.parsed.Clone()
	if err != nil {
		return "", err
	}
	runtime.LockOSThread() // the CPU clock is the thread's
	defer runtime.UnlockOSThread()
	r := startRun(ctx)
	defer r.finish()

	var out output
	if err := bound.Funcs(r.functions(t.calls)).Execute(&out, data); err != nil {
		return "", executeError{err}
	}
	return out.text.String(), nil
}

// output collects text up to the limit.
type output struct{ text strings.Builder }

func (o *output) Write(p []byte) (int, error) {
	if o.text.Len()+len(p) > maxValueBytes {
		return 0, errOutput
	}
	return o.text.Write(p)
}

// executeError words an error of text/template for the template's author: without
// the inserted steps, and short even if it quotes a large value.
type executeError struct{ cause error }

func (e executeError) Unwrap() error { return e.cause }

func (e executeError) Error() string {
	const kept = 500
	message := stepRemover.Replace(e.cause.Error())
	if len(message) <= 2*kept {
		return message
	}
	return strings.ToValidUTF8(message[:kept]+"…"+message[len(message)-kept:], "")
}
