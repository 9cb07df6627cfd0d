package marker

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// These hold for every format. Each reader adds the limits that its parser needs.
const (
	maxFileBytes = 16 << 20
	maxLines     = yamltext.MaxLines
	maxMarkers   = 50_000
	maxNesting   = 1000
	// maxTextBytes bounds a marker's comment, and its value.
	maxTextBytes = 4 << 10
)

// Parsing takes up to some hundred times a file's size, and memory belongs to the whole
// process. So all scans share one budget of bytes, and a file that is larger has it alone.
const (
	sharedBytes = 256 << 10
	// freeBytes is the size up to which a file does not wait, so that a large one delays no usual one.
	freeBytes = 16 << 10
)

var parsing = semaphore.NewWeighted(sharedBytes)

// awaitRoom waits until a file of this size may be parsed, and returns what ends its turn.
func awaitRoom(size int) (release func()) {
	if size <= freeBytes {
		return func() {}
	}
	weight := int64(min(size, sharedBytes))
	// It fails only when the context ends. The limits keep each turn to seconds.
	_ = parsing.Acquire(context.Background(), weight)
	return func() { parsing.Release(weight) }
}

func tooLarge(format string, args ...any) reason.Reason {
	return reason.New(reason.FileTooLarge, format+", so none of its markers is followed", args...).
		WithFix("move the marked values to a smaller file")
}

func tooDeep() reason.Reason {
	return tooLarge("the file nests deeper than the limit of %d levels", maxNesting)
}

// checkSize says which of the common limits a file is past, if any.
func checkSize(data []byte) reason.Reason {
	if len(data) > maxFileBytes {
		return tooLarge("the file is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	if len(data) <= freeBytes {
		return reason.Reason{}
	}
	lines := 0
	for start := 0; start < len(data); lines++ {
		_, start = yamltext.LineEnd(data, start)
	}
	if lines > maxLines {
		return tooLarge("the file has more than the limit of %d lines", maxLines)
	}
	markers := 0
	for range mentions(data) {
		markers++
	}
	if markers > maxMarkers {
		return tooLarge("the file has more than the limit of %d markers", maxMarkers)
	}
	return reason.Reason{}
}
