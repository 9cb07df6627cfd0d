package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/reason"
)

// markers is what a folder's markers came to.
type markers struct {
	count    int
	findings []Finding
	// named holds the policies that they name.
	named map[objects.Key]bool
	// digestOf holds, for a policy, a :digest marker that has no other way to one.
	digestOf map[objects.Key]objects.Origin
	// checkout has a Prefix if the folder is only a part of its repository.
	checkout checkout.Info
}

func checkMarkers(ctx context.Context, o Options, sets []*gitops.Set) (markers, error) {
	m := markers{named: map[objects.Key]bool{}, digestOf: map[objects.Key]objects.Origin{}, checkout: checkout.Read(o.Dir)}
	add := func(severity Severity, file string, line int, why reason.Reason) {
		m.findings = append(m.findings, Finding{Severity: severity, Origin: objects.Origin{File: filepath.Join(o.Dir, file), Line: line}, Reason: why})
	}
	routes := routesOf(sets, m.checkout, o.CrossNamespaceMarkers)
	result, err := automation.UpdateDir(ctx, o.Dir, automation.DirOptions{
		AllFileTypes: true, DryRun: true,
		Decide: func(_ context.Context, file string, g marker.Group) marker.Decision {
			policy := commits.PolicyOf(g.Kind, g.Namespace, g.Policy)
			if why, isDead := deadInAll(routes, filepath.Join(m.checkout.Prefix, file), policy); isDead {
				return marker.Decision{State: marker.Dead, Reason: why}
			}
			if g.Refusal.Code != "" && !g.Hold {
				add(Warning, file, g.Markers[0].Line, g.Refusal)
			}
			if i := slices.IndexFunc(g.Markers, func(m marker.Marker) bool { return m.Part == marker.Digest }); i >= 0 && !g.Pinned {
				m.digestOf[policy] = objects.Origin{File: filepath.Join(o.Dir, file), Line: g.Markers[i].Line}
			}
			return marker.Decision{State: marker.Held}
		},
	})
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return markers{}, fmt.Errorf("cannot check the markers in %s: %w", o.Dir, pathErr)
	} else if err != nil {
		return markers{}, err
	}
	for _, outcome := range result.Outcomes {
		m.count++
		m.named[commits.PolicyOf(outcome.Kind, outcome.Namespace, outcome.Policy)] = true
		if outcome.State == marker.Dead {
			outcome.Message = "dead marker: " + outcome.Message
			add(Error, outcome.File, outcome.Line, outcome.Reason)
		}
	}
	return m, nil
}

// routesOf returns the routes of the clusters that run an automation on this
// repository, or of all if none does.
func routesOf(sets []*gitops.Set, here checkout.Info, crossNamespace bool) []*commits.Routes {
	var all, writing []*commits.Routes
	for _, set := range sets {
		elsewhere := here.Elsewhere(set.Entries)
		entries := slices.DeleteFunc(slices.Clone(set.Entries), func(e objects.Entry) bool { return elsewhere[e.Key] })
		routes := commits.NewRoutes(entries, crossNamespace)
		all = append(all, routes)
		if slices.ContainsFunc(entries, func(e objects.Entry) bool { return e.Key.Kind == objects.ImageUpdateAutomation }) {
			writing = append(writing, routes)
		}
	}
	if writing == nil {
		return all
	}
	return writing
}

// deadInAll prefers the reason of a cluster that has the policy.
func deadInAll(all []*commits.Routes, file string, policy objects.Key) (best reason.Reason, isDead bool) {
	for _, routes := range all {
		why, isDead := routes.Dead(file, policy)
		if !isDead {
			return reason.Reason{}, false
		}
		if best.Code == "" || best.Code == reason.NoSuchPolicy && why.Code != reason.NoSuchPolicy {
			best = why
		}
	}
	return best, true
}
