package dashboard

import (
	"slices"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/ledger"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/plan"
	"github.com/tagtide/tagtide/reason"
)

// A reader is the part of a source that one request's token reads. The views
// have no other way to the source.
type reader struct {
	source Source
	reads  func(namespace string) bool
	// global says that it reads every namespace.
	global bool
}

func newReader(source Source, reads func(string) bool) reader {
	return reader{source: source, reads: reads, global: reads("")}
}

func (r reader) runs(kind objects.Kind) bool { return r.source.Runs(kind) }
func (r reader) incomplete() bool            { return r.global && r.source.Incomplete() }

// runsObject reports whether what this process remembers of an object is of the present.
func (r reader) runsObject(e objects.Entry) bool { return !e.Passive && r.runs(e.Key.Kind) }

func (r reader) get(key objects.Key) (objects.Entry, bool) {
	if !r.reads(key.Namespace) {
		return objects.Entry{}, false
	}
	return r.source.Get(key)
}

func (r reader) list(kinds ...objects.Kind) []objects.Entry {
	var entries []objects.Entry
	for _, kind := range kinds {
		entries = append(entries, r.source.List(kind, "")...)
	}
	return slices.DeleteFunc(entries, func(e objects.Entry) bool { return !r.reads(e.Key.Namespace) })
}

func (r reader) standing(policy objects.Entry) (choose.Standing, bool) {
	if !r.runsObject(policy) {
		return choose.Standing{}, false
	}
	return r.source.Standing(policy.Key)
}

func (r reader) explain(policy objects.Entry) (choose.Explanation, bool) {
	if !r.runsObject(policy) {
		return choose.Explanation{}, false
	}
	return r.source.Explain(policy.Key)
}

func (r reader) reports() []commits.Report {
	if !r.runs(objects.ImageUpdateAutomation) {
		return nil
	}
	return r.narrow(r.source.Reports())
}

// pushes leaves out what [reader.narrow] leaves out of reports.
func (r reader) pushes() []ledger.Push {
	var kept []ledger.Push
	for _, push := range r.source.Pushes() {
		if !r.reads(push.Automation.Namespace) {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(push.Updated), func(o marker.Outcome) bool { return !r.reads(o.Namespace) })
		if len(own) < len(push.Updated) {
			push.Message = ""
		}
		push.Updated = own
		kept = append(kept, push)
	}
	return kept
}

// narrow leaves out other namespaces' automations and, since tenants may share a
// repository, other namespaces' markers and the messages that tell of them.
func (r reader) narrow(reports []commits.Report) []commits.Report {
	if r.global {
		return reports
	}
	var kept []commits.Report
	for _, report := range reports {
		if !r.reads(report.Automation.Namespace) {
			continue
		}
		var markers []marker.Outcome
		for _, o := range report.Markers {
			if !r.reads(o.Namespace) {
				report.Message = ""
				continue
			}
			if o.Code == reason.NoSuchPolicy {
				o.Fix = "" // it names the nearest policy of any namespace
			}
			markers = append(markers, o)
		}
		report.Markers = markers
		report.Gone = slices.DeleteFunc(slices.Clone(report.Gone), func(g plan.Gone) bool { return !r.reads(g.Policy.Namespace) })
		kept = append(kept, report)
	}
	return kept
}
