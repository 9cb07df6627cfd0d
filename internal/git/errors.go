package git

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// Errors that callers act on. Each comes with a [reason.Reason].
var (
	ErrEmpty    = errors.New("the repository is empty")
	ErrNoRef    = errors.New("no such reference")
	ErrTooLarge = errors.New("the fetch is too large")
	// ErrMoved says that a reference was not where a push expected it. Unless ErrSent
	// comes with it, nothing was sent.
	ErrMoved = errors.New("the reference has moved")
	// ErrSent marks the failure of a push that the server saw. Only the
	// reference can tell whether it lost a race, or landed and lost its answer.
	ErrSent = errors.New("the push was sent")
)

// An error repeats this many bytes from the start and the end of a server's
// messages. A hook's reason usually comes last, after its progress.
const (
	openingBytes = 400
	closingBytes = 1200
	// omission stands for what is left out between them.
	omission = " … "
)

// mayPush ends advice about access.
const mayPush = "with the right to push for an automation"

// severity is what servers put at the start of each line of a complaint.
var severity = regexp.MustCompile(`(?im)^(error|fatal):`)

// explain gives an exchange's error a reason, unless it has one.
func (r *Repo) explain(err error) error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	if _, ok := reason.Of(err); ok || errors.Is(err, errDamaged) {
		return err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		why := reason.New(reason.HostUnreachable, "cannot reach %s: %v", r, op.Err).
			WithFix("check the URL, the server and the network")
		return &transport.HostError{Host: r.url.Host, Err: why.Err(err)}
	}
	return reason.New(reason.GitFailed, "%s: %s", r, r.words(err.Error())).Err(err)
}

// words makes a server's text fit for an error: one short line with no secret.
func (r *Repo) words(text string) string {
	if secret := r.link.secret(); secret != "" {
		text = strings.ReplaceAll(text, secret, "***")
	}
	text = transport.Redact(severity.ReplaceAllString(text, ""))
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "\ufffd"), isBlank), " ")
	if len(text) <= openingBytes+closingBytes {
		return text
	}
	return strings.ToValidUTF8(text[:openingBytes]+omission+text[len(text)-closingBytes:], "")
}

func isBlank(c rune) bool { return unicode.IsSpace(c) || !unicode.IsPrint(c) }

// messages keeps the start and the end of what a server says.
type messages struct {
	start, end []byte
	// cut says that something is missing between them.
	cut bool
}

// keptBytes leaves room for the padding that [Repo.words] removes.
const keptBytes = 16 << 10

func (m *messages) Write(p []byte) (int, error) {
	room := min(len(p), keptBytes-len(m.start))
	m.start = append(m.start, p[:room]...)
	m.end = append(m.end, p[room:]...)
	if excess := len(m.end) - keptBytes; excess > 0 {
		m.end = m.end[excess:]
		m.cut = true
	}
	return len(p), nil
}

// String leaves out the words that were cut in two, since half a secret would not be recognised.
func (m *messages) String() string {
	if !m.cut {
		return string(m.start) + string(m.end)
	}
	inWord := func(c rune) bool { return !unicode.IsSpace(c) }
	return strings.TrimRightFunc(string(m.start), inWord) + omission + strings.TrimLeftFunc(string(m.end), inWord)
}
