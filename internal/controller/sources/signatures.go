package sources

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/registry"
)

const (
	// searchAfter is the least time between two searches that nobody asked for.
	searchAfter   = time.Minute
	searchTimeout = 10 * time.Second
	// Whoever can push can attach anything to an artifact, so only this much is kept.
	maxReferrers     = 50
	maxReferrerBytes = 64 << 10
	maxSignatureSize = 1 << 20
)

// signatureTypes are prefixes of the layer types of cosign and Notation.
var signatureTypes = []string{
	"application/vnd.dev.cosign.simplesigning.", "application/vnd.dev.sigstore.bundle",
	"application/jose+json", "application/cose",
}

// keepSignatures adds upstream's signatures of v to what the OCI endpoint serves,
// if a search is due. Clients check them for themselves, so a failure fails no run.
//
// A search costs three requests even if it finds nothing. So an OCIRepository
// that asks for no check gets Ready without one, and searches grow rarer as v ages.
func (j *job) keepSignatures(ctx context.Context, v *storedVersion) {
	if j.remote == nil || len(v.Manifests) == 0 || j.opts.DryRun {
		return
	}
	wait := time.Until(v.Since.Add(searchAfter))
	if !v.Searched.IsZero() {
		wait = time.Until(v.Searched.Add(max(v.Searched.Sub(v.Since), searchAfter)))
	}
	eager := v != j.held && (v.Verified != "" || v.ChartName != "")
	asked := v == j.held && j.run.Cause.IsUrgent()
	if wait > 0 && !eager && !asked {
		if v.Searched.IsZero() && wait < j.interval() {
			j.result.Next = controller.Sooner(j.result.Next, wait)
		}
		return
	}
	ctx, cancel := j.step(ctx, searchTimeout)
	defer cancel()
	v.Searched, v.Manifests = time.Now().UTC().Truncate(time.Second), slices.Clone(v.Manifests)
	if err := j.mirror(j.remote).signatures(ctx, v); err != nil {
		j.opts.Log.Warn("the OCI endpoint may lack some of an artifact's signatures until the next search",
			"object", j.run.Key.String(), "error", err)
	}
}

// signatures copies those that v lacks. One that upstream has lost stays.
func (m *mirror) signatures(ctx context.Context, v *storedVersion) error {
	subject := v.Manifests[0].Digest
	tag := strings.Replace(subject, ":", "-", 1) + ".sig"
	// Some registries forbid the tags that they lack, so a failed look-up stops no other.
	tagErr := m.signature(ctx, v, tag)
	listed, listErr := m.remote.Referrers(ctx, subject)
	for _, referrer := range listed[max(0, len(listed)-maxReferrers):] {
		if v.has(referrer.Digest) || v.referrers() >= maxReferrers {
			continue
		}
		if err := m.signature(ctx, v, referrer.Digest); err != nil {
			return err
		}
	}
	return errors.Join(tagErr, listErr)
}

// signature copies the manifest at a ".sig" tag or a referrer's digest, if it is a signature.
func (m *mirror) signature(ctx context.Context, v *storedVersion, reference string) error {
	manifest, err := m.remote.Manifest(ctx, reference)
	if errors.Is(err, registry.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	tag := reference
	if reference == manifest.Digest {
		tag = ""
		if manifest.Subject == nil || manifest.Subject.Digest != v.Manifests[0].Digest {
			return nil
		}
	}
	if v.has(manifest.Digest) || !isSignature(manifest) {
		return nil
	}
	limits := artifacts.Limits{DownloadBytes: maxSignatureSize}
	inspected, err := artifacts.InspectOCI(ctx, m.remote, manifest, "", limits)
	if err != nil {
		return nil //nolint:nilerr // it is too large to be a signature
	}
	copied, err := m.manifests(ctx, inspected.Manifests, tag, 0)
	if err != nil {
		return err
	}
	// Each new legacy signature replaces the manifest under the tag.
	v.Manifests = slices.DeleteFunc(v.Manifests, func(old catalog.Manifest) bool {
		return slices.Contains(old.Tags, tag)
	})
	v.Manifests = append(v.Manifests, copied...)
	return nil
}

func isSignature(m registry.Manifest) bool {
	for _, layer := range m.Layers {
		isOfType := func(prefix string) bool { return strings.HasPrefix(layer.MediaType, prefix) }
		if !slices.ContainsFunc(signatureTypes, isOfType) {
			return false
		}
	}
	// A referrer's annotations go into the record.
	return len(m.Layers) > 0 && len(m.Manifests) == 0 && (m.Subject == nil || len(m.Raw) <= maxReferrerBytes)
}

func (v *storedVersion) has(digest string) bool {
	return slices.ContainsFunc(v.Manifests, func(m catalog.Manifest) bool { return m.Digest == digest })
}

func (v *storedVersion) referrers() (n int) {
	for _, m := range v.Manifests {
		if m.Subject != "" {
			n++
		}
	}
	return n
}
