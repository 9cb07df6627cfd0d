package commits

import (
	"fmt"
	"strings"
	"time"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/transport"
)

// Conditions of an automation, present only while they are true.
const (
	DeadMarkersCondition = "DeadMarkers"
	HeldValuesCondition  = "HeldValues"
)

// maxListed is how many markers a condition or an event names.
const maxListed = 20

// Report is what one run of an automation did or, in a dry run, would do.
type Report struct {
	Automation objects.Key `json:"automation"`
	Time       time.Time   `json:"time"`
	// URL holds no login.
	URL    string `json:"url"`
	Branch string `json:"branch"`
	// Commit is set if it was pushed, and Message if anything changes.
	Commit  string `json:"commit,omitempty"`
	Message string `json:"message,omitempty"`
	// Diff is set in a dry run.
	Diff    string           `json:"diff,omitempty"`
	Markers []marker.Outcome `json:"markers"`
	// PullRequests holds the latest of each branch.
	PullRequests []v1alpha1.PullRequest `json:"pullRequests,omitempty"`
	// Proposed holds the pull request of each policy whose change waits for a merge.
	Proposed map[objects.Key]v1alpha1.PullRequest `json:"-"`
}

// report describes a result, with only the markers that it updates.
func (p *pass) report(job automation.Job, result automation.Result) Report {
	return Report{
		Automation: p.run.Key,
		Time:       time.Now(),
		URL:        transport.Redact(job.Remote.URL),
		Branch:     result.Branch,
		Commit:     result.Commit,
		Message:    result.Message,
		Markers:    result.Updated(),
	}
}

// Count returns how many markers are in a state.
func (r Report) Count(state marker.State) int {
	count := 0
	for i := range r.Markers {
		if r.Markers[i].State == state {
			count++
		}
	}
	return count
}

// list names the markers in a state that come with a reason, one a line.
func (r Report) list(state marker.State) string {
	var lines []string
	more := 0
	for i := range r.Markers {
		switch o := &r.Markers[i]; {
		case o.State != state || o.Code == "":
		case len(lines) < maxListed:
			lines = append(lines, fmt.Sprintf("%s:%d: %s", o.File, o.Line, o.Reason))
		default:
			more++
		}
	}
	if more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "\n")
}

// announce sets the conditions on dead and held markers, and returns an event
// for each list that has changed and for each update that came with a warning.
func announce(obj objects.Object, report Report) []status.Event {
	var events []status.Event
	for _, kind := range []struct {
		state     marker.State
		condition string
		severity  status.Severity
	}{
		{marker.Dead, DeadMarkersCondition, status.Error},
		{marker.Held, HeldValuesCondition, status.Info},
	} {
		list := report.list(kind.state)
		if list == "" {
			status.Remove(obj, kind.condition)
			continue
		}
		if before := status.Get(obj, kind.condition); before == nil || before.Message != list {
			events = append(events, status.Event{Severity: kind.severity, Reason: kind.condition, Message: list})
		}
		status.Set(obj, kind.condition, true, kind.condition, list)
	}
	if warnings := report.list(marker.Updated); warnings != "" && report.Commit != "" {
		events = append(events, status.Event{Severity: status.Error, Reason: "UpdateWarning", Message: warnings})
	}
	return events
}
