package terminal

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
)

// LogHandler prints each record as "warning: message (key=value)", for commands that end.
type LogHandler struct {
	// Out must take concurrent writes, as a file does.
	Out   io.Writer
	Style Style
	Level slog.Level
	attrs []slog.Attr
}

// Enabled implements [slog.Handler].
func (h LogHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.Level }

// WithAttrs implements [slog.Handler].
func (h LogHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

// WithGroup implements [slog.Handler]. Group names are not shown.
func (h LogHandler) WithGroup(string) slog.Handler { return h }

// Handle implements [slog.Handler].
func (h LogHandler) Handle(_ context.Context, r slog.Record) error {
	label := "note:"
	switch {
	case r.Level >= slog.LevelError:
		label = h.Style.Red("error:")
	case r.Level >= slog.LevelWarn:
		label = h.Style.Yellow("warning:")
	case r.Level < slog.LevelInfo:
		label = "debug:"
	}
	var attrs []string
	for _, attr := range slices.AppendSeq(slices.Clip(h.attrs), r.Attrs) {
		members := []slog.Attr{attr}
		if attr.Value.Kind() == slog.KindGroup {
			members = attr.Value.Group()
		}
		for _, member := range members {
			attrs = append(attrs, member.String())
		}
	}
	text := r.Message
	if len(attrs) > 0 {
		text += " (" + strings.Join(attrs, ", ") + ")"
	}
	_, err := fmt.Fprintln(h.Out, label, Lines(text))
	return err
}
