package automation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/reason"
)

// maxListed bounds the changes that the default message lists.
const maxListed = 200

func (r *run) message(w *work) (string, error) {
	standard := defaultMessage(w.moves)
	if r.Message == nil {
		return standard, nil
	}
	text, err := r.Message(slices.Clone(w.updated), standard)
	if err != nil {
		return "", err
	}
	// Git refuses a commit that has a NUL in it.
	return cmp.Or(strings.TrimSpace(strings.ReplaceAll(text, "\x00", "")), strings.TrimSpace(standard)) + "\n", nil
}

func defaultMessage(moves []move) string {
	var changes []string
	files, kinds := map[string][]string{}, map[marker.Kind]bool{}
	causes := map[string]string{}
	for _, m := range moves {
		change := oneLine(m.String())
		if files[change] == nil {
			changes = append(changes, change)
		}
		files[change] = append(files[change], oneLine(m.File))
		kinds[m.Kind] = true
		if m.Code == reason.MovedDown {
			causes[change] = "  " + oneLine(m.Message) + "\n"
		}
	}
	var text strings.Builder
	switch {
	case len(changes) == 1:
		fmt.Fprintf(&text, "Update %s\n\n", changes[0])
	case len(kinds) > 1:
		fmt.Fprintf(&text, "Update %d images and charts\n\n", len(changes))
	case kinds[marker.Chart]:
		fmt.Fprintf(&text, "Update %d charts\n\n", len(changes))
	default:
		fmt.Fprintf(&text, "Update %d images\n\n", len(changes))
	}
	for _, change := range changes[:min(len(changes), maxListed)] {
		fmt.Fprintf(&text, "- %s\n  in %s\n%s", change, strings.Join(slices.Compact(files[change]), ", "), causes[change])
	}
	if len(changes) > maxListed {
		fmt.Fprintf(&text, "- and %d more\n", len(changes)-maxListed)
	}
	return text.String()
}

// String says what moved from what to what, by the first part that differs.
func (m move) String() string {
	from, to := m.from, m.To
	what := cmp.Or(to.Name, m.Namespace+"/"+m.Policy)
	if m.Kind == marker.Chart {
		what = "chart " + m.Namespace + "/" + m.Policy
	}
	switch {
	case m.Part == marker.Name && from.Tag == "":
		return fmt.Sprintf("%s to %s", cmp.Or(from.Name, "nothing"), to.Name)
	case from.Name != "" && from.Name != to.Name && m.Kind == marker.Image:
		return fmt.Sprintf("%s to %s", marker.Ref{Name: from.Name, Tag: from.Tag}, marker.Ref{Name: to.Name, Tag: to.Tag})
	case from.Tag == to.Tag || m.Part == marker.Digest:
		const short = len("sha256:") + 12
		return fmt.Sprintf("%s from %.*s to %.*s", marker.Ref{Name: what, Tag: to.Tag},
			short, cmp.Or(from.Digest, "no digest"), short, cmp.Or(to.Digest, "no digest"))
	}
	return fmt.Sprintf("%s from %s to %s", what, cmp.Or(from.Tag, "no version"), to.Tag)
}

// oneLine keeps a file name or a value from starting a line, and so a trailer, of its own.
func oneLine(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return ' '
		}
		return c
	}, text)
}
