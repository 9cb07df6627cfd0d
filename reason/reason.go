// Package reason says why a decision fell as it did. Terminal output, statuses,
// commit messages and the dashboard all render the same [Reason].
package reason

import (
	"errors"
	"fmt"
	"time"
)

// Code names a kind of reason. Codes are stable: programs may match on them.
type Code string

// Reason explains one decision. Embedded in another struct, it adds its fields
// to that struct's JSON object; the zero Reason adds none.
type Reason struct {
	Code Code `json:"code,omitempty"`
	// Message names the subject and the cause, in one line.
	Message string `json:"reason,omitempty"`
	// Fix is the change that would alter the decision, where there is one.
	Fix string `json:"fix,omitempty"`
	// Until is when the decision lapses by itself, where it does.
	Until time.Time `json:"until,omitzero"`
}

// New returns a reason with a formatted message.
func New(code Code, format string, args ...any) Reason {
	return Reason{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithFix returns r with a formatted way out.
func (r Reason) WithFix(format string, args ...any) Reason {
	r.Fix = fmt.Sprintf(format, args...)
	return r
}

// String returns the message, followed by the fix.
func (r Reason) String() string {
	if r.Fix == "" {
		return r.Message
	}
	return r.Message + "; " + r.Fix
}

// Err returns r as an error. The cause may be nil; it is not printed, but
// [errors.Is] and [errors.As] see it.
func (r Reason) Err(cause error) error {
	return &failure{reason: r, cause: cause}
}

// Of returns the reason that err carries, if any.
func Of(err error) (Reason, bool) {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.reason, true
	}
	return Reason{}, false
}

type failure struct {
	reason Reason
	cause  error
}

func (f *failure) Error() string { return f.reason.String() }
func (f *failure) Unwrap() error { return f.cause }
