package images

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/choose"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

type chartPolicyHandler struct{ *Controller }

func helmHost(repository *sourcev1.HelmRepository) string {
	u, err := url.Parse(repository.Spec.URL)
	if err != nil {
		return ""
	}
	return u.Host
}

func (chartPolicyHandler) Lane(v engine.View, e objects.Entry) engine.Lane {
	lane := engine.Lane{Name: "charts ", Width: laneWidth}
	if repository, ok := v.Get(Origin(e.Object)); ok {
		lane.Name += helmHost(repository.Object.(*sourcev1.HelmRepository))
	}
	return lane
}

func (h chartPolicyHandler) Forget(key objects.Key) { h.forgetPolicy(key) }

func (h chartPolicyHandler) Reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	obj := run.Object.(*v1alpha1.ChartPolicy)
	s, nextScan, err := h.find(ctx, run, obj)
	if err != nil {
		h.feeds.leave(run.Key)
	}
	result, err := h.reconcilePolicy(ctx, run, s, err, func(c *choose.Choice) string {
		st := &obj.Status
		if ref := (v1alpha1.ChartRef{Name: c.Name, Version: c.Tag, Digest: c.Checked}); st.LatestRef == nil || *st.LatestRef != ref {
			st.LatestRef, st.ObservedPreviousRef = &ref, st.LatestRef
		}
		message := fmt.Sprintf("Latest chart version for %s resolved to %s", c.Name, c.Tag)
		if c.Checked != "" {
			message += " with digest " + c.Checked
		}
		if st.ObservedPreviousRef != nil {
			message += " (previously " + st.ObservedPreviousRef.Version + ")"
		}
		return message
	})
	result.Next = sooner(result.Next, nextScan)
	return result, err
}

// find scans the policy's repository if that is due, and says when it next is.
func (h chartPolicyHandler) find(ctx context.Context, run *engine.Run, obj *v1alpha1.ChartPolicy) (subject, time.Duration, error) {
	entry, err := h.referenced(ctx, run, Origin(obj))
	if err != nil {
		return subject{}, 0, err
	}
	repository := entry.Object.(*sourcev1.HelmRepository)
	s := subject{name: obj.Spec.Chart, rule: Rule(obj.Spec.Policy, obj.Spec.FilterTags), origin: entry, scanner: run.Key}
	s.rule.Chart = true
	if repository.Spec.Suspend {
		s.scanner, s.scanErr = entry.Key, errSuspended
		return s, 0, nil
	}
	login, err := h.options.Credentials.HelmRepository(ctx, run, repository)
	if err != nil {
		return subject{}, 0, loginFailure(err)
	}

	n := need{
		member: run.Key, cause: run.Cause, since: run.Since,
		interval: repository.GetRequeueAfter(), timeout: h.limit(repository.GetTimeout()),
	}
	if run.Cause&engine.Dependency != 0 {
		n.cause |= engine.Spec // the HelmRepository may have been edited, or have seen a new index
	}
	if obj.Spec.Interval != nil {
		n.interval = obj.Spec.Interval.Duration
	}
	var next time.Duration
	if login.HTTP != nil {
		next = h.readIndex(ctx, &s, n, login, helmHost(repository))
	} else if next, err = h.readTags(ctx, &s, n, login, repository.Spec.URL); err != nil {
		return subject{}, 0, status.Stall(sourcev1.URLInvalidReason, err)
	}
	if s.listing.err != nil {
		s.scanErr = status.Fail(imagev1.ReadOperationFailedReason, fmt.Errorf("scan failed: %w", s.listing.err))
	}
	return s, next, nil
}

// chartLocation returns the repository of a chart in a registry.
func chartLocation(address, chart string) string {
	return strings.TrimRight(strings.TrimPrefix(address, "oci://"), "/") + "/" + chart
}

func (h chartPolicyHandler) readTags(ctx context.Context, s *subject, n need, login credentials.Helm, address string) (next time.Duration, err error) {
	repository, err := registry.ParseRepository(chartLocation(address, s.name))
	if err != nil {
		return 0, err
	}
	remote, p := login.Client.Repository(repository), placeOf(repository, login.ID)
	n.reader = tagReader(remote)
	s.listing, next = h.feeds.listing(ctx, h.feeds.join(n.member, p), n)
	s.place, s.tags, s.source = p.feedKey, chartVersions(s.listing.tags), registrySource{remote, h.lookupTimeout(n.timeout)}
	return next, nil
}

func (h chartPolicyHandler) readIndex(ctx context.Context, s *subject, n need, login credentials.Helm, host string) (next time.Duration) {
	p := place{feedKey: feedKey{login.HTTP.URL(), login.ID}, host: host}
	n.list = fetchIndex(login.HTTP, h.options.Limits)
	s.listing, next = h.feeds.listing(ctx, h.feeds.join(n.member, p), n)
	s.place = feedKey{p.location + " " + s.name, p.login}
	if s.listing.err != nil {
		return next
	}
	versions := s.listing.index.Versions(s.name)
	if len(versions) == 0 {
		s.scanErr = status.Fail(imagev1.ReadOperationFailedReason,
			reason.New(reason.NoTags, "the index of %s has no chart %q", p.location, s.name).WithFix("check spec.chart").Err(nil))
	}
	tags := make([]string, len(versions))
	for i, v := range versions {
		tags[i] = v.Version
	}
	slices.Sort(tags)
	s.tags, s.source = joinTags(slices.Compact(tags)), indexSource{login, versions, h.lookupTimeout(n.timeout), h.options.Limits}
	return next
}

func fetchIndex(repository *registry.HelmRepository, limits artifacts.Limits) func(context.Context, content) (content, error) {
	return func(ctx context.Context, known content) (content, error) {
		body, stamp, err := artifacts.FetchIndex(ctx, repository, known.stamp, limits)
		if errors.Is(err, registry.ErrNotModified) {
			return content{index: known.index, stamp: stamp}, nil
		} else if err != nil {
			return content{}, err
		}
		defer body.Close()
		index, err := registry.ParseIndex(body)
		return content{index: index, stamp: stamp}, err
	}
}

// chartVersions undoes Helm's mapping of "+", which a tag cannot hold, to "_".
func chartVersions(tags tagList) tagList { return tagList(strings.ReplaceAll(string(tags), "_", "+")) }
