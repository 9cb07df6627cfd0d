package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// Whoever can push to a repository can attach anything to an image, so one
// check reads only this much.
const (
	maxReferrers      = 50
	maxSignatures     = 100
	maxSignatureBytes = 1 << 20
	maxFailures       = 3 // requests that may fail before the check gives up
)

// A format is one way to keep signatures in a registry.
type format interface {
	// rank orders referrers by what their listing claims, lowest first. The
	// claim is unsigned, so it may rule one out (with a negative rank) but never in.
	rank(s *search, referrer registry.Descriptor) int
	holds(layer registry.Descriptor) bool
	check(ctx context.Context, sig candidate) (Evidence, error)
}

// A candidate is one layer that claims to be a signature of subject.
type candidate struct {
	subject  digest.Digest
	manifest registry.Manifest
	layer    registry.Descriptor
	data     []byte
}

// A search looks for one good signature, and keeps track of why it found none.
type search struct {
	from    *registry.Remote
	subject digest.Digest
	format  format

	found    *Evidence
	checked  int
	refusal  error   // the most telling one so far
	failures []error // what could not be looked at
}

// telling lists refusals from the least to the most worth reporting.
var telling = []reason.Code{
	reason.NotASignature, reason.SignatureInvalid, reason.SignatureUntrusted,
	reason.SignatureMismatch, reason.SignatureLimit,
}

func weight(refusal error) int {
	r, _ := reason.Of(refusal)
	return slices.Index(telling, r.Code)
}

// note records why a manifest or signature did not pass.
func (s *search) note(err error) {
	switch {
	case errors.Is(err, registry.ErrNotFound):
		// An absent tag, or a deleted signature that an index still lists.
	case errors.Is(err, registry.ErrTooLarge):
		s.note(overLimit("a signature's manifest is too large: %v", err))
	case !errors.Is(err, ErrRefused):
		s.failures = append(s.failures, err)
	case weight(err) > weight(s.refusal):
		s.refusal = err
	}
}

func (s *search) done() bool {
	return s.found != nil || len(s.failures) >= maxFailures || s.checked > maxSignatures
}

// result refuses only if nothing failed: what was not seen may have been good.
func (s *search) result(provider Provider) (Evidence, error) {
	switch {
	case s.found != nil:
		return *s.found, nil
	case len(s.failures) > 0:
		return Evidence{}, s.failures[0]
	case s.refusal != nil:
		return Evidence{}, s.refusal
	}
	return Evidence{}, refuse(reason.Unsigned, "sign it", "%s has no %s signature", s.subject, provider)
}

// referrers tries the subject's referrers, unless the search is over.
func (s *search) referrers(ctx context.Context) {
	if s.done() {
		return
	}
	// A part of the list may hold a good signature. The failure rules out a refusal.
	listed, err := s.from.Referrers(ctx, s.subject.String())
	if err != nil {
		s.failures = append(s.failures, err)
	}
	listed = slices.DeleteFunc(slices.Clone(listed), func(d registry.Descriptor) bool {
		return s.format.rank(s, d) < 0
	})
	slices.Reverse(listed) // most listings end with the newest
	slices.SortStableFunc(listed, func(a, b registry.Descriptor) int {
		return s.format.rank(s, a) - s.format.rank(s, b)
	})
	for i, referrer := range listed {
		if s.done() {
			return
		}
		if i == maxReferrers {
			s.note(overLimit("none of the first %d of %d referrers is a trusted signature", i, len(listed)))
			return
		}
		s.manifest(ctx, Signature{Digest: referrer.Digest})
	}
}

// manifest tries the signatures in one manifest, newest first.
func (s *search) manifest(ctx context.Context, at Signature) {
	manifest, err := s.from.Manifest(ctx, at.Tag+at.Digest) // one of the two is set
	if err != nil {
		s.note(err)
		return
	}
	at.Digest = manifest.Digest
	var last candidate
	for _, layer := range slices.Backward(manifest.Layers) {
		if !s.format.holds(layer) {
			continue
		}
		if s.checked++; s.checked > maxSignatures {
			s.note(overLimit("none of the first %d signatures is trusted", maxSignatures))
		}
		if s.done() {
			return
		}
		// The legacy signatures of one image all share one payload.
		data := last.data
		if layer.Digest != last.layer.Digest {
			if data, err = readSignature(ctx, s.from, layer); err != nil {
				s.note(err)
				continue
			}
		}
		last = candidate{subject: s.subject, manifest: manifest, layer: layer, data: data}
		evidence, err := s.check(ctx, last)
		if err != nil {
			s.note(err)
			continue
		}
		evidence.Signatures = []Signature{at}
		s.found = &evidence
		return
	}
}

// check takes a library's panic for a malformed signature. Anyone who can push
// chooses the bytes that the libraries read, and must not be able to stop the process.
func (s *search) check(ctx context.Context, sig candidate) (_ Evidence, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = malformed(fmt.Errorf("%v", r))
		}
	}()
	return s.format.check(ctx, sig)
}

func readSignature(ctx context.Context, from *registry.Remote, layer registry.Descriptor) ([]byte, error) {
	if layer.Size > maxSignatureBytes {
		return nil, overLimit("a signature of %d bytes is over the limit of %d", layer.Size, maxSignatureBytes)
	}
	body, err := from.Blob(ctx, layer)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// untyped reports whether a listing says nothing of a referrer's type. Some
// signers leave the type out of the fallback index, or give the empty config's.
func untyped(referrer registry.Descriptor) bool {
	return referrer.ArtifactType == "" || referrer.ArtifactType == "application/vnd.oci.empty.v1+json"
}

func overLimit(format string, args ...any) error {
	return refuse(reason.SignatureLimit, "delete the signatures that are not needed", format, args...)
}

func malformed(cause error) error {
	return refuse(reason.SignatureInvalid, "sign it again", "the signature is malformed: %v", cause)
}

func forOtherDigest(subject digest.Digest) error {
	return refuse(reason.SignatureMismatch, "find out who attached it, and sign this digest",
		"the signature on %s was made for another digest", subject)
}
