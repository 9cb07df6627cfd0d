package images

import (
	"context"
	"errors"
	"fmt"
	"hash/adler32"
	"slices"
	"strconv"
	"strings"
	"time"

	imagev1 "github.com/fluxcd/image-reflector-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/registry"
)

// latestTagsShown is the length of status.lastScanResult.latestTags.
const latestTagsShown = 10

// repositoryScan is what an ImageRepository offers its policies. It is immutable.
type repositoryScan struct {
	version version
	place   place
	remote  *registry.Remote
	// listing is nil if err is set.
	listing *listing
	err     error
}

// tagSet is the stored record of a repository's tags, before exclusions.
type tagSet struct {
	Repository string  `json:"repository"`
	Login      string  `json:"login"`
	Tags       tagList `json:"tags"`
}

type repositoryHandler struct{ *Controller }

func (repositoryHandler) Lane(_ engine.View, e objects.Entry) engine.Lane {
	return engine.Lane{Name: "scan " + hostOf(e), Width: laneWidth}
}

// hostOf returns an ImageRepository's host, or nothing if its image is invalid.
func hostOf(e objects.Entry) string {
	r, err := registry.ParseRepository(e.Object.(*imagev1.ImageRepository).Spec.Image)
	if err != nil {
		return ""
	}
	return r.Host()
}

func (h repositoryHandler) Forget(key objects.Key) {
	h.feeds.leave(key)
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.scans, key)
}

func (h repositoryHandler) Reconcile(ctx context.Context, run *engine.Run) (engine.Result, error) {
	obj := run.Object.(*imagev1.ImageRepository)
	before := h.lastScan(run.Key)
	result := engine.Result{Exact: true}
	scan, err := h.connect(ctx, run, run.Entry)
	if err == nil {
		result.Next, err = h.scan(ctx, run, scan, before)
	} else {
		h.feeds.leave(run.Key)
	}
	if scan.err = err; err == nil {
		result.Message = fmt.Sprintf("successful scan: found %d tags with checksum %s",
			obj.Status.LastScanResult.TagCount, obj.Status.LastScanResult.Revision)
	}
	// Every new listing wakes the policies, since gates look again after each scan.
	// A policy without gates sees that the tags are the same, and ranks nothing.
	result.Changed = before == nil || before.listing != scan.listing || before.version != scan.version
	h.mu.Lock()
	defer h.mu.Unlock()
	h.scans[run.Key] = scan
	return result, err
}

func (c *Controller) lastScan(key objects.Key) *repositoryScan {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.scans[key]
}

// connect prepares a scan without making a request. It never returns nil.
func (c *Controller) connect(ctx context.Context, lookup objects.Lookup, e objects.Entry) (*repositoryScan, error) {
	obj := e.Object.(*imagev1.ImageRepository)
	scan := &repositoryScan{version: versionOf(e)}
	repository, err := registry.ParseRepository(obj.Spec.Image)
	if err != nil {
		return scan, status.Stall(imagev1.ImageURLInvalidReason, err)
	}
	login, err := c.options.Credentials.ImageRepository(ctx, lookup, obj)
	if err != nil {
		return scan, loginFailure(err)
	}
	scan.place, scan.remote = placeOf(repository, login.ID), login.Client.Repository(repository)
	return scan, nil
}

func loginFailure(err error) error {
	if errors.Is(err, credentials.ErrWorkloadIdentityOff) {
		return status.Stall(meta.FeatureGateDisabledReason, err)
	}
	return status.Fail(imagev1.AuthenticationFailedReason, fmt.Errorf("failed to configure authentication options: %w", err))
}

// scan gives scan its listing, and brings the status and the stored tags up to date.
func (h repositoryHandler) scan(ctx context.Context, run *engine.Run, scan, before *repositoryScan) (time.Duration, error) {
	obj := run.Object.(*imagev1.ImageRepository)
	f := h.feeds.join(run.Key, scan.place)
	n := need{
		member: run.Key, cause: run.Cause, since: run.Since,
		interval: obj.Spec.Interval.Duration, timeout: h.limit(obj.GetTimeout()), reader: tagReader(scan.remote),
	}
	if before == nil && h.resume(ctx, run, f) {
		n.cause &^= engine.Start | engine.Spec
	}
	l, next := h.feeds.listing(ctx, f, n)
	obj.Status.CanonicalImageName = scan.place.location
	if l.err != nil {
		return next, status.Fail(imagev1.ReadOperationFailedReason, fmt.Errorf("scan failed: %w", l.err))
	}

	known := before != nil && before.err == nil && before.version == scan.version && before.place == scan.place && obj.Status.LastScanResult != nil
	same := known && before.listing.tags == l.tags
	if !same && !h.options.OneShot { // a one-shot pass never reads them back
		h.tagSets.SaveLazily(run.Key, tagSet{scan.place.location, scan.place.login, l.tags})
	}
	// The status waits for the whole list. Until then the stored tags do not match
	// it, so a restart scans too.
	if waits := known && l.ahead; !waits && (!same || before.listing.ahead) {
		summary, err := summarize(l.tags, obj.GetExclusionList())
		if err != nil {
			return 0, status.Fail(imagev1.ReadOperationFailedReason, fmt.Errorf("scan failed: %w", err))
		}
		obj.Status.LastScanResult, obj.Status.ObservedExclusionList = summary, obj.GetExclusionList()
	}
	obj.Status.LastScanResult.ScanTime = metav1.NewTime(l.finished).Rfc3339Copy()
	scan.listing = l
	return next, nil
}

// resume hands the feed the scan that the status describes, if that is not yet
// due and the store has its tags.
func (h repositoryHandler) resume(ctx context.Context, run *engine.Run, f *feed) bool {
	obj := run.Object.(*imagev1.ImageRepository)
	last := obj.Status.LastScanResult
	if h.options.OneShot || last == nil || !status.IsReady(obj) || obj.Status.ObservedGeneration != obj.Generation {
		return false
	}
	if requested, ok := meta.ReconcileAnnotationValue(obj.Annotations); ok && requested != obj.Status.LastHandledReconcileAt {
		return false
	}
	if age := time.Since(last.ScanTime.Time); age < 0 || age >= obj.Spec.Interval.Duration {
		return false
	}
	tags, ok := h.storedTags(ctx, run.Key, f.place)
	if !ok {
		return false
	}
	summary, err := summarize(tags, obj.GetExclusionList())
	return err == nil && summary.Revision == last.Revision && h.feeds.seed(f, tags, last.ScanTime.Time)
}

// storedTags treats a store that is down as an empty one: a scan replaces both.
func (c *Controller) storedTags(ctx context.Context, key objects.Key, p place) (tagList, bool) {
	record, ok, err := c.tagSets.Load(ctx, key)
	return record.Tags, err == nil && ok && record.Repository == p.location && record.Login == p.login
}

// summarize computes Flux's scan result from tags in descending byte order.
func summarize(list tagList, exclusions []string) (*imagev1.ScanResult, error) {
	tags, err := policy.Without(list.split(), exclusions)
	if err != nil {
		return nil, err
	}
	// The checksum is that of the tags as JSON, in which a tag needs no escapes.
	encoded := "[]"
	if len(tags) > 0 {
		encoded = `["` + strings.Join(tags, `","`) + `"]`
	}
	latest := slices.Clone(tags[:min(len(tags), latestTagsShown)])
	for i, tag := range latest {
		latest[i] = strings.Clone(tag)
	}
	return &imagev1.ScanResult{
		TagCount: len(tags), LatestTags: latest, Revision: strconv.FormatUint(uint64(adler32.Checksum([]byte(encoded))), 10),
	}, nil
}
