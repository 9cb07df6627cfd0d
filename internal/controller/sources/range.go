package sources

// This file chooses a version in a range. Only a person moves that down: by a
// narrower range, another URL or a Block. Nothing that upstream says or omits does.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/plan"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// A pick is a version that was taken from a registry or a Helm repository.
type pick struct {
	// Subject is what a Block calls its image or chart.
	Subject string `json:"subject"`
	Version string `json:"version"`
	// Digest is that of its manifest, or of a package that has none. It may be unknown.
	Digest string `json:"digest,omitempty"`
	// URL is where an index had it.
	URL string `json:"url,omitempty"`
	// ByRange is false for a version that a person named.
	ByRange bool `json:"byRange,omitempty"`
	// BelowBlock says that a Block kept the range from a better one.
	BelowBlock bool `json:"belowBlock,omitempty"`
}

// An offer is what upstream has for a range.
type offer struct {
	subject string
	rule    *policy.Policy
	// listed is empty if listErr is set.
	listed  []string
	listErr error
	// digestOf is called only if a Block names a digest.
	digestOf func(version string) (string, error)
}

// choose returns the best version that no Block names. What was picked before takes
// part whether or not it is listed, and stays says that such a pick has won.
func (j *job) choose(o offer, before ...pick) (_ pick, stays bool, _ error) {
	blocks := j.blocksOn(o.subject)
	floor, hasFloor, err := o.floor(before, blocks)
	if err != nil {
		return pick{}, false, err
	}
	why, _ := reason.Of(o.listErr)
	lostItsLastTag := hasFloor && why.Code == reason.NoSuchRepository
	if o.listErr != nil && !lostItsLastTag {
		return pick{}, false, o.listErr
	}
	if i := slices.IndexFunc(blocks, func(b plan.Block) bool { return b.Err != nil }); i >= 0 {
		if hasFloor {
			return floor, true, nil
		}
		return pick{}, false, reason.New(reason.BlockUnusable,
			"%s holds all that it might cover until it is mended: %v", blocks[i].Name, blocks[i].Err).Err(nil)
	}
	if floor.BelowBlock && j.mayLackBlocks() {
		return floor, true, nil
	}

	candidates := o.listed
	if hasFloor && !slices.Contains(candidates, floor.Version) {
		candidates = append(slices.Clip(candidates), floor.Version)
	}
	ranking, err := o.rule.Rank(candidates)
	if err != nil {
		return pick{}, false, err
	}
	var refusals []reason.Reason
	for version := range ranking {
		if hasFloor && version == floor.Version {
			floor.BelowBlock = len(refusals) > 0
			return floor, true, nil
		}
		p := pick{Subject: o.subject, Version: strings.Clone(version), ByRange: true, BelowBlock: len(refusals) > 0}
		why, blocked := p.refusal(blocks)
		if !blocked && blocks.NameDigests() {
			p.Digest, err = o.digestOf(version)
			if err != nil {
				return pick{}, false, err
			}
			why, blocked = p.refusal(blocks)
		}
		if !blocked {
			return p, false, nil
		}
		refusals = append(refusals, why)
	}
	return pick{}, false, fmt.Errorf("every version in the range is blocked: %w", refusals[0].Err(nil))
}

// floor returns the highest of some earlier picks that no person has ruled out since.
func (o offer) floor(before []pick, blocks plan.Blocks) (highest pick, found bool, err error) {
	for _, p := range before {
		if p.Subject != o.subject || !o.rule.Admits(p.Version) {
			continue
		}
		// A chart's status has no digest of upstream's.
		if p.Digest == "" && blocks.NameDigests() && slices.Contains(o.listed, p.Version) {
			p.Digest, err = o.digestOf(p.Version)
			if err != nil {
				return pick{}, false, err
			}
		}
		_, blocked := p.refusal(blocks)
		if !blocked && (!found || o.rule.Compare(p.Version, highest.Version) > 0) {
			highest, found = p, true
		}
	}
	highest.ByRange = true
	return highest, found, nil
}

// blocksOn returns the namespace's Blocks that hold everywhere. The object runs again when they change.
func (j *job) blocksOn(subject string) plan.Blocks {
	namespace := j.run.Key.Namespace
	j.run.Watch(engine.SpecOf(objects.Key{Kind: objects.Block, Namespace: namespace}))
	return controller.Blocks(j.opts.Engine.List(objects.Block, namespace)).On(namespace, subject, "")
}

// mayLackBlocks reports whether some objects cannot be read, so that a Block's absence proves nothing.
func (j *job) mayLackBlocks() bool {
	j.run.Watch(engine.Completeness())
	return j.opts.Engine.Incomplete() != nil
}

// refusal says why a Block keeps a range from p. A chart's "+" is "_" in its tag, and a Block may have either.
func (p pick) refusal(blocks plan.Blocks) (why reason.Reason, blocked bool) {
	why, blocked = blocks.Refuse(strings.ReplaceAll(p.Version, "_", "+"), p.Digest)
	if blocked {
		return why, true
	}
	return blocks.Refuse(strings.ReplaceAll(p.Version, "+", "_"), p.Digest)
}

// checkBlocks fails if a range has led to a blocked digest, as when a tag has moved since it was chosen.
func (j *job) checkBlocks(p pick) error {
	if !p.ByRange {
		return nil
	}
	if why, blocked := p.refusal(j.blocksOn(p.Subject)); blocked {
		return why.Err(nil)
	}
	return nil
}
